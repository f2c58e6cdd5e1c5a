//! Outputs and gradients of DGL's and PyG's own layers; see `tests/golden/README.md`.

use std::collections::HashMap;

use nhop_models::ops::{self, Norms, Reduce};
use nhop_models::tch::nn::VarStore;
use nhop_models::tch::{Device, Tensor};
use nhop_models::{
    Aggregator, Block, Decomposition, EdgeGat, Epilogue, Gat, Gin, Init, Layer, ModelError, Order,
    Pass, Readout, RelGraphConv, Sage, Skip,
};

use crate::assert_close;

struct Golden {
    name: &'static str,
    tensors: HashMap<String, Tensor>,
}

impl Golden {
    fn load(name: &'static str) -> Self {
        let path = format!("{}/tests/golden/{name}.safetensors", env!("CARGO_MANIFEST_DIR"));
        Self { name, tensors: Tensor::read_safetensors(path).unwrap().into_iter().collect() }
    }

    fn block(&self) -> Block {
        let ids = |name| {
            Vec::<i64>::try_from(&self.tensors[name])
                .unwrap()
                .into_iter()
                .map(|id| id as u32)
                .collect::<Vec<_>>()
        };
        let mut block = Block::new(&ids("indptr"), &ids("indices"), 40).unwrap();
        if let Some(features) = self.tensors.get("edge_attr") {
            block = block.with_edge_features(features).unwrap();
        }
        if let Some(weights) = self.tensors.get("edge_weight") {
            block = block.with_edge_weights(weights).unwrap();
        }
        match self.tensors.contains_key("etype") {
            true => block
                .with_relations(&Vec::from_iter(ids("etype").into_iter().map(|id| id as u16)))
                .unwrap(),
            false => block,
        }
    }

    /// `convert` gives each of our variables from a look-up of theirs; it serves for gradients too.
    fn check<L: Layer>(
        &self,
        build: impl FnOnce(&Init) -> Result<L, ModelError>,
        convert: impl Fn(&str, &dyn Fn(&str) -> Tensor) -> Tensor,
    ) {
        let store = VarStore::new(Device::Cpu);
        let layer = build(&Init::new(store.root(), 0)).unwrap();
        let theirs = |kind: &str, name: &str| {
            convert(name, &|key| self.tensors[&format!("{kind}.{key}")].shallow_clone())
        };
        store
            .variables()
            .iter()
            .for_each(|(name, variable)| variable.detach().copy_(&theirs("param", name)));

        let x = self.tensors["x"].copy().set_requires_grad(true);
        let out = layer.forward(&Pass::inference(), &self.block(), &x, &Epilogue::none()).unwrap();
        (&out * &self.tensors["grad_out"]).sum(None).backward();

        let close = |what: &str, found: &Tensor, expected: &Tensor| {
            assert_close(&format!("{} {what}", self.name), found, expected, 1e-4)
        };
        close("out", &out, &self.tensors["out"]);
        close("grad_x", &x.grad(), &self.tensors["grad_x"]);
        store
            .variables()
            .iter()
            .for_each(|(name, variable)| close(name, &variable.grad(), &theirs("grad", name)));
        let count =
            |tensors: &mut dyn Iterator<Item = &Tensor>| tensors.map(Tensor::numel).sum::<usize>();
        let mut parameters = self
            .tensors
            .iter()
            .filter(|(key, _)| key.starts_with("param."))
            .map(|(_, tensor)| tensor);
        assert_eq!(count(&mut store.variables().values()), count(&mut parameters));
    }
}

