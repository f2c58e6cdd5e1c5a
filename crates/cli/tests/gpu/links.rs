//! Negatives, hidden links, losses and ranking on a GPU are those of the CPU.

use libtest_mimic::Trial;

use crate::link_data::{COMPLETERS, RATED, RECOMMENDERS, TRIPLES, family, predicted, tastes};
use crate::support::{LINK_MODELS, Sandbox, assert_same_losses};
use crate::training::{assert_like_the_cpu, sandbox};
use crate::{Target, on_both, on_targets};

pub fn trials() -> Vec<Trial> {
    let mut trials = on_targets![
        links_give_the_cpus_losses,
        recommenders_give_the_cpus_losses,
        triples_give_the_cpus_losses,
        a_gpu_lists_what_the_cpu_does
    ];
    trials.extend(on_both("two_gpus_rank_as_the_cpu_does", 2, two_gpus_rank_as_the_cpu_does));
    trials
}

const REPLAYS: &str = "replayed as a CUDA graph";
const SMALL: &str = "--hidden 8 --batch-size 130 --epochs 2 --embedding-scale 0.1";

fn links_give_the_cpus_losses(target: Target) {
    let modes = ["cuda-cuda", "pinned-cuda", "cuda-cuda", "cpu-cuda"];
    for (flags, mode) in LINK_MODELS.iter().cycle().zip(modes) {
        let flags = format!("--task link --edge-split 0.005,0.02,0.05 --epochs 2 {flags}");
        let told = assert_like_the_cpu(&sandbox(target), &flags, &format!("--gpu 0 --mode {mode}"));
        assert_eq!(told.contains(REPLAYS), mode != "cpu-cuda", "{told}");
    }
}

/// Returns what the run with `placement` told.
#[track_caller]
fn assert_same_run(sandbox: &Sandbox, flags: &str, placement: &str) -> String {
    let expected = sandbox.json(&format!("train {flags}"));
    let (found, told) = sandbox.run(&format!("--json train {flags} {placement}"), 0);
    let found: serde_json::Value = serde_json::from_str(&found).unwrap();
    assert_same_losses(&found, &expected);
    for (name, score) in expected["scores"].as_object().unwrap() {
        let difference = found["scores"][name].as_f64().unwrap() - score.as_f64().unwrap();
        assert!(difference.abs() < 0.02, "{flags}: {found} is not {expected}");
    }
    told
}

fn recommenders_give_the_cpus_losses(target: Target) {
    let sandbox = target.hosting(tastes());
    for flags in RECOMMENDERS {
        let told = assert_same_run(&sandbox, &format!("{RATED} {SMALL} {flags}"), "--gpu 0");
        assert!(told.contains(REPLAYS), "{flags}: {told}");
    }
    let typed =
        "--edges user:rates:item=ratings.csv --nodes user=users.csv item=items.csv --per-user";
    assert_same_run(&sandbox, &format!("{typed} {SMALL}"), "--gpu 0");
    assert_same_run(&sandbox, &format!("{RATED} {SMALL}"), "--gpu 0 --mode cpu-cuda");
}

fn triples_give_the_cpus_losses(target: Target) {
    let sandbox = target.hosting(family());
    for flags in COMPLETERS {
        let told = assert_same_run(&sandbox, &format!("{TRIPLES} {SMALL} {flags}"), "--gpu 0");
        assert!(told.contains(REPLAYS), "{flags}: {told}");
    }
}

fn a_gpu_lists_what_the_cpu_does(target: Target) {
    let sandbox = target.hosting(tastes());
    sandbox.run(&format!("train {RATED} {SMALL} --out run"), 0);
    let [expected, found] = ["", "--gpu 0"].map(|flag| {
        Vec::from_iter(predicted(&sandbox, flag).into_iter().map(|row| row[..2].to_vec()))
    });
    let same = found.iter().zip(&expected).filter(|(found, expected)| found == expected).count();
    assert!(found.len() == expected.len() && same > found.len() * 99 / 100, "{same} are the same");
}

fn two_gpus_rank_as_the_cpu_does(target: Target) {
    let flags = format!("{RATED} {SMALL} {}", RECOMMENDERS[1]);
    assert_same_run(&target.hosting(tastes()), &flags, "--gpu 0,1");
    let flags = format!("{TRIPLES} {SMALL} {}", COMPLETERS[1]);
    assert_same_run(&target.hosting(family()), &flags, "--gpu 0,1 --shard embeddings");
}
