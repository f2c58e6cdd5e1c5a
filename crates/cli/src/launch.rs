//! `nhop launch`.

use std::ffi::OsString;
use std::process::Command;

use anyhow::Result;
use nhop_launch::Launcher;
use nhop_train::TrainError;

use crate::placement::HostFlags;

#[derive(clap::Args)]
pub struct Args {
    /// Processes to start on this host
    #[arg(long, value_name = "N")]
    ranks: usize,
    #[command(flatten)]
    hosts: HostFlags,
    /// The program and its arguments. Each rank gets RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT
    #[arg(last = true, required = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

pub fn run(args: &Args) -> Result<()> {
    let command = |_| {
        let mut command = Command::new(&args.command[0]);
        command.args(&args.command[1..]);
        command
    };
    let launcher = Launcher::new(args.ranks).max_restarts(args.hosts.max_restarts);
    args.hosts
        .hosts()?
        .into_iter()
        .fold(launcher, Launcher::hosts)
        .run(command)
        .map_err(TrainError::from)?;
    Ok(())
}
