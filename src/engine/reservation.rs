//! What a permit holds under each rule: charges that can be settled, slots, and an outcome to give.

use std::cell::Cell;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use throttlex_core::table::RowId;
use throttlex_core::{Action, Algorithm, CompiledCharge, KeyBytes, Outcome, Ticket};
use throttlex_policy::Limits;

use super::ledger::{Ledger, Settles, Taken};
use super::rule::ChargeLocation;
use super::{Claim, Rule};
use crate::health::HealthPass;

thread_local! {
    /// The box of the last permit that this thread has dropped, so that the next one allocates nothing.
    static SPARE: Cell<Option<Box<Contents>>> = const { Cell::new(None) };
}

/// All that one permit holds. It is one word, as a permit is moved several times on the way to its caller.
#[derive(Default)]
pub(crate) struct Reservations(Option<Box<Contents>>);

#[derive(Default)]
struct Contents {
    held: Vec<Reservation>,
    /// What their limits have taken, in the same order.
    taken: Vec<Taken>,
    /// Those of shadow rules on remote stores, for which the caller has not waited.
    later: Vec<Later>,
}

struct Reservation {
    rule: Arc<Rule>,
    key: KeyBytes,
    row: RowId,
    location: ChargeLocation,
    /// How many of the permit's [`Taken`] are its own: one for each limit, unless nothing was charged.
    limits: usize,
    /// The ticket of its slots in a remote store, if it has any.
    ticket: Option<Ticket>,
    health: Option<HealthPass>,
    /// Its limits, if any of them adapts.
    adapting: Option<Limits>,
    /// Made when a cost is first set.
    ledger: OnceLock<Arc<Ledger>>,
    /// What the rule's `count when` has made of it, as one of those below.
    count: AtomicU8,
}

/// A reservation, with what its limits have taken.
#[derive(Clone, Copy)]
struct Held<'a> {
    reservation: &'a Reservation,
    taken: &'a [Taken],
}

const UNDECIDED: u8 = 0;
const COUNTED: u8 = 1;
const GIVEN_BACK: u8 = 2;

/// Reservations that may still be on their way, or else what is to be done to them when they come.
#[derive(Clone)]
pub(super) struct Later(Arc<Mutex<Result<Reservations, Vec<Deferred>>>>);

type Deferred = Box<dyn FnOnce(&mut Reservations) + Send>;

impl Reservations {
    /// Notes the true cost, for the drop to apply.
    pub(crate) fn set_cost(&self, which: &Settles<'_>, actual: u64) {
        self.check_name(which);
        self.held().for_each(|reservation| _ = reservation.set_cost(which, actual));
        for (later, which) in self.later().iter().map(|later| (later, which.to_static())) {
            later.apply(move |reservations| reservations.set_cost(&which, actual));
        }
    }

    /// Starts to bring the stores in line with the true cost, and completes when that is done.
    pub(crate) fn settle(&self, which: &Settles<'_>, actual: u64) -> impl Future<Output = ()> + use<> {
        self.check_name(which);
        for (later, which) in self.later().iter().map(|later| (later, which.to_static())) {
            later.apply(move |reservations| drop(reservations.settle(&which, actual)));
        }
        let changed = self.held().filter_map(|reservation| reservation.set_cost(which, actual));
        let settling = futures::future::join_all(changed.map(Ledger::settle));
        async move { drop(settling.await) }
    }

    /// Starts to give back the charges of rules whose `count when` does not hold for `status`.
    #[inline]
    pub(crate) fn set_status(&self, status: u16) {
        for held in self.held() {
            held.reservation.rule.counting.as_ref().inspect(|counting| held.count(counting.counts(status)));
        }
        self.later()
            .iter()
            .for_each(|later| later.apply(move |reservations| reservations.set_status(status)));
    }

