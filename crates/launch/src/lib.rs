//! Starts, watches and stops the processes of a job.
//!
//! Ranks are fresh processes, never forks, so the launcher may have used threads or a GPU. When a
//! rank fails, the rest are stopped and the first cause is reported; when the launcher dies, the
//! kernel kills them all. A [`Rank`] may also have been started by torchrun or by Slurm's `srun`.
//!
//! ```
//! use std::process::Command;
//!
//! let launcher = nhop_launch::Launcher::new(2);
//! let error = launcher.run(|_rank| {
//!     let mut command = Command::new("sh");
//!     command.args(["-c", "[ $RANK = 0 ] && exec sleep 60; exit 3"]);
//!     command
//! });
//! assert_eq!(error.unwrap_err().to_string(), "rank 1 failed: it exited with status 3");
//! ```

mod environment;
mod hosts;
mod interrupt;
mod launcher;
mod rank;
mod variables;
mod watch;

use std::io;
use std::path::PathBuf;

pub use hosts::Hosts;
pub use interrupt::{Interrupt, before_dying, end_with_parent};
pub use launcher::Launcher;
pub use rank::{Outcome, Rank, abandon};
pub use variables::threads_per_rank;

/// Why a job did not finish.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum LaunchError {
    #[error("--ranks is {0}, but must be between 1 and {max}", max = Launcher::MAX_RANKS)]
    RankCount(usize),
    #[error("cannot start {program}: {cause}")]
    Spawn { program: PathBuf, cause: io::Error },
    #[error("cannot {action}: {cause}")]
    System { action: &'static str, cause: io::Error },
    #[error("rank {rank} failed: {cause}")]
    RankFailed { rank: usize, cause: String },
    #[error("{0}")]
    Hosts(String),
    #[error("{0}")]
    Elsewhere(String),
    #[error("the job was interrupted")]
    Interrupted,
    #[error(
        "{name} is missing or invalid in this rank's environment; start it with `nhop launch`, torchrun or srun"
    )]
    Environment { name: &'static str },
}

impl LaunchError {
    fn system<E: Into<io::Error>>(action: &'static str) -> impl Fn(E) -> Self {
        move |cause| Self::System { action, cause: cause.into() }
    }
}
