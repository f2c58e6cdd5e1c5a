//! Writing a row of results per node, as CSV, Parquet or `.npy`.

use std::borrow::Cow;
use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nhop_graph::output::{FileKind, check_file};
use nhop_graph::{NodeId, NodeType, atomic, npy};
use parquet::basic::{Compression, ConvertedType, Repetition, Type as Physical};
use parquet::data_type::{ByteArray, ByteArrayType, FloatType, Int64Type};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type;
use rayon::prelude::*;
use serde_json::Value;

use crate::error::excerpt;
use crate::{FormatError, Result};

/// Values in memory at a time, which for Parquet is a row group.
const CHUNK_VALUES: usize = 1 << 23;
/// Without row groups to fill, a chunk stays in the cache while its columns are parted and joined.
const CACHED_VALUES: usize = 1 << 17;
/// The pieces in which threads write a chunk as text.
const PIECES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Format {
    Csv,
    Parquet,
    Npy,
}

/// A file that is to hold an `id` column and then columns of results.
#[derive(Clone, Debug)]
pub struct Export {
    path: PathBuf,
    format: Format,
}

#[derive(Clone, Debug, PartialEq)]
enum Kind {
    Real,
    Whole,
    /// Positions in this list of names.
    Named(Vec<String>),
    /// The id of one of these in each row.
    Nodes(Vec<NodeId>),
    /// One of these in each row.
    Texts(Vec<String>),
}

/// Adjacent columns of an [`Export`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Columns {
    names: Vec<String>,
    kind: Kind,
}

impl Columns {
    /// The column `name`.
    pub fn one(name: &str) -> Self {
        Self { names: vec![name.into()], kind: Kind::Real }
    }

    /// A column `prefix_SUFFIX` for each of `suffixes`.
    pub fn several(prefix: &str, suffixes: impl IntoIterator<Item: std::fmt::Display>) -> Self {
        let names = suffixes.into_iter().map(|suffix| format!("{prefix}_{suffix}")).collect();
        Self { names, kind: Kind::Real }
    }

    /// Marks them as whole numbers.
    pub fn whole(self) -> Self {
        Self { kind: Kind::Whole, ..self }
    }

    /// Makes the one column hold the ids of `nodes`, in place of values.
    pub fn nodes(self, nodes: Vec<NodeId>) -> Self {
        Self { kind: Kind::Nodes(nodes), ..self }
    }

    /// Makes the one column hold `texts`, in place of values. In `.npy` they must be whole numbers.
    pub fn texts(self, texts: Vec<String>) -> Self {
        Self { kind: Kind::Texts(texts), ..self }
    }

    /// Marks them as classes, to be written as their `names` if there are any.
    pub fn classes(self, names: &[String]) -> Self {
        Self {
            kind: if names.is_empty() { Kind::Whole } else { Kind::Named(names.into()) },
            ..self
        }
    }

    /// Their names and values in row number `row` of the row-major `matrix`, as JSON. Ids and texts have none.
    pub fn cells(&self, matrix: &[f32], row: usize) -> impl Iterator<Item = (String, Value)> {
        let cell = |&value: &f32| match &self.kind {
            Kind::Named(names) => names.get(value as usize).cloned().into(),
            Kind::Whole => (value as i64).into(),
            _ => json_number(value),
        };
        self.names.iter().cloned().zip(matrix.iter().skip(row * self.names.len()).map(cell))
    }
}

/// `value` with no more digits than tell it from every other f32.
pub fn json_number(value: f32) -> Value {
    ryu::Buffer::new().format(value).parse::<f64>().ok().into()
}

/// One column of some rows.
enum Column<'a> {
    Reals(Vec<f32>),
    Wholes(Vec<i64>),
    Texts(Vec<Cow<'a, str>>),
}

/// `text` as a number, if that is exactly what it says.
fn exact_number(text: &str) -> Option<f64> {
    let whole = text
        .parse::<i64>()
        .ok()
        .filter(|whole| whole.unsigned_abs() <= 1 << 53 && whole.to_string() == text);
    whole.map(|whole| whole as f64)
}

/// `text`, with an apostrophe in front if a spreadsheet would run it. Text that already looks so
/// gains another, so that one can always be taken off.
fn inert(text: &str) -> Cow<'_, str> {
    let is_number = text
        .strip_prefix('-')
        .is_some_and(|digits| !digits.is_empty() && digits.bytes().all(|b| b.is_ascii_digit()));
    let is_formula = text.trim_start_matches('\'').starts_with(['=', '+', '-', '@', '\t', '\r']);
    if is_formula && !is_number { format!("'{text}").into() } else { text.into() }
}

/// The text that `written` stands for in a CSV file that nhop wrote.
pub(crate) fn unescaped(written: &str) -> &str {
    written.strip_prefix('\'').filter(|text| inert(text) == written).unwrap_or(written)
}

fn type_of(types: &[NodeType], node: NodeId) -> &NodeType {
    &types[types[1..].partition_point(|node_type| node_type.range().start <= node.index())]
}

