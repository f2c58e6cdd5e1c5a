//! What `--out` and `--force` replace, and what damage does.

use std::fs;
use std::os::unix::fs::{FileExt, symlink};
use std::process::Stdio;

use libtest_mimic::Trial;
use nhop_graph::Communities;
use rustix::process::Signal;

use crate::support::{SMALL_TABLES, Sandbox, signal, small_tables, table, trials};

pub fn trials() -> Vec<Trial> {
    trials![
        force_replaces_only_a_data_sets_own_files,
        a_run_stays_until_its_successor_has_a_checkpoint,
        an_input_is_protected_under_any_name,
        a_file_is_replaced_only_by_its_own_kind,
        a_matrix_and_its_ids_change_together,
        a_signal_leaves_no_partial_file,
        damage_is_named_and_never_computed_with,
    ]
}

fn force_replaces_only_a_data_sets_own_files() {
    let sandbox = small_tables();
    fs::create_dir(sandbox.path("real")).unwrap();
    symlink("real", sandbox.path("data")).unwrap();
    sandbox.run(&format!("import {SMALL_TABLES} --out data"), 0);
    let sandbox =
        sandbox.file("real/weights.npy", "mine").file("weighted.csv", "src,dst,w\na,b,1\n");
    sandbox.refuses(
        "import --edges weighted.csv --weight w --out data --force",
        1,
        "weights.npy: is not part of the old data set",
    );
    assert_eq!(sandbox.json("info data")["nodes"], 60);
    sandbox.run("import --edges weighted.csv --out data --force", 0);
    assert!(sandbox.path("data").is_symlink() && !sandbox.path("real/features.npy").exists());
    assert_eq!(
        (
            sandbox.json("info real")["nodes"].as_u64(),
            fs::read(sandbox.path("real/weights.npy")).unwrap()
        ),
        (Some(2), b"mine".into())
    );

    fs::create_dir(sandbox.path("here")).unwrap();
    let mut inside = sandbox.command("import --edges ../edges.csv --out .");
    assert!(inside.current_dir(sandbox.path("here")).output().unwrap().status.success());
    assert_eq!(sandbox.json("info here")["edges"], 150);
}

fn a_run_stays_until_its_successor_has_a_checkpoint() {
    let sandbox = small_tables();
    sandbox.run(&format!("train {SMALL_TABLES} --epochs 2 --out run"), 0);
    let before = sandbox.contents();
    for out in ["run --force", "new/deep"] {
        sandbox.refuses(
            &format!("train {SMALL_TABLES} --lr 1e30 --batch-size 4 --out {out}"),
            1,
            "not finite in epoch 1",
        );
    }
    for how in ["--resume --epochs 3", &format!("--force {SMALL_TABLES}")] {
        let output =
            sandbox.command_on_a_small_disk(4, &format!("train --out run {how}")).output().unwrap();
        assert!(
            String::from_utf8_lossy(&output.stderr)
                .contains("checkpoint.safetensors: File too large")
        );
    }
    assert_eq!(sandbox.contents(), before);
}

fn an_input_is_protected_under_any_name() {
    let sandbox = small_tables();
    fs::create_dir(sandbox.path("tables")).unwrap();
    for name in ["tables/edges.csv", "g.ids.csv"] {
        fs::copy(sandbox.path("edges.csv"), sandbox.path(name)).unwrap();
    }
    fs::hard_link(sandbox.path("nodes.csv"), sandbox.path("twin.csv")).unwrap();
    sandbox.run("train --edges user:knows:user=edges.csv --nodes user=nodes.csv --label kind --epochs 1 --out run", 0);
    for command in [
        "embed tables --out tables/edges.csv",
        "embed g.ids.csv --out g.npy",
        "predict run --out twin.csv",
    ] {
        sandbox.refuses(command, 2, "is also an input");
    }
    fs::write(sandbox.path("mine.ids.csv"), "id\nann\n").unwrap();
    sandbox.refuses("embed edges.csv --out mine.npy", 2, "mine.ids.csv, which lists other ids");
    for _ in 0..2 {
        sandbox.run("embed tables --walks 1 --out tables/vectors.txt", 0);
    }
}

