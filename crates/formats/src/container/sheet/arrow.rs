//! Parquet and Arrow IPC files, as batches of typed columns. The fields of a struct are columns of their own.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch, RecordBatchReader, StructArray, types};
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_schema::{ArrowError, DataType, Fields, Schema, TimeUnit};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::block::{BLOCK, Cells, MAX_COLUMNS, guarded};
use super::cell::Value;
use crate::{FormatError, Result};

const FORMAT: &str = "a readable Parquet or Arrow file";

/// Whether `fields` are those of a vector of Spark ML, dense or sparse.
fn is_spark_vector(fields: &Fields) -> bool {
    fields.iter().map(|field| field.name().as_str()).eq(["type", "size", "indices", "values"])
}

/// The way to each column through the structs around it, and its name.
fn leaves(fields: &Fields, prefix: &str, way: &[usize]) -> Vec<(Vec<usize>, String)> {
    let mut all = Vec::new();
    for (index, field) in fields.iter().enumerate() {
        let (way, name) = ([way, &[index]].concat(), format!("{prefix}{}", field.name()));
        match field.data_type() {
            DataType::Struct(inner) if !is_spark_vector(inner) => {
                all.extend(leaves(inner, &format!("{name}."), &way))
            }
            _ => all.push((way, name)),
        }
    }
    all
}

/// The number that `real` prints as, so that a table has the same values here and in CSV.
fn widened(real: f32) -> Value {
    Value::Float(if real.fract() == 0.0 && real.abs() < 1e7 {
        real.into()
    } else {
        ryu::Buffer::new().format(real).parse().unwrap_or(real.into())
    })
}

fn of_bytes(bytes: &[u8]) -> Value {
    let hexadecimal = |_| String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}"))).into();
    Value::String(str::from_utf8(bytes).map_or_else(hexadecimal, Box::from))
}

fn decimal(digits: i128, scale: i8) -> Value {
    match (scale, i64::try_from(digits)) {
        (0, Ok(whole)) => Value::Int(whole),
        (0, _) => Value::String(digits.to_string().into()),
        _ => Value::Float(digits as f64 / 10f64.powi(scale.into())),
    }
}

fn spark_vector(parts: &StructArray, row: usize) -> Result<Value, ArrowError> {
    let [size, indices, values] = [1, 2, 3].map(|part| value(parts.column(part), row));
    let (Value::Int(size), Value::List(indices), Value::List(entries)) = (size?, indices?, values?)
    else {
        return value(parts.column(3), row);
    };
    let misfit = || {
        ArrowError::InvalidArgumentError(format!(
            "a vector has an index beyond its size, or over {MAX_COLUMNS} numbers"
        ))
    };
    let size = usize::try_from(size).ok().filter(|&size| size <= MAX_COLUMNS).ok_or_else(misfit)?;
    let mut dense = vec![Value::Float(0.0); size];
    for (index, entry) in indices.iter().zip(entries) {
        let Value::Int(index) = *index else { return Err(misfit()) };
        *dense.get_mut(index as usize).ok_or_else(misfit)? = entry;
    }
    Ok(Value::List(dense.into()))
}

