//! The README and the pages under `docs/`, so that their Rust blocks run as doctests.

#![cfg(doctest)]

#[doc = include_str!("../README.md")]
mod readme {}

#[doc = include_str!("../docs/policy-language.md")]
mod policy_language {}

#[doc = include_str!("../docs/custom-stores.md")]
mod custom_stores {}

#[doc = include_str!("../docs/custom-algorithms.md")]
mod custom_algorithms {}

#[doc = include_str!("../docs/guide.md")]
mod guide {}

#[doc = include_str!("../docs/waiting.md")]
mod waiting {}

#[doc = include_str!("../docs/testing.md")]
mod testing {}

#[doc = include_str!("../docs/sqlite.md")]
mod sqlite {}

#[doc = include_str!("../docs/macro.md")]
mod macro_page {}

#[doc = include_str!("../docs/redis.md")]
mod redis {}

#[doc = include_str!("../docs/http.md")]
mod http {}

#[doc = include_str!("../docs/observability.md")]
mod observability {}

#[doc = include_str!("../docs/quotas.md")]
mod quotas {}

#[doc = include_str!("../docs/failure.md")]
mod failure {}

#[doc = include_str!("../docs/leases.md")]
mod leases {}

#[doc = include_str!("../docs/adaptive.md")]
mod adaptive {}

#[doc = include_str!("../docs/clients.md")]
mod clients {}
