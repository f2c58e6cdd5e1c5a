//! Arrays of ids in a file that `torch.save` wrote, as tensors or NumPy arrays, alone or in a dictionary.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::{Cursor, Read};
use std::path::Path;

use crate::container::files::open_input;
use zip::ZipArchive;

use super::numpy::admit;
use super::pickle::{Id, Pickle, Value};
use super::{Ids, Table};
use crate::{FormatError, Result};

pub struct Saved<'a> {
    path: &'a Path,
    pickle: Pickle<'a>,
    root: Id,
    /// The values of tensors, by key.
    storages: HashMap<&'a str, &'a [u8]>,
}

/// Little-endian integers of `size` bytes, and how many of them lie before the first and between rows and columns.
struct Strided<'a> {
    bytes: Cow<'a, [u8]>,
    size: usize,
    shape: Vec<usize>,
    offset: usize,
    strides: Vec<usize>,
}

fn size_in(storage: &str) -> Option<usize> {
    Some(match storage {
        "LongStorage" | "DoubleStorage" => 8,
        "IntStorage" | "FloatStorage" => 4,
        "ShortStorage" | "HalfStorage" => 2,
        "ByteStorage" | "CharStorage" | "BoolStorage" => 1,
        _ => return None,
    })
}

/// Each member of the zip archive `bytes`, by the last part of its name. torch does not compress them.
fn members(bytes: &[u8]) -> Option<Vec<(String, &[u8])>> {
    let mut zip = ZipArchive::new(Cursor::new(bytes)).ok()?;
    let count = zip.len();
    let member = |index| {
        let member = zip.by_index_raw(index).ok()?;
        let rest = bytes.get(member.data_start()? as usize..)?;
        let is_stored = member.compression() == zip::CompressionMethod::Stored;
        let name = member.name().rsplit('/').next()?.into();
        Some((name, rest.get(..member.compressed_size() as usize).filter(|_| is_stored)?))
    };
    (0..count).map(member).collect()
}

/// Gives `look` the contents of the file `path`.
pub fn read<T>(path: &Path, look: impl FnOnce(&Saved) -> Result<T>) -> Result<T> {
    let mut bytes = Vec::new();
    let read = open_input(path).and_then(|mut file| file.read_to_end(&mut bytes));
    read.map_err(FormatError::io(path))?;
    let members = members(&bytes);
    let saved = match &members {
        Some(members) => Saved::in_archive(path, members),
        None => Saved::in_sequence(path, &bytes),
    };
    look(&saved.ok_or_else(|| {
        FormatError::malformed(
            path,
            "a file of arrays from torch.save",
            "it is damaged, or holds other objects",
        )
    })?)
}

