//! Requests that can be read in more than one way.
//!
//! The gate cannot know whether the application will resolve `..` in a path, or take the first or the last
//! of two headers. Whichever it guessed, a client could show the policy one request and the application
//! another. So it tries every *reading*, and uses one under which the request is counted for all of them.
//!
//! Each reading also has *aliases*, as many applications serve `HEAD` as `GET` and `/a/` as `/a`. These are
//! ordinary requests, so they are never refused as ambiguous: a reading is subject to all that its aliases are.

use std::borrow::Cow;

use throttlex_policy::{Evaluator, Flow, Policy, Request};

use super::evaluation::{Evaluation, MatchedRule};
use super::{Unreadable, path};

/// The most readings that are tried for one request.
pub(super) const MAX_READINGS: usize = 64;
/// The most text that a policy is evaluated on for one request, over all readings and aliases.
pub(super) const MAX_BYTES: usize = 64 * 1024;

/// A request whose attributes are being set.
pub(super) struct Readings<'a, 'r> {
    request: &'r mut Request<'a>,
    evaluator: &'a Evaluator,
    /// The attributes that have several values, the likeliest first.
    choices: Vec<(&'a str, Vec<Cow<'a, str>>)>,
    count: usize,
    is_head: bool,
    /// Whether the gate has set the path. One that the application has set is left as it is.
    owns_path: bool,
    has_slash: bool,
    /// The length of a reading's values, at most.
    bytes: usize,
    longest: (usize, &'a str),
}

/// A reading, or one of its aliases.
#[derive(Clone, Copy)]
struct Spelling {
    reading: usize,
    as_get: bool,
    trimmed: bool,
}

impl<'a, 'r> Readings<'a, 'r> {
    #[inline]
    pub(super) fn new(evaluator: &'a Evaluator, request: &'r mut Request<'a>) -> Self {
        let (is_head, owns_path, has_slash) = (false, false, false);
        let (choices, longest) = (Vec::new(), (0, ""));
        Self { request, evaluator, choices, count: 1, is_head, owns_path, has_slash, bytes: 0, longest }
    }

    #[inline]
    pub(super) fn has(&self, name: &str) -> bool {
        self.request.get(name).is_some()
    }

    /// Gives an attribute every value that the application may take it to have.
    #[inline]
    pub(super) fn add(
        &mut self,
        name: &'a str,
        values: impl IntoIterator<Item = Cow<'a, str>>,
    ) -> Result<(), Unreadable> {
        let mut values = values.into_iter();
        let Some(first) = values.next() else { return Ok(()) };
        let mut others = Vec::new();
        for value in values {
            if value != first && !others.contains(&value) {
                others.push(value);
            }
            if self.count * (others.len() + 1) > MAX_READINGS {
                return Err(Unreadable::TooManyReadings(name.to_owned()));
            }
        }
        let length = others.iter().fold(first.len(), |length, value| length.max(value.len()));
        self.bytes += length;
        if length > self.longest.0 {
            self.longest = (length, name);
        }
        match name {
            "method" => self.is_head = first == "HEAD",
            "path" => {
                self.owns_path = true;
                self.has_slash = others.iter().chain([&first]).any(|path| path::trimmed(path).is_some());
            }
            _ => {}
        }
        if !others.is_empty() {
            others.insert(0, first.clone());
            self.count *= others.len();
            // The path's choice comes first, so that it is the lowest digit of a reading's number.
            self.choices.insert(if name == "path" { 0 } else { self.choices.len() }, (name, others));
        }
        self.request.set(name, first);
        Ok(())
    }

    /// Leaves the request as it is to be decided.
    #[inline]
    pub(super) fn resolve(self) -> Result<(), Unreadable> {
        let spellings = self.count << u8::from(self.is_head) << u8::from(self.has_slash);
        // The limiter evaluates the outcome once more.
        let evaluations = if spellings == 1 { 1 } else { spellings + 1 };
        if self.bytes * evaluations > MAX_BYTES {
            return Err(Unreadable::TooLong(self.longest.1.to_owned()));
        }
        if spellings > 1 { self.choose() } else { Ok(()) }
    }

