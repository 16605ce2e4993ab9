//! The server's middleware and its future.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum::BoxError;
use axum::body::Body;
use axum::extract::ConnectInfo;
use axum::extract::connect_info::MockConnectInfo;
use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use http::{Extensions, Request, Response};
use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;

use crate::http::ResponseBody;
use crate::http::gate::GateResult;
use crate::http::options::GateOptions;
use crate::http::{Admitted, Gate, Head, Http};

/// The layer that protects an axum, hyper or tonic server. It has all the options of a
/// [`GenericGate`](crate::http::GenericGate).
///
/// ```
/// use std::net::SocketAddr;
///
/// use axum::{Router, routing::get};
/// use throttlex::{Limiter, http::RateLimitLayer};
///
/// let app: Router = Router::new()
///     .route("/", get(async || "hello"))
///     .layer(RateLimitLayer::new(Limiter::new("100/min")?));
///
/// // Give this to `axum::serve`. It tells the layer each client's address.
/// let service = app.into_make_service_with_connect_info::<SocketAddr>();
/// # Ok::<(), throttlex::Error>(())
/// ```
pub type RateLimitLayer<L> = Gate<L>;

/// A service behind a [`RateLimitLayer`].
///
/// It is ready when the inner service is. A request that is denied, or waits its turn, gives up whatever the
/// inner service had reserved for it.
///
/// Its responses have axum's [`Body`], which hyper and tonic accept too, and which axum need not box again.
#[derive(Clone, Debug)]
pub struct RateLimit<S> {
    inner: S,
    options: Arc<GateOptions<Http>>,
    peer: Option<IpAddr>,
}

pin_project! {
    /// The future of a [`RateLimit`] service. Dropping it frees the request's slots and reports no outcome.
    pub struct ResponseFuture<S, B> where S: Service<Request<B>> {
        #[pin]
        state: ResponseStateOf<S, B>,
    }
}

pin_project! {
    #[project = Stage]
    enum ResponseState<F, U> {
        Deciding { undecided: Box<U> },
        Calling { #[pin] response: F, admitted: Admitted },
        Refused { response: Box<Response<Bytes>> },
    }
}

/// A request whose decision needs a remote store or a wait.
struct Undecided<S, B> {
    decision: Option<BoxFuture<'static, (Request<()>, GateResult<Http>)>>,
    admitted: Option<(Request<()>, Admitted)>,
    body: Option<B>,
    inner: S,
    /// Whether `inner` is to give up its reservation if the decision takes time.
    gives_way: bool,
}

type ResponseStateOf<S, B> = ResponseState<<S as Service<Request<B>>>::Future, Undecided<S, B>>;

impl<L, S> Layer<S> for RateLimitLayer<L> {
    type Service = RateLimit<S>;

    fn layer(&self, inner: S) -> RateLimit<S> {
        RateLimit { inner, options: self.options.clone(), peer: None }
    }
}

impl<S> RateLimit<S> {
    /// Tells the service the address of its connection's peer. Under hyper, call it for each connection.
    #[must_use]
    pub fn with_peer(self, peer: IpAddr) -> Self {
        Self { peer: Some(peer), ..self }
    }
}

impl<S, B, R> Service<Request<B>> for RateLimit<S>
where
    S: Service<Request<B>, Response = Response<R>> + Clone,
    R: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = ResponseFuture<S, B>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    #[inline]
    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        let peer = self.peer.or_else(|| Some(reported_peer(request.extensions())?.ip()));
        let verdict = match self.options.is_immediate() {
            true => pin!(self.options.decide(Head::of(&request, peer))).now_or_never(),
            false => None,
        };
        let state = match verdict {
            Some(Ok(admitted)) => {
                insert_admission(&admitted, &mut request);
                ResponseState::Calling { response: self.inner.call(request), admitted }
            }
            Some(Err(response)) => {
                self.inner = self.inner.clone();
                ResponseState::Refused { response }
            }
            None => self.decide_later(request, peer),
        };
        ResponseFuture { state }
    }
}

