//! The controller of adaptive limits, as a pure state machine.
