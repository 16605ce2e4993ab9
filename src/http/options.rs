//! A gate's options.

use std::fmt;
use std::marker::PhantomData;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use throttlex_core::{Key, KeyBytes};
use throttlex_policy::Request;

use super::engine::AnyLimiter;
use super::{Fields, Framework, GenericGate, Head, TrustedProxies};
use crate::{Denied, Limiter, PolicyLimiter};

/// A gate's limiter and options.
pub(super) struct GateOptions<F: Framework> {
    pub(super) limiter: AnyLimiter,
    #[cfg(feature = "tower")]
    pub(super) in_memory: bool,
    pub(super) timeout: Option<Duration>,
    /// Whether handlers get an `Admission`.
    pub(super) exposes_admission: bool,
    pub(super) fields: Fields,
    pub(super) proxies: Option<TrustedProxies>,
    pub(super) peer: Option<Arc<FindPeer<F>>>,
    pub(super) key: Option<Arc<RequestFn<F, Option<KeyBytes>>>>,
    pub(super) cost: Option<Arc<RequestFn<F, u64>>>,
    pub(super) priority: Option<Arc<RequestFn<F, i32>>>,
    pub(super) attributes: Option<Arc<AddAttributes<F>>>,
    pub(super) on_denied: Option<Arc<EditDenial<F>>>,
}

