//! The nginx rows of `docs/migration.md`, against a real nginx.

use std::cell::RefCell;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::rc::Rc;
use std::time::{Duration, UNIX_EPOCH};

use futures::executor::LocalPool;
use futures::task::LocalSpawnExt;
use throttlex::policy::parse_duration;
use throttlex::{Clock, ManualClock, PolicyLimiter, Request};
use throttlex_test_support::{Nginx, wait_until};

use crate::work_dir::WorkDir;

const LOG_FORMAT: &str = "$msec $remote_addr \"$http_x_api_key\" $limit_req_status";
const VOLLEY: usize = 8;

struct Row {
    /// For each zone: its key, its rate, and the options of its `limit_req`.
    zones: Vec<(&'static str, &'static str, &'static str)>,
    policy: String,
    wait: Option<Duration>,
}

/// The rows of the table whose first column is `limit_req_zone`.
fn rows() -> Vec<Row> {
    let page = include_str!("../../../docs/migration.md");
    let lines = page.lines().skip_while(|line| !line.starts_with("| `limit_req_zone`")).skip(2);
    let row = |line: &'static str| {
        let cells: Vec<Vec<_>> =
            line.split('|').map(|cell| cell.split('`').skip(1).step_by(2).collect()).collect();
        let zone = |(index, zone): (usize, &&'static str)| {
            let (key, rate) = zone.split_once(' ').unwrap();
            (key, rate, cells[2].get(index).copied().unwrap_or_default())
        };
        Row {
            zones: cells[1].iter().enumerate().map(zone).collect(),
            policy: format!("rule a {{ {} }}", cells[3][0]),
            wait: cells[4].first().map(|wait| parse_duration(wait).unwrap()),
        }
    };
    lines.take_while(|line| line.starts_with('|')).map(row).collect()
}

impl Row {
    fn start(&self) -> Nginx {
        let (mut http, mut server) = (format!("log_format own '{LOG_FORMAT}';"), String::new());
        for (index, (key, rate, options)) in self.zones.iter().enumerate() {
            http += &format!("limit_req_zone {key} zone=z{index}:1m {rate};");
            server += &format!("limit_req zone=z{index} {options};");
        }
        Nginx::start(
            &http,
            &format!("access_log log own; root .; location / {{ {server} try_files /nginx.conf =404; }}"),
        )
    }
}

/// Sends requests all at once, and waits for their answers.
fn volley(nginx: &Nginx, header: &str) {
    let mut connections = [(); VOLLEY].map(|()| TcpStream::connect(("127.0.0.1", nginx.port())).unwrap());
    let request = format!("GET / HTTP/1.0\r\n{header}\r\n");
    connections.iter_mut().for_each(|connection| connection.write_all(request.as_bytes()).unwrap());
    connections.iter_mut().for_each(|connection| _ = connection.read_to_end(&mut Vec::new()).unwrap());
}

fn log(nginx: &Nginx, lines: usize) -> String {
    let read = || std::fs::read_to_string(nginx.path("log")).unwrap();
    wait_until("nginx has logged every request", || read().lines().count() == lines);
    read()
}

/// The replay runs at the times that nginx has logged, so a slow machine changes nothing.
#[test]
fn a_replay_of_its_log_denies_what_nginx_denied() {
    let servers: Vec<_> =
        rows().into_iter().filter(|row| row.wait.is_none()).map(|row| (row.start(), row)).collect();
    assert!(servers.len() >= 4);
    // Each volley comes well between the times at which a limit frees a request.
    let volleys =
        [(0, "X-Api-Key: k\r\n"), (3_300, "X-Api-Key: k\r\n"), (0, ""), (1_450, "X-Api-Key: k\r\n")];
    for (pause, header) in volleys {
        std::thread::sleep(Duration::from_millis(pause));
        servers.iter().for_each(|(nginx, _)| volley(nginx, header));
    }
    for (nginx, row) in servers {
        let log = log(&nginx, volleys.len() * VOLLEY);
        let verdict = |(line, number): (&str, u64)| {
            format!("{number}:{}", if line.ends_with("REJECTED") { "limited" } else { "ok" })
        };
        let wanted = log.lines().zip(1..).map(verdict).collect::<Vec<_>>().join(" ");
        assert!(wanted.contains("limited") && wanted.contains("ok"));
        assert_eq!(
            WorkDir::new(&row.policy, &log).verdicts(&format!("--format '{LOG_FORMAT}'")),
            wanted,
            "{}\n{log}",
            row.policy
        );
    }
}

#[test]
fn callers_who_wait_are_served_when_nginx_serves_them() {
    let rows: Vec<_> = rows().into_iter().filter_map(|row| Some((row.wait?, row))).collect();
    assert!(rows.len() >= 2);
    for (wait, row) in rows {
        let nginx = row.start();
        volley(&nginx, "");
        let log = log(&nginx, VOLLEY);
        let time = |line: &str| line.split(' ').next().unwrap().parse::<f64>().unwrap();
        let served: Vec<_> = log.lines().filter(|line| !line.ends_with("REJECTED")).collect();

        let delays = delays(&row.policy, wait);
        assert_eq!(delays.len(), served.len(), "{}: {delays:?}\n{log}", row.policy);
        for (delay, line) in delays.into_iter().zip(&served) {
            // A busy machine can make nginx late, and never early.
            let is_early = time(line) - time(served[0]) < delay.as_secs_f64() - 0.05;
            assert!(
                line.ends_with("PASSED") == delay.is_zero() && !is_early,
                "{}: {delay:?}\n{log}",
                row.policy
            );
        }
    }
}

/// How long each admitted request of a volley waits.
fn delays(policy: &str, wait: Duration) -> Vec<Duration> {
    let (clock, delays) = (ManualClock::at(UNIX_EPOCH), Rc::new(RefCell::new(Vec::new())));
    let limiter = PolicyLimiter::builder(policy.parse().unwrap()).clock(clock.clone()).build().unwrap();
    let mut pool = LocalPool::new();
    for _ in 0..VOLLEY {
        let (limiter, clock, delays) = (limiter.clone(), clock.clone(), delays.clone());
        let caller = async move {
            if limiter.check(&Request::new().with("ip", "127.0.0.1")).wait_at_most(wait).await.is_ok() {
                delays.borrow_mut().push(Duration::from_micros(clock.now()));
            }
        };
        pool.spawner().spawn_local(caller).unwrap();
    }
    for _ in 0..100 {
        pool.run_until_stalled();
        clock.advance(Duration::from_millis(100));
    }
    delays.take()
}
