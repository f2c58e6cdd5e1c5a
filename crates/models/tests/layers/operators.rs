//! The CPU operators against libtorch's own, at sizes that cross tiles and stripes.

use nhop_graph::{Key, NodeId};
use nhop_models::ops::{self, AdamStep, Reduce};
use nhop_models::tch::nn::{Adam, AdamW, OptimizerConfig, VarStore};
use nhop_models::tch::{Device, Kind, Tensor};
use nhop_models::{Activation, Block, Epilogue, Pass, Precision};

use crate::{assert_close, random};

/// A block without edges whose destinations are `nodes`.
fn isolated(nodes: impl Iterator<Item = u32>) -> Block {
    let nodes: Vec<_> = nodes.map(NodeId::new).collect();
    Block::over_table(&vec![0; nodes.len() + 1], &[], 1, &vec![0; nodes.len()], &nodes).unwrap()
}

fn mask(pass: &Pass, block: &Block, columns: i64, stream: u32) -> Tensor {
    let ones =
        Tensor::ones([block.destination_count() as i64, columns], (Kind::Float, Device::Cpu));
    ops::activate(
        pass,
        &ones,
        None,
        &Epilogue::none().drop_destinations(pass, block, 0.3, stream).unwrap(),
    )
    .unwrap()
}

#[test]
fn dense_matches_libtorch_forward_and_backward() {
    for (rows, inputs, outputs) in [(0, 3, 2), (1, 1, 1), (1000, 37, 47), (200, 300, 64)] {
        for activation in [Activation::Identity, Activation::Relu, Activation::Elu] {
            let (pass, block) = (Pass::training(Key::new(1)).unwrap(), isolated(0..rows as u32));
            let (x, weight, bias) =
                (random(1, &[rows, inputs]), random(2, &[inputs, outputs]), random(3, &[outputs]));
            let epilogue =
                Epilogue::new(activation).drop_destinations(&pass, &block, 0.3, 0).unwrap();
            let linear = x.mm(&weight) + &bias;
            let expected = mask(&pass, &block, outputs, 0)
                * match activation {
                    Activation::Relu => linear.relu(),
                    Activation::Elu => linear.elu(),
                    _ => linear,
                };
            let gradients = |out: &Tensor| {
                Tensor::run_backward(
                    &[(out * random(4, &[rows, outputs])).sum(None)],
                    &[&x, &weight, &bias],
                    true,
                    false,
                )
            };
            let fused = ops::dense(&pass, &x, &weight, Some(&bias), &epilogue).unwrap();
            for found in
                [fused, ops::activate(&pass, &x.mm(&weight), Some(&bias), &epilogue).unwrap()]
            {
                assert_close("output", &found, &expected, 1e-5);
                for (found, expected) in gradients(&found).iter().zip(&gradients(&expected)) {
                    assert_close("gradient", found, expected, 1e-4);
                }
            }
        }
    }
}

#[test]
fn an_aggregation_takes_its_gradient_through_the_layer_below() {
    let sources = Vec::from_iter((0..900).map(|edge| Key::new(2).at(edge).below(500) as u32));
    let block = Block::new(&Vec::from_iter((0..=100).map(|row| 9 * row)), &sources, 500).unwrap();
    for (activation, width) in [(Activation::Relu, 100), (Activation::Elu, 5)] {
        let pass = Pass::training(Key::new(1)).unwrap();
        let (x, weight, bias) =
            (random(1, &[500, 70]), random(2, &[70, width]), random(3, &[width]));
        let epilogue =
            Epilogue::new(activation).drop_destinations(&pass, &isolated(0..500), 0.5, 0).unwrap();
        // A product with 1 hides where its factor came from.
        let [fused, apart] = [false, true].map(|is_hidden| {
            let h = ops::dense(&pass, &x, &weight, Some(&bias), &epilogue).unwrap();
            let h = if is_hidden { h * 1.0 } else { h };
            let out = ops::aggregate_beside_self(&pass, &block, &h, &Reduce::Mean).unwrap();
            let loss = (out * random(4, &[100, 2 * width])).sum(None) + h.sum(None);
            Tensor::run_backward(&[loss], &[&x, &weight, &bias], false, false)
        });
        fused
            .iter()
            .zip(&apart)
            .for_each(|(found, expected)| assert_close("gradient", found, expected, 1e-4));
    }
}

#[test]
fn layer_norm_matches_libtorch_forward_and_backward() {
    for (rows, width, has_residual) in
        [(0, 3, true), (5, 1, false), (700, 47, true), (300, 64, false)]
    {
        let (pass, block) = (Pass::training(Key::new(1)).unwrap(), isolated(0..rows as u32));
        let [x, residual] = [1, 2].map(|seed| random(seed, &[rows, width]));
        let [weight, bias] = [3, 4].map(|seed| random(seed, &[width]));
        let residual = Some(&residual).filter(|_| has_residual);
        let inputs = Vec::from_iter([&x, &weight, &bias].into_iter().chain(residual));
        let gradients = |out: &Tensor| {
            Tensor::run_backward(
                &[(out * random(5, &[rows, width])).sum(None)],
                &inputs,
                true,
                false,
            )
        };
        let expected = mask(&pass, &block, width, 0)
            * x.layer_norm([width], Some(&weight), Some(&bias), 1e-5, false).elu();
        let expected = residual.map_or(expected.shallow_clone(), |residual| &expected + residual);
        let epilogue =
            Epilogue::new(Activation::Elu).drop_destinations(&pass, &block, 0.3, 0).unwrap();
        let found = ops::layer_norm(&pass, &x, [&weight, &bias], &epilogue, residual).unwrap();
        assert_close("output", &found, &expected, 1e-5);
        for (found, expected) in gradients(&found).iter().zip(&gradients(&expected)) {
            assert_close("gradient", found, expected, 1e-4);
        }
    }
}

