//! Tables of numbers in `.npy` files and `.npz` archives, of any numeric type and either order.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use crate::container::files::open_input;
use half::f16;
use nhop_graph::npy::{Element, Header};
use nhop_graph::{Array, Features, GraphError};
use rayon::prelude::*;
use zip::ZipArchive;

use super::{Reals, Rule, Table};
use crate::FormatError;
use crate::error::listed;

/// Values converted at a time.
const CHUNK: usize = 1 << 16;
/// Deflate cannot shrink anything by more than this.
const MAX_DEFLATION: u64 = 1040;

/// Reads an `.npy` file. If its bytes are already the values wanted, it is mapped, not copied.
pub fn read<R: Rule>(path: &Path, rule: R) -> Result<Table<R::Value>, FormatError> {
    let mut file = open_input(path).map_err(FormatError::io(path))?;
    let size = file.metadata().map_err(FormatError::io(path))?.len();
    let header = Header::read(&mut file, size, path)?;
    // An `<i4` that is a valid id has the bytes of the same `<u4`.
    let signed_ids = header.dtype() == "<i4" && R::Value::DTYPE == "<u4";
    if !(header.holds::<R::Value>() || (signed_ids && !header.is_column_major())) {
        return convert(file, &header, path, rule);
    }

    let values = Array::<R::Value>::map(file, path, header.data_offset(), header.count());
    let values = values.map_err(GraphError::from)?;
    let decoder = Decoder::of(&header, path)?;
    let chunks =
        bytemuck::cast_slice::<_, u8>(&values).par_chunks(CHUNK * decoder.size).enumerate();
    let check = |numbers: &mut Vec<f64>, (chunk, bytes)| {
        (decoder.decode)(bytes, numbers);
        let bad = numbers.iter().position(|&number| rule.admit(number).is_none())?;
        admit(rule, numbers[bad], chunk * CHUNK + bad, path).err()
    };
    match chunks.map_init(Vec::new, check).find_map_first(|error| error) {
        Some(error) => Err(error),
        None => table(values, &header, path),
    }
}

/// Reads an `.npy` file of features. One in half precision stays so, and is mapped.
pub fn read_features(path: &Path) -> Result<Features, FormatError> {
    let mut file = open_input(path).map_err(FormatError::io(path))?;
    let size = file.metadata().map_err(FormatError::io(path))?.len();
    let header = Header::read(&mut file, size, path)?;
    let (rows, columns) = shape(&header, path)?;
    if !header.holds::<f16>() {
        return read(path, Reals { blanks: false })?.features(rows);
    }
    let values =
        Array::map(file, path, header.data_offset(), header.count()).map_err(GraphError::from)?;
    Features::from_f16(values, columns).map_err(FormatError::content(path))
}

/// An `.npz` archive.
pub struct Archive {
    path: PathBuf,
    zip: ZipArchive<BufReader<File>>,
    size: u64,
    /// The arrays that have been asked for.
    asked: Vec<String>,
}

