//! One file over HTTP, continued from wherever an earlier attempt stopped.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, SystemTime};

use ureq::Agent;
use ureq::http::StatusCode;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::container::archive::{Progress, Watch};
use crate::{FormatError, Result};

/// How long a server may be silent.
const PATIENCE: Duration = Duration::from_secs(30);
/// Attempts in a row that may get no further than those before.
const ATTEMPTS: u32 = 3;
/// The same, if the server says that it is busy.
const ATTEMPTS_WHILE_BUSY: u32 = 7;
/// The wait after the first of those. Each further one is twice as long.
const FIRST_WAIT: Duration = Duration::from_millis(250);
/// A server that asks for a longer one is not waited for.
const LONGEST_WAIT: Duration = Duration::from_secs(600);

struct Transfer<'a> {
    agent: Agent,
    address: &'a str,
    partial: PathBuf,
    /// Holds the server's name for the version that `partial` is the start of.
    version: PathBuf,
    /// If the last answer was that the server is busy, how long it asked to be left alone.
    busy_for: Cell<Option<Duration>>,
}

/// `Retry-After` is a number of seconds, or a date.
fn retry_after(text: &str) -> Option<Duration> {
    let until = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.trim().parse().ok().map(Duration::from_secs).or_else(until)
}

/// The public authorities, and the system's or those of `SSL_CERT_FILE` and `SSL_CERT_DIR`.
fn authorities() -> RootCerts {
    let system = rustls_native_certs::load_native_certs().certs;
    let all = system.iter().chain(webpki_root_certs::TLS_SERVER_ROOT_CERTS);
    all.map(|der| Certificate::from_der(der).to_owned()).into()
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
        let mut response = request.call().map_err(|error| match error.to_string() {
            cause if cause.contains("UnknownIssuer") => self.failed(format!(
                "{cause} (to trust a company's authority, name its certificate in SSL_CERT_FILE)"
            )),
            cause => self.failed(cause),
        })?;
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
                let asked = header("retry-after").and_then(retry_after);
                let is_busy = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
                self.busy_for.set(asked.or(is_busy.then_some(Duration::ZERO)));
                let wish =
                    asked.map(|wait| format!(", and asks for a wait of {} s", wait.as_secs()));
                return Err(
                    self.failed(format!("the server answers {status}{}", wish.unwrap_or_default()))
                );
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
        .tls_config(TlsConfig::builder().root_certs(authorities()).build())
        .timeout_resolve(Some(PATIENCE))
        .timeout_connect(Some(PATIENCE))
        .timeout_per_read(Some(PATIENCE))
        .timeout_per_write(Some(PATIENCE));
    let [partial, version] = ["part", "version"].map(|ending| path.with_added_extension(ending));
    let agent = settings.build().into();
    let transfer = Transfer { agent, address, partial, version, busy_for: Cell::default() };
    let (mut furthest, mut fruitless) = (transfer.held(), 0);
    while let Err(error) = transfer.attempt(watch) {
        fruitless = if transfer.held() > furthest { 0 } else { fruitless + 1 };
        furthest = furthest.max(transfer.held());
        let busy_for = transfer.busy_for.take();
        let wait = (FIRST_WAIT * ((1 << fruitless) / 2)).max(busy_for.unwrap_or_default());
        let is_hopeless = fruitless >= busy_for.map_or(ATTEMPTS, |_| ATTEMPTS_WHILE_BUSY);
        if is_hopeless || wait > LONGEST_WAIT || !matches!(error, FormatError::Download { .. }) {
            return Err(error);
        }
        if busy_for.is_some() {
            let subject = &format!("the server, which is busy, for {:.1} s", wait.as_secs_f64());
            watch(Progress { action: "waiting for", subject, done: 0, total: None });
        }
        thread::sleep(wait);
    }
    let _ = fs::remove_file(&transfer.version);
    fs::rename(&transfer.partial, path).map_err(FormatError::io(path))
}
