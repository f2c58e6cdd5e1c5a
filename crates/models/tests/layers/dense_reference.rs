//! Layers against the same formulas on a dense adjacency matrix.

use nhop_graph::Key;
use nhop_models::ops::{self, Attention};
use nhop_models::tch::nn::VarStore;
use nhop_models::tch::{Device, Kind, Tensor};
use nhop_models::{
    Activation, Aggregator, Block, Epilogue, Gat, Gcn, Init, Layer, NeighborMean, NormKind, Order,
    Pass, ResidualBlock, Sage,
};

use crate::{assert_close, random};

#[test]
fn gcn_uses_the_graphs_degrees_and_is_unbiased_under_sampling() {
    let store = VarStore::new(Device::Cpu);
    let (layer, x) = (Gcn::new(&Init::new(store.root(), 0), 3, 2).unwrap(), random(1, &[4, 3]));
    let degrees = Tensor::from_slice(&[3f32, 8.0, 0.0, 15.0]);
    let pass = Pass::inference().with_degrees(&degrees).unwrap();
    let with = |sources: &[u32]| {
        layer
            .forward(
                &pass,
                &Block::new(&[0, sources.len() as u32], sources, 4).unwrap(),
                &x,
                &Epilogue::none(),
            )
            .unwrap()
    };

    let row = Tensor::from_slice(&[1.0 / 4.0, 1.0 / 6.0, 1.0 / 2.0, 1f32 / 8.0]).view([1, 4]);
    let expected = row.mm(&x).mm(&store.variables()["weight"]);
    assert_close("all neighbours", &with(&[1, 2, 3]), &expected, 1e-6);
    assert_close(
        "the mean over samples",
        &((with(&[1, 2]) + with(&[1, 3]) + with(&[2, 3])) / 3),
        &expected,
        1e-6,
    );
}

#[test]
fn attention_dropout_has_the_gradients_of_its_mask() {
    // Every one of 5 destinations has an edge from each of 7 sources.
    let offsets: Vec<_> = (0..=5).map(|destination| 7 * destination).collect();
    let block = Block::new(&offsets, &Vec::from_iter((0..35).map(|edge| edge % 7)), 7).unwrap();
    let pass = Pass::training(Key::new(1)).unwrap();
    let how = Attention::new(2).whole_rows(true).dropout(&pass, &block, 0.5, 0).unwrap();
    let floats = (Kind::Float, Device::Cpu);
    let mask = ops::attention(
        &pass,
        &block,
        &Tensor::eye(7, floats),
        &Tensor::zeros([7, 4], floats),
        &how,
    )
    .unwrap()
        * 7;
    assert!((20..50).contains(&mask.gt(1.9).sum(None).int64_value(&[])));

    let (x, scores) = (random(1, &[7, 13]), random(2, &[7, 4]));
    let sums = scores.narrow(1, 0, 2).tr().view([1, 2, 7])
        + scores.narrow(1, 2, 2).narrow(0, 0, 5).unsqueeze(2);
    let expected = (sums.maximum(&(&sums * 0.2)).softmax(2, None) * mask.view([5, 2, 7]))
        .matmul(&x)
        .view([5, 26]);
    let found = ops::attention(&pass, &block, &x, &scores, &how).unwrap();
    assert_close("output", &found, &expected, 1e-5);
    let gradients = |out: &Tensor| {
        Tensor::run_backward(&[(out * random(3, &[5, 26])).sum(None)], &[&x, &scores], false, false)
    };
    gradients(&found)
        .iter()
        .zip(gradients(&expected))
        .for_each(|(found, expected)| assert_close("gradient", found, &expected, 1e-5));
}

#[test]
fn gat_gives_the_same_in_either_order_over_a_table() {
    let (destinations, x) = (300, random(1, &[400, 29]));
    let offsets = Vec::from_iter((0..=destinations).map(|end| end / 3 * 11 + end % 3 / 2));
    let sources = Vec::from_iter((0..offsets[300]).map(|edge| edge * 37 % 400));
    let self_rows = Vec::from_iter((0..destinations).map(|row| row * 7 % 400));
    let block =
        Block::over_table(&offsets, &sources, 400, &self_rows, bytemuck::cast_slice(&self_rows))
            .unwrap();
    for (heads, self_loops) in [(1, false), (4, true), (7, false)] {
        let [found, expected] = [Order::AggregateFirst, Order::ProjectFirst].map(|order| {
            let store = VarStore::new(Device::Cpu);
            let builder = Gat::builder(29, heads, 3)
                .order(order)
                .self_loops(self_loops)
                .attention_dropout(0.3, 0);
            let layer = builder.build(&Init::new(store.root(), 0)).unwrap();
            let output = layer
                .forward(&Pass::training(Key::new(1)).unwrap(), &block, &x, &Epilogue::none())
                .unwrap();
            let (variables, loss) = (store.variables(), output.square().sum(None));
            let inputs = [
                &x,
                &variables["weight"],
                &variables["source_attention"],
                &variables["destination_attention"],
            ];
            Vec::from_iter(
                Tensor::run_backward(&[loss], &inputs, false, false).into_iter().chain([output]),
            )
        });
        found
            .iter()
            .zip(&expected)
            .for_each(|(found, expected)| assert_close("value", found, expected, 1e-4));
    }
}

