//! The statements at the top of a policy.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use throttlex_core::Name;

use super::block::{Block, BlockKind, statement_word};
use super::combinator::*;
use super::condition::{Notes, condition};
use super::literal::{no_literal, string};
use super::statements::{end, statements};
use super::test_block::{TEST_WORDS, steps};
use super::token::{among, blank, keyword, name, skip_spaces, spaced};
use super::{validate, warnings};
use crate::condition::Condition;
use crate::diagnostic::{Diagnostic, line_at};
use crate::error::Error;
use crate::fault::{Fault, Faults, quoted};
use crate::policy::{BUILT_IN_STORES, Gate, Need, Origin, Policy, Statements};
use crate::test_file::{PolicyTest, TestFile, TestStep};
use crate::{Map, Set};

pub(super) const FILE_WORDS: [&str; 6] = ["rule", "tier", "exempt", "deny", "store", "test"];
const MAX_RULES: usize = 10_000;

#[derive(Default)]
struct File<'a> {
    text: &'a str,
    statements: Statements,
    /// Where each rule, tier, store and test is named, by its keyword and name.
    declared: Map<(&'static str, &'a str), &'a str>,
    tests: Vec<PolicyTest>,
    tier_uses: Vec<&'a str>,
    notes: Notes<'a>,
    gate_offsets: Vec<usize>,
    /// Whether reading stopped early. A tier that seems undeclared may then be in the unread part.
    cut_short: bool,
}

pub(crate) fn policy(text: &str, path: Option<String>) -> Result<Policy, Error> {
    Ok(File::read(text, path.as_deref(), false)?.into_policy(path))
}

pub(crate) fn test_file(text: &str, path: Option<String>) -> Result<TestFile, Error> {
    let mut file = File::read(text, path.as_deref(), true)?;
    let tests = std::mem::take(&mut file.tests);
    let policy = file.has_policy().then(|| file.into_policy(path.clone()));
    Ok(TestFile { policy, tests, path, text: text.into() })
}

impl<'a> File<'a> {
    fn read(text: &'a str, path: Option<&str>, tests_suffice: bool) -> Result<Self, Error> {
        let (mut file, mut faults) = (File { text, ..File::default() }, Faults::default());
        let mut rest = text;
        loop {
            rest = statements(rest, &mut faults, |input, faults| file.statement(input, faults));
            let Some(after) = rest.strip_prefix('}') else { break };
            faults.push(Fault::new(&rest[..1], "this `}` closes no block"));
            rest = after;
        }
        file.link_tiers(&mut faults);
        if faults.len() == 0 && !file.has_policy() {
            if file.tests.is_empty() {
                let help = "add a rule, such as `rule api { per ip; limit 10/min }`";
                faults.push(Fault::new(&text[..0], "the policy has no statements").help(help));
            } else if !tests_suffice {
                let help = "`throttlex test` runs them against the policy beside the file";
                faults.push(Fault::new(&text[..0], "the file has only tests, and no policy").help(help));
            }
        }
        faults.into_result(path, text).map(|()| file)
    }

    fn has_policy(&self) -> bool {
        self.statements != Statements::default()
    }

