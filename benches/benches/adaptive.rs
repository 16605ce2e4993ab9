//! The adaptive benchmark.

fn main() {}
