//! The tables of labelled entities that AIFB, MUTAG, BGS and AM have beside their triples.

use std::path::{Path, PathBuf};

use nhop_graph::Split;

use super::nodes::Nodes;
use crate::container::files;
use crate::container::sheet::{Reading, Role, Sheet};
use crate::roles::IdColumn;
use crate::roles::keyed::Keyed;
use crate::{FormatError, Import, Result};

const SETS: [(&str, Split); 4] = [
    ("trainingset", Split::Train),
    ("validset", Split::Valid),
    ("validationset", Split::Valid),
    ("testset", Split::Test),
];

pub fn is_triples(path: &Path) -> bool {
    files::ending(path) == "nt"
}

/// Reads `trainingSet.tsv` and its like from beside the triples. In each, the label is the column whose
/// name starts with `label`, and the entity the first other one that names nodes.
pub(super) fn add_label_tables(import: &Import, nodes: &mut Nodes) -> Result<()> {
    let folder =
        import.edges[0].parent().filter(|folder| folder.is_dir()).unwrap_or(Path::new("."));
    let (entries, known) = (files::visible_entries(folder)?, nodes.ids.count());
    for (stem, split) in SETS {
        let is_set = |path: &&PathBuf| files::plain_name(path).split('.').next() == Some(stem);
        let Some(path) = entries.iter().find(is_set) else { continue };
        let reading = Reading { header: (Some(true), None), ..import.reading(Role::Labels, [])? };
        let sheet = Sheet::open(std::slice::from_ref(path), &reading)?;
        let mut table =
            nodes.as_subject(import, |subject| Keyed::of(import, Role::Labels, sheet, subject))?;
        let sheet = &table.sheet;
        let usual = || sheet.names.iter().position(|name| name.to_lowercase().starts_with("label"));
        let label = import.label.first().map_or_else(usual, |name| sheet.find(name));
        let label = label.ok_or_else(|| {
            sheet.lacks(import.label.first().map_or("label", |name| name), "the labels")
        })?;
        let names_nodes = |at: &usize| {
            *at != label
                && sheet
                    .sample
                    .iter()
                    .any(|row| row.get(*at).is_some_and(|id| nodes.ids.find(id).is_some()))
        };
        table.id = (0..sheet.names.len())
            .find(names_nodes)
            .map(|at| IdColumn { at, is_float: false })
            .or(table.id);
        (table.labels, table.marks) = (vec![label], Some(split));
        nodes.join(import, table, true)?;
        if nodes.ids.count() > known {
            let problem =
                format!("labels `{}`, which no triple names", nodes.ids.text(known as u32));
            return Err(FormatError::table(path, problem, "check that the files belong together"));
        }
    }
    Ok(())
}
