//! Data whose rows have times, or whose edges have labels: its history, its examples, and their split.

pub mod examples;
pub mod order;
mod splits;

use nhop_graph::{Clock, Dataset, Events, History, LabelKind, Labels, Link, NodeId, Split, Splits};

pub use self::splits::{end_of_training, rows_until};
use crate::build::edges::EdgeBlock;
use crate::build::labels::LabelCells;
use crate::roles::times::{Stamp, Survey, kind_of, on_clock};
use crate::{FormatError, Import, Result};

impl Import {
    /// Whether its tables are to give a history.
    pub fn has_events(&self) -> bool {
        !self.time.is_empty() || self.edge_label.is_some()
    }

    /// `history`, frozen if that was asked for.
    pub(crate) fn frozen(&self, history: History) -> Result<History> {
        let Some(text) = &self.until else { return Ok(history) };
        if history.span().is_none() || history.clock() == Clock::Order {
            return Err(FormatError::Options(
                "--until needs data with times; name their column with --time".into(),
            ));
        }
        let until = match Stamp::parse(text, self.date_format.as_deref()) {
            Some(Stamp::Real(time)) if history.clock() == Clock::Whole => Some(time.floor() as i64),
            stamp => stamp.and_then(|stamp| stamp.on(history.clock())),
        };
        let until = until.ok_or_else(|| {
            let kind = kind_of(history.clock());
            FormatError::Options(format!(
                "--until is `{text}`, but must be written like the data's times, which are {kind}"
            ))
        })?;
        self.remark(format!("no example sees what is after {text}"));
        Ok(history.frozen(Some(until)))
    }
}

/// The rows of the tables of edges, in their order.
#[derive(Default)]
pub struct EventLog {
    pub links: Vec<Link>,
    stamps: Vec<Stamp>,
    pub survey: Survey,
    features: Vec<f32>,
    labels: LabelCells,
    /// Those that the source does not let train.
    held_out: Vec<(u32, Split)>,
}

/// `labels` under the `names` that an earlier import found. What it did not know is no label.
fn renamed(
    labels: Option<Labels>,
    (kind, names): &(LabelKind, Vec<String>),
    rows: usize,
) -> Result<Labels> {
    let columns = if *kind == LabelKind::Class { 1 } else { names.len() };
    let mut values = vec![f32::NAN; rows * columns];
    if let Some(labels) = labels {
        let place = |name: &String| names.iter().position(|known| known == name);
        let places = Vec::from_iter(labels.names().iter().map(place));
        for event in labels.labelled() {
            let (given, row) =
                (labels.row(event), &mut values[event.index() * columns..][..columns]);
            match kind {
                LabelKind::Class => {
                    row[0] = places[given[0] as usize].map_or(f32::NAN, |at| at as f32)
                }
                LabelKind::Regression => {
                    row.iter_mut().zip(given).for_each(|(slot, value)| *slot = *value)
                }
                _ => {
                    row.fill(0.0);
                    places
                        .iter()
                        .zip(given)
                        .for_each(|(at, &value)| at.iter().for_each(|&at| row[at] = value));
                }
            }
        }
    }
    Ok(Labels::new(*kind, values, columns)?.with_names(names.clone())?)
}

impl EventLog {
    /// Adds pair number `edge` of `block`, which is `link`.
    pub fn add(
        &mut self,
        import: &Import,
        (block, edge): (&EdgeBlock, usize),
        link: Link,
        split: Split,
    ) {
        let (event, width) = (self.links.len(), import.edge_width());
        self.links.push(link);
        self.stamps.push(block.stamps.get(edge).copied().unwrap_or(Stamp::Always));
        self.features
            .extend(block.features.get(edge * width..(edge + 1) * width).unwrap_or_default());
        self.features.resize((event + 1) * width, 0.0);
        if let Some((label, (path, lines))) = block.labels.get(edge).zip(block.places.as_ref()) {
            self.labels.add(event as u32, vec![label.clone()], (path, lines[edge]));
        }
        self.held_out.extend((split != Split::Train).then_some((event as u32, split)));
    }

    /// Whether any has a time.
    pub fn is_timed(&self) -> bool {
        self.stamps.iter().any(|&stamp| stamp != Stamp::Always)
    }

    /// Takes note of the column that a table has the edges' labels in.
    pub fn name_labels(&mut self, column: Option<(usize, String)>) {
        self.labels.columns.extend(column.filter(|_| self.labels.columns.is_empty()));
    }

