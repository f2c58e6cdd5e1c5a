//! `nhop serve` as a server: its limits, its token, its signals, and what it says of itself.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::symlink;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use std::{env, fs, thread};

use libtest_mimic::Trial;
use nhop_graph::Communities;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::served::{Served, assert_same_rows};
use crate::support::{SMALL_TABLES, Sandbox, about, draw, signal, small_tables, trials};

pub fn trials() -> Vec<Trial> {
    let soak = Trial::test(
        "a_hundred_thousand_requests_get_no_wrong_answer_and_leave_memory_flat",
        || {
            let [early, late] = under_load(100_000, 64, 20);
            eprintln!("resident: {early} KiB after a quarter, {late} KiB at the end");
            assert!(late < early + early / 10, "{early} KiB grew to {late}");
            Ok(())
        },
    );
    let others = trials![
        bad_requests_are_told_their_cause,
        a_client_past_a_limit_is_refused_and_others_are_served,
        requests_that_cannot_wait_are_refused,
        another_address_needs_a_token_or_a_flag,
        it_tells_of_its_health_its_work_and_its_interface,
        a_reload_drops_no_request_and_a_bad_run_is_not_taken,
        the_end_waits_for_a_request_under_way,
    ];
    others
        .into_iter()
        .chain([soak.with_ignored_flag(env::var_os("NHOP_TEST_SLOW").is_none())])
        .collect()
}

fn trained() -> Sandbox {
    let sandbox = small_tables();
    sandbox.run(&format!("train {SMALL_TABLES} --hidden 8 --fanouts 3,3 --epochs 2 --out run"), 0);
    sandbox
}

/// A connection on which `sent` has been written.
fn open(server: &Served, sent: impl AsRef<[u8]>) -> TcpStream {
    let mut stream = TcpStream::connect(&server.address).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream.write_all(sent.as_ref()).unwrap();
    stream
}

/// All that the server sends before it closes.
fn rest(mut stream: TcpStream) -> String {
    let mut text = String::new();
    stream.read_to_string(&mut text).map(|_| text).unwrap()
}

#[track_caller]
fn assert_ends(stream: TcpStream, status: u16, cause: &str) {
    let text = rest(stream);
    let body: Value = serde_json::from_str(text.split_once("\r\n\r\n").unwrap().1).unwrap();
    assert!(
        text.starts_with(&format!("HTTP/1.1 {status}")) && body.to_string().contains(cause),
        "{text}"
    );
}

fn head(path: &str, bytes: usize, further: &str) -> String {
    format!(
        "POST {path} HTTP/1.1\r\nhost: nhop\r\nconnection: close\r\ncontent-length: {bytes}\r\n{further}\r\n"
    )
}

const ASK: &str = r#"{"ids": ["n1"]}"#;

