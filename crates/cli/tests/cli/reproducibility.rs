//! Any number of ranks and threads computes the same.

use libtest_mimic::Trial;

use crate::support::{Sandbox, assert_same_losses, graph_with_seeds, losses, trials};

pub fn trials() -> Vec<Trial> {
    trials![
        one_two_and_three_ranks_agree,
        ranks_agree_on_nine_seeds_in_batches_of_four,
        ranks_agree_with_fewer_seeds_than_ranks,
        ranks_agree_on_other_models_and_samplers,
        the_same_command_gives_the_same_bits,
    ]
}

pub fn assert_ranks_agree(seeds: usize, flags: &str, ranks: &[usize]) {
    let sandbox = Sandbox::with(&graph_with_seeds(seeds));
    let train = |ranks| {
        sandbox.json(&format!("train data --fanouts 4,3 --dropout 0.4 {flags} --ranks {ranks}"))
    };
    let alone = train(1);
    for &ranks in ranks {
        let together = train(ranks);
        assert_same_losses(&together, &alone);
        assert_eq!((&together["valid"], &together["test"]), (&alone["valid"], &alone["test"]));
    }
}

fn one_two_and_three_ranks_agree() {
    assert_ranks_agree(300, "--batch-size 64 --epochs 4", &[2, 3]);
}

fn ranks_agree_on_nine_seeds_in_batches_of_four() {
    assert_ranks_agree(9, "--batch-size 4 --epochs 7 --lr 0.003", &[2, 3]);
}

fn ranks_agree_with_fewer_seeds_than_ranks() {
    assert_ranks_agree(2, "--epochs 10 --lr 0.001", &[3]);
}

fn ranks_agree_on_other_models_and_samplers() {
    assert_ranks_agree(9, "--batch-size 4 --epochs 4 --aggregator pool --input-dropout 0.2", &[3]);
    assert_ranks_agree(9, "--batch-size 4 --epochs 4 --aggregator gcn --replace", &[3]);
    assert_ranks_agree(
        9,
        "--batch-size 4 --epochs 4 --model gat --attention-dropout 0.3 --sampler labor",
        &[3],
    );
    assert_ranks_agree(
        9,
        "--batch-size 4 --epochs 4 --model gcn --sampler labor --layer-dependency",
        &[3],
    );
}

fn the_same_command_gives_the_same_bits() {
    let sandbox = Sandbox::with(&graph_with_seeds(300));
    let train = |flags| sandbox.json(&format!("train data --epochs 3 --batch-size 200 {flags}"));
    assert_eq!(train("--ranks 3"), train("--ranks 3"));
    assert_eq!(train("--threads 1"), train("--threads 8 --num-workers 3"));
    assert_ne!(losses(&train("--seed 1")), losses(&train("--seed 2")));
}
