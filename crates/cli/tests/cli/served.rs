//! A running `nhop serve`, and holding its answers to those of `nhop predict`.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, mpsc};
use std::time::Duration;
use std::{fs, thread};

use serde_json::{Map, Value, json};
use ureq::Agent;

use crate::support::Sandbox;

pub struct Served {
    pub process: Child,
    /// `HOST:PORT`.
    pub address: String,
    lines: Mutex<mpsc::Receiver<String>>,
    agent: Agent,
}

impl Served {
    #[track_caller]
    pub fn start(sandbox: &Sandbox, flags: &str) -> Self {
        Self::of(sandbox.command(&format!("serve {flags} --listen 127.0.0.1:0")))
    }

    #[track_caller]
    pub fn of(mut command: Command) -> Self {
        let (mut process, (sender, lines)) =
            (command.stderr(Stdio::piped()).spawn().unwrap(), mpsc::channel());
        let stderr = BufReader::new(process.stderr.take().unwrap());
        thread::spawn(move || {
            stderr.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        let agent = Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .max_idle_age(Duration::from_secs(1));
        let mut served = Self {
            process,
            address: String::new(),
            lines: lines.into(),
            agent: agent.build().into(),
        };
        served.address = served.wait_for("listening on http://").rsplit('/').next().unwrap().into();
        served
    }

    /// The next line of its log that has `text`.
    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        let (lines, mut passed) = (self.lines.lock().unwrap(), String::new());
        loop {
            match lines.recv_timeout(Duration::from_secs(120)) {
                Ok(line) if line.contains(text) => return line,
                Ok(line) => passed += &(line + "\n"),
                Err(_) => panic!("the server never said `{text}`:\n{passed}"),
            }
        }
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        let mut response = self.agent.get(format!("http://{}{path}", self.address)).call().unwrap();
        (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
    }

    pub fn post(&self, path: &str, body: impl ToString) -> (u16, Value) {
        let mut response = self
            .agent
            .post(format!("http://{}{path}", self.address))
            .send(body.to_string())
            .unwrap();
        let text = response.body_mut().read_to_string().unwrap();
        (response.status().as_u16(), serde_json::from_str(&text).unwrap())
    }

    #[track_caller]
    pub fn predict(&self, request: &Value) -> Vec<Value> {
        let (status, answer) = self.post("/predict", request);
        assert_eq!(status, 200, "{request}\n{answer}");
        answer["predictions"].as_array().unwrap().clone()
    }

    #[track_caller]
    pub fn refuses(&self, request: impl ToString, status: u16, cause: &str) {
        let (found, answer) = self.post("/predict", request);
        assert!(
            found == status && answer["error"].as_str().unwrap().contains(cause),
            "{found} {answer}"
        );
    }

    /// The value of the line of `/metrics` that starts with `name`.
    pub fn metric(&self, name: &str) -> f64 {
        let text = self.get("/metrics").1;
        text.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap_or(0.0)
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// The rows of a CSV text without quotes, as objects. What reads as a number is one, and a blank is null.
pub fn objects(table: &str) -> Vec<Value> {
    let mut lines = table.lines().map(|line| line.split(','));
    let header = Vec::from_iter(lines.next().unwrap());
    let value = |cell: &str| {
        if cell.is_empty() {
            Value::Null
        } else {
            serde_json::from_str(cell).unwrap_or(json!(cell))
        }
    };
    lines
        .map(|cells| {
            Value::from(Map::from_iter(
                header.iter().map(|name| name.to_string()).zip(cells.map(value)),
            ))
        })
        .collect()
}

/// Writes `file` with the rows of the table `new` as `to`. If they are `keyed`, they replace those with their first cell.
pub fn amend(sandbox: &Sandbox, [file, to]: [&str; 2], new: &str, keyed: bool) {
    let (old, key) = (fs::read_to_string(sandbox.path(file)).unwrap(), |line: &str| {
        line.split(',').next().map(String::from)
    });
    let (mut lines, mut added) = (Vec::from_iter(old.lines()), Vec::new());
    for row in new.lines().skip(1) {
        match lines.iter_mut().find(|line| keyed && key(line) == key(row)) {
            Some(line) => *line = row,
            None => added.push(row),
        }
    }
    fs::write(sandbox.path(to), [lines, added].concat().join("\n") + "\n").unwrap();
}

/// What `nhop predict run` writes with `flags`.
#[track_caller]
pub fn predicted(sandbox: &Sandbox, flags: &str) -> Vec<Value> {
    sandbox.run(&format!("predict run {flags} --out oracle.csv"), 0);
    objects(&fs::read_to_string(sandbox.path("oracle.csv")).unwrap())
}

/// Checks that `found` has every cell of `expected`, and its numbers to 1e-5.
#[track_caller]
pub fn assert_same_rows(found: &[Value], expected: &[Value], case: &str) {
    assert!(
        found.len() == expected.len() && !found.is_empty(),
        "{case}: {found:?} is not {expected:?}"
    );
    let text = |cell: &Value| cell.as_str().map_or(cell.to_string(), String::from);
    for (found, expected) in found.iter().zip(expected) {
        for (key, cell) in expected.as_object().unwrap() {
            let is_close = |(a, b): (f64, f64)| (a - b).abs() <= 1e-5 * b.abs().max(1.0);
            let is_same = text(&found[key]) == text(cell)
                || found[key].as_f64().zip(cell.as_f64()).is_some_and(is_close);
            assert!(is_same, "{case}: {key} of {found} is not that of {expected}");
        }
    }
}
