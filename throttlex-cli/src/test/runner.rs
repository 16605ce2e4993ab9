//! Running one test.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::Result;
use throttlex::policy::{Diagnostic, Expectation, Finding, Given, PolicyTest, TestFile, TestStep};
use throttlex::store::Micros;
use throttlex::{Policy, Request};

use crate::functions::Functions;
use crate::needs::PolicyInputs;
use crate::player::{Player, Rejection, RequestTiming};
use crate::sent_request::SentRequest;
use crate::traffic::{self, RecordedOutcome, SECOND};
use crate::wording::{excerpt, list, number, span};

/// 2024-01-01 00:00 UTC, a Monday. Every fixed window up to a month starts then.
const START: Micros = 1_704_067_200 * SECOND;
/// What a test can say of a request besides its attributes.
const OWN: [&str; 4] = ["cost", "duration", "failed", "status"];
/// How many rules a failure explains at most.
const RULES_SHOWN: usize = 12;

pub struct Runner<'a> {
    pub policy: &'a Policy,
    pub wanted: &'a PolicyInputs,
    pub functions: &'a Functions,
    /// The file that holds the tests.
    pub file: &'a TestFile,
}

/// The line that does not hold, and how the policy treats its request.
pub struct TestFailure {
    diagnostic: Box<Diagnostic>,
    details: Vec<String>,
}

/// A test that is under way.
struct TestRun<'a> {
    player: Player,
    functions: Functions,
    values: BTreeMap<&'a str, &'a Given>,
    now: Micros,
    requests: u64,
}

impl Runner<'_> {
    /// Points out values that the policy would never look at.
    pub fn warnings(&self, test: &PolicyTest) -> impl Iterator<Item = Diagnostic> {
        givens(test).filter_map(|Given { name, arguments, value, span, .. }| {
            let likely_mistake = match arguments {
                None if OWN.contains(&name.as_str()) => None,
                None => self.wanted.likely_mistake(name, value),
                Some(_) if self.policy.functions().any(|function| function == name) => None,
                Some(_) => Some(format!("the policy calls no function `{name}` of the program's")),
            };
            Some(self.file.warning_at(span, &likely_mistake?, None))
        })
    }

    /// Each test has a limiter of its own, with nothing used.
    pub fn run(&self, test: &PolicyTest) -> Result<Result<(), TestFailure>> {
        let mut functions = self.functions.fork();
        for given in givens(test) {
            if let Some(arguments) = &given.arguments
                && let Err(error) = functions.define(&given.name, arguments.clone(), &given.value)
            {
                return Ok(Err(self.wrong_value(given, &error.to_string())));
            }
        }
        let player = Player::new(self.policy.clone(), &functions, None)?;
        let mut progress = TestRun { player, functions, values: BTreeMap::new(), now: START, requests: 0 };
        for step in &test.steps {
            match step {
                TestStep::Given(values) | TestStep::With(values) => {
                    if matches!(step, TestStep::Given(_)) {
                        progress.values.clear();
                    }
                    let attributes = values.iter().filter(|given| given.arguments.is_none());
                    progress.values.extend(attributes.map(|given| (given.name.as_str(), given)));
                }
                TestStep::After(length) => progress.now += length.as_micros() as Micros,
                TestStep::Expect(expectation) => {
                    if let Err(failure) = self.expect(expectation, &mut progress)? {
                        return Ok(Err(failure));
                    }
                }
            }
        }
        Ok(Ok(()))
    }

    fn expect(
        &self,
        expectation: &Expectation,
        progress: &mut TestRun<'_>,
    ) -> Result<Result<(), TestFailure>> {
        let TestRun { player, functions, values, now, requests } = progress;
        let (cost, outcome) = match self.cost_and_outcome(values) {
            Ok(read) => read,
            Err(failure) => return Ok(Err(failure)),
        };
        let attributes = values.iter().map(|(name, given)| (*name, given.value.as_str()));
        let sent = SentRequest::new(attributes, self.wanted.is_http).cost(cost);
        for sent_before in 0..expectation.count {
            *now += if sent_before > 0 { expectation.every.as_micros() as Micros } else { 0 };
            *requests += 1;
            let answer = player
                .play(&RequestTiming { time: *now, number: *requests, outcome }, &sent, &mut Request::new())?
                .answer;
            let (mut message, mut help) = (String::from("the request was "), None);
            if expectation.count > 1 {
                message =
                    format!("request {} of {} was ", number(sent_before + 1), number(expectation.count));
            }
            match (&answer, functions.unanswered()) {
                (_, Some(call)) => {
                    message = format!("only the program knows {call}");
                    help = Some(format!("say what it gives: `given {call} = \"..\"`, with text in quotes"));
                }
                (Ok(_), _) if expectation.allowed => continue,
                (Err(refusal), _) if is_expected(refusal, expectation) => continue,
                (Err(refusal), _) => message += &format!("denied: {refusal}"),
                (Ok(allowed), _) => {
                    message += "allowed";
                    if let Some(rule) = allowed.rule().filter(|_| !allowed.limits().is_empty()) {
                        message += &format!(", with {} left under rule {rule}", number(allowed.remaining()));
                    }
                    help = (self.wanted.needs.slots && outcome.duration.is_none()).then(|| {
                        "a request holds a concurrency slot only if it is given a `duration`".into()
                    });
                }
            }
            if let Some(rule) =
                expectation.rule.as_ref().filter(|rule| player.evaluator().position(rule).is_none())
            {
                let rules = list(self.policy.rules().iter().map(|rule| rule.name()));
                help = Some(format!("the policy has no rule `{rule}` (it has: {})", excerpt(&rules)));
            }
            let diagnostic = self.file.error_at(&expectation.span, &message, help.as_deref()).into();
            return Ok(Err(TestFailure {
                diagnostic,
                details: details(player, &sent, values, *now - START),
            }));
        }
        Ok(Ok(()))
    }

    fn cost_and_outcome(
        &self,
        values: &BTreeMap<&str, &Given>,
    ) -> Result<(u64, RecordedOutcome), TestFailure> {
        let (mut cost, mut outcome, needs) = (1, RecordedOutcome::default(), self.wanted.needs);
        for given in OWN.iter().filter_map(|name| values.get(name)).filter(|given| !given.value.is_empty()) {
            let (name, value) = (given.name.as_str(), given.value.as_str());
            let wrong =
                |why: &str| self.wrong_value(given, &format!("`{name}` is `{}`, {why}", excerpt(value)));
            match name {
                "cost" if self.wanted.names().all(|attribute| attribute != name) => {
                    cost = value.parse().map_err(|_| wrong("which is not a whole number"))?;
                }
                "duration" if needs.permits() => {
                    outcome.duration =
                        Some(traffic::duration(value, None).map_err(|_| wrong("which is no duration"))?);
                }
                "failed" if needs.outcomes => outcome.failed = traffic::failed(value).map_err(wrong)?,
                "status" if needs.outcomes || needs.status => {
                    outcome.status = traffic::status(value).map_err(wrong)?
                }
                _ => {}
            }
        }
        Ok((cost, outcome))
    }

    fn wrong_value(&self, given: &Given, message: &str) -> TestFailure {
        TestFailure { diagnostic: self.file.error_at(&given.span, message, None).into(), details: Vec::new() }
    }
}