#[test]
fn sage() {
    let (dgl, pyg) = (["fc_self.weight", "fc_neigh.weight"], ["lin_r.weight", "lin_l.weight"]);
    let cases: [(_, _, &[&str], _); 7] = [
        ("dgl_sage_mean", Aggregator::Mean, &dgl, "fc_self.bias"),
        ("dgl_sage_pool", Aggregator::Pool, &dgl, "fc_self.bias"),
        ("dgl_sage_gcn", Aggregator::Gcn, &["fc_neigh.weight"], "bias"),
        ("pyg_sage_mean", Aggregator::Mean, &pyg, "lin_l.bias"),
        ("pyg_sage_sum", Aggregator::Sum, &pyg, "lin_l.bias"),
        (
            "pyg_sage_weighted",
            Aggregator::Sum,
            &["lin_root.weight", "lin_rel.weight"],
            "lin_rel.bias",
        ),
        ("pyg_sage_max", Aggregator::Max, &pyg, "lin_l.bias"),
    ];
    for (file, aggregator, weights, bias) in cases {
        Golden::load(file).check(
            |init| Sage::new(init, 8, 6, aggregator),
            |name, get| match name {
                "weight" => {
                    Tensor::cat(&weights.iter().map(|key| get(key)).collect::<Vec<_>>(), 1).tr()
                }
                "pool_weight" => get("fc_pool.weight").tr(),
                "pool_bias" => get("fc_pool.bias"),
                _ => get(bias),
            },
        );
    }
}

#[test]
fn gat() {
    let (dgl, pyg) = (["fc.weight", "attn_l", "attn_r"], ["lin.weight", "att_src", "att_dst"]);
    let plain = Gat::builder(8, 3, 5);
    let cases = [
        ("dgl_gat", plain, dgl, "bias"),
        ("dgl_gat_residual", plain.skip(Skip::Linear), dgl, "res_fc.bias"),
        ("dgl_gat_residual_identity", Gat::builder(8, 2, 4).skip(Skip::Identity), dgl, "bias"),
        ("pyg_gat_concat", plain, pyg, "bias"),
        ("pyg_gat_concat_loops", plain.self_loops(true), pyg, "bias"),
        ("pyg_gat_mean", plain.average(true), pyg, "bias"),
        ("pyg_gat_mean_loops", plain.average(true).self_loops(true), pyg, "bias"),
        (
            "pyg_gat_two_weights",
            plain.two_weights(true),
            ["lin_src.weight", "att_src", "att_dst"],
            "bias",
        ),
    ];
    for (file, builder, [weight, source, destination], bias) in cases {
        for order in [Order::AggregateFirst, Order::ProjectFirst] {
            Golden::load(file).check(
                |init| builder.order(order).build(init),
                |name, get| match name {
                    "weight" => get(weight).tr(),
                    "destination_weight" => get("lin_dst.weight").tr(),
                    "skip_weight" => get("res_fc.weight").tr(),
                    "source_attention" => get(source).get(0),
                    "destination_attention" => get(destination).get(0),
                    _ => get(bias),
                },
            );
        }
    }
}

#[test]
fn attention_by_edge() {
    let (plain, looped) = (Gat::builder(8, 3, 5), Gat::builder(8, 3, 5).self_loops(true));
    for (file, builder, features) in
        [("pyg_gat_concat_loops", looped, 0), ("pyg_gat_edges", looped, 3)]
    {
        Golden::load(file).check(
            |init| EdgeGat::new(init, builder, features),
            |name, get| match name {
                "weight" => get("lin.weight").tr(),
                "edge_weight" => get("lin_edge.weight").tr(),
                "source_attention" => get("att_src").get(0),
                "destination_attention" => get("att_dst").get(0),
                "edge_attention" => get("att_edge").get(0),
                _ => get(name),
            },
        );
    }
    for (file, builder, features) in
        [("pyg_gatv2", plain.average(true), 0), ("pyg_gatv2_edges", looped, 3)]
    {
        Golden::load(file).check(
            |init| EdgeGat::v2(init, builder, features),
            |name, get| match name {
                "weight" => get("lin_l.weight").tr(),
                "source_bias" => get("lin_l.bias"),
                "destination_weight" => get("lin_r.weight").tr(),
                "destination_bias" => get("lin_r.bias"),
                "edge_weight" => get("lin_edge.weight").tr(),
                "attention" => get("att").get(0),
                _ => get(name),
            },
        );
    }
}

