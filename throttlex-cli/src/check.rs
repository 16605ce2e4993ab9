//! `throttlex check`.

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use serde_json::{Value, json};
use throttlex::policy::{Diagnostic, Rule};
use throttlex::{Error, Limits, Name, Policy};

use crate::args::Check;
use crate::console;
use crate::functions::Functions;
use crate::wording::{counted, list, path};

/// What has been found in one file.
struct CheckResult {
    /// `None` if the text is no policy.
    policy: Option<Policy>,
    error: Option<Error>,
    passes: bool,
}

/// Goes through every file, and fails if any does.
pub fn run(args: &Check, out: &mut impl Write) -> io::Result<ExitCode> {
    let mut code = ExitCode::SUCCESS;
    for file in &args.files {
        let result = CheckResult::of(file, args);
        if args.json {
            writeln!(out, "{}", console::without_passwords(&result.json(file).to_string()))?;
        } else {
            result.write(file, out)?;
        }
        out.flush()?;
        if !result.passes {
            code = ExitCode::FAILURE;
        }
    }
    Ok(code)
}

impl CheckResult {
    fn of(file: &Path, args: &Check) -> Self {
        let policy = match Policy::from_file(file) {
            Ok(policy) => policy,
            Err(error) => return Self { policy: None, error: Some(error), passes: false },
        };
        let mut environment = Functions::default().environment(&policy);
        if args.http || !args.attributes.is_empty() {
            // The HTTP gate's own attributes always count as declared.
            environment.declare_attributes(args.attributes.iter().map(|name| name.trim()));
        }
        let error = policy.compile(&environment).err();
        let passes = error.is_none() && (!args.deny_warnings || policy.warnings().is_empty());
        Self { policy: Some(policy), error, passes }
    }

    fn warnings(&self) -> &[Diagnostic] {
        self.policy.as_ref().map_or(&[], Policy::warnings)
    }

    fn write(&self, file: &Path, out: &mut impl Write) -> io::Result<()> {
        self.warnings().iter().for_each(|warning| console::tell(&format!("{warning}\n\n")));
        match (&self.error, &self.policy) {
            (Some(error), _) => console::error(format_args!("{error}\n\n")),
            (None, Some(policy)) if self.passes => return summarize(file, policy, out),
            _ => {
                let warnings = counted(self.warnings().len() as u64, "warning");
                console::error(format_args!(
                    "{} has {warnings}, and --deny-warnings allows none\n\n",
                    path(file)
                ));
            }
        }
        Ok(())
    }

    fn json(&self, file: &Path) -> Value {
        let diagnostics = |all: &[Diagnostic]| -> Value {
            let one = |it: &Diagnostic| json!({ "message": it.message(), "help": it.help(), "line": it.line(), "column": it.column() });
            all.iter().map(one).collect()
        };
        let names = |of: fn(&Policy) -> Vec<String>| self.policy.as_ref().map(of);
        json!({
            "file": file.to_string_lossy(),
            "ok": self.passes,
            "errors": diagnostics(self.error.as_ref().map_or(&[], Error::diagnostics)),
            "warnings": diagnostics(self.warnings()),
            "gates": names(|policy| policy.gates().map(|gate| gate.to_string()).collect()),
            "rules": self.policy.as_ref().map(|policy| policy.rules().iter().map(rule_json).collect::<Value>()),
            "attributes": names(|policy| policy.attributes().map(String::from).collect()),
            "functions": names(|policy| policy.functions().map(String::from).collect()),
            "algorithms": names(|policy| policy.algorithms().map(String::from).collect()),
            "stores": names(|policy| policy.stores().map(String::from).collect()),
        })
    }
}

fn rule_json(rule: &Rule) -> Value {
    let tier =
        |(name, limits): (Name, &Limits)| json!({ "name": name.as_str(), "limits": limits.to_string() });
    json!({
        "name": rule.name().as_str(),
        "when": rule.condition().map(|when| when.to_string()),
        "per": rule.per().map(|per| per.to_string()),
        "count_when": rule.count_condition().map(|when| when.to_string()),
        "limits": rule.terms().limits.to_string(),
        "terms": rule.terms().to_string(),
        "tiers": rule.tiers().map(tier).collect::<Value>(),
        "store": rule.store(),
    })
}

fn summarize(file: &Path, policy: &Policy, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "{}: ok, {}", path(file), counted(policy.rules().len() as u64, "rule"))?;
    policy.gates().try_for_each(|gate| writeln!(out, "  {gate}"))?;
    for rule in policy.rules() {
        let store = rule.store().map(|store| format!("; store {store}")).unwrap_or_default();
        writeln!(out, "  rule {}: {}{store}", rule.name(), rule.terms())?;
        rule.condition().iter().try_for_each(|when| writeln!(out, "    when {when}"))?;
        rule.per().iter().try_for_each(|per| writeln!(out, "    per {per}"))?;
        rule.count_condition().iter().try_for_each(|when| writeln!(out, "    count when {when}"))?;
        rule.tiers().try_for_each(|(tier, limits)| writeln!(out, "    tier {tier}: {limits}"))?;
    }
    writeln!(out, "  the program must supply")?;
    writeln!(out, "    attributes: {}", list(policy.attributes()))?;
    writeln!(out, "    functions: {}", list(policy.functions()))?;
    if policy.algorithms().next().is_some() {
        writeln!(out, "    algorithms: {}", list(policy.algorithms()))?;
    }
    writeln!(out, "    stores: {}", list(policy.stores()))
}
