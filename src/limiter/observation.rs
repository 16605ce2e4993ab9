//! Telling a limiter what a vendor says is left of its quota.

use std::fmt;
use std::time::Duration;

use futures::future::BoxFuture;
use throttlex_core::time::{CENTURY, DAY, SECOND, micros};
use throttlex_core::{Algorithm, Cost, Few, KeyBytes, Limit, Micros, Name, Period, StoreError};

use super::Limiter;
use crate::engine::Correction;
use crate::health::Reading;
use crate::permit::Permit;

/// What a vendor says is left of a key's quotas. Add to it, then `.await` it or call [`blocking`](Self::blocking).
///
/// Each figure is charged to one rate limit with that cost, so that no more is left of it. It never adds
/// allowance. Of several such limits it takes the shortest that is larger than the figure and lasts until the
/// reset.
///
/// ```
/// use throttlex::Limiter;
///
/// # futures::executor::block_on(async {
/// let limiter = Limiter::new("500/min, 90k/min cost tokens")?;
/// limiter.observe("acme").remaining(40).remaining_of("tokens", 12_000).await?;
///
/// let allowed = limiter.check("acme").cost_of("tokens", 2_000).await?;
/// assert_eq!([allowed.limits()[0].remaining(), allowed.limits()[1].remaining()], [39, 10_000]);
/// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
#[must_use = "an observation does nothing until it is awaited, or `blocking` is called"]
pub struct Observation<'a> {
    limiter: &'a Limiter,
    key: KeyBytes,
    figures: Few<Figure<'a>>,
    /// The last one given.
    reset: Option<Micros>,
    permit: Option<&'a Permit>,
    /// The longest that it may hold requests back.
    pub(crate) longest: Option<Micros>,
    refused: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Figure<'a> {
    pub(crate) cost_name: Option<&'a str>,
    pub(crate) remaining: u64,
    pub(crate) reset: Option<Micros>,
}

impl<'a> Observation<'a> {
    pub(super) fn new(limiter: &'a Limiter, key: KeyBytes) -> Self {
        Self { limiter, key, figures: Few::new(), reset: None, permit: None, longest: None, refused: false }
    }

    /// Says what is left of requests' own cost, which is requests unless they set another.
    pub fn remaining(self, remaining: u64) -> Self {
        let reset = self.reset.filter(|_| self.figures.is_empty());
        self.figure(Figure { cost_name: None, remaining, reset })
    }

    /// Says what is left for the limits written with `cost NAME`. A name that no limit has is
    /// [reported](crate::Event::UnknownCost).
    pub fn remaining_of(self, name: &'a str, remaining: u64) -> Self {
        let reset = self.reset.filter(|_| self.figures.is_empty());
        self.figure(Figure { cost_name: Some(name), remaining, reset })
    }

    /// Says when the vendor resets the quotas named so far that have no reset yet. Until then this process admits
    /// no more than is left, however soon its own limit refills, and then the charge is given back.
    pub fn reset_after(mut self, reset: Duration) -> Self {
        self.reset = Some(micros(reset).min(CENTURY));
        self.figures.iter_mut().for_each(|figure| figure.reset = figure.reset.or(self.reset));
        self
    }

    /// Says which request the vendor has answered. Give it wherever calls overlap: the figures then count as of
    /// that request's admission, so that a late response charges nothing twice.
    pub fn response_to(self, permit: &'a Permit) -> Self {
        Self { permit: Some(permit), ..self }
    }

    /// Says whether the vendor refused that request for going over a quota, as with 429. The limiter had admitted it, so
    /// others must be using the quota too.
    pub fn refused(self, refused: bool) -> Self {
        Self { refused, ..self }
    }

    /// Applies it from synchronous code.
    ///
    /// # Errors
    ///
    /// If the store fails, as when it is awaited. This process still obeys figures that have a reset.
    pub fn blocking(self) -> Result<(), StoreError> {
        futures_lite::future::block_on(self.apply())
    }

    pub(crate) fn figure(mut self, figure: Figure<'a>) -> Self {
        self.figures.push(figure);
        self
    }

    async fn apply(self) -> Result<(), StoreError> {
        let mut result = Ok(());
        self.limiter.rule.follow_vendor();
        for figure in &self.figures {
            result = result.and(self.apply_one(figure).await);
        }
        self.limiter.rule.wake(&self.key);
        result
    }

