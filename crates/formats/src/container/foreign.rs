//! Files of kinds that nhop knows by sight and does not read, and the line that converts each.

use std::path::Path;

use super::bytes::Input;
use super::files;
use crate::{FormatError, Result};

/// Refuses `input`, which is the file `path`, if it is of such a kind.
pub fn refuse(path: &Path, input: &Input) -> Result<()> {
    let (head, text, ending) = (&input.head[..], input.start().to_lowercase(), files::ending(path));
    let has = |name: &[u8]| memchr::memmem::find(&head[..head.len().min(256)], name).is_some();
    let mut words = text
        .lines()
        .filter(|line| {
            !line.starts_with(['#', '%'])
                && !line.starts_with("creator")
                && !line.starts_with("version")
        })
        .flat_map(str::split_whitespace);
    let (what, remedy) = match (words.next().unwrap_or_default(), words.next().unwrap_or_default())
    {
        _ if text.starts_with('<') && text.contains("<gexf") => (
            "a GEXF graph",
            "convert it with networkx.write_graphml(networkx.read_gexf(path), 'graph.graphml')",
        ),
        ("graph[", _) | ("graph", "[") => (
            "a GML graph",
            "convert it with networkx.write_graphml(networkx.read_gml(path), 'graph.graphml')",
        ),
        ("*vertices" | "*network", _) => (
            "a Pajek network",
            "convert it with networkx.write_graphml(networkx.read_pajek(path), 'graph.graphml')",
        ),
        ("digraph" | "graph" | "strict", _) if ["dot", "gv"].contains(&&*ending) => (
            "a Graphviz graph",
            "convert it with networkx.write_graphml(networkx.nx_pydot.read_dot(path), 'graph.graphml')",
        ),
        _ if head.starts_with(b"MATLAB ") && head.contains(&0) => (
            "MATLAB's arrays",
            "convert each with scipy.sparse.save_npz('edges.npz', scipy.io.loadmat(path)['network']) or numpy.save",
        ),
        _ if head.starts_with(b"SQLite format 3\0") => (
            "a SQLite database, where one table is needed",
            "give the uncompressed file as DATA, without --edges",
        ),
        _ if matches!(head, [0x80, 2..=5, ..])
            || has(b"data.pkl") && head.starts_with(b"PK")
            || ["pkl", "pickle", "gpickle"].contains(&&*ending) =>
        {
            (
                "a Python pickle",
                "loading it would run code, so if you trust it, do that in Python and save its tables with .to_parquet(path), or its arrays with numpy.save",
            )
        }
        _ if head.starts_with(b"\x89HDF") => {
            ("an HDF5 file", "convert it with pandas.read_hdf(path).to_parquet('table.parquet')")
        }
        _ if head.starts_with(b"ORC") && head.contains(&0) => {
            ("an ORC table", "convert it with pandas.read_orc(path).to_parquet('table.parquet')")
        }
        _ if head.starts_with(b"Obj\x01") => (
            "an Avro table",
            "convert it with polars.read_avro(path).write_parquet('table.parquet')",
        ),
        _ if head.starts_with(b"7z\xbc\xaf") || head.starts_with(b"Rar!\x1a") => {
            ("a 7z or RAR archive", "unpack it, and name its files")
        }
        _ if head.starts_with(b"\x93NUMPY") || has(b".npy") && head.starts_with(b"PK") => (
            "NumPy's arrays, where a table is needed",
            "name it .npy or .npz, and give it to --edges, --features or --labels",
        ),
        _ if text.starts_with("<?xml") && !text.contains("<graphml") => {
            ("XML that is not GraphML", "convert it with pandas.read_xml(path).to_csv('table.csv')")
        }
        _ => return Ok(()),
    };
    Err(FormatError::unsupported(path, what, remedy))
}
