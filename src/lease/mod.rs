//! Local-first limits: slices of a shared limit that this process spends by itself.
//!
//! No request ever waits for a slice. One that finds none in hand goes to the store as it would with no
//! lease, and a busy key's next slice is fetched in the background before the last runs out.
//!
//! [`Leases`] has a table with an account for each key. The account is the pure state machine: it holds the
//! key's slices and a line for each limit. `supply` makes its calls to the store, and a tap is its short path.

mod account;
mod demand;
mod leases;
mod line;
mod slice;
mod supply;
mod table;
mod tap;

pub(crate) use leases::Leases;
