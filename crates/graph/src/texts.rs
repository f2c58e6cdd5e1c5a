//! A list of strings in two flat arrays.

use nhop_shm::Array;

use crate::GraphError;

/// Strings that can be mapped from a file, such as the ids of nodes. Cloning copies no text.
#[derive(Clone, Debug)]
pub struct Texts {
    pub(crate) offsets: Array<u64>,
    pub(crate) bytes: Array<u8>,
}

impl Texts {
    /// String `i` is `text[offsets[i]..offsets[i + 1]]`.
    pub fn from_parts(text: String, mut offsets: Vec<u64>) -> Self {
        offsets.resize(offsets.len().max(1), 0);
        Self { offsets: offsets.into(), bytes: text.into_bytes().into() }
    }

    /// The number of strings.
    pub fn count(&self) -> usize {
        self.offsets.len() - 1
    }

    /// String `index`.
    pub fn get(&self, index: usize) -> Result<&str, GraphError> {
        let bytes = (self.offsets.get(index..index + 2))
            .and_then(|ends| self.bytes.get(ends[0] as usize..ends[1] as usize));
        bytes.and_then(|bytes| str::from_utf8(bytes).ok()).ok_or_else(|| {
            GraphError::damaged(self.bytes.origin(), format!("entry {index} is not text"))
        })
    }
}

impl<S: AsRef<str>> FromIterator<S> for Texts {
    fn from_iter<I: IntoIterator<Item = S>>(strings: I) -> Self {
        let (mut text, mut offsets) = (String::new(), vec![0]);
        for string in strings {
            text.push_str(string.as_ref());
            offsets.push(text.len() as u64);
        }
        Self::from_parts(text, offsets)
    }
}
