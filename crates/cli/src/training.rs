//! What `nhop train` and `nhop tune` share: the flags that say what is learned from what, and telling the result.

use std::path::{Path, PathBuf};

use anyhow::Result;
use nhop_formats::Notes;
use nhop_graph::{Dataset, Split, Splits};
use nhop_train::{Config, Report, Run, TaskKind};
use serde_json::Value;

use crate::Usage;
use crate::data::DataFlags;
use crate::info::Summary;
use crate::link_choice::LinkChoice;
use crate::output::{self, tell};
use crate::settings::{self, Given, SettingFlags};
use crate::source::{Source, fractions, warn_of_leaks, warn_of_twins};

#[derive(clap::Args)]
pub struct TrainingFlags {
    /// A data set, or anything that `nhop import` takes [default: a generated graph]
    data: Option<PathBuf>,
    /// The same as DATA
    #[arg(long, value_name = "DATA", conflicts_with = "data")]
    dataset: Option<PathBuf>,
    /// For --task link or edge: the shares of links that train, validate and test [default: the data's, or 0.85,0.05,0.1; with times, 0.7,0.15,0.15]
    #[arg(long, value_name = "0.85,0.05,0.1", value_parser = fractions)]
    edge_split: Option<[f64; 3]>,
    #[command(flatten)]
    links: LinkChoice,
    #[command(flatten)]
    flags: DataFlags,
    #[command(flatten)]
    pub settings: SettingFlags,
}

/// Data and settings that are ready to be trained on.
pub struct Prepared {
    pub data: Dataset,
    pub config: Config,
    /// What a run keeps, to find and encode the data again.
    pub source: Value,
    pub leaking_share: Option<f64>,
}

/// A run whose data and settings are the defaults.
#[derive(Clone, Copy)]
pub struct Earlier<'a> {
    pub run: &'a Run,
    /// Whether a new run starts from it. Otherwise it is continued.
    pub is_start: bool,
}

impl TrainingFlags {
    fn path(&self) -> Option<&Path> {
        self.data.as_deref().or(self.dataset.as_deref())
    }

    /// The arguments that name the data.
    pub fn data_arguments(&self) -> Result<Vec<String>> {
        let split = self
            .edge_split
            .map(|[train, valid, test]| format!("--edge-split={train},{valid},{test}"));
        let path = self.path().map(|path| path.to_string_lossy().into());
        Ok(path
            .into_iter()
            .chain(self.flags.as_arguments()?)
            .chain(split)
            .chain(self.links.as_arguments())
            .collect())
    }

    /// Reads and encodes the data, and settles the settings: those `given`, over an `earlier` run's or the defaults.
    /// The model `is_kept` if there is an `--out`.
    pub fn prepare(
        &self,
        given: &Given,
        earlier: Option<Earlier>,
        is_kept: bool,
    ) -> Result<Prepared> {
        let keeps_split =
            earlier.is_some_and(|earlier| earlier.is_start || earlier.run.init().is_some());
        let earlier = earlier.map(|earlier| earlier.run);
        let has_data = self.path().is_some() || !self.flags.given()?.is_empty();
        let flags = if given.all.both_directions == Some(true) && has_data {
            self.flags.with_reverses()
        } else {
            self.flags.clone()
        };
        let mut source = earlier
            .map(Source::of)
            .transpose()?
            .unwrap_or_default()
            .overridden(self.path(), &flags)?;
        let folds = given.all.folds.unwrap_or(0).min(1 << 32);
        if keeps_split {
            if folds > 0 {
                return Err(Usage(
                    "--folds would test on what the earlier run has learned; leave it out".into(),
                )
                .into());
            }
            source = source.with_labels_as_before()?;
        }
        if folds > 0 {
            source = source.for_folds();
        }
        source.edge_split = self.edge_split.or(source.edge_split);
        source.links = self.links.over(earlier.map(|_| &source.links), &given.all)?;
        let data = source.load_to_train()?;
        source.tell_news(&data)?;
        let (mut leaking_share, keeps_links) = (None, source.keeps_split_of(&data));
        let kind = given
            .all
            .task
            .or(earlier.map(|run| run.config().task))
            .or(self.links.asks_for_lists(&given.all).then_some(TaskKind::Link))
            .unwrap_or(TaskKind::for_data(&data));
        let mut data = source.for_task(data, kind)?;
        let task = kind.task_on(&data);
        if task.holds_out_links() {
            let weighted = given.all.weighted.or(earlier.map(|run| run.config().weighted));
            if let Some(name) =
                earlier.is_none().then(|| source.links.settle(&data)).transpose()?.flatten()
            {
                tell(format!(
                    "predicting the relation {name}, with the others passing messages; --link-relation chooses"
                ));
            }
            if source.links.per_user && !keeps_links && !source.splits_by_time() {
                tell(
                    "warning: without --time, --per-user holds out a random part of each user's links, and not its latest",
                );
            }
            data = source.for_links(data, weighted == Some(true))?;
            leaking_share = keeps_links.then(|| warn_of_leaks(&data)).transpose()?.flatten();
            warn_of_twins(&data)?;
        }
        if let Some(labels) = data.labels().filter(|_| folds > 2) {
            // The defaults follow the size of a fold's split, and not of the one that folds replace.
            let splits = Splits::fold(labels, [0, folds], 0);
            data = data.with_splits(splits)?;
        }
        let defaults =
            earlier.map_or_else(|| given.defaults_for(kind, &data), |run| run.config().clone());
        let config = given.over(&defaults)?;
        config.check_data(&data)?;
        if config.folds > 0 && is_kept {
            return Err(Usage(
                "--folds trains a model for each fold and keeps none; leave out --out".into(),
            )
            .into());
        }
        given.warn_of_unused(&config, &defaults, &data);
        let (flags, is_new) = (&self.flags, earlier.is_none());
        let draws_links = task.holds_out_links() && !keeps_links && !source.splits_by_time();
        let is_drawn = draws_links || (task.uses_labels() && Notes::of(&data)?.has_drawn_split());
        let unused = [
            (
                "split-seed",
                "a random split, such as --split 0.6,0.2,0.2",
                is_new && folds == 0 && flags.split_seed.is_some() && !is_drawn,
            ),
            (
                "no-validation",
                "a split that lacks validation nodes",
                is_new && flags.no_validation && !data.splits().nodes(Split::Valid).is_empty(),
            ),
            (
                "split-seed",
                "a random split, which --folds replaces; use --seed",
                folds > 0 && flags.split_seed.is_some(),
            ),
            (
                "edge-split",
                "--task link",
                self.edge_split.is_some() && !task.holds_out_links() && data.history().is_none(),
            ),
            (
                "per-user",
                "--task link, and --edge-split where the data has its own split",
                self.links.per_user && (keeps_links || !task.holds_out_links()),
            ),
            (
                "link-relation",
                "--task link, and with times --per-user or --metric recall",
                self.links.link_relation.is_some() && !task.holds_out_links(),
            ),
            (
                "checkpoint-every",
                "--out",
                self.settings.flags.0.checkpoint_every.is_some() && !is_kept,
            ),
        ];
        unused
            .iter()
            .filter(|(.., is_unused)| *is_unused)
            .for_each(|(flag, lack, _)| settings::warn_of_no_effect(flag, lack));
        if task.uses_labels() && config.node_feats {
            for column in Notes::of(&data)?.telltale_columns(&data)?.iter().take(5) {
                let column = column.replace(char::is_control, " ");
                tell(format!(
                    "warning: the column `{column}` alone gives the label away; unless it is known before the label is, leave it out with --ignore"
                ));
            }
        }

        let mut data = source.encode(data, &config, is_new)?;
        if let Some(run) = earlier.filter(|_| keeps_split) {
            data = crate::later::split(run, data, Run::keeping_split)?;
        }
        Ok(Prepared { data, config, source: serde_json::to_value(source)?, leaking_share })
    }
}

