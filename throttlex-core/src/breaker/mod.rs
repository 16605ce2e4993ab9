//! The circuit breaker, as a pure state machine.
