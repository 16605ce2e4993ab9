//! A checked policy.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use throttlex_core::Name;

use crate::condition::{Condition, Operand, Predicate};
use crate::diagnostic::{Diagnostic, line_at};
use crate::environment::Environment;
use crate::error::Error;
use crate::eval::Evaluator;
use crate::parse::{self, MAX_TEXT};
use crate::rule::{Rule, StoreSettings};

/// The stores that every program has.
pub(crate) const BUILT_IN_STORES: [&str; 2] = ["default", "local"];

/// Rules that say which limits apply to which requests, as written in a `.throttle` file.
///
/// A policy has passed every check that needs no knowledge of the program. Clones share it. `Display` prints
/// text that parses to an equal policy, without comments and tests; equality ignores layout and spelling. With the
/// feature `serde` it is read and written as text.
#[derive(Clone)]
pub struct Policy(pub(crate) Arc<(Statements, Origin)>);

/// What a policy means.
#[derive(Default, PartialEq, Eq)]
pub(crate) struct Statements {
    pub(crate) gates: Vec<Gate>,
    pub(crate) tiers: Vec<(Name, Condition)>,
    pub(crate) rules: Vec<Rule>,
    pub(crate) stores: BTreeMap<&'static str, StoreSettings>,
}

/// An `exempt` or `deny` line.
#[derive(PartialEq, Eq)]
pub(crate) struct Gate {
    pub(crate) exempts: bool,
    pub(crate) written: Condition,
    /// What is evaluated: for a `deny` line, `written` [with the sent forms](Condition::with_sent_forms).
    pub(crate) when: Condition,
}

/// Where a policy came from, for messages.
pub(crate) struct Origin {
    pub(crate) file: Option<String>,
    pub(crate) text: Box<str>,
    /// The first use of each name that the program must supply.
    pub(crate) needs: Vec<(Need, Range<usize>)>,
    pub(crate) gate_offsets: Vec<usize>,
    pub(crate) warnings: Vec<Diagnostic>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Need {
    Attribute,
    /// Its span has the arguments too.
    Algorithm,
    Function,
    Store,
}

impl Policy {
    /// Reads a UTF-8 file of up to 4 MiB. Messages about it, now and when it is compiled, show its path.
    ///
    /// # Errors
    ///
    /// If the file cannot be read, or with every independent mistake in it.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        parse::policy(&read_text(path)?, Some(path.display().to_string()))
    }

    /// Prepares the policy for evaluation in a program.
    ///
    /// # Errors
    ///
    /// At the first use of each store, function, algorithm or, if attributes are declared, attribute that
    /// `environment` does not have, and at each argument that an algorithm refuses.
    pub fn compile(&self, environment: &Environment) -> Result<Evaluator, Error> {
        environment.supplies(self.origin())?;
        Ok(Evaluator::new(self, environment))
    }

    /// The rules in written order.
    #[inline]
    pub fn rules(&self) -> &[Rule] {
        &self.statements().rules
    }

    /// The `exempt` and `deny` lines as text, in the order in which they are tried.
    pub fn gates(&self) -> impl ExactSizeIterator<Item = impl fmt::Display> {
        self.statements().gates.iter()
    }

    /// What the block for the store `name` says: nothing, if there is none.
    pub fn store_settings(&self, name: &str) -> StoreSettings {
        self.statements().stores.get(name).copied().unwrap_or_default()
    }

    /// The attributes that it reads, named costs included: each once, in order of first use.
    pub fn attributes(&self) -> impl Iterator<Item = &str> + Clone {
        self.needs(Need::Attribute)
    }

