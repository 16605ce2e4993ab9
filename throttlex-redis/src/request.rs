//! Charges and amendments as the script reads them. `lua/description.lua` gives the layout.

use smallvec::SmallVec;
use throttlex_core::time::{CENTURY, DAY};
use throttlex_core::{
    Action, Algorithm, Amendment, Charge, Charges, KeyBytes, MAX_COUNT, MAX_USED, Micros, Mode, Name, Quota,
    Refund, Scope, StoreError, Ticket,
};

use crate::keys::{Keys, escape};
use crate::windows::{self, ClockOffset};

/// Up to here, the year 2252, a time plus a period is exact in Lua.
const LATEST: Micros = (1 << 53) - 1_000 * DAY;
/// The script counts parts with two bytes.
const MOST_PARTS: usize = 60_000;
/// The size of the section that starts a record.
const EXPIRY_SIZE: usize = 21;

/// Room for two rules.
const USUAL_SIZE: usize = 320;

/// How many numbers answer a limit: what remains and when it resets.
const SHORT: u8 = 2;
/// The same, and then a bucket's slack, what was taken, and the receipt.
pub(crate) const DETAILED: u8 = 6;

/// One call of the store, encoded.
pub(crate) struct Request {
    /// Its description, then the keys' names.
    bytes: Vec<u8>,
    /// Where the description and each name ends.
    ends: SmallVec<[u32; 4]>,
    /// By the store's own clock, or 0.
    pub(crate) time: Micros,
    pub(crate) ticket: Option<Ticket>,
    pub(crate) slot: u16,
    /// About how long it keeps Redis busy, in checks of one bucket.
    pub(crate) weight: usize,
    /// How many limits it lists.
    pub(crate) limits: usize,
    /// How many numbers answer each of them.
    pub(crate) numbers: u8,
    pub(crate) kind: Kind,
    /// Whether it renews slots: by an amendment, or by a hold that no count can deny.
    pub(crate) renews: bool,
    /// Whether it lists the boundaries of windows.
    pub(crate) has_calendars: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A check whose answer follows from the answer to a later one that is the same.
    PlainCheck,
    OtherDecision,
    Amendment,
}

/// A limit as a description lists it.
#[derive(Clone, Copy)]
struct Item<'a> {
    /// The first letter of its id.
    letter: u8,
    cost_name: Option<Name>,
    /// The period, count, capacity, cost and `up_to`.
    numbers: [u64; 5],
    /// For a refund: the receipt's epoch and time, and what was charged.
    refund: [u64; 3],
    /// Its quota, if that has a calendar.
    calendar: Option<&'a Quota>,
}

/// A request whose description is being written.
struct Description<'a> {
    request: Request,
    /// Where the first limit is.
    limits_at: usize,
    /// Each limit that has a calendar, and where it is.
    calendars: Vec<(&'a Quota, usize)>,
}

impl Request {
    /// `time` is `None` for Redis's own.
    #[inline]
    pub(crate) fn decide(
        keys: &Keys,
        charges: &Charges,
        time: Option<Micros>,
        offset: &ClockOffset,
    ) -> Result<Self, StoreError> {
        let Charges { mode, parts, .. } = charges;
        if parts.len() > MOST_PARTS {
            return Err(StoreError::bad_state("a request has more than 60,000 parts"));
        }
        let (action, ticket, ttl) = match *mode {
            Mode::Peek => ("peek", None, 0),
            Mode::Denied => ("denied", None, 0),
            Mode::Check => ("check", None, 0),
            Mode::Hold { ticket, ttl } => ("hold", Some(ticket), ttl.unwrap_or(CENTURY)),
        };
        let is_detailed = is_detailed(charges);
        let kind = if *mode == Mode::Check && !is_detailed { Kind::PlainCheck } else { Kind::OtherDecision };
        let mut request = Self::new(kind, if is_detailed { DETAILED } else { SHORT }, time, ticket)?;
        let all = || parts.iter().flat_map(|part| &part.charges);
        request.renews = ticket.is_some()
            && all().all(|charge| !is_rate(&charge.quota) && charge.quota.count() == MAX_COUNT);
        let has_up_to = is_detailed && all().any(|charge| charge.up_to > 0);
        let mut description = Description::new(request, action, has_up_to, ttl, parts.len());
        for part in parts {
            description.part(part.ban.unwrap_or(0), part.charges.iter().map(Item::charge));
        }
        let mut request = description.end_with_calendars(time, offset);
        for part in parts {
            request.key(keys, &part.scope, &part.key)?;
        }
        Ok(request)
    }

