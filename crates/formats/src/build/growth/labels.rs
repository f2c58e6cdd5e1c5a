//! A data set's labels and split together with new ones. No node changes its part of the split.

use indexmap::IndexSet;
use nhop_graph::{LabelKind, Labels, NodeId, Split, Splits};

use super::Growth;
use crate::{FormatError, Result, SplitChoice};

fn names(labels: &Labels) -> impl Iterator<Item = String> {
    (0..labels.outputs()).map(|output| labels.name(output))
}

impl Growth<'_> {
    /// The data set's labels, with the `new` ones in their place. Classes go by name, and new ones come last.
    pub fn labels(&self, new: Option<Labels>) -> Result<Option<Labels>> {
        let Some(stored) = self.data.labels() else { return Ok(new) };
        let kind = stored.kind();
        let mut all = IndexSet::<String>::from_iter(names(stored));
        let outputs = match &new {
            None => Vec::new(),
            Some(new) if new.kind() == kind && kind != LabelKind::Regression => {
                names(new).map(|name| all.insert_full(name).0).collect()
            }
            Some(new) if new.kind() == kind && new.outputs() == stored.outputs() => {
                (0..new.outputs()).collect()
            }
            Some(_) => {
                let problem = "the new labels are of another kind than the data's; name the same columns with --label";
                return Err(FormatError::Options(problem.into()));
            }
        };
        for name in all.iter().skip(stored.outputs()).take(1) {
            let (count, name) = (all.len() - stored.outputs(), crate::error::excerpt(name));
            self.import.remark(format!(
                "warning: {count} of the new labels' classes, such as `{name}`, are not the data's"
            ));
        }
        let width = if kind == LabelKind::Class { 1 } else { all.len() };
        let mut values = vec![f32::NAN; self.node_count * width];
        for node in stored.labelled() {
            let row = &mut values[self.place(node).index() * width..][..width];
            row.fill(0.0);
            row[..stored.columns()].copy_from_slice(stored.row(node));
        }
        for (new, node) in new.iter().flat_map(|new| new.labelled().map(move |node| (new, node))) {
            let row = &mut values[node.index() * width..][..width];
            row.fill(0.0);
            match kind {
                LabelKind::Class => row[0] = outputs[new.row(node)[0] as usize] as f32,
                _ => outputs
                    .iter()
                    .zip(new.row(node))
                    .for_each(|(&output, &value)| row[output] = value),
            }
        }
        let labels = Labels::new(kind, values, width)?.with_class_count(all.len())?;
        let are_numbered = stored.names().is_empty() && names(&labels).eq(all.iter().cloned());
        Ok(Some(if are_numbered {
            labels
        } else {
            labels.with_names(all.into_iter().collect())?
        }))
    }

    /// The data set's split, with the nodes that have only now got their `labels`: where the new tables put them, as
    /// `given`, or else at random in the data set's own proportions. `None` if it has no split.
    pub fn splits(&self, labels: Option<&Labels>, given: &Splits) -> Option<Splits> {
        let placed =
            |split| self.data.splits().nodes(split).iter().map(|&node| self.place(node)).collect();
        let mut parts: [Vec<NodeId>; 3] = Split::ALL.map(placed);
        let total = parts.iter().map(Vec::len).sum::<usize>();
        let labels = labels.filter(|_| total > 0)?;
        let mut is_settled = vec![false; self.node_count];
        let labelled = self.data.labels().into_iter().flat_map(Labels::labelled);
        labelled.for_each(|node| is_settled[self.place(node).index()] = true);
        let fractions = match self.import.split {
            Some(SplitChoice::Fractions(fractions)) => fractions,
            _ => parts.each_ref().map(|part| part.len() as f64 / total as f64),
        };
        let is_new = |node: &NodeId| !is_settled[node.index()];
        let is_given = Split::ALL.iter().any(|&split| !given.nodes(split).is_empty());
        let new = match is_given {
            true => given.clone(),
            false => Splits::random_among(
                labels.labelled().filter(is_new).collect(),
                labels,
                fractions,
                self.import.split_seed,
            ),
        };
        let added = Split::ALL.map(|split| {
            let part = &mut parts[split as usize];
            let before = part.len();
            part.extend(new.nodes(split).iter().copied().filter(is_new));
            part.len() - before
        });
        if let [train, valid, test] = added
            && added != [0; 3]
        {
            self.import.remark(format!(
                "split: the data's nodes keep theirs, and of the new labels {train} train, {valid} validate and {test} test"
            ));
        }
        let [train, valid, test] = parts;
        Some(Splits::new(train, valid, test))
    }
}
