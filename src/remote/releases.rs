//! Freeing the concurrency slots whose release has failed.
//!
//! Otherwise an outage of a second would keep every slot that was freed in it until that slot expired.
//! Unlike a charge, a release can safely be sent again.

use std::sync::{Arc, Weak};

use futures::FutureExt;
use throttlex_core::time::SECOND;
use throttlex_core::{Action, AnyClock, Clock, KeyBytes, Micros, Scope, Ticket};

use super::{Link, SLOT_TTL};

const EVERY: Micros = SECOND / 2;
/// Any more are left to expire.
const AT_ONCE: usize = 16_384;

/// Each retry under way holds a clone, so the reference count counts them.
pub(super) struct Releases(Arc<()>);

impl Releases {
    pub(super) fn new() -> Self {
        Self(Arc::new(()))
    }

    /// Tries in the background until the store has freed a ticket's slots, or they have expired.
    pub(super) fn retry(&self, link: &Arc<Link>, scope: Scope, key: KeyBytes, ticket: Ticket) {
        let room = self.0.clone();
        if Arc::strong_count(&room) - 1 <= AT_ONCE {
            let clock = &link.runtime.clock;
            let retries = retry(Arc::downgrade(link), clock.clone(), clock.now(), scope, key, ticket);
            clock.spawn(retries.map(|()| drop(room)).boxed());
        }
    }
}

async fn retry(
    link: Weak<Link>,
    clock: AnyClock,
    began: Micros,
    scope: Scope,
    key: KeyBytes,
    ticket: Ticket,
) {
    let mut now = began;
    while now.abs_diff(began) < SLOT_TTL {
        clock.sleep_until(now + EVERY).await;
        let Some(link) = link.upgrade() else { return };
        if !link.is_cut_off(link.place(&scope, &key).node, clock.now(), false)
            && link.amend_quietly(scope, key, Action::Release(ticket)).await.is_ok()
        {
            return;
        }
        now = clock.now();
    }
}