impl Export {
    /// The file `path`, in the format that its ending names. Checks that its folder exists.
    pub fn new(path: &Path) -> Result<Self> {
        let format = match &*path.extension().unwrap_or_default().to_string_lossy().to_lowercase() {
            "csv" => Format::Csv,
            "parquet" => Format::Parquet,
            "npy" => Format::Npy,
            _ => return Err(FormatError::UnknownOutput { path: path.into() }),
        };
        if let Some(folder) = path.parent().filter(|folder| !folder.as_os_str().is_empty()) {
            folder.read_dir().map_err(FormatError::io(folder))?;
        }
        Ok(Self { path: path.into(), format })
    }

    /// Checks that the file may be written, and that it can be. See [`check_file`].
    pub fn check(&self) -> Result<()> {
        let kind = [FileKind::Text, FileKind::Parquet, FileKind::Npy][self.format as usize];
        Ok(check_file(&self.path, kind)?)
    }

    /// Checks that the file can hold the ids of `nodes`.
    pub fn check_ids(
        &self,
        types: &[NodeType],
        nodes: impl IntoIterator<Item = NodeId>,
    ) -> Result<()> {
        for node in nodes.into_iter().take_while(|_| self.format == Format::Npy) {
            let id = type_of(types, node).id(node)?;
            if exact_number(&id).is_none() {
                let problem = format!("an array of numbers cannot hold the id `{}`", excerpt(&id));
                return Err(FormatError::table(&self.path, problem, "write .csv or .parquet"));
            }
        }
        Ok(())
    }

    /// Writes a row for each of `nodes`, which are of `types`; the file appears whole or not at all.
    /// `values(rows)` gives a row-major matrix for each of `groups`.
    ///
    /// # Panics
    /// If a matrix is too short, or holds a class that has no name.
    pub fn write(
        &self,
        types: &[NodeType],
        nodes: &[NodeId],
        groups: &[Columns],
        values: impl FnMut(Range<usize>) -> io::Result<Vec<Vec<f32>>>,
    ) -> Result<()> {
        self.check_ids(types, nodes.iter().copied())?;
        let texts = groups
            .iter()
            .filter_map(|group| if let Kind::Texts(all) = &group.kind { Some(all) } else { None });
        if let Some(text) =
            texts.flatten().find(|text| self.format == Format::Npy && exact_number(text).is_none())
        {
            let problem = format!("an array of numbers cannot hold `{}` exactly", excerpt(text));
            return Err(FormatError::table(&self.path, problem, "write .csv or .parquet"));
        }
        Ok(atomic::write(&self.path, |file| self.fill(file, (types, nodes), groups, values))?)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn fill(
        &self,
        file: &mut (impl Write + Send),
        (types, nodes): (&[NodeType], &[NodeId]),
        groups: &[Columns],
        mut values: impl FnMut(Range<usize>) -> io::Result<Vec<Vec<f32>>>,
    ) -> io::Result<()> {
        let has_ids = types.iter().any(|node_type| node_type.ids().is_some());
        let id_kind = if has_ids { Kind::Named(Vec::new()) } else { Kind::Whole };
        let mut fields = vec![("id", &id_kind)];
        fields.extend(groups.iter().flat_map(|group| {
            group.names.iter().map(|name| {
                (&**name, if matches!(group.kind, Kind::Nodes(_)) { &id_kind } else { &group.kind })
            })
        }));
        let values_at_once =
            if self.format == Format::Parquet { CHUNK_VALUES } else { CACHED_VALUES };
        let step = values_at_once.div_ceil(fields.len());
        let chunk = |(nodes, first): (&[NodeId], usize)| {
            let ids = |nodes: &[NodeId]| -> io::Result<_> {
                let texts = nodes.iter().map(|&node| type_of(types, node).id(node));
                let numbers = nodes
                    .iter()
                    .map(|&node| (node.index() - type_of(types, node).range().start) as i64);
                Ok(if has_ids {
                    Column::Texts(texts.collect::<Result<_, _>>().map_err(io::Error::other)?)
                } else {
                    Column::Wholes(numbers.collect())
                })
            };
            let (rows, mut columns) = (first..first + nodes.len(), vec![ids(nodes)?]);
            for (group, matrix) in groups.iter().zip(values(rows.clone())?) {
                match &group.kind {
                    Kind::Nodes(all) => columns.push(ids(&all[rows.clone()])?),
                    Kind::Texts(all) => columns
                        .push(Column::Texts(all[rows.clone()].iter().map(Cow::from).collect())),
                    _ => columns.extend(
                        (0..group.names.len()).map(|column| self.column(group, &matrix[column..])),
                    ),
                }
            }
            Ok((nodes.len(), columns))
        };
        let chunks = nodes.chunks(step).zip((0..).step_by(step)).map(chunk);
        match self.format {
            Format::Csv => write_csv(file, &fields, chunks),
            Format::Npy => write_npy(file, [nodes.len(), fields.len()], chunks),
            Format::Parquet => Ok(write_parquet(file, &fields, chunks)?),
        }
    }

    /// The column of `group` that `matrix` starts in.
    fn column<'a>(&self, group: &'a Columns, matrix: &[f32]) -> Column<'a> {
        let values = matrix.iter().copied().step_by(group.names.len());
        match &group.kind {
            Kind::Real => Column::Reals(values.collect()),
            Kind::Named(names)
                if self.format != Format::Npy
                    || names.iter().all(|name| exact_number(name).is_some()) =>
            {
                Column::Texts(values.map(|class| (&names[class as usize]).into()).collect())
            }
            _ => Column::Wholes(values.map(|value| value as i64).collect()),
        }
    }
}

