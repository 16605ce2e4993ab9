//! Statics that a forked child does not share with its parent.

use std::sync::OnceLock;

/// A value that each process makes for itself.
///
/// A child of `fork` has its parent's memory but none of its other threads, so the parent's value may wait
/// for a thread that does not exist, or hold a lock that nobody will release. The child never touches it.
#[doc(hidden)]
pub struct PerProcess<T> {
    /// The first value that was made, and the id of the process that made it.
    first: OnceLock<(u32, T)>,
    descendants: OnceLock<Box<Self>>,
}

impl<T: Default> PerProcess<T> {
    #[allow(clippy::new_without_default, reason = "it is for statics")]
    pub const fn new() -> Self {
        Self { first: OnceLock::new(), descendants: OnceLock::new() }
    }

    /// This process's value. Finding it takes a system call.
    pub fn get(&self) -> &T {
        let process = std::process::id();
        match self.first.get_or_init(|| (process, T::default())) {
            (owner, value) if *owner == process => value,
            _ => self.descendants.get_or_init(|| Box::new(Self::new())).get(),
        }
    }
}