impl<S: Clone> RateLimit<S> {
    #[inline(never)]
    fn decide_later<B>(&mut self, request: Request<B>, peer: Option<IpAddr>) -> ResponseStateOf<S, B>
    where
        S: Service<Request<B>>,
    {
        let (options, unready) = (self.options.clone(), self.inner.clone());
        let (parts, body) = request.into_parts();
        let decision = async move {
            let request = Request::from_parts(parts, ());
            let verdict = options.decide(Head::of(&request, peer)).await;
            (request, verdict)
        };
        let undecided = Box::new(Undecided {
            decision: Some(decision.boxed()),
            admitted: None,
            body: Some(body),
            inner: std::mem::replace(&mut self.inner, unready),
            gives_way: self.options.timeout.is_some(),
        });
        ResponseState::Deciding { undecided }
    }
}

#[inline]
fn reported_peer(extensions: &Extensions) -> Option<SocketAddr> {
    if let Some(ConnectInfo(peer)) = extensions.get() {
        return Some(*peer);
    }
    #[cfg(feature = "tonic")]
    if let Some(connection) = extensions.get::<tonic::transport::server::TcpConnectInfo>() {
        return connection.remote_addr();
    }
    extensions.get().map(|MockConnectInfo(peer)| *peer)
}

#[inline]
fn insert_admission<B>(admitted: &Admitted, request: &mut Request<B>) {
    if let Some(admission) = admitted.admission() {
        request.extensions_mut().insert(admission.clone());
    }
}

impl<S: Service<Request<B>> + Clone, B> Undecided<S, B> {
    #[inline(never)]
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<ResponseStateOf<S, B>, S::Error>> {
        if let Some(decision) = &mut self.decision {
            let Poll::Ready((request, verdict)) = decision.poll_unpin(cx) else {
                if std::mem::take(&mut self.gives_way) {
                    self.inner = self.inner.clone();
                }
                return Poll::Pending;
            };
            self.decision = None;
            match verdict {
                Ok(admitted) => self.admitted = Some((request, admitted)),
                Err(response) => return Poll::Ready(Ok(ResponseState::Refused { response })),
            }
        }
        let readiness = ready!(self.inner.poll_ready(cx));
        let Some(((mut request, mut admitted), body)) = self.admitted.take().zip(self.body.take()) else {
            return Poll::Pending;
        };
        readiness.inspect_err(|_| admitted.fail())?;
        insert_admission(&admitted, &mut request);
        let response = self.inner.call(request.map(|()| body));
        Poll::Ready(Ok(ResponseState::Calling { response, admitted }))
    }
}

impl<S, B, R> Future for ResponseFuture<S, B>
where
    S: Service<Request<B>, Response = Response<R>> + Clone,
    R: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Output = Result<Response<Body>, S::Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut state = self.project().state;
        loop {
            match state.as_mut().project() {
                Stage::Deciding { undecided } => {
                    let next = ready!(undecided.poll(cx))?;
                    state.set(next);
                }
                Stage::Calling { response, admitted } => {
                    let (mut answer, mut admission) = (ready!(response.poll(cx)), None);
                    match &mut answer {
                        Ok(response) => {
                            let denial = response.extensions_mut().remove();
                            admission =
                                admitted.respond(response.status().as_u16(), response.headers_mut(), denial);
                        }
                        Err(_) => admitted.fail(),
                    }
                    return Poll::Ready(match admission {
                        None => answer.map(|response| response.map(Body::new)),
                        Some(held) => {
                            answer.map(|response| ResponseBody::wrap(response, held).map(Body::new))
                        }
                    });
                }
                Stage::Refused { response } => {
                    return Poll::Ready(Ok(std::mem::take(&mut **response).map(Body::from)));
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
