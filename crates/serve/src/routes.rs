//! What each address answers, and who may ask.

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::header;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde_json::json;
use subtle::ConstantTimeEq;

use crate::call::{Call, Reply, Route};
use crate::limits::Limits;
use crate::queue::Queue;

const PATHS: [&str; 5] = ["/predict", "/explain", "/health", "/metrics", "/openapi.json"];

pub struct Site {
    pub queue: Arc<Queue>,
    pub limits: Limits,
    pub token: Option<String>,
    pub description: String,
}

type Shared = State<Arc<Site>>;

impl Site {
    fn admits(&self, request: &Request) -> bool {
        let Some(token) = &self.token else { return true };
        let given = request.headers().get(header::AUTHORIZATION);
        let given = given.and_then(|value| value.to_str().ok()?.split_once(' '));
        given.is_some_and(|(scheme, given)| {
            scheme.eq_ignore_ascii_case("bearer")
                && given.trim().as_bytes().ct_eq(token.as_bytes()).into()
        })
    }

    async fn call(&self, route: Route, body: Body) -> Reply {
        let Limits { body: most, client, .. } = self.limits;
        let too_large = || {
            let cause = format!(
                "the body is larger than the limit of {most} bytes; send less at once, or raise --max-body"
            );
            Reply::error(413, cause)
        };
        if body.size_hint().lower() > most as u64 {
            return too_large();
        }
        match tokio::time::timeout(client, Limited::new(body, most).collect()).await {
            Ok(Ok(body)) => self.queue.ask(Call { route, body: body.to_bytes() }).await,
            Ok(Err(cause)) if cause.is::<LengthLimitError>() => too_large(),
            Ok(Err(cause)) => Reply::error(400, format!("the body cannot be read: {cause}")),
            Err(_) => Reply::error(
                408,
                format!("the body took longer than the limit of {client:?} to arrive"),
            ),
        }
    }
}

/// Refuses who has no token, and counts.
async fn guard(State(site): Shared, request: Request, next: Next) -> Response {
    let (start, metrics) = (Instant::now(), &site.queue.metrics);
    let path = PATHS.into_iter().find(|&path| path == request.uri().path()).unwrap_or("other");
    let response = match path == "/health" || site.admits(&request) {
        true => next.run(request).await,
        false => {
            Reply::error(401, "the token is missing or wrong; send `Authorization: Bearer TOKEN`")
                .into_response()
        }
    };
    metrics.requests.with_label_values(&[path, response.status().as_str()]).inc();
    metrics.seconds.with_label_values(&[path]).observe(start.elapsed().as_secs_f64());
    response
}

async fn health(State(site): Shared) -> Reply {
    let (generation, about) = site.queue.model();
    let mut health = json!({ "status": "ok", "generation": generation });
    about.as_object().into_iter().flatten().for_each(|(key, value)| health[key] = value.clone());
    Reply::ok(health.to_string().into())
}

async fn metrics(State(site): Shared) -> Response {
    match site.queue.metrics.text() {
        Ok(text) => ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response(),
        Err(cause) => Reply::error(500, cause).into_response(),
    }
}

pub fn router(site: Site) -> Router {
    let (site, [predict, explain, at_health, at_metrics, described]) = (Arc::new(site), PATHS);
    let to_model = |route| {
        post(move |State(site): Shared, body: Body| async move { site.call(route, body).await })
    };
    let description = async |State(site): Shared| Reply::ok(site.description.clone().into());
    Router::new()
        .route(predict, to_model(Route::Predict))
        .route(explain, to_model(Route::Explain))
        .route(at_health, get(health))
        .route(at_metrics, get(metrics))
        .route(described, get(description))
        .fallback(async || {
            Reply::error(404, format!("there is no such address, only {}", PATHS.join(", ")))
        })
        .method_not_allowed_fallback(async || {
            Reply::error(405, "/predict and /explain take POST, and the others GET")
        })
        .layer(middleware::from_fn_with_state(site.clone(), guard))
        .with_state(site)
}