    pub(crate) fn amend(
        keys: &Keys,
        amendment: &Amendment,
        time: Option<Micros>,
        offset: &ClockOffset,
    ) -> Result<Self, StoreError> {
        let (mut charges, mut refunds): (&[Charge], &[Refund]) = (&[], &[]);
        let (action, ticket, length) = match &amendment.action {
            Action::Add { ticket, charges: added } => {
                charges = added;
                ("add", Some(*ticket), 0)
            }
            Action::GiveBack(given) => {
                refunds = given;
                ("give back", None, 0)
            }
            Action::Undo { ticket, refunds: given } => {
                refunds = given;
                ("undo", Some(*ticket), 0)
            }
            Action::Release(ticket) => ("release", Some(*ticket), 0),
            Action::Renew { ticket, ttl } => ("renew", Some(*ticket), *ttl),
            Action::Block(length) => ("block", None, *length),
            Action::Unblock => ("unblock", None, 0),
            Action::Reset => ("reset", None, 0),
        };
        let adds = matches!(amendment.action, Action::Add { .. });
        let mut request = Self::new(Kind::Amendment, if adds { DETAILED } else { 0 }, time, ticket)?;
        request.renews = action == "renew";
        let mut description = Description::new(request, action, false, length, 1);
        let charges = charges.iter().filter(|charge| is_added(charge)).map(Item::charge);
        let refunds = refunds.iter().filter(|refund| is_rate(&refund.quota)).map(Item::refund);
        description.part(0, charges.chain(refunds).chain((ticket.is_some() && !adds).then_some(Item::SLOTS)));
        let mut request = description.end_with_calendars(time, offset);
        request.key(keys, &amendment.scope, &amendment.key)?;
        Ok(request)
    }

    /// Has the script run every command that it needs on one key, and leave nothing behind.
    pub(crate) fn probe(keys: &Keys, scope: &Scope, key: &KeyBytes) -> Result<Self, StoreError> {
        let mut request = Description::of_no_limits("probe", 0)?.end(&[]);
        request.key(keys, scope, key).map(|()| request)
    }

    /// Loads or swaps the value that the adapter calls `name`, and is answered by this many `numbers`.
    pub(crate) fn on_value(
        keys: &Keys,
        action: &str,
        name: &str,
        numbers: usize,
        operands: &[u8],
    ) -> Result<Self, StoreError> {
        let operands = [&(numbers as u32).to_le_bytes(), operands].concat();
        let mut request = Description::of_no_limits(action, 1)?.end(&operands);
        let slot = keys.write_beside(name, &mut request.bytes);
        request.ends.push(request.bytes.len() as u32);
        let slot =
            slot.ok_or_else(|| StoreError::bad_state("the adapter has given a key of another form"))?;
        Ok(Self { slot, limits: numbers, weight: 1 + numbers / 32, ..request })
    }

    /// What it has in common with other requests of its limiter.
    pub(crate) fn description(&self) -> &[u8] {
        &self.bytes[..self.ends[0] as usize]
    }

    /// The names of its keys, one for each part.
    pub(crate) fn keys(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.ends.windows(2).map(|ends| &self.bytes[ends[0] as usize..ends[1] as usize])
    }

