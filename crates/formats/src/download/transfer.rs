//! One file over HTTP, continued from wherever an earlier attempt stopped.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ureq::Agent;
use ureq::http::StatusCode;

use super::{Progress, Watch};
use crate::{FormatError, Result};

/// How long a server may be silent.
const PATIENCE: Duration = Duration::from_secs(30);
/// Attempts in a row that may get no further than those before.
const ATTEMPTS: usize = 3;

struct Transfer<'a> {
    agent: Agent,
    address: &'a str,
    partial: PathBuf,
    /// Holds the server's name for the version that `partial` is the start of.
    version: PathBuf,
}

impl Transfer<'_> {
    fn failed(&self, cause: impl ToString) -> FormatError {
        FormatError::Download { address: self.address.into(), cause: cause.to_string() }
    }

    fn held(&self) -> u64 {
        fs::metadata(&self.partial).map_or(0, |metadata| metadata.len())
    }

    fn attempt(&self, watch: Watch) -> Result<()> {
        let (mut done, mut request) = (self.held(), self.agent.get(self.address));
        if done > 0 {
            request = request.header("Range", format!("bytes={done}-"));
            if let Some(version) =
                fs::read_to_string(&self.version).ok().filter(|text| !text.is_empty())
            {
                request = request.header("If-Range", version);
            }
        }
        let mut response = request.call().map_err(|error| self.failed(error))?;
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
        let continues = header("content-range")
            .is_some_and(|range| range.starts_with(&format!("bytes {done}-")));
        let written = FormatError::io(&self.partial);
        let mut file =
            File::options().create(true).append(true).open(&self.partial).map_err(&written)?;
        match response.status() {
            StatusCode::PARTIAL_CONTENT if continues => {}
            StatusCode::OK => {
                done = file.set_len(0).map(|()| 0).map_err(&written)?;
                // A weak tag may not stand in `If-Range`.
                let version =
                    header("etag").filter(|tag| tag.starts_with('"')).or(header("last-modified"));
                fs::write(&self.version, version.unwrap_or_default()).map_err(&written)?;
            }
            StatusCode::RANGE_NOT_SATISFIABLE
                if header("content-range") == Some(&format!("bytes */{done}")) =>
            {
                return Ok(());
            }
            status => {
                if matches!(status, StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE)
                {
                    file.set_len(0).map_err(&written)?;
                }
                return Err(self.failed(format!("the server answers {status}")));
            }
        }
        let total = response.body().content_length().map(|rest| done.saturating_add(rest));
        let (mut body, mut buffer) = (response.body_mut().as_reader(), vec![0; 1 << 18]);
        loop {
            watch(Progress { action: "downloading", subject: self.address, done, total });
            let count = body.read(&mut buffer).map_err(|error| self.failed(error))?;
            if count == 0 {
                return file.sync_all().map_err(written);
            }
            file.write_all(&buffer[..count]).map_err(&written)?;
            done += count as u64;
        }
    }
}

/// Fetches `address` into `path`, which appears only once it is whole.
pub(super) fn download(address: &str, path: &Path, watch: Watch) -> Result<()> {
    let settings = (Agent::config_builder().http_status_as_error(false))
        .timeout_resolve(Some(PATIENCE))
        .timeout_connect(Some(PATIENCE))
        .timeout_per_read(Some(PATIENCE))
        .timeout_per_write(Some(PATIENCE));
    let [partial, version] = ["part", "version"].map(|ending| path.with_added_extension(ending));
    let transfer = Transfer { agent: settings.build().into(), address, partial, version };
    let (mut furthest, mut fruitless) = (transfer.held(), 0);
    while let Err(error) = transfer.attempt(watch) {
        fruitless = if transfer.held() > furthest { 0 } else { fruitless + 1 };
        furthest = furthest.max(transfer.held());
        if fruitless == ATTEMPTS || !matches!(error, FormatError::Download { .. }) {
            return Err(error);
        }
    }
    let _ = fs::remove_file(&transfer.version);
    fs::rename(&transfer.partial, path).map_err(FormatError::io(path))
}
