//! Keeping the concurrency slots that live permits hold in a remote store.
//!
//! A renewal holds the slots anew, under their ticket and a count that they always fit. So it also takes those that
//! the store has lost or never had, even past the limit.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, OnceLock};

use futures::{FutureExt, StreamExt, stream};
use parking_lot::Mutex;
use smallvec::{SmallVec, smallvec};
use throttlex_core::table::RowId;
use throttlex_core::time::SECOND;
use throttlex_core::{
    Action, Charge, Charges, Clock, KeyBytes, Limit, MAX_COUNT, Micros, Mode, Name, Part, Scope, Ticket,
};

use super::Link;
use super::background_task::{BackgroundTask, caught};

/// How long a slot outlives a process that has crashed.
pub(crate) const SLOT_TTL: Micros = 30 * SECOND;
/// Several renewals in a row can fail before a slot is lost.
const EVERY: Micros = 5 * SECOND;
const AT_ONCE: usize = 256;

type Permits = Mutex<HashMap<(Ticket, Scope), Held, ahash::RandomState>>;

/// How many slots are held, by row and cost name.
type SlotCounts = HashMap<(RowId, Option<Name>), u64, ahash::RandomState>;

/// What one permit holds under one rule.
struct Held {
    key: KeyBytes,
    /// The cost name and cost of each concurrency limit.
    slots: SmallVec<[(Option<Name>, u64); 1]>,
    /// When they were taken. 0 if that was in an outage, and they are due at once.
    taken: Micros,
    /// Whether the store may have them.
    is_sent: bool,
    /// Whether the store has given them, and not an outage.
    is_from_store: bool,
}

#[derive(Default)]
pub(crate) struct Renewals {
    permits: Arc<Permits>,
    from_store: Mutex<SlotCounts>,
    task: OnceLock<BackgroundTask>,
}

impl Renewals {
    /// Renews a ticket's slots until they are [dropped](Self::drop_slots). `is_from_store` unless an outage has given
    /// them.
    pub(crate) fn keep(
        &self,
        link: &Arc<Link>,
        (ticket, scope, key): (Ticket, Scope, KeyBytes),
        slots: impl Iterator<Item = (Option<Name>, u64)>,
        is_from_store: bool,
    ) {
        let now = link.runtime.now();
        let taken = if is_from_store { now } else { 0 };
        let held = Held { key, slots: slots.collect(), taken, is_sent: is_from_store, is_from_store };
        for &(cost_name, cost) in held.slots.iter().filter(|_| is_from_store) {
            *self.from_store.lock().entry((RowId::new(&scope, &key), cost_name)).or_default() += cost;
        }
        self.permits.lock().insert((ticket, scope), held);
        self.task.get_or_init(|| {
            BackgroundTask::spawn(&link.runtime, run(link.clone(), self.permits.clone(), now))
        });
    }

    /// Returns whether the store has to be told.
    pub(crate) fn drop_slots(&self, ticket: Ticket, scope: Scope) -> bool {
        let Some(held) = self.permits.lock().remove(&(ticket, scope)) else { return false };
        for &(cost_name, cost) in held.slots.iter().filter(|_| held.is_from_store) {
            match self.from_store.lock().entry((RowId::new(&scope, &held.key), cost_name)) {
                Entry::Occupied(mut count) if *count.get() > cost => *count.get_mut() -= cost,
                Entry::Occupied(count) => _ = count.remove(),
                Entry::Vacant(_) => {}
            }
        }
        held.is_sent
    }

    /// How many slots of a limit the store has given to permits that are still alive.
    pub(super) fn held_from_store(&self, row: RowId, cost_name: Option<Name>) -> u64 {
        self.from_store.lock().get(&(row, cost_name)).copied().unwrap_or(0)
    }
}

async fn run(link: Arc<Link>, permits: Arc<Permits>, mut now: Micros) {
    loop {
        link.runtime.clock.sleep_until(now + EVERY).await;
        now = link.runtime.now();
        let mut due: Vec<(Micros, Ticket, Scope, KeyBytes)> = {
            let mut permits = permits.lock();
            let wanted = 2 * permits.len();
            permits.shrink_to(wanted);
            let old = permits.iter().filter(|(_, held)| now.abs_diff(held.taken) >= EVERY);
            old.map(|((ticket, scope), held)| (held.taken, *ticket, *scope, held.key)).collect()
        };
        // Redis keeps a key's slots in the order in which they expire, and rewrites them all for each batch of calls.
        // So the oldest go first, and a key with many gets large batches.
        due.sort_unstable_by_key(|(taken, ticket, ..)| (*taken, *ticket));
        let mut per_key = HashMap::<_, usize, ahash::RandomState>::default();
        due.iter().for_each(|(_, _, scope, key)| *per_key.entry((*scope, *key)).or_default() += 1);
        let at_once = per_key.into_values().map(|slots| slots / 4).fold(AT_ONCE, usize::max);
        stream::iter(due)
            .for_each_concurrent(at_once, |(_, ticket, scope, _)| {
                caught(renew(&link, &permits, ticket, scope)).map(drop)
            })
            .await;
    }
}

async fn renew(link: &Arc<Link>, permits: &Permits, ticket: Ticket, scope: Scope) {
    let Ok(quota) = Limit::concurrent(MAX_COUNT).quota() else { return };
    let Some(part) = permits.lock().get_mut(&(ticket, scope)).and_then(|held| {
        held.is_sent |= link.is_answering(&scope, &held.key);
        let charges =
            held.slots.iter().map(|&(cost_name, cost)| Charge { cost_name, ..Charge::new(quota, cost) });
        held.is_sent.then(|| Part { scope, key: held.key, ban: None, charges: charges.collect() })
    }) else {
        return;
    };
    let (key, node) = (part.key, link.place(&scope, &part.key).node);
    let mode = Mode::Hold { ticket, ttl: Some(SLOT_TTL) };
    let charges = Charges { mode, parts: smallvec![part], timeout: link.timeout(node) };
    let answer =
        link.decide(node, &charges, link.runtime.now()).await.inspect_err(|error| link.emit_error(error));
    let is_held = permits.lock().contains_key(&(ticket, scope));
    let action = match answer {
        // The permit's own release may have overtaken the renewal.
        _ if !is_held => Action::Release(ticket),
        // A banned key is given nothing, but keeps what it has.
        Ok(verdict) if !verdict[0].admits() => Action::Renew { ticket, ttl: SLOT_TTL },
        _ => return,
    };
    let _reported = link.amend(scope, key, action).await;
}