    fn choose(self) -> Result<(), Unreadable> {
        let sent = self.request.get("path").and_then(|path| path.as_str()).filter(|_| self.owns_path);
        let paths = match self.choices.first() {
            Some(("path", paths)) => paths.iter().map(|path| &**path).collect(),
            _ => Vec::from_iter(sent),
        };
        let mut trial = self.request.clone();
        let mut evaluated: Vec<_> =
            (0..self.count).map(|reading| self.evaluate_with_aliases(reading, &paths, &mut trial)).collect();
        // Readings of a path may differ in their keys, but a less plain one must keep those of a plainer one.
        let rank = |reading: usize| reading % paths.len().max(1);
        let covers =
            |one: usize, other: usize| evaluated[one].0.covers(&evaluated[other].0, rank(other) < rank(one));
        let Some(chosen) = (0..self.count).find(|one| (0..self.count).all(|other| covers(*one, other)))
        else {
            return Err(Unreadable::Ambiguous(
                self.choices.iter().map(|(name, _)| (*name).to_owned()).collect(),
            ));
        };
        let (evaluation, (spelling, own)) = evaluated.swap_remove(chosen);
        let values: Vec<_> =
            self.values(spelling, &paths).map(|(name, value)| (name, value.to_owned())).collect();
        drop(trial);
        values.into_iter().for_each(|(name, value)| self.request.set(name, value));
        evaluation.apply_to(&own, self.evaluator, self.request);
        Ok(())
    }

    /// The combined evaluation of a reading and its aliases. Also returns the spelling to give the limiter, which
    /// is the most canonical one with the same flow, and its own evaluation.
    fn evaluate_with_aliases<'t>(
        &'t self,
        reading: usize,
        paths: &[&'t str],
        trial: &mut Request<'t>,
    ) -> (Evaluation, (Spelling, Evaluation)) {
        let sent = Spelling { reading, as_get: false, trimmed: false };
        let mut canonical = (sent, self.evaluate(sent, paths, trial));
        let mut together = canonical.1.clone();
        for (as_get, trimmed) in [(true, false), (false, true), (true, true)] {
            if (self.is_head || !as_get) && (self.has_slash || !trimmed) {
                let spelling = Spelling { reading, as_get, trimmed };
                let alias = self.evaluate(spelling, paths, trial);
                if together.add_alias(&alias, trial.own_cost()) {
                    canonical = (spelling, alias);
                }
            }
        }
        (together, canonical)
    }

    fn evaluate<'t>(&'t self, spelling: Spelling, paths: &[&'t str], trial: &mut Request<'t>) -> Evaluation {
        self.values(spelling, paths).for_each(|(name, value)| trial.set(name, value));
        let mut rules = Vec::new();
        let flow = self.evaluator.evaluate(trial, |found| {
            rules.push(MatchedRule::new(found.rule, found.limits.clone()));
        });
        let line = if flow == Flow::Rules { None } else { self.evaluator.deciding_line(trial) };
        if self.count > 1 {
            let plain = Spelling { as_get: true, trimmed: true, ..spelling };
            self.values(plain, paths).for_each(|(name, value)| trial.set(name, value));
            rules.iter_mut().for_each(|matched| matched.key = self.evaluator.key(matched.rule, trial));
            paths.first().into_iter().for_each(|_| trial.set("path", ""));
            for matched in &mut rules {
                let names =
                    matched.limits.iter().filter_map(|limit| Some((limit.cost_name()?, limit.default_cost)));
                matched.costs = names
                    .map(|(name, default)| (name, trial.named_cost_or(name.as_str(), default)))
                    .collect();
                matched.pathless_key = self.evaluator.key(matched.rule, trial);
            }
        }
        Evaluation { flow, line, rules }
    }

    /// The attributes in which spellings differ, with this one's values.
    fn values<'t>(
        &'t self,
        spelling: Spelling,
        paths: &[&'t str],
    ) -> impl Iterator<Item = (&'a str, &'t str)> {
        let chosen = self.choices.iter().scan(spelling.reading, |number, (name, values)| {
            let value = &values[*number % values.len()];
            *number /= values.len();
            Some((*name, &**value))
        });
        let sent_path = paths.get(spelling.reading % paths.len().max(1));
        let path = sent_path.map(|path| path::trimmed(path).filter(|_| spelling.trimmed).unwrap_or(path));
        let method = self.is_head.then_some(if spelling.as_get { "GET" } else { "HEAD" });
        (chosen.filter(|(name, _)| *name != "path"))
            .chain(path.map(|path| ("path", path)))
            .chain(method.map(|method| ("method", method)))
            .chain(sent_path.filter(|_| self.has_slash).map(|path| (Policy::SENT_PATH, *path)))
            .chain(self.is_head.then_some((Policy::SENT_METHOD, "HEAD")))
    }
}
