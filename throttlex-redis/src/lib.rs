//! The Redis store of ThrottleX.
