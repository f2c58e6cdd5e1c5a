//! Layer-wise inference against a forward pass over the whole graph.

use nhop_graph::{Communities, Dataset, NodeId, Split};
use nhop_models::{
    Aggregator, Block, Epilogue, Gat, Gcn, Init, Layer, Model, ModelError, Network, Pass, Sage,
    Skip, ops,
};
use nhop_torch::tch::nn::VarStore;
use nhop_torch::tch::{Device, Kind, Tensor};
use nhop_train::{Config, Event, Job, ModelKind, Predictor, TrainError, Trainer, Worker};

const FEATURES: usize = 40;
const WIDTHS: [usize; 4] = [FEATURES, 12, 12, 8];

/// The network that `config` describes, built here from its parts.
fn network(config: &Config, init: &Init) -> Network {
    let layer = |index: usize| -> Box<dyn Layer> {
        let (init, inputs, outputs) =
            (init.sub("layers").sub(index), WIDTHS[index], WIDTHS[index + 1]);
        let gat = if index == 2 {
            Gat::builder(inputs, 4, outputs).average(true)
        } else {
            Gat::builder(inputs, 4, outputs / 4)
        };
        match config.model {
            ModelKind::Sage => {
                Box::new(Sage::new(&init, inputs, outputs, config.aggregator).unwrap())
            }
            ModelKind::Gcn => Box::new(Gcn::new(&init, inputs, outputs).unwrap()),
            _ => Box::new(gat.skip(Skip::Linear).self_loops(true).build(&init).unwrap()),
        }
    };
    Network::new((0..3).map(layer).collect())
}

fn whole_graph_pass(data: &Dataset, network: &Network) -> Tensor {
    let graph = data.graph();
    let offsets: Vec<_> = graph.offsets().iter().map(|&offset| offset as u32).collect();
    let block =
        Block::new(&offsets, bytemuck::cast_slice(graph.sources()), graph.node_count()).unwrap();
    let degrees: Vec<_> = offsets.windows(2).map(|ends| (ends[1] - ends[0]) as f32).collect();
    let pass = Pass::inference().with_degrees(&Tensor::from_slice(&degrees)).unwrap();
    let x =
        Tensor::from_slice(data.features().unwrap().values().unwrap()).view([-1, FEATURES as i64]);
    network.forward(&pass, &[block.clone(), block.clone(), block], &x).unwrap()
}

fn compare(worker: &Worker, config: Config) -> Result<(), TrainError> {
    let store = VarStore::new(Device::Cpu);
    let expected =
        whole_graph_pass(worker.data(), &network(&config, &Init::new(store.root(), config.seed)));
    let predictor = Predictor::untrained(worker, &config)?;
    for ids in [Vec::from_iter(0..9000), vec![8999, 3, 8999, 4500], vec![]] {
        let (nodes, mut rows) = (Vec::from_iter(ids.iter().map(|&id| NodeId::new(id as u32))), 0);
        let found = predictor.predict(&nodes, true, |event| {
            if let Event::Inference { done, .. } = event {
                rows = done;
            }
        })?;
        assert!(
            found.outputs().allclose(
                &expected.index_select(0, &Tensor::from_slice::<i64>(&ids)),
                1e-4,
                1e-5,
                false
            ),
            "{config:?}"
        );
        assert_eq!(found.embeddings().unwrap().size(), [ids.len() as i64, 12]);
        assert_eq!(rows < 3000, ids.len() < 5, "{rows} rows were computed");
    }
    Ok(())
}

fn settings(model: ModelKind, aggregator: Aggregator) -> Result<(Dataset, Config), TrainError> {
    let mut config = Config::default();
    (config.model, config.aggregator, config.hidden) = (model, aggregator, 12);
    Ok((Communities::new(9000).degree(3).features(FEATURES).generate(0)?, config))
}

#[test]
fn layer_wise_inference_equals_a_whole_graph_pass_in_memory_and_spilled() {
    let sages = [Aggregator::Mean, Aggregator::Gcn, Aggregator::Pool, Aggregator::Max]
        .map(|how| (ModelKind::Sage, how));
    for (model, aggregator) in sages
        .into_iter()
        .chain([ModelKind::Gcn, ModelKind::Gat].map(|model| (model, Aggregator::Mean)))
    {
        for job in [Job::new(), Job::new().memory_budget(1 << 20)] {
            job.run(|| settings(model, aggregator), compare).unwrap();
        }
    }
}

/// A model that is not a `Network` to the trainer, so it is evaluated on samples.
struct Opaque(Network);

impl Model for Opaque {
    fn forward(
        &self,
        pass: &Pass,
        blocks: &[Block],
        x: &Tensor,
    ) -> Result<Tensor, nhop_models::ModelError> {
        self.0.forward(pass, blocks, x)
    }
}

