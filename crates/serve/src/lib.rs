//! An HTTP server that hands requests to a model in batches, within stated limits.
//!
//! One thread does all the networking. A model lives on a thread of its own, since tensors cannot leave theirs. It
//! takes whatever requests are waiting when it is free, so a lone request never waits for company. On SIGHUP a second
//! thread loads the next model, and takes over the queue once it has.
//!
//! ```no_run
//! use nhop_serve::{Reply, Server};
//!
//! let server = Server::bind("127.0.0.1:8080")?;
//! let load = |inbox: nhop_serve::Inbox| {
//!     inbox.serve("{}".parse().unwrap(), |calls| calls.iter().map(|call| Reply::ok(call.body().into())).collect());
//!     Ok(())
//! };
//! server.run(load, |news| eprintln!("{news}"))?;
//! # Ok::<(), nhop_serve::ServeError>(())
//! ```

mod call;
mod connection;
mod limits;
mod metrics;
mod models;
mod queue;
mod routes;
mod server;

pub use call::{Call, Reply, Route};
pub use limits::Limits;
pub use models::Inbox;
pub use server::{ServeError, Server};
