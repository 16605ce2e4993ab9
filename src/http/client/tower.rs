//! The layer for tower.

use std::error::Error;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::future::BoxFuture;
use http::request::Parts;
use http::{Request, Response};
use http_body::Body;
use tower_layer::Layer;
use tower_service::Service;

use super::{GenericClient, upstream};
use crate::Limiter;
use crate::http::ResponseBody;

type BoxError = Box<dyn Error + Send + Sync>;

/// A [`GenericClient`] for tower, and so for hyper and tonic.
///
/// A request that is not admitted fails with a [`Denied`](crate::Denied), which the boxed error downcasts to.
///
/// ```
/// use throttlex::{Limiter, http::ClientLayer};
/// use tower_layer::Layer;
///
/// # let hyper_client = ();
/// let client = ClientLayer::new(Limiter::new("10/s, 4 concurrent")?).layer(hyper_client);
/// # Ok::<(), throttlex::Error>(())
/// ```
pub type ClientLayer = GenericClient<Parts>;

/// A client behind a [`ClientLayer`].
///
/// It is ready when the inner service is. A request that has to wait gives up whatever the inner service had
/// reserved for it, so it holds up no other key.
#[derive(Clone, Debug)]
pub struct Client<S> {
    inner: S,
    layer: Arc<ClientLayer>,
}

impl ClientLayer {
    /// Keeps requests within the limiter's limits.
    pub fn new(limiter: Limiter) -> Self {
        Self::with_key(limiter, |Parts { uri, .. }| upstream(uri.scheme_str(), uri.host(), uri.port_u16()))
    }
}

impl<S> Layer<S> for ClientLayer {
    type Service = Client<S>;

    fn layer(&self, inner: S) -> Client<S> {
        Client { inner, layer: Arc::new(self.clone()) }
    }
}

impl<S, B, R> Service<Request<B>> for Client<S>
where
    S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send + 'static,
    B: Send + 'static,
    R: Body + Send,
{
    type Response = Response<ResponseBody<R>>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (layer, unready) = (self.layer.clone(), self.inner.clone());
        let mut inner = std::mem::replace(&mut self.inner, unready);
        Box::pin(async move {
            let (parts, body) = request.into_parts();
            let mut turn = std::pin::pin!(layer.admit(&parts, &parts.extensions));
            let exchange = match futures::poll!(&mut turn) {
                Poll::Ready(answer) => answer?,
                Poll::Pending => {
                    inner = inner.clone();
                    turn.await?
                }
            };
            poll_fn(|cx| inner.poll_ready(cx)).await.map_err(Into::into)?;
            let response = inner.call(Request::from_parts(parts, body)).await.map_err(Into::into);
            let response = response.inspect_err(|_| exchange.admission.count_as_failure())?;
            Ok(exchange.on_response(response).await)
        })
    }
}
