//! Outputs and gradients of DGL's and PyG's own layers; see `tests/golden/README.md`.

use std::collections::HashMap;

use nhop_models::tch::nn::VarStore;
use nhop_models::tch::{Device, Tensor};
use nhop_models::{Aggregator, Block, Finish, Init, Layer, ModelError, Pass, Sage};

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
        Block::new(&ids("indptr"), &ids("indices"), 40).unwrap()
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
        let out = layer.forward(&Pass::inference(), &self.block(), &x, &Finish::none()).unwrap();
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
    let cases: [(_, _, &[&str], _); 5] = [
        ("dgl_sage_mean", Aggregator::Mean, &dgl, "fc_self.bias"),
        ("dgl_sage_pool", Aggregator::Pool, &dgl, "fc_self.bias"),
        ("dgl_sage_gcn", Aggregator::Gcn, &["fc_neigh.weight"], "bias"),
        ("pyg_sage_mean", Aggregator::Mean, &pyg, "lin_l.bias"),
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
