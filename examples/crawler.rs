//! A crawler on smol that paces itself and keeps a circuit breaker for each host.
//!
//! It starts three web servers on loopback and follows their links: a healthy one, one that is down for a
//! while, and one that gets slow when it is asked too often. Run it with `cargo run --example crawler`.

use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::stream::{FuturesUnordered, StreamExt};
use smol::Timer;
use smol::future::FutureExt;
use smol::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use smol::lock::Mutex;
use smol::net::{TcpListener, TcpStream};
use throttlex::{Event, Limiter};

/// For each host: evenly spaced requests at a rate that follows its latency, and a rest when it fails.
const MANNERS: &str = "40/s leaky adaptive 5..100 target 150ms, 8 concurrent; breaker 50% of 6, open 1s";
const PAGES: u32 = 80;
const TRIES: u32 = 10;
const TIMEOUT: Duration = Duration::from_secs(2);

fn main() -> Result<(), Box<dyn Error>> {
    smol::block_on(async {
        let start = Instant::now();
        let log = move |event: &Event<'_>| {
            if let Event::Breaker { key, state, .. } = event {
                println!("{:4.1} s  {key}: breaker {state}", start.elapsed().as_secs_f64());
            }
        };
        let limiter = Limiter::builder(MANNERS).on_event(log).build()?;

        let mut frontier = FuturesUnordered::new();
        for name in ["healthy", "flaky", "slow"] {
            frontier.push(visit(&limiter, Host { name, address: serve(name).await? }, 1));
        }
        let mut fetched = Vec::new();
        while let Some(visited) = frontier.next().await {
            let (host, links) = visited?;
            fetched.push(host.name);
            frontier.extend(links.into_iter().map(|page| visit(&limiter, host, page)));
            if fetched.iter().filter(|name| **name == host.name).count() == PAGES as usize {
                let rate = limiter.health(host.name).count().unwrap_or_default();
                println!(
                    "{:4.1} s  {}: {PAGES} pages, now at {rate}/s",
                    start.elapsed().as_secs_f64(),
                    host.name
                );
            }
        }
        Ok(())
    })
}

#[derive(Clone, Copy)]
struct Host {
    name: &'static str,
    address: SocketAddr,
}

/// Fetches a page when its host may be asked, and gives its links. Retries need no backoff of their own, as
/// they wait for the limiter too.
async fn visit(limiter: &Limiter, host: Host, page: u32) -> Result<(Host, Vec<u32>), Box<dyn Error>> {
    for _ in 0..TRIES {
        let permit = limiter.acquire(host.name).wait().await?;
        // A timeout has to end as a result: a permit that is only dropped teaches nothing.
        let timeout = async {
            Timer::after(TIMEOUT).await;
            Err(io::ErrorKind::TimedOut.into())
        };
        let links = fetch(host.address, page).or(timeout).await;
        permit.record(&links);
        if let Ok(links) = links {
            return Ok((host, links));
        }
    }
    Err(format!("{} failed {TRIES} times to give page {page}", host.name).into())
}

async fn fetch(address: SocketAddr, page: u32) -> io::Result<Vec<u32>> {
    let (mut stream, mut response) = (TcpStream::connect(address).await?, String::new());
    stream.write_all(format!("GET /{page} HTTP/1.0\r\n\r\n").as_bytes()).await?;
    stream.read_to_string(&mut response).await?;
    match response.split_once("\r\n\r\n") {
        Some((head, body)) if head.starts_with("HTTP/1.0 200") => {
            Ok(body.lines().filter_map(|link| link.strip_prefix('/')?.parse().ok()).collect())
        }
        _ => Err(io::Error::other("the server gave no page")),
    }
}

/// Starts a site on which page `n` links to pages `2n` and `2n + 1`.
async fn serve(name: &'static str) -> io::Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let (address, start, worker) = (listener.local_addr()?, Instant::now(), Arc::new(Mutex::new(())));
    let accepting = async move {
        while let Ok((stream, _)) = listener.accept().await {
            let down = name == "flaky" && (500..2_000).contains(&start.elapsed().as_millis());
            let work = Duration::from_millis(if name == "slow" { 50 } else { 2 });
            smol::spawn(answer(stream, down, work, worker.clone())).detach();
        }
    };
    smol::spawn(accepting).detach();
    Ok(address)
}

async fn answer(mut stream: TcpStream, down: bool, work: Duration, worker: Arc<Mutex<()>>) -> io::Result<()> {
    let mut request = String::new();
    BufReader::new(&mut stream).read_line(&mut request).await?;
    let page = request.split(['/', ' ']).nth(2).and_then(|page| page.parse::<u32>().ok());
    let Some(page) = page.filter(|page| !down && *page <= PAGES) else {
        return stream.write_all(b"HTTP/1.0 503 Service Unavailable\r\n\r\n").await;
    };
    let _turn = worker.lock().await;
    Timer::after(work).await;
    let links: String = (2 * page..=PAGES).take(2).map(|link| format!("/{link}\n")).collect();
    stream.write_all(format!("HTTP/1.0 200 OK\r\n\r\n{links}").as_bytes()).await
}
