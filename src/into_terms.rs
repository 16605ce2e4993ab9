//! The ways to say what a limiter enforces.

use throttlex_core::Limit;
use throttlex_policy::{Error, Limits, Terms};

/// What a [`Limiter`](crate::Limiter) can be made of: text such as `"100/min; ban 1h"`, a [`Limit`], an
/// array or `Vec` of them, [`Limits`] or [`Terms`].
pub trait IntoTerms {
    /// Parses and checks it.
    ///
    /// # Errors
    ///
    /// If it is not valid. The error names the cause.
    fn into_terms(self) -> Result<Terms, Error>;
}

macro_rules! into_terms {
    ($([$($generics:tt)*] $source:ty: |$this:ident| $terms:expr;)*) => {$(
        impl<$($generics)*> IntoTerms for $source {
            fn into_terms(self) -> Result<Terms, Error> {
                let $this = self;
                $terms
            }
        }
    )*};
}
into_terms! {
    [] &str: |text| text.parse();
    [] String: |text| text.parse();
    [] &String: |text| text.parse();
    [] Terms: |terms| Ok(terms);
    [] Limits: |limits| Ok(limits.into());
    [] &Limits: |limits| Ok(limits.clone().into());
    [] Limit: |limit| [limit].into_terms();
    [] Vec<Limit>: |limits| Ok(Limits::new(limits)?.into());
    [const N: usize] [Limit; N]: |limits| Ok(Limits::new(limits)?.into());
}