    /// Takes its buffer, once it has been answered.
    pub(crate) fn take_buffer(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.bytes)
    }

    /// Whether it is an amendment, which is sent even if nobody waits for it.
    pub(crate) fn amends(&self) -> bool {
        self.kind == Kind::Amendment
    }

    /// Whether the two differ in nothing but their tickets.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        self.time == other.time && self.bytes == other.bytes
    }

    /// Whether the script can answer the two as one run.
    pub(crate) fn repeats(&self, earlier: &Self) -> bool {
        self.kind == Kind::PlainCheck && self.is_like(earlier)
    }

    #[inline]
    fn new(
        kind: Kind,
        numbers: u8,
        time: Option<Micros>,
        ticket: Option<Ticket>,
    ) -> Result<Self, StoreError> {
        if time > Some(LATEST) {
            return Err(StoreError::failed("the store's clock is past the year 2252"));
        }
        let (bytes, ends, time) = (Vec::with_capacity(USUAL_SIZE), SmallVec::new(), time.unwrap_or(0));
        Ok(Self {
            bytes,
            ends,
            time,
            ticket,
            slot: 0,
            weight: 0,
            limits: 0,
            numbers,
            kind,
            renews: false,
            has_calendars: false,
        })
    }

    /// Adds the next part's key, after the whole description.
    #[inline]
    fn key(&mut self, keys: &Keys, scope: &Scope, key: &KeyBytes) -> Result<(), StoreError> {
        let slot = keys.slot(key);
        if self.ends.len() > 1 && slot != self.slot {
            return Err(StoreError::bad_state("the parts of one call lie in different cluster slots"));
        }
        self.slot = slot;
        keys.write(scope, key, &mut self.bytes);
        self.ends.push(self.bytes.len() as u32);
        Ok(())
    }
}

impl<'a> Description<'a> {
    #[inline]
    fn new(mut request: Request, action: &str, has_up_to: bool, length: Micros, parts: usize) -> Self {
        let bytes = &mut request.bytes;
        bytes.extend_from_slice(action.as_bytes());
        bytes.extend_from_slice(&[0, request.ticket.is_some().into(), has_up_to.into()]);
        bytes.extend_from_slice(&double(length.min(CENTURY)));
        bytes.extend_from_slice(&(parts as u16).to_le_bytes());
        // For the sizes of the limits and of what follows them.
        bytes.extend_from_slice(&[0; 8]);
        Self { limits_at: bytes.len(), request, calendars: Vec::new() }
    }

    fn of_no_limits(action: &str, numbers: u8) -> Result<Self, StoreError> {
        let request = Request::new(Kind::OtherDecision, numbers, None, None)?;
        let mut description = Self::new(request, action, false, 0, 1);
        description.part(0, std::iter::empty());
        Ok(description)
    }

    #[inline]
    fn part(&mut self, ban: Micros, mut items: impl Iterator<Item = Item<'a>>) {
        let mut ban_at = self.item(&items.next().unwrap_or(Item::NONE), true);
        items.for_each(|item| ban_at = self.item(&item, false));
        self.request.bytes[ban_at..][..8].copy_from_slice(&double(ban.min(CENTURY)));
    }

    /// Writes a limit as if another of its part followed. Returns where the part's ban goes if none does.
    #[inline]
    fn item(
        &mut self,
        &Item { letter, cost_name, numbers, refund, calendar }: &Item<'a>,
        is_first: bool,
    ) -> usize {
        let request = &mut self.request;
        let (bytes, is_refund, [period, count, ..]) = (&mut request.bytes, request.numbers == 0, numbers);
        // The least size of its section less the id, and how many entries it can have if it has any.
        let (fields, entries) = match letter {
            b'B' | b'L' => (53, None),
            b'F' => (33, None),
            b'S' => (40, Some(count.min(1_000) as usize)),
            _ => (26, Some(count.min(1_000) as usize)),
        };
        // A refund rewrites the entries that are newer than its own.
        request.weight += 1 + entries.unwrap_or(0) / if is_refund { 32 } else { 256 };
        request.limits += 1;
        self.calendars.extend(calendar.map(|quota| (quota, bytes.len())));

        // The id is such as `B60000000:tokens`.
        let start = bytes.len() + 4;
        bytes.extend_from_slice(&[0, 0, 0, 0, letter]);
        bytes.extend_from_slice(itoa::Buffer::new().format(period).as_bytes());
        if let Some(name) = cost_name {
            bytes.push(b':');
            escape(name.as_str().as_bytes(), |byte| bytes.push(byte));
        }
        let size = ((fields + bytes.len() - start) as u32).to_le_bytes();
        bytes.push(0);
        if entries.is_none() {
            bytes.extend_from_slice(&size);
        }
        let name = bytes.len() - start;
        bytes[start - 4..start].copy_from_slice(&(name as u32).to_le_bytes());
        bytes.extend_from_slice(&size);
        if is_first {
            bytes.extend_from_slice(itoa::Buffer::new().format(EXPIRY_SIZE + name).as_bytes());
        }
        bytes.extend_from_slice(&[0, letter]);
        bytes.extend_from_slice(numbers.map(double).as_flattened());
        let ban_at = bytes.len();
        bytes.extend_from_slice(&(-1.0_f64).to_le_bytes());
        if is_refund {
            bytes.extend_from_slice(refund.map(double).as_flattened());
        }
        ban_at
    }

