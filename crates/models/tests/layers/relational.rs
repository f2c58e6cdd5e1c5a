//! The relational layers and the sparse optimisers, against plain libtorch.

use nhop_graph::{Features, Key};
use nhop_models::ops::{self, AdamStep, EdgeNorm, RowStep};
use nhop_models::tch::nn::VarStore;
use nhop_models::tch::{Device, Kind, Tensor};
use nhop_models::{
    Activation, Aggregator, Block, Decomposition, Epilogue, Gat, Gcn, Init, Layer, MlpHead, Pass,
    RelGat, RelGraphConv, Sage,
};

use crate::{assert_close, random};

const SOURCES: i64 = 30;
const RELATIONS: usize = 4;

/// A block whose first destination has no edge and whose last relation has none, and for each
/// relation its matrix of edge counts.
fn graph(destinations: usize, sources: i64) -> (Block, Vec<Tensor>) {
    let draw = |edge: usize, part, bound| Key::new(edge as u64).at(part).below(bound);
    let offsets = Vec::from_iter((0..=destinations as u32).map(|row| row.saturating_sub(1) * 5));
    let edges = 0..offsets[destinations] as usize;
    let columns = Vec::from_iter(edges.clone().map(|edge| draw(edge, 0, sources as u64) as u32));
    let relations =
        Vec::from_iter(edges.clone().map(|edge| draw(edge, 1, RELATIONS as u64 - 1) as u16));
    let mut counts = vec![vec![0f32; destinations * sources as usize]; RELATIONS];
    edges.for_each(|edge| {
        counts[relations[edge] as usize]
            [(edge / 5 + 1) * sources as usize + columns[edge] as usize] += 1.0
    });
    let block = Block::new(&offsets, &columns, sources as usize)
        .unwrap()
        .with_relations(&relations)
        .unwrap();
    (block, counts.iter().map(|counts| Tensor::from_slice(counts).view([-1, sources])).collect())
}

/// A store whose variables are all random once `build` has made them.
fn built<L>(build: impl FnOnce(&Init) -> L) -> (L, impl Fn(&str) -> Tensor, Vec<Tensor>) {
    let store = VarStore::new(Device::Cpu);
    let (layer, all) = (build(&Init::new(store.root(), 0)), store.trainable_variables());
    (0..).zip(&all).for_each(|(seed, variable)| {
        variable.detach().copy_(&random(100 + seed, &variable.size()).detach())
    });
    (layer, move |name: &str| store.variables()[name].shallow_clone(), all)
}

#[track_caller]
fn assert_same_function(found: &Tensor, expected: &Tensor, inputs: &[Tensor]) {
    assert_close("the output", found, expected, 1e-4);
    let gradients = |output: &Tensor| {
        let loss = (output * random(9, &output.size()).detach()).sum(None);
        nhop_torch::gradients(&loss, &Vec::from_iter(inputs)).unwrap()
    };
    for ((found, expected), input) in
        gradients(found).into_iter().zip(gradients(expected)).zip(inputs)
    {
        let [found, expected] =
            [found, expected].map(|gradient| gradient.unwrap_or_else(|| input.zeros_like()));
        assert_close("a gradient", &found, &expected, 1e-3);
    }
}

fn means(counts: &Tensor) -> Tensor {
    counts / counts.sum_dim_intlist(1, true, None).clamp_min(1)
}

#[test]
fn rgcn_with_layer_norm_over_many_tiles() {
    let ((block, counts), x) = (graph(900, 1000), random(1, &[1000, 7]));
    let (layer, get, mut inputs) =
        built(|init| RelGraphConv::builder(7, 19, RELATIONS).layer_norm(true).build(init).unwrap());
    let sum: Tensor = (0..)
        .zip(&counts)
        .map(|(relation, counts)| means(counts).mm(&x).mm(&get("weight").get(relation)))
        .sum();
    let normed =
        sum.layer_norm([19], Some(get("norm_weight")), Some(get("norm_bias")), 1e-5, false);
    let expected = normed + x.narrow(0, 0, 900).mm(&get("loop_weight")) + get("bias");
    let found = layer.forward(&Pass::inference(), &block, &x, &Epilogue::none()).unwrap();
    inputs.push(x);
    assert_same_function(&found, &expected, &inputs);
}