    /// `limits`, as they would stand had the true costs been charged at first.
    #[cfg(feature = "http")]
    #[inline]
    pub(crate) fn settled<'l>(
        &self,
        limits: &'l [crate::LimitStatus],
    ) -> std::borrow::Cow<'l, [crate::LimitStatus]> {
        let mut limits = std::borrow::Cow::Borrowed(limits);
        for (rule, ledger) in self.held().filter_map(|Held { reservation, .. }| {
            Some((reservation.rule.scope.rule(), reservation.ledger.get()?))
        }) {
            // Both are in the order of the rule's list.
            let own = limits.to_mut().iter_mut().filter(|limit| limit.rule() == rule.as_str());
            own.zip(ledger.costs()).for_each(|(limit, (taken, actual))| limit.recharge(taken.amount, actual));
        }
        limits
    }

    #[cfg(any(feature = "tower", feature = "reqwest"))]
    pub(crate) fn ledgers(&self) -> super::Ledgers {
        super::Ledgers(self.held().map(|reservation| reservation.ledger().clone()).collect())
    }

    /// The first rule's way through the health table, until the outcome has been given.
    pub(crate) fn health_pass(&self) -> Option<HealthPass> {
        self.held().next()?.reservation.health
    }

    /// Reports a cost's name that none of the limits has, unless some of them are not known.
    fn check_name(&self, which: &Settles<'_>) {
        let (Settles::Named(name), Some(first)) = (which, self.held().next()) else { return };
        let has_name = |taken: &Taken| taken.charge.cost_name.is_some_and(|own| own.as_str() == name);
        let lacks_name = |held: Held<'_>| !held.taken.is_empty() && !held.taken.iter().any(has_name);
        if self.later().is_empty() && self.held().all(lacks_name) {
            first.reservation.rule.context.emit_unknown_cost(name);
        }
    }

    /// Tells breakers and adaptive limits how the work went.
    pub(crate) fn record(&mut self, failed: bool) {
        let Some(contents) = &mut self.0 else { return };
        for Reservation { rule, key, health, adapting, .. } in &mut contents.held {
            if let Some(pass) = health.take()
                && rule.context.health.record(&rule.target(key), pass, adapting.as_ref(), failed)
            {
                rule.wake(key);
            }
        }
        self.later().iter().for_each(|later| later.apply(move |reservations| reservations.record(failed)));
    }

    /// Starts the reservation of `claim`, which is in memory unless it is then [attached](Self::attach).
    #[inline(always)]
    pub(super) fn open(&mut self, &Claim { rule, key, .. }: &Claim<'_>, row: RowId) {
        self.contents().held.push(Reservation {
            rule: rule.clone(),
            key: *key,
            row,
            location: ChargeLocation::Memory,
            limits: 0,
            ticket: None,
            health: None,
            adapting: None,
            ledger: OnceLock::new(),
            count: AtomicU8::new(UNDECIDED),
        });
    }

    /// Keeps what a limit of the latest claim has taken. One that has taken nothing can still be settled.
    #[inline(always)]
    pub(super) fn keep(&mut self, charge: &CompiledCharge, outcome: &Outcome) {
        let Contents { held, taken, .. } = self.contents();
        let Some(reservation) = held.last_mut() else { return };
        reservation.limits += 1;
        taken.push(Taken { charge: *charge, receipt: outcome.receipt, amount: outcome.taken });
    }

    /// Keeps what else the latest `claim` holds: slots under a remote store's `ticket`, and a way through its breaker.
    pub(super) fn attach(
        &mut self,
        claim: &Claim<'_>,
        is_remote: bool,
        ticket: Option<Ticket>,
        health: Option<HealthPass>,
    ) {
        let (Contents { held, taken, .. }, &Claim { rule, limits, key, .. }) = (self.contents(), claim);
        let Some(reservation) = held.last_mut() else { return };
        (reservation.health, reservation.adapting) = (health, limits.adapts().then(|| limits.clone()));
        if is_remote {
            reservation.location = ChargeLocation::Remote;
        }
        if let Some(remote) = rule.backend.remote().filter(|_| limits.holds_slots()) {
            let slots = taken[taken.len() - reservation.limits..]
                .iter()
                .filter(|taken| taken.charge.quota.algorithm() == Algorithm::Concurrent);
            let mut slots = slots.map(|taken| (taken.charge.cost_name, taken.amount)).peekable();
            // Slots that an outage has given are taken in the store once it is back.
            let ticket = ticket.filter(|_| is_remote).unwrap_or_else(Ticket::random);
            if slots.peek().is_some() {
                reservation.ticket = Some(ticket);
                remote.renewals.keep(&remote.link, (ticket, rule.scope, *key), slots, is_remote);
            }
        }
    }

    pub(super) fn append(&mut self, mut others: Self) {
        if let Some(others) = &mut others.0 {
            self.contents().held.append(&mut others.held);
            self.contents().taken.append(&mut others.taken);
        }
    }

    pub(super) fn add_later(&mut self) -> Later {
        let later = Later(Arc::new(Mutex::new(Err(Vec::new()))));
        self.contents().later.push(later.clone());
        later
    }

    #[inline]
    fn held(&self) -> impl Iterator<Item = Held<'_>> {
        self.0.iter().flat_map(|contents| contents.held())
    }

    fn later(&self) -> &[Later] {
        self.0.as_ref().map_or(&[], |contents| &contents.later)
    }

    #[inline(always)]
    fn contents(&mut self) -> &mut Contents {
        match &mut self.0 {
            Some(contents) => contents,
            none => none.insert(SPARE.try_with(Cell::take).ok().flatten().unwrap_or_default()),
        }
    }
}

