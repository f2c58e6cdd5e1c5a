//! One process's life as a rank: meeting the others, getting the data, working, and telling how it ended.

use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};

use nhop_dist::{DistError, Group};
use nhop_graph::{Dataset, SharedDataset};
use nhop_launch::{Outcome, Rank};
use serde::Serialize;
use serde_json::Value;

use crate::ranks::Orders;
use crate::{Job, Result, Settings, TrainError, Worker};

impl Job {
    /// Has the first rank of each host prepare, and the others map its data.
    fn prepare_on_each_host<S: Settings, E: From<TrainError>>(
        &self,
        group: &Group,
        call_site: &str,
        prepare: impl FnOnce() -> Result<Orders<Dataset, S>, E>,
    ) -> Result<Orders<Dataset, S>, E> {
        Self::compare_arguments(group)?;
        let mut own = (group.local_leader() == group.rank()).then(prepare).transpose()?;
        self.agree(group, own.as_ref().map(|orders| (&orders.data, &orders.settings)))?;
        let offer =
            own.as_mut().filter(|_| group.local_size() > 1).map(Orders::share).transpose()?;
        let mut offers = group.gather(&offer.unwrap_or_default()).map_err(TrainError::from)?;
        let accept = |offer: Value| {
            serde_json::from_value::<Orders<SharedDataset, S>>(offer)?.accept(call_site)
        };
        Ok(own.map_or_else(|| accept(offers.swap_remove(group.local_leader())), Ok)?)
    }

    /// Returns only on rank 0 of a job that has no parent to take the result.
    pub(crate) fn take_part<S: Settings, T: Serialize, E: From<TrainError> + Display>(
        &self,
        rank: &Rank,
        call_site: &str,
        prepare: impl FnOnce(&Self) -> Result<Orders<Dataset, S>, E>,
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
            let orders = match rank.input::<Orders<SharedDataset, S>>().map_err(TrainError::from)? {
                Some(sent) => sent.accept(call_site)?,
                None => job.prepare_on_each_host(group, call_site, || prepare(&job))?,
            };
            let running = worker.insert(job.worker(orders.data, group.clone())?);
            job.occupy(running, orders.plan, rank.local_index())?;
            job.lead_threads();
            let result = work(running, orders.settings)?;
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
            Err(panic) => {
                let message = panic
                    .downcast_ref::<String>()
                    .map(String::as_str)
                    .or(panic.downcast_ref::<&str>().copied());
                (format!("it panicked: {}", message.unwrap_or("see above")), false)
            }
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
                // NCCL's own error may be the first cause.
                Some(error @ DistError::Gone { .. }) if cause.contains("NCCL") => {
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