/// Says what is about to be trained on `data`, and fits `config` to the CPU unless that is `on_gpu`.
pub fn announce(data: &Dataset, config: &mut Config, on_gpu: bool) {
    if !on_gpu {
        settings::fit_precision_to_cpu(config);
    }
    tell(format!(
        "data: {}",
        Summary::of(data).for_run(!config.built_in_task().uses_labels() && !config.is_timed())
    ));
    tell(format!("settings: {}", settings::as_flags(config, data)));
    if config.has_fixed_means(data) {
        tell("the first layer takes the mean of all neighbours, which is computed once");
    }
}

/// Prints `report`, of a run that was kept in `out` if that is given.
pub fn conclude(report: Report, out: Option<&Path>, json: bool) -> Result<()> {
    if let Some(out) = out.map(Path::to_string_lossy) {
        let out = shlex::try_quote(&out)?;
        if report.interrupted {
            anyhow::bail!(
                "interrupted; the run is saved, and `nhop train --out {out} --resume` continues it"
            );
        }
        tell(format!("to predict: nhop predict {out} --out predictions.csv"));
    }
    for chosen in report.calibration.iter().flat_map(|fitted| &fitted.threshold) {
        let (class, probability) =
            (chosen.class.replace(char::is_control, " "), chosen.probability);
        tell(format!(
            "`{class}` is predicted above a probability of {probability:.3}, chosen by the validation {}",
            chosen.objective
        ));
    }
    report.treatments().iter().for_each(tell);
    report.warnings().iter().for_each(|warning| tell(format!("warning: {warning}")));
    if json {
        return output::print(serde_json::to_string(&report)?);
    }
    let [valid, test] =
        [report.valid, report.test].map(|score| score.map_or("none".into(), |x| format!("{x:.4}")));
    let counts = [(report.runs.len(), "runs"), (report.folds.len(), "folds")];
    let counts = counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!("{count} {what}"));
    let means = Some(Vec::from_iter(counts).join(" of ")).filter(|counts| !counts.is_empty());
    let means = means.map(|counts| format!(", the means of {counts}")).unwrap_or_default();
    let spread = report.test_std.map(|spread| format!(" ± {spread:.4}")).unwrap_or_default();
    let others =
        String::from_iter(report.scores.iter().map(|(name, score)| format!("\n{name} {score:.4}")));
    let sampled = settings::sampled_with(&report.eval_fanouts)
        .map(|how| format!(", {how}"))
        .unwrap_or_default();
    let refitted =
        if report.refitted { ", after training again with the links that validated" } else { "" };
    let positive = report.positive.map(|class| {
        format!(", with `{}` as the positive class", class.replace(char::is_control, " "))
    });
    let baseline = report
        .baseline
        .zip(report.baseline_name)
        .map(|(score, name)| format!("\nbaseline {score:.4} ({name})"));
    let [positive, baseline] = [positive, baseline].map(Option::unwrap_or_default);
    output::print(format!(
        "test {} {test}{spread} (valid {valid}, at epoch {}){refitted}{positive}{means}{sampled}{baseline}{others}",
        report.metric, report.best_epoch
    ))
}
