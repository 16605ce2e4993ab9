//! Ports that stay ours while their server is down.

use std::hash::{BuildHasher, RandomState};
use std::net::{Ipv4Addr, TcpListener, UdpSocket};

/// A free TCP port of 127.0.0.1 that no other test takes while this value lives.
#[derive(Debug)]
pub struct Port {
    number: u16,
    /// Tests in every process respect the UDP port of the same number as a lock.
    _lock: UdpSocket,
}

impl Port {
    /// Reserves a port. It and its cluster bus port, 10,000 higher, lie below the ports that the system
    /// gives to outgoing connections.
    pub fn free() -> Self {
        let random = RandomState::new();
        let reserve = |number: u16| {
            let _lock = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            let is_free = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
            (is_free(number) && is_free(number + 10_000)).then_some(Self { number, _lock })
        };
        let mut numbers = (0..1_000).map(|attempt| 12_000 + (random.hash_one(attempt) % 10_000) as u16);
        numbers.find_map(reserve).expect("no port is free")
    }

    /// The port's number.
    pub fn number(&self) -> u16 {
        self.number
    }

    /// `redis://127.0.0.1:PORT`.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.number)
    }
}
