//! The leases that one limiter holds on one store, and the calls that fetch and return their slices.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use ahash::RandomState;
use futures::FutureExt;
use hashbrown::HashTable;
use smallvec::smallvec;
use throttlex_core::time::SECOND;
use throttlex_core::{
    Action, Algorithm, Charge, Charges, Clock, Few, Fit, KeyBytes, Micros, Mode, Part, Quota, Refund, Ruling,
    Scope, SpinLock, Standing, Ticket,
};

use super::account::{Account, Answer};
use crate::remote::{Link, SLOT_TTL};

const SHARDS: usize = 32;

/// A key that finds no room here has no lease, which is slower and never wrong.
pub(crate) struct Leases {
    shards: Box<[SpinLock<Shard>]>,
    hasher: RandomState,
    link: Arc<Link>,
    /// The bytes that one shard may take.
    budget: usize,
    closed: AtomicBool,
}

#[derive(Default)]
struct Shard {
    leases: HashTable<Box<Lease>>,
    bytes: usize,
    swept: Micros,
}

#[repr(C)]
struct Lease {
    id: [u64; 2],
    account: Account,
    hash: u64,
    scope: Scope,
    key: KeyBytes,
    term: Micros,
    bytes: usize,
}

impl Leases {
    pub(crate) fn new(link: &Arc<Link>, budget: usize) -> Self {
        Self {
            shards: (0..SHARDS).map(|_| SpinLock::default()).collect(),
            hasher: RandomState::new(),
            link: link.clone(),
            budget: budget / SHARDS,
            closed: AtomicBool::new(false),
        }
    }

    /// As [`answer`](Self::answer) for one limit with no cost name, but it leaves all that is not a plain
    /// yes or no untouched.
    #[inline(always)]
    pub(crate) fn check(
        self: &Arc<Self>,
        scope: &Scope,
        key: &KeyBytes,
        quota: &Quota,
        cost: u64,
        term: Micros,
    ) -> Option<(Fit, Standing)> {
        let (charges, now) = ([Charge::new(*quota, cost)], self.link.context.now());
        let (outcome, low) = self.with(scope, key, |lease| {
            let account = &mut lease.account;
            if !account.is_for(&charges) || lease.term != term || cost > quota.capacity() {
                return None;
            }
            let answer = account.answer(&charges, now);
            if answer == Answer::AskTheStore || account.banned_for(now) > 0 {
                return None;
            }
            account.spend(&charges, answer, now, term);
            let low = answer != Answer::Denied && account.runs_low(now, term);
            Some((account.outcome(0, &charges[0], answer, now), low))
        })??;
        if low {
            self.renew(*scope, *key, now);
        }
        Some((outcome.fit, outcome.standing))
    }

    /// Rules on a part from a slice in hand or a recent denial, or leaves it to the store. If it `spends`
    /// from a slice, it gives that slice's ticket too.
    pub(crate) fn answer(
        self: &Arc<Self>,
        part: &Part,
        term: Micros,
        spends: bool,
    ) -> Option<(Ruling, Option<Ticket>)> {
        let (charges, now) = (&*part.charges, self.link.context.now());
        // Limits given with a call need not be fit for a lease.
        let unfit =
            |charge: &Charge| matches!(charge.quota.algorithm(), Algorithm::Leaky | Algorithm::Concurrent);
        if charges.iter().any(unfit) {
            return None;
        }
        let consult = |lease: &mut Lease| {
            let account = &mut lease.account;
            if !account.is_for(charges) || lease.term != term {
                return None;
            }
            let answer = account.answer(charges, now);
            if spends {
                account.spend(charges, answer, now, term);
            }
            let low = spends && answer != Answer::Denied && account.runs_low(now, term);
            let outcomes = charges.iter().enumerate().map(|(index, charge)| {
                let mut outcome = account.outcome(index, charge, answer, now);
                if !spends {
                    outcome.standing.remaining = outcome.standing.remaining.saturating_sub(outcome.taken);
                }
                outcome
            });
            let ruling = Ruling { banned_for: account.banned_for(now), outcomes: outcomes.collect() };
            let ticket = if let (Answer::Fits(slice), true) = (answer, spends) {
                Some(account.ticket(slice))
            } else {
                None
            };
            Some(((answer != Answer::AskTheStore).then_some((ruling, ticket)), low))
        };
        let Some((ruling, low)) = self.with(&part.scope, &part.key, consult).flatten() else {
            if spends {
                self.open(part, term, now);
            }
            return None;
        };
        if low {
            self.renew(part.scope, part.key, now);
        }
        ruling
    }

