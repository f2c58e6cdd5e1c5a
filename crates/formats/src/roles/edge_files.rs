//! The files of edges, gathered into tables, and the flags that are meant for each.

use std::path::PathBuf;

use nhop_graph::Split;

use crate::Import;
use crate::container::files::{self, split_name};

/// The parts of one table of edges.
pub struct EdgeFiles<'a> {
    /// `RELATION` or `TYPE:RELATION:TYPE`.
    pub name: Option<&'a str>,
    pub paths: Vec<PathBuf>,
    /// The split of its rows, unless a column gives it.
    pub split: Split,
    /// What `--src` and `--dst` call its ends; of several names, the first that it has.
    pub ends: [Vec<&'a str>; 2],
}

impl<'a> EdgeFiles<'a> {
    /// All tables of edges of `import`, first those that train.
    pub fn all(import: &'a Import) -> Vec<Self> {
        let flags = [&import.src, &import.dst];
        let are_apart = flags
            .iter()
            .any(|names| names.len() > 1 || names.iter().any(|name| name.contains('=')));
        let mut all = Vec::<Self>::new();
        // Nodes are numbered as they come, and release 0.1.0 read the test links before those that validate.
        for (paths, split) in [
            (&import.edges, Split::Train),
            (&import.test_edges, Split::Test),
            (&import.valid_edges, Split::Valid),
        ] {
            for (name, path) in paths.iter().map(|path| split_name(path)) {
                match all
                    .iter_mut()
                    .find(|table| (table.name, table.split) == (name, split) && !are_apart)
                {
                    Some(table) => table.paths.push(path.into()),
                    None => all.push(Self {
                        name,
                        paths: vec![path.into()],
                        split,
                        ends: Default::default(),
                    }),
                }
            }
        }
        for (end, flags) in flags.into_iter().enumerate() {
            let has_table = |flag: &&str| all.iter().any(|table| table.keyed(flag).is_some());
            // Tomorrow's files need not be called as today's.
            let is_plain =
                |flag: &&str| !(has_table(flag) || (import.is_repeat && flag.contains('=')));
            let plain = Vec::from_iter(flags.iter().map(String::as_str).filter(is_plain));
            let is_one_each = plain.len() > 1 && plain.len() == import.edges.len();
            for (index, table) in all.iter_mut().enumerate() {
                table.ends[end] = match flags.iter().find_map(|flag| table.keyed(flag)) {
                    Some(column) => vec![column],
                    None if is_one_each && table.split == Split::Train => vec![plain[index]],
                    None => plain.clone(),
                };
            }
        }
        all
    }

    /// The column in `flag`, if that is `TABLE=COLUMN` and means this table.
    fn keyed(&self, flag: &'a str) -> Option<&'a str> {
        let (key, column) = flag.split_once('=')?;
        let is_named =
            self.name.is_some_and(|name| name == key || name.split(':').nth(1) == Some(key));
        let is_file = |path: &PathBuf| {
            path.ends_with(key.trim_start_matches("./")) || files::stem(path) == key.to_lowercase()
        };
        (is_named || self.paths.iter().any(is_file)).then_some(column)
    }
}