impl fmt::Display for TestFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.diagnostic)?;
        self.details.iter().try_for_each(|detail| write!(f, "\n  {detail}"))
    }
}

fn givens(test: &PolicyTest) -> impl Iterator<Item = &Given> {
    test.steps.iter().flat_map(|step| match step {
        TestStep::Given(values) | TestStep::With(values) => &values[..],
        TestStep::After(_) | TestStep::Expect(_) => &[],
    })
}

fn is_expected(refusal: &Rejection, expectation: &Expectation) -> bool {
    !expectation.allowed
        && expectation.rule.as_deref().is_none_or(|rule| refusal.rule() == Some(rule))
        && expectation.reason.is_none_or(|reason| refusal.reason() == reason)
}

/// The request, and then the rules: those that apply come first.
fn details(
    player: &Player,
    sent: &SentRequest<'_>,
    values: &BTreeMap<&str, &Given>,
    elapsed: Micros,
) -> Vec<String> {
    let values = list(values.iter().map(|(name, given)| format!("{name}={}", excerpt(&given.value))));
    let elapsed = span(std::time::Duration::from_micros(elapsed));
    let mut details = vec![format!("the request, {elapsed} into the test: {values}")];
    let mut request = Request::new();
    if sent.read(player.evaluator(), &mut request).is_err() {
        return details;
    }
    let mut explanation = player.evaluator().explain(&request);
    explanation.rules.sort_by_key(|(_, finding)| !matches!(finding, Finding::Applies { .. }));
    details.extend(explanation.to_string().lines().take(RULES_SHOWN).map(str::to_owned));
    details
}
