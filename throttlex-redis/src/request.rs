//! Charges and amendments as the script reads them, and its answers as a limiter reads them.

use smallvec::SmallVec;
use throttlex_core::time::{CENTURY, DAY};
use throttlex_core::{
    Action, Algorithm, Amendment, Charge, Charges, Few, Fit, KeyBytes, MAX_USED, Micros, Mode, Name, Outcome,
    Quota, Receipt, Refund, Ruling, Scope, Standing, StoreError, Ticket, Verdict,
};

use crate::keys::{Buffer, Keys, escape};

/// Up to here, the year 2252, a time plus a period is exact in Lua.
const LATEST: Micros = (1 << 53) - 1_000 * DAY;
/// The script numbers keys with two bytes.
const MOST_PARTS: usize = 60_000;

/// One call of the store, encoded.
pub(crate) struct Request {
    /// The script's argument, then the keys' names.
    bytes: Buffer,
    /// Where the argument and each name ends.
    ends: SmallVec<[usize; 2]>,
    pub(crate) slot: u16,
    /// About how long it keeps Redis busy, in checks of one bucket.
    pub(crate) weight: usize,
    /// How many numbers its answer has.
    pub(crate) numbers: usize,
    /// Whether the script can answer a run of such requests at once.
    pub(crate) repeats: bool,
    /// Whether `singles.lua` can answer it, if it is alone on its key.
    pub(crate) is_single: bool,
    /// Whether it is an amendment, which is sent even if nobody waits for it.
    pub(crate) amends: bool,
}

/// The script's answer to one request, or to the run that it was in.
pub(crate) struct Answer {
    pub(crate) numbers: SmallVec<[f64; 5]>,
    /// If the request was admitted, how many of its run were admitted after it.
    pub(crate) admitted_after: Option<u64>,
}

impl Request {
    /// `time` is `None` for Redis's own.
    #[inline(always)]
    pub(crate) fn decide(keys: &Keys, charges: &Charges, time: Option<Micros>) -> Result<Self, StoreError> {
        let Charges { mode, parts, .. } = charges;
        if parts.len() > MOST_PARTS {
            return Err(StoreError::bad_state("a request has more than 60,000 parts"));
        }
        let (action, ticket, ttl) = match *mode {
            Mode::Peek => ("peek", Ticket(0), 0),
            Mode::Denied => ("denied", Ticket(0), 0),
            Mode::Check => ("check", Ticket(0), 0),
            Mode::Hold { ticket, ttl } => ("hold", ticket, ttl.unwrap_or(CENTURY)),
        };
        let repeats = repeats(charges);
        let mut request = Self::start(action, repeats, time, ticket, ttl, parts.len())?;
        request.is_single =
            repeats && matches!(&parts[..], [part] if matches!(&part.charges[..], [one] if is_small(one)));
        for part in parts {
            request.part(part.ban.unwrap_or(0), part.charges.len());
            part.charges.iter().for_each(|charge| request.charge(charge));
            request.numbers += 1 + part.charges.len() * if repeats { 4 } else { 7 };
        }
        request.finish(keys, parts.iter().map(|part| (&part.scope, &part.key)))?;
        Ok(request)
    }

    pub(crate) fn amend(
        keys: &Keys,
        amendment: &Amendment,
        time: Option<Micros>,
    ) -> Result<Self, StoreError> {
        let (mut charges, mut refunds): (&[Charge], &[Refund]) = (&[], &[]);
        let (action, ticket, length) = match &amendment.action {
            Action::Add { ticket, charges: added } => {
                charges = added;
                ("add", *ticket, 0)
            }
            Action::GiveBack(given) => {
                refunds = given;
                ("give back", Ticket(0), 0)
            }
            Action::Undo { ticket, refunds: given } => {
                refunds = given;
                ("undo", *ticket, 0)
            }
            Action::Release(ticket) => ("release", *ticket, 0),
            Action::Renew { ticket, ttl } => ("renew", *ticket, *ttl),
            Action::Block(length) => ("block", Ticket(0), *length),
            Action::Unblock => ("unblock", Ticket(0), 0),
            Action::Reset => ("reset", Ticket(0), 0),
        };
        let mut request = Self::start(action, false, time, ticket, length, 1)?;
        request.part(0, charges.len() + refunds.len());
        charges.iter().for_each(|charge| request.charge(charge));
        refunds.iter().for_each(|refund| request.refund(refund));
        (request.numbers, request.amends) = (2 * charges.len(), true);
        request.finish(keys, [(&amendment.scope, &amendment.key)])?;
        Ok(request)
    }

