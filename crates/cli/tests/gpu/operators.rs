//! The GPU's operators match the CPU's, which are checked against DGL, PyG and libtorch.

use libtest_mimic::Trial;
use nhop_graph::{Key, NodeId};
use nhop_models::ops::{
    self, AdamStep, Attention, EdgeNorm, Norms, Reduce, Rivals, RowGradients, RowStep,
};
use nhop_models::tch::nn::VarStore;
use nhop_models::tch::{Device, Kind, Tensor};
use nhop_models::{Activation, BatchNorm, Block, Epilogue, Init, ModelError, Pass, Precision};

use crate::sampler::after_a_hole;
use crate::{Target, on_targets};

pub fn trials() -> Vec<Trial> {
    on_targets![
        kernel_aggregation_matches_the_cpus,
        kernel_dense_and_dropout_match_the_cpus,
        kernel_gradients_go_through_an_activation_in_one_pass,
        kernel_batch_norm_matches_the_cpus,
        kernel_layer_norm_matches_the_cpus,
        kernel_gradients_of_rows_are_summed_by_row,
        kernel_adam_matches_the_cpus,
        kernel_attention_matches_the_cpus,
        kernel_attention_by_edge_matches_the_cpus,
        kernel_edge_messages_match_the_cpus,
        kernel_norms_and_groups_match_the_cpus,
        kernel_relational_products_match_the_cpus,
        kernel_row_updates_match_the_cpus,
        kernel_log_sum_exp_matches_the_cpus,
        kernel_aggregation_reads_rows_past_32_bits
    ]
}

/// Seeded multiples of 1/64, which bf16 holds exactly.
fn random(seed: u64, shape: &[i64]) -> Tensor {
    let value = |index| Key::new(seed).at(index).below(128) as f32 / 64.0 - 1.0;
    Tensor::from_slice(&(0..shape.iter().product::<i64>() as u64).map(value).collect::<Vec<_>>())
        .view(shape)
}

const SOURCES: i64 = 90;

/// Blocks of `SOURCES` sources: an empty one, and two whose degrees run from 0 to a hub's.
fn blocks() -> [Block; 3] {
    let offsets: Vec<u32> = [0, 3, 0, 1, 31, 32, 33, 2100, 5, 10, 2]
        .iter()
        .scan(0, |end, degree| {
            *end += degree;
            Some(*end)
        })
        .collect();
    let sources: Vec<_> =
        (0..offsets[10]).map(|edge| Key::new(edge.into()).below(SOURCES as u64) as u32).collect();
    let self_rows = [89, 4, 4, 17, 0, 60, 61, 8, 33, 2];
    let in_place = Block::over_table(
        &offsets,
        &sources,
        SOURCES as usize,
        &self_rows,
        &self_rows.map(NodeId::new),
    );
    [
        Block::new(&[0], &[], SOURCES as usize),
        Block::new(&offsets, &sources, SOURCES as usize),
        in_place,
    ]
    .map(Result::unwrap)
}

#[track_caller]
fn assert_close(found: &Tensor, expected: &Tensor, tolerance: f64) {
    assert_eq!(found.size(), expected.size());
    let error = (found.to(Device::Cpu).to_kind(Kind::Float) - expected).norm().double_value(&[]);
    assert!(
        error <= tolerance * expected.norm().double_value(&[]),
        "off by {error} in {:?}",
        found.size()
    );
}

/// Compares the output of `operator` and the gradients of `inputs` on both devices, in f32 and bf16.
fn compare(
    target: Target,
    inputs: &[Tensor],
    operator: impl Fn(&Pass, &Block, &[Tensor]) -> Result<Tensor, ModelError>,
) {
    let gpu = target.open();
    for block in blocks() {
        let run = |pass: Pass, kind| {
            let mut inputs: Vec<_> = inputs
                .iter()
                .map(|input| input.to(pass.device()).copy().set_requires_grad(true))
                .collect();
            let stored = inputs[0].to_kind(kind);
            let first = std::mem::replace(&mut inputs[0], stored);
            let output =
                operator(&pass, &block.to_device(pass.device()).unwrap(), &inputs).unwrap();
            inputs[0] = first;
            let loss = (&output * random(9, &output.size()).to(pass.device())).sum(None);
            let gradients =
                nhop_torch::gradients(&loss, &inputs.iter().collect::<Vec<_>>()).unwrap();
            gradients.into_iter().flatten().chain([output]).collect::<Vec<_>>()
        };
        let cpu = Pass::training(Key::new(3)).unwrap();
        let expected = run(cpu.clone(), Kind::Float);
        for (precision, kind, tolerance) in
            [(Precision::F32, Kind::Float, 1e-5), (Precision::Bf16, Kind::BFloat16, 2e-2)]
        {
            let found = run(cpu.clone().on(Some(&gpu)).unwrap().precision(precision), kind);
            assert_eq!((found.len(), found[inputs.len()].kind()), (inputs.len() + 1, kind));
            found
                .iter()
                .zip(&expected)
                .for_each(|(found, expected)| assert_close(found, expected, tolerance));
        }
    }
}

