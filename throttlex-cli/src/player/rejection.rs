//! Why a server would not serve a request.

use std::fmt;

use throttlex::http::Unreadable;
use throttlex::{Denied, Reason};

use crate::wording::span;

pub enum Rejection {
    Denied(Denied),
    /// The HTTP gate has refused it before any limit was asked.
    Unreadable(Unreadable),
}

impl Rejection {
    pub fn denied(&self) -> Option<&Denied> {
        if let Self::Denied(denied) = self { Some(denied) } else { None }
    }

    pub fn reason(&self) -> Reason {
        self.denied().map_or(Reason::Invalid, Denied::reason)
    }

    pub fn rule(&self) -> Option<&'static str> {
        self.denied()?.rule()
    }
}

/// Such as `limited (rule api: 2/min sliding); retry after 58s`.
impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let denied = match self {
            Self::Denied(denied) => denied,
            Self::Unreadable(why) => return write!(f, "invalid ({why})"),
        };
        let exceeded = denied.limits().iter().find(|limit| limit.is_deciding() && limit.exceeded());
        let limit = exceeded.map(|status| format!(": {}", status.limit())).unwrap_or_default();
        write!(f, "{}", denied.reason())?;
        denied.rule().iter().try_for_each(|rule| write!(f, " (rule {rule}{limit})"))?;
        denied.retry_after().iter().try_for_each(|wait| write!(f, "; retry after {}", span(*wait)))
    }
}
