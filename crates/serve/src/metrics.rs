//! What `/metrics` tells.

use prometheus::core::Collector;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounterVec, IntGauge, Opts, Registry, Result,
    TextEncoder, exponential_buckets,
};

pub struct Metrics {
    registry: Registry,
    /// By route and status.
    pub requests: IntCounterVec,
    /// By route.
    pub seconds: HistogramVec,
    pub batch_size: Histogram,
    pub waiting: IntGauge,
    pub connections: IntGauge,
    /// By outcome.
    pub reloads: IntCounterVec,
}

impl Metrics {
    pub fn new() -> Result<Self> {
        fn listed<M: Collector + Clone + 'static>(registry: &Registry, metric: M) -> Result<M> {
            registry.register(Box::new(metric.clone())).map(|()| metric)
        }
        let registry = Registry::new_custom(Some("nhop".into()), None)?;
        let counter = |name, help, labels: &[&str]| {
            listed(&registry, IntCounterVec::new(Opts::new(name, help), labels)?)
        };
        let gauge = |name, help| listed(&registry, IntGauge::new(name, help)?);
        let seconds = HistogramOpts::new("request_seconds", "From a request's head to its answer.")
            .buckets(exponential_buckets(0.00025, 2.0, 18)?);
        let sizes = HistogramOpts::new("batch_size", "Requests that the model took at once.")
            .buckets(exponential_buckets(1.0, 2.0, 7)?);
        Ok(Self {
            requests: counter("requests_total", "Requests answered.", &["route", "status"])?,
            seconds: listed(&registry, HistogramVec::new(seconds, &["route"])?)?,
            batch_size: listed(&registry, Histogram::with_opts(sizes)?)?,
            waiting: gauge("waiting_requests", "Requests that wait for the model.")?,
            connections: gauge("open_connections", "Connections that are being served.")?,
            reloads: counter("reloads_total", "Loads that SIGHUP asked for.", &["outcome"])?,
            registry,
        })
    }

    pub fn text(&self) -> Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}
