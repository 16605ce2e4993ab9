//! Checks that the options go together, and works out what they ask of the function.

use std::collections::BTreeSet;
use std::time::Duration;

use proc_macro2::Span;
use syn::{Error, Expr, ExprLit, Ident, Lit, LitStr, Result};
use throttlex_core::{Algorithm, Cost, Limit};
use throttlex_policy::{Terms, parse_duration};

use crate::options::{Given, Named, Options, bare};

/// What a valid attribute does.
pub(crate) struct Form<'a> {
    pub(crate) source: Source<'a>,
    pub(crate) wait_mode: WaitMode<'a>,
    pub(crate) hold: Hold,
    /// Why a call can be refused, and where that is written. `None` for the plain form.
    pub(crate) refusal: Option<(Span, String)>,
}

/// Whose limits are enforced.
pub(crate) enum Source<'a> {
    Literal(&'a LitStr),
    Limiter(&'a Expr),
    Policy(&'a Expr),
}

/// How long a caller waits.
pub(crate) enum WaitMode<'a> {
    None,
    Written(Duration),
    Computed(&'a Expr),
    Unlimited,
}

/// What the function keeps while it runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Hold {
    Nothing,
    Permit,
    /// A permit that is told how the call went.
    Outcome,
}

impl<'a> Form<'a> {
    pub(crate) fn of(options: &'a Options, function: &Ident) -> Result<Self> {
        let (source, wait_mode) = (source(options, function)?, wait_mode(options)?);
        let (hold, mut refusal) = match source {
            Source::Literal(literal) => {
                let terms: Terms = literal.value().parse().map_err(|error| at_literal(literal, &error))?;
                check_costs(options, literal, &terms)?;
                check_algorithm(options, literal, &terms)?;
                check_attributes(options, literal, &terms)?;
                (hold(options, literal, &terms)?, hopeless(options, literal, &terms))
            }
            Source::Limiter(_) => (Hold::Outcome, options.limiter.as_ref().map(refuses)),
            Source::Policy(_) => (Hold::Outcome, options.policy.as_ref().map(refuses)),
        };
        refusal = options.reject.as_ref().map(refuses).or(options.timeout.as_ref().map(refuses)).or(refusal);
        Ok(Self { source, wait_mode, hold, refusal })
    }
}

/// The value of an integer literal, or `None` for any other expression.
pub(crate) fn constant(expr: &Expr) -> Option<u64> {
    let Some(Lit::Int(integer)) = literal(expr) else { return None };
    integer.base10_parse().ok()
}

fn source<'a>(options: &'a Options, function: &Ident) -> Result<Source<'a>> {
    let (given, source) = match (&options.limits, &options.limiter, &options.policy) {
        (Some(limits), None, None) => (None, Source::Literal(limits)),
        (None, Some(limiter), None) => (Some(limiter), Source::Limiter(&limiter.value)),
        (None, None, Some(policy)) => (Some(policy), Source::Policy(&policy.value)),
        (_, _, Some(extra)) | (_, Some(extra), _) => {
            return Err(extra.error("give only one of a literal, `limiter` and `policy`"));
        }
        (None, None, None) => {
            let help = "give a literal such as \"10/min\", or `limiter = ..`, or `policy = ..`";
            return Err(Error::new(function.span(), format!("`#[throttle]` has no limits\nhelp: {help}")));
        }
    };
    let setting =
        [&options.store, &options.name, &options.on_event, &options.algorithm].into_iter().flatten().next();
    if let (Some(Given { word, .. }), Some(setting)) = (given, setting) {
        let cause = format!("`{}` goes with a literal\nhelp: set it where the {word} is built", setting.word);
        return Err(setting.error(cause));
    }
    if let (Some(key), Some(_)) = (&options.key, &options.policy) {
        return Err(
            key.error("a policy's rules pick their own keys\nhelp: give it `attrs(name = value, ..)`")
        );
    }
    if let (Some(store), None) = (&options.store, &options.name) {
        return Err(store.error("`store` needs `name = \"..\"`, by which processes share the limits"));
    }
    if let Some(Lit::Str(name)) = options.name.as_ref().and_then(|name| literal(&name.value))
        && name.value().is_empty()
    {
        return Err(Error::new(name.span(), "the name is empty"));
    }
    Ok(source)
}