fn value(column: &dyn Array, row: usize) -> Result<Value, ArrowError> {
    macro_rules! get {
        ($type:ident) => {
            column.as_primitive::<types::$type>().value(row)
        };
    }
    // A list of lists is one long list.
    let list = |items: &dyn Array| {
        let mut all = Vec::with_capacity(items.len());
        for item in 0..items.len() {
            match value(items, item)? {
                Value::List(inner) => all.extend(inner),
                other => all.push(other),
            }
        }
        Ok::<_, ArrowError>(Value::List(all.into()))
    };
    Ok(match column.data_type() {
        DataType::Null => Value::Null,
        _ if column.is_null(row) => Value::Null,
        DataType::Int64 => Value::Int(get!(Int64Type)),
        DataType::Int32 => Value::Int(get!(Int32Type).into()),
        DataType::Int16 => Value::Int(get!(Int16Type).into()),
        DataType::Int8 => Value::Int(get!(Int8Type).into()),
        DataType::UInt64 => decimal(get!(UInt64Type).into(), 0),
        DataType::UInt32 => Value::Int(get!(UInt32Type).into()),
        DataType::UInt16 => Value::Int(get!(UInt16Type).into()),
        DataType::UInt8 => Value::Int(get!(UInt8Type).into()),
        DataType::Float64 => Value::Float(get!(Float64Type)),
        DataType::Float32 => widened(get!(Float32Type)),
        DataType::Float16 => widened(get!(Float16Type).into()),
        DataType::Decimal32(_, scale) => decimal(get!(Decimal32Type).into(), *scale),
        DataType::Decimal64(_, scale) => decimal(get!(Decimal64Type).into(), *scale),
        DataType::Decimal128(_, scale) => decimal(get!(Decimal128Type), *scale),
        DataType::Decimal256(..) => {
            Value::Typed(column.as_primitive::<types::Decimal256Type>().value_as_string(row).into())
        }
        DataType::Boolean => Value::Bool(column.as_boolean().value(row)),
        DataType::Utf8 => Value::String(column.as_string::<i32>().value(row).into()),
        DataType::LargeUtf8 => Value::String(column.as_string::<i64>().value(row).into()),
        DataType::Utf8View => Value::String(column.as_string_view().value(row).into()),
        DataType::Binary => of_bytes(column.as_binary::<i32>().value(row)),
        DataType::LargeBinary => of_bytes(column.as_binary::<i64>().value(row)),
        DataType::BinaryView => of_bytes(column.as_binary_view().value(row)),
        DataType::FixedSizeBinary(_) => of_bytes(column.as_fixed_size_binary().value(row)),
        DataType::Date32 => Value::Time(f64::from(get!(Date32Type)) * 86_400.0),
        DataType::Date64 => Value::Time(get!(Date64Type) as f64 / 1e3),
        DataType::Timestamp(TimeUnit::Second, _) => Value::Time(get!(TimestampSecondType) as f64),
        DataType::Timestamp(TimeUnit::Millisecond, _) => {
            Value::Time(get!(TimestampMillisecondType) as f64 / 1e3)
        }
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            Value::Time(get!(TimestampMicrosecondType) as f64 / 1e6)
        }
        DataType::Timestamp(TimeUnit::Nanosecond, _) => {
            Value::Time((get!(TimestampNanosecondType) / 1000) as f64 / 1e6)
        }
        DataType::Duration(TimeUnit::Second) => Value::Int(get!(DurationSecondType)),
        DataType::Duration(TimeUnit::Millisecond) => Value::Int(get!(DurationMillisecondType)),
        DataType::Duration(TimeUnit::Microsecond) => Value::Int(get!(DurationMicrosecondType)),
        DataType::Duration(TimeUnit::Nanosecond) => Value::Int(get!(DurationNanosecondType)),
        DataType::Time32(TimeUnit::Second) => Value::Int(get!(Time32SecondType).into()),
        DataType::Time32(_) => Value::Int(get!(Time32MillisecondType).into()),
        DataType::Time64(TimeUnit::Microsecond) => Value::Int(get!(Time64MicrosecondType)),
        DataType::Time64(_) => Value::Int(get!(Time64NanosecondType)),
        DataType::List(_) => list(&column.as_list::<i32>().value(row))?,
        DataType::LargeList(_) => list(&column.as_list::<i64>().value(row))?,
        DataType::FixedSizeList(..) => list(&column.as_fixed_size_list().value(row))?,
        DataType::Dictionary(..) => {
            let dictionary = column.as_any_dictionary();
            match value(dictionary.keys(), row)? {
                Value::Int(key) => value(dictionary.values(), key as usize)?,
                _ => Value::Null,
            }
        }
        DataType::Struct(fields) if is_spark_vector(fields) => {
            spark_vector(column.as_struct(), row)?
        }
        // Inside a list, a struct is one item: the text of its fields.
        DataType::Struct(_) => {
            let fields = column.as_struct().columns().iter().map(|field| value(field, row));
            let fields = Value::List(fields.collect::<Result<_, _>>()?);
            Value::String(super::cell::Cell::from(&fields).text().into())
        }
        DataType::Map(..) => list(&column.as_map().value(row))?,
        other => {
            return Err(ArrowError::NotYetImplemented(format!(
                "a column of the type {other}; drop it"
            )));
        }
    })
}

/// Which columns a file's rows have.
struct Columns {
    ways: Vec<Vec<usize>>,
    /// The start and step of a first column that pandas has only described.
    range: Option<(i64, i64)>,
}

/// A file, as batches.
pub struct BatchReader {
    path: Arc<Path>,
    batches: Box<dyn Iterator<Item = Result<RecordBatch, ArrowError>> + Send>,
    /// What is left of a batch that is too large for one block.
    rest: Option<RecordBatch>,
    columns: Arc<Columns>,
    next_row: u64,
    pub names: Vec<String>,
}

