//! A limiter that enforces a policy.

mod builder;
mod loaded;
mod matched;
mod rule_handle;

use std::fmt;
use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use throttlex_policy::{Error, Policy, Request};

pub use builder::{PolicyLimiterBuilder, PolicySetup};
use loaded::{Host, Loaded};
pub use matched::ByRequest;
#[cfg(feature = "http")]
pub(crate) use matched::Matched;
pub use rule_handle::RuleHandle;

use crate::call::Call;
use crate::engine::{Handle, Verb};
use crate::event::Event;
use crate::permit::Permit;

/// Enforces a [`Policy`]: every rule that matches a request is charged, or none. Clones are cheap and share
/// their state.
///
/// ```
/// use throttlex::{PolicyLimiter, Request};
///
/// # futures::executor::block_on(async {
/// let policy = r#"rule api { when path starts_with "/api/"; per user; limit 60/min }"#.parse()?;
/// let limiter = PolicyLimiter::new(policy)?;
///
/// let request = Request::new().with("user", "alice").with("path", "/api/items");
/// let allowed = limiter.check(&request).await?;
/// assert_eq!((allowed.rule(), allowed.remaining()), (Some("api"), 59));
/// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct PolicyLimiter(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) loaded: ArcSwap<Loaded>,
    pub(crate) host: Host,
    /// Reloads take turns, so that each builds on the one before.
    reloading: Mutex<()>,
    _handle: Handle,
}

impl PolicyLimiter {
    fn start(host: Host, policy: Policy) -> Result<Self, Error> {
        let loaded = ArcSwap::from_pointee(host.load(policy, None)?);
        let _handle = host.context.settlements.handle();
        Ok(Self(Arc::new(Shared { loaded, host, _handle, reloading: Mutex::new(()) })))
    }

    /// Charges a request if every matching rule admits it, and answers at once unless told to
    /// [`wait`](Call::wait). A request that matches no rule is admitted.
    #[inline]
    pub fn check<'a>(&'a self, request: &'a Request<'a>) -> Call<'a, ByRequest<'a>> {
        Call::new(ByRequest { limiter: &self.0, request }, Verb::Check)
    }

    /// As [`check`](Self::check), and gives a [`Permit`], which holds concurrency and can be settled.
    #[inline]
    pub fn acquire<'a>(&'a self, request: &'a Request<'a>) -> Call<'a, ByRequest<'a>, Permit> {
        Call::new(ByRequest { limiter: &self.0, request }, Verb::Acquire)
    }

    /// What [`check`](Self::check) would say. It charges nothing, starts no ban and raises no event.
    #[inline]
    pub fn peek<'a>(&'a self, request: &'a Request<'a>) -> Call<'a, ByRequest<'a>> {
        Call::new(ByRequest { limiter: &self.0, request }, Verb::Peek)
    }

    /// A rule by its name.
    ///
    /// # Errors
    ///
    /// If the policy has no such rule.
    pub fn rule(&self, name: &str) -> Result<RuleHandle, Error> {
        RuleHandle::new(self, name)
            .ok_or_else(|| Error::new(format!("the policy has no rule named {name:?}")))
    }

    /// The policy in force.
    pub fn policy(&self) -> Policy {
        self.0.loaded.load().evaluator.policy().clone()
    }

    /// Puts another policy in force, at once and without holding up any check. Usage, bans, held permits
    /// and waiters are kept: state belongs to a rule's name, and to a limit's algorithm, period and cost name.
    ///
    /// # Errors
    ///
    /// If the policy uses a store, function or attribute that the program does not supply. The old policy
    /// then stays, and the error goes to the event hook too.
    pub fn reload(&self, policy: Policy) -> Result<(), Error> {
        let Shared { loaded, host, reloading, .. } = &*self.0;
        let reloaded = {
            let _turn = reloading.lock();
            host.load(policy, Some(&loaded.load_full())).map(|new| loaded.store(Arc::new(new)))
        };
        match &reloaded {
            Ok(()) => {
                host.context.queues.nudge_all();
                host.context.emit(Event::Reloaded);
            }
            Err(error) => host.context.emit(Event::ReloadFailed { error }),
        }
        reloaded
    }

    #[cfg(any(feature = "http", feature = "watch"))]
    pub(crate) fn context(&self) -> &crate::engine::Context {
        &self.0.host.context
    }

    /// Whether all its stores answer with no I/O.
    #[cfg(feature = "tower")]
    pub(crate) fn is_in_memory(&self) -> bool {
        self.0.host.stores.values().all(|(_, backend)| backend.remote().is_none())
    }

    /// As [`Limiter::shutdown`](crate::Limiter::shutdown).
    pub async fn shutdown(&self) {
        self.0.host.stores.values().for_each(|(_, backend)| backend.end_leases());
        self.0.host.context.tasks_done().await;
    }
}

impl fmt::Debug for PolicyLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, rules) = (self.0.host.context.name, self.0.loaded.load().rules.len());
        f.debug_struct("PolicyLimiter").field("name", &name).field("rules", &rules).finish()
    }
}
