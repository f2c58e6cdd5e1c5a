//! Scorers, the softmax over shared keys, ranking and LightGCN, against their formulas in plain libtorch.

use std::f64::consts::PI;

use nhop_graph::Key;
use nhop_models::ops::{self, Rivals};
use nhop_models::tch::nn::VarStore;
use nhop_models::tch::{Device, Kind, Tensor};
use nhop_models::{Block, Candidates, End, Init, LightGcn, Model, Pass, ScoreKind, Scorer};

use crate::{assert_close, random};

fn complex(rows: &Tensor) -> Tensor {
    let halves = rows.chunk(2, 1);
    Tensor::complex(&halves[0], &halves[1])
}

#[test]
fn scores_follow_their_formulas_whichever_end_is_asked_for() {
    let x = random(1, &[9, 6]);
    let links = Tensor::from_slice2(&[[0i64, 1, 0], [1, 0, 0], [4, 8, 2], [3, 3, 1]]);
    let [head, tail] = [0, 1].map(|end| x.index_select(0, &links.select(1, end)));
    let sum = |values: Tensor| values.sum_dim_intlist(1, false, Kind::Float);
    use ScoreKind::{Bilinear, ComplEx, Cosine, RotatE, TransE};
    for kind in [Cosine, ComplEx, RotatE, TransE, Bilinear] {
        let store = VarStore::new(Device::Cpu);
        let scorer = Scorer::new(&Init::new(store.root(), 1), kind, 6, 3).unwrap().temperature(0.5);
        let relation = || store.variables()["relations"].index_select(0, &links.select(1, 2));
        let expected = match kind {
            Cosine => Tensor::cosine_similarity(&head, &tail, 1, 0.0),
            ComplEx => sum((complex(&head) * complex(&relation()) * complex(&tail).conj()).real()),
            RotatE => {
                let turn = Tensor::polar(&relation().ones_like(), &(relation() * PI));
                6.0 - sum((complex(&head) * turn - complex(&tail)).abs().square())
            }
            TransE => 6.0 - sum((&head + relation() - &tail).square()),
            _ => sum(head.mm(&store.variables()["map"]) * relation() * &tail),
        };
        for asked in End::BOTH {
            let found = scorer.links_asking(&x, &links, asked).unwrap();
            assert_close(&format!("{kind:?}"), &found, &(&expected * 2.0), 1e-5);
            let is_directed = (found.get(0) - found.get(1)).abs().double_value(&[]) > 1e-4;
            assert_eq!(is_directed, kind.is_directed());
        }
    }
}

#[test]
fn light_gcn_is_the_mean_of_the_normalised_powers() {
    // A path of three nodes, and one without edges.
    let degrees = Tensor::from_slice(&[1f32, 2.0, 1.0, 0.0]);
    let blocks = [0; 2].map(|_| Block::new(&[0, 1, 3, 4, 4], &[1, 0, 2, 1], 4).unwrap());
    let path = [[0f32, 1.0, 0.0, 0.0], [1.0, 0.0, 1.0, 0.0], [0.0, 1.0, 0.0, 0.0], [0.0; 4]];
    let (hop, x) = (Tensor::from_slice2(&path) / 2f64.sqrt(), random(1, &[4, 5]));
    let pass = Pass::inference().with_degrees(&degrees).unwrap();
    let found = LightGcn::new(2).forward(&pass, &blocks, &x).unwrap();
    assert_close("output", &found, &((&x + hop.mm(&x) + hop.mm(&hop).mm(&x)) / 3), 1e-6);
}

#[test]
fn log_sum_exp_matches_libtorch_forward_and_backward() {
    for (rows, count, width) in [(1, 3, 1), (13, 50, 7), (300, 777, 130)] {
        let (queries, keys) = (random(1, &[rows, width]), random(2, &[count, width]));
        let shifts = random(3, &[count]).detach();
        let nodes = Tensor::arange(count, (Kind::Int, Device::Cpu)).remainder(40);
        let rule = |row: i32| [row % 3, row % 2, 10 + row % 30];
        let rules = Tensor::from_slice2(&Vec::from_iter((0..rows as i32).map(rule)));
        let [own, first, among] = [0, 1, 2].map(|column| rules.narrow(1, column, 1));
        let is_outside = nodes.lt_tensor(&first).logical_or(&nodes.ge_tensor(&(&first + among)));
        let expected = (queries.mm(&keys.tr()) + &shifts)
            .masked_fill(&nodes.eq_tensor(&own).logical_or(&is_outside), f64::NEG_INFINITY)
            .logsumexp([1], false);
        let (pass, rivals) =
            (Pass::training(Key::new(1)).unwrap(), Rivals::new([&nodes, &shifts], &rules).unwrap());
        let found = ops::log_sum_exp(&pass, &queries, &keys, &rivals).unwrap();
        assert_close("output", &found, &expected, 1e-5);
        let gradients = |out: &Tensor| {
            let loss = (out * random(4, &[rows])).sum(None);
            Tensor::run_backward(&[loss], &[&queries, &keys], true, false)
        };
        for (found, expected) in gradients(&found).iter().zip(&gradients(&expected)) {
            assert_close("gradient", found, expected, 1e-4);
        }
    }
}

#[test]
fn the_best_candidates_and_the_ranks_are_those_of_a_full_sort() {
    let (pass, scorer) = (Pass::training(Key::new(1)).unwrap(), Scorer::dot());
    for (rows, count, width, wanted) in [(1, 1, 1, 3), (29, 70, 5, 100), (150, 5000, 33, 20)] {
        // Small whole numbers, whose products are exact and often tie.
        let [queries, keys] = [(1, rows), (2, count)]
            .map(|(seed, rows)| (random(seed, &[rows, width]) * 4.0).round());
        let scores = Vec::<Vec<f32>>::try_from(queries.mm(&keys.tr())).unwrap();
        let targets = Vec::from_iter((0..rows as u32).map(|row| row * 7 % count as u32));
        let skipped =
            Vec::from_iter(targets.iter().map(|&target| {
                Vec::from_iter((0..count as u32).filter(|key| key % 9 == target % 9))
            }));
        let skipped = Vec::from_iter(skipped.iter().map(Vec::as_slice));
        let candidates = Candidates::new(&pass, &scorer, &keys).unwrap();
        let best = candidates.best(&queries, &skipped, wanted).unwrap();
        let ranks = candidates.ranks(&queries, &skipped, &targets).unwrap();
        for (row, scores) in scores.iter().enumerate() {
            let all = (0..).zip(scores.iter().copied());
            let mut left = Vec::from_iter(all.filter(|(key, _)| key % 9 != targets[row] % 9));
            left.sort_by(|a, b| b.1.partial_cmp(&a.1).unwrap());
            assert_eq!(best[row], left[..wanted.min(left.len())]);
            let own = scores[targets[row] as usize];
            let [above, level] = [f32::gt, f32::eq]
                .map(|compare| left.iter().filter(|other| compare(&other.1, &own)).count() as f64);
            assert_eq!(ranks[row], 1.0 + above + level / 2.0);
        }
    }
}
