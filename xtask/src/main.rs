//! The workspace's chores. Links no libtorch, so it builds in seconds.

mod api;
mod bench;
mod circles;
mod commands;
mod dist;
mod gpu_test;
mod gpu_trace;
mod layers;
mod libtorch;
mod python;
mod python_test;
mod workspace;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::Result;
use clap::Parser;

use crate::workspace::{Workspace, run};

#[derive(Parser)]
#[command(name = "cargo xtask", bin_name = "cargo xtask")]
enum Task {
    /// Fetch libtorch, unless LIBTORCH names one, and print where it is
    Setup,
    /// Build target/release/nhop
    Build,
    /// Build, then run `nhop train` with these arguments
    #[command(disable_help_flag = true)]
    Train(Rest),
    /// Run all tests; arguments go to `cargo test`
    Test(Rest),
    /// Test jobs on several hosts, in network namespaces, under torchrun and Slurm
    ClusterTest {
        /// Kills at random moments that a run must come through
        #[arg(long, default_value_t = 4)]
        kills: u32,
        #[command(flatten)]
        rest: Rest,
    },
    /// Check the layering of crates and modules and the formatting, and run clippy with warnings denied
    Lint,
    /// Check that the public items and flags of every release are still there
    Api(api::Args),
    /// Run the tests of the crates that link no libtorch under AddressSanitizer
    Sanitize(Rest),
    /// Time nhop beside DGL and PyTorch Geometric
    Bench(bench::Args),
    /// Run the tests that need a real GPU, or pack them for a machine that has one
    GpuTest(gpu_test::Args),
    /// Run nhop on stand-in GPUs, and hold its waits, copies and launches to their budgets
    GpuTrace(gpu_trace::Args),
    /// Build the wheels in target/release/wheels
    Dist(dist::Args),
    /// Build the wheels, install them outside the checkout, and run the Python tests on them
    PythonTest(python_test::Args),
    /// Run cargo with LIBTORCH set
    #[command(disable_help_flag = true)]
    Cargo(Rest),
}

#[derive(clap::Args)]
struct Rest {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

fn main() -> ExitCode {
    let Err(error) = perform(Task::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn perform(task: Task) -> Result<()> {
    let workspace = Workspace::prepare;
    match task {
        Task::Setup => println!("export LIBTORCH={}", workspace()?.libtorch.display()),
        Task::Build => println!("{}", workspace()?.build()?.display()),
        Task::Train(rest) => {
            return Err(Command::new(workspace()?.build()?)
                .arg("train")
                .args(rest.arguments)
                .exec()
                .into());
        }
        Task::Test(rest) => run(workspace()?.cargo_on_all("test").args(rest.arguments))?,
        Task::ClusterTest { kills, rest } => {
            let mut cargo = workspace()?.cargo_on_all("test");
            run(cargo
                .env("NHOP_TEST_KILLS", kills.to_string())
                .args(["--test", "cluster", "--"])
                .args(rest.arguments))?;
        }
        Task::Dist(args) => drop(dist::wheels(&workspace()?, &args)?),
        Task::PythonTest(args) => python_test::run(&workspace()?, &args)?,
        Task::Lint => {
            layers::run(&workspace()?)?;
            run(workspace()?.cargo().args(["fmt", "--all", "--check"]))?;
            run(workspace()?.cargo_on_all("clippy").args([
                "--all-targets",
                "--",
                "--deny",
                "warnings",
            ]))?;
        }
        Task::Api(args) => api::check(&workspace()?, &args)?,
        Task::Sanitize(rest) => {
            let workspace = workspace()?;
            let crates = ["shm", "graph", "cuda", "sampler", "formats"]
                .map(|name| format!("--package=nhop-{name}"));
            // With a target named, the flags leave build scripts and macros alone.
            let target = format!("--target={}-unknown-linux-gnu", std::env::consts::ARCH);
            run(workspace
                .cargo()
                .envs([
                    ("RUSTC_BOOTSTRAP", "1"),
                    ("RUSTFLAGS", "-Zsanitizer=address"),
                    ("ASAN_OPTIONS", "allocator_may_return_null=1"),
                ])
                .env("CARGO_TARGET_DIR", workspace.target.join("sanitized"))
                .args(["test", "--tests", &target])
                .args(crates)
                .args(rest.arguments))?;
        }
        Task::Bench(args) => bench::run(&workspace()?, &args)?,
        Task::GpuTest(args) => gpu_test::run(&args)?,
        Task::GpuTrace(args) => gpu_trace::run(&workspace()?, &args)?,
        Task::Cargo(rest) => return Err(workspace()?.cargo().args(rest.arguments).exec().into()),
    }
    Ok(())
}
