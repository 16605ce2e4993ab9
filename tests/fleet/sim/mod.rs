//! A deterministic fleet: real limiters, one store and the network between them, on virtual time.

mod load;
mod wire;
mod world;

pub use load::Load;
pub use wire::{Fate, Kind, Wire};
pub use world::{Skew, World, ms};
