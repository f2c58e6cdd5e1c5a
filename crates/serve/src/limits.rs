//! What a client may take of the server.

use std::time::Duration;

/// Past one of these, a client gets an error that names it, and the others are served as before.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// The bytes of a request's body; then 413.
    pub body: usize,
    /// The requests that wait for the model; then 503.
    pub waiting: usize,
    /// The open connections; then 503.
    pub connections: usize,
    /// How long a request's head may take to arrive, and then its body; then 408. It is also how long a connection
    /// may be idle or leave its answer unread.
    pub client: Duration,
    /// How long a request may wait for the model to start on it; then 503.
    pub patience: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            body: 4 << 20,
            waiting: 256,
            connections: 512,
            client: Duration::from_secs(10),
            patience: Duration::from_secs(30),
        }
    }
}
