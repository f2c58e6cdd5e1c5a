//! The folder of DGL's `CSVDataset`: `meta.yaml`, and the tables that it names.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::container::bytes::open_text;
use crate::container::files::with_name;
use crate::{FormatError, Import, Result};

pub const META: &str = "meta.yaml";

#[derive(Deserialize)]
struct Meta {
    separator: Option<String>,
    node_data: Vec<Table>,
    edge_data: Vec<Table>,
    graph_data: Option<Table>,
}

#[derive(Deserialize)]
struct Table {
    file_name: PathBuf,
    ntype: Option<String>,
    etype: Option<[String; 3]>,
    node_id_field: Option<String>,
    src_id_field: Option<String>,
    dst_id_field: Option<String>,
    graph_id_field: Option<String>,
}

pub fn is_at(folder: &Path) -> bool {
    folder.join(META).is_file()
}

/// `import`, with the tables of its source.
pub fn tables(import: &Import) -> Result<Import> {
    let (folder, mut import) = (import.path().to_path_buf(), import.clone());
    let path = folder.join(META);
    let meta: Meta = serde_yaml_ng::from_reader(open_text(&path)?).map_err(|cause| {
        FormatError::malformed(&path, "the meta.yaml of DGL's CSVDataset", cause)
    })?;
    let is_typed = meta.node_data.len() > 1 || meta.edge_data.len() > 1;
    let file = |table: &Table, name: String| {
        with_name(is_typed.then_some(&name), &folder.join(&table.file_name))
    };
    for table in &meta.edge_data {
        import.edges.push(file(
            table,
            table.etype.as_ref().map_or("_V:_E:_V".into(), |triple| triple.join(":")),
        ));
        for (flags, column) in
            [(&mut import.src, &table.src_id_field), (&mut import.dst, &table.dst_id_field)]
        {
            flags.extend(
                column.iter().map(|column| format!("{}={column}", table.file_name.display())),
            );
        }
    }
    if import.nodes.is_empty() {
        import.nodes = meta
            .node_data
            .iter()
            .map(|table| file(table, table.ntype.clone().unwrap_or("_V".into())))
            .collect();
        let mut fields = meta.node_data.iter().map(|table| &table.node_id_field);
        import.id = import.id.or(fields
            .next()
            .filter(|first| fields.all(|other| other == *first))
            .cloned()
            .flatten());
    }
    if let Some(table) = meta.graph_data {
        import.graph.get_or_insert(table.graph_id_field.unwrap_or("graph_id".into()));
        import.labels.extend(import.labels.is_empty().then(|| folder.join(table.file_name)));
    }
    if import.edges.is_empty() {
        return Err(FormatError::table(&path, "names no edges", "add them under edge_data"));
    }
    Ok(Import { separator: import.separator.or(meta.separator), finds_label: true, ..import })
}