    /// The attributes that it compares with `<`, `<=`, `>` or `>=`, and so takes for numbers. Some may repeat.
    pub fn compared_attributes(&self) -> Vec<&str> {
        let Statements { gates, tiers, rules, .. } = self.statements();
        let conditions = (gates.iter().map(|gate| &gate.when))
            .chain(tiers.iter().map(|(_, when)| when))
            .chain(rules.iter().filter_map(|rule| rule.when.as_ref()));
        let mut names = Vec::new();
        for condition in conditions {
            condition.for_each(&mut |test| {
                if let (Operand::Attribute(name), Predicate::Compares(..)) = (&test.operand, &test.predicate)
                {
                    names.push(name.as_str());
                }
            });
        }
        names
    }

    /// The functions that the program must register: each once, in order of first use.
    pub fn functions(&self) -> impl Iterator<Item = &str> + Clone {
        self.needs(Need::Function)
    }

    /// The plug-in algorithms that the program must register: each once, in order of first use.
    pub fn algorithms(&self) -> impl Iterator<Item = &str> + Clone {
        let names = self.needs(Need::Algorithm).filter_map(|call| call.split('(').next()).map(str::trim_end);
        let mut seen = crate::Set::default();
        names.filter(move |name| seen.insert(*name))
    }

    /// The stores that the program must register, which `default` and `local` are not among.
    pub fn stores(&self) -> impl Iterator<Item = &str> + Clone {
        self.needs(Need::Store)
    }

    /// The first 50 things that are valid but look unintended, such as a tier that drops a daily quota.
    pub fn warnings(&self) -> &[Diagnostic] {
        &self.origin().warnings
    }

    #[inline]
    pub(crate) fn statements(&self) -> &Statements {
        &self.0.0
    }

    pub(crate) fn origin(&self) -> &Origin {
        &self.0.1
    }

    fn needs(&self, wanted: Need) -> impl Iterator<Item = &str> + Clone {
        let Origin { needs, text, .. } = self.origin();
        needs.iter().filter(move |(need, _)| *need == wanted).map(|(_, span)| &text[span.clone()])
    }
}

/// The text of a UTF-8 file of up to 4 MiB.
pub(crate) fn read_text(path: &Path) -> Result<String, Error> {
    let (file, mut bytes) = (path.display().to_string(), Vec::new());
    File::open(path)
        .and_then(|opened| opened.take(MAX_TEXT as u64 + 1).read_to_end(&mut bytes))
        .map_err(|cause| Error::new(format!("cannot read {file}: {cause}")))?;
    parse::check_length(bytes.len(), &file)?;
    String::from_utf8(bytes).map_err(|cause| {
        let valid = String::from_utf8_lossy(&cause.as_bytes()[..cause.utf8_error().valid_up_to()]);
        let message = format!("line {} of {file} is not UTF-8 text", line_at(&valid, valid.len()));
        Error::of(vec![Diagnostic::new(&message, Some("save the file as UTF-8"))])
    })
}

impl FromStr for Policy {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        parse::check_length(text.len(), "the policy")?;
        parse::policy(text, None)
    }
}

impl PartialEq for Policy {
    fn eq(&self, other: &Self) -> bool {
        self.statements() == other.statements()
    }
}

impl Eq for Policy {}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Statements { gates, tiers, rules, stores } = self.statements();
        let mut started = false;
        let mut paragraph = |f: &mut fmt::Formatter<'_>| {
            if std::mem::replace(&mut started, true) { writeln!(f) } else { Ok(()) }
        };
        if !gates.is_empty() {
            paragraph(f)?;
            gates.iter().try_for_each(|gate| writeln!(f, "{gate}"))?;
        }
        if !tiers.is_empty() {
            paragraph(f)?;
            tiers.iter().try_for_each(|(name, when)| writeln!(f, "tier {name} when {when}"))?;
        }
        for rule in rules {
            paragraph(f)?;
            writeln!(f, "{rule}")?;
        }
        for (name, settings) in stores {
            paragraph(f)?;
            settings.write(f, name)?;
            writeln!(f)?;
        }
        Ok(())
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Policy({self})")
    }
}

impl fmt::Display for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} when {}", if self.exempts { "exempt" } else { "deny" }, self.written)
    }
}