impl<'a> Saved<'a> {
    fn in_archive(path: &'a Path, members: &'a [(String, &'a [u8])]) -> Option<Self> {
        let storages = HashMap::from_iter(members.iter().map(|(name, bytes)| (&**name, *bytes)));
        let (mut pickle, mut bytes) = (Pickle::default(), *storages.get("data.pkl")?);
        Some(Self { path, root: pickle.read(&mut bytes)?, pickle, storages })
    }

    /// As before torch 1.6: three pickles about the format, the object, the storages' keys, and the storages.
    fn in_sequence(path: &'a Path, mut bytes: &'a [u8]) -> Option<Self> {
        let (mut pickle, mut storages) = (Pickle::default(), HashMap::new());
        let [_, _, _, root, keys] = [(); 5].map(|()| pickle.read(&mut bytes));
        let size = |storage: &[Id]| {
            Some((pickle.text(*storage.get(2)?)?, size_in(pickle.text(storage[1])?)?))
        };
        let sizes: HashMap<_, _> = pickle.outside().map(size).collect::<Option<_>>()?;
        for &key in pickle.items(keys?)? {
            let (key, count) = (pickle.text(key)?, bytes.split_off(..8)?.try_into().ok()?);
            let len = usize::from_le_bytes(count).checked_mul(*sizes.get(key)?)?;
            storages.insert(key, bytes.split_off(..len)?);
        }
        Some(Self { path, pickle, root: root?, storages })
    }

    pub fn has(&self, key: &str) -> bool {
        self.pickle.get(self.root, key).is_some()
    }

    fn sizes(&self, tuple: Id) -> Option<Vec<usize>> {
        self.pickle.items(tuple)?.iter().map(|&size| self.pickle.size(size)).collect()
    }

    fn array(&self, id: Id) -> Option<Strided<'a>> {
        let pickle = &self.pickle;
        match pickle.call(id)? {
            ("_rebuild_tensor_v2", &[storage, offset, shape, strides, ..], _) => {
                let Value::Outside(reference) = pickle.value(storage) else { return None };
                let &[_, kind, key, ..] = pickle.items(*reference)? else { return None };
                let kind = pickle
                    .text(kind)
                    .filter(|kind| ["LongStorage", "IntStorage"].contains(kind))?;
                Some(Strided {
                    bytes: (*self.storages.get(pickle.text(key)?)?).into(),
                    size: size_in(kind)?,
                    shape: self.sizes(shape)?,
                    offset: pickle.size(offset)?,
                    strides: self.sizes(strides)?,
                })
            }
            ("_reconstruct", _, &[_, shape, dtype, is_fortran, values]) => {
                let ("dtype", &[name, ..], &[_, order, ..]) = pickle.call(dtype)? else {
                    return None;
                };
                let size = match (pickle.text(name)?, pickle.text(order)?) {
                    ("i8" | "u8", "<") => 8,
                    ("i4" | "u4", "<") => 4,
                    _ => return None,
                };
                // Protocol 2 has no bytes, and writes them as the letters of Latin-1.
                let bytes = match (pickle.value(values), pickle.call(values)) {
                    (Value::Bytes(bytes), _) => (*bytes).into(),
                    (_, Some(("bytes", [], _))) => Cow::default(),
                    (_, Some(("encode", &[text, _], _))) => {
                        pickle.text(text)?.chars().map(|letter| letter as u8).collect()
                    }
                    _ => return None,
                };
                let shape = self.sizes(shape)?;
                let strides = match (&shape[..], pickle.size(is_fortran)?) {
                    (&[_, columns], 0) => vec![columns, 1],
                    _ => vec![1, *shape.first()?],
                };
                Some(Strided { bytes, size, shape, offset: 0, strides })
            }
            _ => None,
        }
    }

    /// The array under `key`, or without one the file's only array, whose values are below `bound`.
    pub fn ids(&self, key: Option<&str>, bound: usize) -> Result<Table<u32>> {
        let path = key.map_or(self.path.into(), |key| self.path.join(key));
        let unusable =
            || FormatError::unsupported(&path, "no array of whole numbers", "save it as int64");
        let id = key.map_or(Some(self.root), |key| self.pickle.get(self.root, key));
        let Strided { bytes, size, shape, offset, strides } =
            id.and_then(|id| self.array(id)).ok_or_else(unusable)?;
        let (rows, columns, [down, across]) = match (&shape[..], &strides[..]) {
            (&[rows], &[down, ..]) => (rows, 1, [down, 0]),
            (&[rows, columns], &[down, across]) => (rows, columns, [down, across]),
            _ => return Err(unusable()),
        };
        let count = rows.checked_mul(columns).filter(|&count| count <= bytes.len() / size);
        let value = |index: usize| {
            let steps =
                [(index / columns).saturating_mul(down), (index % columns).saturating_mul(across)];
            let at = steps.into_iter().fold(offset, usize::saturating_add);
            let number = match *bytes.chunks_exact(size).nth(at).ok_or_else(unusable)? {
                [a, b, c, d] => i32::from_le_bytes([a, b, c, d]).into(),
                ref wide => i64::from_le_bytes(wide.try_into().map_err(|_| unusable())?) as f64,
            };
            admit(Ids(bound), number, index, &path)
        };
        let values = (0..count.ok_or_else(unusable)?).map(value).collect::<Result<Vec<_>>>()?;
        Ok(Table { path, values: values.into(), rows, columns })
    }
}