#[test]
fn bf16_is_close_to_f32_but_not_f32() {
    let (x, weight) = (random(1, &[20, 30]), random(2, &[30, 10]));
    let run = |precision| {
        let out = ops::dense(
            &Pass::inference().precision(precision),
            &x,
            &weight,
            None,
            &Epilogue::none(),
        )
        .unwrap();
        let gradient = Tensor::run_backward(&[out.sum(None)], &[&weight], false, false).remove(0);
        Tensor::cat(&[out, gradient], 0)
    };
    assert_close("bf16", &run(Precision::Bf16), &run(Precision::F32), 3e-2);
    assert!(!run(Precision::Bf16).equal(&run(Precision::F32)));
}

#[test]
fn dropout_follows_the_node_and_is_otherwise_independent() {
    let pass = |step| Pass::training(Key::new(step)).unwrap();
    let base = mask(&pass(0), &isolated(0..1000), 256, 0);
    assert!(mask(&pass(0), &isolated((0..1000).rev()), 256, 0).flip([0]).equal(&base));
    assert!((base.mean(None).double_value(&[]) - 1.0).abs() < 0.005);
    let others = [
        mask(&pass(1), &isolated(0..1000), 256, 0),
        mask(&pass(0), &isolated(0..1000), 256, 1),
        base.roll([1], [0]),
        base.roll([1], [1]),
    ];
    for other in others {
        assert!(((&base * other).mean(None).double_value(&[]) - 1.0).abs() < 0.008);
    }
    assert!(mask(&Pass::inference(), &isolated(0..3), 4, 0).eq(1.0).all().int64_value(&[]) == 1);
}

#[test]
fn a_table_read_in_place_gets_gradients_for_repeated_destinations() {
    let block =
        Block::over_table(&[0, 2, 3], &[0, 3, 3], 4, &[2, 2], &[NodeId::new(2); 2]).unwrap();
    let x = Tensor::from_slice(&[1f32, 2.0, 4.0, 8.0]).view([4, 1]).set_requires_grad(true);
    let out = ops::aggregate_beside_self(&Pass::inference(), &block, &x, &Reduce::Mean).unwrap();
    out.sum(None).backward();
    assert_eq!(Vec::<f32>::try_from(out.view([-1])).unwrap(), [4.0, 4.5, 4.0, 8.0]);
    assert_eq!(Vec::<f32>::try_from(x.grad().view([-1])).unwrap(), [0.5, 0.0, 2.0, 1.5]);
}

#[test]
fn the_mean_of_a_million_neighbors_is_accurate() {
    let sources: Vec<_> = (0..1_000_000).collect();
    let block = Block::new(&[0, 1_000_000], &sources, 1_000_000).unwrap();
    let x = random(1, &[1_000_000, 2]) * 0.01 + 0.7;
    let mean = ops::aggregate(&Pass::inference(), &block, &x, &Reduce::Mean).unwrap();
    assert_close("mean", &mean, &x.mean_dim(0, true, Kind::Double), 2e-5);
}

#[test]
fn adam_and_adamw_match_libtorch() {
    for is_decoupled in [false, true] {
        let store = VarStore::new(Device::Cpu);
        let weights = store.root().var_copy("weights", &random(0, &[40_000]));
        let reference = match is_decoupled {
            true => AdamW { wd: 0.1, ..AdamW::default() }.build(&store, 0.01),
            false => Adam { wd: 0.1, ..Adam::default() }.build(&store, 0.01),
        };
        let (mut reference, constants) =
            (reference.unwrap(), if is_decoupled { AdamStep::decoupled } else { AdamStep::new });
        let mut state =
            Tensor::stack(&[weights.detach(), weights.zeros_like(), weights.zeros_like()], 0);
        for step in 1..=5 {
            let gradient = random(step, &[40_000]).detach();
            reference.backward_step(&(&weights * &gradient).sum(None));
            ops::adam(&Pass::inference(), &mut state, &gradient, constants(step, 0.01, 0.1))
                .unwrap();
        }
        assert_close("weights", &state.get(0), &weights, 1e-5);
    }
}

#[test]
fn wrong_shapes_and_indices_are_errors() {
    assert!(Block::new(&[0, 1], &[3], 3).is_err() && Block::new(&[0, 2], &[0], 3).is_err());
    let (pass, block) = (Pass::inference(), Block::new(&[0, 1], &[2], 3).unwrap());
    assert!(ops::aggregate(&pass, &block, &random(0, &[2, 4]), &Reduce::Mean).is_err());
    let error =
        ops::dense(&pass, &random(0, &[2, 4]), &random(0, &[5, 1]), None, &Epilogue::none())
            .unwrap_err();
    assert_eq!(
        error.to_string(),
        "the input of a linear layer is [2, 4], but must be of shape [_, 5]"
    );
}

#[test]
fn adam_takes_a_gradient_that_is_part_of_its_state_as_it_was() {
    let start = Tensor::arange(300, (Kind::Float, Device::Cpu)).view([3, 100]);
    let (mut shared, mut apart, step) = (start.copy(), start.copy(), AdamStep::new(1, 0.5, 0.1));
    let gradient = shared.get(1);
    ops::adam(&Pass::inference(), &mut shared, &gradient, step).unwrap();
    ops::adam(&Pass::inference(), &mut apart, &start.get(1), step).unwrap();
    assert!(shared.equal(&apart) && !shared.equal(&start));
}
