//! Short ways to call a store.

use std::time::Duration;

use throttlex_core::{
    Action, Amendment, Charge, Charges, Few, Key, Limit, Mode, Part, Scope, Standing, Store, StoreError,
};

pub const MINUTE: Duration = Duration::from_secs(60);

pub fn scope() -> Scope {
    Scope::new("shop".into(), "api".into())
}

/// A cost of 1 under each limit.
pub fn charges(mode: Mode, key: &str, limits: &[Limit]) -> Charges {
    let charges = limits
        .iter()
        .map(|limit| Charge { cost_name: limit.cost_name(), ..Charge::new(limit.quota().unwrap(), 1) });
    let part = Part { scope: scope(), key: key.to_key_bytes(), ban: None, charges: charges.collect() };
    Charges { mode, parts: Few::from_elem(part, 1), timeout: MINUTE }
}

/// What remains of `1000/min fixed` after a check, or `None` on a denial.
pub async fn check(store: &impl Store, key: &str) -> Result<Option<u64>, StoreError> {
    check_under(store, key, Limit::fixed(1_000, MINUTE), MINUTE).await
}

pub async fn check_under(
    store: &impl Store,
    key: &str,
    limit: Limit,
    timeout: Duration,
) -> Result<Option<u64>, StoreError> {
    let ruling = store.decide(&Charges { timeout, ..charges(Mode::Check, key, &[limit]) }).await?.remove(0);
    let Standing { remaining, .. } = ruling.outcomes[0].standing;
    Ok(ruling.admits().then_some(remaining))
}

pub async fn amend(store: &impl Store, key: &str, action: Action) -> Result<(), StoreError> {
    store
        .amend(&Amendment { scope: scope(), key: key.to_key_bytes(), action, timeout: MINUTE })
        .await
        .map(drop)
}
