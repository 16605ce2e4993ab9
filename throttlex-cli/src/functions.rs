//! Tables that stand in for the functions which a program registers.

use std::collections::HashMap;
use std::fs::File;
use std::io::BufReader;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, anyhow, bail, ensure};
use throttlex::policy::{Environment, Evaluator};
use throttlex::{Policy, PolicyLimiter, PolicyLimiterBuilder, Value};

use crate::traffic::{Lines, Row, SEPARATORS};
use crate::wording::{NOT_UTF_8, excerpt, list};

/// Results by arguments. An empty result is a missing attribute.
type ResultTable = HashMap<Vec<String>, String>;

#[derive(Default)]
pub struct Functions {
    tables: HashMap<String, Arc<ResultTable>>,
    unanswered: Arc<OnceLock<String>>,
}

impl Functions {
    /// Reads a file for each function's name.
    pub fn load(files: &[(String, String)]) -> Result<Self> {
        let mut functions = Self::default();
        for (name, file) in files {
            functions.read(name, file).with_context(|| format!("cannot read the table {file}"))?;
        }
        Ok(functions)
    }

    pub fn define(&mut self, name: &str, arguments: Vec<String>, result: &str) -> Result<()> {
        let arguments: Vec<_> = arguments.into_iter().map(canonical).collect();
        let table = Arc::make_mut(self.tables.entry(name.to_owned()).or_default());
        let conflicts = table.get(&arguments).is_some_and(|earlier| earlier != result);
        ensure!(!conflicts, "{} has two results", spelled(name, &arguments));
        table.insert(arguments, result.to_owned());
        Ok(())
    }

    /// The same tables, with no call yet unanswered.
    pub fn fork(&self) -> Self {
        Self { tables: self.tables.clone(), ..Self::default() }
    }

    /// Fails unless each function that the policy calls has a table. `caller` is what messages call the policy.
    pub fn require_tables(&self, policy: &Policy, caller: &str) -> Result<()> {
        match policy.functions().find(|function| !self.tables.contains_key(*function)) {
            Some(function) => bail!(
                "{caller} calls the program's function `{function}`: give its results with --function {function}=FILE"
            ),
            None => Ok(()),
        }
    }

    pub fn caveat(&self) -> Option<String> {
        self.unanswered().map(|call| format!("calls that no table has a row for give nothing, first {call}"))
    }

    /// The first call that no table had a row for. It gave a missing attribute.
    pub fn unanswered(&self) -> Option<&str> {
        self.unanswered.get().map(String::as_str)
    }

    /// Fails if a call went unanswered, as whatever was worked out from it may be wrong.
    pub fn require_answers(&self) -> Result<()> {
        match self.unanswered() {
            Some(call) => bail!(
                "only the program knows {call}: give its result as '{call}=VALUE', or in a table with --function"
            ),
            None => Ok(()),
        }
    }

    pub fn evaluator(&self, policy: &Policy) -> Result<Evaluator> {
        if let Some(name) = policy.algorithms().next() {
            anyhow::bail!("this command cannot run the algorithm `{name}`, which only the program has");
        }
        Ok(policy.compile(&self.environment(policy))?)
    }

    /// Has every function, algorithm and store that the policy names.
    pub fn environment(&self, policy: &Policy) -> Environment {
        let mut environment = Environment::default();
        self.names(policy).for_each(|name| environment.add_function(name, self.function(name)));
        policy.algorithms().for_each(|name| environment.algorithms_mut().assume(name));
        policy.stores().for_each(|name| environment.add_store(name));
        environment
    }

    /// A limiter that has its functions, and sends no heartbeat that a fleet would count as one more process.
    pub fn limiter(&self, policy: &Policy) -> PolicyLimiterBuilder {
        let builder = PolicyLimiter::builder(policy.clone()).nodes(1);
        self.names(policy).fold(builder, |builder, name| builder.function(name, self.function(name)))
    }

    /// A table for a built-in function replaces that, as a program's function does.
    fn names<'a>(&'a self, policy: &'a Policy) -> impl Iterator<Item = &'a str> {
        policy.functions().chain(self.tables.keys().map(String::as_str))
    }

    fn function(&self, name: &str) -> impl Fn(&[Value<'_>]) -> Option<String> + Send + Sync + use<> {
        let table = self.tables.get(name).cloned().unwrap_or_default();
        let (name, unanswered) = (name.to_owned(), self.unanswered.clone());
        move |arguments| {
            let arguments: Vec<_> = arguments.iter().map(|value| canonical(value.to_string())).collect();
            let result = table.get(&arguments);
            if result.is_none() {
                unanswered.get_or_init(|| spelled(&name, &arguments));
            }
            result.filter(|result| !result.is_empty()).cloned()
        }
    }

    fn read(&mut self, name: &str, file: &str) -> Result<()> {
        let rows = rows(file)?;
        // Spreadsheets can end every row with empty cells, which are not results.
        let filled = rows.iter().filter_map(|(_, cells)| cells.iter().rposition(|cell| !cell.is_empty()));
        let width = filled.max().context("it has no rows")?.max(1) + 1;
        for (line, mut arguments) in rows {
            arguments.truncate(width);
            let result = arguments.pop().unwrap_or_default();
            self.define(name, arguments, &result).with_context(|| format!("line {line}"))?;
        }
        Ok(())
    }
}

/// The rows of a file that are not blank, each with the number of its line.
fn rows(file: &str) -> Result<Vec<(u64, Vec<String>)>> {
    let (mut lines, mut row) = (Lines::new(BufReader::new(File::open(file)?)), Row::default());
    let (mut separator, mut rows) = (None, Vec::new());
    while let Some(line) = lines.next_filled()? {
        let separator = *separator.get_or_insert_with(|| separator_of(&line.text));
        let at = || format!("line {}", line.number);
        row.read(&line, &mut lines, separator, None)?.map_err(|cause| anyhow!(cause)).with_context(at)?;
        if !row.is_blank() {
            let cells: Result<Vec<_>, _> = row.cells().map(|cell| String::from_utf8(cell.into())).collect();
            rows.push((line.number, cells.map_err(|_| anyhow!("{} {NOT_UTF_8}", at()))?));
        }
    }
    Ok(rows)
}

/// The first of the separators that `line` has outside quotes, or else a comma.
fn separator_of(line: &[u8]) -> u8 {
    let has =
        |separator: &u8| line.split(|byte| *byte == b'"').step_by(2).any(|bare| bare.contains(separator));
    SEPARATORS.into_iter().find(has).unwrap_or(b',')
}

/// An address in its one spelling, which is how the HTTP gate gives it, and any other text as it is.
fn canonical(argument: String) -> String {
    match argument.contains(':').then(|| argument.parse::<IpAddr>()) {
        Some(Ok(address)) => address.to_canonical().to_string(),
        _ => argument,
    }
}

fn spelled(name: &str, arguments: &[String]) -> String {
    let shown = arguments.iter().map(|argument| excerpt(argument));
    format!("{name}({})", if arguments.is_empty() { String::new() } else { list(shown) })
}
