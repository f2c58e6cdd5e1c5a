//! The bytes of a file, however it is compressed, and within a limit on how far they expand.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek};
use std::path::Path;

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use liblzma::stream::{CONCATENATED, Stream};
use zip::ZipArchive;

use super::files::open_input;
use crate::error::listed;
use crate::{FormatError, Result};

/// A compressed file may expand to this many times its size, or to `ALWAYS_ALLOWED` bytes.
pub const MAX_RATIO: u64 = 200;
const ALWAYS_ALLOWED: u64 = 256 << 20;
/// The bytes by which a file's kind is told.
const HEAD: u64 = 1 << 18;

pub type Bytes = Box<dyn Read + Send>;

/// A stream that fails when it has given `limit` bytes and has more.
struct Limited<R> {
    inner: R,
    limit: u64,
    given: u64,
}

impl<R: Read> Read for Limited<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.given += count as u64;
        if self.given > self.limit { Err(beyond(self.limit)) } else { Ok(count) }
    }
}

fn beyond(limit: u64) -> io::Error {
    io::Error::other(format!(
        "expands beyond the limit of {} MiB; if you trust it, unpack it yourself, or save its table as CSV",
        limit >> 20
    ))
}

/// How far `file` may expand. Of a pipe that is not known.
fn limit(file: &File) -> io::Result<u64> {
    let about = file.metadata()?;
    Ok(if about.is_file() {
        about.len().saturating_mul(MAX_RATIO).max(ALWAYS_ALLOWED)
    } else {
        u64::MAX
    })
}

/// The first bytes of `stream`, and the whole of it again.
fn peek(mut stream: Bytes, count: u64) -> io::Result<(Vec<u8>, Bytes)> {
    let mut head = Vec::new();
    stream.by_ref().take(count).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(stream))))
}

/// A zip archive.
pub struct Zipped {
    zip: ZipArchive<BufReader<File>>,
    limit: u64,
    /// Its files, apart from hidden ones.
    pub names: Vec<String>,
}

impl Zipped {
    pub fn open(path: &Path) -> Result<Self> {
        let file = open_input(path).map_err(FormatError::io(path))?;
        let limit = limit(&file).map_err(FormatError::io(path))?;
        let zip = ZipArchive::new(BufReader::new(file))
            .map_err(|cause| FormatError::malformed(path, "a whole archive", cause))?;
        let is_visible = |name: &&str| {
            !name.ends_with('/')
                && !name.split('/').any(|part| part.starts_with('.') || part == "__MACOSX")
        };
        let names = zip.file_names().filter(is_visible).map(String::from).collect();
        Ok(Self { zip, limit, names })
    }

    pub fn is_workbook(&self) -> bool {
        self.names.iter().any(|name| name.starts_with("xl/workbook.") || name == "content.xml")
    }

    /// Copies the members called `names` into `out`. The sizes that they claim are not trusted.
    fn copy(&mut self, names: &[String], out: &mut impl io::Write) -> io::Result<()> {
        if self.zip.decompressed_size().is_some_and(|size| size > self.limit.into()) {
            return Err(beyond(self.limit));
        }
        let mut given = 0;
        for name in names {
            given += io::copy(
                &mut Limited { inner: self.zip.by_name(name)?, limit: self.limit, given },
                out,
            )?;
        }
        Ok(())
    }
}

