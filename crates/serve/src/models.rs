//! The threads on which models are loaded and live.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, mpsc};
use std::{io, thread};

use serde_json::Value;
use tokio::sync::oneshot;

use crate::call::{Call, Reply};
use crate::queue::Queue;

/// How a load has ended.
pub type Loaded = Result<(), String>;

/// The way to the requests, for a model that is being loaded.
pub struct Inbox {
    queue: Arc<Queue>,
    loaded: Arc<Mutex<Option<oneshot::Sender<Loaded>>>>,
}

fn tell(loaded: &Mutex<Option<oneshot::Sender<Loaded>>>, outcome: Loaded) {
    if let Some(sender) = loaded.lock().ok().and_then(|mut sender| sender.take()) {
        // Nobody listens if the server is ending.
        let _ = sender.send(outcome);
    }
}

impl Inbox {
    /// Takes over from the model before, and has `answer` give a reply for each call of every batch. Returns when
    /// another model has taken over, or the server ends. `/health` shows the keys of `about`.
    pub fn serve(self, about: Value, mut answer: impl FnMut(&[Call]) -> Vec<Reply>) {
        let generation = self.queue.take_over(about);
        tell(&self.loaded, Ok(()));
        while let Some((calls, senders)) = self.queue.next(generation) {
            let mut try_to_answer = |calls| catch_unwind(AssertUnwindSafe(|| answer(calls))).ok();
            // One request that makes the model panic must not fail those that came with it.
            let replies = match try_to_answer(&calls) {
                Some(replies) => Vec::from_iter(replies.into_iter().map(Some)),
                None => calls.chunks(1).map(|call| try_to_answer(call)?.pop()).collect(),
            };
            for (reply, sender) in replies.into_iter().zip(senders) {
                reply.map(|reply| sender.send(reply));
            }
        }
    }
}

/// Two threads, of which one serves while the other loads. They last, as a model may tie a pool of threads to its own.
pub struct Models {
    orders: Vec<mpsc::Sender<oneshot::Sender<Loaded>>>,
    queue: Arc<Queue>,
}

impl Models {
    /// Such as a program's main thread has.
    const STACK: usize = 8 << 20;

    pub fn start(
        queue: &Arc<Queue>,
        load: impl Fn(Inbox) -> Loaded + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let load = Arc::new(load);
        let start = |_| {
            let (load, queue, (orders, received)) = (load.clone(), queue.clone(), mpsc::channel());
            let work = move || {
                for sender in received {
                    let loaded = Arc::new(Mutex::new(Some(sender)));
                    let inbox = Inbox { queue: queue.clone(), loaded: loaded.clone() };
                    let outcome = catch_unwind(AssertUnwindSafe(|| load(inbox)));
                    let cause = outcome.ok().and_then(Result::err);
                    tell(&loaded, Err(cause.unwrap_or("it ended without a model".into())));
                }
            };
            thread::Builder::new()
                .name("model".into())
                .stack_size(Self::STACK)
                .spawn(work)
                .map(|_| orders)
        };
        Ok(Self { orders: (0..2).map(start).collect::<io::Result<_>>()?, queue: queue.clone() })
    }

    /// Loads a model on the thread that does not serve. Only one load may be under way.
    pub async fn load(&self) -> Loaded {
        let ((sender, outcome), (generation, _)) = (oneshot::channel(), self.queue.model());
        let _ = self.orders[generation as usize % 2].send(sender);
        outcome.await.unwrap_or(Err("the model's thread has ended".into()))
    }
}