fn kernel_aggregation_matches_the_cpus(target: Target) {
    for width in [1, 12, 33, 40, 259] {
        for reduce in [Reduce::Mean, Reduce::MeanWithSelf, Reduce::Max] {
            for operator in [ops::aggregate, ops::aggregate_beside_self] {
                compare(target, &[random(1, &[SOURCES, width])], |pass, block, x| {
                    operator(pass, block, &x[0], &reduce)
                });
            }
        }
    }
}

fn kernel_log_sum_exp_matches_the_cpus(target: Target) {
    for count in [3, 33, 700] {
        compare(target, &[random(1, &[21, 12]), random(2, &[count, 12])], |pass, _, x| {
            let nodes = Tensor::arange(count, (Kind::Int, pass.device())).remainder(40);
            // The last query has no rival.
            let rule = |row: i32| [row % 3, row % 2, (20 - row) * 3];
            let rules = Tensor::from_slice2(&Vec::from_iter((0..21).map(rule))).to(pass.device());
            let rivals = Rivals::new([&nodes, &random(3, &[count]).to(pass.device())], &rules)?;
            let output = ops::log_sum_exp(pass, &x[0], &x[1], &rivals)?;
            Ok(output.clamp_min(-50.0).to_kind(x[0].kind()))
        });
    }
}

fn kernel_dense_and_dropout_match_the_cpus(target: Target) {
    for activation in [Activation::Identity, Activation::Relu, Activation::Elu] {
        // The bias keeps sums away from 0, where rounding would decide ReLU's slope.
        let bias = random(3, &[47]).sign() * 4.0 + 0.001;
        compare(
            target,
            &[random(1, &[SOURCES, 3]), random(2, &[3, 47]), bias],
            |pass, block, x| {
                let input = ops::activate(
                    pass,
                    &x[0],
                    None,
                    &Epilogue::none().drop_sources(pass, block, 0.1, 0)?,
                )?;
                let epilogue = Epilogue::new(activation).drop_destinations(pass, block, 0.4, 1)?;
                ops::dense(pass, &block.own_rows(&input)?, &x[1], Some(&x[2]), &epilogue)
            },
        );
    }
}

fn kernel_gradients_go_through_an_activation_in_one_pass(target: Target) {
    for (activation, width) in [(Activation::Relu, 16), (Activation::Elu, 5)] {
        let bias = random(3, &[width]).sign() * 4.0 + 0.001;
        compare(target, &[random(1, &[SOURCES, width]), bias], |pass, block, x| {
            let epilogue = Epilogue::new(activation).drop_sources(pass, block, 0.3, 1)?;
            let hidden = ops::activate(pass, &x[0], Some(&x[1]), &epilogue)?;
            let summed = ops::aggregate_beside_self(pass, block, &hidden, &Reduce::MeanWithSelf)?;
            // Its other uses take the usual way back.
            Ok(summed + block.own_rows(&hidden)?.repeat([1, 2]))
        });
    }
    let (gpu, [_, block, _]) = (target.open(), blocks());
    let pass = Pass::training(Key::new(3)).unwrap().on(Some(&gpu)).unwrap();
    let x = random(1, &[SOURCES, 8]).to(gpu.device()).set_requires_grad(true);
    let hidden = ops::activate(&pass, &x, None, &Epilogue::new(Activation::Relu)).unwrap();
    let summed =
        ops::aggregate(&pass, &block.to_device(gpu.device()).unwrap(), &hidden, &Reduce::Mean)
            .unwrap();
    let gradients = nhop_torch::gradients(&summed.sum(None), &[&x, &hidden]).unwrap();
    assert!(
        gradients[0].is_some() && gradients[1].is_none(),
        "the activation's output has no gradient of its own"
    );
}

fn kernel_batch_norm_matches_the_cpus(target: Target) {
    for width in [5, 16] {
        compare(target, &[random(1, &[SOURCES, width])], |pass, block, x| {
            let store = VarStore::new(pass.device());
            let norm = BatchNorm::new(&Init::new(store.root(), 0), width as usize)?;
            let epilogue = Epilogue::new(Activation::Elu).drop_destinations(pass, block, 0.3, 1)?;
            let normed = norm.forward(pass, block, &block.own_rows(&x[0])?, &epilogue)?;
            let running = &store.variables()["mean"] + &store.variables()["variance"];
            Ok(&normed + running.to_kind(normed.kind()))
        });
    }
}