/// A file that has been opened once, as a pipe must be.
pub struct Input {
    /// Its first bytes, unpacked.
    pub head: Vec<u8>,
    bytes: Bytes,
    is_compressed: bool,
    limit: u64,
}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        Self::of(open_input(path), path)
    }

    /// The start of a file that may prove to be no input, and so stays free to be replaced.
    pub fn glance(path: &Path) -> Result<String> {
        Ok(Self::of(File::open(path), path)?.start())
    }

    fn of(file: io::Result<File>, path: &Path) -> Result<Self> {
        let failed = FormatError::io::<io::Error>(path);
        let file = file.map_err(&failed)?;
        let limit = limit(&file).map_err(&failed)?;
        let (magic, raw) = peek(Box::new(file), 10).map_err(&failed)?;
        let limited = |inner: Bytes| Box::new(Limited { inner, limit, given: 0 });
        let (bytes, is_compressed): (Bytes, _) = match magic[..] {
            // Deflate cannot expand by more than a thousand times, and tables are read as they come.
            [0x1f, 0x8b, ..] => (Box::new(flate2::read::MultiGzDecoder::new(raw)), true),
            [b'B', b'Z', b'h', _, 0x31, 0x41, 0x59, ..] | [b'B', b'Z', b'h', _, 0x17, 0x72, ..] => {
                (limited(Box::new(bzip2::read::MultiBzDecoder::new(raw))), true)
            }
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
                let stream = Stream::new_stream_decoder(ALWAYS_ALLOWED, CONCATENATED);
                let stream = stream.map_err(FormatError::io(path))?;
                (limited(Box::new(liblzma::read::XzDecoder::new_stream(raw, stream))), true)
            }
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                (limited(Box::new(zstd::Decoder::new(raw).map_err(&failed)?)), true)
            }
            [b'P', b'K', 3, 4, ..] => match only_member(path)? {
                Some(member) => (Box::new(member), true),
                None => (raw, false),
            },
            _ => (raw, false),
        };
        let (head, bytes) = peek(bytes, HEAD).map_err(&failed)?;
        Ok(Self { head, bytes, is_compressed, limit })
    }

    /// The start of its text, without leading blanks.
    pub fn start(&self) -> String {
        encoding_rs::UTF_8.decode(&self.head).0.trim_start().into()
    }

    pub fn into_bytes(self) -> Bytes {
        self.bytes
    }

    /// Its text as UTF-8. A byte-order mark wins over `encoding`.
    pub fn into_text(self, encoding: Option<&'static Encoding>) -> Bytes {
        let encoding = encoding.filter(|&encoding| encoding != encoding_rs::UTF_8);
        let mut builder = DecodeReaderBytesBuilder::new();
        Box::new(
            builder
                .encoding(encoding)
                .bom_override(true)
                .utf8_passthru(true)
                .strip_bom(true)
                .build(self.bytes),
        )
    }

    /// It as a file in which a reader can seek. `path` is where it came from.
    pub fn into_file(self, path: &Path) -> Result<File> {
        let unpack = || {
            let mut file = tempfile::tempfile()?;
            io::copy(&mut Limited { inner: self.bytes, limit: self.limit, given: 0 }, &mut file)?;
            file.rewind().map(|()| file)
        };
        if self.is_compressed || !path.is_file() { unpack() } else { open_input(path) }
            .map_err(FormatError::io(path))
    }
}

/// The one file in the zip archive `path`, unpacked; `None` if it is a workbook or some library's arrays.
fn only_member(path: &Path) -> Result<Option<File>> {
    let mut zipped = Zipped::open(path)?;
    let names = zipped.names.clone();
    if zipped.is_workbook()
        || names.iter().any(|name| name.ends_with(".npy") || name.ends_with("data.pkl"))
    {
        return Ok(None);
    }
    if names.len() != 1 {
        let problem =
            format!("holds {} files, where one table is needed: {}", names.len(), listed(&names));
        return Err(FormatError::table(path, problem, "unpack it, and name the file"));
    }
    let mut unpack = || {
        let mut file = tempfile::tempfile()?;
        zipped.copy(&names, &mut file)?;
        file.rewind().map(|()| Some(file))
    };
    unpack().map_err(FormatError::io(path))
}

/// Checks how far all in the zip archive `path` expands, holding none of it.
pub fn check_members(path: &Path) -> Result<()> {
    let mut zipped = Zipped::open(path)?;
    let names = Vec::from_iter(zipped.zip.file_names().map(String::from));
    zipped.copy(&names, &mut io::sink()).map_err(FormatError::io(path))
}

/// The text of `path` as UTF-8.
pub fn open_text(path: &Path) -> Result<Bytes> {
    Ok(Input::open(path)?.into_text(None))
}

/// The text of a file that is held in memory whole, once it is known not to expand too far.
pub fn document(path: &Path, input: Input, encoding: Option<&'static Encoding>) -> Result<Bytes> {
    let file = input.into_file(path)?;
    let unpacked =
        Input { head: Vec::new(), bytes: Box::new(file), is_compressed: false, limit: 0 };
    Ok(unpacked.into_text(encoding))
}
