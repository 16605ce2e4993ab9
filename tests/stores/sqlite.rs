//! The SQLite example, on real files and in several processes.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use futures::future::join_all;
use throttlex::{Limiter, ManualClock, Reason, testkit};

use crate::example::open;

const FILE: &str = "THROTTLEX_TEST_FILE";
const LIMITS: [&str; 4] =
    ["300/hour sliding", "300/hour fixed", "300/hour bucket", "50/s burst 400, 300/day"];

async fn passes_the_kit() {
    let folder = tempfile::tempdir().unwrap();
    testkit::check(|clock| async { open(&folder.path().join("kit.db"), clock).unwrap() }).await;
}

#[tokio::test]
async fn passes_the_kit_on_tokio() {
    passes_the_kit().await;
}

#[test]
fn passes_the_kit_on_smol() {
    smol::block_on(passes_the_kit());
}

/// Starts this test again in each process, with the file's name in a variable.
#[test]
fn four_processes_admit_exactly_the_limit_and_a_restart_keeps_it() {
    if let Some(file) = std::env::var_os(FILE) {
        return compete(file.as_ref());
    }
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("limits.db");
    assert_eq!(admitted_by(4, &file), [300; 4]);
    assert_eq!(admitted_by(1, &file), [0; 4]);
}

/// What the processes admit together under each of the limits.
fn admitted_by(processes: usize, file: &Path) -> [usize; 4] {
    let start = |_| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["sqlite::four_processes", "--nocapture"]).env(FILE, file);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap()
    };
    let mut children: Vec<_> = (0..processes).map(start).collect();
    let mut outputs: Vec<_> =
        children.iter_mut().map(|child| BufReader::new(child.stdout.take().unwrap()).lines()).collect();
    for output in &mut outputs {
        assert!(output.any(|line| line.unwrap().ends_with("ready")));
    }
    children.iter_mut().for_each(|child| drop(child.stdin.take()));
    let mut sums = [0; 4];
    for (mut child, output) in children.into_iter().zip(outputs) {
        let counts: Vec<usize> =
            output.filter_map(|line| line.unwrap().strip_prefix("admitted ")?.parse().ok()).collect();
        assert!(child.wait().unwrap().success() && counts.len() == LIMITS.len());
        sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
    }
    sums
}

/// Waits for its input to close, and then takes what it can get.
fn compete(file: &Path) {
    let store = open(file, ManualClock::new()).unwrap();
    println!("ready");
    std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
    for (key, limits) in LIMITS.into_iter().enumerate() {
        let limiter = Limiter::builder(limits).name("fleet").store(store.clone());
        let limiter = limiter.store_timeout(Duration::from_secs(60)).build().unwrap();
        let caller = |_| async {
            let mut admitted = 0;
            loop {
                match limiter.check(key).await.map_err(|denied| (denied.reason(), denied.degraded())) {
                    Ok(allowed) if !allowed.degraded() => admitted += 1,
                    Err((Reason::QueueFull, false)) => {}
                    Err((Reason::Limited, false)) => return admitted,
                    other => panic!("{other:?}"),
                }
            }
        };
        println!("admitted {}", smol::block_on(join_all((0..3).map(caller))).iter().sum::<usize>());
    }
}
