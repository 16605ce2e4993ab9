//! A primary and a replica under Redis Sentinel.

use crate::{Redis, wait_until};

/// A primary, its replica, and one sentinel that watches them as the service `main`.
#[derive(Debug)]
pub struct Sentinel {
    /// The server that starts as the primary.
    pub primary: Redis,
    /// The server that starts as its replica.
    pub replica: Redis,
    /// The sentinel.
    pub sentinel: Redis,
}

impl Sentinel {
    /// Starts all three, and waits until a failover is possible.
    pub fn start() -> Self {
        let primary = Redis::with("repl-diskless-sync-delay 0");
        let replica = Redis::with(&format!("replicaof 127.0.0.1 {}", primary.port()));
        wait_until("the replica is in step", || {
            replica.info::<String>("master_link_status").is_some_and(|status| status == "up")
        });
        let config = format!(
            "sentinel monitor main 127.0.0.1 {} 1\n\
             sentinel down-after-milliseconds main 3000\n\
             sentinel failover-timeout main 5000",
            primary.port()
        );
        let sentinel = Redis::sentinel(&config);
        wait_until("the sentinel knows the replica", || {
            let replicas: Vec<Vec<String>> = sentinel.run(&["SENTINEL", "REPLICAS", "main"]);
            replicas.concat().windows(2).any(|field| field == ["master-link-status", "ok"])
        });
        Self { primary, replica, sentinel }
    }

    /// `redis+sentinel://127.0.0.1:PORT/main`.
    pub fn url(&self) -> String {
        format!("redis+sentinel://127.0.0.1:{}/main", self.sentinel.port())
    }

    /// Waits until the sentinel names the replica as the primary.
    pub fn wait_for_failover(&self) {
        wait_until("the replica is promoted", || {
            let (_, port): (String, u16) =
                self.sentinel.run(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main"]);
            port == self.replica.port()
        });
    }
}
