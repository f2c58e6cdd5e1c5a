//! One connection, from its first byte until the client has had the last.

use std::pin::Pin;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncWriteExt, copy, sink};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::call::Reply;
use crate::limits::Limits;

/// The most bytes of a request's head.
const HEAD: usize = 64 << 10;
/// How long a client that is still sending is heard out. Closing at once would have its system drop our answer.
const LINGER: Duration = Duration::from_secs(2);

/// Ends `stream`, after `last` if there is such.
pub async fn close(mut stream: TcpStream, last: Option<Reply>) {
    let end = async {
        if let Some(Reply { status, body }) = last {
            let head = format!(
                "HTTP/1.1 {status}\r\ncontent-type: application/json\r\ncontent-length: {}\r\nconnection: close\r\n\r\n",
                body.len()
            );
            stream.write_all(&[head.as_bytes(), &body].concat()).await?;
        }
        stream.shutdown().await?;
        copy(&mut stream, &mut sink()).await
    };
    // The client has gone, or is given up.
    let _ = timeout(LINGER, end).await;
}

/// Answers the requests of `stream`. Once `ending` is set, the one under way is the last.
pub async fn serve(
    stream: TcpStream,
    router: Router,
    limits: Limits,
    mut ending: watch::Receiver<bool>,
) {
    // Without these, answers are later, and a client that never reads one keeps its connection.
    let _ = stream.set_nodelay(true);
    let patience = limits.client.as_millis().try_into().unwrap_or(u32::MAX);
    let _ = rustix::net::sockopt::set_tcp_user_timeout(&stream, patience);
    let mut connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(limits.client)
        .max_buf_size(HEAD)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    let finished = tokio::select! {
        biased;
        outcome = &mut connection => Some(outcome),
        _ = ending.wait_for(|&is_ending| is_ending) => None,
    };
    let outcome = match finished {
        Some(outcome) => outcome,
        None => {
            Pin::new(&mut connection).graceful_shutdown();
            (&mut connection).await
        }
    };
    let parts = connection.into_parts();
    let is_slow = outcome.is_err_and(|error| error.is_timeout()) && !parts.read_buf.is_empty();
    let cause =
        format!("the request's head took longer than the limit of {:?} to arrive", limits.client);
    close(parts.io.into_inner(), is_slow.then(|| Reply::error(408, cause))).await;
}