#[test]
fn attention_survives_huge_scores_and_a_million_neighbors() {
    let block = Block::new(&[0, 1_000_000], &Vec::from_iter(0..1_000_000), 1_000_000).unwrap();
    let (x, scores) = (random(1, &[1_000_000, 2]) + 3, random(2, &[1_000_000, 2]) + 5000);
    let found =
        ops::attention(&Pass::inference(), &block, &x, &scores, &Attention::new(1)).unwrap();
    let weights = scores.select(1, 0).to_kind(Kind::Double).softmax(0, None).view([1, -1]);
    assert_close("output", &found, &weights.mm(&x.to_kind(Kind::Double)), 1e-5);
}

/// A block of `destinations` with up to six edges each from `sources`, and its matrix of edge counts.
fn block_and_counts(destinations: u32, sources: u32) -> (Block, Tensor) {
    let offsets = Vec::from_iter((0..=destinations).map(|end| end / 2 * 6));
    let from = |edge: u32| Key::new(2).at(edge.into()).below(sources.into()) as u32;
    let edges = Vec::from_iter((0..offsets[destinations as usize]).map(from));
    let mut counts = vec![0f32; (destinations * sources) as usize];
    for (row, ends) in counts.chunks_mut(sources as usize).zip(offsets.windows(2)) {
        (ends[0]..ends[1]).for_each(|edge| row[from(edge) as usize] += 1.0);
    }
    let counts = Tensor::from_slice(&counts).view([destinations.into(), i64::from(sources)]);
    (Block::new(&offsets, &edges, sources as usize).unwrap(), counts)
}

#[track_caller]
fn assert_same_with_gradients(found: &Tensor, expected: &Tensor, inputs: &[&Tensor]) {
    assert_close("output", found, expected, 1e-5);
    let [found, expected] = [found, expected].map(|output| {
        Tensor::run_backward(&[(output * random(9, &output.size())).sum(None)], inputs, true, false)
    });
    for (found, expected) in found.iter().zip(&expected) {
        assert_close("gradient", found, expected, 1e-4);
    }
}

#[test]
fn sage_is_the_same_whether_or_not_its_means_are_stored() {
    for (sources, inputs, outputs) in [(300, 32, 32), (350, 37, 21), (900, 32, 32), (300, 9, 40)] {
        let ((block, counts), x) =
            (block_and_counts(300, sources), random(1, &[sources.into(), inputs]));
        let means = &counts / counts.sum_dim_intlist(1, true, None).clamp_min(1.0);
        for (aggregator, edges) in [(Aggregator::Mean, means), (Aggregator::Sum, counts)] {
            let store = VarStore::new(Device::Cpu);
            let layer =
                Sage::new(&Init::new(store.root(), 0), inputs as usize, outputs, aggregator);
            let (layer, variables) = (layer.unwrap(), store.variables());
            let [weight, bias] = ["weight", "bias"].map(|name| &variables[name]);
            let linear = Tensor::cat(&[x.narrow(0, 0, 300), edges.mm(&x)], 1).mm(weight) + bias;
            for (activation, expected) in
                [(Activation::Elu, linear.elu()), (Activation::Identity, linear)]
            {
                let pass = Pass::training(Key::new(1)).unwrap();
                let found = layer.forward(&pass, &block, &x, &Epilogue::new(activation)).unwrap();
                assert_same_with_gradients(&found, &expected, &[&x, weight, bias]);
            }
        }
    }
}

#[test]
fn a_block_with_batch_norm_has_libtorchs_gradients_in_training_and_in_inference() {
    for (width, activation) in [(32, Activation::Relu), (23, Activation::Elu)] {
        let (store, (block, counts)) = (VarStore::new(Device::Cpu), block_and_counts(700, 700));
        let builder = ResidualBlock::builder(width, width).norm(NormKind::Batch).residual(true);
        let layer = builder.build(&Init::new(store.root(), 0), Box::new(NeighborMean)).unwrap();
        let (variables, x) = (store.variables(), random(1, &[700, width as i64]));
        let [weight, bias, mean, variance] =
            ["weight", "bias", "mean", "variance"].map(|name| &variables[&format!("norm.{name}")]);
        for (seed, variable) in [(2, weight), (3, bias)] {
            variable.detach().copy_(&random(seed, &[width as i64]).detach());
        }
        let means = counts.mm(&x) / counts.sum_dim_intlist(1, true, None).clamp_min(1.0);
        for pass in [Pass::training(Key::new(1)).unwrap(), Pass::inference()] {
            let running = [mean, variance].map(Tensor::copy);
            let epilogue =
                Epilogue::new(activation).drop_destinations(&pass, &block, 0.3, 0).unwrap();
            let found = layer.forward(&pass, &block, &x, &epilogue).unwrap();
            let [w, b, m, v] = [weight, bias, &running[0], &running[1]].map(Some);
            let normed = means.batch_norm(w, b, m, v, pass.is_training(), 0.1, 1e-5, false);
            let expected = ops::activate(&pass, &normed, None, &epilogue).unwrap() + &x;
            assert_same_with_gradients(&found, &expected, &[&x, weight, bias]);
            assert_close("the running variance", variance, &running[1], 1e-5);
        }
    }
}
