//! Middleware for [actix-web](https://docs.rs/actix-web) 4.
//!
//! ```no_run
//! use actix_web::{App, HttpServer, rt, web};
//! use throttlex::{Limiter, http::actix::RateLimit};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! // Made outside the closure, so that the workers share one limit.
//! let limit = RateLimit::new(Limiter::new("100/min")?);
//! let app = move || App::new().route("/", web::get().to(async || "hello")).wrap(limit.clone());
//! rt::System::new().block_on(HttpServer::new(app).bind("127.0.0.1:3000")?.run())?;
//! # Ok(()) }
//! ```

use std::future::{Ready, ready};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::{fmt, mem};

use actix_web::body::{BodySize, BoxBody, EitherBody, MessageBody};
use actix_web::dev::{
    Extensions, Payload, Service, ServiceRequest, ServiceResponse, Transform, forward_ready,
};
use actix_web::error::ErrorInternalServerError;
use actix_web::http::header::{HeaderMap, HeaderName, HeaderValue};
use actix_web::http::{Method, StatusCode, Uri};
use actix_web::{Error, FromRequest, HttpMessage, HttpRequest, HttpResponse, ResponseError};
use bytes::Bytes;
use futures::future::LocalBoxFuture;
use pin_project_lite::pin_project;

use super::admission::NO_ADMISSION;
use super::framework::{AnyMap, HeadersMut, Route};
use super::gate::GateResult;
use super::options::GateOptions;
use super::{Admission, Admitted, Framework, GenericGate, Headers, RawRequest, path, refusal};
use crate::Denied;

/// The middleware: pass it to `wrap` on an `App`, a scope or a resource. It has all the options of a
/// [`GenericGate`].
pub type RateLimit<L> = GenericGate<L, Actix>;

/// What the middleware's closures see of a request.
pub type Head<'a> = super::Head<'a, Actix>;

/// The types of actix-web 4.
#[derive(Clone, Copy, Debug)]
pub enum Actix {}

/// A service behind a [`RateLimit`].
pub struct RateLimitService<S> {
    inner: Rc<S>,
    options: Arc<GateOptions<Actix>>,
}

pin_project! {
    /// The body of a response to an admitted request. It holds the request's permit until it ends, fails or is
    /// dropped.
    pub struct ResponseBody<B> {
        #[pin]
        inner: B,
        admission: Option<Admission>,
    }
}

type Limited<B> = ServiceResponse<EitherBody<ResponseBody<B>, Bytes>>;

impl<L, S, B> Transform<S, ServiceRequest> for RateLimit<L>
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error> + 'static,
    B: MessageBody + 'static,
{
    type Response = Limited<B>;
    type Error = Error;
    type Transform = RateLimitService<S>;
    type InitError = ();
    type Future = Ready<Result<RateLimitService<S>, ()>>;

    fn new_transform(&self, inner: S) -> Self::Future {
        ready(Ok(RateLimitService { inner: Rc::new(inner), options: self.options.clone() }))
    }
}

impl<S, B> Service<ServiceRequest> for RateLimitService<S>
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error> + 'static,
    B: MessageBody + 'static,
{
    type Response = Limited<B>;
    type Error = Error;
    type Future = LocalBoxFuture<'static, Result<Limited<B>, Error>>;

    forward_ready!(inner);

    fn call(&self, request: ServiceRequest) -> Self::Future {
        let (inner, options) = (self.inner.clone(), self.options.clone());
        Box::pin(async move {
            let mut admitted = match decide(&options, request.request()).await {
                Ok(admitted) => admitted,
                Err(refusal) => {
                    let response = ServiceResponse::new(request.into_parts().0, *refusal);
                    return Ok(response.map_body(|_, body| EitherBody::right(body)));
                }
            };
            if let Some(admission) = admitted.admission() {
                request.extensions_mut().insert(admission.clone());
            }
            let mut response =
                inner.call(request).await.map_err(|error| with_fields(error, &mut admitted))?;
            if options.exposes_admission {
                // The request lives as long as the response, and must not keep the slots.
                response.request().extensions_mut().remove::<Admission>();
            }
            let denial = response.response_mut().extensions_mut().remove();
            Ok(response.map_body(|head, inner| {
                let admission = admitted.respond(head.status.as_u16(), &mut head.headers, denial);
                EitherBody::left(ResponseBody::new(inner, admission))
            }))
        })
    }
}

#[expect(clippy::await_holding_refcell_ref, reason = "nothing else can reach the request meanwhile")]
async fn decide(options: &GateOptions<Actix>, request: &HttpRequest) -> GateResult<Actix> {
    let (method, uri, headers) = (request.method(), request.uri(), request.headers());
    let (extensions, address) = (&*request.extensions(), request.peer_addr().map(|peer| peer.ip()));
    options.decide(Head { method, uri, headers, extensions, router: request, address }).await
}

