//! Local-first limits: slices of a shared limit that this process spends by itself.
//!
//! No request ever waits for a slice. One that finds none in hand goes to the store as it would with no
//! lease, and a busy key's next slice is fetched in the background before the last runs out.

mod account;
mod demand;
mod leases;
mod slice;
mod supply;
mod table;
mod tap;

pub(crate) use leases::Leases;
