//! A limiter that enforces a policy.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use smallvec::SmallVec;
use throttlex_core::time::micros;
use throttlex_core::{Action, Name, Reason, StoreError};
use throttlex_policy::{Environment, Error, Evaluator, Flow, Match, Policy, Request, StoreSettings};

use crate::builder::completed;
use crate::call::Call;
use crate::decision::{Brief, Decision};
use crate::engine::{Attempt, Backend, Context, Costs, Rule, Step, Subject, Verb};
use crate::event::Event;
use crate::guard::Health;
use crate::permit::Permit;

/// Enforces a [`Policy`]: every rule that matches a request is charged, or none. Clones are cheap and share
/// their state.
///
/// ```
/// use throttlex::{PolicyLimiter, Request};
///
/// # smol::block_on(async {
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

/// Marks a [`Call`] to a [`PolicyLimiter`].
#[derive(Clone, Copy)]
pub struct ByRequest<'a> {
    limiter: &'a Shared,
    request: &'a Request<'a>,
}

/// One rule of a [`PolicyLimiter`], for acting on its keys. The request only supplies the key: the rule's
/// `when` is not looked at. A request that lacks the key's attribute stands for all requests that do.
pub struct RuleHandle {
    limiter: PolicyLimiter,
    /// Where the rule was found, which still serves if a reload drops it.
    found: (Arc<Loaded>, usize),
}

pub(crate) struct Shared {
    pub(crate) loaded: ArcSwap<Loaded>,
    pub(crate) host: Host,
    /// Reloads take turns, so that each builds on the one before.
    reloading: Mutex<()>,
}

/// What the program supplies to any policy.
pub(crate) struct Host {
    pub(crate) context: Arc<Context>,
    pub(crate) environment: Environment,
    /// By the name that policies use. Names that mean one store have the same name inside.
    pub(crate) stores: HashMap<String, (Name, Backend)>,
    pub(crate) defaults: StoreSettings,
}

/// A policy in force.
pub(crate) struct Loaded {
    pub(crate) evaluator: Evaluator,
    /// One for each of the policy's.
    pub(crate) rules: Vec<Arc<Rule>>,
    #[cfg(feature = "tower")]
    pub(crate) needs_permits: bool,
}

