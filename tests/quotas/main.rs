//! Quotas to bill by, on every store: calendars, usage, listing, partial grants, thresholds and overrides.

mod calendars;
mod fleet;
mod grants;
#[path = "../stores/map.rs"]
mod map;
mod overrides;
mod stores;
mod thresholds;
mod usage;