/// Requests that are wrong, with their status and a part of their message.
fn malformed() -> Vec<(String, u16, &'static str)> {
    let with = |key: &str, rows: Value| json!({ "ids": ["n1"], key: rows }).to_string();
    vec![
        ("".into(), 400, "not JSON"),
        (r#"{"ids": ["n1""#.into(), 400, "not JSON"),
        ("[".repeat(5000), 400, "not JSON"),
        ("[1]".into(), 422, "must be an object"),
        ("{}".into(), 422, "must be asked with `ids`"),
        (r#"{"ids": "n1"}"#.into(), 422, "`ids` must be a list"),
        (r#"{"ids": [null]}"#.into(), 422, "an id is text or a number"),
        (r#"{"ids": ["../run"]}"#.into(), 422, "no node has the id `../run`"),
        (with("data", json!("/")), 422, "no key `data`"),
        (with("top_k", json!(3)), 422, "run on links"),
        (with("nodes", json!(["nodes.csv"])), 422, "nodes:1: is no object"),
        (with("nodes", json!([{ "age": 3 }])), 422, "has no id"),
        (with("nodes", json!([{ "id": "x", "agee": 3 }])), 422, "has no `age`"),
        (
            with("nodes", json!([{ "id": "x", "age": 3 }, { "id": "y", "age": "old" }])),
            422,
            "nodes:2: column 2 (age) holds `old`",
        ),
        (
            with("nodes", json!([{ "id": "x", "age": 3 }, { "id": "x", "age": 4 }])),
            422,
            "repeats the id",
        ),
        (with("edges", json!([{ "src": "n1" }])), 422, "give `src` and `dst`"),
        (with("edges", json!([{ "src": "n1", "dst": null }])), 422, "must be an id"),
    ]
}

fn bad_requests_are_told_their_cause() {
    let sandbox = trained();
    let server = Served::start(&sandbox, "run");
    malformed().into_iter().for_each(|(body, status, cause)| server.refuses(body, status, cause));
    assert_eq!((server.get("/predict").0, server.get("/run/run.json").0), (405, 404));
    assert!(rest(open(&server, "\x16\x03\x01 hello\r\n\r\n")).starts_with("HTTP/1.1 400"));
    assert_eq!(server.post("/predict", r#"{"ids": []}"#), (200, json!({ "predictions": [] })));
    let (_, answer) =
        server.post("/predict", json!({ "ids": ["x"], "edges": [{ "DST": "x", "Src": "n1" }] }));
    assert!(answer["warnings"][0].as_str().unwrap().contains("features are zeros"), "{answer}");
    sandbox.refuses(
        &format!("serve run --listen {}", server.address),
        1,
        "choose another HOST:PORT",
    );
    sandbox.refuses("serve nodes.csv --listen 127.0.0.1:0", 1, "nodes.csv");
}

fn a_client_past_a_limit_is_refused_and_others_are_served() {
    let sandbox = trained();
    let server = Served::start(
        &sandbox,
        "run --max-body 2000 --max-ids 3 --max-edges 40 --client-timeout 1",
    );
    assert_ends(open(&server, head("/predict", 1 << 40, "")), 413, "limit of 2000 bytes");
    assert_ends(
        open(&server, head("/predict", 1 << 22, "") + &" ".repeat(1 << 22)),
        413,
        "limit of 2000 bytes",
    );
    let chunked = format!(
        "POST /predict HTTP/1.1\r\nhost: nhop\r\ntransfer-encoding: chunked\r\n\r\n1000\r\n{}\r\n",
        " ".repeat(4096)
    );
    assert_ends(open(&server, chunked), 413, "limit of 2000 bytes");
    server.refuses(json!({ "ids": ["n1", "n2", "n3", "n4"] }), 422, "limit of 3");
    let edges = |count| {
        Value::from_iter((0..count).map(|at| json!({ "src": "n1", "dst": format!("n{at}") })))
    };
    server.refuses(json!({ "ids": ["n1"], "edges": edges(49) }), 422, "limit of 48");
    server.refuses(json!({ "ids": ["n1"], "edges": edges(45) }), 422, "limit of 40 edges");

    let [slow_head, slow_body, idle] =
        ["POST /predict HTTP/1.1\r\nho".into(), head("/predict", 15, "") + "{", String::new()]
            .map(|sent| open(&server, sent));
    assert_eq!(server.post("/predict", ASK).0, 200);
    assert_ends(slow_head, 408, "head took longer");
    assert_ends(slow_body, 408, "body took longer");
    assert_eq!(rest(idle), "");

    let server = Served::start(&sandbox, "run --max-connections 2");
    let held = [(); 2].map(|()| open(&server, head("/predict", ASK.len(), "")));
    assert_ends(
        open(&server, head("/predict", ASK.len(), "") + ASK),
        503,
        "limit of 2 open connections",
    );
    for mut stream in held {
        stream.write_all(ASK.as_bytes()).unwrap();
        assert_ends(stream, 200, "n1");
    }
}

fn requests_that_cannot_wait_are_refused() {
    let sandbox = Sandbox::with(&Communities::new(3000).features(20).generate(1).unwrap());
    sandbox.run("train data --fanouts 2,2,2 --hidden 256 --epochs 1 --out run", 0);
    let server = Served::start(&sandbox, "run --max-waiting 1 --queue-timeout 1 --threads 1");
    let send = |path, body: String| open(&server, head(path, body.len(), "") + &body);
    let until = |name, value| assert!((0..100_000).any(|_| server.metric(name) == value));
    // It keeps the model busy for far longer than this test lasts.
    let _long = send("/explain", json!({ "ids": Vec::from_iter(0..16) }).to_string());
    until("nhop_batch_size_count", 1.0);
    let waiting = send("/predict", json!({ "ids": [1] }).to_string());
    until("nhop_waiting_requests", 1.0);
    server.refuses(json!({ "ids": [1] }), 503, "limit of 1 waiting requests");
    assert_ends(waiting, 503, "busy for longer than the limit");
    assert_eq!((server.get("/health").0, server.metric("nhop_waiting_requests")), (200, 0.0));
}

fn another_address_needs_a_token_or_a_flag() {
    let sandbox = trained();
    sandbox.refuses("serve run --listen 0.0.0.0:0", 2, "set NHOP_TOKEN");
    let sandbox = sandbox.env("NHOP_TOKEN", "open-sesame");
    sandbox.refuses("serve run --listen 127.0.0.1:0 --no-token", 2, "contradicts NHOP_TOKEN");
    let server = Served::start(&sandbox, "run");
    for (given, status) in
        [("", 401), ("Bearer open", 401), ("Basic open-sesame", 401), ("bearer open-sesame", 200)]
    {
        let request = head("/predict", ASK.len(), &format!("authorization: {given}\r\n")) + ASK;
        assert_ends(
            open(&server, request),
            status,
            if status == 200 { "predictions" } else { "token" },
        );
    }
    assert_eq!(
        ["/health", "/metrics", "/openapi.json"].map(|path| server.get(path).0),
        [200, 401, 401]
    );
}

fn it_tells_of_its_health_its_work_and_its_interface() {
    let sandbox = trained();
    let server = Served::start(&sandbox, "run");
    let [health, described] = ["/health", "/openapi.json"]
        .map(|path| serde_json::from_str::<Value>(&server.get(path).1).unwrap());
    assert_eq!(
        [&health["status"], &health["task"], &health["nodes"]],
        [&json!("ok"), &json!("node"), &json!(60)]
    );
    assert_eq!(described["info"]["version"], env!("CARGO_PKG_VERSION"));
    for (path, methods) in described["paths"].as_object().unwrap() {
        assert_eq!(
            if methods.get("post").is_some() {
                server.post(path, ASK).0
            } else {
                server.get(path).0
            },
            200,
            "{path}"
        );
    }
    let (schemas, explained) =
        (&described["components"]["schemas"], server.post("/explain", ASK).1);
    let is_described = |key: &String| {
        schemas["Prediction"]["properties"]
            .get(key)
            .or(schemas["Explanation"]["allOf"][1]["properties"].get(key))
            .is_some()
    };
    assert!(
        explained["explanations"][0]
            .as_object()
            .unwrap()
            .keys()
            .all(|key| is_described(key) || key.starts_with("probability_"))
    );
    server.refuses("{", 400, "JSON");
    let count = |status| {
        server.metric(&format!("nhop_requests_total{{route=\"/predict\",status=\"{status}\"}}"))
    };
    assert_eq!(
        [count(200), count(400), server.metric("nhop_request_seconds_count{route=\"/predict\"}")],
        [1.0, 1.0, 2.0]
    );
}

/// Has `clients` send so many `requests`, a tenth of them malformed, while two runs take turns at so many `reloads`.
/// Each answer must be that of one of the runs. Returns the server's resident KiB after a quarter of those, and after all.
fn under_load(requests: usize, clients: usize, reloads: usize) -> [u64; 2] {
    let sandbox = trained();
    sandbox.run(
        &format!("train {SMALL_TABLES} --hidden 8 --fanouts 3,3 --epochs 2 --seed 1 --out next"),
        0,
    );
    let ask = |at: u64| {
        let edges = (0..at % 11)
            .map(|edge| json!({ "src": "new", "dst": format!("n{}", draw(at, edge, 60)) }));
        json!({ "ids": ["new", format!("n{at}")], "nodes": [{ "id": "new", "age": at }], "edges": Value::from_iter(edges) })
    };
    let (asked, malformed) = (Vec::from_iter((0..60).map(ask)), malformed());
    let expected = ["run", "next"].map(|run| {
        let server = Served::start(&sandbox, run);
        Vec::from_iter(asked.iter().map(|request| server.predict(request)))
    });
    let point_at = |run: &str| {
        symlink(run, sandbox.path("link"))
            .and_then(|()| fs::rename(sandbox.path("link"), sandbox.path("live")))
            .unwrap()
    };
    point_at("run");
    let (server, sent, is_done) =
        (Served::start(&sandbox, "live"), AtomicUsize::new(0), AtomicBool::new(false));
    let client = || {
        while !is_done.load(Relaxed) {
            let number = sent.fetch_add(1, Relaxed);
            if number % 10 == 9 {
                let (body, status, cause) = &malformed[number / 10 % malformed.len()];
                server.refuses(body, *status, cause);
                continue;
            }
            let (at, chance) =
                (number % 60, |rows: &[Value]| rows[0]["probability_odd"].as_f64().unwrap());
            let found = server.predict(&asked[at]);
            let [first, second] =
                expected.each_ref().map(|all| (chance(&all[at]) - chance(&found)).abs());
            assert_same_rows(&found, &expected[usize::from(second < first)][at], "under load");
        }
    };
    let mut resident = Vec::new();
    thread::scope(|scope| {
        let clients = Vec::from_iter((0..clients).map(|_| scope.spawn(client)));
        let reload = |turn: usize| {
            while sent.load(Relaxed) < requests * turn / reloads
                && !clients.iter().any(|client| client.is_finished())
            {
                thread::sleep(Duration::from_millis(5));
            }
            let status = about(server.process.id(), "status");
            resident.push(
                status
                    .split("VmRSS:")
                    .nth(1)
                    .unwrap()
                    .split_whitespace()
                    .next()
                    .unwrap()
                    .parse()
                    .unwrap(),
            );
            point_at(["run", "next"][turn % 2]);
            signal(server.process.id(), Signal::HUP);
            server.wait_for(&format!("generation {} now answers", turn + 1));
            assert_same_rows(&server.predict(&asked[5]), &expected[turn % 2][5], "after a reload");
        };
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            (1..=reloads).for_each(reload)
        }));
        is_done.store(true, Relaxed);
        outcome.unwrap();
    });

    fs::write(sandbox.path("next/checkpoint.safetensors"), "cut short").unwrap();
    point_at("next");
    signal(server.process.id(), Signal::HUP);
    assert!(server.wait_for("the old model goes on").contains("checkpoint"));
    assert_same_rows(&server.predict(&asked[5]), &expected[reloads % 2][5], "after a bad run");
    assert_eq!(server.metric("nhop_reloads_total{outcome=\"failed\"}"), 1.0);
    [resident[reloads / 4], resident[reloads - 1]]
}

fn a_reload_drops_no_request_and_a_bad_run_is_not_taken() {
    under_load(2000, 8, 3);
}

fn the_end_waits_for_a_request_under_way() {
    let sandbox = trained();
    let mut server = Served::start(&sandbox, "run");
    let mut stream = open(&server, head("/predict", ASK.len(), "expect: 100-continue\r\n"));
    let mut interim = [0; "HTTP/1.1 100 Continue\r\n\r\n".len()];
    stream.read_exact(&mut interim).unwrap();
    signal(server.process.id(), Signal::TERM);
    server.wait_for("stopping");
    stream.write_all(ASK.as_bytes()).unwrap();
    assert_ends(stream, 200, "predictions");
    assert_eq!(server.process.wait().unwrap().code(), Some(0));
}
