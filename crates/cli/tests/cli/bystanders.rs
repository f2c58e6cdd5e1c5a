//! Random commands, with random outputs and faults, among files that none of them may change.

use std::os::unix::fs::symlink;
use std::process::Stdio;
use std::time::Duration;
use std::{fs, thread};

use libtest_mimic::Trial;
use nhop_graph::{Dataset, Key};
use rustix::process::Signal;

use crate::support::{SMALL_TABLES, Sandbox, signal, small_tables, trials};

pub fn trials() -> Vec<Trial> {
    trials![no_command_changes_a_bystander]
}

/// Every command reads the tables or what was made of them. The others are plainly of no kind that one writes, or are
/// never named.
const BYSTANDERS: [(&str, &[u8]); 9] = [
    ("photo.csv", b"\x89PNG\r\n\x1a\n\0\0"),
    ("thesis.txt", b"%PDF-1.7"),
    ("pair.ids.csv", b"id,name\n1,ada\n"),
    ("plan.txt.checkpoint", b"buy milk"),
    ("data/notes.txt", b"mine"),
    ("data/mine.npy", b"\x93NUMPY"),
    ("run/notes.txt", b"mine"),
    ("project/dataset.json", br#"{"title": "survey"}"#),
    ("project/run.json", br#"{"format": "other"}"#),
];
const FOLDERS: [&str; 9] =
    ["data", "run", "to-data", "to-run", "project", ".", "data/inner", "edges.csv", "new/deep"];
const FILES: [&str; 16] = [
    "out.csv",
    "out.npy",
    "plan.txt",
    "pair.npy",
    "photo.csv",
    "thesis.txt",
    "edges.csv",
    "nodes.csv",
    "to-nodes.csv",
    "data/features.npy",
    "to-data/labels.npy",
    "run/checkpoint.safetensors",
    "run/config.toml",
    "run/out.csv",
    "run",
    "absent/out.csv",
];

fn populated() -> Sandbox {
    let sandbox = small_tables();
    sandbox.run(&format!("import {SMALL_TABLES} --out data"), 0);
    sandbox.run(&format!("train {SMALL_TABLES} --epochs 1 --hidden 8 --out run"), 0);
    fs::create_dir(sandbox.path("project")).unwrap();
    for name in ["data", "run", "nodes.csv"] {
        symlink(name, sandbox.path(format!("to-{name}"))).unwrap();
    }
    BYSTANDERS.into_iter().fold(sandbox, |sandbox, (name, bytes)| sandbox.file(name, bytes))
}

fn command(key: Key) -> String {
    let pick =
        |at, options: &[&'static str]| options[key.at(at).below(options.len() as u64) as usize];
    let (file, folder, force) =
        (pick(0, &FILES), pick(1, &FOLDERS), pick(2, &["--force", "--force", ""]));
    match key.at(3).below(8) {
        0 | 1 => format!("import {SMALL_TABLES} --out {folder} {force}"),
        2 | 3 => {
            let how = pick(4, &["--epochs 2", "--epochs 300", "--lr 1e30 --batch-size 4"]);
            format!("train {SMALL_TABLES} --hidden 8 {how} --out {folder} {force}")
        }
        4 => format!("predict run --out {file}"),
        5 => format!("embed {SMALL_TABLES} --walks 2 --no-score --out {file} {force}"),
        6 => format!("report run --out {file}"),
        _ => format!("export run --out {file}"),
    }
}

fn no_command_changes_a_bystander() {
    let sandbox = populated();
    let is_bystander = |name: &str| {
        BYSTANDERS.iter().any(|bystander| bystander.0 == name)
            || name.starts_with("to-")
            || ["edges.csv", "nodes.csv"].contains(&name)
    };
    let mut bystanders = sandbox.contents();
    bystanders.retain(|name, _| is_bystander(name.to_str().unwrap()));
    let (mut endings, mut was_killed) = ([0; 3], false);
    for key in (0..70).map(Key::new) {
        let (arguments, fault) = (command(key), key.at(10).below(8));
        let mut nhop = match fault {
            0 | 1 => sandbox.command_on_a_small_disk(key.at(11).below(8), &arguments),
            _ => sandbox.command(&arguments),
        };
        let child = nhop.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        if let Some(&how) =
            [Signal::INT, Signal::TERM, Signal::KILL].get((fault as usize).wrapping_sub(2))
        {
            thread::sleep(Duration::from_millis(200 + key.at(11).below(700)));
            signal(child.id(), how);
        }
        let output = child.wait_with_output().unwrap();
        let about = format!(
            "nhop {arguments} (fault {fault})\n{}",
            String::from_utf8_lossy(&output.stderr)
        );
        endings[output.status.code().map_or(1, |status| status as usize)] += 1;

        let contents = sandbox.contents();
        for (name, bytes) in &bystanders {
            assert_eq!(contents.get(name), Some(bytes), "{} after {about}", name.display());
        }
        Dataset::open(sandbox.path("data")).and_then(|data| data.verify()).expect(&about);
        assert!(nhop_train::Run::is_at(&sandbox.path("run")), "{about}");
        was_killed |=
            fault == 4 && contents.keys().any(|name| name.to_string_lossy().contains(".nhop-"));
        assert!(
            was_killed || contents.keys().all(|name| !name.to_string_lossy().contains(".nhop-")),
            "{about}"
        );
    }
    assert!(endings.iter().all(|&count| count >= 5), "{endings:?}");
    sandbox.run("predict run --out last.csv", 0);
}