fn wait_mode(options: &Options) -> Result<WaitMode<'_>> {
    if let (Some(_), Some(priority)) = (&options.reject, &options.priority) {
        return Err(priority.error("`reject` never waits, so it takes no `priority`"));
    }
    match (&options.reject, &options.timeout) {
        (None, None) => Ok(WaitMode::Unlimited),
        (Some(_), None) => Ok(WaitMode::None),
        (Some(_), Some(timeout)) => Err(timeout.error("`reject` never waits, so it takes no `timeout`")),
        (None, Some(Given { value, .. })) => match literal(value) {
            None => Ok(WaitMode::Computed(value)),
            Some(Lit::Str(text)) => {
                parse_duration(&text.value()).map(WaitMode::Written).map_err(|error| at_literal(text, &error))
            }
            Some(other) => Err(Error::new(other.span(), "a timeout is text such as \"2s\", or a `Duration`")),
        },
    }
}

/// The names of the plug-in algorithms in `terms`, each once.
pub(crate) fn algorithms(terms: &Terms) -> BTreeSet<&'static str> {
    terms.limits.iter().filter_map(|limit| Some(limit.plugin?.name())).collect()
}

/// Requires `algorithm` if and only if the literal names one.
fn check_algorithm(options: &Options, literal: &LitStr, terms: &Terms) -> Result<()> {
    let at_literal = |cause: String| Err(Error::new(literal.span(), cause));
    match (&Vec::from_iter(algorithms(terms))[..], &options.algorithm) {
        ([], None) | ([_], Some(_)) => Ok(()),
        ([], Some(given)) => Err(given.error("no limit is written with `using`")),
        ([name], None) => {
            at_literal(format!("the algorithm `{name}` is not given\nhelp: add `algorithm = ..`"))
        }
        _ => {
            at_literal("a literal can name one plug-in algorithm\nhelp: for more, use `limiter = ..`".into())
        }
    }
}

/// Refuses a cost that no limit would charge, and a limit whose cost is not given.
fn check_costs(options: &Options, literal: &LitStr, terms: &Terms) -> Result<()> {
    let wanted = || terms.limits.iter().filter_map(Limit::cost_name).map(|name| name.as_str());
    let is_unlimited = terms.limits.iter().len() == 0;
    let mut required =
        terms.limits.iter().filter(|limit| limit.default_cost.is_none()).filter_map(Limit::cost_name);
    if let Some(name) = required.find(|name| named_cost(options, name.as_str()).is_none()) {
        let cause = format!("the cost `{name}` is not given\nhelp: add `cost({name} = ..)`");
        return Err(Error::new(literal.span(), cause));
    }
    let mut given = options.costs.iter().flat_map(|costs| &costs.value);
    if let Some(Named { name, span, .. }) = given.find(|cost| !wanted().any(|name| name == cost.name))
        && !is_unlimited
    {
        return Err(Error::new(*span, format!("no limit is written with `cost {name}`")));
    }
    match &options.cost {
        Some(cost) if !is_unlimited && !terms.limits.iter().any(charges_own_cost) => Err(cost.error(
            "no limit charges this cost\nhelp: it applies to rates that are written with no `cost` of their own",
        )),
        _ => Ok(()),
    }
}

