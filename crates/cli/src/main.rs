//! The `nhop` command.

mod additions;
mod answers;
mod bench;
mod data;
mod doctor;
mod embed;
mod embed_flags;
mod evaluate;
mod examples;
mod explain;
mod export;
mod html;
mod import;
mod info;
mod later;
mod launch;
mod link_choice;
mod links;
mod output;
mod placement;
mod predict;
mod progress;
mod reference;
mod report;
mod runs;
mod scripts;
mod serve;
mod settings;
mod source;
mod train;
mod training;
mod tune;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use nhop_formats::FormatError;
use nhop_graph::GraphError;
use nhop_train::TrainError;

/// Trains graph neural networks, with the same answer on one process or many.
#[derive(Parser)]
#[command(name = "nhop", version, args_override_self = true, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print the result as one JSON object on standard output
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Check a graph and store it in nhop's layout, which opens at once
    #[command(after_help = "Examples:\n\
        \x20 nhop import --edges follows.csv --nodes users.csv --label churned --undirected --out data\n\
        \x20 nhop import ogbn-products --out products")]
    Import(Box<import::Args>),
    /// Describe a data set
    Info(Box<info::Args>),
    /// Train a model
    #[command(
        after_help = "`nhop train --help` has all flags, in groups.",
        after_long_help = "Examples:\n\
        \x20 nhop train data --ranks 4 --out run\n\
        \x20 nhop train data --gpu 0,1 --model gat --fanouts 15,10\n\
        \x20 nhop train --edges follows.csv --undirected --task link\n\
        \x20 nhop train --out run --resume --epochs 40"
    )]
    Train(Box<train::Args>),
    /// Look for the settings with the best validation score, and train those
    #[command(
        after_help = "It takes the flags of `nhop train`, and holds those that are given fixed.\n\nExamples:\n\
        \x20 nhop tune data --budget 20m --out run\n\
        \x20 nhop tune data --trials 40 --gpu 0,1 --model gat --out run"
    )]
    Tune(Box<tune::Args>),
    /// Write a trained model's predictions
    #[command(after_help = "Examples:\n\
        \x20 nhop predict run --out predictions.csv\n\
        \x20 nhop predict run --edges follows2.csv --nodes users2.csv --out tomorrow.parquet\n\
        \x20 nhop predict run --add --edges new_follows.csv --nodes new_users.csv --out today.csv")]
    Predict(Box<predict::Args>),
    /// Score a saved run on the labels that it has not learned from
    #[command(after_help = "Examples:\n\
        \x20 nhop evaluate run --data newer-data\n\
        \x20 nhop evaluate run --add --labels outcomes.csv")]
    Evaluate(Box<evaluate::Args>),
    /// Show the edges and the columns that a prediction rests on
    #[command(after_help = "Examples:\n\
        \x20 nhop explain run --ids ada --out why.html\n\
        \x20 nhop explain link-run --ids ada --to bob --top 5")]
    Explain(Box<explain::Args>),
    /// Answer requests for predictions and explanations over HTTP
    #[command(
        after_help = "SIGHUP loads the run again, and SIGTERM ends once the requests under way are answered.\n\nExamples:\n\
        \x20 nhop serve run\n\
        \x20 curl localhost:8080/predict -d '{\"ids\": [\"ada\"]}'"
    )]
    Serve(Box<serve::Args>),
    /// Learn a vector for each node from the edges alone
    #[command(after_help = "Examples:\n\
        \x20 nhop embed follows.csv --out vectors.txt\n\
        \x20 nhop embed data --method node2vec -p 0.5 -q 2 --out vectors.parquet")]
    Embed(Box<embed::Args>),
    /// Write a page with the curves, times, results and settings of runs
    #[command(after_help = "Examples:\n\
        \x20 nhop report run other-run --out report.html")]
    Report(report::Args),
    /// Write a run's weights under PyTorch Geometric's names
    Export(export::Args),
    /// Time sampling, training or inference, on the work that the DGL and PyG benchmarks do
    Bench(Box<bench::Args>),
    /// Run a program as several ranks
    Launch(launch::Args),
    /// Check libtorch, the driver, GPUs, NCCL, shared memory and the CPU
    Doctor {
        /// Report each kernel's registers and occupancy instead, for `cargo xtask gpu-trace`
        #[arg(long, hide = true)]
        kernels: bool,
    },
    /// Print a script that completes nhop's commands and flags in a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Print every command and flag as Markdown, or as the JSON that Python's keywords are made from
    #[command(hide = true)]
    Reference,
}

/// Flags that contradict each other, found after parsing.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

fn main() -> ExitCode {
    let matches = Cli::command()
        .mut_subcommand("train", train::shorten_help)
        .mut_subcommand("tune", train::shorten_help)
        .get_matches();
    let Cli { command, json } =
        Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    // A server has its own use for the signals.
    if !matches!(command, Command::Serve(_)) {
        // Without it, only what a signal cuts short is left to the next write to remove.
        let _ = nhop_launch::before_dying(nhop_graph::output::abandon);
    }
    nhop_launch::end_with_parent();
    let result = match command {
        Command::Import(args) => import::run(&args, json),
        Command::Info(args) => info::run(&args, json),
        Command::Train(args) => train::run(&args, json),
        Command::Tune(args) => tune::run(&args, json),
        Command::Predict(args) => predict::run(&args, json),
        Command::Evaluate(args) => evaluate::run(&args, json),
        Command::Explain(args) => explain::run(&args, json),
        Command::Serve(args) => serve::run(&args),
        Command::Embed(args) => embed::run(&args, json),
        Command::Bench(mut args) => bench::run(&mut args),
        Command::Launch(args) => launch::run(&args),
        Command::Doctor { kernels: true } => doctor::report_kernels(),
        Command::Doctor { .. } => doctor::run(json),
        Command::Report(args) => report::run(&args, json),
        Command::Export(args) => export::run(&args, json),
        Command::Reference if json => output::print(reference::flags(Cli::command())),
        Command::Reference => output::print(reference::page(Cli::command())),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "nhop", &mut script);
            output::print(String::from_utf8_lossy(&script))
        }
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    output::tell(format!("error: {error:#}"));
    let usage = error.is::<Usage>()
        || matches!(error.downcast_ref(), Some(GraphError::Protected { .. }))
        || matches!(
            error.downcast_ref(),
            Some(FormatError::Options(_) | FormatError::Graph(GraphError::Protected { .. }))
        )
        || error.downcast_ref().is_some_and(TrainError::is_usage);
    ExitCode::from(if usage { 2 } else { 1 })
}