    /// `time` is `None` for Redis's own.
    #[inline]
    fn end_with_calendars(mut self, time: Option<Micros>, offset: &ClockOffset) -> Request {
        let mut calendars = Vec::new();
        for &(quota, place) in &self.calendars {
            windows::write(quota, place, time.unwrap_or_else(|| offset.redis_time()), &mut calendars);
        }
        self.request.has_calendars = !calendars.is_empty();
        self.end(&calendars)
    }

    /// Ends the limits, and adds the `rest`.
    #[inline]
    fn end(self, rest: &[u8]) -> Request {
        let Self { mut request, limits_at, .. } = self;
        let sizes = [request.bytes.len() - limits_at, rest.len()].map(|size| (size as u32).to_le_bytes());
        request.bytes[limits_at - 8..limits_at].copy_from_slice(sizes.as_flattened());
        request.bytes.extend_from_slice(rest);
        request.ends.push(request.bytes.len() as u32);
        request
    }
}

impl<'a> Item<'a> {
    /// Stands for the limits of a part that has none.
    const NONE: Self =
        Self { letter: b'-', cost_name: None, numbers: [0; 5], refund: [0; 3], calendar: None };
    /// Stands for every concurrency limit of a key, in an amendment of its slots.
    const SLOTS: Self = Self { letter: b'C', ..Self::NONE };

    #[inline]
    fn new(quota: &'a Quota, cost_name: Option<Name>, cost: u64, up_to: u64) -> Self {
        let letter = match quota.algorithm() {
            Algorithm::Bucket => b'B',
            Algorithm::Leaky => b'L',
            Algorithm::Fixed => b'F',
            Algorithm::Sliding => b'S',
            Algorithm::Concurrent => b'C',
            Algorithm::Custom => unreachable!("`plugins.rs` keeps these from the script"),
        };
        let numbers = [quota.period(), quota.count(), quota.capacity(), cost, up_to];
        Self { letter, cost_name, numbers, refund: [0; 3], calendar: quota.has_calendar().then_some(quota) }
    }

    #[inline]
    fn charge(Charge { quota, cost_name, cost, up_to }: &'a Charge) -> Self {
        Self::new(quota, *cost_name, *cost.min(&MAX_USED), *up_to)
    }

    fn refund(Refund { quota, cost_name, receipt, charged, amount }: &'a Refund) -> Self {
        Self {
            refund: [receipt.epoch, receipt.at, *charged],
            ..Self::new(quota, *cost_name, *amount.min(charged), 0)
        }
    }
}

/// A number as the script reads it.
#[inline]
pub(crate) fn double(number: u64) -> [u8; 8] {
    (number.min(1 << 53) as i64 as f64).to_le_bytes()
}

/// Whether what was taken, or a receipt, cannot be told without the script.
#[inline]
pub(crate) fn is_detailed(charges: &Charges) -> bool {
    let holds = matches!(charges.mode, Mode::Hold { .. });
    let mut all = charges.parts.iter().flat_map(|part| &part.charges);
    all.any(|charge| charge.up_to > 0 || holds && is_rate(&charge.quota))
}

/// Whether [`Action::Add`] does anything with this charge.
pub(crate) fn is_added(charge: &Charge) -> bool {
    charge.cost > 0 && is_rate(&charge.quota)
}

#[inline]
pub(crate) fn is_rate(quota: &Quota) -> bool {
    quota.algorithm() != Algorithm::Concurrent
}
