//! Listening, reloading, and ending.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{Semaphore, watch};

use crate::call::Reply;
use crate::connection;
use crate::limits::Limits;
use crate::metrics::Metrics;
use crate::models::{Inbox, Models};
use crate::queue::Queue;
use crate::routes::{Site, router};

/// The connections past the limit that are told so at a time. Further ones are closed.
const REFUSALS: usize = 256;
/// The connections that the system holds until they are accepted.
const BACKLOG: i32 = 1024;

/// Why a server could not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum ServeError {
    #[error("cannot listen on {address}: {cause}; choose another HOST:PORT with --listen")]
    Listen { address: String, cause: io::Error },
    #[error("cannot start the server: {0}")]
    System(#[from] io::Error),
    #[error("{0}")]
    Load(String),
}

/// A port that is ready to be served.
#[derive(Debug)]
#[must_use]
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    limits: Limits,
    token: Option<String>,
    description: String,
}

impl Server {
    /// Takes `address`, which is `HOST:PORT`. Port 0 is any that is free.
    pub fn bind(address: &str) -> Result<Self, ServeError> {
        let open = || {
            let listener = TcpListener::bind(address)?;
            rustix::net::listen(&listener, BACKLOG)?;
            listener.set_nonblocking(true)?;
            Ok((listener.local_addr()?, listener))
        };
        let (address, listener) =
            open().map_err(|cause| ServeError::Listen { address: address.into(), cause })?;
        Ok(Self {
            listener,
            address,
            limits: Limits::default(),
            token: None,
            description: "{}".into(),
        })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Sets the limits.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Asks for this bearer token everywhere but at `/health`.
    pub fn token(self, token: impl Into<Option<String>>) -> Self {
        Self { token: token.into(), ..self }
    }

    /// Sets what `/openapi.json` gives.
    pub fn description(self, json: impl Into<String>) -> Self {
        Self { description: json.into(), ..self }
    }

    /// Serves until SIGTERM or Ctrl-C, and then until the requests under way are answered or a second signal comes.
    ///
    /// `load` makes a model and [serves](Inbox::serve) with it, at the start and on each SIGHUP. If it then fails, the
    /// model before it goes on. `tell` is given a line of news on each of these events.
    pub fn run(
        self,
        load: impl Fn(Inbox) -> Result<(), String> + Send + Sync + 'static,
        tell: impl Fn(String),
    ) -> Result<(), ServeError> {
        let queue = Arc::new(Queue::new(self.limits, Metrics::new().map_err(io::Error::other)?));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let outcome = runtime.block_on(self.serve(&queue, load, tell));
        queue.close();
        outcome
    }

    async fn serve(
        self,
        queue: &Arc<Queue>,
        load: impl Fn(Inbox) -> Result<(), String> + Send + Sync + 'static,
        tell: impl Fn(String),
    ) -> Result<(), ServeError> {
        let Self { listener, address, limits, token, description } = self;
        let (hang_ups, mut term, mut interrupt) = (
            signal(SignalKind::hangup())?,
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        );
        let mut stop =
            async || tokio::select! { _ = term.recv() => {}, _ = interrupt.recv() => {} };
        let models = Models::start(queue, load)?;
        tokio::select! {
            loaded = models.load() => loaded.map_err(ServeError::Load)?,
            () = stop() => return Ok(()),
        }
        let door = Door {
            listener: tokio::net::TcpListener::from_std(listener)?,
            router: router(Site { queue: queue.clone(), limits, token, description }),
            places: [limits.connections, REFUSALS].map(|count| Semaphore::new(count).into()),
            ending: watch::Sender::new(false),
            limits,
            queue: queue.clone(),
        };
        tell(format!("listening on http://{address}"));
        tokio::select! {
            () = door.admit() => {}
            () = reload(hang_ups, &models, queue, &tell) => {}
            () = stop() => {}
        }
        tell("stopping, once the requests under way are answered".into());
        let Door { listener, ending, .. } = door;
        drop(listener);
        ending.send_replace(true);
        tokio::select! { () = ending.closed() => {}, () = stop() => {} }
        Ok(())
    }
}

/// Signals that come during a load cause one more.
async fn reload(mut hang_ups: Signal, models: &Models, queue: &Queue, tell: impl Fn(String)) {
    while hang_ups.recv().await.is_some() {
        let (outcome, news) = match models.load().await {
            Ok(()) => ("loaded", format!("reloaded: generation {} now answers", queue.model().0)),
            Err(cause) => {
                ("failed", format!("warning: not reloaded, and the old model goes on: {cause}"))
            }
        };
        queue.metrics.reloads.with_label_values(&[outcome]).inc();
        tell(news);
    }
}

/// Where connections come in.
struct Door {
    listener: tokio::net::TcpListener,
    router: Router,
    /// For those that are served, and those that are refused.
    places: [Arc<Semaphore>; 2],
    /// Each that is served holds a receiver.
    ending: watch::Sender<bool>,
    limits: Limits,
    queue: Arc<Queue>,
}

impl Door {
    async fn admit(&self) {
        loop {
            let Ok((stream, _)) = self.listener.accept().await else {
                // The process is out of files, until some client leaves.
                tokio::time::sleep(Duration::from_millis(20)).await;
                continue;
            };
            let (place, metrics) =
                (|at: usize| self.places[at].clone().try_acquire_owned(), &self.queue.metrics);
            if let Ok(place) = place(0) {
                let (open, ending) = (metrics.connections.clone(), self.ending.subscribe());
                let serve = connection::serve(stream, self.router.clone(), self.limits, ending);
                open.inc();
                tokio::spawn(async move {
                    serve.await;
                    open.dec();
                    drop(place);
                });
            } else if let Ok(place) = place(1) {
                let cause = format!(
                    "the limit of {} open connections is reached; try again soon, or raise --max-connections",
                    self.limits.connections
                );
                metrics.requests.with_label_values(&["other", "503"]).inc();
                tokio::spawn(async move {
                    connection::close(stream, Some(Reply::error(503, cause))).await;
                    drop(place);
                });
            }
        }
    }
}