    fn labels(&self, import: &Import) -> Result<Option<Labels>> {
        let (earlier, rows) =
            (import.fitted.as_ref().and_then(|all| all.edge_labels.as_ref()), self.links.len());
        let label_kind = earlier.map(|earlier| earlier.0).or(import.label_kind);
        let found = self.labels.labels(&Import { label_kind, ..import.clone() }, 0, rows)?;
        match (earlier, &import.edge_label) {
            (Some(earlier), _) => {
                let names = found
                    .iter()
                    .filter(|_| earlier.0 != LabelKind::Regression)
                    .flat_map(Labels::names);
                let unknown = Vec::from_iter(names.filter(|name| !earlier.1.contains(name)));
                if found.is_none() {
                    import.remark("warning: these edges have no labels, which the run had as inputs, so its predictions will be worse");
                } else if !unknown.is_empty() {
                    let names = crate::error::listed(&unknown);
                    import.remark(format!("warning: the run does not know the edges' labels {names}, and takes them for blanks"));
                }
                renamed(found, earlier, rows).map(Some)
            }
            (None, Some(name)) if found.is_none() => Err(FormatError::Options(format!(
                "no edge has a label in a column `{name}`; check --edge-label"
            ))),
            _ => Ok(found),
        }
    }

    /// The split that the source gives its events, of those that are `examples`; an empty one if it holds none out.
    fn given_splits(&self, is_example: impl Fn(NodeId) -> bool) -> Splits {
        let mut homes =
            vec![Split::Train; if self.held_out.is_empty() { 0 } else { self.links.len() }];
        self.held_out.iter().for_each(|&(event, split)| homes[event as usize] = split);
        let [train, valid, test] = Split::ALL.map(|split| {
            let members = (0..).map(NodeId::new).zip(&homes).filter(|(_, home)| **home == split);
            members.map(|(event, _)| event).filter(|&event| is_example(event)).collect()
        });
        Splits::new(train, valid, test)
    }

    /// `data` with these events as its history, the times of `nodes`, and the final split. The events are the
    /// examples, unless its nodes have labels.
    pub fn conclude(
        mut self,
        import: &Import,
        data: Dataset,
        nodes: Option<Vec<Stamp>>,
        notes: &mut crate::Notes,
    ) -> Result<Dataset> {
        let (labels, clock) = (self.labels(import)?, self.survey.clock(import)?);
        self.survey.warn_of_blanks(import);
        if clock.is_none() && !import.time.is_empty() {
            let names = crate::error::listed(&import.time);
            return Err(FormatError::Options(format!(
                "no table has times in a column `{names}`; check --time"
            )));
        }
        if labels.is_some() && data.labels().is_some() {
            return Err(FormatError::Options(
                "both nodes and edges have labels; give --label or --edge-label".into(),
            ));
        }
        let (clock, timed) = (
            clock.unwrap_or(Clock::Order),
            self.stamps.iter().filter(|&&stamp| stamp != Stamp::Always).count(),
        );
        if (1..self.stamps.len()).contains(&timed) {
            import.remark(format!(
                "warning: {} edges are in a table without times, so every example sees them; if some came later, scores will be too high",
                self.stamps.len() - timed
            ));
        }
        let are_examples = labels.is_some() || (data.labels().is_none() && timed > 0);
        let (labels_to_predict, given) = match &labels {
            Some(labels) => {
                (Some(labels.clone()), self.given_splits(|event| labels.is_labelled(event)))
            }
            None if are_examples => {
                (None, self.given_splits(|event| self.stamps[event.index()] != Stamp::Always))
            }
            None => (data.labels().cloned(), data.splits().clone()),
        };
        let mut events = Events::new(self.links)?
            .with_features(self.features, import.edge_width())?
            .with_labels(labels)?;
        if timed > 0 {
            events = events.with_times(on_clock(&self.stamps, clock))?;
        }
        let history = History::builder(data.graph().node_count(), events, clock)
            .node_times(nodes.map(|stamps| on_clock(&stamps, clock)))
            .relations(data.graph().forward_relations())
            .undirected(import.undirected)
            .build()?;
        let mut data = data.with_history(import.frozen(if are_examples {
            history.of_events()
        } else {
            history
        })?)?;
        if let Some(labels) = labels_to_predict {
            data = data.with_labels(labels)?;
        }
        import.split_in_time(data, given, notes)
    }
}
