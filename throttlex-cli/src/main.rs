//! The `throttlex` command.

fn main() {}
