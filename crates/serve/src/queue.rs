//! The requests that wait for a model, and which model that is.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use serde_json::Value;
use tokio::sync::oneshot;

use crate::call::{Call, Reply, Route};
use crate::limits::Limits;
use crate::metrics::Metrics;

/// The most requests, and about the most bytes of them, that a model is given at once.
const BATCH: usize = 64;
const BATCH_BYTES: usize = 1 << 20;

struct Waiting {
    ticket: u64,
    call: Call,
    reply: oneshot::Sender<Reply>,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Waiting>,
    tickets: u64,
    /// How many models have taken over. Only the last is given requests.
    generation: u64,
    about: Value,
    is_closed: bool,
}

pub struct Queue {
    state: Mutex<State>,
    changed: Condvar,
    limits: Limits,
    pub metrics: Metrics,
}

/// A place in the queue, which a client gives up by leaving.
struct Ticket<'a>(&'a Queue, u64);

impl Ticket<'_> {
    /// Whether the request was still waiting.
    fn withdraw(&self) -> bool {
        let mut state = self.0.state();
        let place = state.waiting.binary_search_by_key(&self.1, |waiting| waiting.ticket);
        place.is_ok_and(|place| {
            self.0.metrics.waiting.dec();
            state.waiting.remove(place).is_some()
        })
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.withdraw();
    }
}

impl Queue {
    pub fn new(limits: Limits, metrics: Metrics) -> Self {
        Self { state: Mutex::default(), changed: Condvar::new(), limits, metrics }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The model's reply to `call`, or why there is none.
    pub async fn ask(&self, call: Call) -> Reply {
        let (Limits { waiting, patience, .. }, (reply, mut answer)) =
            (self.limits, oneshot::channel());
        let ticket = {
            let mut state = self.state();
            if state.waiting.len() >= waiting {
                let cause = format!(
                    "the limit of {waiting} waiting requests is reached; try again soon, or raise --max-waiting"
                );
                return Reply::error(503, cause);
            }
            state.tickets += 1;
            let ticket = state.tickets;
            state.waiting.push_back(Waiting { ticket, call, reply });
            self.metrics.waiting.inc();
            Ticket(self, ticket)
        };
        self.changed.notify_all();
        let answer = match tokio::time::timeout(patience, &mut answer).await {
            Ok(answer) => answer,
            Err(_) if ticket.withdraw() => {
                let cause = format!(
                    "the model was busy for longer than the limit of {patience:?}; try again soon"
                );
                return Reply::error(503, cause);
            }
            Err(_) => answer.await,
        };
        answer.unwrap_or_else(|_| Reply::error(500, "the model failed; see the server's log"))
    }

    /// Makes the caller the model that `about` describes, and returns its generation.
    pub fn take_over(&self, about: Value) -> u64 {
        let mut state = self.state();
        (state.generation, state.about) = (state.generation + 1, about);
        self.changed.notify_all();
        state.generation
    }

    /// The present model's generation, and what it has said of itself.
    pub fn model(&self) -> (u64, Value) {
        let state = self.state();
        (state.generation, state.about.clone())
    }

    /// Waits for the next requests; `None` once the model of `generation` is no longer wanted. An explanation takes
    /// long, so it comes alone.
    pub fn next(&self, generation: u64) -> Option<(Vec<Call>, Vec<oneshot::Sender<Reply>>)> {
        let is_over = |state: &State| state.is_closed || state.generation != generation;
        let is_idle = |state: &mut State| state.waiting.is_empty() && !is_over(state);
        let mut state =
            self.changed.wait_while(self.state(), is_idle).unwrap_or_else(PoisonError::into_inner);
        let mut bytes = 0;
        let fits = |Waiting { call, .. }: &&Waiting| {
            bytes += call.body.len();
            call.route == Route::Predict && bytes <= BATCH_BYTES
        };
        let count = state.waiting.iter().take(BATCH).take_while(fits).count().max(1);
        (!is_over(&state)).then(|| {
            self.metrics.waiting.sub(count as i64);
            self.metrics.batch_size.observe(count as f64);
            state.waiting.drain(..count).map(|waiting| (waiting.call, waiting.reply)).unzip()
        })
    }

    pub fn close(&self) {
        self.state().is_closed = true;
        self.changed.notify_all();
    }
}