/// Middleware may answer with an error, which the server turns into a response later.
fn with_fields(mut error: Error, admitted: &mut Admitted) -> Error {
    let (status, mut fields) = (error.error_response().status().as_u16(), HeaderMap::new());
    admitted.respond(status, &mut fields, None).inspect(Admission::count_as_success);
    error.add_response_mapper(move |mut response| {
        fields.iter().for_each(|(name, value)| response.headers_mut().append(name.clone(), value.clone()));
        response
    });
    error
}

impl<B: MessageBody> ResponseBody<B> {
    fn new(inner: B, admission: Option<Admission>) -> Self {
        let size = inner.size();
        // A body of a known size may never be polled, as after HEAD. A stream has gone well only once it has ended.
        admission.iter().filter(|_| size != BodySize::Stream).for_each(Admission::count_as_success);
        Self { inner, admission: admission.filter(|_| !matches!(size, BodySize::None | BodySize::Sized(0))) }
    }
}

impl<B: MessageBody> MessageBody for ResponseBody<B> {
    type Error = B::Error;

    fn size(&self) -> BodySize {
        self.inner.size()
    }

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes, B::Error>>> {
        let this = self.project();
        let chunk = std::task::ready!(this.inner.poll_next(cx));
        match &chunk {
            Some(Ok(_)) => None,
            Some(Err(_)) => mem::take(this.admission).inspect(Admission::count_as_failure),
            None => mem::take(this.admission).inspect(Admission::count_as_success),
        };
        Poll::Ready(chunk)
    }
}

impl FromRequest for Admission {
    type Error = Error;
    type Future = Ready<Result<Self, Error>>;

    fn from_request(request: &HttpRequest, _payload: &mut Payload) -> Self::Future {
        ready(request.extensions().get().cloned().ok_or_else(|| ErrorInternalServerError(NO_ADMISSION)))
    }
}

/// Answers with the status, header fields and body that the middleware would.
impl ResponseError for Denied {
    fn status_code(&self) -> StatusCode {
        status(refusal::status(self))
    }

    fn error_response(&self) -> HttpResponse {
        refusal::from_handler::<Actix>(self).map_body(|_, body| BoxBody::new(body))
    }
}

impl Framework for Actix {
    type Method = Method;
    type Uri = Uri;
    type Headers = HeaderMap;
    type Extensions = Extensions;
    type Response = HttpResponse<Bytes>;
    type Router = HttpRequest;

    fn target<'a>(head: &Head<'a>) -> RawRequest<'a, HeaderMap> {
        let uri = head.uri;
        RawRequest::of(uri.authority().map(|host| host.as_str()), uri.path(), uri.query(), head.headers)
    }

    /// `HttpRequest::match_pattern` looks the path up undecoded, unlike the router, and so finds no route for
    /// `/%61pi`. The plain form is tried too, as `NormalizePath` may yet rewrite the request.
    fn route<'a>(head: &Head<'a>) -> Route<'a> {
        let find = |path: &str| head.router.resource_map().match_pattern(path);
        let pattern = find(head.router.match_info().as_str()).or_else(|| {
            let normalized = head.path();
            find(&normalized).or_else(|| find(path::trimmed(&normalized)?))
        });
        pattern.map_or(Route::Unmatched, |pattern| Route::Matched(pattern.into()))
    }

    fn response<T: Clone + Send + Sync + 'static>(
        of: http::Response<Bytes>,
        attached: Option<T>,
    ) -> Self::Response {
        let (head, body) = of.into_parts();
        let mut response = HttpResponse::with_body(status(head.status), body);
        head.headers.iter().for_each(|(name, value)| response.headers_mut().add(name.clone(), value.clone()));
        attached.map(|value| response.extensions_mut().insert(value));
        response
    }
}

fn status(status: http::StatusCode) -> StatusCode {
    StatusCode::from_u16(status.as_u16()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}

impl Headers for HeaderMap {
    fn values(&self, name: &str) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.get_all(name).map(HeaderValue::as_bytes)
    }
}

impl HeadersMut for HeaderMap {
    fn first(&self, name: &http::HeaderName) -> Option<&[u8]> {
        self.get(name.as_str()).map(HeaderValue::as_bytes)
    }

    /// actix-web uses an older version of the crate `http`, which accepts the same names and values.
    fn add(&mut self, name: http::HeaderName, value: http::HeaderValue) {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name.as_str()), value.as_bytes().try_into()) {
            self.append(name, value);
        }
    }

    fn delete(&mut self, name: &http::HeaderName) {
        self.remove(name.as_str());
    }
}

impl AnyMap for Extensions {
    fn find<T: Send + Sync + 'static>(&self) -> Option<&T> {
        self.get()
    }
}

impl<S> fmt::Debug for RateLimitService<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RateLimitService").field(&self.options).finish()
    }
}

impl<B> fmt::Debug for ResponseBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").field("admission", &self.admission).finish_non_exhaustive()
    }
}