    async fn apply_one(&self, figure: &Figure<'_>) -> Result<(), StoreError> {
        let (rule, limits) = (&self.limiter.rule, self.limiter.limits());
        let cost_name =
            limits.iter().filter_map(Limit::cost_name).find(|name| Some(name.as_str()) == figure.cost_name);
        if let (Some(name), None) = (figure.cost_name, cost_name) {
            rule.context.emit_unknown_cost(name);
            return Ok(());
        }
        let (target, pass) = (rule.target(&self.key), self.permit.and_then(Permit::health_pass));
        let limit = self.limit_for(limits.iter(), cost_name, figure);
        let mut charged = Ok(0);
        if let Some(limit) = limit {
            let admitted = pass.map(|pass| pass.admitted);
            // A permit with no pass is from before the first observation.
            let corrected = self
                .permit
                .and_then(|_| rule.context.health.corrected_since(&target, cost_name, admitted.unwrap_or(0)));
            let then = self.left_at_admission(&limit, admitted).into_iter().chain(corrected).min();
            let most = then.map_or(u64::MAX, |then| then.saturating_sub(figure.remaining));
            let lapse = figure.reset.into_iter().chain(self.longest).min();
            charged =
                rule.correct(self.key, Correction { limit, remaining: figure.remaining, most, lapse }).await;
        }
        let reading = Reading {
            remaining: figure.remaining,
            reset: figure.reset,
            longest: self.longest.unwrap_or(CENTURY),
            local: limit.map(|limit| (capacity(&limit), period(&limit))),
            correction: *charged.as_ref().unwrap_or(&0),
            refused: self.refused,
        };
        rule.context.health.observe(&target, cost_name, &reading, pass);
        charged.map(drop)
    }

    /// The limit that stands for the vendor's quota, with its count in force. A leaky bucket saves nothing up, so
    /// there is nothing to take from it, and what a plug-in saves up is not known.
    fn limit_for<'l>(
        &self,
        limits: impl Iterator<Item = &'l Limit>,
        cost_name: Option<Name>,
        figure: &Figure<'_>,
    ) -> Option<Limit> {
        let in_force = |limit: &Limit| {
            let adapted = limit.adaptive.and_then(|_| {
                self.limiter
                    .health(self.key)
                    .counts()
                    .iter()
                    .find(|(of, _)| of == limit)
                    .map(|(_, count)| *count)
            });
            let mut limit = *limit;
            (limit.count, limit.adaptive) = (adapted.unwrap_or(limit.count), None);
            limit
        };
        let rates = limits.filter(|limit| {
            matches!(limit.algorithm, Algorithm::Sliding | Algorithm::Fixed | Algorithm::Bucket)
        });
        let reset = figure.reset.unwrap_or(0).saturating_sub(SECOND);
        rates
            .filter(|limit| limit.cost == cost_name.map_or(Cost::Request, Cost::Named))
            .map(in_force)
            .min_by_key(|limit| {
                (capacity(limit) <= figure.remaining, period(limit) < reset, period(limit).abs_diff(reset))
            })
    }

    /// What the answered request's admission left of `limit`, or 0 if the response is too late to say anything of it.
    fn left_at_admission(&self, limit: &Limit, admitted: Option<Micros>) -> Option<u64> {
        let shape = |limit: &Limit| (limit.algorithm, limit.period, limit.cost);
        let status = self.permit?.limits().iter().find(|status| shape(&status.limit()) == shape(limit))?;
        let lasts =
            if limit.algorithm == Algorithm::Fixed { micros(status.reset_after()) } else { period(limit) };
        let is_stale = admitted.is_some_and(|at| self.limiter.rule.context.now() >= at + lasts);
        Some(if is_stale { 0 } else { status.remaining() })
    }
}

impl<'a> IntoFuture for Observation<'a> {
    type Output = Result<(), StoreError>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.apply())
    }
}

impl fmt::Debug for Observation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Observation").field(&self.figures).finish()
    }
}

fn capacity(limit: &Limit) -> u64 {
    limit.burst.unwrap_or(limit.count)
}

fn period(limit: &Limit) -> Micros {
    match limit.period {
        Some(Period::Span(span)) => micros(span),
        Some(Period::Month) => 31 * DAY,
        _ => 366 * DAY,
    }
}