    fn statement(&mut self, input: &'a str, faults: &mut Faults<'a>) -> Parsed<'a, ()> {
        let (rest, found) = name.required("`rule`, `tier`, `exempt`, `deny` or `store`").parse(input)?;
        let rest = skip_spaces(rest);
        match among(&FILE_WORDS, found) {
            Some("rule") => self.rule(rest, faults),
            Some("store") => self.store(rest, faults),
            Some("test") => self.test(rest, faults),
            Some("tier") => {
                let (rest, name) = self.declare("tier", rest, faults)?;
                let (rest, when) = self.when(rest)?;
                self.statements.tiers.push((Name::new(name), when.value));
                Ok((rest, ()))
            }
            Some(word) => {
                let (rest, when) = self.when(rest)?;
                let exempts = word == "exempt";
                if exempts {
                    validate::exemption(&when, faults);
                }
                self.gate_offsets.push(self.text.offset(input));
                let written = when.value;
                let when = if exempts { written.clone() } else { written.with_sent_forms(false) };
                self.statements.gates.push(Gate { exempts, written, when });
                Ok((rest, ()))
            }
            None => match statement_word(found) {
                Some(word) => Fault::new(found, format!("`{word}` belongs inside a block"))
                    .help("put it in `rule NAME { .. }`"),
                None if among(&TEST_WORDS, found).is_some() => {
                    Fault::new(found, format!("{} belongs in a test", quoted(found)))
                        .help("put it in `test \"NAME\" { .. }`")
                }
                None => Fault::unknown("statement", found, FILE_WORDS)
                    .or_help("a policy is made of `rule`, `tier`, `exempt`, `deny`, `store` and `test`"),
            }
            .stop(),
        }
    }

    fn when(&mut self, input: &'a str) -> Parsed<'a, Spanned<'a, Condition>> {
        let when = spaced(keyword("when")).required("`when` and a condition");
        delimited(when, condition(&mut self.notes).spanned(), end).parse(input)
    }

    fn rule(&mut self, input: &'a str, faults: &mut Faults<'a>) -> Parsed<'a, ()> {
        let (rest, name) = self.declare("rule", input, faults)?;
        if self.statements.rules.len() == MAX_RULES {
            faults.push(Fault::new(name, "the policy is above the bound of 10,000 rules"));
            self.cut_short = true;
            return Ok((&rest[rest.len()..], ()));
        }
        let (rest, block) = self.block(rest, BlockKind::Rule, faults)?;
        self.tier_uses.extend(block.tiers.iter().map(|(tier, _)| tier));
        warnings::dropped_limits(&block, &mut self.notes.warnings);
        warnings::nginx_spellings(&block, &mut self.notes.warnings);
        self.statements.rules.push(block.into_rule(name, faults));
        Ok((rest, ()))
    }

    fn store(&mut self, input: &'a str, faults: &mut Faults<'a>) -> Parsed<'a, ()> {
        let (rest, name) = self.declare("store", input, faults)?;
        self.notes.needs.push((Need::Store, name));
        let (rest, block) = self.block(rest, BlockKind::Store, faults)?;
        self.statements.stores.insert(Name::new(name).as_str(), block.store_settings(faults));
        Ok((rest, ()))
    }

    fn test(&mut self, input: &'a str, faults: &mut Faults<'a>) -> Parsed<'a, ()> {
        let (rest, Spanned { at, value: name }) =
            string.spanned().or_fail(|input| no_literal(input, "the test's name")).parse(input)?;
        self.note_declaration("test", at, faults);
        let before = faults.len();
        let (rest, steps) =
            self.braced(rest, faults, |file, inside, faults| steps(file.text, inside, faults))?;
        if faults.len() == before && !steps.iter().any(|step| matches!(step, TestStep::Expect(_))) {
            faults
                .push(Fault::new(at, "the test expects nothing").help("add a line such as `expect allowed`"));
        }
        self.tests.push(PolicyTest { name: name.into(), steps });
        Ok((rest, ()))
    }

    fn block(&mut self, input: &'a str, kind: BlockKind, faults: &mut Faults<'a>) -> Parsed<'a, Block<'a>> {
        let (rest, mut block) = self.braced(input, faults, |file, inside, faults| {
            Block::read(inside, kind, &mut file.notes, faults)
        })?;
        block.broken |= self.cut_short;
        Ok((rest, block))
    }

    /// What `read` makes of the text between `{` and `}`.
    fn braced<T>(
        &mut self,
        input: &'a str,
        faults: &mut Faults<'a>,
        read: impl FnOnce(&mut Self, &'a str, &mut Faults<'a>) -> (&'a str, T),
    ) -> Parsed<'a, T> {
        let (inside, opener) = preceded(blank, tag("{")).required("`{`").parse(input)?;
        let (rest, content) = read(self, inside, faults);
        if rest.is_empty() {
            faults.push(Fault::new(opener, "this block is never closed").help("end it with `}`"));
            self.cut_short = true;
        }
        Ok((rest.strip_prefix('}').unwrap_or(rest), content))
    }

    fn declare(
        &mut self,
        kind: &'static str,
        input: &'a str,
        faults: &mut Faults<'a>,
    ) -> Parsed<'a, &'a str> {
        let (rest, name) = name.required("a name").parse(input)?;
        self.note_declaration(kind, name, faults);
        Ok((rest, name))
    }

    fn note_declaration(&mut self, kind: &'static str, name: &'a str, faults: &mut Faults<'a>) {
        match self.declared.entry((kind, name)) {
            Entry::Vacant(vacant) => drop(vacant.insert(name)),
            Entry::Occupied(first) => faults.push_with(|| {
                let line = line_at(self.text, self.text.offset(first.get()));
                Fault::new(name, format!("the {kind} {} is declared twice", quoted(name)))
                    .help(format!("the first is on line {line}"))
            }),
        }
    }

    /// Finds each tier that a rule lists, and puts the rule's tiers in the order of their declarations.
    fn link_tiers(&mut self, faults: &mut Faults<'a>) {
        let tiers = &self.statements.tiers;
        for tier in self
            .tier_uses
            .iter()
            .filter(|tier| !self.cut_short && !self.declared.contains_key(&("tier", tier)))
        {
            faults.push_with(|| {
                Fault::unknown("tier", tier, tiers.iter().map(|(name, _)| name.as_str()))
                    .or_help(format!("declare it: {}", quoted(&format!("tier {tier} when .."))))
            });
        }
        let order: Map<Name, usize> = tiers.iter().map(|(name, _)| *name).zip(0..).collect();
        for rule in &mut self.statements.rules {
            rule.tiers.sort_by_key(|(name, _)| order.get(name).copied());
        }
    }

    fn into_policy(mut self, file: Option<String>) -> Policy {
        let text = self.text;
        let declarations = self.declared.iter().map(|((kind, _), name)| (*kind, *name));
        warnings::unused(&self.statements, declarations, &mut self.notes.warnings);
        let warnings = self.notes.warnings.into_diagnostics(file.as_deref(), text);
        let mut seen = Set::default();
        let needs = (self.notes.needs.into_iter())
            .filter(|(need, name)| {
                seen.insert((*need, *name)) && !(*need == Need::Store && BUILT_IN_STORES.contains(name))
            })
            .map(|(need, name)| (need, text.offset(name)..text.offset(name) + name.len()));
        let origin = Origin {
            file,
            text: text.into(),
            needs: needs.collect(),
            gate_offsets: self.gate_offsets,
            warnings: warnings.into_iter().map(Diagnostic::into_warning).collect(),
        };
        Policy(Arc::new((self.statements, origin)))
    }
}
