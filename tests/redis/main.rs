//! `RedisStore` on real servers. TLS is tested in `throttlex-redis/tests`.

mod access;
mod calls;
mod cluster;
mod faults;
mod fleet;
mod format;
mod kit;
mod lifecycle;
mod reference;
mod sentinel;
