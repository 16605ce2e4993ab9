//! Tasks on smol that are paced for each host apart, by a limiter that a struct owns.
//!
//! `cargo run --example smol`

use std::error::Error;
use std::sync::Arc;
use std::time::Instant;

use throttlex::{Denied, Limiter, throttle};

struct Notifier {
    limiter: Limiter,
}

impl Notifier {
    #[throttle(limiter = self.limiter, key = host, timeout = "1200ms")]
    async fn notify(&self, host: &str) -> Result<(), Denied> {
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let notifier = Arc::new(Notifier { limiter: Limiter::new("2/s leaky")? });
    let start = Instant::now();
    let hosts = ["a.example", "a.example", "a.example", "a.example", "b.example", "b.example"];
    let tasks = hosts.map(|host| {
        let notifier = notifier.clone();
        smol::spawn(async move {
            let outcome =
                notifier.notify(host).await.map_or_else(|denied| denied.to_string(), |()| "sent".into());
            println!("{:.1} s  {host}: {outcome}", start.elapsed().as_secs_f64());
        })
    });
    smol::block_on(futures::future::join_all(tasks));
    Ok(())
}
