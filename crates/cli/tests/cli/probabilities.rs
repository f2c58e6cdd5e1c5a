//! Probabilities that come true as often as they say, and the threshold of two classes.

use libtest_mimic::Trial;

use crate::support::{Sandbox, assert_close, draw, table, trials};

pub fn trials() -> Vec<Trial> {
    trials![weighted_classes_still_give_true_probabilities]
}

const NODES: u64 = 6000;

/// Up to 40 in 100, and 10 on average.
fn chance(id: u64) -> f64 {
    0.4 * (draw(1, id, 100) as f64 / 100.0).powi(3)
}

fn is_fraud(id: u64) -> bool {
    (draw(2, id, 10_000) as f64) < 10_000.0 * chance(id)
}

fn weighted_classes_still_give_true_probabilities() {
    let node = |id| format!("{id},{}.5,{}", draw(1, id, 100), u8::from(is_fraud(id)));
    let sandbox = Sandbox::new()
        .file("nodes.csv", table("id,risk,fraud", NODES, node))
        .file("edges.csv", table("src,dst", NODES, |id| format!("{id},{}", draw(3, id, NODES))));
    let report = sandbox.json(
        "train --edges edges.csv --nodes nodes.csv --label fraud --model mlp --hidden 16 --epochs 10 \
        --metric pr_auc --class-weights balanced --split 0.5,0.25,0.25 --out run",
    );
    let rows = sandbox.predict("run --only test").1;
    // The weights alone would make these about 0.4 on average.
    let gap = rows.iter().map(|row| (row[3] - chance(row[0] as u64)).abs()).sum::<f64>();
    assert!(gap / (rows.len() as f64) < 0.03, "{gap} over {}", rows.len());

    let threshold = report["calibration"]["threshold"]["probability"].as_f64().unwrap();
    assert!((0.05..0.35).contains(&threshold), "{report}");
    let clear = rows.iter().filter(|row| (row[3] - threshold).abs() > 1e-5);
    assert!(clear.clone().all(|row| (row[1] == 1.0) == (row[3] > threshold)));
    assert!(clear.filter(|row| row[1] == 1.0).count() > 100);
    assert_close(&sandbox.predict("run --only test --ranks 2").1, &rows);
}
