//! Keeping outgoing requests within somebody else's limits. The clients differ only in how they send.

mod headers;
mod outgoing;
#[cfg(feature = "reqwest")]
mod reqwest;
mod settlement;
#[cfg(feature = "tower")]
mod tower;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::{Extensions, HeaderMap, Response, StatusCode};
use http_body::Body;
use throttlex_core::time::micros;
use throttlex_core::{Action, Key, KeyBytes};

#[cfg(feature = "reqwest")]
pub use self::reqwest::ClientMiddleware;
#[cfg(feature = "tower")]
pub use self::tower::{Client, ClientLayer};
pub use outgoing::Outgoing;
pub use settlement::Settlement;

use self::headers::{is_exhausted, pushback};
use super::{Admission, ResponseBody, engine, grpc};
use crate::{Denied, Limiter};

type RequestFn<R, T> = Arc<dyn Fn(&R) -> T + Send + Sync>;

/// Makes outgoing requests of type `R` wait their turn, and follows what the upstream says of its limits. It is
/// `ClientLayer` for tower and `ClientMiddleware` for reqwest.
///
/// Each host and port has its own allowance, unless given a [`key`](Self::key). A request can carry an
/// [`Outgoing`], and its response carries a [`Settlement`]. The permit is held until the response's body ends or is
/// dropped.
///
/// A response of 429 or 503 with `Retry-After`, or gRPC's pushback, [blocks](Limiter::block) the key in every process
/// on the limiter's store, and is then returned: nothing is sent twice. Errors, 429, 5xx and the like in gRPC count as
/// failures for breakers and adaptive limits. Headers that say what is left are [observed](Limiter::observe).
#[must_use = "it does nothing until it is added to a client"]
pub struct GenericClient<R> {
    limiter: Limiter,
    key: RequestFn<R, KeyBytes>,
    cost: RequestFn<R, u64>,
    timeout: Option<Duration>,
    longest_block: Duration,
    follows_headers: bool,
}

/// An admitted request, until its response has ended.
struct Exchange {
    admission: Admission,
    limiter: Limiter,
    key: KeyBytes,
    cost: u64,
    longest_block: Duration,
    follows_headers: bool,
}

impl<R> GenericClient<R> {
    /// Counts by what `key` gives, unless the request [carries one](Outgoing::key). `()` is one limit for all
    /// requests.
    pub fn key<K: Key>(self, key: impl Fn(&R) -> K + Send + Sync + 'static) -> Self {
        Self { key: Arc::new(move |request| key(request).to_key_bytes()), ..self }
    }

    /// Sets what each request costs, unless it [carries a cost](Outgoing::cost). That is 1 by default.
    pub fn cost(self, cost: impl Fn(&R) -> u64 + Send + Sync + 'static) -> Self {
        Self { cost: Arc::new(cost), ..self }
    }

