//! One process's life as a rank: meeting the others, getting the data, working, and telling how it ended.

use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};

use nhop_dist::{DistError, Group};
use nhop_graph::{Dataset, SharedDataset};
use nhop_launch::{Outcome, Rank};
use panic_message::panic_message;
use serde::Serialize;
use serde_json::Value;

use super::rank_input::RankInput;
use crate::{Job, Result, Settings, TrainError, Worker};

impl Job {
    /// Has the first rank of each host prepare, and the others map its data.
    fn prepare_on_each_host<S: Settings, E: From<TrainError>>(
        &self,
        group: &Group,
        call_site: &str,
        prepare: impl FnOnce() -> Result<RankInput<Dataset, S>, E>,
    ) -> Result<RankInput<Dataset, S>, E> {
        Self::compare_arguments(group)?;
        let mut prepared = (group.local_leader() == group.rank()).then(prepare).transpose()?;
        self.agree(group, prepared.as_ref().map(|input| (&input.data, &input.settings)))?;
        let offer = prepared
            .as_mut()
            .filter(|_| group.local_size() > 1)
            .map(RankInput::share)
            .transpose()?;
        let mut offers = group.gather(&offer.unwrap_or_default()).map_err(TrainError::from)?;
        let accept = |offer: Value| {
            serde_json::from_value::<RankInput<SharedDataset, S>>(offer)?.accept(call_site)
        };
        Ok(prepared.map_or_else(|| accept(offers.swap_remove(group.local_leader())), Ok)?)
    }

    /// Returns only on rank 0 of a job that has no parent to take the result.
    pub(crate) fn take_part<S: Settings, T: Serialize, E: From<TrainError> + Display>(
        &self,
        rank: &Rank,
        call_site: &str,
        prepare: impl FnOnce(&Self) -> Result<RankInput<Dataset, S>, E>,
        work: fn(&Worker, S) -> Result<T, E>,
    ) -> Result<T, E> {
        // Outside the closure, so that the connections stay open until the outcome is reported.
        let (mut joined, mut worker) = (None, None);
        let result = panic::catch_unwind(AssertUnwindSafe(|| -> Result<T, E> {
            self.check()?;
            self.set_up_process()?;
            let group = joined
                .insert(Group::join(rank, self.timeout))
                .as_ref()
                .map_err(|_| TrainError::Interrupted)?;
            self.exit_on_stall(group, Some(rank))?;
            let job = self.clone().among(group.size());
            let input =
                match rank.input::<RankInput<SharedDataset, S>>().map_err(TrainError::from)? {
                    Some(sent) => sent.accept(call_site)?,
                    None => job.prepare_on_each_host(group, call_site, || prepare(&job))?,
                };
            let running = worker.insert(job.new_worker(input.data, group.clone())?);
            job.occupy(running, input.plan, rank.local_index())?;
            job.lead_threads();
            let result = work(running, input.settings)?;
            running.group.leave().map_err(TrainError::from)?;
            Ok(result)
        }));
        let (cause, is_final) = match result {
            Ok(Ok(result)) if rank.index() == 0 && !rank.has_parent() => return Ok(result),
            Ok(Ok(result)) => match serde_json::to_value(result) {
                Ok(value) => rank.finish(&Outcome::Done(value)),
                Err(error) => (TrainError::from(error).to_string(), true),
            },
            Ok(Err(error)) => (format!("{error:#}"), true),
            Err(panic) => (format!("it panicked: {}", panic_message(&panic)), false),
        };
        rank.finish(&outcome(rank, joined, cause, is_final))
    }
}

fn outcome(
    rank: &Rank,
    joined: Option<Result<Group, DistError>>,
    cause: String,
    is_final: bool,
) -> Outcome {
    let of_another = |error: DistError| match error {
        DistError::Failed { is_final: true, .. } | DistError::Mismatch(_) => {
            Outcome::Refused(error.to_string())
        }
        DistError::Listen { .. } => Outcome::Failed(error.to_string()),
        _ => Outcome::LostPeer(error.to_string()),
    };
    // A launcher that sees all ranks finds the first cause by itself, and sooner.
    let tells_others = !rank.is_watched();
    match joined {
        Some(Err(error)) => return of_another(error),
        Some(Ok(group)) if group.has_lost_a_peer() => {
            return match tells_others.then(|| group.diagnose()).flatten() {
                Some(error @ DistError::Gone { .. }) if group.has_nccl_failed() => {
                    Outcome::LostPeer(format!("{error} ({cause})"))
                }
                found => found.map_or(Outcome::LostPeer(cause), of_another),
            };
        }
        Some(Ok(group)) if tells_others => group.announce_failure(&cause, is_final),
        _ => {}
    }
    if is_final { Outcome::Failed(cause) } else { Outcome::Crashed(cause) }
}

impl Job {
    /// Has this process exit if it stalls. It is `rank`, or else works alone.
    pub(crate) fn exit_on_stall(&self, group: &Group, rank: Option<&Rank>) -> Result<()> {
        if self.stall_timeout.is_zero() {
            return Ok(());
        }
        let rank = rank.cloned();
        let exit = move |stall: DistError| {
            let outcome = match stall {
                DistError::Deadlocked { .. } => Outcome::LostPeer(stall.to_string()),
                _ => Outcome::Crashed(stall.to_string()),
            };
            nhop_launch::abandon(rank, outcome)
        };
        Ok(group.on_stall(self.stall_timeout, exit)?)
    }
}
