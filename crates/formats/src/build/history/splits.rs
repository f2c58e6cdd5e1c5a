//! Splitting the examples of a history, and what of the data lies before the end of training.

use nhop_graph::{Clock, Dataset, History, NodeId, NodeType, Split, Splits, Subject};

use super::order::{in_random_order, together, twins};
use crate::roles::times::time_text;
use crate::{FormatError, Import, Notes, Result, SplitChoice};

/// The share of the training examples that still train, if the source has none to validate.
const KEPT: f64 = 0.85;

/// The rows of `node_type` that exist at the time `end`.
pub fn rows_until(history: &History, node_type: &NodeType, end: i64) -> Vec<usize> {
    let exists = |node: &NodeId| history.node_time(*node) <= end;
    node_type.nodes().filter(exists).map(|node| node.index() - node_type.range().start).collect()
}

/// The last time whose rows encoders may be fitted on. Without examples, it is where training would end if each row
/// with a time were one.
pub fn end_of_training(import: &Import, data: &Dataset) -> Option<i64> {
    let history = data.history()?;
    let of_rows = || {
        let times = data.graph().nodes().map(|node| history.node_time(node));
        import
            .last_training_time(times.filter(|time| ![Clock::ALWAYS, Clock::NEVER].contains(time)))
    };
    Some(
        data.end_of_training()
            .or_else(of_rows)
            .unwrap_or(Clock::NEVER)
            .min(history.until().unwrap_or(Clock::NEVER - 1)),
    )
}

impl Import {
    fn fractions_in_time(&self) -> [f64; 3] {
        match self.split {
            Some(SplitChoice::Fractions(fractions)) => fractions,
            _ if self.no_validation => [KEPT, 0.0, 1.0 - KEPT],
            _ => Splits::BY_TIME,
        }
    }

    /// Whether the examples are split by fractions, and not as `given`.
    fn replaces_split(&self, given: &Splits) -> bool {
        matches!(self.split, Some(SplitChoice::Fractions(_)))
            || Split::ALL.iter().all(|&split| given.nodes(split).is_empty())
    }

    /// The latest of `times` that would train.
    pub(crate) fn last_training_time(&self, times: impl Iterator<Item = i64>) -> Option<i64> {
        let all = Vec::from_iter(times.zip((0..).map(NodeId::new)));
        let splits = Splits::by_time(all.clone(), self.fractions_in_time());
        splits.nodes(Split::Train).last().map(|last| all[last.index()].0)
    }

    /// The split by time of `timed`, unless the source has `given` one and no other was asked for.
    pub(crate) fn by_time(
        &self,
        timed: Vec<(i64, NodeId)>,
        given: Splits,
        notes: &mut Notes,
    ) -> Splits {
        if self.replaces_split(&given) {
            return Splits::by_time(timed, self.fractions_in_time());
        }
        let [train, valid, test] = Split::ALL.map(|split| given.nodes(split).to_vec());
        if !valid.is_empty() || self.no_validation {
            return given;
        }
        notes.is_held_out = true;
        self.remark("there is no validation split, so the latest 15 % of the training examples are held out");
        let trains = foldhash::HashSet::from_iter(train);
        let parts = Splits::by_time(
            timed.into_iter().filter(|one| trains.contains(&one.1)).collect(),
            [KEPT, 1.0 - KEPT, 0.0],
        );
        Splits::new(parts.nodes(Split::Train).to_vec(), parts.nodes(Split::Valid).to_vec(), test)
    }

    /// Refuses a held-out entity that also trains at the same time, as its score would be of memory.
    fn check_held_out(&self, data: &Dataset, history: &History) -> Result<()> {
        let of = |split| {
            let examples = data.splits().nodes(split).iter();
            examples
                .filter_map(|&one| history.example(one).ok())
                .filter(|one| one.is_timed && one.link.source != History::UNKNOWN)
                .map(|one| (one.time, one.link.source))
        };
        let held_out = || of(Split::Valid).chain(of(Split::Test));
        let Some((first, _)) = held_out().min() else { return Ok(()) };
        let trains = foldhash::HashSet::from_iter(of(Split::Train).filter(|one| one.0 >= first));
        let mut repeats = held_out().filter(|one| trains.contains(one));
        let Some((time, _)) = repeats.next() else { return Ok(()) };
        let problem = format!(
            "{} held-out examples have the entity and the time of one that trains, the first at {}",
            1 + repeats.count(),
            time_text(history.clock(), time)
        );
        let remedy = "their scores would be too high, so keep each in one part, or pass --split 0.7,0.15,0.15";
        Err(FormatError::table(self.path(), problem, remedy))
    }

