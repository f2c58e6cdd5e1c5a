//! Users' own tables: edges and nodes under their own ids, and columns that become features.
//!
//! Edges are read once. A table of nodes is read for its ids and labels, which decide the split;
//! then for the kinds of its columns, for their figures on the training rows, and to encode it. So
//! memory holds the result but never the text.

mod edges;
mod encoder;
mod features;
mod fit;
pub(crate) mod gatne;
mod given;
mod graphs;
mod ids;
mod keyed;
mod labels;
mod nodes;
mod pairs;
mod rdf;
mod rescale;
mod telltale;
mod typed;

use nhop_graph::{Graph, Labels, NodeId, NodeType, Split, Splits};

use self::edges::EdgeReader;
pub(crate) use self::encoder::Encoding;
use self::nodes::{Nodes, split_column};
pub use self::pairs::read_links;
pub(crate) use self::rdf::is_triples;
pub(crate) use self::typed::split_name;
use crate::assemble::Parts;
use crate::error::excerpt;
use crate::held_out::HeldOut;
use crate::matrix::Matrix;
use crate::sheet::Role;
use crate::{FormatError, Import, Notes, Result, files, folder};

pub(crate) fn read(import: &Import) -> Result<Parts> {
    let mut remarks = Vec::new();
    let (mut held_out, is_typed) = (HeldOut::default(), typed::is_wanted(import));
    if is_typed && import.graph.is_some() {
        return Err(FormatError::Options("--graph is for one type of node".into()));
    }
    if import.graph.is_some() {
        if import.labels.is_empty() && !import.label.is_empty() {
            return Err(FormatError::Options(
                "give the graphs' labels with --labels, in a table with a row for each graph"
                    .into(),
            ));
        }
        let of_nodes = Import {
            labels: Vec::new(),
            label: Vec::new(),
            split_column: None,
            split: None,
            ..import.clone()
        };
        // A table of nodes may repeat its graph's label, which must not become a feature.
        let mut unlabelled = of_nodes.clone();
        unlabelled
            .ignore
            .extend(import.label.iter().filter(|name| name.parse::<i64>().is_err()).cloned());
        let (graph, mut types) = read_one_type(&unlabelled, &mut remarks, &mut held_out)?;
        check_columns(&of_nodes, &types)?;
        return graphs::conclude(import, &unlabelled, graph, types.swap_remove(0), remarks);
    }
    let (graph, types) = if is_typed {
        typed::read(import, &mut remarks, &mut held_out)
    } else {
        read_one_type(import, &mut remarks, &mut held_out)
    }?;
    check_columns(import, &types)?;
    Ok(Parts { held_out, ..conclude(import, graph, types, remarks)? })
}

fn read_one_type(
    import: &Import,
    remarks: &mut Vec<String>,
    held_out: &mut HeldOut,
) -> Result<(Graph, Vec<Nodes>)> {
    let mut nodes = Nodes::new(import, "node");
    let (edges, has_label_file) = (&import.edges[0], !import.labels.is_empty());
    let mut reader = EdgeReader::new(import)?;
    if !import.nodes.is_empty() {
        let table = nodes.open(import, Role::Nodes, &import.nodes)?;
        let header = if table.sheet.has_header() { "" } else { "no header; " };
        remarks.push(format!("nodes: {header}ids from column {}", table.sheet.name(table.id)));
        nodes.add_nodes(import, table, !has_label_file)?;
    }
    // A matrix lists all nodes, in the order that other arrays follow.
    let is_matrix = Matrix::is_at(edges);
    if (is_matrix || files::ending(edges) == "npy") && import.edges.len() > 1 {
        return Err(FormatError::Options("--edges takes one matrix or array, not several".into()));
    }
    if is_matrix {
        reader.read_matrix(edges, &mut nodes.ids)?;
    }
    let listed = nodes.ids.count();
    nodes.add_features(import, &import.features, !has_label_file && import.nodes.is_empty())?;
    nodes.add_labels(import, &import.labels)?;

    let known = nodes.ids.count();
    if listed > 0 && known > listed {
        let id = excerpt(nodes.ids.text(listed as u32));
        if is_matrix {
            let (first, last) = (nodes.ids.text(0), nodes.ids.text(listed as u32 - 1));
            let problem =
                format!("has the nodes {first} to {last}, but the labels or features name `{id}`");
            return Err(FormatError::table(
                edges,
                problem,
                "use those ids, or list yours in row order with --nodes",
            ));
        }
        remarks.push(format!(
            "{} nodes, such as `{id}`, have labels or features but no row in --nodes",
            known - listed
        ));
    }
    match &*files::ending(edges) {
        _ if is_matrix => {}
        "nt" => {
            import.edges.iter().try_for_each(|path| reader.read_triples(path, &mut nodes.ids))?
        }
        "npy" => reader.read_array(edges, &mut nodes.ids)?,
        _ => remarks.push(reader.read_table(&import.edges, &mut nodes.ids)?),
    }
    if let Some(folder) =
        import.source.as_ref().filter(|source| source.is_dir() && folder::is_training_set(edges))
    {
        if !reader.has_relations {
            return Err(FormatError::UnknownLayout { path: folder.clone() });
        }
        held_out.is_published = true;
        for path in folder::held_out_sets(folder)? {
            reader.split = if files::plain_name(&path).starts_with("test") {
                Split::Test
            } else {
                Split::Valid
            };
            reader.read_table(&[path], &mut nodes.ids)?;
        }
    }
    let count = nodes.ids.count();
    if count == 0 {
        return Err(FormatError::table(edges, "has no edges", "check the file"));
    }
    let has_twin =
        |id: &&str| id.strip_suffix(".0").is_some_and(|whole| nodes.ids.find(whole).is_some());
    if let Some(id) = (0..count as u32).map(|node| nodes.ids.text(node)).find(has_twin) {
        let whole = id.trim_end_matches('0').trim_end_matches('.');
        remarks.push(format!("warning: `{id}` and `{whole}` are different nodes; if they are one, save the ids as integers"));
    }
    if count > known && known > 0 {
        let [listed, unlisted] = [0, known].map(|node| excerpt(nodes.ids.text(node as u32)));
        if !reader.meets_known {
            let problem = format!(
                "no edge touches a listed node: its ids are like `{unlisted}`, but theirs like `{listed}`"
            );
            return Err(FormatError::table(edges, problem, "check --src, --dst and --id"));
        }
        remarks
            .push(format!("{} nodes, such as `{unlisted}`, appear only in edges", count - known));
    }
    if is_triples(edges) && !has_label_file && import.nodes.is_empty() {
        rdf::add_label_tables(import, &mut nodes)?;
    }
    held_out.links = std::mem::take(&mut reader.held_out);
    Ok((reader.into_graph(count)?, vec![nodes]))
}

