//! Data sets by name, from a server on the loopback interface.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::time::Instant;
use std::{fs, thread};

use libtest_mimic::Trial;

use crate::support::{Sandbox, trials};

pub fn trials() -> Vec<Trial> {
    trials![
        a_download_continues_where_it_broke_off,
        a_changed_or_damaged_file_is_fetched_anew,
        a_busy_server_is_left_alone_as_it_asks,
        a_companys_authority_is_trusted
    ]
}

fn cora() -> Vec<u8> {
    let mut tar = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), Default::default()));
    for (name, text) in
        [("cora/cora.content", "1\t0\tA\n2\t1\tB\n3\t1\tB\n"), ("cora/cora.cites", "1\t2\n")]
    {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        tar.append_data(&mut header, name, text.as_bytes()).unwrap();
    }
    tar.into_inner().unwrap().finish().unwrap()
}

/// One answer: the file, its tag, and how many bytes to send before hanging up. An empty file is a 404.
type Answer = (Vec<u8>, &'static str, usize);

/// A sandbox whose mirror gives `answers` in turn, and the path and range of each request.
fn serve(answers: Vec<Answer>) -> (Sandbox, Receiver<String>) {
    let (listener, (log, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), channel());
    let sandbox = Sandbox::new()
        .env("NHOP_DATA", "cache")
        .env("NHOP_MIRROR", format!("http://{}/", listener.local_addr().unwrap()));
    thread::spawn(move || {
        for (file, tag, sent) in answers {
            let mut stream = listener.accept().unwrap().0;
            let lines = Vec::from_iter(
                BufReader::new(&stream)
                    .lines()
                    .map(Result::unwrap)
                    .take_while(|line| !line.is_empty()),
            );
            let header = |name: &str| {
                lines
                    .iter()
                    .find_map(|line| line.to_lowercase().strip_prefix(name).map(String::from))
            };
            let asked = header("range: bytes=")
                .map_or(0, |range| range.trim_end_matches('-').parse().unwrap());
            log.send(format!("{} {asked}", lines[0].split(' ').nth(1).unwrap())).unwrap();
            let from = if header("if-range: ") == Some(format!("\"{tag}\"")) { asked } else { 0 };
            let status = match (file.len(), from) {
                (0, _) => "404 Not Found".into(),
                (_, 0) => "200 OK".into(),
                (all, _) => {
                    format!("206 Partial Content\r\nContent-Range: bytes {from}-{}/{all}", all - 1)
                }
            };
            let rest = &file[from..];
            write!(stream, "HTTP/1.1 {status}\r\nConnection: close\r\nETag: \"{tag}\"\r\nContent-Length: {}\r\n\r\n", rest.len()).unwrap();
            stream.write_all(&rest[..sent.min(rest.len())]).unwrap();
        }
    });
    (sandbox, requests)
}

fn a_download_continues_where_it_broke_off() {
    let (sandbox, requests) =
        serve([30, 40, 0, 0, 0, usize::MAX].map(|sent| (cora(), "a", sent)).into());
    sandbox.refuses("import cora --out data", 1, "run the command again to continue");
    assert!(!sandbox.path("data").exists() && !sandbox.path("cache/cora").exists());
    let (report, told) = sandbox.run("import Cora --out data", 0);
    assert!(
        report.starts_with("3 nodes, 2 edges, 1 features, 2 classes")
            && told.contains("continuing after 70 B"),
        "{told}"
    );
    sandbox.run("train --dataset cora --epochs 1", 0);
    assert!(requests.iter().eq([0, 30, 70, 70, 70, 70].map(|from| format!("/cora.tgz {from}"))));
    sandbox.refuses("info corra", 1, "nor one of the names cora, reddit, ogbn-arxiv");
}

fn a_changed_or_damaged_file_is_fetched_anew() {
    let mut answers = vec![(Vec::new(), "", 0); 3];
    answers.extend([(vec![7; 99], "a", 99), (vec![7; 99], "b", 50), (cora(), "c", usize::MAX)]);
    let (sandbox, _requests) = serve(answers);
    sandbox.refuses("info ogbn-papers100M", 1, "papers100M-bin.zip: the server answers 404");
    sandbox.refuses("info cora", 1, "not a whole archive");
    assert_eq!(sandbox.json("info cora")["nodes"], 3);
    assert!(fs::exists(sandbox.path("cache/cora/cora/cora.cites")).unwrap());
}

/// Reads a request from `stream`, and answers it with `status` and `body`.
fn answer(mut stream: impl Read + Write, status: &str, body: &[u8]) {
    BufReader::new(&mut stream).lines().map_while(Result::ok).find(String::is_empty);
    let head =
        format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len());
    let _ = stream.write_all(&[head.as_bytes(), body].concat()).and_then(|()| stream.flush());
}

fn a_busy_server_is_left_alone_as_it_asks() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mirror = format!("http://{}", listener.local_addr().unwrap());
    let server = thread::spawn(move || {
        let first = listener.accept().unwrap().0;
        let start = Instant::now();
        answer(first, "429 Too Many Requests\r\nRetry-After: 2", b"");
        answer(listener.accept().unwrap().0, "200 OK", &cora());
        start.elapsed()
    });
    assert_eq!(
        Sandbox::new().env("NHOP_DATA", "cache").env("NHOP_MIRROR", mirror).json("info cora")["nodes"],
        3
    );
    assert!(server.join().unwrap().as_secs() >= 2);
}

fn a_companys_authority_is_trusted() {
    let certified = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    #[allow(deprecated, reason = "it is the provider that the client uses")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let settings = rustls::ServerConfig::builder_with_provider(provider);
    let settings = settings.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(certified.signing_key.serialize_der());
    let settings = Arc::new(
        settings.with_single_cert(vec![certified.cert.der().clone()], key.into()).unwrap(),
    );
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mirror = format!("https://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for stream in listener.incoming() {
            let connection = rustls::ServerConnection::new(Arc::clone(&settings)).unwrap();
            answer(rustls::StreamOwned::new(connection, stream.unwrap()), "200 OK", &cora());
        }
    });
    let sandbox = Sandbox::new()
        .env("NHOP_DATA", "cache")
        .env("NHOP_MIRROR", mirror)
        .file("ca.pem", certified.cert.pem());
    sandbox.refuses("info cora", 1, "name its certificate in SSL_CERT_FILE");
    assert_eq!(sandbox.env("SSL_CERT_FILE", "ca.pem").json("info cora")["nodes"], 3);
}
