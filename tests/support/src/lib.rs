//! Real servers on loopback for ThrottleX's tests and benchmarks.
