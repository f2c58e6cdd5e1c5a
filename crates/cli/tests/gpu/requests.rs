//! Requests are answered and explained on a GPU as on the CPU.

use libtest_mimic::Trial;
use serde_json::Value;

use crate::request_data::{people, serves_what_the_tables_predict};
use crate::support::{Sandbox, rings_and_paths};
use crate::timed_data::{SHOP, timed_tables};
use crate::{Target, on_targets};

pub fn trials() -> Vec<Trial> {
    on_targets![a_server_on_a_gpu_gives_the_cpus_answers, explanations_are_the_cpus]
}

fn a_server_on_a_gpu_gives_the_cpus_answers(target: Target) {
    for model in ["--undirected --model gcn --fanouts 2,2", "--sparse-input --fanouts 2,2"] {
        serves_what_the_tables_predict(&target.hosting(people()), model, "--gpu 0", 1..2);
    }
}

fn explanations_are_the_cpus(target: Target) {
    for (sandbox, data, asked) in [
        (
            people(),
            "--edges ties.csv --nodes people.csv --task link --edge-features amount",
            "--ids p3 --to p7",
        ),
        (Sandbox::with(&rings_and_paths()), "data --model gat --heads 2", "--ids 5"),
        (timed_tables(), SHOP, "--ids 2"),
    ] {
        let sandbox = target.hosting(sandbox);
        sandbox.run(&format!("train {data} --fanouts 2,2 --hidden 8 --epochs 1 --out run"), 0);
        let [cpu, gpu] = ["", "--gpu 0"].map(|device| {
            sandbox.json(&format!("explain run {asked} --top 3 {device}"))["explanations"][0].take()
        });
        let effects = |one: &Value| {
            let rows = ["edges", "features"]
                .into_iter()
                .flat_map(|key| one[key].as_array().unwrap().clone());
            Vec::from_iter(rows.map(|row| row["effect"].as_f64().unwrap().abs()))
        };
        crate::support::assert_close(&[effects(&gpu)], &[effects(&cpu)]);
    }
}
