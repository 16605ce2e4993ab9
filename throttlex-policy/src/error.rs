//! The error for bad configuration.

use std::fmt;

use throttlex_core::BreakerError;

use crate::diagnostic::Diagnostic;

/// A mistake in a limit, a policy or the way a limiter is put together. A check never returns one.
///
/// `Display` and `Debug` both show every mistake with its text underlined, so returning one from `main`
/// reads well. As with any error, the text starts with the message: the caller adds `error: `.
#[derive(Clone, PartialEq, Eq)]
pub struct Error {
    diagnostics: Vec<Diagnostic>,
}

impl Error {
    /// An error that has no place in any text.
    pub fn new(message: impl Into<String>) -> Self {
        Self::of(vec![Diagnostic::new(&message.into(), None)])
    }

    /// The mistakes in the order of the text: at least one, and at most 50.
    pub fn diagnostics(&self) -> &[Diagnostic] {
        &self.diagnostics
    }

    pub(crate) fn of(diagnostics: Vec<Diagnostic>) -> Self {
        Self { diagnostics }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.diagnostics.iter().enumerate().try_for_each(|(index, diagnostic)| match index {
            0 => f.write_str(&diagnostic.render(false)),
            _ => write!(f, "\n\n{diagnostic}"),
        })
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

impl From<BreakerError> for Error {
    fn from(error: BreakerError) -> Self {
        Self::new(error.to_string())
    }
}
