//! The redis benchmark.

fn main() {}