impl PolicyLimiter {
    pub(crate) fn start(host: Host, policy: Policy) -> Result<Self, Error> {
        let loaded = ArcSwap::from_pointee(host.load(policy, None)?);
        Ok(Self(Arc::new(Shared { loaded, host, reloading: Mutex::new(()) })))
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
        let found =
            self.find(name).ok_or_else(|| Error::new(format!("the policy has no rule named {name:?}")))?;
        Ok(RuleHandle { limiter: self.clone(), found })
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
    /// then stays, and the event hook hears of it too.
    pub fn reload(&self, policy: Policy) -> Result<(), Error> {
        let Shared { loaded, host, reloading } = &*self.0;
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

    /// As [`Limiter::shutdown`](crate::Limiter::shutdown).
    pub async fn shutdown(&self) {
        self.0.host.stores.values().for_each(|(_, backend)| backend.end_leases());
        self.0.host.context.chores_done().await;
    }

    fn find(&self, name: &str) -> Option<(Arc<Loaded>, usize)> {
        let loaded = self.0.loaded.load_full();
        let index = loaded.evaluator.position(name)?;
        Some((loaded, index))
    }
}

impl RuleHandle {
    /// As [`Limiter::block`](crate::Limiter::block).
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn block(&self, request: &Request<'_>, duration: Duration) -> Result<(), StoreError> {
        self.administer(request, Action::Block(micros(duration))).await
    }

    /// As [`Limiter::unblock`](crate::Limiter::unblock).
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn unblock(&self, request: &Request<'_>) -> Result<(), StoreError> {
        self.administer(request, Action::Unblock).await
    }

    /// As [`Limiter::reset`](crate::Limiter::reset).
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn reset(&self, request: &Request<'_>) -> Result<(), StoreError> {
        self.administer(request, Action::Reset).await
    }

    /// As [`Limiter::health`](crate::Limiter::health). The counts are those of the request's tier if the
    /// rule applies to it, and otherwise those of the rule's own list.
    pub fn health(&self, request: &Request<'_>) -> Health {
        let (loaded, index) = self.current();
        let (rule, evaluator) = (&loaded.rules[index], &loaded.evaluator);
        let mut limits = &evaluator.policy().rules()[index].terms().limits;
        evaluator.evaluate(request, |found| {
            if found.rule == index {
                limits = found.limits;
            }
        });
        rule.guard.health(evaluator.key(index, request), limits, rule.context.now())
    }

    /// As [`Limiter::health_by_key`](crate::Limiter::health_by_key).
    pub fn health_by_key(&self) -> Vec<Health> {
        let (loaded, index) = self.current();
        loaded.rules[index].guard.health_by_key(self.limiter.0.host.context.now())
    }

    /// The rule as it is now, and the request's key under it.
    pub(crate) fn resolve(&self, request: &Request<'_>) -> (Arc<Rule>, throttlex_core::KeyBytes) {
        let (loaded, index) = self.current();
        (loaded.rules[index].clone(), loaded.evaluator.key(index, request))
    }

    async fn administer(&self, request: &Request<'_>, action: Action) -> Result<(), StoreError> {
        let (rule, key) = self.resolve(request);
        rule.administer(key, action).await
    }

    fn current(&self) -> (Arc<Loaded>, usize) {
        self.limiter.find(self.name().as_str()).unwrap_or_else(|| self.found.clone())
    }

    fn name(&self) -> Name {
        self.found.0.rules[self.found.1].scope.rule()
    }
}

impl Host {
    /// Changes nothing unless it succeeds.
    fn load(&self, policy: Policy, previous: Option<&Loaded>) -> Result<Loaded, Error> {
        let evaluator = policy.compile(&self.environment)?;
        let settings = |store: &str| {
            let (written, defaults) = (policy.store_settings(store), self.defaults);
            StoreSettings {
                timeout: written.timeout.or(defaults.timeout),
                breaker: written.breaker.or(defaults.breaker),
                on_failure: written.on_failure.or(defaults.on_failure),
                nodes: written.nodes.or(defaults.nodes),
            }
        };
        let mut rules = Vec::new();
        for rule in policy.rules() {
            let (name, store) = (rule.name(), rule.store().unwrap_or("default"));
            let unknown = || Error::new(format!("unknown store {store:?}"));
            let backend = self.stores.get(store).ok_or_else(unknown)?.clone();
            let replaced = previous.and_then(|old| Some(&*old.rules[old.evaluator.position(name.as_str())?]));
            rules.push(Rule::new(
                &self.context,
                name,
                &completed(rule.terms(), &settings(store)),
                backend,
                replaced,
            ));
        }
        for (store, (_, backend)) in &self.stores {
            backend.remote().inspect(|remote| remote.link.tune(&settings(store)));
        }
        Ok(Loaded {
            #[cfg(feature = "tower")]
            needs_permits: (policy.rules().iter().zip(&rules))
                .any(|(written, rule)| written.lists().any(|limits| rule.needs_permit(limits))),
            evaluator,
            rules,
        })
    }
}

impl Subject<'_> for ByRequest<'_> {
    #[inline]
    fn context(&self) -> &Context {
        &self.limiter.host.context
    }

    fn plan(&self, costs: &Costs<'_>, attempt: &mut Attempt, first: bool, hurries: bool) -> Option<Brief> {
        let loaded = self.limiter.loaded.load();
        let mut matches: SmallVec<[Match<'_>; 4]> = SmallVec::new();
        match loaded.evaluator.evaluate(self.request, |found| matches.push(found)) {
            Flow::Rules | Flow::Exempt => {}
            Flow::Forbidden => attempt.decision = Some(Decision::refusal(Reason::Forbidden)),
            Flow::Invalid => attempt.decision = Some(Decision::refusal(Reason::Invalid)),
        }
        for found in matches.iter().filter(|_| first && attempt.verb != Verb::Peek) {
            if let Some(attribute) = found.missing {
                let rule = loaded.rules[found.rule].scope.rule().as_str();
                self.context().emit(Event::MissingAttribute { rule, attribute: attribute.as_str() });
            }
        }
        if let ([only], true) = (&*matches, hurries)
            && let rule = &loaded.rules[only.rule]
            && let Some(quota) = rule.lone(only.limits)
            && let cost = costs.own.unwrap_or_else(|| self.request.own_cost())
            && let Some(decision) = rule.check(&only.key, &quota, cost, attempt.waits)
        {
            return Some(decision);
        }
        let step = |found: &Match<'_>| {
            Step::new(&loaded.rules[found.rule], found.limits, found.key, costs, Some(self.request))
        };
        attempt.steps.extend(matches.iter().map(step));
        None
    }
}

impl fmt::Debug for PolicyLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, rules) = (self.0.host.context.name, self.0.loaded.load().rules.len());
        f.debug_struct("PolicyLimiter").field("name", &name).field("rules", &rules).finish()
    }
}

impl fmt::Debug for RuleHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RuleHandle").field(&self.name()).finish()
    }
}

impl fmt::Debug for ByRequest<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ByRequest").finish_non_exhaustive()
    }
}