    /// Takes in the store's ruling on a request that had no slice.
    pub(crate) fn learn(&self, part: &Part, ruling: &Ruling, term: Micros) {
        let now = self.link.context.now();
        self.with(&part.scope, &part.key, |lease| {
            if lease.account.is_for(&part.charges) {
                lease.account.learn(&part.charges, ruling, now, term);
            }
        });
    }

    /// Returns a part's costs to the slice that they came from, unless that is gone.
    pub(crate) fn put_back(&self, part: &Part, slice: Ticket) -> bool {
        self.with(&part.scope, &part.key, |lease| lease.account.put_back(&part.charges, slice)) == Some(true)
    }

    /// Forgets a key's denial, as something has been given back.
    pub(crate) fn doubt(&self, scope: &Scope, key: &KeyBytes) {
        self.with(scope, key, |lease| lease.account.doubt());
    }

    /// Forgets a key, and gives back what it has not spent.
    pub(crate) fn surrender(&self, scope: &Scope, key: &KeyBytes) {
        let (id, hash, shard) = self.address(scope, key);
        let mut shard = shard.lock();
        let Ok(found) = shard.leases.find_entry(hash, |lease| lease.id == id) else { return };
        let (mut lease, _) = found.remove();
        shard.bytes -= lease.bytes;
        drop(shard);
        self.give_back(*scope, *key, lease.account.retire(|_, _| true));
    }

    /// Surrenders every key, and opens no more leases.
    pub(crate) fn close(&self) {
        self.closed.store(true, SeqCst);
        for shard in &self.shards {
            let shard = std::mem::take(&mut *shard.lock());
            for mut lease in shard.leases {
                self.give_back(lease.scope, lease.key, lease.account.retire(|_, _| true));
            }
        }
    }

    /// Starts to count a key's demand, in place of a lease on other limits.
    fn open(&self, part: &Part, term: Micros, now: Micros) {
        self.surrender(&part.scope, &part.key);
        let (id, hash, shard) = self.address(&part.scope, &part.key);
        let bytes = size_of::<Lease>() - size_of::<Account>() + Account::bytes(part.charges.len());
        let mut account = Account::new(&part.charges, now);
        account.spend(&part.charges, Answer::AskTheStore, now, term);
        let mut shard = shard.lock();
        shard.sweep(now);
        let room = shard.bytes + bytes + 3 * shard.leases.allocation_size() <= self.budget;
        if room && !self.closed.load(SeqCst) && shard.leases.find(hash, |lease| lease.id == id).is_none() {
            let lease = Box::new(Lease { id, account, hash, scope: part.scope, key: part.key, term, bytes });
            shard.leases.insert_unique(hash, lease, |lease| lease.hash);
            shard.bytes += bytes;
        }
    }