fn a_file_is_replaced_only_by_its_own_kind() {
    let sandbox = small_tables().file("old.npy", "stale").file("notes.md", "mine");
    sandbox.run(&format!("import {SMALL_TABLES} --out data"), 0);
    sandbox.run("train data --epochs 1 --out run", 0);
    fs::copy(sandbox.path("run/checkpoint.safetensors"), sandbox.path("copy.safetensors")).unwrap();
    symlink("elsewhere.csv", sandbox.path("link.csv")).unwrap();
    for (command, why) in [
        ("report run --out nodes.csv", "holds text"),
        ("export run --out notes.md", "holds text"),
        ("export run --out copy.safetensors", "holds a checkpoint"),
        ("export run --out run/checkpoint.safetensors", "belongs to the run"),
        ("embed edges.csv --out data/features.npy", "belongs to the data set"),
        ("report run --out /dev/null", "is not a plain file"),
    ] {
        sandbox.refuses(command, 2, why);
    }
    let told = sandbox.run("embed edges.csv --out nodes.csv/v.txt", 1).1;
    assert!(told.contains("Not a directory") && !told.contains("data:"), "{told}");
    sandbox.refuses("embed edges.csv --out /proc/v.txt", 1, "/proc/v.txt: cannot be written");
    for command in [
        "report run --out page",
        "report run --out page",
        "embed data --walks 1 --out old.npy",
        "predict run --out link.csv",
    ] {
        sandbox.run(command, 0);
    }
    assert!(sandbox.path("link.csv").is_symlink() && sandbox.path("elsewhere.csv").is_file());
}

fn a_matrix_and_its_ids_change_together() {
    let sandbox =
        small_tables().file("later.csv", table("src,dst", 60, |at| format!("n{},n0", 59 - at)));
    sandbox.run("embed edges.csv --walks 1 --dim 4 --out v.npy", 0);
    let before = sandbox.contents();
    let output = sandbox
        .command_on_a_small_disk(8, "embed later.csv --walks 1 --out v.npy")
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("v.npy: File too large"));
    sandbox.refuses("embed later.csv --out v.safetensors", 2, "lists the rows of v.npy");
    assert_eq!(sandbox.contents(), before);
}

fn a_signal_leaves_no_partial_file() {
    let sandbox =
        Sandbox::with(&Communities::new(20_000).degree(2).features(1).generate(0).unwrap());
    let before = sandbox.contents();
    let is_writing = || {
        let entries = fs::read_dir(sandbox.path("")).unwrap().map(|entry| entry.unwrap().path());
        entries.into_iter().any(|entry| entry.join("new").exists())
    };
    for how in [Signal::KILL, Signal::INT, Signal::TERM] {
        let mut command = sandbox
            .command("embed data --walks 1 --walk-length 1 --dim 512 --no-score --out v.csv");
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        // By its first line, it has removed what the killed one left.
        std::io::Read::read_exact(child.stderr.as_mut().unwrap(), &mut [0]).unwrap();
        while !is_writing() {
            assert!(child.try_wait().unwrap().is_none());
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        signal(child.id(), how);
        assert_eq!(child.wait().unwrap().code(), None);
        assert_eq!(sandbox.contents() == before, how != Signal::KILL);
    }
}

fn flip(sandbox: &Sandbox, name: &str, from_end: u64) {
    let (file, mut byte) =
        (fs::File::options().read(true).write(true).open(sandbox.path(name)).unwrap(), [0]);
    let at = file.metadata().unwrap().len() - from_end;
    file.read_exact_at(&mut byte, at).and_then(|()| file.write_all_at(&[byte[0] ^ 1], at)).unwrap();
}

fn damage_is_named_and_never_computed_with() {
    // The features are too large to be checked on opening.
    let sandbox =
        Sandbox::with(&Communities::new(9000).degree(2).features(500).generate(0).unwrap());
    sandbox.run("train data --epochs 1 --hidden 4 --fanouts 1 --batch-size 9000 --out run", 0);
    assert!(sandbox.run("info data --verify", 0).1.contains("verified"));
    for (name, commands) in [
        (
            "run/checkpoint.safetensors",
            &[
                "predict run --ranks 2 --out p.csv",
                "train --out run --resume",
                "export run --out w",
            ][..],
        ),
        ("data/sources.npy", &["info data"]),
        (
            "data/features.npy",
            &[
                "info data --verify",
                "train data --undirected",
                "predict run --out p.csv",
                "import data --out copy",
            ],
        ),
    ] {
        flip(&sandbox, name, 4);
        for command in commands {
            let told = sandbox.run(command, 1).1;
            assert!(told.contains(name) && told.contains("checksum"), "{told}");
        }
        flip(&sandbox, name, 4);
    }
    flip(&sandbox, "data/features.npy", 4);
    sandbox.run("info data", 0);
    let manifest = fs::read_to_string(sandbox.path("data/dataset.json")).unwrap();
    let sandbox =
        sandbox.file("data/dataset.json", manifest.replace(r#""labels": {"#, r#""lacels": {"#));
    sandbox.refuses("info data", 1, "dataset.json: it has changed");
    let sandbox = sandbox.file("data/dataset.json", manifest).file("data/sources.npy", "\u{93}NUM");
    sandbox.refuses("info data", 1, "so import it again");
}
