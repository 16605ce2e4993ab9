//! The policy benchmark.

fn main() {}
