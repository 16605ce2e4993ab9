//! The server's middleware and its future.

use std::fmt;
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use http::request::Parts;
use http::{Request, Response};
use http_body::Body;
use pin_project_lite::pin_project;
use throttlex_core::Micros;
use tower_service::Service;

use super::gate::Gate;
use super::{Admission, Fields, Head, ResponseBody};

/// A service behind a [`RateLimitLayer`](super::RateLimitLayer).
///
/// It is ready when the inner service is. A request that is denied, or waits its turn, gives up whatever the
/// inner service had reserved for it.
#[derive(Clone, Debug)]
pub struct RateLimit<S> {
    inner: S,
    gate: Arc<Gate>,
    peer: Option<IpAddr>,
}

pin_project! {
    /// The future of a [`RateLimit`] service. Dropping it frees the request's slots and reports no outcome.
    pub struct ResponseFuture<S, B> where S: Service<Request<B>> {
        #[pin]
        state: State<S::Future, Undecided<S, B>>,
    }
}

pin_project! {
    #[project = Stage]
    enum State<F, U> {
        Deciding { undecided: Box<U> },
        Calling { #[pin] response: F, passed: Option<Passed> },
        Refused { response: Response<Bytes> },
    }
}

/// A request whose decision needs a remote store or a wait.
struct Undecided<S, B> {
    decision: Option<BoxFuture<'static, (Parts, Verdict)>>,
    admitted: Option<(Parts, Passed)>,
    body: Option<B>,
    inner: S,
    /// Whether `inner` is to give up its reservation if the decision takes time.
    gives_way: bool,
}

/// What the response to an admitted request needs.
struct Passed {
    admission: Admission,
    fields: Fields,
    /// When it was admitted, if the fields show that.
    at: Micros,
}

type Verdict = Result<Passed, Response<Bytes>>;

impl<S> RateLimit<S> {
    pub(super) fn new(inner: S, gate: Arc<Gate>) -> Self {
        Self { inner, gate, peer: None }
    }

    /// Tells the service the address of its connection's peer. Under hyper, call it for each connection.
    #[must_use]
    pub fn with_peer(self, peer: IpAddr) -> Self {
        Self { peer: Some(peer), ..self }
    }
}

impl<S, B, R> Service<Request<B>> for RateLimit<S>
where
    S: Service<Request<B>, Response = Response<R>> + Clone,
    R: Body<Data = Bytes>,
{
    type Response = Response<ResponseBody<R>>;
    type Error = S::Error;
    type Future = ResponseFuture<S, B>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (mut parts, body) = request.into_parts();
        if self.gate.is_immediate() {
            let verdict = pin!(judge(&self.gate, &mut parts, self.peer)).now_or_never();
            match verdict {
                Some(Ok(passed)) => {
                    let response = self.inner.call(Request::from_parts(parts, body));
                    return ResponseFuture { state: State::Calling { response, passed: Some(passed) } };
                }
                Some(Err(response)) => {
                    self.inner = self.inner.clone();
                    return ResponseFuture { state: State::Refused { response } };
                }
                None => {}
            }
        }
        let (gate, peer, unready) = (self.gate.clone(), self.peer, self.inner.clone());
        let decision = async move {
            let verdict = judge(&gate, &mut parts, peer).await;
            (parts, verdict)
        };
        let undecided = Box::new(Undecided {
            decision: Some(decision.boxed()),
            admitted: None,
            body: Some(body),
            inner: std::mem::replace(&mut self.inner, unready),
            gives_way: self.gate.patience.is_some(),
        });
        ResponseFuture { state: State::Deciding { undecided } }
    }
}

/// Decides a request, and puts the admission among its extensions.
async fn judge(gate: &Gate, parts: &mut Parts, peer: Option<IpAddr>) -> Verdict {
    let head = Head { parts, gate, peer };
    let admission = Admission::new(gate.decide(&head).await.map_err(|refusal| refusal.response(&head))?);
    parts.extensions.insert(admission.clone());
    let at = if matches!(gate.fields, Fields::XRateLimit | Fields::Both) { gate.context().now() } else { 0 };
    Ok(Passed { admission, fields: gate.fields, at })
}

impl<S: Service<Request<B>> + Clone, B> Undecided<S, B> {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<State<S::Future, Self>, S::Error>> {
        if let Some(decision) = &mut self.decision {
            let Poll::Ready((parts, verdict)) = decision.poll_unpin(cx) else {
                if std::mem::take(&mut self.gives_way) {
                    self.inner = self.inner.clone();
                }
                return Poll::Pending;
            };
            self.decision = None;
            match verdict {
                Ok(passed) => self.admitted = Some((parts, passed)),
                Err(response) => return Poll::Ready(Ok(State::Refused { response })),
            }
        }
        let readiness = ready!(self.inner.poll_ready(cx));
        let Some(((parts, passed), body)) = self.admitted.take().zip(self.body.take()) else {
            return Poll::Pending;
        };
        readiness.inspect_err(|_| passed.admission.count_as_failure())?;
        let response = self.inner.call(Request::from_parts(parts, body));
        Poll::Ready(Ok(State::Calling { response, passed: Some(passed) }))
    }
}

impl<S, B, R> Future for ResponseFuture<S, B>
where
    S: Service<Request<B>, Response = Response<R>> + Clone,
    R: Body<Data = Bytes>,
{
    type Output = Result<Response<ResponseBody<R>>, S::Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut state = self.project().state;
        loop {
            match state.as_mut().project() {
                Stage::Deciding { undecided } => {
                    let next = ready!(undecided.poll(cx))?;
                    state.set(next);
                }
                Stage::Calling { response, passed } => {
                    let response = ready!(response.poll(cx));
                    let Some(Passed { admission, fields, at }) = passed.take() else { return Poll::Pending };
                    let mut response = response.inspect_err(|_| admission.count_as_failure())?;
                    fields.write(response.headers_mut(), admission.limits(), None, || at);
                    return Poll::Ready(Ok(ResponseBody::admitted(response, admission)));
                }
                Stage::Refused { response } => {
                    return Poll::Ready(Ok(std::mem::take(response).map(ResponseBody::refused)));
                }
            }
        }
    }
}

impl<S: Service<Request<B>>, B> fmt::Debug for ResponseFuture<S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
