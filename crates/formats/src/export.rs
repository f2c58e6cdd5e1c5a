//! Writing a row of results per node, as CSV, Parquet or `.npy`.

use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nhop_graph::{NodeId, atomic, npy};
use parquet::basic::{Compression, Repetition, Type as Physical};
use parquet::data_type::{FloatType, Int64Type};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type;

use crate::FormatError;

/// Values in memory at a time, which for Parquet is a row group.
const CHUNK_VALUES: usize = 1 << 23;

#[derive(Clone, Copy, Debug)]
enum Format {
    Csv,
    Parquet,
    Npy,
}

/// A file that is to hold an `id` column and then columns of numbers.
#[derive(Clone, Debug)]
pub struct Export {
    path: PathBuf,
    format: Format,
}

/// Adjacent columns of an [`Export`].
#[derive(Clone, Debug)]
pub struct Columns {
    names: Vec<String>,
    whole: bool,
}

impl Columns {
    /// The column `name`.
    pub fn one(name: &str) -> Self {
        Self { names: vec![name.into()], whole: false }
    }

    /// The columns `prefix_0`, `prefix_1` and so on.
    pub fn numbered(prefix: &str, count: usize) -> Self {
        Self { names: (0..count).map(|index| format!("{prefix}_{index}")).collect(), whole: false }
    }

    /// Marks them as whole numbers.
    #[must_use]
    pub fn whole(self, whole: bool) -> Self {
        Self { whole, ..self }
    }
}

/// Some rows: a row-major matrix for each group of columns.
struct Chunk<'a> {
    nodes: &'a [NodeId],
    groups: &'a [Columns],
    matrices: Vec<Vec<f32>>,
}

impl Chunk<'_> {
    fn row(&self, row: usize) -> impl Iterator<Item = f32> {
        let part = move |(group, matrix): (&Columns, &Vec<f32>)| {
            matrix[row * group.names.len()..][..group.names.len()].to_vec()
        };
        self.groups.iter().zip(&self.matrices).flat_map(part)
    }
}

impl Export {
    /// The file `path`, in the format that its ending names. Checks that its folder exists.
    pub fn new(path: &Path) -> Result<Self, FormatError> {
        let format = match path
            .extension()
            .map(|ending| ending.to_ascii_lowercase())
            .as_deref()
            .and_then(|ending| ending.to_str())
        {
            Some("csv") => Format::Csv,
            Some("parquet") => Format::Parquet,
            Some("npy") => Format::Npy,
            _ => return Err(FormatError::UnknownOutput { path: path.into() }),
        };
        if let Some(folder) = path.parent().filter(|folder| !folder.as_os_str().is_empty()) {
            folder.read_dir().map_err(FormatError::io(folder))?;
        }
        Ok(Self { path: path.into(), format })
    }

    /// Writes a row for each of `nodes`; the file appears whole or not at all. `values(rows)` gives
    /// a row-major matrix for each of `groups`.
    ///
    /// # Panics
    /// If a matrix is too short.
    pub fn write(
        &self,
        nodes: &[NodeId],
        groups: &[Columns],
        mut values: impl FnMut(Range<usize>) -> io::Result<Vec<Vec<f32>>>,
    ) -> Result<(), FormatError> {
        let names: Vec<_> =
            groups.iter().flat_map(|group| group.names.iter().map(String::as_str)).collect();
        let step = CHUNK_VALUES.div_ceil(1 + names.len());
        let chunks = nodes.chunks(step).zip((0..).step_by(step));
        let mut chunks = chunks.map(|(nodes, first)| {
            Ok(Chunk { nodes, groups, matrices: values(first..first + nodes.len())? })
        });
        Ok(atomic::write(&self.path, |file| match self.format {
            Format::Csv => {
                let mut csv = csv::Writer::from_writer(file);
                csv.write_record([&["id"], &names[..]].concat())?;
                chunks.try_for_each(|chunk: io::Result<Chunk>| {
                    let chunk = chunk?;
                    for (row, node) in chunk.nodes.iter().enumerate() {
                        csv.write_record(
                            [node.to_string()]
                                .into_iter()
                                .chain(chunk.row(row).map(|value| value.to_string())),
                        )?;
                    }
                    Ok::<_, io::Error>(())
                })?;
                csv.flush()
            }
            // f64, because f32 cannot hold every id.
            Format::Npy => {
                npy::write_header::<f64>(file, &[nodes.len(), 1 + names.len()])?;
                chunks.try_for_each(|chunk| {
                    let chunk = chunk?;
                    let rows = chunk.nodes.iter().enumerate();
                    let mut values = rows.flat_map(|(row, node)| {
                        [node.get().into()].into_iter().chain(chunk.row(row).map(f64::from))
                    });
                    values.try_for_each(|value: f64| file.write_all(&value.to_le_bytes()))
                })
            }
            Format::Parquet => Ok(write_parquet(file, groups, chunks)?),
        })?)
    }
}

fn write_parquet<'a>(
    file: impl Write + Send,
    groups: &[Columns],
    chunks: impl Iterator<Item = io::Result<Chunk<'a>>>,
) -> parquet::errors::Result<()> {
    let field = |name: &str, whole: bool| {
        let kind = if whole { Physical::INT64 } else { Physical::FLOAT };
        Type::primitive_type_builder(name, kind)
            .with_repetition(Repetition::REQUIRED)
            .build()
            .map(Arc::new)
    };
    let fields =
        groups.iter().flat_map(|group| group.names.iter().map(|name| field(name, group.whole)));
    let schema = Type::group_type_builder("schema")
        .with_fields([field("id", true)].into_iter().chain(fields).collect::<Result<_, _>>()?);
    let settings = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_dictionary_enabled(false)
        .build();
    let mut writer =
        SerializedFileWriter::new(file, Arc::new(schema.build()?), Arc::new(settings))?;
    for chunk in chunks {
        let (chunk, mut rows) = (chunk?, writer.next_row_group()?);
        let mut put = |whole: &[i64], reals: &[f32]| {
            let Some(mut column) = rows.next_column()? else { return Ok(()) };
            match whole {
                [] => column.typed::<FloatType>().write_batch(reals, None, None)?,
                _ => column.typed::<Int64Type>().write_batch(whole, None, None)?,
            };
            column.close()
        };
        put(&chunk.nodes.iter().map(|node| node.get().into()).collect::<Vec<_>>(), &[])?;
        for (group, matrix) in groups.iter().zip(&chunk.matrices) {
            for column in 0..group.names.len() {
                let values = matrix[column..].iter().step_by(group.names.len());
                match group.whole {
                    true => put(&values.map(|&value| value as i64).collect::<Vec<_>>(), &[])?,
                    false => put(&[], &values.copied().collect::<Vec<_>>())?,
                }
            }
        }
        rows.close()?;
    }
    writer.close().map(drop)
}
