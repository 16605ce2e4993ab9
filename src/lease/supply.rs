//! The calls that fetch slices and return what is left of them.

use std::sync::{Arc, Weak};

use futures::FutureExt;
use smallvec::smallvec;
use throttlex_core::{
    Action, Charges, Clock, Few, KeyBytes, Micros, Mode, Part, Refund, Ruling, Scope, Ticket,
};

use super::Leases;
use super::account::Account;
use super::slice::Order;
use crate::remote::{Link, SLOT_TTL};

impl Leases {
    /// Fetches the next slice in the background, if the key is busy and none is on its way.
    #[cold]
    pub(super) fn renew(self: &Arc<Self>, scope: Scope, key: KeyBytes, now: Micros) {
        let Some(order) = self.table.with(&scope, &key, |account| account.order(now)).flatten() else {
            return;
        };
        let leases = self.clone();
        self.link.context.detach(async move {
            let ruling = fetch(&leases.link, scope, key, &order).await;
            let unspent = leases.receive(scope, key, &order, ruling.as_ref());
            // As part of this chore, so that a shutdown which waits for the slice waits for its return too.
            send_back(&leases.link, scope, key, unspent).await;
        });
    }

    pub(super) fn give_back(&self, scope: Scope, key: KeyBytes, refunds: Few<Refund>) {
        if !refunds.is_empty() {
            let link = self.link.clone();
            self.link.context.detach(async move { send_back(&link, scope, key, refunds).await });
        }
    }

    /// Takes in the answer to an order, if there was one. Returns what has to go back to the store.
    fn receive(
        self: &Arc<Self>,
        scope: Scope,
        key: KeyBytes,
        order: &Order,
        ruling: Option<&Ruling>,
    ) -> Few<Refund> {
        let (context, now) = (&self.link.context, self.link.context.now());
        let received = self.table.with(&scope, &key, |account| {
            account.awaits(order).then(|| {
                account.receive(order, ruling, now);
                (account.retire(now), account.watch(order.ticket))
            })
        });
        let Some((unspent, expiry)) = received.flatten() else {
            // The key was surrendered while the slice was on its way.
            let mut orphan = Account::new(&order.charges, 0, now);
            orphan.receive(order, ruling, now);
            return orphan.retire_all();
        };
        if let Some(expiry) = expiry {
            context.clock.spawn(watch(Arc::downgrade(self), scope, key, order.ticket, expiry).boxed());
        }
        unspent
    }
}

async fn fetch(link: &Arc<Link>, scope: Scope, key: KeyBytes, order: &Order) -> Option<Ruling> {
    let mut errand = link.errand(link.place(&scope, &key).node)?;
    let part = Part { scope, key, ban: None, charges: order.charges.clone() };
    let mode = Mode::Hold { ticket: order.ticket, ttl: Some(SLOT_TTL) };
    errand.decide(&Charges { mode, parts: smallvec![part], timeout: link.timeout() }).await.ok()?.pop()
}

async fn send_back(link: &Link, scope: Scope, key: KeyBytes, refunds: Few<Refund>) {
    if !refunds.is_empty() {
        // The hook hears of a failure. The units then stay charged, which admits too little.
        let _failed = link.amend(scope, key, Action::GiveBack(refunds)).await;
    }
}

/// Returns a key's slices as they expire, for as long as it has any.
async fn watch(leases: Weak<Leases>, scope: Scope, key: KeyBytes, watcher: Ticket, first: Micros) {
    let mut expiry = Some(first);
    while let Some(sleep) =
        expiry.and_then(|expiry| Some(leases.upgrade()?.link.context.clock.sleep_until(expiry)))
    {
        sleep.await;
        let Some(leases) = leases.upgrade() else { return };
        let now = leases.link.context.now();
        let tend = |account: &mut Account| (account.retire(now), account.watch(watcher));
        let (unspent, next) = leases.table.with(&scope, &key, tend).unwrap_or_default();
        leases.give_back(scope, key, unspent);
        expiry = next;
    }
}
