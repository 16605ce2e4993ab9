//! `throttlex explain`.

use std::io::{self, Write};

use anyhow::Result;
use serde_json::{Value, json};
use throttlex::policy::{Explanation, Finding, Flow, Rule};
use throttlex::{Allowed, KeyBytes, Policy, Request, Usage};

use crate::args::Explain;
use crate::console::{printable, warn};
use crate::decision_line::DecisionLine;
use crate::key_label::key_label;
use crate::live::{Access, LiveLimiter, usage_json, write_usage};
use crate::needs::PermitNeeds;
use crate::player::Rejection;
use crate::wording::{list, span};

/// Everything that `explain` prints. Nothing is printed unless Redis has answered everything.
struct ExplainOutput<'a> {
    policy: &'a Policy,
    request: Request<'a>,
    explanation: Explanation,
    /// With Redis, for each rule that applies: its usage, or why that cannot be read.
    usages: Vec<Option<Result<Usage>>>,
    /// With Redis, what a request would be told now, and the rules that this leaves out.
    verdict: Option<(Result<Allowed, Rejection>, Vec<&'static str>)>,
}

pub fn run(args: &Explain, out: &mut impl Write) -> Result<()> {
    let policy = Policy::from_file(&args.file)?;
    let (sent, functions) = (args.request.sent()?.cost(args.cost), args.request.functions()?);
    args.request.likely_mistakes(&policy).for_each(warn);
    let evaluator = functions.evaluator(&policy)?;
    let mut request = Request::new();
    match sent.read(&evaluator, &mut request) {
        Ok(()) => {}
        Err(why) if args.json => {
            let refused = json!({ "request": {}, "flow": "invalid", "cause": why.to_string(), "rules": [], "decision": null });
            return Ok(writeln!(out, "{refused}")?);
        }
        Err(why) => return Ok(writeln!(out, "invalid: {}", printable(&why.to_string()))?),
    }
    let explanation = evaluator.explain(&request);
    functions.require_answers()?;

    let usages = explanation.rules.iter().map(|_| None).collect();
    let mut output = ExplainOutput { policy: &policy, request, explanation, usages, verdict: None };
    if args.deployment.name.is_some() {
        output.ask(&LiveLimiter::connect(&args.deployment, &policy, &functions, Access::Read)?)?;
    }
    Ok(if args.json { writeln!(out, "{}", output.json()) } else { output.write(out) }?)
}

impl ExplainOutput<'_> {
    fn ask(&mut self, live: &LiveLimiter) -> Result<()> {
        let mut unseen = Vec::new();
        for (index, (rule, (_, finding))) in
            self.policy.rules().iter().zip(&self.explanation.rules).enumerate()
        {
            let Finding::Applies { .. } = finding else { continue };
            let usage = match live.store(rule) {
                Ok(_) => Ok(live.usage(rule, &self.request)?),
                Err(why) => Err(why),
            };
            if !rule.terms().shadow && (usage.is_err() || PermitNeeds::of(rule).outcomes) {
                unseen.push(rule.name().as_str());
            }
            self.usages[index] = Some(usage);
        }
        self.verdict = Some((live.peek(&self.request)?.map_err(Rejection::Denied), unseen));
        Ok(())
    }

    fn rules(&self) -> impl Iterator<Item = (&Rule, &Finding, &Option<Result<Usage>>)> {
        let findings = self.policy.rules().iter().zip(&self.explanation.rules);
        findings.zip(&self.usages).map(|((rule, (_, finding)), usage)| (rule, finding, usage))
    }

    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        if self.explanation.flow != Flow::Rules {
            return write!(out, "{}", self.explanation);
        }
        for (rule, finding, usage) in self.rules() {
            writeln!(out, "rule {} {finding}", rule.name())?;
            let Finding::Applies { key, .. } = finding else { continue };
            let label = key_label(rule, key, &self.request);
            let remarks = [
                (*key != KeyBytes::UNIT && label != key.to_string())
                    .then(|| format!("the key stands for {label}")),
                rule.terms().shadow.then(|| "a shadow rule: it reports, and denies nothing".to_owned()),
                rule.terms().ban.map(|ban| format!("going over a rate limit bans the key for {}", span(ban))),
            ];
            remarks.iter().flatten().try_for_each(|remark| writeln!(out, "  {remark}"))?;
            match usage {
                Some(Ok(usage)) => write_usage(usage, out)?,
                Some(Err(why)) => writeln!(out, "  usage unknown: {why}")?,
                None => {}
            }
        }
        if !self.rules().any(|(_, finding, _)| matches!(finding, Finding::Applies { .. })) {
            return writeln!(out, "no rule applies, so the request is admitted");
        }
        let Some((answer, unseen)) = &self.verdict else { return Ok(()) };
        let verdict =
            answer.as_ref().map_or_else(|refusal| format!("denied: {refusal}"), |_| "admitted".into());
        let proviso = format!(" (leaving out what Redis does not show of: {})", list(unseen));
        writeln!(out, "a request now would be {verdict}{}", if unseen.is_empty() { "" } else { &proviso })
    }

    fn json(&self) -> Value {
        let value = |name| Some((name, self.request.get(name)?.to_string()));
        let rule = |(rule, finding, usage): (&Rule, &Finding, &Option<Result<Usage>>)| match finding {
            Finding::DoesNotApply { because } => {
                json!({ "name": rule.name().as_str(), "applies": false, "because": because })
            }
            Finding::Applies { tier, limits, key, missing, invalid_cost, invalid_calendar, .. } => json!({
                "name": rule.name().as_str(),
                "applies": true,
                "tier": tier.map(|tier| tier.as_str()),
                "limits": limits.to_string(),
                "key": key_label(rule, key, &self.request),
                "missing": missing.map(|name| name.as_str()),
                "invalid_cost": invalid_cost.map(|name| name.as_str()),
                "invalid_calendar": invalid_calendar.map(|name| name.as_str()),
                "shadow": rule.terms().shadow,
                "usage": usage.iter().flatten().next().map(usage_json),
            }),
        };
        let decision = self.verdict.as_ref().map(|(answer, unseen)| {
            let mut decision = json!(DecisionLine::new(None, answer));
            decision["unseen"] = json!(unseen);
            decision
        });
        json!({
            "request": self.policy.attributes().filter_map(value).collect::<Value>(),
            "flow": match self.explanation.flow {
                Flow::Rules => "rules",
                Flow::Exempt => "exempt",
                Flow::Forbidden => "forbidden",
                Flow::Invalid => "invalid",
            },
            "cause": self.explanation.cause,
            "rules": self.rules().map(rule).collect::<Value>(),
            "decision": decision,
        })
    }
}
