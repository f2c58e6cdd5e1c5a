//! What follows from the one declaration of each setting.

use libtest_mimic::Trial;
use nhop_train::{Config, ModelKind, Overrides, TaskKind};

use crate::support::{
    SMALL_TABLES, graph_with_seeds, rings_and_paths, small_tables, trials, typed_graph,
};

pub fn trials() -> Vec<Trial> {
    trials![
        short_help_fits_a_screen_and_long_help_has_every_flag,
        the_reference_is_what_the_flags_say,
        a_flag_or_key_that_does_nothing_gets_a_warning,
        a_setting_reads_what_it_prints_and_says_if_its_default_varies,
    ]
}

fn short_help_fits_a_screen_and_long_help_has_every_flag() {
    let sandbox = small_tables();
    let [short, long] = ["train -h", "train --help"].map(|command| sandbox.run(command, 0).0);
    assert!(short.lines().count() <= 30 && short.contains("--model"), "{short}");
    for setting in Config::settings().iter().filter(|setting| setting.form().is_some()) {
        assert!(long.contains(&format!("--{}", setting.key())) && long.contains(setting.group()));
    }
}

fn the_reference_is_what_the_flags_say() {
    let is_current =
        small_tables().run("reference", 0).0 == include_str!("../../../../docs/reference.md");
    assert!(is_current, "run `nhop reference > docs/reference.md`");
}

fn a_flag_or_key_that_does_nothing_gets_a_warning() {
    let sandbox = small_tables().file("idle.toml", "heads = 2\nskip = true");
    sandbox.run(&format!("import {SMALL_TABLES} --out data"), 0);
    let warned = |flags: &str| {
        let told = sandbox.run(&format!("train {flags} --epochs 1"), 0).1;
        let flags = told
            .lines()
            .filter_map(|line| line.strip_prefix("warning: --")?.split_once(" has no effect"));
        Vec::from_iter(flags.map(|(flag, _)| flag)).join(" ")
    };
    for (flags, idle) in [
        ("data --embedding-width 8 --embedding-lr 0.5", "embedding-width embedding-lr"),
        (
            "data --node-feats false --embedding-width 8 --embedding-lr 0.5 --dropout 0.1 --patience 2",
            "",
        ),
        ("data --fanouts 3 --dropout 0.1 --edge-split 0.5,0.2,0.3", "dropout edge-split"),
        ("data --split 1,0,0 --patience 2 --negatives 3", "negatives patience"),
        ("data --config idle.toml --checkpoint-every 5", "heads checkpoint-every"),
        ("data --config idle.toml --model gat", ""),
        ("data --folds 3 --split-seed 4", "split-seed"),
    ] {
        assert_eq!(warned(flags), idle, "{flags}");
    }
}

fn a_setting_reads_what_it_prints_and_says_if_its_default_varies() {
    let links = typed_graph().for_links(None, 0, false).unwrap();
    let sets = [
        (graph_with_seeds(4), TaskKind::Node),
        (typed_graph(), TaskKind::Node),
        (links, TaskKind::Link),
        (rings_and_paths(), TaskKind::Graph),
    ];
    for (data, task) in sets {
        for model in [ModelKind::Sage, ModelKind::Gat, ModelKind::Rgcn, ModelKind::Rgat] {
            let (config, mut given) = (Config::for_task(&data, task, model), Overrides::default());
            for setting in
                Config::settings().iter().filter(|setting| !setting.value(&config).is_empty())
            {
                let value = setting.value(&config);
                assert!(
                    !setting.has_one_default() || value == setting.value(&Config::default()),
                    "{}",
                    setting.key()
                );
                setting.give(&mut given, &value).unwrap();
            }
            assert_eq!(given.over(&Config::default()), config);
        }
    }
}
