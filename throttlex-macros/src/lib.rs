//! The #[throttle] attribute of ThrottleX.