    /// Fails a request that would have to wait longer than `timeout`. By default it waits as long as it takes.
    pub fn wait_at_most(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// The longest that one response's headers can hold requests back, so that a mistaken one does not stop a fleet
    /// for days. 5 minutes by default. An upstream that wants a longer pause repeats it on the next request.
    pub fn block_at_most(self, longest: Duration) -> Self {
        Self { longest_block: longest, ..self }
    }

    /// Whether to follow the headers that say what is left of a quota, as it does by default. Turn it off where they
    /// are of another quota than the key's. `Retry-After` is obeyed either way.
    pub fn follow_headers(self, follows: bool) -> Self {
        Self { follows_headers: follows, ..self }
    }

    fn with_key(limiter: Limiter, key: impl Fn(&R) -> KeyBytes + Send + Sync + 'static) -> Self {
        Self {
            limiter,
            key: Arc::new(key),
            cost: Arc::new(|_| 1),
            timeout: None,
            longest_block: Duration::from_secs(5 * 60),
            follows_headers: true,
        }
    }

    /// Waits for the request's turn.
    fn admit(
        &self,
        request: &R,
        extensions: &Extensions,
    ) -> impl Future<Output = Result<Exchange, Denied>> + use<R> {
        let Outgoing { key, cost, named, priority } = extensions.get().cloned().unwrap_or_default();
        let (key, cost) =
            (key.unwrap_or_else(|| (self.key)(request)), cost.unwrap_or_else(|| (self.cost)(request)));
        let (limiter, &Self { timeout, longest_block, follows_headers, .. }) = (self.limiter.clone(), self);
        async move {
            if follows_headers {
                limiter.rule.follow_vendor();
            }
            let call = limiter.acquire(key).cost(cost).priority(priority);
            let call = named.iter().fold(call, |call, (name, cost)| call.cost_of(name, *cost));
            let permit = match timeout {
                Some(timeout) => call.wait_at_most(timeout).await?,
                None => call.wait().await?,
            };
            let admission = Admission::new(permit, None, None);
            Ok(Exchange { admission, limiter, key, cost, longest_block, follows_headers })
        }
    }
}

impl Exchange {
    /// Takes in the response's head, and leaves the rest to its body.
    async fn on_response<B: Body>(self, response: Response<B>) -> Response<ResponseBody<B>> {
        let (mut head, body) = response.into_parts();
        let now = engine::now(&self.limiter);
        let refused = head.status == StatusCode::TOO_MANY_REQUESTS || is_exhausted(&head.headers);
        if refused || head.status.is_server_error() || grpc::has_failed(&head.headers) {
            self.admission.count_as_failure();
        }
        let pause = match head.status {
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                headers::retry_after(&head.headers, now)
            }
            _ => pushback(&head.headers),
        };
        // A store's error is ignored: the event hook gets it, and the caller still needs the response.
        if let Some(block) = self.block(pause) {
            let _failed = block.await;
        }
        if self.follows_headers {
            let mut observation =
                self.limiter.observe(self.key).response_to(&self.admission).refused(refused);
            observation.longest = Some(micros(self.longest_block));
            let mut figures = headers::figures(&head.headers, &self.limiter.limits(), self.cost == 1, now);
            if let Some(pause) = pause {
                // `Retry-After` takes precedence over a reset.
                figures
                    .iter_mut()
                    .for_each(|figure| figure.reset = Some(micros(pause.min(self.longest_block))));
            }
            if !figures.is_empty() {
                let _failed = figures.into_iter().fold(observation, |all, figure| all.figure(figure)).await;
            } else if let Some(pass) = self.admission.health_pass().filter(|_| head.status.is_success()) {
                self.limiter.context().health.observe_nothing(&self.limiter.rule.target(&self.key), pass);
            }
        }
        head.extensions.insert(Settlement::new(&self.admission));
        let mut response = ResponseBody::wrap(Response::from_parts(head, body), self.admission.clone());
        if !response.body().is_end_stream() {
            response.body_mut().on_trailers(Box::new(|trailers| self.on_trailers(trailers)));
        }
        response
    }

    fn on_trailers(self, trailers: &HeaderMap) {
        if is_exhausted(trailers) {
            self.admission.count_as_failure();
        }
        if let Some(block) = self.block(pushback(trailers)) {
            self.limiter.context().detach(async { drop(block.await) });
        }
    }

    fn block(&self, pause: Option<Duration>) -> Option<impl Future<Output: Send> + Send + use<>> {
        let length = micros(pause.filter(|pause| !pause.is_zero())?.min(self.longest_block));
        let (rule, key) = (self.limiter.rule.clone(), self.key);
        Some(async move { rule.administer(key, Action::Block(length)).await })
    }
}

impl<R> Clone for GenericClient<R> {
    fn clone(&self) -> Self {
        Self { limiter: self.limiter.clone(), key: self.key.clone(), cost: self.cost.clone(), ..*self }
    }
}

impl<R> fmt::Debug for GenericClient<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("GenericClient").field(&self.limiter).finish()
    }
}

/// The default key.
fn upstream(scheme: Option<&str>, host: Option<&str>, port: Option<u16>) -> KeyBytes {
    let host = host.unwrap_or("").trim_end_matches('.').to_ascii_lowercase();
    (host, port.unwrap_or(if scheme == Some("https") { 443 } else { 80 })).to_key_bytes()
}
