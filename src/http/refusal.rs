//! The response to a request that is not let through.

use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode};
use serde_json::json;
use throttlex_core::Reason;

use super::fields::{policy_names, seconds};
use super::{Head, grpc};
use crate::Denied;

/// The advice where waiting helps but nobody knows for how long.
const SHORT_WAIT: Duration = Duration::from_secs(1);

const NO_PEER: &str = "the rate limiter needs the client's address, and the server does not supply it: under \
    axum, serve `app.into_make_service_with_connect_info::<SocketAddr>()`; under tonic, turn on throttlex's \
    feature `tonic`; under hyper, call `RateLimit::with_peer`; on a Unix socket, trust \
    `TrustedProxies::nearest(1)`";
const NO_ROUTER: &str = "the rate limit policy uses `route`, which is known only inside an axum router: add \
    the layer with `Router::layer`, or use `path`";

pub(super) enum Refusal {
    Denied(Denied),
    /// No reading of this attribute is counted for all the others.
    Ambiguous(String),
    NoPeer,
    NoRouter,
}

impl Refusal {
    pub(super) fn response(&self, head: &Head<'_>) -> Response<Bytes> {
        let (status, detail) = self.cause();
        let denied = if let Self::Denied(denied) = self { Some(denied) } else { None };
        let passing = denied.filter(|denied| !denied.reason().is_permanent());
        let wait = passing.map(|denied| denied.retry_after().unwrap_or(SHORT_WAIT));
        #[cfg(feature = "metrics")]
        if status == StatusCode::INTERNAL_SERVER_ERROR {
            tracing::error!(target: "throttlex", "{detail}");
        }
        let mut response = match grpc::content_type(head.headers) {
            Some(content_type) => grpc::refusal(content_type, status, &detail, wait),
            None => problem(status, detail, denied),
        };
        if let Some(wait) = wait {
            response.headers_mut().insert(RETRY_AFTER, seconds(wait).into());
        }
        if let Some(denied) = denied {
            let now = || head.gate.context().now();
            head.gate.fields.render(denied.limits(), wait, now).move_to(response.headers_mut());
            if let Some(edit) = &head.gate.on_denied {
                edit(denied, head, &mut response);
            }
        }
        response
    }

    fn cause(&self) -> (StatusCode, String) {
        match self {
            Self::Denied(denied) => {
                let status = match denied.reason() {
                    Reason::BreakerOpen | Reason::QueueFull | Reason::StoreUnavailable => {
                        StatusCode::SERVICE_UNAVAILABLE
                    }
                    Reason::Forbidden => StatusCode::FORBIDDEN,
                    Reason::Invalid => StatusCode::BAD_REQUEST,
                    _ => StatusCode::TOO_MANY_REQUESTS,
                };
                (status, denied.to_string())
            }
            Self::Ambiguous(name) => {
                let detail = format!(
                    "the request's `{name}` can be read in several ways, which fall under different rate \
                     limits; send it once, in its plain form"
                );
                (StatusCode::BAD_REQUEST, detail)
            }
            Self::NoPeer => (StatusCode::INTERNAL_SERVER_ERROR, NO_PEER.into()),
            Self::NoRouter => (StatusCode::INTERNAL_SERVER_ERROR, NO_ROUTER.into()),
        }
    }
}

impl From<Denied> for Box<Refusal> {
    fn from(denied: Denied) -> Self {
        Box::new(Refusal::Denied(denied))
    }
}

/// Problem details by RFC 9457, with the types that the `RateLimit` draft defines.
fn problem(status: StatusCode, detail: String, denied: Option<&Denied>) -> Response<Bytes> {
    let kind = match status {
        StatusCode::TOO_MANY_REQUESTS => "https://iana.org/assignments/http-problem-types#quota-exceeded",
        StatusCode::SERVICE_UNAVAILABLE => {
            "https://iana.org/assignments/http-problem-types#temporary-reduced-capacity"
        }
        _ => "about:blank",
    };
    let (title, code) = (status.canonical_reason(), status.as_u16());
    let mut body = json!({"type": kind, "title": title, "status": code, "detail": detail});
    if let Some(denied) = denied {
        let violated =
            policy_names(denied.limits()).filter(|(_, limit)| limit.exceeded() || limit.is_deciding());
        body["reason"] = denied.reason().as_str().into();
        body["violated-policies"] = violated.map(|(name, _)| name.to_string()).collect();
    }
    let mut response = Response::new(body.to_string().into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
    response
}
