//! Training on a whole graph, and the defaults that follow from the data.

use libtest_mimic::Trial;
use nhop_graph::{Communities, Dataset, Features, Labels, NodeId, NodeType, Split};
use nhop_train::{Config, ModelKind, Overrides, TaskKind};

use crate::support::{
    Sandbox, WHOLE_MODELS, assert_close, assert_same_losses, draw, graph_with_seeds, trials,
    with_edge_values,
};

pub fn trials() -> Vec<Trial> {
    trials![
        a_whole_graph_agrees_on_ranks_and_resumes,
        a_whole_graph_gives_the_losses_of_taking_every_neighbour,
        defaults_follow_homophily_width_and_flags,
        defaults_ignore_the_labels_that_are_held_out,
        inductive_training_never_sees_the_other_nodes,
        defaults_keep_learned_rows_where_those_do_the_work,
        a_runs_own_config_means_the_plain_network,
    ]
}

fn a_whole_graph_agrees_on_ranks_and_resumes() {
    let sandbox = Sandbox::with(&with_edge_values(graph_with_seeds(25), false));
    for flags in WHOLE_MODELS {
        let train = format!("train data --hidden 8 --batch-size 8 {flags}");
        let alone = sandbox.json(&format!("{train} --epochs 2"));
        assert_same_losses(&sandbox.json(&format!("{train} --epochs 2 --ranks 3")), &alone);
        sandbox.run(&format!("{train} --epochs 1 --out run --force"), 0);
        assert_eq!(sandbox.json("train --out run --resume --epochs 2"), alone, "{flags}");
    }
}

fn a_whole_graph_gives_the_losses_of_taking_every_neighbour() {
    let sandbox = Sandbox::with(&with_edge_values(graph_with_seeds(40), false));
    let [sampled, whole] = ["false", "true"].map(|whole| {
        let flags = "--fanouts -1,-1 --hidden 8 --batch-size 16 --epochs 3 --norm layer --weighted --out run --force";
        (sandbox.json(&format!("train data {flags} --whole-graph={whole}")), sandbox.predict("run").1)
    });
    assert_same_losses(&whole.0, &sampled.0);
    assert_eq!(whole.0["test"], sampled.0["test"]);
    assert_close(&whole.1, &sampled.1);
}

/// `data` with classes drawn at random for the nodes that `is_drawn`.
fn scrambled(data: &Dataset, is_drawn: impl Fn(NodeId) -> bool) -> Dataset {
    let class = |node: NodeId| match is_drawn(node) {
        true => draw(1, node.get().into(), 8) as i32,
        false => data.labels().unwrap().row(node)[0] as i32,
    };
    data.clone().with_labels(Labels::classes(data.graph().nodes().map(class)).unwrap()).unwrap()
}

fn defaults_follow_homophily_width_and_flags() {
    let data = Communities::new(3000).features(20).generate(0).unwrap();
    let chosen = |data: &Dataset, flags: &str| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, flags).unwrap();
        Config::recommended(data, &Overrides::read(file.path()).unwrap(), None)
    };
    let (usual, unlike) = (chosen(&data, ""), chosen(&scrambled(&data, |_| true), ""));
    assert!(usual.whole_graph && usual.residual && unlike.fanouts.len() > usual.fanouts.len());
    let train = data.splits().nodes(nhop_graph::Split::Train).len();
    let steps = |flags: &str| {
        let config = chosen(&data, flags);
        (train.div_ceil(config.batch_size), config.eval_every)
    };
    assert_eq!((usual.epochs, steps(""), steps("epochs = 300")), (200, (1, 4), (1, 4)));
    assert_eq!([steps("epochs = 100"), steps("epochs = 30")], [(2, 2), (4, 1)]);
    assert_eq!(steps("epochs = 101"), (2, 2));
    assert!(
        usual.batch_size > 100 * train,
        "a fold or the next day would get a step on a few labels"
    );
    assert_eq!(chosen(&data, "batch-size = 3000").epochs, usual.epochs);
    assert_eq!(steps("label-inputs = true"), (4, 1));
    for flags in [
        "fanouts = [5, 5]",
        "sampler = 'labor'",
        "batch-size = 32",
        "epochs = 5",
        "inductive = true",
        "eval-fanouts = [5, 5]",
        "hidden = 2048",
    ] {
        assert!(!chosen(&data, flags).whole_graph, "{flags}");
    }
    assert!(!chosen(&Communities::new(400_000).features(2).generate(0).unwrap(), "").whole_graph);
    let words = Vec::from_iter((0..3000 * 300).map(|at| f32::from(at % 301 == 0)));
    let wide = data.clone().with_features(Features::new(words, 300).unwrap()).unwrap();
    assert_eq!(chosen(&wide, "").fanouts, Config::for_data(&wide, ModelKind::Sage).fanouts);
    assert!(chosen(&scrambled(&wide, |_| true), "").sparse_input);
    assert!(Config::recommended(&graph_with_seeds(50), &Overrides::default(), Some(8)).residual);
}

fn defaults_ignore_the_labels_that_are_held_out() {
    let data = Communities::new(3000).features(20).generate(0).unwrap();
    let train = std::collections::HashSet::<_>::from_iter(
        data.splits().nodes(Split::Train).iter().copied(),
    );
    let [before, after] = [&data, &scrambled(&data, |node| !train.contains(&node))]
        .map(|data| Config::recommended(data, &Overrides::default(), None));
    assert_eq!(before, after);
}

fn inductive_training_never_sees_the_other_nodes() {
    let data = graph_with_seeds(100);
    let mut values = data.features().unwrap().values().unwrap().to_vec();
    data.splits().nodes(Split::Test).iter().for_each(|node| values[20 * node.index()] = 50.0);
    let changed = data.clone().with_features(Features::new(values, 20).unwrap()).unwrap();
    let [before, after] = [&data, &changed].map(|data| {
        Sandbox::with(data)
            .json("train data --inductive --whole-graph --fanouts -1,-1 --norm batch --epochs 2")
    });
    assert_eq!(before["train_loss"], after["train_loss"]);
}

fn defaults_keep_learned_rows_where_those_do_the_work() {
    let data = Communities::new(3000).features(20).generate(0).unwrap();
    let rows = |count: usize| Features::new(vec![1.0; count], 1).unwrap();
    let types = vec![
        NodeType::new("user", 2900).with_features(rows(2900)).unwrap(),
        NodeType::new("item", 100),
    ];
    let mut given = Overrides::default();
    assert_eq!(Config::recommended(&data, &given, None).walk_encoding, 1);
    assert_eq!(
        Config::recommended(&data.clone().with_node_types(types).unwrap(), &given, None)
            .walk_encoding,
        0
    );
    let titled = data
        .with_node_types(vec![NodeType::new("node", 3000).with_tokens(rows(3000)).unwrap()])
        .unwrap();
    assert!(Config::recommended(&titled, &given, None).text_tokens);
    given.task = Some(TaskKind::Link);
    assert!(!Config::recommended(&titled, &given, None).text_tokens);
}

fn a_runs_own_config_means_the_plain_network() {
    let data = Communities::new(3000).features(20).generate(0).unwrap();
    let first = include_str!("../releases/0.1.0/run/config.toml");
    let sandbox = Sandbox::new().file("config.toml", first);
    let given = Overrides::read(&sandbox.path("config.toml")).unwrap();
    let config = given.over(&Config::recommended(&data, &given, None));
    assert_eq!(config, given.over(&Config::for_data(&data, ModelKind::Sage)));
    assert!(!config.residual && !config.robust_scaling && !config.whole_graph);
}
