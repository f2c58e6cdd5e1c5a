//! A run and later data: the split to go on training with, and the examples that are fair to score.

use std::path::{self, Path};

use nhop_graph::output::locate;
use nhop_graph::{Dataset, LabelKind, Labels, NodeId, Split, Splits};

use super::seen::{Seen, Use, examples_of, uses_in};
use super::{DataShape, EXAMPLES, Run};
use crate::data::names::has_times;
use crate::{Config, Result, TrainError};

impl Run {
    /// Records that it starts from `earlier`, whose examples then count as seen by this run too.
    #[must_use]
    pub fn starting_from(mut self, earlier: &Self) -> Self {
        self.manifest.init = Some(path::absolute(&earlier.path).unwrap_or(earlier.path.clone()));
        self
    }

    /// The run that it [started from](Self::starting_from), if any.
    pub fn init(&self) -> Option<&Path> {
        self.manifest.init.as_deref()
    }

    /// A digest of the examples that it is tested on. Runs of release 0.1.0 have none.
    pub fn test_set(&self) -> Option<&str> {
        self.manifest.test_set.as_deref()
    }

    /// Has the next checkpoint keep which examples of `data` it sees.
    pub(crate) fn note_examples(&self, data: &Dataset) -> Result<()> {
        if self.config.built_in_task().holds_out_links() {
            return Ok(());
        }
        let folder = if self.fresh { self.init() } else { Some(&*self.path) };
        let earlier =
            folder.map(|folder| Seen::read(&locate(folder, EXAMPLES))).transpose()?.flatten();
        let seen = Seen::of(data, &self.config)?.and(earlier.unwrap_or_default());
        let bytes = seen.to_bytes().map_err(|error| TrainError::run(&self.path, error))?;
        self.examples.get_or_init(|| bytes);
        Ok(())
    }

    /// Refuses `data` that a run of `config` cannot go on with from this one's weights.
    pub(crate) fn check_goes_on_with(&self, data: &Dataset, config: &Config) -> Result<()> {
        let obstacle = self.manifest.data.obstacle_to(data, config, false)?;
        obstacle.map_or(Ok(()), |problem| Err(TrainError::run(&self.path, problem)))
    }

    /// For each type of node, the digests of the ids that have its learned rows. Without a record, they are those of `data`.
    pub(crate) fn rows_seen(&self, data: &Dataset) -> Result<Vec<Vec<u64>>> {
        let stored = Seen::read(&locate(&self.path, EXAMPLES))?;
        Ok(stored.map_or_else(|| Seen::of(data, &self.config), Ok)?.rows)
    }

    /// What it has seen. A run that has no record of that knows only its own `data`.
    fn seen(&self, data: &Dataset) -> Result<Seen> {
        let problem = match Seen::read(&locate(&self.path, EXAMPLES))? {
            Some(seen) => return Ok(seen),
            None if self.config.built_in_task().holds_out_links() => {
                "keeps no record of the links that it learned from, so it can be neither started from nor scored on others; train anew"
            }
            None if self.manifest.data == DataShape::of(data, &self.config)? => {
                return Seen::of(data, &self.config);
            }
            None => {
                "keeps no record of the examples that it learned from; `nhop train --resume --out` on it, with its own data, adds one"
            }
        };
        Err(TrainError::run(&self.path, problem))
    }

    /// How many examples of `data` it has seen, and how many that could be at most.
    pub fn known_examples(&self, data: &Dataset) -> Result<[usize; 2]> {
        let (seen, all) = (self.seen(data)?, examples_of(data)?);
        let known = all.iter().filter(|(_, digest)| seen.use_of(*digest).is_some());
        Ok([known.count(), all.len().min(seen.count())])
    }

    /// `data` with its classes numbered as this run's are.
    fn with_own_classes(&self, data: Dataset) -> Result<Dataset> {
        let DataShape { labels: kind, outputs, output_names: names, .. } = &self.manifest.data;
        let Some(kind) = kind.filter(|_| self.config.built_in_task().uses_labels()) else {
            return Ok(data);
        };
        let labels = data
            .labels()
            .ok_or(TrainError::Missing("labels; name them with --label COLUMN or --labels FILE"))?;
        let is_alike = labels.outputs() == *outputs
            && (labels.names() == names || kind == LabelKind::Regression);
        if labels.kind() != kind || (kind == LabelKind::Regression && !is_alike) {
            return Err(TrainError::run(
                &self.path,
                "predicts labels of another kind; check --label and --label-kind",
            ));
        }
        if is_alike {
            return Ok(data);
        }
        let own = std::collections::HashMap::<_, _>::from_iter(
            (0..*outputs)
                .map(|class| (names.get(class).cloned().unwrap_or(class.to_string()), class)),
        );
        let (sizes, width) =
            (labels.class_sizes(), if kind == LabelKind::Class { 1 } else { *outputs });
        let places = Vec::from_iter(
            (0..labels.outputs()).map(|class| own.get(&labels.name(class)).copied()),
        );
        if let Some(class) =
            (0..places.len()).find(|&class| places[class].is_none() && sizes[class] > 0)
        {
            let name = labels.name(class).replace(char::is_control, " ");
            let problem = format!(
                "has no class `{name}`; leave its examples out with --missing-label, or train anew"
            );
            return Err(TrainError::run(&self.path, problem));
        }
        let mut values = vec![f32::NAN; labels.rows() * width];
        for example in labels.labelled() {
            let (given, row) =
                (labels.row(example), &mut values[example.index() * width..][..width]);
            row.fill(0.0);
            match kind {
                LabelKind::Class => row[0] = places[given[0] as usize].unwrap_or(0) as f32,
                _ => places
                    .iter()
                    .zip(given)
                    .for_each(|(place, &value)| place.iter().for_each(|&at| row[at] = value)),
            }
        }
        let labels = Labels::new(kind, values, width)?.with_class_count(*outputs)?;
        Ok(data.with_labels(if names.is_empty() {
            labels
        } else {
            labels.with_names(names.clone())?
        })?)
    }

    /// `data` with each example where `place` puts it, given what this run did with it and its part of the data's split.
    fn split(&self, data: Dataset, place: impl Fn(Option<Use>, Use) -> Use) -> Result<Dataset> {
        let (seen, use_now) = (self.seen(&data)?, uses_in(&data));
        let mut parts = <[Vec<NodeId>; 3]>::default();
        for (example, digest) in examples_of(&data)? {
            let part = place(seen.use_of(digest), use_now(example));
            part.into_iter().for_each(|split| parts[split as usize].push(example));
        }
        let [train, valid, test] = parts;
        Ok(self.with_own_classes(data)?.with_splits(Splits::new(train, valid, test))?)
    }

    /// `data`, for a run that [starts from](crate::fit_from) this one. The examples that this one had keep their part of
    /// the split. In time the split stays the data's, less the examples that have trained or validated before their turn.
    pub fn keeping_split(&self, data: Dataset) -> Result<Dataset> {
        let is_by_time = has_times(&data);
        self.split(data, |before, now| match before.flatten() {
            Some(before) if is_by_time => now.filter(|&now| now as usize <= before as usize),
            before => before.or(now),
        })
    }

    /// `data`, for [`Predictor::evaluate`](crate::Predictor::evaluate). Its test set is this run's, and all the examples
    /// that had no label then. The training set, which gives the baseline, is what remains of this run's.
    pub fn testing_unseen(&self, data: Dataset) -> Result<Dataset> {
        self.split(data, |before, _| match before {
            None => Some(Split::Test),
            Some(before) => before.filter(|&split| split != Split::Valid),
        })
    }
}
