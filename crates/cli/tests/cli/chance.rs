//! Every task, on data with nothing to learn and in random layouts, scores no better than chance.

use libtest_mimic::Trial;
use nhop_graph::Key;

use crate::support::{Sandbox, draw, table, trials};

pub fn trials() -> Vec<Trial> {
    trials![random_labels_cannot_be_predicted, random_links_cannot_be_predicted]
}

fn pick<T: Copy>(key: Key, options: &[T]) -> T {
    options[key.below(options.len() as u64) as usize]
}

/// A ROC-AUC on `examples` may pass a half by four of its standard deviations.
#[track_caller]
fn assert_chance(score: &serde_json::Value, examples: u64, command: &str) {
    let limit = 0.5 + 4.0 / (3.0 * examples as f64).sqrt();
    assert!(score.as_f64().unwrap() < limit, "nhop {command} scores {score}, above {limit}");
}

fn random_labels_cannot_be_predicted() {
    const COUNT: u64 = 1200;
    for seed in 0..8 {
        let key = Key::new(seed);
        // Rows in the order of their classes would give the label away to anything that saw positions.
        let is_sorted = key.at(0).below(2) == 0;
        let label = |at| {
            ["no", "yes"]
                [usize::from(if is_sorted { at >= COUNT / 2 } else { draw(seed, at, 2) == 0 })]
        };
        let cells = |at| format!("{},k{}", draw(seed + 10, at, 1000), draw(seed + 20, at, 30));
        let sandbox = Sandbox::new()
            .file(
                "nodes.csv",
                table("id,x,city,y", COUNT, |at| format!("{at},{},{}", cells(at), label(at))),
            )
            .file(
                "edges.csv",
                table("src,dst,w,r", 4 * COUNT, |at| {
                    let [source, destination] =
                        [30, 40].map(|stream| draw(seed + stream, at, COUNT));
                    format!("{source},{destination},{},r{}", at % 3, at % 2)
                }),
            )
            .file(
                "atoms.csv",
                table("g,id,x,city,y", 2 * COUNT, |at| {
                    format!("{},{},{},{}", at / 2, at % 2, cells(at), label(at / 2))
                }),
            )
            .file("bonds.csv", table("g,src,dst", COUNT, |at| format!("{at},0,1")))
            .file("graphs.csv", table("g,y", COUNT, |at| format!("{at},{}", label(at))));
        let data = [
            "--edges edges.csv --nodes nodes.csv --weight w --weighted",
            "--edges edges.csv --nodes nodes.csv --relation r --model rgcn --node-feats false",
            "--edges user:knows:user=edges.csv --nodes user=nodes.csv --inductive",
            "--edges bonds.csv --nodes atoms.csv --labels graphs.csv --graph g --fanouts 1,1",
        ][seed as usize % 4];
        let split = pick(key.at(1), &["--split 0.4,0.1,0.5", "--folds 3"]);
        let direction = pick(key.at(2), &["", "--undirected"]);
        let command = format!(
            "train {data} --label y {split} {direction} --metric roc_auc --hidden 16 --epochs 6 --batch-size 128 --lr 0.02 --threads 1"
        );
        assert_chance(&sandbox.json(&command)["test"], COUNT / 2, &command);
    }
}

fn random_links_cannot_be_predicted() {
    const FACTS: u64 = 2400;
    for seed in 0..12 {
        let key = Key::new(seed);
        let ends = |fact| [0, 50].map(|stream| draw(seed + stream, fact, 300));
        let part = |fact| ["train", "test", "train", "train", "valid"][fact as usize % 5];
        // All facts are listed the other way too, or some of them are; in the same relation, or in another.
        let (mirrored, back) = (
            pick(key.at(0), &[FACTS, FACTS, FACTS / 2]),
            pick(key.at(1), &["r", "inverse_r", "s"]),
        );
        let forth =
            |fact| format!("{},r{},{},{}", ends(fact)[0], fact % 2, ends(fact)[1], part(fact));
        let backwards =
            |fact| format!("{},{back}{},{},train", ends(fact)[1], fact % 2, ends(fact)[0]);
        let header = "src,relation,dst,part";
        let sandbox = Sandbox::new()
            .file("forth.csv", table(header, FACTS, forth))
            .file("back.csv", table(header, mirrored, backwards))
            .file(
                "back-plain.csv",
                table("src,dst", mirrored, |fact| format!("{},{}", ends(fact)[1], ends(fact)[0])),
            );
        let split = pick(key.at(2), &["--edge-split 0.7,0.05,0.25", "--edge-split-column part"]);
        let train = "--task link --metric roc_auc --eval-negatives 1 --hidden 32 --negatives 2 --epochs 8 --eval-every 8";
        let embed = "--edge-split 0.7,0.05,0.25 --dim 32 --out v.npy";
        let command = match seed % 6 {
            0 => format!("train --edges forth.csv back.csv {split} {train}"),
            1 => format!(
                "train --edges back.csv forth.csv --relation relation --model rgcn {split} {train}"
            ),
            2 => format!(
                "train --edges forth.csv back.csv --relation relation --undirected {split} {train}"
            ),
            3 => format!(
                "train --edges item:sold_to:user=back-plain.csv user:buys:item=forth.csv {split} {train}"
            ),
            4 => format!(
                "embed --edges forth.csv back.csv --relation relation --walks 10 --window 2 {embed}"
            ),
            _ => format!(
                "embed --edges forth.csv back.csv --relation relation --method gatne --epochs 6 {embed}"
            ),
        } + " --threads 1";
        let report = sandbox.json(&command);
        assert_chance(report.get("test").unwrap_or(&report["roc_auc"]), 2 * FACTS / 5, &command);
    }
}