    /// Fetches the next slice in the background, if the key is busy and none is on its way.
    #[cold]
    fn renew(self: &Arc<Self>, scope: Scope, key: KeyBytes, now: Micros) {
        let ask = |lease: &mut Lease| {
            let term = lease.term;
            lease.account.runs_low(now, term).then(|| Some((lease.account.ask(now)?, term)))?
        };
        let Some(((ticket, charges), term)) = self.with(&scope, &key, ask).flatten() else { return };
        let leases = self.clone();
        self.link.context.detach(async move {
            let (link, part) = (&leases.link, Part { scope, key, ban: None, charges });
            let mode = Mode::Hold { ticket, ttl: Some(SLOT_TTL) };
            let charges = Charges { mode, parts: smallvec![part], timeout: link.timeout() };
            let verdict = match link.errand(link.place(&scope, &key).node) {
                Some(mut errand) => errand.decide(&charges).await.ok(),
                None => None,
            };
            leases.receive(&charges.parts[0], verdict.as_ref().map(|verdict| &verdict[0]), ticket, now, term);
        });
    }

    fn receive(
        self: &Arc<Self>,
        part: &Part,
        ruling: Option<&Ruling>,
        ticket: Ticket,
        asked: Micros,
        term: Micros,
    ) {
        let (scope, key, context) = (part.scope, part.key, &self.link.context);
        let (now, slice) = (context.now(), ruling.filter(|ruling| ruling.admits()));
        let received = self.with(&scope, &key, |lease| {
            let account = Some(&mut lease.account).filter(|account| account.awaits(ticket))?;
            ruling.inspect(|ruling| account.learn(&part.charges, ruling, now, term));
            // A slice that took a whole term to come is dead, and so would the next be.
            if slice.is_none() || now >= asked + term {
                account.go_without(now, term);
            }
            let expires = account.receive(ticket, slice?, asked, term);
            Some((expires, account.retire(|_, newer| newer >= 2)))
        });
        match (received.flatten(), slice) {
            (Some((expires, refunds)), _) => {
                self.give_back(scope, key, refunds);
                let leases = Arc::downgrade(self);
                let expiry = context.clock.sleep_until(expires).map(move |()| {
                    let Some(leases) = leases.upgrade() else { return };
                    let unspent =
                        leases.with(&scope, &key, |lease| lease.account.retire(|slice, _| slice == ticket));
                    leases.give_back(scope, key, unspent.unwrap_or_default());
                });
                context.clock.spawn(expiry.boxed());
            }
            // The key was surrendered while the slice was on its way.
            (None, Some(slice)) => {
                let mut account = Account::new(&part.charges, now);
                account.receive(ticket, slice, asked, term);
                self.give_back(scope, key, account.retire(|_, _| true));
            }
            (None, None) => {}
        }
    }

    fn give_back(&self, scope: Scope, key: KeyBytes, refunds: Few<Refund>) {
        if !refunds.is_empty() {
            let link = self.link.clone();
            self.link.context.detach(async move {
                // The hook hears of a failure. The units then stay charged, which admits too little.
                let _failed = link.amend(scope, key, Action::GiveBack(refunds)).await;
            });
        }
    }

    #[inline(always)]
    fn with<R>(&self, scope: &Scope, key: &KeyBytes, work: impl FnOnce(&mut Lease) -> R) -> Option<R> {
        let (id, hash, shard) = self.address(scope, key);
        Some(work(shard.lock().leases.find_mut(hash, |lease| lease.id == id)?))
    }

    #[inline(always)]
    fn address(&self, scope: &Scope, key: &KeyBytes) -> ([u64; 2], u64, &SpinLock<Shard>) {
        let id = scope.mask(key);
        let hash = self.hasher.hash_one(u128::from(id[1]) << 64 | u128::from(id[0]));
        (id, hash, &self.shards[(hash >> 40) as usize % SHARDS])
    }
}

impl Drop for Leases {
    fn drop(&mut self) {
        self.close();
    }
}

impl Shard {
    /// Forgets idle keys, at most ten times a second.
    fn sweep(&mut self, now: Micros) {
        if now.abs_diff(self.swept) >= SECOND / 10 {
            self.swept = now;
            for lease in self.leases.extract_if(|lease| lease.account.is_idle(now, lease.term)) {
                self.bytes -= lease.bytes;
            }
            self.leases.shrink_to(2 * self.leases.len(), |lease| lease.hash);
        }
    }
}