impl BatchReader {
    pub fn parquet(path: &Arc<Path>, file: File) -> Result<Self> {
        guarded(path, "a readable Parquet file", || {
            let builder = ParquetRecordBatchReaderBuilder::try_new(file)?;
            let (schema, about) = (builder.schema().clone(), builder.metadata());
            let values = about
                .row_groups()
                .iter()
                .flat_map(|group| group.columns())
                .map(|column| column.num_values());
            let per_row =
                values.fold(0, i64::saturating_add) / about.file_metadata().num_rows().max(1);
            let rows = (BLOCK as i64 / 8 / per_row.max(1)).max(1) as usize;
            builder.with_batch_size(rows).build().map(|batches| Self::new(path, &schema, batches))
        })
    }

    pub fn ipc_file(path: &Arc<Path>, file: File) -> Result<Self> {
        guarded(path, FORMAT, || {
            FileReader::try_new_buffered(file, None)
                .map(|batches| Self::new(path, &batches.schema(), batches))
        })
    }

    pub fn ipc_stream(path: &Arc<Path>, bytes: impl Read + Send + 'static) -> Result<Self> {
        guarded(path, FORMAT, || {
            StreamReader::try_new(BufReader::new(bytes), None)
                .map(|batches| Self::new(path, &batches.schema(), batches))
        })
    }

    fn new(
        path: &Arc<Path>,
        schema: &Schema,
        batches: impl RecordBatchReader + Send + 'static,
    ) -> Self {
        let pandas = schema
            .metadata()
            .get("pandas")
            .and_then(|text| serde_json::from_str::<serde_json::Value>(text).ok());
        let index = pandas
            .and_then(|pandas| pandas["index_columns"].as_array().cloned())
            .unwrap_or_default();
        let range = index.first().and_then(|range| {
            Some((range["name"].as_str()?, (range["start"].as_i64()?, range["step"].as_i64()?)))
        });
        // pandas stores its index last, and shows it first.
        let mut leaves = leaves(schema.fields(), "", &[]);
        leaves.sort_by_key(|(_, name)| !index.iter().any(|indexed| indexed == name));
        let (ways, mut names): (Vec<_>, Vec<_>) = leaves.into_iter().unzip();
        names.splice(..0, range.map(|(name, _)| name.into()));
        let columns = Arc::new(Columns { ways, range: range.map(|(_, range)| range) });
        Self {
            path: Arc::clone(path),
            batches: Box::new(batches),
            rest: None,
            columns,
            next_row: 1,
            names,
        }
    }

    pub fn next_batch(&mut self) -> Result<Option<Batch>> {
        let mut batch = self.rest.take();
        while batch.as_ref().is_none_or(|batch| batch.num_rows() == 0 || self.names.is_empty()) {
            batch = guarded(&self.path, FORMAT, || self.batches.next().transpose())?;
            if batch.is_none() {
                return Ok(None);
            }
        }
        Ok(batch.map(|batch| {
            let count = batch.num_rows().min((BLOCK / 8 / self.names.len()).max(1));
            self.rest = Some(batch.slice(count, batch.num_rows() - count));
            self.next_row += count as u64;
            let first_row = self.next_row - count as u64;
            Batch { values: batch.slice(0, count), columns: Arc::clone(&self.columns), first_row }
        }))
    }
}

pub struct Batch {
    values: RecordBatch,
    columns: Arc<Columns>,
    first_row: u64,
}

impl Batch {
    /// Calls `visit(row, cells)` for each row; they count from 1.
    pub fn rows(&self, path: &Path, visit: &mut dyn FnMut(u64, Cells) -> Result<()>) -> Result<()> {
        let (mut cells, refuse) = (Vec::new(), |cause| FormatError::malformed(path, FORMAT, cause));
        for (row, number) in (0..self.values.num_rows()).zip(self.first_row..) {
            cells.clear();
            let counted = |(start, step): (i64, i64)| {
                start.wrapping_add(step.wrapping_mul(number as i64 - 1))
            };
            cells.extend(self.columns.range.map(counted).map(Value::Int));
            for way in &self.columns.ways {
                let leaf = way[1..].iter().try_fold(self.values.column(way[0]), |outer, &field| {
                    outer.is_valid(row).then(|| outer.as_struct().column(field))
                });
                cells.push(
                    leaf.map_or(Ok(Value::Null), |leaf| value(leaf.as_ref(), row))
                        .map_err(refuse)?,
                );
            }
            visit(number, Cells::Values(&cells))?;
        }
        Ok(())
    }
}