    /// The script's argument, which names no key.
    pub(crate) fn argument(&self) -> &[u8] {
        &self.bytes[..self.ends[0]]
    }

    /// The names of its keys, one for each part.
    pub(crate) fn keys(&self) -> impl Iterator<Item = &[u8]> {
        self.ends.windows(2).map(|ends| &self.bytes[ends[0]..ends[1]])
    }

    /// Whether the script can answer the two as one run.
    pub(crate) fn repeats(&self, earlier: &Self) -> bool {
        self.repeats && self.bytes == earlier.bytes
    }

    #[inline(always)]
    fn start(
        action: &str,
        repeats: bool,
        time: Option<Micros>,
        ticket: Ticket,
        length: Micros,
        parts: usize,
    ) -> Result<Self, StoreError> {
        if time > Some(LATEST) {
            return Err(StoreError::failed("the store's clock is past the year 2252"));
        }
        let (bytes, ends) = (Buffer::new(), SmallVec::new());
        let mut request =
            Self { bytes, ends, slot: 0, weight: 0, numbers: 0, repeats, is_single: false, amends: false };
        request.bytes.extend_from_slice(action.as_bytes());
        request.bytes.extend_from_slice(&[0, u8::from(!repeats)]);
        request.put([time.unwrap_or(0), ticket.0, length.min(CENTURY)]);
        request.bytes.extend_from_slice(&(parts as u16).to_le_bytes());
        Ok(request)
    }

    fn part(&mut self, ban: Micros, items: usize) {
        self.put([ban.min(CENTURY)]);
        self.bytes.extend_from_slice(&(items as u32).to_le_bytes());
        self.weight += usize::from(items == 0);
    }

    fn charge(&mut self, &Charge { quota, cost_name, cost, up_to }: &Charge) {
        self.limit(&quota, cost_name);
        self.put([quota.count(), quota.capacity(), cost.min(MAX_USED), up_to]);
        self.weight += 1 + entries(&quota) / 256;
    }

    fn refund(&mut self, &Refund { quota, cost_name, receipt, charged, amount }: &Refund) {
        self.limit(&quota, cost_name);
        self.put([receipt.epoch, receipt.at, charged, amount.min(charged)]);
        // It rewrites the entries that are newer than its own.
        self.weight += 1 + entries(&quota) / 32;
    }

    /// Writes the id of a limit's section, such as `B60000000:tokens`, and its period.
    fn limit(&mut self, quota: &Quota, cost_name: Option<Name>) {
        self.bytes.push(match quota.algorithm() {
            Algorithm::Sliding => b'S',
            Algorithm::Fixed => b'F',
            Algorithm::Bucket => b'B',
            Algorithm::Leaky => b'L',
            Algorithm::Concurrent => b'C',
        });
        self.bytes.extend_from_slice(itoa::Buffer::new().format(quota.period()).as_bytes());
        if let Some(name) = cost_name {
            self.bytes.push(b':');
            escape(name.as_str().as_bytes(), &mut self.bytes);
        }
        self.bytes.push(0);
        self.put([quota.period()]);
    }

    fn put<const N: usize>(&mut self, numbers: [u64; N]) {
        let doubles = numbers.map(|number| (number.min(1 << 53) as i64 as f64).to_le_bytes());
        self.bytes.extend_from_slice(doubles.as_flattened());
    }

