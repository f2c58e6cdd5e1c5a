//! Compiled kernels, kept between runs.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::{fs, io};

use crate::Result;

fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// What `compile` made for `inputs`, in this run or an earlier one. The cache only saves time: one
/// that is missing, damaged or read-only is passed over.
pub(crate) fn compiled(
    name: &str,
    inputs: impl Hash,
    compile: impl FnOnce() -> Result<Vec<u8>>,
) -> Result<Vec<u8>> {
    let path = dirs::cache_dir()
        .map(|cache| cache.join(format!("nhop/kernels/{name}-{:016x}", digest(inputs))));
    let stored = path.as_ref().and_then(|path| fs::read(path).ok()).unwrap_or_default();
    if let Some((image, _)) =
        stored.split_last_chunk().filter(|&(image, sum)| digest(image).to_le_bytes() == *sum)
    {
        return Ok(image.to_vec());
    }
    let image = compile()?;
    if let Some(path) = path {
        let _ = store(path, &[&image, &digest(&image[..]).to_le_bytes()[..]].concat());
    }
    Ok(image)
}

fn store(path: PathBuf, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(&path);
    fs::create_dir_all(folder)?;
    let file = tempfile::NamedTempFile::new_in(folder)?;
    fs::write(&file, bytes)?;
    Ok(file.persist(&path).map(drop)?)
}
