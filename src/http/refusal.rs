//! The response to a request that is not let through.

use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode};
use serde_json::json;
use throttlex_core::{Micros, Reason};

use super::fields::{LimitReport, policy_names, seconds};
use super::options::GateOptions;
use super::{Framework, Head, Unreadable, grpc};
use crate::Denied;

/// The advice where waiting helps but nobody knows for how long.
const SHORT_WAIT: Duration = Duration::from_secs(1);

const NO_PEER: &str = "the rate limiter needs the client's address, and the server does not supply it: under \
    axum, serve `app.into_make_service_with_connect_info::<SocketAddr>()`; under tonic, turn on throttlex's \
    feature `tonic`; under hyper, call `RateLimit::with_peer`; in a test of actix-web, set `TestRequest::peer_addr`; \
    on a Unix socket, trust \
    `TrustedProxies::nearest(1)`";
const NO_ROUTER: &str = "the rate limit policy uses `route`, which is known only inside a router: add \
    the layer with axum's `Router::layer`, call `Head::with_route`, or use `path`";

pub(super) enum Refusal {
    Denied(Denied),
    Unreadable(Unreadable),
    NoPeer,
    NoRouter,
}

/// Marks the response to a denial that a handler has returned, so that a gate around it can write the header
/// fields in its own style.
#[derive(Clone)]
pub(super) struct FromHandler(pub(super) Denied);

impl Refusal {
    pub(super) fn response<F: Framework>(&self, options: &GateOptions<F>, head: &Head<'_, F>) -> F::Response {
        let (mut response, denied) = (self.without_fields(grpc::content_type(head.headers)), self.denied());
        if let Some(denied) = denied {
            let at = options.fields.time(|| options.limiter.now());
            options.fields.write(report(denied, at), response.headers_mut());
        }
        let mut response = F::response(response, denied.cloned());
        if let Some((denied, edit)) = denied.zip(options.on_denied.as_ref()) {
            edit(denied, head, &mut response);
        }
        response
    }

    /// A gRPC status for a request with such a content type, and otherwise problem details.
    fn without_fields(&self, grpc_type: Option<HeaderValue>) -> Response<Bytes> {
        let (status, detail) = match self {
            Self::Denied(denied) => (status(denied), denied.to_string()),
            Self::Unreadable(cause) => {
                (cause.status().try_into().unwrap_or(StatusCode::BAD_REQUEST), cause.to_string())
            }
            Self::NoPeer => (StatusCode::INTERNAL_SERVER_ERROR, NO_PEER.into()),
            Self::NoRouter => (StatusCode::INTERNAL_SERVER_ERROR, NO_ROUTER.into()),
        };
        #[cfg(feature = "metrics")]
        if status == StatusCode::INTERNAL_SERVER_ERROR {
            tracing::error!(target: "throttlex", "{detail}");
        }
        let wait = self.denied().and_then(wait);
        let mut response = match grpc_type {
            Some(content_type) => grpc::refusal(content_type, status, &detail, wait),
            None => problem(status, detail, self.denied()),
        };
        if let Some(wait) = wait {
            response.headers_mut().insert(RETRY_AFTER, seconds(wait).into());
        }
        response
    }

    fn denied(&self) -> Option<&Denied> {
        if let Self::Denied(denied) = self { Some(denied) } else { None }
    }
}

/// The response to a denial that a handler returns.
#[cfg(any(feature = "tower", feature = "actix"))]
pub(super) fn from_handler<F: Framework>(denied: &Denied) -> F::Response {
    let mut response = Refusal::Denied(denied.clone()).without_fields(None);
    super::Fields::Draft10.write(report(denied, 0), response.headers_mut());
    F::response(response, Some(FromHandler(denied.clone())))
}

pub(super) fn status(denied: &Denied) -> StatusCode {
    match denied.reason() {
        Reason::BreakerOpen | Reason::QueueFull | Reason::StoreUnavailable => StatusCode::SERVICE_UNAVAILABLE,
        Reason::Forbidden => StatusCode::FORBIDDEN,
        Reason::Invalid if denied.is_programs_mistake() => StatusCode::INTERNAL_SERVER_ERROR,
        Reason::Invalid => StatusCode::BAD_REQUEST,
        _ => StatusCode::TOO_MANY_REQUESTS,
    }
}

pub(super) fn report(denied: &Denied, at: Micros) -> LimitReport<'_> {
    LimitReport { limits: denied.limits(), at, retry_after: wait(denied), denies: true }
}

/// What `Retry-After` says.
fn wait(denied: &Denied) -> Option<Duration> {
    (!denied.reason().is_permanent()).then(|| denied.retry_after().unwrap_or(SHORT_WAIT))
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
