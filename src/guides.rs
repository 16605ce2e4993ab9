//! The README and the pages under `docs/`, so that their Rust blocks run as doctests.

#[doc = include_str!("../README.md")]
mod readme {}