#[test]
fn sampled_evaluation_with_every_neighbor_equals_the_exact_one() {
    let evaluate = |worker: &Worker, mut config: Config| -> Result<_, TrainError> {
        (config.fanouts, config.metric) =
            (vec![nhop_sampler::Fanout::All; 3], nhop_train::Metric::RocAuc);
        let nodes = worker.data().splits().nodes(Split::Valid);
        let sampled =
            Trainer::with_model(worker, &config, |init, _, _| Ok(Opaque(network(&config, init))))?
                .evaluate(nodes)?;
        Ok(sampled.unwrap() - Trainer::new(worker, &config)?.evaluate(nodes)?.unwrap())
    };
    assert!(
        Job::new().run(|| settings(ModelKind::Sage, Aggregator::Mean), evaluate).unwrap().abs()
            < 1e-5
    );
}

#[test]
fn a_graph_that_is_reordered_for_the_cache_gives_the_same_outputs() {
    let prepare = || {
        let (_, config) = settings(ModelKind::Sage, Aggregator::Mean)?;
        Ok((Communities::new(40_000).degree(20).features(FEATURES).generate(0)?, config))
    };
    let compare = |worker: &Worker, config: Config| -> Result<_, TrainError> {
        let store = VarStore::new(Device::Cpu);
        let expected = whole_graph_pass(
            worker.data(),
            &network(&config, &Init::new(store.root(), config.seed)),
        );
        let found = Predictor::untrained(worker, &config)?.predict(
            &Vec::from_iter(worker.data().graph().nodes()),
            false,
            |_| {},
        )?;
        Ok(found.outputs().allclose(&expected, 1e-4, 1e-5, false))
    };
    assert!(Job::new().run(prepare, compare).unwrap());
}

/// Gives each node the mean of its sources' ids, which it looks up as GCN looks up degrees.
#[derive(Debug)]
struct MeanOfIds {
    ids: Tensor,
    reads_in_place: bool,
    _weight: Tensor,
}

impl Layer for MeanOfIds {
    fn forward(
        &self,
        pass: &Pass,
        block: &Block,
        _: &Tensor,
        _: &Epilogue,
    ) -> Result<Tensor, ModelError> {
        ops::aggregate(pass, block, &block.of_sources(&self.ids)?, &ops::Reduce::Mean)
    }

    fn reads_in_place(&self, _: Device) -> bool {
        self.reads_in_place
    }
}

#[test]
fn a_layer_of_ones_own_is_told_the_nodes_of_its_sources() {
    fn check(worker: &Worker, config: Config) -> Result<(), TrainError> {
        let graph = worker.data().graph();
        let ids = Tensor::arange(9000, (Kind::Float, Device::Cpu)).view([-1, 1]).repeat([1, 8]);
        let mean = |node| {
            let sources = graph.in_neighbors(node).unwrap();
            sources.iter().map(|source| source.get() as f32).sum::<f32>()
                / sources.len().max(1) as f32
        };
        let expected = Tensor::from_slice(&Vec::from_iter(graph.nodes().map(mean)));
        for reads_in_place in [false, true] {
            let trainer = Trainer::with_model(worker, &config, |init, _, _| {
                let layer = |index| -> Result<Box<dyn Layer>, TrainError> {
                    let _weight = init.sub(index).glorot("weight", 1, 1)?;
                    Ok(Box::new(MeanOfIds { ids: ids.shallow_clone(), reads_in_place, _weight }))
                };
                Ok(Network::new((0..3).map(layer).collect::<Result<_, _>>()?))
            })?;
            assert!(trainer.vectors()?.select(1, 0).allclose(&expected, 1e-4, 1e-2, false));
        }
        Ok(())
    }
    for job in [Job::new(), Job::new().memory_budget(1 << 20)] {
        job.run(|| settings(ModelKind::Sage, Aggregator::Mean), check).unwrap();
    }
}

/// Says that it reads in place, and then writes.
#[derive(Debug)]
struct Overwriting(Sage);

impl Layer for Overwriting {
    fn forward(
        &self,
        pass: &Pass,
        block: &Block,
        x: &Tensor,
        epilogue: &Epilogue,
    ) -> Result<Tensor, ModelError> {
        self.0.forward(pass, block, &x.detach().zero_(), epilogue)
    }

    fn reads_in_place(&self, _device: Device) -> bool {
        true
    }
}

#[test]
fn neither_a_layer_nor_a_reader_of_batches_can_change_the_features() -> Result<(), TrainError> {
    let (data, mut config) = settings(ModelKind::Sage, Aggregator::Mean)?;
    (config.epochs, config.fanouts) = (1, config.fanouts[..1].to_vec());
    let features = data.features().unwrap().values().unwrap().clone();
    let (before, worker) = (features.to_vec(), Job::new().worker(data, &config)?);
    let mut trainer = Trainer::with_model(&worker, &config, |init, inputs, outputs| {
        Ok(Network::new(vec![Box::new(Overwriting(Sage::new(
            init,
            inputs,
            outputs,
            Aggregator::Mean,
        )?))]))
    })?;
    let loader = nhop_train::Loader::new(
        &worker,
        trainer.schedule(),
        config.sampling(),
        nhop_train::Inputs::InPlace,
    )?;
    for batch in loader.batches(0..1)? {
        let batch = batch?;
        assert_eq!(
            batch.tensors()?.features().unwrap().detach().zero_().size(),
            [9000, FEATURES as i64]
        );
        trainer.step(&batch)?;
    }
    trainer.fit(|_| {})?;
    assert!(features[..] == before[..]);
    Ok(())
}