/// Refuses an attribute that no limit reads, and a zone or an anchor that is not given.
fn check_attributes(options: &Options, literal: &LitStr, terms: &Terms) -> Result<()> {
    let wanted = || terms.limits.iter().flat_map(Limit::calendar_attributes).map(|name| name.as_str());
    let given = || options.attrs.iter().flat_map(|attrs| &attrs.value);
    if let Some(name) = wanted().find(|name| given().all(|attr| attr.name != *name)) {
        let cause = format!("the attribute `{name}` is not given\nhelp: add `attrs({name} = ..)`");
        return Err(Error::new(literal.span(), cause));
    }
    match (&options.attrs, given().find(|attr| wanted().all(|name| name != attr.name))) {
        (Some(attrs), _) if wanted().next().is_none() => {
            Err(attrs.error("`attrs` goes with `policy`\nhelp: to count callers apart, use `key = ..`"))
        }
        (_, Some(Named { name, span, .. })) => Err(Error::new(*span, format!("no limit reads `{name}`"))),
        _ => Ok(()),
    }
}

fn hold(options: &Options, literal: &LitStr, terms: &Terms) -> Result<Hold> {
    if terms.ban.is_some() && options.reject.is_none() {
        return Err(Error::new(literal.span(), "callers who wait never start a ban\nhelp: add `reject`"));
    }
    if terms.breaker.is_some() || terms.limits.iter().any(|limit| limit.adaptive.is_some()) {
        return Ok(Hold::Outcome);
    }
    if let Some(failure) = &options.failure {
        return Err(failure.error("`failure` needs a `breaker` or an `adaptive` limit to learn from it"));
    }
    let has_slots = terms.limits.iter().any(|limit| limit.algorithm == Algorithm::Concurrent);
    Ok(if has_slots || options.permit.is_some() { Hold::Permit } else { Hold::Nothing })
}

/// Why a call might not be admitted however long it waits.
fn hopeless(options: &Options, literal: &LitStr, terms: &Terms) -> Option<(Span, String)> {
    let own = options.cost.iter().map(|cost| (cost.word.span(), &cost.value));
    let named = options.costs.iter().flat_map(|costs| &costs.value).map(|cost| (cost.span, &cost.value));
    if let Some((span, _)) = own.chain(named).find(|(_, cost)| constant(cost).is_none()) {
        return Some((span, "this cost may never fit".to_owned()));
    }
    if let Some(attrs) = &options.attrs {
        return Some((attrs.word.span(), "a zone or an anchor may not be valid".to_owned()));
    }
    terms.limits.entries().iter().find_map(|(limit, quota)| {
        let given = match limit.cost {
            Cost::Named(name) => named_cost(options, name.as_str()),
            _ => options.cost.as_ref().filter(|_| charges_own_cost(limit)).map(|cost| &cost.value),
        };
        let cost = if let Cost::Fixed(cost) = limit.cost {
            cost
        } else {
            given.and_then(constant).or(limit.default_cost).unwrap_or(1)
        };
        let lowest = limit.adaptive.filter(|_| limit.burst.is_none()).map(|adaptive| adaptive.low);
        (cost > lowest.unwrap_or(quota.capacity()))
            .then(|| (literal.span(), format!("a cost of {cost} may never fit `{limit}`")))
    })
}

fn refuses<T>(option: &Given<T>) -> (Span, String) {
    (option.word.span(), format!("`{}` can refuse a call", option.word))
}

fn charges_own_cost(limit: &Limit) -> bool {
    limit.cost == Cost::Request && limit.algorithm != Algorithm::Concurrent
}

fn named_cost<'a>(options: &'a Options, name: &str) -> Option<&'a Expr> {
    options.costs.as_ref()?.value.iter().find(|cost| cost.name == name).map(|cost| &cost.value)
}

pub(crate) fn literal(expr: &Expr) -> Option<&Lit> {
    if let Expr::Lit(ExprLit { lit, .. }) = bare(expr) { Some(lit) } else { None }
}

/// One compile error for each mistake. Stable Rust cannot point inside a literal.
fn at_literal(literal: &LitStr, error: &throttlex_policy::Error) -> Error {
    let errors = error.diagnostics().iter().map(|mistake| {
        let help = mistake.help().map(|help| format!("\nhelp: {help}")).unwrap_or_default();
        Error::new(literal.span(), format!("{}{help}", mistake.message()))
    });
    let all = errors.reduce(|mut all, next| {
        all.combine(next);
        all
    });
    all.unwrap_or_else(|| Error::new(literal.span(), error))
}