#[test]
fn the_one_hot_layer_is_rgcn_on_an_identity_matrix() {
    let (block, counts) = graph(8, SOURCES);
    for (decomposition, parts) in
        [(Decomposition::Full, RELATIONS as i64), (Decomposition::Basis(3), 3)]
    {
        let builder =
            RelGraphConv::builder(0, 5, RELATIONS).decomposition(decomposition).one_hot(true);
        let ((layer, get, mut inputs), table) = (
            built(|init| builder.build(init).unwrap()),
            random(1, &[SOURCES, builder.input_width() as i64]),
        );
        let matrices = table.view([SOURCES, parts + 1, 5]).transpose(0, 1);
        let mix = if decomposition == Decomposition::Full {
            Tensor::eye(parts, (Kind::Float, Device::Cpu))
        } else {
            get("coefficients")
        };
        let weights = mix.mm(&matrices.narrow(0, 0, parts).flatten(1, 2)).view([-1, SOURCES, 5]);
        let sum: Tensor = (0..)
            .zip(&counts)
            .map(|(relation, counts)| means(counts).mm(&weights.get(relation)))
            .sum();
        let expected = sum + matrices.get(parts).narrow(0, 0, 8) + get("bias");
        let found = layer.forward(&Pass::inference(), &block, &table, &Epilogue::none()).unwrap();
        inputs.push(table);
        assert_same_function(&found, &expected, &inputs);
    }
}

#[test]
fn rgat_matches_a_dense_reference() {
    let ((block, counts), x, (heads, width)) =
        (graph(8, SOURCES), random(1, &[SOURCES, 7]), (2, 3));
    let (layer, get, mut inputs) = built(|init| {
        let layer =
            RelGat::new(init, RELATIONS, Gat::builder(7, heads as usize, width as usize)).unwrap();
        MlpHead::new(&init.sub("head"), Box::new(layer), [6, 4], Activation::Elu, 0.0).unwrap()
    });
    let attend = |(relation, counts): (usize, &Tensor)| {
        let get = |name: &str| get(&format!("relations.{relation}.{name}"));
        let z = x.mm(&get("weight")).view([SOURCES, heads, width]);
        let [from, to] = ["source", "destination"].map(|end| {
            (&z * get(&format!("{end}_attention"))).sum_dim_intlist(2, false, None).tr()
        });
        let scores = to.narrow(1, 0, 8).unsqueeze(2) + from.unsqueeze(1);
        let weights = scores.maximum(&(&scores * 0.2)).exp() * counts;
        let summed = (&weights / weights.sum_dim_intlist(2, true, None).clamp_min(1e-9))
            .bmm(&z.transpose(0, 1));
        summed.transpose(0, 1).flatten(1, 2)
    };
    let sum = counts.iter().enumerate().map(attend).sum::<Tensor>()
        + x.narrow(0, 0, 8).mm(&get("skip_weight"));
    let running = ["norm", "head.norm"].map(|name| {
        (name, [0.0, 1.0].map(|start| Tensor::full([6], start, (Kind::Float, Device::Cpu))))
    });
    let expected = |training| {
        let norm = |x: &Tensor, (name, [mean, variance]): &(&str, [Tensor; 2])| {
            let [weight, bias] = ["weight", "bias"].map(|part| get(&format!("{name}.{part}")));
            x.batch_norm(
                Some(&weight),
                Some(&bias),
                Some(mean),
                Some(variance),
                training,
                0.1,
                1e-5,
                false,
            )
        };
        norm(&norm(&sum, &running[0]).elu().mm(&get("head.hidden_weight")), &running[1])
            .relu()
            .mm(&get("head.weight"))
            + get("head.bias")
    };
    let found = |pass| layer.forward(&pass, &block, &x, &Epilogue::none()).unwrap();
    let (trained, reference) = (found(Pass::training(Key::new(0)).unwrap()), expected(true));
    assert_close("inference", &found(Pass::inference()), &expected(false), 1e-4);
    inputs.push(x.shallow_clone());
    assert_same_function(&trained, &reference, &inputs);
}