impl Archive {
    pub fn open(path: &Path) -> Result<Self, FormatError> {
        let file = open_input(path).map_err(FormatError::io(path))?;
        let size = file.metadata().map_err(FormatError::io(path))?.len();
        let zip = ZipArchive::new(BufReader::new(file));
        let zip =
            zip.map_err(|cause| FormatError::malformed(path, "a whole .npz archive", cause))?;
        Ok(Self { path: path.into(), zip, size, asked: Vec::new() })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The names of its arrays, for a message.
    pub fn keys(&self) -> String {
        listed(&Vec::from_iter(self.zip.file_names().map(|name| name.trim_end_matches(".npy"))))
    }

    /// The names of the arrays that nothing has asked for, for a message.
    pub fn unread(&self) -> String {
        let names =
            self.zip.file_names().filter(|name| !self.asked.iter().any(|asked| asked == name));
        listed(&Vec::from_iter(names.map(|name| name.trim_end_matches(".npy"))))
    }

    pub fn has(&self, key: &str) -> bool {
        self.zip.index_for_name(&format!("{key}.npy")).is_some()
    }

    /// An array's header, the stream of its values, and its name for messages.
    fn member(&mut self, key: &str) -> Result<(Header, impl Read, PathBuf), FormatError> {
        let name = format!("{key}.npy");
        if !self.has(key) {
            let problem = format!("has no array `{key}`, only {}", self.keys());
            return Err(FormatError::table(&self.path, problem, "check the file"));
        }
        let path = self.path.join(&name);
        self.asked.push(name.clone());
        let mut member = self.zip.by_name(&name).map_err(FormatError::io(&path))?;
        let is_stored = member.compression() == zip::CompressionMethod::Stored;
        let most =
            member.compressed_size().min(self.size) * if is_stored { 1 } else { MAX_DEFLATION };
        let size = member.size().min(most);
        Ok((Header::read(&mut member, size, &path)?, member, path))
    }

    /// The strings in an array, without blanks around them; `None` if it holds anything else.
    pub fn texts(&mut self, key: &str) -> Option<Vec<String>> {
        let (header, member, _) = self.member(key).ok()?;
        let (kind, length) = header.dtype().split_at(2);
        let size = length.parse::<usize>().ok()?.checked_mul(if kind == "<U" { 4 } else { 1 })?;
        let mut bytes = Vec::new();
        member.take(size.checked_mul(header.count())? as u64).read_to_end(&mut bytes).ok()?;
        let text = |item: &[u8]| match kind {
            "<U" => item
                .as_chunks()
                .0
                .iter()
                .map(|&code| char::from_u32(u32::from_le_bytes(code)))
                .collect(),
            "|S" => String::from_utf8(item.into()).ok(),
            _ => None::<String>,
        };
        bytes
            .chunks(size.max(1))
            .map(|item| Some(text(item)?.trim_end_matches('\0').trim().into()))
            .collect()
    }

    pub fn optional<R: Rule>(
        &mut self,
        key: &str,
        rule: R,
    ) -> Option<Result<Table<R::Value>, FormatError>> {
        self.has(key).then(|| self.read(key, rule))
    }

    pub fn read<R: Rule>(&mut self, key: &str, rule: R) -> Result<Table<R::Value>, FormatError> {
        let (header, mut member, path) = self.member(key)?;
        let table = convert(&mut member, &header, &path, rule)?;
        // The checksum is compared on reaching the end.
        io::copy(&mut member, &mut io::sink()).map_err(FormatError::io(&path))?;
        Ok(table)
    }
}

pub fn admit<R: Rule>(
    rule: R,
    value: f64,
    index: usize,
    path: &Path,
) -> Result<R::Value, FormatError> {
    let refuse = || FormatError::Element { path: path.into(), index, value, wanted: rule.wanted() };
    rule.admit(value).ok_or_else(refuse)
}

fn shape(header: &Header, path: &Path) -> Result<(usize, usize), FormatError> {
    match *header.shape() {
        [] => Ok((1, 1)),
        [rows] => Ok((rows, 1)),
        [rows, columns] => Ok((rows, columns)),
        _ => Err(FormatError::unsupported(path, header.to_string(), "reshape it to two axes")),
    }
}

fn table<T>(values: Array<T>, header: &Header, path: &Path) -> Result<Table<T>, FormatError> {
    shape(header, path).map(|(rows, columns)| Table { path: path.into(), values, rows, columns })
}

fn convert<R: Rule>(
    mut reader: impl Read,
    header: &Header,
    path: &Path,
    rule: R,
) -> Result<Table<R::Value>, FormatError> {
    let (decoder, (rows, columns)) = (Decoder::of(header, path)?, shape(header, path)?);
    let mut values = nhop_shm::zeroed(header.count()).map_err(FormatError::content(path))?;
    let (mut bytes, mut numbers) = (Vec::new(), Vec::new());
    for first in (0..values.len()).step_by(CHUNK) {
        bytes.resize(CHUNK.min(values.len() - first) * decoder.size, 0);
        reader.read_exact(&mut bytes).map_err(FormatError::io(path))?;
        if header.dtype().starts_with('>') {
            bytes.chunks_exact_mut(decoder.size).for_each(<[u8]>::reverse);
        }
        (decoder.decode)(&bytes, &mut numbers);
        for (stored, &number) in (first..).zip(&numbers) {
            let index = match header.is_column_major() {
                true => stored % rows * columns + stored / rows,
                false => stored,
            };
            values[index] = admit(rule, number, index, path)?;
        }
    }
    table(values.into(), header, path)
}

/// Turns little-endian values of one type into `f64`, which holds every id and feature exactly.
struct Decoder {
    size: usize,
    decode: fn(&[u8], &mut Vec<f64>),
}

impl Decoder {
    fn of(header: &Header, path: &Path) -> Result<Self, FormatError> {
        macro_rules! decoder {
            ($type:ty, $widen:expr) => {
                Self {
                    size: size_of::<$type>(),
                    decode: |bytes, numbers| {
                        let items = bytes.as_chunks().0.iter().copied();
                        numbers.clear();
                        numbers.extend(items.map(<$type>::from_le_bytes).map($widen));
                    },
                }
            };
        }
        Ok(match &header.dtype()[1..] {
            "b1" | "u1" => decoder!(u8, f64::from),
            "u2" => decoder!(u16, f64::from),
            "u4" => decoder!(u32, f64::from),
            "u8" => decoder!(u64, |number| number as f64),
            "i1" => decoder!(i8, f64::from),
            "i2" => decoder!(i16, f64::from),
            "i4" => decoder!(i32, f64::from),
            "i8" => decoder!(i64, |number| number as f64),
            "f2" => decoder!(f16, f64::from),
            "f4" => decoder!(f32, f64::from),
            "f8" => decoder!(f64, f64::from),
            _ => {
                return Err(FormatError::unsupported(
                    path,
                    header.to_string(),
                    "save it as integers or floats",
                ));
            }
        })
    }
}
