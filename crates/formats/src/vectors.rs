//! Writing a vector for each node.

use std::fmt::Write as _;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use nhop_graph::output::{FileKind, Files, check_file};
use nhop_graph::{Dataset, GraphError, NodeId, NodeType, atomic, npy};
use rayon::prelude::*;
use serde_json::json;

use crate::error::excerpt;
use crate::{Columns, Export, FormatError, Result};

/// Nodes whose text is in memory at a time.
const PART: usize = 1 << 12;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Format {
    Word2vec,
    Npy,
    Safetensors,
    Table,
}

/// A file that is to hold a vector for each node of a data set, under its id. With several types of
/// node, that is `TYPE:ID`.
#[derive(Clone, Debug)]
pub struct VectorFile {
    path: PathBuf,
    format: Format,
    /// The table of vectors; or beside a bare matrix, that of its rows' ids.
    table: Export,
}

impl VectorFile {
    /// The file `path`, in the format that its ending names. Checks that its folder exists.
    pub fn new(path: &Path) -> Result<Self> {
        let format = match &*path.extension().unwrap_or_default().to_string_lossy().to_lowercase() {
            "txt" | "emb" | "vec" => Format::Word2vec,
            "npy" => Format::Npy,
            "safetensors" => Format::Safetensors,
            "csv" | "parquet" => Format::Table,
            _ => {
                return Err(FormatError::Options(format!(
                    "{} must end in .txt, .npy, .safetensors, .parquet or .csv",
                    path.display()
                )));
            }
        };
        let table =
            if format == Format::Table { path.into() } else { path.with_extension("ids.csv") };
        Ok(Self { path: path.into(), format, table: Export::new(&table)? })
    }

    /// Checks that the file, and any table of ids beside it, may be written and can be. See [`check_file`].
    pub fn check(&self) -> Result<()> {
        let kind = match self.format {
            Format::Table => return self.table.check(),
            Format::Word2vec => return Ok(check_file(&self.path, FileKind::Text)?),
            Format::Npy => FileKind::Npy,
            Format::Safetensors => FileKind::Safetensors,
        };
        check_file(&self.path, kind)?;
        Ok(check_file(self.table.path(), FileKind::Ids).map_err(|error| match error {
            GraphError::Protected { path, why } => GraphError::Protected {
                path: self.path.clone(),
                why: format!("needs {} for its ids, which {why}", path.display()),
            },
            error => error,
        })?)
    }

    fn write_ids(&self, file: &mut (impl Write + Send), all: &NodeType) -> io::Result<()> {
        let rows = (std::slice::from_ref(all), &Vec::from_iter(all.nodes())[..]);
        self.table.fill(file, rows, &[], |_| Ok(Vec::new()))
    }

    /// Refuses to change the table of ids if a matrix in the other format has it too, or if no matrix does, so that
    /// it is the user's own.
    fn check_sibling(&self, all: &NodeType) -> Result<()> {
        let sibling = match self.format {
            Format::Npy => self.path.with_extension("safetensors"),
            Format::Safetensors => self.path.with_extension("npy"),
            _ => return Ok(()),
        };
        let (ids, mut new) = (self.table.path(), Vec::new());
        let is_of_another = sibling.exists() || !self.path.exists();
        let Some(old) = is_of_another.then(|| std::fs::read(ids).ok()).flatten() else {
            return Ok(());
        };
        self.write_ids(&mut new, all).map_err(FormatError::io(ids))?;
        let why = match sibling.exists() {
            true => format!(
                "would change {}, which lists the rows of {}",
                ids.display(),
                sibling.display()
            ),
            false => format!("would replace {}, which lists other ids", ids.display()),
        };
        if new == old {
            Ok(())
        } else {
            Err(GraphError::Protected { path: self.path.clone(), why }.into())
        }
    }

    /// Checks that the file can hold the ids of `data`.
    pub fn check_ids(&self, data: &Dataset) -> Result<()> {
        self.check_ids_of(&data.all_nodes()?)
    }

    fn check_ids_of(&self, all: &NodeType) -> Result<()> {
        self.check_sibling(all)?;
        for node in
            all.nodes().take_while(|_| self.format == Format::Word2vec && all.ids().is_some())
        {
            let id = all.id(node)?;
            if id.contains(char::is_whitespace) {
                let problem = format!(
                    "word2vec's text cannot hold the id `{}`, which has a blank",
                    excerpt(&id)
                );
                return Err(FormatError::table(
                    &self.path,
                    problem,
                    "write .parquet, .npy or .safetensors",
                ));
            }
        }
        Ok(())
    }

    /// Writes `values`, which are `width` for each node of `data`. A matrix and its ids appear together.
    ///
    /// # Panics
    /// If there are not that many.
    pub fn write(&self, data: &Dataset, values: &[f32], width: usize) -> Result<()> {
        self.write_rows(data.all_nodes()?, values, width)
    }

    /// As [`write`](Self::write), for the nodes of `rows`, which is not part of a data set.
    pub fn write_rows(&self, rows: NodeType, values: &[f32], width: usize) -> Result<()> {
        self.check_ids_of(&rows)?;
        let (all, bytes) = ([rows], bytemuck::cast_slice::<_, u8>(values));
        let nodes = Vec::from_iter(all[0].nodes());
        assert_eq!(values.len(), nodes.len() * width);
        match self.format {
            Format::Word2vec => {
                return Ok(atomic::write(&self.path, |file| {
                    write_text(file, (&all[0], &nodes), values, width)
                })?);
            }
            Format::Table => {
                let columns = [Columns::several("embedding", 0..width)];
                return self.table.write(&all, &nodes, &columns, |rows| {
                    Ok(vec![values[rows.start * width..rows.end * width].into()])
                });
            }
            _ => {}
        }
        let mut files = Files::default();
        files.write(self.table.path(), |file| self.write_ids(file, &all[0]))?;
        files.write(&self.path, |file| {
            if self.format == Format::Npy {
                npy::write_header::<f32>(file, &[nodes.len(), width])?;
            } else {
                let header = json!({ "embeddings": { "dtype": "F32", "shape": [nodes.len(), width], "data_offsets": [0, bytes.len()] } }).to_string();
                let length = header.len().next_multiple_of(8);
                file.write_all(&(length as u64).to_le_bytes())?;
                write!(file, "{header:length$}")?;
            }
            file.write_all(bytes)
        })?;
        Ok(files.commit()?)
    }
}

fn write_text(
    file: &mut impl Write,
    (all, nodes): (&NodeType, &[NodeId]),
    values: &[f32],
    width: usize,
) -> io::Result<()> {
    let line = |&node: &NodeId| {
        let mut line = all.id(node).map_err(io::Error::other)?.into_owned();
        values[node.index() * width..][..width]
            .iter()
            .try_for_each(|value| write!(line, " {value}"))
            .map_err(io::Error::other)?;
        Ok(line + "\n")
    };
    writeln!(file, "{} {width}", nodes.len())?;
    nodes.chunks(PART).try_for_each(|nodes| {
        file.write_all(nodes.par_iter().map(line).collect::<io::Result<String>>()?.as_bytes())
    })
}
