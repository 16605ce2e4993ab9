//! Catches an argument's name in quotes, which as a key would put all callers on one limit.

use syn::ext::IdentExt;
use syn::visit_mut::{self, VisitMut};
use syn::{Error, Expr, Ident, Lit, PatIdent, Result, Signature};

use crate::form::literal;
use crate::options::{Options, bare};

/// The names that a function's arguments bind, inside patterns too.
pub(crate) struct Arguments(Vec<Ident>);

impl Arguments {
    pub(crate) fn of(signature: &mut Signature) -> Self {
        let mut arguments = Self(Vec::new());
        arguments.visit_signature_mut(signature);
        arguments
    }

    /// Refuses a key or a cost that is nothing but the names of arguments in quotes.
    pub(crate) fn check_unquoted(&self, options: &Options) -> Result<()> {
        let refuse = |value: &Expr, before: &str, after: &str| match self.meant(value) {
            Some(meant) => {
                let cause = "a name in quotes is the same text in every call, not the argument";
                Err(Error::new_spanned(value, format!("{cause}\nhelp: write `{before} = {meant}{after}`")))
            }
            None => Ok(()),
        };
        for given in options.key.iter().chain(&options.cost) {
            refuse(&given.value, &given.word.to_string(), "")?;
        }
        let mut costs = options.costs.iter().flat_map(|costs| &costs.value);
        costs.try_for_each(|cost| refuse(&cost.value, &format!("cost({}", cost.name), ")"))
    }

    /// `value` without its quotes, if all of it names arguments. In `("user", user)` the text is a label.
    fn meant(&self, value: &Expr) -> Option<String> {
        if let Expr::Tuple(tuple) = bare(value) {
            let parts = tuple.elems.iter().map(|part| self.meant(part)).collect::<Option<Vec<_>>>()?;
            return (!parts.is_empty()).then(|| format!("({})", parts.join(", ")));
        }
        let Lit::Str(text) = literal(value)? else { return None };
        self.0.iter().find(|name| name.unraw() == text.value()).map(Ident::to_string)
    }
}

impl VisitMut for Arguments {
    fn visit_pat_ident_mut(&mut self, pattern: &mut PatIdent) {
        self.0.push(pattern.ident.clone());
        visit_mut::visit_pat_ident_mut(self, pattern);
    }
}
