//! `nhop serve`.

mod replies;

use std::env;
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use clap::builder::RangedU64ValueParser;
use nhop_serve::{Inbox, Limits, Server};
use nhop_train::Responder;
use serde_json::json;

use crate::answers::{DeviceFlags, Opened, RunFlags};
use crate::output::tell;
use crate::{Usage, settings};

const TOKEN: &str = "NHOP_TOKEN";

fn positive() -> RangedU64ValueParser<usize> {
    (1..=1 << 30).into()
}

#[derive(Clone, clap::Args)]
pub struct Args {
    /// Where to listen; port 0 is any that is free
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8080")]
    listen: String,
    /// Let anyone ask who reaches the address; otherwise one beyond this machine needs a bearer token in NHOP_TOKEN
    #[arg(long)]
    no_token: bool,
    #[command(flatten)]
    run: RunFlags,
    #[command(flatten)]
    limits: LimitFlags,
    #[command(flatten)]
    device: DeviceFlags,
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Limits")]
struct LimitFlags {
    /// The size of a request's body
    #[arg(long, value_name = "BYTES", default_value = "4MiB")]
    max_body: ByteSize,
    /// The ids, pairs or examples of a request, and the length of a list; it may have 16 times as many new rows
    #[arg(long, value_name = "N", default_value_t = 1024, value_parser = positive())]
    max_ids: usize,
    /// The edges that are read for a request, summed over the layers
    #[arg(long, value_name = "N", default_value_t = Responder::MAX_EDGES, value_parser = positive())]
    max_edges: usize,
    /// The requests that wait for the model
    #[arg(long, value_name = "N", default_value_t = Limits::default().waiting, value_parser = positive())]
    max_waiting: usize,
    /// The open connections
    #[arg(long, value_name = "N", default_value_t = Limits::default().connections, value_parser = positive())]
    max_connections: usize,
    /// How long a request's head may take to arrive, and its body, and how long a connection may be idle
    #[arg(long, value_name = "SECONDS", default_value_t = Limits::default().client.as_secs() as usize, value_parser = positive())]
    client_timeout: usize,
    /// How long a request may wait for the model
    #[arg(long, value_name = "SECONDS", default_value_t = Limits::default().patience.as_secs() as usize, value_parser = positive())]
    queue_timeout: usize,
}

impl LimitFlags {
    fn of_server(&self) -> Limits {
        let mut limits = Limits::default();
        limits.body = self.max_body.as_u64() as usize;
        (limits.waiting, limits.connections) = (self.max_waiting, self.max_connections);
        [limits.client, limits.patience] = [self.client_timeout, self.queue_timeout]
            .map(|seconds| Duration::from_secs(seconds as u64));
        limits
    }
}

/// The token that `server` is to ask for.
fn token(args: &Args, server: &Server) -> Result<Option<String>, Usage> {
    let given = env::var_os(TOKEN)
        .map(|token| token.to_string_lossy().trim().to_string())
        .filter(|token| !token.is_empty());
    let problem = match &given {
        Some(_) if args.no_token => {
            format!("--no-token contradicts {TOKEN}; unset that, or leave out the flag")
        }
        Some(token) if !token.bytes().all(|byte| byte.is_ascii_graphic()) => {
            format!("{TOKEN} cannot go into a header; use only ASCII letters, digits and marks")
        }
        None if !args.no_token && !server.address().ip().to_canonical().is_loopback() => format!(
            "{} can be reached from other machines; set {TOKEN} to a secret that clients send as a bearer token, or pass --no-token",
            args.listen
        ),
        _ => return Ok(given),
    };
    Err(Usage(problem))
}

/// Loads the run as it is now, and answers with it until another has been loaded.
fn load(args: &Args, inbox: Inbox) -> Result<()> {
    let opened = Opened::new(&args.run)?.max_ids(args.limits.max_ids);
    let (config, graph) = (opened.run.config(), opened.data.graph());
    if let Some(how) = settings::sampled_with(&config.eval_fanouts).filter(|_| !config.is_timed()) {
        tell(format!(
            "warning: the run was scored, and `nhop predict` predicts, {how}; the answers here are exact, and so differ"
        ));
    }
    let about = json!({
        "task": config.task,
        "model": config.model,
        "trained": humantime::format_rfc3339_seconds(opened.run.started()).to_string(),
        "nodes": graph.node_count(),
        "edges": graph.edge_count(),
    });
    opened.respond((&args.device, args.limits.max_edges), None, |responder| {
        inbox.serve(about, |calls| replies::to(&opened, responder, calls));
        Ok(())
    })
}

pub fn run(args: &Args) -> Result<()> {
    args.device.job().map(drop)?;
    let (server, own) = (Server::bind(&args.listen)?, args.clone());
    let (token, description) = (
        token(args, &server)?,
        include_str!("openapi.json").replace("VERSION", env!("CARGO_PKG_VERSION")),
    );
    let load = move |inbox| {
        let outcome = load(&own, inbox).map_err(|error| format!("{error:#}"));
        nhop_torch::release_buffers();
        outcome
    };
    Ok(server
        .token(token)
        .limits(args.limits.of_server())
        .description(description)
        .run(load, tell)?)
}
