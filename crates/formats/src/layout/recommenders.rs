//! Folders of users and items: those of MovieLens, and LightGCN's.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::Import;
use crate::container::files::{self, with_name};
use crate::container::sheet::spelling::whole_number;
use crate::container::sheet::{Reading, Role, Sheet};

/// Whether each row of `path` is a user, who has no other row, and then any number of items.
fn has_lists(path: &Path) -> bool {
    let reading =
        Reading { is_ragged: true, header: (Some(false), None), ..Reading::new(Role::Edges) };
    Sheet::open(&[path.into()], &reading).is_ok_and(|sheet| {
        let rows = &sheet.sample;
        rows.iter().flatten().all(|cell| cell.is_empty() || whole_number(cell).is_some())
            && HashSet::<_>::from_iter(rows.iter().map(|row| &row[0])).len() == rows.len()
            && rows.iter().any(|row| row.len() != rows[0].len() || row.len() > 3)
    })
}

/// `import` with its tables among `entries`, if they are in one of these layouts.
pub fn tables(import: &Import, entries: &[PathBuf]) -> Option<Import> {
    let file = |stem: &str| entries.iter().find(|path| files::stem(path) == stem);
    let named = |tables: &[(&str, &str)]| {
        Vec::from_iter(
            tables.iter().filter_map(|&(name, stem)| Some(with_name(Some(name), file(stem)?))),
        )
    };
    let (mut import, likes) = (import.clone(), "user:edge:item");
    if file("ratings").and(file("movies")).is_some() {
        import.edges = named(&[("user:rates:movie", "ratings")]);
        if import.nodes.is_empty() {
            import.nodes = named(&[("user", "users"), ("movie", "movies")]);
        }
    } else if file("data1").and(file("test1")).is_some() {
        import.edges = named(&[(likes, "data1"), ("user:trusts:user", "trustnetwork")]);
        (import.test_edges, import.is_published) = (named(&[(likes, "test1")]), true);
    } else if file("train").is_some_and(|train| has_lists(train)) {
        (import.edges, import.test_edges) = (named(&[(likes, "train")]), named(&[(likes, "test")]));
        import.valid_edges = named(&[(likes, "valid"), (likes, "val")]);
        (import.adjacency, import.is_published) = (true, true);
    } else {
        return None;
    }
    Some(import)
}
