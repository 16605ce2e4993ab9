//! The leases benchmark.

fn main() {}
