//! What other programs expect of one that they start or watch, and messages that point the right way.

use std::fs::{self, File};
use std::io::Read;
use std::net::TcpListener;
use std::process::Stdio;

use libtest_mimic::Trial;

use crate::support::{SMALL_TABLES, assert_same_losses, small_tables, trials};

pub fn trials() -> Vec<Trial> {
    trials![
        kubeflows_pods_are_one_job,
        a_shell_under_srun_is_no_rank,
        a_reader_of_the_open_event_file_sees_new_epochs,
        messages_name_what_is_wrong,
    ]
}

fn kubeflows_pods_are_one_job() {
    let (sandbox, train) = (small_tables(), format!("train {SMALL_TABLES} --epochs 2 --json"));
    let alone = sandbox.json(&train);
    for (flags, ranks) in [("", 2), ("--ranks 2", 4)] {
        let port =
            TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
        let pods = ["0", "1"].map(|rank| {
            let mut pod = sandbox.command(&format!("{train} {flags}"));
            pod.envs([
                ("RANK", rank),
                ("WORLD_SIZE", "2"),
                ("MASTER_ADDR", "127.0.0.1"),
                ("MASTER_PORT", &port),
            ]);
            pod.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
        });
        let [first, second] = pods.map(|pod| pod.wait_with_output().unwrap());
        let told = String::from_utf8_lossy(&first.stderr);
        assert!(
            told.contains(&format!("--ranks {ranks}"))
                && second.status.success()
                && second.stdout.is_empty(),
            "{told}"
        );
        assert_same_losses(&serde_json::from_slice(&first.stdout).unwrap(), &alone);
    }
}

fn a_shell_under_srun_is_no_rank() {
    let step = [
        ("SLURM_JOB_ID", "7"),
        ("SLURM_STEP_ID", "0"),
        ("SLURM_NODEID", "0"),
        ("SLURM_LOCALID", "0"),
        ("SLURM_PROCID", "0"),
        ("SLURM_STEP_NUM_TASKS", "3"),
        ("SLURM_STEP_TASKS_PER_NODE", "3"),
        ("SLURM_STEP_NODELIST", "127.0.0.1"),
        ("SLURM_PTY_PORT", "4000"),
    ];
    let sandbox =
        step.into_iter().fold(small_tables(), |sandbox, (name, value)| sandbox.env(name, value));
    let train = format!("train {SMALL_TABLES} --epochs 1 --ranks 2");
    assert!(sandbox.run(&train, 0).1.contains("--ranks 2"));
    // A step that is started from that shell inherits its port.
    sandbox.env("SLURM_PROCID", "1").refuses(&train, 2, "3 were started on this host");
}

fn a_reader_of_the_open_event_file_sees_new_epochs() {
    let sandbox = small_tables();
    sandbox.run(&format!("train {SMALL_TABLES} --epochs 2 --out run"), 0);
    let (path, mut seen) = (sandbox.path("run/events.out.tfevents.nhop"), Vec::new());
    let mut open = File::open(&path).unwrap();
    let before = open.read_to_end(&mut seen).unwrap();
    sandbox.run("train --out run --resume --epochs 50", 0);
    assert!(open.read_to_end(&mut seen).unwrap() > 10 * before && seen == fs::read(&path).unwrap());
    // What a kill has cut short is mended, to the same bytes.
    let sandbox = sandbox
        .file("run/events.out.tfevents.nhop", &seen[..before + 5])
        .file("run/metrics.jsonl", "{\"epo");
    sandbox.run("report run", 0);
    sandbox.run("train --out run --resume", 0);
    assert_eq!(
        (
            fs::read(&path).unwrap(),
            fs::read_to_string(sandbox.path("run/metrics.jsonl")).unwrap().lines().count()
        ),
        (seen, 50)
    );
}

fn messages_name_what_is_wrong() {
    let sandbox = small_tables();
    ["tu", "ogbg/raw"].iter().for_each(|name| fs::create_dir_all(sandbox.path(name)).unwrap());
    let sandbox = sandbox
        .file("wild.toml", "lr = nan\n")
        .file("tu/X_graph_indicator.txt", "1\n1\n")
        .file("tu/X_A.txt", "1, 3\n")
        .file("ogbg/raw/edge.csv", "0,1\n0,1\n")
        .file("ogbg/raw/num-node-list.csv", "2\n2\n");
    for (command, status, said) in [
        ("embed edges.csv --method gatne --dim 0 --out v.txt", 2, "--dimensions is 0"),
        ("embed edges.csv --method node2vec -p inf --out v.txt", 2, "not a finite number"),
        ("embed edges.csv --lr nan --out v.txt", 2, "not a finite number"),
        ("train --config wild.toml", 2, "--lr is NaN, but must be finite"),
        ("info tu", 1, "an id from 1 to 2"),
        ("info ogbg", 1, "graph-label.csv.gz: is missing"),
    ] {
        sandbox.refuses(command, status, said);
    }
    assert_eq!(sandbox.json("info --edges knows=edges.csv likes=edges.csv")["relations"], 2);
}
