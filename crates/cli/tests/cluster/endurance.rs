//! Long runs, many kills, and what a step sends.

use std::time::Duration;
use std::{env, fs, thread};

use libtest_mimic::Trial;
use nhop_graph::{Communities, Key};
use rustix::process::Signal;
use safetensors::SafeTensors;

use crate::hosts::{Cluster, NHOP, Started, TRAIN, wait_until};
use crate::support::{Sandbox, about, graph_with_seeds, signal, trials};

/// Set by `cargo xtask cluster-test`.
pub const KILLS: &str = "NHOP_TEST_KILLS";

pub fn trials() -> Vec<Trial> {
    trials![
        kills_at_random_moments_change_nothing,
        two_thousand_epochs_take_no_more_than_two_hundred
    ]
}

pub fn on_hosts() -> Vec<Trial> {
    trials![a_step_sends_what_a_ring_would]
}

fn kills_at_random_moments_change_nothing() {
    let kills: u64 = env::var(KILLS).map_or(4, |kills| kills.parse().unwrap());
    let sandbox = Sandbox::with(&graph_with_seeds(300));
    let train =
        format!("{TRAIN} --sparse-input --ranks 2 --shard embeddings --epochs {}", 4 * kills);
    let job = Started::new(
        sandbox.command(&format!("{train} --out run --checkpoint-every 0 --max-restarts {kills}")),
    );
    for kill in 0..kills {
        // One in four strikes while the ranks start, and the others while they train or save.
        let (key, starts) = (Key::new(9).at(kill), job.log().matches("on the CPU").count());
        let (rank, is_early) = (key.at(0).below(2) as usize, key.at(1).below(4) == 0);
        wait_until(
            || job.log(),
            || {
                job.rank(rank).is_some()
                    && (is_early || job.log().matches("on the CPU").count() > starts)
            },
        );
        thread::sleep(Duration::from_millis(key.at(2).below(300)));
        signal(job.rank(rank).unwrap(), Signal::KILL);
        job.wait_for(&format!("restart {} of", kill + 1));
    }
    job.succeeds();
    sandbox.run(&format!("{train} --out calm"), 0);
    let files = ["run", "calm"]
        .map(|run| fs::read(sandbox.path(format!("{run}/checkpoint.safetensors"))).unwrap());
    let [found, expected] = files.each_ref().map(|file| SafeTensors::deserialize(file).unwrap());
    assert!(
        expected.len() > 8
            && expected.iter().all(|(name, tensor)| found.tensor(name).unwrap() == tensor)
    );
}

fn two_thousand_epochs_take_no_more_than_two_hundred() {
    let sandbox = Sandbox::with(&graph_with_seeds(12));
    let job = Started::new(sandbox.command(&format!("{TRAIN} --ranks 2 --epochs 1000000")));
    let usage = |epoch: usize| {
        job.wait_for(&format!("epoch {epoch} "));
        [0, 1].map(|rank| {
            let id = job.rank(rank).unwrap();
            let figure = |name| {
                about(id, "status")
                    .split_once(name)
                    .unwrap()
                    .1
                    .split_whitespace()
                    .next()
                    .unwrap()
                    .parse::<usize>()
                    .unwrap()
            };
            [
                figure("RssAnon:"),
                figure("Threads:"),
                fs::read_dir(format!("/proc/{id}/fd")).unwrap().count(),
            ]
        })
    };
    for (early, late) in usage(200).into_iter().zip(usage(2200)) {
        // The history of epochs takes some 100 bytes each.
        assert!(
            late[0] < early[0] + 2048 && late[1] <= early[1] && late[2] <= early[2],
            "{early:?} became {late:?}"
        );
    }
}

fn a_step_sends_what_a_ring_would() {
    let cluster = Cluster::with(&Communities::new(600).features(100).generate(0).unwrap());
    let classes = cluster.alone("info data --json")["classes"].as_f64().unwrap();
    let gradient = 4.0 * (201.0 * 256.0 + 513.0 * 256.0 + 513.0 * classes);
    let total = || {
        cluster
            .run(0, "grep lo: /proc/net/dev")
            .split_whitespace()
            .nth(1)
            .unwrap()
            .parse::<f64>()
            .unwrap()
    };
    for ranks in [2.0, 4.0, 8.0] {
        let sent = |steps: usize| {
            let before = total();
            cluster.start(0, &format!("{NHOP} bench --data data --fanouts 2,2,2 --batch-size 16 --threads 1 --ranks {ranks} --steps {steps}")).succeeds();
            total() - before
        };
        let each = (sent(25) - sent(5)) / 20.0 / ranks;
        eprintln!("{ranks} ranks: each sends {each:.0} bytes a step, for a gradient of {gradient}");
        assert!((0.97..1.1).contains(&(each / (2.0 * (ranks - 1.0) / ranks * gradient))));
    }
}
