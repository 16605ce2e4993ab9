//! The state of a running limiter, in Redis.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use futures_lite::future::block_on;
use serde_json::{Value, json};
use throttlex::policy::Rule;
use throttlex::redis::RedisStore;
use throttlex::store::{Charge, Charges, Mode, Part, Quota, Scope};
use throttlex::{Allowed, Denied, KeyBytes, Limit, Limits, MemoryStore, Name};
use throttlex::{Policy, PolicyLimiter, Request, RuleHandle, StoreError, Usage};

use crate::args::Deployment;
use crate::blocking_store::{BlockingStore, TIMEOUT};
use crate::functions::Functions;
use crate::wording::{list, number, span};

pub struct LiveLimiter {
    /// Stores that the command line does not name are empty ones in memory.
    pub limiter: PolicyLimiter,
    stores: HashMap<String, Arc<BlockingStore>>,
}

/// What a command does to the stores.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
}

impl LiveLimiter {
    pub fn connect(
        deployment: &Deployment,
        policy: &Policy,
        functions: &Functions,
        access: Access,
    ) -> Result<Self> {
        let name = deployment.name.as_deref().unwrap_or_default();
        let (mut builder, mut stores) = (functions.limiter(policy).name(name), HashMap::new());
        let named = deployment.stores.iter().map(|(store, url)| (store.as_str(), url));
        for (store, url) in deployment.redis.iter().map(|url| ("default", url)).chain(named) {
            let known = store == "default" || policy.stores().any(|known| known == store);
            ensure!(known, "the policy has no store `{store}` (it names: {})", list(policy.stores()));
            ensure!(!stores.contains_key(store), "the store `{store}` is given twice");
            let redis =
                deployment.prefix.iter().fold(RedisStore::builder(url), |redis, prefix| redis.prefix(prefix));
            let redis = if access == Access::Read { redis.read_only() } else { redis };
            let redis = Arc::new(BlockingStore::new(block_on(redis.connect())?));
            builder = builder.named_store(store, redis.clone());
            stores.insert(store.to_owned(), redis);
        }
        for store in policy.stores().filter(|store| !stores.contains_key(*store)) {
            builder = builder.named_store(store, MemoryStore::new());
        }
        Ok(Self { limiter: builder.build()?, stores })
    }

    /// The Redis that has a rule's state, or else why the command cannot reach it.
    pub fn store(&self, rule: &Rule) -> Result<&BlockingStore> {
        let store = rule.store().unwrap_or("default");
        self.stores.get(store).map(|redis| &**redis).ok_or_else(|| match store {
            "local" => {
                anyhow!("rule {} keeps its state in each process's memory (`store local`)", rule.name())
            }
            "default" => {
                anyhow!("rule {} keeps its state in the default store: give --redis URL", rule.name())
            }
            _ => {
                anyhow!("rule {} keeps its state in the store {store}: give --store {store}=URL", rule.name())
            }
        })
    }

    /// Reads usage under a rule whose state is in reach.
    pub fn read<T>(
        &self,
        rule: &Rule,
        read: impl AsyncFnOnce(RuleHandle) -> Result<T, StoreError>,
    ) -> Result<T> {
        Ok(self.store(rule)?.read(read(self.limiter.rule(rule.name().as_str())?))?)
    }

    pub fn usage(&self, rule: &Rule, request: &Request<'_>) -> Result<Usage> {
        self.read(rule, async |rule| rule.usage(request).await)
    }

    /// What a check would say. It is an error, never a degraded answer, if Redis has failed.
    pub fn peek(&self, request: &Request<'_>) -> Result<Result<Allowed, Denied>> {
        let answer = self.limiter.peek(request).blocking();
        self.stores.values().try_for_each(|store| store.first_error())?;
        Ok(answer)
    }
}

/// The store request that peeks at `key` under a rule of the limiter `name`.
pub fn peek(name: Name, rule: &Rule, key: KeyBytes, limits: &Limits) -> Charges {
    let nothing =
        |(limit, quota): &(Limit, Quota)| Charge { cost_name: limit.cost_name(), ..Charge::new(*quota, 0) };
    let charges = limits.entries().iter().map(nothing).collect();
    let part = Part { scope: Scope::new(name, rule.name()), key, ban: None, charges };
    Charges { mode: Mode::Peek, parts: [part].into_iter().collect(), timeout: TIMEOUT }
}

/// An indented line for the ban, and one for each limit.
pub fn write_usage(usage: &Usage, out: &mut impl Write) -> io::Result<()> {
    usage.banned_for().into_iter().try_for_each(|ban| writeln!(out, "  banned for {}", span(ban)))?;
    for limit in usage.limits() {
        write!(
            out,
            "  {}: {} used, {} left",
            limit.limit(),
            number(limit.used()),
            number(limit.remaining())
        )?;
        if !limit.reset_after().is_zero() {
            write!(out, ", all back in {}", span(limit.reset_after()))?;
        }
        writeln!(out)?;
    }
    Ok(())
}

pub fn usage_json(usage: &Usage) -> Value {
    let micros = |time: Duration| time.as_micros() as u64;
    let limits = usage.limits().iter().map(|it| {
        json!({ "limit": it.limit().to_string(), "used": it.used(), "remaining": it.remaining(), "reset_after_us": micros(it.reset_after()) })
    });
    json!({ "banned_for_us": usage.banned_for().map(micros), "limits": limits.collect::<Value>() })
}
