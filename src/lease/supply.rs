//! The calls that fetch slices and return what is left of them.

use std::sync::{Arc, Weak};

use futures::FutureExt;
use smallvec::smallvec;
use throttlex_core::table::RowId;
use throttlex_core::{Action, Charges, Clock, Few, KeyBytes, Micros, Mode, Refund, Scope, Ticket};

use super::Leases;
use super::account::Account;
use super::slice::Order;
use crate::remote::{Link, Remote, SLOT_TTL, part};

impl Leases {
    /// Fetches the next slice in the background, if the key is busy and none is on its way.
    #[cold]
    pub(super) fn renew(self: &Arc<Self>, scope: Scope, key: KeyBytes, now: Micros) {
        let Some(mut order) = self.with(&RowId::new(&scope, &key), |account| account.order(now)).flatten()
        else {
            return;
        };
        let leases = self.clone();
        self.remote.link.runtime.detach(async move {
            let banned_for = fetch(&leases.remote, scope, key, &mut order).await;
            let unspent = leases.receive(scope, key, &order, banned_for);
            // As part of this task, so that a shutdown which waits for the slice waits for its return too.
            send_back(&leases.remote.link, scope, key, unspent).await;
        });
    }

    pub(super) fn give_back(&self, scope: Scope, key: KeyBytes, refunds: Few<Refund>) {
        if !refunds.is_empty() {
            let link = self.remote.link.clone();
            self.remote.link.runtime.detach(async move { send_back(&link, scope, key, refunds).await });
        }
    }

    /// Takes in the answer to an order, if there was one. Returns what has to go back to the store.
    fn receive(
        self: &Arc<Self>,
        scope: Scope,
        key: KeyBytes,
        order: &Order,
        banned_for: Option<Micros>,
    ) -> Few<Refund> {
        let (runtime, now) = (&self.remote.link.runtime, self.remote.link.runtime.now());
        let received = self.with(&RowId::new(&scope, &key), |account| {
            account.awaits(order).then(|| {
                account.receive(order, banned_for, now);
                (account.retire(now), account.watch(order.ticket))
            })
        });
        let Some((unspent, expiry)) = received.flatten() else {
            // The key was surrendered while the slice was on its way.
            let mut orphan = Account::new(&order.checks, 0, now);
            orphan.receive(order, banned_for, now);
            return orphan.retire_all();
        };
        if let Some(expiry) = expiry {
            runtime.clock.spawn(watch(Arc::downgrade(self), scope, key, order.ticket, expiry).boxed());
        }
        unspent
    }
}

/// Writes the store's answer into the order, and gives how long the key is banned. `None` if there is no answer.
async fn fetch(remote: &Arc<Remote>, scope: Scope, key: KeyBytes, order: &mut Order) -> Option<Micros> {
    let (link, now) = (&remote.link, remote.link.runtime.now());
    let node = link.place(&scope, &key).node;
    if remote.has_debts() && (link.is_cut_off(node, now, true) || remote.pay_first(&scope, &key)) {
        return None;
    }
    let mut call = link.call(node, now)?;
    let (mode, parts) = (
        Mode::Hold { ticket: order.ticket, ttl: Some(SLOT_TTL) },
        smallvec![part(scope, key, None, &order.checks)],
    );
    let ruling = call.decide(&Charges { mode, parts, timeout: call.timeout() }).await.ok()?.pop()?;
    order.checks.iter_mut().zip(ruling.outcomes).for_each(|(check, outcome)| check.outcome = outcome);
    if remote.has_shares() {
        remote.remember(&RowId::new(&scope, &key), &order.checks, false, ruling.banned_for, now);
    }
    Some(ruling.banned_for)
}

async fn send_back(link: &Arc<Link>, scope: Scope, key: KeyBytes, refunds: Few<Refund>) {
    if !refunds.is_empty() {
        // A failure goes to the hook. The units then stay charged, which admits too little.
        let _failed = link.amend(scope, key, Action::GiveBack(refunds)).await;
    }
}

/// Returns a key's slices as they expire, for as long as it has any.
async fn watch(leases: Weak<Leases>, scope: Scope, key: KeyBytes, watcher: Ticket, first: Micros) {
    let mut expiry = Some(first);
    while let Some(sleep) =
        expiry.and_then(|expiry| Some(leases.upgrade()?.remote.link.runtime.clock.sleep_until(expiry)))
    {
        sleep.await;
        let Some(leases) = leases.upgrade() else { return };
        let now = leases.remote.link.runtime.now();
        let tend = |account: &mut Account| (account.retire(now), account.watch(watcher));
        let (unspent, next) = leases.with(&RowId::new(&scope, &key), tend).unwrap_or_default();
        leases.give_back(scope, key, unspent);
        expiry = next;
    }
}