/// A number of rows, and their columns.
type Chunk<'a> = io::Result<(usize, Vec<Column<'a>>)>;

fn write_csv<'a>(
    mut file: impl Write,
    fields: &[(&str, &Kind)],
    chunks: impl Iterator<Item = Chunk<'a>>,
) -> io::Result<()> {
    let mut header = csv::Writer::from_writer(&mut file);
    header.write_record(fields.iter().map(|field| field.0))?;
    header.into_inner().map_err(|error| error.into_error())?;
    for chunk in chunks {
        let (rows, columns) = chunk?;
        let piece = |piece: usize| {
            let (mut csv, mut cell) = (csv::Writer::from_writer(Vec::new()), Vec::new());
            for row in rows * piece / PIECES..rows * (piece + 1) / PIECES {
                for column in &columns {
                    cell.clear();
                    match column {
                        Column::Reals(values) => write!(cell, "{}", values[row])?,
                        Column::Wholes(values) => write!(cell, "{}", values[row])?,
                        Column::Texts(values) => cell.extend(inert(&values[row]).as_bytes()),
                    }
                    csv.write_field(&cell)?;
                }
                csv.write_record(None::<&[u8]>)?;
            }
            csv.into_inner().map_err(|error| error.into_error())
        };
        let pieces = (0..PIECES).into_par_iter().map(piece).collect::<io::Result<Vec<_>>>()?;
        pieces.iter().try_for_each(|text| file.write_all(text))?;
    }
    file.flush()
}

/// As f64, because f32 cannot hold every id.
fn write_npy<'a>(
    file: &mut impl Write,
    shape: [usize; 2],
    chunks: impl Iterator<Item = Chunk<'a>>,
) -> io::Result<()> {
    npy::write_header::<f64>(file, &shape)?;
    for chunk in chunks {
        let (rows, columns) = chunk?;
        let mut matrix = vec![[0; 8]; rows * columns.len()];
        for (at, column) in columns.iter().enumerate() {
            for (row, cell) in matrix.iter_mut().skip(at).step_by(columns.len()).enumerate() {
                let value = match column {
                    Column::Reals(values) => values[row].into(),
                    Column::Wholes(values) => values[row] as f64,
                    Column::Texts(values) => exact_number(&values[row]).unwrap_or(f64::NAN),
                };
                *cell = value.to_le_bytes();
            }
        }
        file.write_all(matrix.as_flattened())?;
    }
    Ok(())
}

fn write_parquet<'a>(
    file: impl Write + Send,
    fields: &[(&str, &Kind)],
    chunks: impl Iterator<Item = Chunk<'a>>,
) -> parquet::errors::Result<()> {
    let field = |&(name, kind): &(&str, &Kind)| {
        let field = match kind {
            Kind::Real => Type::primitive_type_builder(name, Physical::FLOAT),
            Kind::Whole => Type::primitive_type_builder(name, Physical::INT64),
            Kind::Named(_) | Kind::Nodes(_) | Kind::Texts(_) => {
                Type::primitive_type_builder(name, Physical::BYTE_ARRAY)
                    .with_converted_type(ConvertedType::UTF8)
            }
        };
        field.with_repetition(Repetition::REQUIRED).build().map(Arc::new)
    };
    let schema = Type::group_type_builder("schema")
        .with_fields(fields.iter().map(field).collect::<Result<_, _>>()?);
    let settings = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_dictionary_enabled(false)
        .build();
    let mut writer =
        SerializedFileWriter::new(file, Arc::new(schema.build()?), Arc::new(settings))?;
    for chunk in chunks {
        let (mut columns, mut rows) = (chunk?.1.into_iter(), writer.next_row_group()?);
        while let (Some(mut out), Some(column)) = (rows.next_column()?, columns.next()) {
            match column {
                Column::Reals(values) => out.typed::<FloatType>().write_batch(&values, None, None),
                Column::Wholes(values) => out.typed::<Int64Type>().write_batch(&values, None, None),
                Column::Texts(values) => {
                    let values = Vec::from_iter(values.iter().map(|text| ByteArray::from(&**text)));
                    out.typed::<ByteArrayType>().write_batch(&values, None, None)
                }
            }?;
            out.close()?;
        }
        rows.close()?;
    }
    writer.close().map(drop)
}
