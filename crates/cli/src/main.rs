//! The `nhop` command.

mod bench;
mod data;
mod doctor;
mod embed;
mod embed_flags;
mod import;
mod info;
mod launch;
mod links;
mod output;
mod placement;
mod predict;
mod progress;
mod runs;
mod scripts;
mod settings;
mod source;
mod train;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use nhop_formats::FormatError;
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
    Import(Box<import::Args>),
    /// Describe a data set
    Info(Box<info::Args>),
    /// Train a model
    Train(Box<train::Args>),
    /// Write a trained model's predictions
    Predict(Box<predict::Args>),
    /// Learn a vector for each node from the edges alone
    Embed(Box<embed::Args>),
    /// Time sampling, training or inference, on the work that the DGL and PyG benchmarks do
    Bench(Box<bench::Args>),
    /// Run a program as several ranks
    Launch(launch::Args),
    /// Check libtorch, the driver, GPUs, NCCL, shared memory and the CPU
    Doctor,
}

/// Flags that contradict each other, found after parsing.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

fn main() -> ExitCode {
    let Cli { command, json } = Cli::parse();
    let result = match command {
        Command::Import(args) => import::run(&args, json),
        Command::Info(args) => info::run(&args, json),
        Command::Train(args) => train::run(&args, json),
        Command::Predict(args) => predict::run(&args, json),
        Command::Embed(args) => embed::run(&args, json),
        Command::Bench(mut args) => bench::run(&mut args),
        Command::Launch(args) => launch::run(&args),
        Command::Doctor => doctor::run(json),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    output::tell(format!("error: {error:#}"));
    let usage = error.is::<Usage>()
        || matches!(error.downcast_ref(), Some(FormatError::Options(_)))
        || error.downcast_ref().is_some_and(TrainError::is_usage);
    ExitCode::from(if usage { 2 } else { 1 })
}
