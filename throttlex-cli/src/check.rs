//! `throttlex check`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use throttlex::Policy;

use crate::console;
use crate::wording::{counted, list, path};

/// Goes through every file, and fails if any is bad. Warnings fail nothing.
pub fn run(files: &[PathBuf], out: &mut impl Write) -> io::Result<ExitCode> {
    let mut code = ExitCode::SUCCESS;
    for file in files {
        match Policy::from_file(file) {
            Ok(policy) => {
                policy.warnings().iter().for_each(|warning| console::tell(&format!("{warning}\n\n")));
                summarize(file, &policy, out)?;
                out.flush()?;
            }
            Err(error) => {
                console::error(format_args!("{error}\n\n"));
                code = ExitCode::FAILURE;
            }
        }
    }
    Ok(code)
}

fn summarize(file: &Path, policy: &Policy, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "{}: ok, {}", path(file), counted(policy.rules().len() as u64, "rule"))?;
    policy.gates().try_for_each(|gate| writeln!(out, "  {gate}"))?;
    for rule in policy.rules() {
        let store = rule.store().map(|store| format!("; store {store}")).unwrap_or_default();
        writeln!(out, "  rule {}: {}{store}", rule.name(), rule.terms())?;
        rule.condition().iter().try_for_each(|when| writeln!(out, "    when {when}"))?;
        rule.per().iter().try_for_each(|per| writeln!(out, "    per {per}"))?;
        rule.tiers().try_for_each(|(tier, limits)| writeln!(out, "    tier {tier}: {limits}"))?;
    }
    writeln!(out, "  the program must supply")?;
    writeln!(out, "    attributes: {}", list(policy.attributes()))?;
    writeln!(out, "    functions: {}", list(policy.functions()))?;
    writeln!(out, "    stores: {}", list(policy.stores()))
}