fn kernel_layer_norm_matches_the_cpus(target: Target) {
    for (width, has_residual) in [(5, true), (16, false), (47, false), (264, true)] {
        let mut inputs =
            vec![random(1, &[SOURCES, width]), random(2, &[width]), random(3, &[width])];
        inputs.extend(has_residual.then(|| random(4, &[SOURCES, width])));
        compare(target, &inputs, |pass, block, inputs| {
            let epilogue = Epilogue::new(Activation::Elu).drop_destinations(pass, block, 0.3, 1)?;
            let residual = inputs.get(3).map(|residual| block.own_rows(residual)).transpose()?;
            let x = block.own_rows(&inputs[0])?;
            ops::layer_norm(pass, &x, [&inputs[1], &inputs[2]], &epilogue, residual.as_ref())
        });
    }
}

fn kernel_gradients_of_rows_are_summed_by_row(target: Target) {
    let (gpu, step) = (target.open(), RowStep::adagrad(0.1, 0.01, 0.3));
    let pass = Pass::inference().on(Some(&gpu)).unwrap();
    // Row 3 is a hub, and the entries that are no row are left out.
    let rows = Tensor::from_slice(&[&[19, -1, 0, 20, 19][..], &[3; 700]].concat());
    let (gradient, state) = (random(1, &[705, 12]), random(0, &[2, 20, 12]).abs());
    let (mut expected, mut found) = (state.copy(), state.to(gpu.device()));
    let sums = [
        gradient.get(2),
        gradient.narrow(0, 5, 700).sum_dim_intlist(0, false, None),
        gradient.get(0) + gradient.get(4),
    ];
    ops::update_rows(
        &Pass::inference(),
        &mut expected,
        &[0, 3, 19],
        &Tensor::stack(&sums, 0),
        step,
    )
    .unwrap();
    let summed =
        RowGradients::new(&pass, (&rows.to(gpu.device()), 20), &gradient.to(gpu.device())).unwrap();
    summed.apply(&pass, &mut found, step).unwrap();
    assert_close(&found, &expected, 1e-6);
}

fn kernel_attention_matches_the_cpus(target: Target) {
    for (heads, width, whole_rows, self_loops, rate) in [
        (3, 15, false, false, 0.0),
        (1, 131, false, true, 0.4),
        (2, 33, true, true, 0.4),
        (2, 48, false, true, 0.2),
        (3, 12, true, false, 0.0),
    ] {
        compare(
            target,
            &[random(1, &[SOURCES, width]), random(2, &[SOURCES, 2 * heads as i64]) + 0.001],
            |pass, block, x| {
                let how = Attention::new(heads)
                    .whole_rows(whole_rows)
                    .self_loops(self_loops)
                    .dropout(pass, block, rate, 1)?;
                ops::attention(pass, block, &x[0], &x[1], &how)
            },
        );
    }
}

/// `block` with so many `features` and a weight, at times 0, on each edge.
fn with_edge_values(pass: &Pass, block: &Block, features: i64) -> Result<Block, ModelError> {
    let edges = block.count_edges()? as i64;
    let block =
        block.clone().with_edge_features(&random(7, &[edges, features]).to(pass.device()))?;
    block.with_edge_weights(&random(8, &[edges]).relu().to(pass.device()))
}

fn kernel_edge_messages_match_the_cpus(target: Target) {
    for (width, features) in [(5, 1), (40, 19), (259, 3)] {
        // The offset keeps sums away from 0, where rounding would decide ReLU's slope.
        let inputs = [
            random(1, &[SOURCES, width]),
            random(2, &[SOURCES, width]) + 0.0001,
            random(3, &[features, width]),
        ];
        compare(target, &inputs, |pass, block, x| {
            let block = with_edge_values(pass, block, features)?;
            Ok(ops::edge_messages(pass, &block, [&x[0], &block.own_rows(&x[1])?], &x[2])?
                .to_kind(x[0].kind()))
        });
    }
}

fn kernel_attention_by_edge_matches_the_cpus(target: Target) {
    for (heads, width, features, self_loops, rate) in
        [(3, 1, 2, true, 0.3), (1, 37, 18, false, 0.0), (5, 8, 1, true, 0.0)]
    {
        let rows = |seed, count| random(seed, &[count, heads * width]);
        let inputs = [
            rows(1, SOURCES),
            rows(2, SOURCES) + 0.0001,
            rows(3, features),
            random(4, &[heads, width]),
        ];
        compare(target, &inputs, |pass, block, x| {
            let block = with_edge_values(pass, block, features)?;
            let scores = ops::edge_scores(
                pass,
                &block,
                [&x[0], &block.own_rows(&x[1])?],
                Some(&x[2]),
                &x[3],
            )?;
            let absent = random(5, &[scores.size()[0], 1]).gt(0.0).to(pass.device());
            let how = Attention::new(heads as usize).by_edge(true).self_loops(self_loops);
            let scores = scores.masked_fill(&absent, f64::NEG_INFINITY);
            ops::attention(pass, &block, &x[0], &scores, &how.dropout(pass, &block, rate, 1)?)
        });
    }
}