    /// Tells where the parts of `data` end, and checks that training comes first.
    fn report_split(&self, data: &Dataset, history: &History) -> Result<()> {
        let [train, valid, test] = Split::ALL.map(|split| {
            let times = data
                .splits()
                .nodes(split)
                .iter()
                .filter_map(|&one| Some(history.example(one).ok()?.time));
            times.clone().min().zip(times.max())
        });
        let text = |time| time_text(history.clock(), time);
        let spans = Split::ALL.into_iter().zip([train, valid, test]);
        let spans = spans.filter_map(|(split, span)| {
            span.map(|(first, last)| format!("{split} from {} to {}", text(first), text(last)))
        });
        self.remark(format!("split by time: {}", Vec::from_iter(spans).join(", ")));
        let parts = [(valid, "validate"), (test, "test")]
            .into_iter()
            .zip(&self.fractions_in_time()[1..])
            .filter(|((span, _), share)| span.is_none() && **share > 0.0)
            .map(|((_, purpose), _)| purpose)
            .collect::<Vec<_>>();
        if !parts.is_empty() && self.examples.len() < 2 {
            self.remark(format!(
                "warning: so many examples have the same time that none is left to {}; pass other fractions to --split",
                parts.join(" or ")
            ));
        }
        let first_held_out = valid.into_iter().chain(test).map(|span| span.0).min();
        let Some(((_, last), first)) =
            train.zip(first_held_out).filter(|((_, last), first)| first < last)
        else {
            return Ok(());
        };
        let problem = format!(
            "the split is not by time: training goes on to {}, and what is held out starts at {}",
            text(last),
            text(first)
        );
        if history.subject() == Subject::Pair {
            let remedy = "training would see held-out edges, so pass --split 0.7,0.15,0.15, or leave out --time";
            return Err(FormatError::table(self.path(), problem, remedy));
        }
        self.remark(format!(
            "warning: {problem}, so the model learns from later than it is scored on"
        ));
        Ok(())
    }

    /// `data`, which has a history, with its final split: by time, unless its examples have none or one is `given`.
    pub(crate) fn split_in_time(
        &self,
        data: Dataset,
        given: Splits,
        notes: &mut Notes,
    ) -> Result<Dataset> {
        let Some(history) = data.history().cloned() else { return Ok(data) };
        let (mut timed, mut count) = (Vec::new(), 0);
        for number in (0..history.example_count() as u32).map(NodeId::new) {
            if data
                .labels()
                .map_or(history.subject() == Subject::Pair, |labels| labels.is_labelled(number))
            {
                count += 1;
                let example = history.example(number)?;
                timed.extend(example.is_timed.then_some((example.time, number)));
            }
        }
        if count == 0 {
            return Ok(data);
        }
        if timed.is_empty() || history.clock() == Clock::Order {
            let is_drawn = self.replaces_split(&given);
            let splits = self.final_splits(data.labels(), given, notes)?;
            if history.clock() != Clock::Order {
                self.remark("warning: the examples have no times, so they are not split by time, and each sees all that there is; if their labels were known earlier than that, give them times");
            }
            if history.clock() == Clock::Order && history.subject() == Subject::Pair {
                let twins = twins(&history, &data);
                let splits = if is_drawn { together(&splits, &twins) } else { splits };
                let data = in_random_order(data, &history, (&splits, &twins), self.split_seed)?;
                return Ok(data.with_splits(splits)?);
            }
            return Ok(data.with_splits(splits)?);
        }
        if timed.len() < count && data.labels().is_some() {
            self.remark(format!(
                "warning: {} examples have a label and no time, and are in no split by time",
                count - timed.len()
            ));
        }
        let data = data
            .with_splits(self.by_time(timed, given, notes))
            .map_err(FormatError::content(self.path()))?;
        if history.subject() != Subject::Pair {
            self.check_held_out(&data, &history)?;
        }
        self.report_split(&data, &history).map(|()| data)
    }
}
