//! What a launcher, torchrun or Slurm tells a process of its place in a job.

use std::path::PathBuf;
use std::{env, fs, process};

use crate::variables::{JOB, REPORT, RESTART_OF, THREADS, variable};
use crate::{LaunchError, Rank, threads_per_rank};

/// The rank that torchrun's variables describe.
fn as_torchrun_has_it() -> Result<Rank, LaunchError> {
    let local_count = variable("LOCAL_WORLD_SIZE")?;
    Ok(Rank {
        index: variable("RANK")?,
        count: variable("WORLD_SIZE")?,
        local_index: variable("LOCAL_RANK")?,
        local_count,
        host: variable("GROUP_RANK")?,
        threads: threads_per_rank(local_count),
        rendezvous: (variable("MASTER_ADDR")?, variable("MASTER_PORT")?),
        is_served: false,
        job: env::var(JOB).unwrap_or_default(),
        restart_of: None,
        is_repeatable: false,
        report: None,
        is_whole_host: false,
    })
}

/// The rank that the variables of PyTorch's `env://` describe, as Kubeflow sets them. Unless more is said, each
/// process is a host.
fn as_pytorch_has_it() -> Result<Rank, LaunchError> {
    let index = variable("RANK")?;
    let (local_index, local_count) =
        variable("LOCAL_RANK").ok().zip(variable("LOCAL_WORLD_SIZE").ok()).unwrap_or((0, 1usize));
    let port = env::var_os("MASTER_PORT").map_or(Ok(29_500), |_| variable("MASTER_PORT"));
    Ok(Rank {
        index,
        count: variable("WORLD_SIZE")?,
        local_index,
        local_count,
        host: index / local_count.max(1),
        threads: threads_per_rank(local_count),
        rendezvous: (variable("MASTER_ADDR")?, port?),
        is_served: false,
        job: env::var(JOB).unwrap_or_default(),
        restart_of: None,
        is_repeatable: false,
        report: None,
        is_whole_host: env::var_os("LOCAL_RANK").is_none(),
    })
}

/// Whether this process was started from the shell of `srun --pty`. The tasks of a step that is started from
/// there inherit its variables, but have no terminal.
fn is_in_slurms_shell() -> bool {
    let is_shell = |task: u32| {
        let stat = fs::read_to_string(format!("/proc/{task}/stat")).unwrap_or_default();
        let terminal = stat.rsplit_once(')').and_then(|(_, rest)| rest.split_whitespace().nth(4));
        task != process::id() && terminal != Some("0")
    };
    env::var_os("SLURM_PTY_PORT").is_some()
        && variable("SLURM_PROCID").is_ok_and(|task: usize| task == 0)
        && variable("SLURM_TASK_PID").ok().is_none_or(is_shell)
}

/// The first name in a list such as `rack[1-2]-node[007-015,020],login`.
fn first_host(list: &str) -> String {
    let (mut name, mut rest) = (String::new(), list);
    while let Some((before, after)) =
        rest.split_once('[').filter(|(before, _)| !before.contains(','))
    {
        let (numbers, after) = after.split_once(']').unwrap_or((after, ""));
        name.extend([before].into_iter().chain(numbers.split([',', '-']).next()));
        rest = after;
    }
    name + rest.split(',').next().unwrap_or_default()
}

/// The entry for `host` in a list such as `2(x3),1`.
fn tasks_on(host: usize, list: &str) -> Option<usize> {
    let mut hosts = 0usize;
    for run in list.split(',') {
        let (tasks, repeats) = run.trim_end_matches(')').split_once("(x").unwrap_or((run, "1"));
        hosts = hosts.saturating_add(repeats.parse().ok()?);
        if host < hosts {
            return tasks.parse().ok();
        }
    }
    None
}

fn as_slurm_has_it() -> Result<Rank, LaunchError> {
    let (job, step, host): (u64, u64, _) =
        (variable("SLURM_JOB_ID")?, variable("SLURM_STEP_ID")?, variable("SLURM_NODEID")?);
    let name = "SLURM_STEP_TASKS_PER_NODE";
    let local_count =
        tasks_on(host, &variable::<String>(name)?).ok_or(LaunchError::Environment { name })?;
    let address = variable("MASTER_ADDR")
        .or_else(|_| variable::<String>("SLURM_STEP_NODELIST").map(|list| first_host(&list)))?;
    Ok(Rank {
        index: variable("SLURM_PROCID")?,
        count: variable("SLURM_STEP_NUM_TASKS")?,
        local_index: variable("SLURM_LOCALID")?,
        local_count,
        host,
        threads: variable("SLURM_CPUS_PER_TASK").unwrap_or(threads_per_rank(local_count)),
        // Below the ports that the system hands out, and apart for steps that run at once.
        rendezvous: (
            address,
            variable("MASTER_PORT")
                .unwrap_or(20_000 + ((job % 10_000 * 37 + step % 37) % 10_000) as u16),
        ),
        is_served: false,
        job: format!("{job}.{step}"),
        restart_of: None,
        is_repeatable: false,
        report: None,
        is_whole_host: false,
    })
}

pub(crate) fn rank() -> Result<Option<Rank>, LaunchError> {
    let rank = if let Some(report) = env::var_os(REPORT).map(PathBuf::from) {
        Rank {
            threads: variable(THREADS)?,
            restart_of: variable(RESTART_OF).ok(),
            report: Some(report),
            ..as_torchrun_has_it()?
        }
    } else if let Ok(job) = env::var("TORCHELASTIC_RUN_ID") {
        let is_served = env::var("TORCHELASTIC_USE_AGENT_STORE").is_ok_and(|flag| flag == "True");
        Rank {
            job,
            is_served,
            is_repeatable: variable("TORCHELASTIC_MAX_RESTARTS").is_ok_and(|most: usize| most > 0),
            ..as_torchrun_has_it()?
        }
    } else if variable("SLURM_STEP_NUM_TASKS").is_ok_and(|tasks: usize| tasks > 1)
        && !is_in_slurms_shell()
    {
        // A batch script has most of Slurm's variables too, but not a step's. A step of one task may be a shell.
        as_slurm_has_it()?
    } else if variable("WORLD_SIZE").is_ok_and(|count: usize| count > 1)
        && env::var_os("RANK").is_some()
    {
        as_pytorch_has_it()?
    } else {
        return Ok(None);
    };
    let is_within = rank.index < rank.count && rank.local_index < rank.local_count;
    if is_within { Ok(Some(rank)) } else { Err(LaunchError::Environment { name: "RANK" }) }
}

impl Rank {
    /// This process's rank, or `None` if nothing started it as one.
    pub fn current() -> Result<Option<Self>, LaunchError> {
        rank()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slurms_lists_are_read() {
        for (list, first) in [
            ("a", "a"),
            ("a,b[1-2]", "a"),
            ("node[007-015,020],x[1]", "node007"),
            ("r[1-2]-n[3,4].ib,x", "r1-n3.ib"),
        ] {
            assert_eq!(first_host(list), first);
        }
        assert_eq!(
            [0, 2, 3, 4].map(|host| tasks_on(host, "2(x3),1")),
            [Some(2), Some(2), Some(1), None]
        );
    }
}
