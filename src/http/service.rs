//! The server's middleware and its future.

use std::fmt;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use http::{HeaderMap, Request, Response};
use http_body::Body;
use pin_project_lite::pin_project;
use throttlex_core::Micros;
use tower_service::Service;

use super::gate::{Gate, Grant};
use super::refusal::Refusal;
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
        state: StateOf<S, B>,
    }
}

pin_project! {
    #[project = Stage]
    enum State<F, U> {
        Deciding { undecided: Box<U> },
        Calling { #[pin] response: F, passed: Option<Passed> },
        Refused { response: Box<Response<Bytes>> },
    }
}

/// A request whose decision needs a remote store or a wait.
struct Undecided<S, B> {
    decision: Option<BoxFuture<'static, (Request<()>, Verdict)>>,
    admitted: Option<(Request<()>, Passed)>,
    body: Option<B>,
    inner: S,
    /// Whether `inner` is to give up its reservation if the decision takes time.
    gives_way: bool,
}

/// What the response to an admitted request needs.
struct Passed {
    grant: Grant,
    fields: Fields,
    /// When it was admitted, if the fields show that.
    at: Micros,
}

type StateOf<S, B> = State<<S as Service<Request<B>>>::Future, Undecided<S, B>>;
type Verdict = Result<Passed, Box<Response<Bytes>>>;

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

    #[inline]
    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        if !self.gate.is_immediate() {
            return self.decide_later(request);
        }
        let answer = self.gate.decide_now(&Head::new(&request, &self.gate, self.peer));
        let state = match conclude(&self.gate, self.peer, &mut request, answer) {
            Ok(passed) => State::Calling { response: self.inner.call(request), passed: Some(passed) },
            Err(response) => {
                self.inner = self.inner.clone();
                State::Refused { response }
            }
        };
        ResponseFuture { state }
    }
}

impl<S: Clone> RateLimit<S> {
    #[inline(never)]
    fn decide_later<B>(&mut self, request: Request<B>) -> ResponseFuture<S, B>
    where
        S: Service<Request<B>>,
    {
        let (gate, peer, unready) = (self.gate.clone(), self.peer, self.inner.clone());
        let (parts, body) = request.into_parts();
        let decision = async move {
            let mut request = Request::from_parts(parts, ());
            let answer = gate.decide(&Head::new(&request, &gate, peer)).await;
            let verdict = conclude(&gate, peer, &mut request, answer);
            (request, verdict)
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

/// Answers a refusal, or hands the admission on.
#[inline(always)]
fn conclude<B>(
    gate: &Gate,
    peer: Option<IpAddr>,
    request: &mut Request<B>,
    answer: Result<Grant, Refusal>,
) -> Verdict {
    let grant = answer.map_err(|refusal| refusal.response(&Head::new(request, gate, peer)))?;
    if let (Grant::Held(admission), true) = (&grant, gate.hands_on) {
        request.extensions_mut().insert(admission.clone());
    }
    Ok(Passed::new(gate, grant))
}

impl Passed {
    #[inline(always)]
    fn new(gate: &Gate, grant: Grant) -> Self {
        let shows_time = matches!(gate.fields, Fields::XRateLimit | Fields::Both);
        Self { grant, fields: gate.fields, at: if shows_time { gate.context().now() } else { 0 } }
    }

    fn fail(&self) {
        if let Grant::Held(admission) = &self.grant {
            admission.count_as_failure();
        }
    }

    /// Writes the header fields, and gives what the body has to hold.
    #[inline]
    fn finish(&self, headers: &mut HeaderMap) -> Option<Admission> {
        let (limits, admission) = match &self.grant {
            Grant::Checked(allowed) => (allowed.limits(), None),
            Grant::Held(admission) => (admission.limits(), Some(admission.clone())),
        };
        self.fields.write(headers, limits, None, || self.at);
        admission
    }
}

impl<S: Service<Request<B>> + Clone, B> Undecided<S, B> {
    #[inline(never)]
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<StateOf<S, B>, S::Error>> {
        if let Some(decision) = &mut self.decision {
            let Poll::Ready((request, verdict)) = decision.poll_unpin(cx) else {
                if std::mem::take(&mut self.gives_way) {
                    self.inner = self.inner.clone();
                }
                return Poll::Pending;
            };
            self.decision = None;
            match verdict {
                Ok(passed) => self.admitted = Some((request, passed)),
                Err(response) => return Poll::Ready(Ok(State::Refused { response })),
            }
        }
        let readiness = ready!(self.inner.poll_ready(cx));
        let Some(((request, passed), body)) = self.admitted.take().zip(self.body.take()) else {
            return Poll::Pending;
        };
        readiness.inspect_err(|_| passed.fail())?;
        let response = self.inner.call(request.map(|()| body));
        Poll::Ready(Ok(State::Calling { response, passed: Some(passed) }))
    }
}

impl<S, B, R> Future for ResponseFuture<S, B>
where
    S: Service<Request<B>, Response = Response<R>> + Clone,
    R: Body<Data = Bytes>,
{
    type Output = Result<Response<ResponseBody<R>>, S::Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut state = self.project().state;
        loop {
            match state.as_mut().project() {
                Stage::Deciding { undecided } => {
                    let next = ready!(undecided.poll(cx))?;
                    state.set(next);
                }
                Stage::Calling { response, passed } => {
                    let (mut answer, mut admission) = (ready!(response.poll(cx)), None);
                    match (&mut answer, &*passed) {
                        (Ok(response), Some(passed)) => admission = passed.finish(response.headers_mut()),
                        (_, passed) => passed.iter().for_each(Passed::fail),
                    }
                    *passed = None;
                    return Poll::Ready(answer.map(|response| ResponseBody::wrap(response, admission)));
                }
                Stage::Refused { response } => {
                    return Poll::Ready(Ok(std::mem::take(&mut **response).map(ResponseBody::refused)));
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