    fn finish<'a>(
        &mut self,
        keys: &Keys,
        records: impl IntoIterator<Item = (&'a Scope, &'a KeyBytes)>,
    ) -> Result<(), StoreError> {
        self.ends.push(self.bytes.len());
        for (index, (scope, key)) in records.into_iter().enumerate() {
            let slot = keys.slot(key);
            if index > 0 && slot != self.slot {
                return Err(StoreError::bad_state("the parts of one call lie in different cluster slots"));
            }
            self.slot = slot;
            keys.write(scope, key, &mut self.bytes);
            self.ends.push(self.bytes.len());
        }
        Ok(())
    }
}

impl Answer {
    /// The verdict on the charges that were sent.
    pub(crate) fn verdict(&self, charges: &Charges) -> Verdict {
        let mut numbers = self.numbers.iter().copied();
        let mut next = || numbers.next().unwrap_or(0.0);
        let repeats = repeats(charges);
        let mut verdict = Verdict::new();
        for part in &charges.parts {
            let mut outcomes = Few::new();
            for charge in &part.charges {
                let fit = self.fit(charge, next());
                let standing = Standing { remaining: next() as u64, reset_after: next() as u64 };
                let (mut outcome, slack) = (Outcome { fit, standing, ..Outcome::default() }, next() as u64);
                if !repeats {
                    outcome.taken = next() as u64;
                    outcome.receipt = Receipt { epoch: next() as u64, at: next() as u64 };
                } else if let Some(later) = self.admitted_after {
                    step_back(&mut outcome, charge, later, slack);
                }
                outcomes.push(outcome);
            }
            let banned_for = next() as u64;
            verdict.push(Ruling { banned_for: self.admitted_after.map_or(banned_for, |_| 0), outcomes });
        }
        verdict
    }

    /// The receipts of an amendment.
    pub(crate) fn receipts(&self) -> Few<Receipt> {
        self.numbers
            .chunks_exact(2)
            .map(|pair| Receipt { epoch: pair[0] as u64, at: pair[1] as u64 })
            .collect()
    }

    fn fit(&self, charge: &Charge, wait: f64) -> Fit {
        if charge.cost > charge.quota.capacity() {
            Fit::Never
        } else if self.admitted_after.is_some() || wait == 0.0 {
            Fit::Now
        } else if wait < 0.0 {
            Fit::Busy
        } else {
            Fit::After(wait as u64)
        }
    }
}

/// Turns the outcome of a run's last admission into that of the one `later` places before it. `slack` is
/// what a bucket could drain in the last microsecond before its reset, and need not.
fn step_back(outcome: &mut Outcome, &Charge { quota, cost, .. }: &Charge, later: u64, slack: u64) {
    if quota.algorithm() == Algorithm::Concurrent {
        return;
    }
    let (standing, since) = (&mut outcome.standing, later.saturating_mul(cost));
    outcome.taken = cost;
    standing.remaining = standing.remaining.saturating_add(since);
    if since > 0 && quota.algorithm() == Algorithm::Bucket {
        let scaled = u128::from(since) * u128::from(quota.period()) + u128::from(slack);
        let sooner = scaled / u128::from(quota.count().max(1));
        standing.reset_after = standing.reset_after.saturating_sub(sooner as u64);
    }
}

/// Whether these are plain checks, whose answers follow from the answer to a later one that is the same.
fn repeats(charges: &Charges) -> bool {
    charges.mode == Mode::Check
        && charges.parts.iter().flat_map(|part| &part.charges).all(|one| one.up_to == 0)
}

/// Whether a charge needs no more than plain arithmetic.
fn is_small(&Charge { quota, cost, .. }: &Charge) -> bool {
    (1..=quota.capacity()).contains(&cost)
        && match quota.algorithm() {
            Algorithm::Bucket => quota.capacity().saturating_mul(quota.period()) < 1 << 51,
            // Weeks and months do not count from the epoch.
            Algorithm::Fixed => !quota.period().is_multiple_of(7 * DAY),
            Algorithm::Sliding => quota.count() <= 1_000,
            Algorithm::Leaky | Algorithm::Concurrent => false,
        }
}

/// About how many entries a limit's section has when it is full.
fn entries(quota: &Quota) -> usize {
    match quota.algorithm() {
        Algorithm::Sliding | Algorithm::Concurrent => quota.count().min(1_000) as usize,
        _ => 0,
    }
}
