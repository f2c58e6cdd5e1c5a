//! `nhop bench`: the work, flags and JSON keys of the scripts in `bench/peers`.

use std::fs;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use nhop_graph::{History, Key, NodeId, Split};
use nhop_models::Meter;
use nhop_sampler::{TimedSampler, Walker};
use nhop_train::{
    Batch, Config, Inputs, Loader, Metric, ModelKind, Predictor, Schedule, Trainer, Worker,
};
use rayon::prelude::*;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::data::DataFlags;
use crate::output;
use crate::placement::{self, PlacementFlags};
use crate::settings::{self, SettingFlags};
use crate::source::Source;

#[derive(clap::Args)]
pub struct Args {
    /// The graph, as `make_graph.py` writes it or in any other layout
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    #[command(flatten)]
    plan: Plan,
    #[command(flatten)]
    settings: SettingFlags,
    #[command(flatten)]
    placement: PlacementFlags,
}

#[derive(Clone, clap::Args, Serialize, Deserialize)]
struct Plan {
    /// What to time
    #[arg(long, default_value = "train")]
    what: What,
    /// Timed batches
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    steps: u32,
    /// Untimed batches before them
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    warmup: u32,
    /// Hops in a walk
    #[arg(long, value_name = "N", default_value_t = 80)]
    walk_length: u16,
    /// Validation batches after training
    #[arg(long, value_name = "N", default_value_t = 0)]
    eval_steps: usize,
    /// Also measure the CPU's peak arithmetic and its bandwidth for gathers
    #[arg(long)]
    limits: bool,
    /// When this command's process was created, in seconds since the machine started.
    #[arg(skip)]
    born: f64,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum What {
    /// Sampling, with every hop relabelled; with times, a tree for each example's first node
    Sample,
    /// Whole training steps, sampling included
    Train,
    /// Exact layer-wise inference for every node
    Infer,
    /// Uniform random walks from random nodes
    Walk,
}

type Figures = Map<String, Value>;

fn uptime() -> f64 {
    let now = clock_gettime(ClockId::Boottime);
    now.tv_sec as f64 + now.tv_nsec as f64 * 1e-9
}

/// The number in position `index` after `label` in one of the kernel's files on this process.
fn process_figure(file: &str, label: &str, index: usize) -> Result<f64> {
    let text = fs::read_to_string(format!("/proc/self/{file}"))?;
    let figure = text
        .rsplit_once(label)
        .and_then(|(_, rest)| rest.split_whitespace().nth(index)?.parse().ok());
    figure.with_context(|| format!("cannot read /proc/self/{file}"))
}

/// What the CPU's kernels have done in each of the `seconds` since `before`.
fn rates(mut before: Meter, seconds: f64) -> Value {
    let now = Meter::read();
    before.flops = (now.flops - before.flops) / seconds;
    before.gathered_bytes = (now.gathered_bytes - before.gathered_bytes) / seconds;
    json!(before)
}

impl Plan {
    fn timed(&self) -> Range<usize> {
        self.warmup as usize..self.warmup as usize + self.steps as usize
    }

    /// Times `step` over the loader's batches. The timed ones come from threads that start with
    /// the clock, so none is made ahead of it. `step` is told when it has the last of a series.
    fn time(
        &self,
        worker: &Worker,
        loader: &Loader,
        mut step: impl FnMut(&Batch, bool) -> Result<()>,
    ) -> Result<Figures> {
        let mut first_batch = None;
        for batch in loader.batches(0..self.warmup as usize)? {
            step(&batch?, true)?;
            worker.synchronize()?;
            first_batch.get_or_insert_with(|| uptime() - self.born);
        }
        let (before, start) = (Meter::read(), Instant::now());
        for (batch, done) in loader.batches(self.timed())?.zip(1..) {
            step(&batch?, done == self.steps)?;
        }
        worker.synchronize()?;
        let seconds = start.elapsed().as_secs_f64();
        let rate = f64::from(self.steps) / seconds;
        Ok(Map::from_iter([
            ("per_s".into(), rates(before, seconds)),
            ("batches_per_s".into(), json!(rate)),
            ("first_batch_s".into(), json!(first_batch)),
        ]))
    }

