//! RDF in N-Triples, with the tables of labelled entities that AIFB, MUTAG, BGS and AM come with.
//!
//! Every subject and object is a node, literals included, and every predicate a relation.

use std::path::{Path, PathBuf};

use nhop_graph::Split;
use oxrdf::Term;
use oxttl::{NTriplesParser, TurtleParseError};

use super::edges::{EdgeReader, Found};
use super::ids::Ids;
use super::nodes::Nodes;
use crate::sheet::{Reading, Role};
use crate::{FormatError, Import, Result, files};

/// Triples that are numbered at a time.
const PART: usize = 1 << 16;
const SETS: [(&str, Split); 4] = [
    ("trainingset", Split::Train),
    ("validset", Split::Valid),
    ("validationset", Split::Valid),
    ("testset", Split::Test),
];

pub(crate) fn is_triples(path: &Path) -> bool {
    files::ending(path) == "nt"
}

/// An IRI without its brackets, as label tables write it; anything else as N-Triples does.
fn id(term: Term) -> String {
    match term {
        Term::NamedNode(iri) => iri.into_string(),
        other => other.to_string(),
    }
}

impl EdgeReader<'_> {
    pub fn read_triples(&mut self, path: &Path, ids: &mut Ids) -> Result<()> {
        let (mut found, known) = (Found::default(), ids.count());
        self.has_relations = true;
        for triple in NTriplesParser::new().lenient().for_reader(files::open_text(path)?) {
            let triple = triple.map_err(|error| match error {
                TurtleParseError::Io(cause) => FormatError::io(path)(cause),
                TurtleParseError::Syntax(error) => FormatError::line(
                    path,
                    error.location().start.line + 1,
                    error.message(),
                    "fix the triple",
                ),
            })?;
            found.relations.push(triple.predicate.as_str());
            [triple.subject.into(), triple.object]
                .into_iter()
                .for_each(|term| found.keys.push(&id(term)));
            if found.relations.count() == PART {
                self.add(ids, known, vec![std::mem::take(&mut found)])?;
            }
        }
        self.add(ids, known, vec![found])
    }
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
        let mut table = super::keyed::Keyed::open(import, std::slice::from_ref(path), &reading)?;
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
        table.id = (0..sheet.names.len()).find(names_nodes).unwrap_or(table.id);
        (table.labels, table.marks) = (vec![label], Some(split));
        nodes.join(import, &table, Role::Labels, true)?;
        if nodes.ids.count() > known {
            let problem =
                format!("labels `{}`, which no triple names", nodes.ids.text(known as u32));
            return Err(FormatError::table(path, problem, "check that the files belong together"));
        }
    }
    Ok(())
}