type RequestFn<F, T> = dyn Fn(&Head<'_, F>) -> T + Send + Sync;
type FindPeer<F> = dyn Fn(&<F as Framework>::Extensions) -> Option<IpAddr> + Send + Sync;
type AddAttributes<F> = dyn for<'a> Fn(&'a Head<'a, F>, Request<'a>) -> Request<'a> + Send + Sync;
type EditDenial<F> = dyn Fn(&Denied, &Head<'_, F>, &mut <F as Framework>::Response) + Send + Sync;

impl<L: Into<AnyLimiter>, F: Framework> GenericGate<L, F> {
    /// Takes a [`Limiter`] or a [`PolicyLimiter`].
    ///
    /// A [`Limiter`] counts by the client's address, unless given a [`key`](Self::key).
    ///
    /// A [`PolicyLimiter`] is told whichever of `ip`, `method`, `path`, `host`, `route`, `bearer`, `header.NAME`
    /// and `query.NAME` its policy uses. Any other attribute comes from the application alone: from
    /// [`attributes`](Self::attributes), or from a [`Request<'static>`](Request) among the request's
    /// extensions.
    pub fn new(limiter: L) -> Self {
        let limiter = limiter.into();
        let options = GateOptions {
            #[cfg(feature = "tower")]
            in_memory: limiter.is_in_memory(),
            limiter,
            timeout: None,
            exposes_admission: false,
            fields: Fields::default(),
            proxies: None,
            peer: None,
            key: None,
            cost: None,
            priority: None,
            attributes: None,
            on_denied: None,
        };
        Self { options: Arc::new(options), limiter: PhantomData }
    }

    /// Takes the client's address from a header when the request comes through these proxies. By default no
    /// header is believed.
    pub fn trust(self, proxies: TrustedProxies) -> Self {
        self.with(|options| options.proxies = Some(proxies))
    }

    /// Says where to find the address of the socket's peer, for a listener that reports it in a type of its
    /// own. By default it is axum's `ConnectInfo<SocketAddr>`, tonic's `TcpConnectInfo` (feature `tonic`),
    /// actix-web's `peer_addr`, or what `RateLimit::with_peer` or the [`Head`] was given.
    pub fn peer(self, peer: impl Fn(&F::Extensions) -> Option<IpAddr> + Send + Sync + 'static) -> Self {
        self.with(|options| options.peer = Some(Arc::new(peer)))
    }

    /// Gives handlers an [`Admission`](super::Admission), with which they can read the decision and settle
    /// a cost. It takes more time, and can take more memory for each key, than only counting the request.
    pub fn with_admission(self) -> Self {
        self.with(|options| options.exposes_admission = true)
    }

    /// Sets what each request costs, which is 1 by default. Under a policy it replaces the cost of a
    /// [`Request`] among the extensions, and [`attributes`](Self::attributes) can replace it in turn.
    pub fn cost(self, cost: impl Fn(&Head<'_, F>) -> u64 + Send + Sync + 'static) -> Self {
        self.with(|options| options.cost = Some(Arc::new(cost)))
    }

    /// Holds a request for up to `timeout` before denying it. By default it is denied at once.
    pub fn wait_at_most(self, timeout: Duration) -> Self {
        self.with(|options| options.timeout = Some(timeout))
    }

    /// Sets each request's place among those that [wait](Self::wait_at_most): a higher priority goes first, and
    /// the default is 0.
    pub fn priority(self, priority: impl Fn(&Head<'_, F>) -> i32 + Send + Sync + 'static) -> Self {
        self.with(|options| options.priority = Some(Arc::new(priority)))
    }

    /// Chooses the header fields that tell clients where they stand. [`Fields::Draft10`] by default.
    pub fn fields(self, fields: Fields) -> Self {
        self.with(|options| options.fields = fields)
    }

    /// Lets `edit` change or replace the response to a denied request before it is sent.
    pub fn on_denied(
        self,
        edit: impl Fn(&Denied, &Head<'_, F>, &mut F::Response) + Send + Sync + 'static,
    ) -> Self {
        self.with(|options| options.on_denied = Some(Arc::new(edit)))
    }

    fn with(mut self, change: impl FnOnce(&mut GateOptions<F>)) -> Self {
        change(Arc::make_mut(&mut self.options));
        self
    }
}

impl<F: Framework> GenericGate<Limiter, F> {
    /// Counts by what `key` gives, or by the client's address where that is `None`, empty text or no bytes. `Some(())` is one limit
    /// for everybody.
    ///
    /// A client that can invent keys gets a fresh allowance for each, so use what has been authenticated.
    pub fn key<K: Key>(self, key: impl Fn(&Head<'_, F>) -> Option<K> + Send + Sync + 'static) -> Self {
        let empty = ["".to_key_bytes(), Vec::<u8>::new().to_key_bytes()];
        self.with(|options| {
            options.key = Some(Arc::new(move |head| {
                Some(key(head)?.to_key_bytes()).filter(|key| !empty.contains(key))
            }));
        })
    }
}

impl<F: Framework> GenericGate<PolicyLimiter, F> {
    /// Adds the application's attributes, costs and limits. They take the place of the gate's own.
    ///
    /// ```
    /// # use throttlex::{PolicyLimiter, http::Gate};
    /// # let limiter = PolicyLimiter::new("rule api { per user or ip; limit 60/min }".parse()?)?;
    /// #[derive(Clone)]
    /// struct User { name: String }
    ///
    /// let gate = Gate::new(limiter).attributes(|head, request| {
    ///     request.with("user", head.extensions.get::<User>().map(|user| &user.name))
    /// });
    /// # Ok::<(), throttlex::Error>(())
    /// ```
    pub fn attributes(
        self,
        add: impl for<'a> Fn(&'a Head<'a, F>, Request<'a>) -> Request<'a> + Send + Sync + 'static,
    ) -> Self {
        self.with(|options| options.attributes = Some(Arc::new(add)))
    }
}

impl<F: Framework> Clone for GateOptions<F> {
    fn clone(&self) -> Self {
        Self {
            limiter: self.limiter.clone(),
            proxies: self.proxies.clone(),
            peer: self.peer.clone(),
            key: self.key.clone(),
            cost: self.cost.clone(),
            priority: self.priority.clone(),
            attributes: self.attributes.clone(),
            on_denied: self.on_denied.clone(),
            ..*self
        }
    }
}

impl<F: Framework> fmt::Debug for GateOptions<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.limiter.fmt(f)
    }
}
