//! The flags that say where a run happens.

use std::time::Duration;

use nhop_train::Job;

#[derive(clap::Args)]
#[command(next_help_heading = "Where it runs")]
pub struct PlacementFlags {
    /// Processes; they share one copy of the data and compute what one would [default: 1]
    #[arg(long, value_name = "N")]
    ranks: Option<usize>,
    /// Computing threads per rank [default: the cores, divided among the ranks]
    #[arg(long, value_name = "N")]
    pub threads: Option<usize>,
    /// Sampling threads per rank; 0 lets nhop choose
    #[arg(long, alias = "workers", value_name = "N", default_value_t = 0)]
    pub num_workers: usize,
    /// Seconds without a sign of life after which a rank is taken for dead [default: 300]
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<u32>,
}

impl PlacementFlags {
    pub fn ranks(&self) -> usize {
        self.ranks.unwrap_or(1)
    }

    pub fn job(&self) -> Job {
        let mut job = Job::new().ranks(self.ranks()).sampling_threads(self.num_workers);
        if let Some(threads) = self.threads {
            job = job.threads(threads);
        }
        if let Some(seconds) = self.timeout {
            job = job.timeout(Duration::from_secs(seconds.into()));
        }
        job
    }
}