/// Checks that each column that a flag names is in some table.
fn check_columns(import: &Import, types: &[Nodes]) -> Result<()> {
    let sheets = Vec::from_iter(
        types.iter().flat_map(|own| own.tables.iter().flatten()).map(|table| &table.sheet),
    );
    let split = split_column(import).filter(|_| !types.iter().any(|own| own.has_split_column));
    let label =
        import.label.first().filter(|_| import.labels.is_empty() && !is_triples(&import.edges[0]));
    let flags = [
        ("--columns", &import.columns[..]),
        ("--ignore", &import.ignore),
        ("--categorical", &import.categorical),
        ("--list", &import.list),
        ("--label", label.map_or(&[], std::slice::from_ref)),
        ("the split", split.map_or(&[], std::slice::from_ref)),
    ];
    for (flag, name) in
        flags.into_iter().flat_map(|(flag, names)| names.iter().map(move |name| (flag, name)))
    {
        match sheets.first() {
            _ if sheets.iter().any(|sheet| sheet.find(name).is_some()) => {}
            Some(sheet) => return Err(sheet.lacks(name, flag)),
            None => {
                return Err(FormatError::Options(format!(
                    "the column `{name}` for {flag} needs a table; add --nodes FILE"
                )));
            }
        }
    }
    Ok(())
}

/// The splits that a column of `own` gives, whose first node is `first`. They hold labelled nodes only.
fn marked_splits(own: &Nodes, first: usize, labels: &Labels, remarks: &mut Vec<String>) -> Splits {
    let (mut parts, mut unlabelled) = (<[Vec<NodeId>; 3]>::default(), 0);
    for &(node, split) in &own.splits {
        match NodeId::new(first as u32 + node) {
            node if labels.is_labelled(node) => parts[split as usize].push(node),
            _ => unlabelled += 1,
        }
    }
    remarks.extend(
        (unlabelled > 0).then(|| {
            format!("{unlabelled} nodes of the split have no label, and are left out of it")
        }),
    );
    let [train, valid, test] = parts;
    Splits::new(train, valid, test)
}

/// Makes the labels and the split, and then the features, whose scaling depends on the split.
fn conclude(
    import: &Import,
    graph: Graph,
    types: Vec<Nodes>,
    mut remarks: Vec<String>,
) -> Result<Parts> {
    let (mut labels, mut splits, mut first) = (None, Splits::default(), 0);
    for own in &types {
        own.check_arrays()?;
        if let Some(found) = own.labels(import, first, graph.node_count())? {
            splits = marked_splits(own, first, &found, &mut remarks);
            if labels.replace(found).is_some() {
                return Err(FormatError::Options(
                    "more than one type of node has labels; give them for one".into(),
                ));
            }
        }
        first += own.ids.count();
    }
    let mut notes = Notes { remarks, ..Notes::new(import) };
    let splits = import.final_splits(labels.as_ref(), splits, &mut notes)?;

    let (mut node_types, mut encoding, mut first) = (Vec::new(), Encoding::default(), 0);
    for own in types {
        let count = own.ids.count();
        let local = |node: &NodeId| node.index().checked_sub(first).filter(|&row| row < count);
        let training =
            splits.nodes(Split::Train).iter().filter_map(local).map(|row| NodeId::new(row as u32));
        let (features, fitted) = own.features(import, &Vec::from_iter(training))?;
        encoding.types.push(fitted);
        node_types.push(
            NodeType::new(own.name, count)
                .with_features(features)?
                .with_ids(own.ids.into_texts())?,
        );
        first += count;
    }
    encoding.relations = graph.relation_names().into();
    let notes = Some(Notes { encoding: Some(encoding), ..notes });
    Ok(Parts {
        node_types,
        splits: Some((splits, import.path().into())),
        notes,
        ..Parts::new(graph, None, labels)?
    })
}
