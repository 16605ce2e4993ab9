//! The server's middleware and its future.

use std::fmt;
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use http::{Request, Response};
use http_body::Body;
use pin_project_lite::pin_project;
use throttlex_core::Micros;
use tower_service::Service;

use super::gate::{Gate, Grant};
use super::refusal::Refusal;
use super::{Fields, Head, ResponseBody};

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
        let Some(verdict) = self.decide_now(&mut request) else { return self.decide_later(request) };
        let state = match verdict {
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
    /// `None` if the decision may take time, in which case nothing was done.
    #[inline]
    fn decide_now<B>(&self, request: &mut Request<B>) -> Option<Verdict> {
        let gate = Some(&*self.gate).filter(|gate| gate.is_immediate())?;
        let head = Head::new(request, gate, self.peer);
        let answer = match gate.check(&head) {
            Some(answer) => answer.map(Grant::Checked).map_err(Refusal::Denied),
            None => pin!(gate.decide(&head)).now_or_never()?,
        };
        Some(conclude(gate, self.peer, request, answer))
    }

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
#[inline]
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
    let at = if matches!(gate.fields, Fields::XRateLimit | Fields::Both) { gate.context().now() } else { 0 };
    Ok(Passed { grant, fields: gate.fields, at })
}

impl Passed {
    fn fail(&self) {
        if let Grant::Held(admission) = &self.grant {
            admission.count_as_failure();
        }
    }

    #[inline]
    fn finish<R: Body>(self, mut response: Response<R>) -> Response<ResponseBody<R>> {
        let limits = match &self.grant {
            Grant::Checked(allowed) => allowed.limits(),
            Grant::Held(admission) => admission.limits(),
        };
        self.fields.write(response.headers_mut(), limits, None, || self.at);
        match self.grant {
            Grant::Checked(_) => response.map(ResponseBody::plain),
            Grant::Held(admission) => ResponseBody::admitted(response, admission),
        }
    }
}

impl<S: Service<Request<B>> + Clone, B> Undecided<S, B> {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<State<S::Future, Self>, S::Error>> {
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
                    let Some(passed) = passed.take() else { return Poll::Pending };
                    return Poll::Ready(response.inspect_err(|_| passed.fail()).map(|ok| passed.finish(ok)));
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
