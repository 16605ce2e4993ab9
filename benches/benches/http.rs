//! The http benchmark.

fn main() {}