#[test]
fn gine() {
    Golden::load("pyg_gine").check(
        |init| Gin::new(init, [8, 7, 6], [false; 2])?.with_edge_features(init, 3),
        |name, get| match name {
            "epsilon" => get("eps"),
            "edge_weight" => get("lin.weight").tr(),
            "edge_bias" => get("lin.bias"),
            "hidden_weight" => get("nn.0.weight").tr(),
            "hidden_bias" => get("nn.0.bias"),
            "weight" => get("nn.2.weight").tr(),
            _ => get("nn.2.bias"),
        },
    );
}

#[test]
fn rgcn() {
    for (file, decomposition) in [
        ("dgl_rgcn", Decomposition::Full),
        ("dgl_rgcn_basis", Decomposition::Basis(3)),
        ("dgl_rgcn_bdd", Decomposition::BlockDiagonal(2)),
    ] {
        Golden::load(file).check(
            |init| RelGraphConv::builder(8, 6, 5).decomposition(decomposition).build(init),
            |name, get| match name {
                "weight" if file.ends_with("bdd") => get("linear_r.W").view([5, 2, 4, 3]),
                "weight" => get("linear_r.W"),
                "coefficients" => get("linear_r.coeff"),
                "bias" => get("h_bias"),
                _ => get(name),
            },
        );
    }
}

/// GCN's operator with the block's own degrees as norms, and no self loops, as DGL has it.
#[derive(Debug)]
struct BlockNormed {
    reduce: Reduce,
    weight: Tensor,
    bias: Tensor,
}

impl Layer for BlockNormed {
    fn forward(
        &self,
        pass: &Pass,
        block: &Block,
        x: &Tensor,
        epilogue: &Epilogue,
    ) -> Result<Tensor, ModelError> {
        ops::dense(
            pass,
            &ops::aggregate(pass, block, x, &self.reduce)?,
            &self.weight,
            Some(&self.bias),
            epilogue,
        )
    }
}

#[test]
fn gcn() {
    let golden = Golden::load("dgl_gcn");
    let norm = |degrees: Tensor| degrees.clamp_min(1).rsqrt();
    let sources = norm(golden.tensors["indices"].bincount::<Tensor>(None, 40));
    let destinations = norm(golden.tensors["indptr"].diff::<Tensor>(1, 0, None, None));
    let reduce = Reduce::Scaled(
        Norms::new(Some(&sources), &destinations, &destinations.zeros_like()).unwrap(),
    );
    golden.check(
        |init| {
            Ok(BlockNormed {
                reduce,
                weight: init.glorot("weight", 8, 6)?,
                bias: init.zeros("bias", 6)?,
            })
        },
        |name, get| get(name),
    );
}

#[test]
fn gin() {
    Golden::load("dgl_gin").check(
        |init| Gin::new(init, [8, 7, 6], [false; 2]),
        |name, get| match name {
            "epsilon" => get("eps"),
            "hidden_weight" => get("apply_func.0.weight").tr(),
            "hidden_bias" => get("apply_func.0.bias"),
            "weight" => get("apply_func.2.weight").tr(),
            _ => get("apply_func.2.bias"),
        },
    );
}

#[test]
fn readouts() {
    for (file, readout) in [
        ("dgl_readout_sum", Readout::Sum),
        ("dgl_readout_mean", Readout::Mean),
        ("dgl_readout_max", Readout::Max),
    ] {
        let tensors = Golden::load(file).tensors;
        let offsets = Vec::from_iter(
            Vec::<i64>::try_from(&tensors["graph_ptr"]).unwrap().into_iter().map(|row| row as u32),
        );
        let graphs = Block::of_graphs(&offsets, &[0, 1, 2].map(nhop_graph::NodeId::new)).unwrap();
        let x = tensors["x"].copy().set_requires_grad(true);
        let out = readout.apply(&Pass::inference(), &graphs, &x).unwrap();
        (&out * &tensors["grad_out"]).sum(None).backward();
        assert_close(file, &out, &tensors["out"], 1e-4);
        assert_close(file, &x.grad(), &tensors["grad_x"], 1e-4);
    }
}