impl Drop for Reservations {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(contents) = self.0.take() {
            contents.end();
        }
    }
}

impl Contents {
    #[inline(always)]
    fn held(&self) -> impl Iterator<Item = Held<'_>> {
        let mut rest = &self.taken[..];
        self.held.iter().map(move |reservation| Held {
            reservation,
            taken: rest.split_off(..reservation.limits).unwrap_or_default(),
        })
    }

    fn end(mut self: Box<Self>) {
        self.held().for_each(Held::end);
        self.held.clear();
        self.taken.clear();
        self.later.clear();
        let _thread_is_ending = SPARE.try_with(|spare| spare.set(Some(self)));
    }
}

impl Later {
    /// Does to the reservations all that has been asked of them so far.
    pub(super) fn fill(&self, mut reservations: Reservations) {
        let mut state = self.0.lock();
        if let Err(deferred) = &mut *state {
            deferred.drain(..).for_each(|change| change(&mut reservations));
        }
        *state = Ok(reservations);
    }

    fn apply(&self, change: impl FnOnce(&mut Reservations) + Send + 'static) {
        match &mut *self.0.lock() {
            Ok(reservations) => change(reservations),
            Err(deferred) => deferred.push(Box::new(change)),
        }
    }
}

impl<'a> Held<'a> {
    /// Notes the true cost, and gives the ledger if any of its limits has that cost.
    fn set_cost(self, which: &Settles<'_>, actual: u64) -> Option<&'a Arc<Ledger>> {
        let Reservation { rule, count, .. } = self.reservation;
        if count.load(SeqCst) == GIVEN_BACK && actual > 0 {
            return None;
        }
        self.taken.iter().find(|taken| which.reaches(rule.scope.rule(), taken))?;
        Some(self.ledger()).filter(|ledger| ledger.set_cost(which, actual))
    }

    fn ledger(self) -> &'a Arc<Ledger> {
        let Reservation { rule, key, location, ledger, .. } = self.reservation;
        ledger.get_or_init(|| Arc::new(Ledger::new(rule, *key, *location, self.taken)))
    }

    /// The first time only: gives its rates back or, if it `counts`, adds them to the rule's tally.
    #[cold]
    fn count(self, counts: bool) {
        let Reservation { rule, key, location, ledger, count, .. } = self.reservation;
        if count
            .compare_exchange(UNDECIDED, if counts { COUNTED } else { GIVEN_BACK }, SeqCst, SeqCst)
            .is_err()
        {
            return;
        }
        let ledger = match (counts, rule.tally()) {
            (false, _) => self.set_cost(&Settles::All, 0).cloned(),
            (true, None) => None,
            (true, Some(tally)) => Some(Arc::new(match ledger.get() {
                Some(own) => Ledger::owing(tally, *key, *location, own.costs()),
                None => Ledger::owing(
                    tally,
                    *key,
                    *location,
                    self.taken.iter().map(|taken| (*taken, taken.amount)),
                ),
            })),
        };
        ledger.inspect(|ledger| drop(ledger.settle()));
    }

    /// Applies the costs that are still to be settled, frees its slots, and gives no outcome.
    #[inline(always)]
    fn end(self) {
        let Reservation { rule, key, row, location, ticket, health, ledger, .. } = self.reservation;
        // A request that has no status counts.
        if rule.counting.is_some() {
            self.count(true);
        }
        // The debt goes first, so that whoever gets the slot sees it.
        ledger.get().into_iter().for_each(Ledger::close);
        let mut makes_room = false;
        if let (Some(ticket), Some(remote)) = (*ticket, rule.backend.remote())
            && remote.renewals.drop_slots(ticket, rule.scope)
        {
            rule.free(ChargeLocation::Remote, *key, Action::Release(ticket));
        }
        if *location == ChargeLocation::Memory {
            // A ledger can outlive its permit, and keeps the receipts of the rates.
            let keeps =
                |taken: &Taken| ledger.get().is_some() && Settles::All.reaches(rule.scope.rule(), taken);
            let ended = self.taken.iter().filter(|taken| taken.amount > 0 && !keeps(taken));
            makes_room =
                rule.backend.memory().release(row, ended.map(|taken| (&taken.charge, &taken.receipt)));
        }
        if let Some(pass) = *health {
            makes_room |= rule.context.health.cancel(&rule.target(key), pass);
        }
        if makes_room {
            rule.wake(key);
        }
    }
}
