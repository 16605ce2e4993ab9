//! The adapter benchmark.

fn main() {}