    /// The mean sizes of the timed batches, summed over the ranks, found by sampling them again.
    fn sizes(&self, worker: &Worker, sampler: &Loader) -> Result<Figures> {
        let mut sums = [0.0; 2];
        for batch in sampler.batches(self.timed())? {
            let (edges, nodes) = batch?.sizes()?;
            sums = [sums[0] + edges as f64, sums[1] + nodes as f64];
        }
        worker.group().sum_values(&mut sums)?;
        let [edges, nodes] = sums.map(|sum| json!(sum / f64::from(self.steps)));
        let sizes =
            [("sampled_edges", edges.clone()), ("layer_edges", edges), ("input_nodes", nodes)];
        Ok(sizes.into_iter().map(|(key, size)| (key.into(), size)).collect())
    }
}

fn time_inference(worker: &Worker, plan: &Plan, config: &Config) -> Result<Figures> {
    let (predictor, nodes) =
        (Predictor::untrained(worker, config)?, Vec::from_iter(worker.data().graph().nodes()));
    let before = Meter::read();
    let (mut batches, mut first_batch, start) = (0.0, None, Instant::now());
    let predictions = predictor.predict(&nodes, false, |_| {
        batches += 1.0;
        first_batch.get_or_insert_with(|| uptime() - plan.born);
    })?;
    let seconds = start.elapsed().as_secs_f64();
    let mut figures = settings::entries(json!({
        "seconds": seconds,
        "per_s": rates(before, seconds),
        "nodes_per_s": nodes.len() as f64 / seconds,
        "batches_per_s": batches / seconds,
        "output_mean_abs": predictions.outputs().f_abs()?.f_mean(None)?.f_double_value(&[])?,
        "first_batch_s": first_batch,
    }))?;
    figures.extend(memory(worker)?);
    Ok(figures)
}

fn time_walks(worker: &Worker, plan: &Plan, config: &Config) -> Result<Figures> {
    let (walker, nodes) =
        (Walker::new(worker.data().graph()), worker.data().graph().node_count() as u64);
    let hops = |step: usize| {
        let key = Key::new(config.seed).at(step as u64);
        let starts = Vec::from_iter(
            (0..config.batch_size as u64)
                .map(|walk| NodeId::new(key.at(0).at(walk).below(nodes) as u32)),
        );
        let count = |(part, starts): (usize, &[NodeId])| {
            let walks = walker.walk(starts, plan.walk_length.into(), key.at(1).at(part as u64))?;
            Ok(walks.iter().filter(|&&node| node != Walker::END).count() - starts.len())
        };
        starts.par_chunks(256).enumerate().map(count).sum::<Result<usize>>()
    };
    let first_batch = hops(0).map(|_| uptime() - plan.born)?;
    (1..plan.warmup as usize).map(hops).sum::<Result<usize>>()?;
    let (start, steps) = (Instant::now(), f64::from(plan.steps));
    let (hops, seconds) =
        (plan.timed().map(hops).sum::<Result<usize>>()? as f64, start.elapsed().as_secs_f64());
    let mut figures = settings::entries(json!({
        "batches_per_s": steps / seconds,
        "sampled_edges": hops / steps,
        "layer_edges": hops / steps,
        "input_nodes": config.batch_size,
        "first_batch_s": first_batch,
        "walks_per_s": steps * config.batch_size as f64 / seconds,
        "hops_per_s": hops / seconds,
    }))?;
    figures.extend(memory(worker)?);
    Ok(figures)
}

/// Each thread samples its own batches, as the peers' workers do.
fn time_trees(worker: &Worker, plan: &Plan, config: &Config, history: &History) -> Result<Figures> {
    let examples = worker.data().splits().nodes(Split::Train);
    ensure!(!examples.is_empty(), "the data has no examples to train on");
    let threads = rayon::current_num_threads();
    let new = |_| TimedSampler::new(history.timeline(), config.sampling());
    let mut samplers = (0..threads).map(new).collect::<Result<Vec<_>, _>>()?;
    let batch = |sampler: &mut TimedSampler, step: usize| {
        let key = Key::new(config.seed).at(step as u64);
        let seed = |at| {
            let example =
                history.example(examples[key.at(at).below(examples.len() as u64) as usize]);
            example.map(|example| (example.link.source, example.now))
        };
        let (seeds, nows): (Vec<_>, Vec<_>) =
            (0..config.batch_size as u64).map(seed).collect::<Result<_, _>>()?;
        Ok(sampler.sample(&seeds, &nows, key)?.edges().len())
    };
    let mut edges = |steps: Range<usize>| {
        let on_thread = |(thread, sampler): (usize, &mut TimedSampler)| {
            steps
                .clone()
                .skip(thread)
                .step_by(threads)
                .map(|step| batch(sampler, step))
                .sum::<Result<usize>>()
        };
        samplers.par_iter_mut().enumerate().map(on_thread).sum::<Result<usize>>()
    };
    let first_batch = edges(0..plan.warmup as usize).map(|_| uptime() - plan.born)?;
    let (start, steps) = (Instant::now(), f64::from(plan.steps));
    let (edges, seconds) = (edges(plan.timed())? as f64, start.elapsed().as_secs_f64());
    let mut figures = settings::entries(json!({
        "batches_per_s": steps / seconds,
        "sampled_edges": edges / steps,
        "first_batch_s": first_batch,
    }))?;
    figures.extend(memory(worker)?);
    Ok(figures)
}

fn memory(worker: &Worker) -> Result<Figures> {
    settings::entries(json!({
        "peak_rss_mib": process_figure("status", "VmHWM:", 0)? as u64 / 1024,
        "peak_gpu_mib": worker.peak_gpu_bytes()?.map(|bytes| bytes >> 20),
        "gpu": worker.gpu().map(|gpu| gpu.gpu().info()).transpose()?.map(|info| info.name),
    }))
}

fn measure(worker: &Worker, (plan, config): (Plan, Config)) -> Result<Figures> {
    placement::announce(worker)?;
    if let Some(history) = worker.data().history() {
        ensure!(
            plan.what == What::Sample && worker.gpu().is_none(),
            "with times, only `--what sample` on the CPU is timed here; `nhop train` tells how long its epochs take"
        );
        return time_trees(worker, &plan, &config, history);
    }
    let splits = worker.data().splits();
    let schedule = Schedule::shuffled(splits.nodes(Split::Train), config.batch_size, config.seed)
        .whole_batches_only();
    let mut sampler = Loader::new(worker, schedule.clone(), config.sampling(), Inputs::None)?;
    let mut final_loss = None;
    let mut figures = match plan.what {
        What::Sample => plan.time(worker, &sampler, |batch, _| Ok(batch.prepare()?))?,
        What::Walk => return time_walks(worker, &plan, &config),
        What::Infer => return time_inference(worker, &plan, &config),
        What::Train => {
            let mut trainer = Trainer::new(worker, &config)?;
            let schedule = trainer.schedule().whole_batches_only();
            let sampling = trainer.sampling()?;
            sampler = Loader::new(worker, schedule.clone(), sampling.clone(), Inputs::None)?
                .of(config.built_in_task().examples(&config));
            let mut figures =
                plan.time(worker, &trainer.loader(schedule, sampling)?, |batch, last| {
                    if last {
                        trainer.take_means()?;
                    }
                    trainer.step(batch)?;
                    if last {
                        final_loss = Some(trainer.take_means()?.loss);
                    }
                    Ok(())
                })?;
            if plan.eval_steps > 0 {
                let valid = splits.nodes(Split::Valid);
                let valid = valid
                    .slice(0..valid.len().min(plan.eval_steps.saturating_mul(config.batch_size)));
                figures.insert("valid_accuracy".into(), json!(trainer.evaluate(&valid)?));
            }
            figures
        }
    };
    figures.insert("final_loss".into(), json!(final_loss));
    figures.extend(memory(worker)?);
    figures.extend(plan.sizes(worker, &sampler)?);
    Ok(figures)
}

pub fn run(args: &mut Args) -> Result<()> {
    let born = process_figure("stat", ")", 19)? / rustix::param::clock_ticks_per_second() as f64;
    let (plan, mut job) = (Plan { born, ..args.plan.clone() }, args.placement.job()?);
    // With nothing else to do, the computing threads sample, as they do in the peers.
    if plan.what == What::Sample && args.placement.num_workers == 0 && !args.placement.on_gpu() {
        let threads = job.thread_count();
        job = job.sampling_threads(threads);
    }
    let mut defaults = Config::default();

    if plan.what == What::Infer {
        // There, 0 asks for as many nodes at once as the library likes.
        defaults.eval_batch_size = args
            .settings
            .flags
            .0
            .batch_size
            .take()
            .filter(|&size| size > 0)
            .unwrap_or(defaults.eval_batch_size);
    }
    // The peers' GAT has one head at the end, and neither skips nor self loops.
    args.settings.flags.0.output_heads.get_or_insert(1);
    let given = args.settings.given(job.rank_count())?;
    let is_rgcn = given.all.model == Some(ModelKind::Rgcn);
    let is_relational = is_rgcn || given.all.model == Some(ModelKind::Rgat);
    (defaults.skip, defaults.self_loops) = (false, is_rgcn);
    let holds_out_links = given.all.task.is_some_and(|task| task.task().holds_out_links());
    if holds_out_links {
        defaults.metric = Metric::RocAuc;
    }
    let mut config = given.over(&defaults)?;
    let prepare = || {
        if !args.placement.on_gpu() {
            settings::fit_precision_to_cpu(&mut config);
        }
        let mut flags = DataFlags::default();
        flags.relation =
            (is_relational && args.data.join("etype.npy").exists()).then(|| "etype".into());
        let data = Source::required(Some(&args.data), &flags)?.load()?;
        // As in the peers, every link trains.
        let data =
            if holds_out_links { data.for_links(Some([1.0, 0.0, 0.0]), 0, true)? } else { data };
        Ok((data, (plan.clone(), config.clone())))
    };
    let figures = job.run(prepare, measure)?;

    let mut report = Map::from_iter([("peer".into(), json!("nhop"))]);
    report.extend(figures);
    if plan.limits {
        let (flops, bytes) = (nhop_probe::peak_flops(), nhop_probe::peak_gathered_bytes()?);
        report.insert("limits_per_s".into(), json!({ "flops": flops, "gathered_bytes": bytes }));
    }
    let mut echoed = json!({
        "data": args.data.file_name().map(|name| name.to_string_lossy()),
        "what": plan.what,
        "steps": plan.steps,
        "warmup": plan.warmup,
        "ranks": job.rank_count(),
        "workers": args.placement.num_workers,
    });
    for (key, value) in settings::entries(&config)? {
        echoed[key.replace('-', "_")] = value;
    }
    report.insert("config".into(), echoed);
    report.insert("versions".into(), json!({ "nhop": env!("CARGO_PKG_VERSION") }));
    output::print(Value::from(report))
}
