//! Telling the user which of a source's files were read, and which flags did nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::Import;
use crate::container::files::{self, split_name};
use crate::container::sheet::names::has_word;
use crate::error::listed;
use crate::layout::{Layout, dgl};

/// Adds to `unread` what `folder` holds that is not `opened`. A folder of which nothing is counts as one.
fn gather_unread(folder: &Path, opened: &BTreeSet<PathBuf>, unread: &mut Vec<PathBuf>) {
    for entry in files::data_entries(folder).unwrap_or_default() {
        match opened.range(entry.clone()..).next().filter(|next| next.starts_with(&entry)) {
            Some(_) if entry.is_dir() => gather_unread(&entry, opened, unread),
            None if !entry.ends_with(dgl::META) => unread.push(entry),
            _ => {}
        }
    }
}

fn reason(name: &str, layout: &Layout) -> &'static str {
    match () {
        () if has_word(name, &["edge"])
            && has_word(name, &["feat", "features", "attr", "attributes", "labels"]) =>
        {
            "features of edges, which --edge-features names"
        }
        () if name.starts_with("split/") => "not of the split that was read",
        () if matches!(layout, Layout::Tables) => {
            "no role is left that the name fits; --edges, --nodes, --labels and --features give one"
        }
        () => "no part of the layout",
    }
}

/// Tells the role of each file in the folder that was `asked` for, which was read as `import` and `layout` say.
pub fn files(asked: &Import, import: &Import, layout: &Layout, opened: &BTreeSet<PathBuf>) {
    let Some(root) = asked.source.as_ref().filter(|source| source.is_dir()) else { return };
    let name = |path: &Path| {
        path.strip_prefix(root).map_or(files::name(path), |inside| inside.display().to_string())
    };
    let roles = [
        (&import.edges, "edges"),
        (&import.valid_edges, "validation edges"),
        (&import.test_edges, "test edges"),
        (&import.nodes, "nodes"),
        (&import.labels, "labels"),
        (&import.features, "features"),
    ];
    let role = |(paths, role): (&Vec<PathBuf>, &str)| {
        let names = Vec::from_iter(
            paths
                .iter()
                .map(|path| name(split_name(path).1))
                .map(|name| if name.is_empty() { "all".into() } else { name }),
        );
        (!names.is_empty()).then(|| format!("{} as {role}", listed(&names)))
    };
    let is_named = |path: &&PathBuf| {
        roles.iter().flat_map(|role| role.0).any(|named| path.starts_with(split_name(named).1))
    };
    let others =
        Vec::from_iter(opened.iter().filter(|path| !is_named(path)).map(|path| name(path)));
    let layout_name = if let Layout::Arrays(name, _) = layout {
        format!("in the layout of {name}")
    } else {
        "beside them".into()
    };
    let others = (!others.is_empty()).then(|| format!("{} {layout_name}", listed(&others)));
    let mut lines = vec![format!(
        "files: {}",
        Vec::from_iter(roles.into_iter().filter_map(role).chain(others)).join("; ")
    )];

    let (mut unread, mut alike) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    gather_unread(root, opened, &mut unread);
    unread
        .iter()
        .map(|path| name(path))
        .for_each(|name| alike.entry(reason(&name, layout)).or_default().push(name));
    lines.extend(
        alike
            .into_iter()
            .map(|(reason, names)| format!("files not used: {} ({reason})", listed(&names))),
    );
    import.remarks.all().splice(..0, lines);
}

/// Warns of the flags of `import` that do nothing, since its source holds arrays, or `is_stored`.
pub fn idle_flags(import: &Import, is_stored: bool) {
    let given = [
        ("src", !import.src.is_empty()),
        ("dst", !import.dst.is_empty()),
        ("id", import.id.is_some()),
        ("weight", is_stored && import.weight.is_some()),
        ("edge-features", is_stored && !import.edge_features.is_empty()),
        ("relation", is_stored && import.relation.is_some()),
        ("node-type", import.node_type.is_some()),
        ("src-type", import.src_type.is_some()),
        ("dst-type", import.dst_type.is_some()),
        ("graph", import.graph.is_some()),
        ("edge-split-column", import.edge_split_column.is_some()),
        ("missing-label", !import.missing_label.is_empty()),
        ("adjacency", import.adjacency),
        ("bipartite", import.bipartite),
        ("sheet", !import.sheet.is_empty()),
        ("encoding", import.encoding.is_some()),
        ("date-format", import.date_format.is_some()),
        ("decimal", import.decimal.is_some()),
        ("separator", import.separator.is_some()),
        ("header", !import.header.is_empty()),
        ("no-header", !import.no_header.is_empty()),
    ];
    for (flag, _) in given.into_iter().filter(|&(_, is_given)| is_given && !import.is_repeat) {
        import.remark(format!("warning: --{flag} has no effect without tables to read"));
    }
}
