//! What goes to a model, and what comes back.

use axum::body::Bytes;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;

/// What a client wants of the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Route {
    /// `POST /predict`.
    Predict,
    /// `POST /explain`.
    Explain,
}

/// One client's request.
#[derive(Debug)]
pub struct Call {
    pub(crate) route: Route,
    pub(crate) body: Bytes,
}

impl Call {
    /// Where it was sent.
    pub fn route(&self) -> Route {
        self.route
    }

    /// What the client sent, unread.
    pub fn body(&self) -> &[u8] {
        &self.body
    }
}

/// The answer to a [`Call`], in JSON.
#[derive(Debug)]
pub struct Reply {
    pub(crate) status: StatusCode,
    pub(crate) body: Vec<u8>,
}

impl Reply {
    /// A success.
    pub fn ok(json: Vec<u8>) -> Self {
        Self { status: StatusCode::OK, body: json }
    }

    /// An HTTP `status` with `{"error": cause}`.
    pub fn error(status: u16, cause: impl ToString) -> Self {
        Self {
            status: StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR),
            body: json!({ "error": cause.to_string() }).to_string().into(),
        }
    }
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        let mut response = (self.status, self.body).into_response();
        let further = match self.status {
            StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, "1")),
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            StatusCode::REQUEST_TIMEOUT | StatusCode::PAYLOAD_TOO_LARGE => {
                Some((header::CONNECTION, "close"))
            }
            _ => None,
        };
        for (name, value) in [(header::CONTENT_TYPE, "application/json")].into_iter().chain(further)
        {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        response
    }
}