#[test]
fn every_layer_takes_a_batch_of_matrices() {
    let ((block, _), x) = (graph(8, SOURCES), random(1, &[3, SOURCES, 6]));
    let pass = Pass::inference().with_degrees(&(random(2, &[SOURCES]).detach() + 6.0)).unwrap();
    let (layers, _, mut inputs) = built(|init| -> [Box<dyn Layer>; 5] {
        [
            Box::new(Sage::new(&init.sub(0), 6, 4, Aggregator::Mean).unwrap()),
            Box::new(Gcn::new(&init.sub(1), 6, 4).unwrap()),
            Box::new(Gat::builder(6, 2, 2).self_loops(true).build(&init.sub(2)).unwrap()),
            Box::new(RelGraphConv::builder(6, 4, RELATIONS).build(&init.sub(3)).unwrap()),
            Box::new(RelGat::new(&init.sub(4), RELATIONS, Gat::builder(6, 2, 2)).unwrap()),
        ]
    });
    inputs.push(x.shallow_clone());
    for layer in layers {
        let apply =
            |x: &Tensor| layer.forward(&pass, &block, x, &Epilogue::new(Activation::Relu)).unwrap();
        assert_same_function(
            &apply(&x),
            &Tensor::stack(&Vec::from_iter(x.unbind(0).iter().map(apply)), 0),
            &inputs,
        );
    }
}

#[test]
fn edge_norms_scale_each_message_in_every_matrix_of_a_batch() {
    let ((block, _), x) = (graph(8, SOURCES), random(1, &[3, SOURCES, 6]));
    let (layer, get, _) =
        built(|init| RelGraphConv::builder(6, 4, RELATIONS).self_loop(false).build(init).unwrap());
    let messages = |norm| {
        layer.forward_with(&Pass::inference(), &block, &x, &norm, &Epilogue::none()).unwrap()
            - get("bias")
    };
    let halves = Tensor::full([35], 0.5, (Kind::Float, Device::Cpu));
    assert_close(
        "the sum",
        &(messages(EdgeNorm::Given(halves)) * 2),
        &messages(EdgeNorm::Sum),
        1e-5,
    );
}

#[test]
fn a_hub_of_ten_thousand_f16_ones_sums_to_ten_thousand() {
    let table = Features::from_f16(vec![half::f16::ONE; 10_000], 1).unwrap();
    let x = nhop_torch::fill_matrix(10_000, 1, |rows| {
        (0..).zip(rows.chunks_mut(1)).for_each(|(row, out)| table.read(row, out).unwrap())
    });
    let block = Block::new(&[0, 10_000], &Vec::from_iter(0..10_000), 10_000).unwrap();
    let one = Tensor::ones([1; 4], (Kind::Float, Device::Cpu));
    let x = x.unwrap().to_kind(Kind::Half);
    assert_eq!(
        ops::relational(&Pass::inference(), &block, &x, &one, &EdgeNorm::Sum, false)
            .unwrap()
            .double_value(&[0, 0]),
        10_000.0
    );
}

#[test]
fn sparse_optimisers_move_only_the_rows_given() {
    let (weights, gradient) = (random(1, &[9000, 5]).detach(), random(2, &[4500, 5]).detach());
    let rows = Vec::from_iter((0..4500).map(|row| 2 * row + 1));
    for (copies, step) in
        [(3, RowStep::adam(AdamStep::new(1, 0.1, 0.0))), (2, RowStep::adagrad(0.1, 0.0, 1.0))]
    {
        let mut state = Tensor::zeros([copies, 9000, 5], (Kind::Float, Device::Cpu));
        state.get(0).copy_(&weights);
        ops::update_rows(&Pass::inference(), &mut state, &rows, &gradient, step).unwrap();
        // The first step of either is the learning rate, against the gradient.
        let moved = (state.get(0) - &weights).view([4500, 2, 5]);
        assert_close(
            "the rows given",
            &moved.select(1, 1),
            &(&gradient / (gradient.abs() + 1e-8) * -0.1),
            1e-5,
        );
        assert_eq!(moved.select(1, 0).abs().max().double_value(&[]), 0.0);
        assert!(
            ops::update_rows(
                &Pass::inference(),
                &mut state,
                &[3, 3],
                &gradient.narrow(0, 0, 2),
                step
            )
            .is_err()
        );
    }
}