fn kernel_norms_and_groups_match_the_cpus(target: Target) {
    compare(target, &[random(1, &[SOURCES, 33]), random(2, &[11, 21])], |pass, block, x| {
        let rows = block.destination_count() as i64;
        let [sources, neighbors, self_scales] = [(3, SOURCES), (4, rows), (5, rows)]
            .map(|(seed, len)| random(seed, &[len]).to(pass.device()));
        let summed = ops::aggregate(
            pass,
            block,
            &x[0],
            &Reduce::Scaled(
                Norms::new(Some(&sources), &neighbors, &self_scales)?
                    .edges(&random(6, &[block.count_edges()? as i64]).to(pass.device()))?,
            ),
        )?;
        ops::dense_by_group(pass, &summed, &x[1], 3, None, &Epilogue::none())
    });
}

fn kernel_relational_products_match_the_cpus(target: Target) {
    for (shape, self_loop) in
        [([4, 1, 35, 260], true), ([4, 3, 2, 5], false), ([900, 1, 8, 4], true)]
    {
        compare(
            target,
            &[random(1, &[SOURCES, shape[1] * shape[2]]), random(2, &shape)],
            |pass, block, x| {
                let relations =
                    Vec::from_iter((0..block.count_edges()?).map(|edge| (edge % 5 % 3) as u16));
                let sum = ops::relational(
                    pass,
                    &block.clone().with_relations(&relations)?,
                    &x[0],
                    &x[1],
                    &EdgeNorm::Mean,
                    self_loop,
                )?;
                Ok(sum.to_kind(x[0].kind()))
            },
        );
    }
}

fn kernel_row_updates_match_the_cpus(target: Target) {
    for (copies, step) in
        [(3, RowStep::adam(AdamStep::new(2, 0.1, 0.01))), (2, RowStep::adagrad(0.1, 0.01, 0.3))]
    {
        let run = |pass: Pass| {
            let mut state = random(0, &[copies, 20, 37]).abs().to(pass.device());
            ops::update_rows(
                &pass,
                &mut state,
                &[0, 7, 19],
                &random(1, &[3, 37]).to(pass.device()),
                step,
            )
            .map(|()| state)
            .unwrap()
        };
        assert_close(
            &run(Pass::inference().on(Some(&target.open())).unwrap()),
            &run(Pass::inference()),
            1e-6,
        );
    }
}

fn kernel_adam_matches_the_cpus(target: Target) {
    let run = |pass: Pass| {
        let mut state = Tensor::cat(
            &[random(0, &[1, 1001]), Tensor::zeros([2, 1001], (Kind::Float, Device::Cpu))],
            0,
        )
        .to(pass.device());
        for step in 1..4 {
            let gradient = random(step, &[1001]).to(pass.device());
            ops::adam(
                &pass,
                &mut state,
                &gradient,
                AdamStep::new(step, 0.1, 0.01).scale_gradient(0.3),
            )
            .unwrap();
            ops::adam(&pass, &mut state, &gradient, AdamStep::decoupled(step, 0.1, 0.5)).unwrap();
        }
        state
    };
    assert_close(
        &run(Pass::inference().on(Some(&target.open())).unwrap()),
        &run(Pass::inference()),
        1e-6,
    );
}

fn kernel_aggregation_reads_rows_past_32_bits(target: Target) {
    const ROWS: usize = (1 << 26) + 2;
    let (gpu, tail) = (target.open(), random(1, &[2, 64]));
    let table = match target {
        Target::Emulated => {
            let values =
                after_a_hole((ROWS - 2) * 64, &Vec::<f32>::try_from(tail.view([-1])).unwrap());
            // SAFETY: the tensor is only read, as `f32`.
            unsafe { nhop_torch::array_tensor(&values, Kind::Float) }.unwrap().view([-1, 64])
        }
        Target::Real => {
            let table = Tensor::zeros([ROWS as i64, 64], (Kind::Float, gpu.device()));
            table.narrow(0, ROWS as i64 - 2, 2).copy_(&tail);
            table
        }
    };
    let last = ROWS as u32 - 1;
    let block = Block::over_table(&[0, 1], &[last], ROWS, &[last - 1], &[NodeId::new(0)])
        .unwrap()
        .to_device(gpu.device())
        .unwrap();
    let found = ops::aggregate_beside_self(
        &Pass::inference().on(Some(&gpu)).unwrap(),
        &block,
        &table,
        &Reduce::Mean,
    )
    .unwrap();
    assert_close(&found, &tail.view([1, 128]), 0.0);
}
