//! Which nodes train, validate and test: as the source says, or drawn at random.

use std::path::Path;

use nhop_graph::{Labels, NodeId, Split, Splits};

use crate::container::array::{Ids, Table};
use crate::error::listed;
use crate::{FormatError, Import, Notes, Result, SplitChoice};

/// The split of labelled nodes when the source has none.
const DEFAULT_FRACTIONS: [f64; 3] = [0.6, 0.2, 0.2];
/// The split of its training nodes when it has none for validation.
const HELD_OUT: [f64; 3] = [0.8, 0.2, 0.0];

impl Import {
    /// The source's `given` splits, unless it has none or others were asked for.
    pub(crate) fn final_splits(
        &self,
        labels: Option<&Labels>,
        given: Splits,
        notes: &mut Notes,
    ) -> Result<Splits> {
        let [train, valid, test] = Split::ALL.map(|split| given.nodes(split).to_vec());
        let unsplit = train.is_empty() && valid.is_empty() && test.is_empty();
        let fractions = match (&self.split, labels) {
            (Some(SplitChoice::Fractions(fractions)), _) => *fractions,
            (None, Some(_)) if unsplit && self.no_validation => [0.8, 0.0, 0.2],
            (None, Some(_)) if unsplit => DEFAULT_FRACTIONS,
            (_, Some(labels)) if valid.is_empty() && !self.no_validation => {
                let parts = self.random_split(train, labels, HELD_OUT);
                notes.is_held_out = true;
                notes.has_drawn_split = true;
                self.remark(
                    "there is no validation split, so a fifth of the training nodes are held out",
                );
                return Ok(Splits::new(
                    parts.nodes(Split::Train).to_vec(),
                    parts.nodes(Split::Valid).to_vec(),
                    test,
                ));
            }
            _ => return Ok(given),
        };
        let labels = labels.ok_or(FormatError::NothingToSplit { path: self.path().into() })?;
        notes.has_drawn_split = true;
        Ok(self.random_split(labels.labelled().collect(), labels, fractions))
    }

    fn random_split(&self, nodes: Vec<NodeId>, labels: &Labels, fractions: [f64; 3]) -> Splits {
        match self.as_first_release {
            true => Splits::random_rounding_each_class(nodes, labels, fractions, self.split_seed),
            false => Splits::random_among(nodes, labels, fractions, self.split_seed),
        }
    }

    /// Which of the splits called `names` to read, if any. Without a flag it is the first.
    pub(crate) fn choose_split(&self, path: &Path, names: Vec<String>) -> Result<Option<usize>> {
        let found = match &self.split {
            Some(SplitChoice::Fractions(_)) => return Ok(None),
            None if names.len() <= 1 => return Ok(names.first().map(|_| 0)),
            None => {
                self.remark(format!(
                    "split: {}, the first of {}; --split chooses among {}",
                    listed(&names[..1]),
                    names.len(),
                    listed(&names)
                ));
                Some(0)
            }
            Some(SplitChoice::Named(wanted)) => names
                .iter()
                .position(|name| name == wanted || name == wanted.trim_start_matches("split")),
        };
        found.map(Some).ok_or(FormatError::WhichSplit { path: path.into(), names })
    }

    /// The rows that `table` puts in one part of a split of `rows` rows. It lists them, or it `is_mask`. A mask may
    /// have a row or a column for each of several splits.
    pub(crate) fn rows_in(
        &self,
        table: Table<u32>,
        is_mask: bool,
        rows: usize,
    ) -> Result<Option<Vec<u32>>> {
        let is_by_row = is_mask && table.rows != rows;
        let count = if is_by_row { table.rows } else { table.columns };
        let names = (0..count).map(|index| index.to_string()).collect();
        let Some(chosen) = self.choose_split(&table.path, names)? else { return Ok(None) };
        let values = match is_by_row {
            true => table.with_columns(rows)?.values[chosen * rows..][..rows].to_vec(),
            false => table.values.iter().skip(chosen).step_by(count).copied().collect(),
        };
        let marked = (0..).zip(&values).filter(|(_, mark)| **mark == 1).map(|(row, _)| row);
        Ok(Some(if is_mask { marked.collect() } else { values }))
    }

    /// `parts` without what `labels` has no label for, which it reports.
    pub(crate) fn labelled_splits(&self, mut parts: [Vec<NodeId>; 3], labels: &Labels) -> Splits {
        let count = |parts: &[Vec<NodeId>; 3]| parts.iter().map(Vec::len).sum::<usize>();
        let all = count(&parts);
        parts.iter_mut().for_each(|part| part.retain(|&node| labels.is_labelled(node)));
        if let unlabelled @ 1.. = all - count(&parts) {
            self.remark(format!(
                "{unlabelled} members of the split have no label, and are left out of it"
            ));
        }
        let [train, valid, test] = parts;
        Splits::new(train, valid, test)
    }
}

/// What the values of a split's array must be, if it is called `name` and there are so many `rows`.
pub fn split_rule(name: &str, rows: usize) -> (Ids, bool) {
    let is_mask = name.contains("mask");
    (Ids(if is_mask { 2 } else { rows }), is_mask)
}
