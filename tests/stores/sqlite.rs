//! `SqliteStore`, on real files and in several processes.

use std::path::Path;
use std::time::Duration;

use rusqlite::Connection;
use tempfile::{TempDir, tempdir};
use throttlex::{Limiter, ManualClock, SqliteStore, testkit};

use crate::processes::{LONG_TIMEOUT, Process, admitted_by, argument, take_all, wait_for_the_others};

fn file(folder: &TempDir) -> String {
    folder.path().join("limits.db").to_str().unwrap().into()
}

fn limiter(limits: &str, file: &str, clock: &ManualClock) -> Limiter {
    let store = SqliteStore::open(file).unwrap().clock(clock.clone());
    Limiter::builder(limits).name("example").store(store).store_timeout(LONG_TIMEOUT).build().unwrap()
}

#[test]
fn passes_the_kit() {
    let folder = tempdir().unwrap();
    smol::block_on(testkit::check(|clock| async { SqliteStore::open(file(&folder)).unwrap().clock(clock) }));
}

#[test]
fn lists_its_keys() {
    let folder = tempdir().unwrap();
    smol::block_on(crate::lists_its_keys(SqliteStore::open(file(&folder)).unwrap()));
}

#[test]
fn four_processes_admit_exactly_the_limit_and_a_restart_keeps_it() {
    if let Some(file) = argument() {
        let limits = ["300/hour sliding", "300/hour fixed", "300/hour bucket", "50/s burst 400, 300/day"];
        let limiters = limits.map(|limits| limiter(limits, &file, &ManualClock::new()));
        wait_for_the_others();
        return limiters
            .iter()
            .enumerate()
            .for_each(|(key, limiter)| take_all(async || limiter.check(key).await));
    }
    let folder = tempdir().unwrap();
    assert_eq!(admitted_by(4, &file(&folder)), [300; 4]);
    assert_eq!(admitted_by(1, &file(&folder)), [0; 4]);
}

/// The process does nothing but write, and prints a line after each admission.
#[test]
fn a_process_that_is_killed_has_lost_no_admission() {
    let open = |file: &str| limiter("1000000/day fixed", file, &ManualClock::new());
    if let Some(file) = argument() {
        let limiter = open(&file);
        while limiter.check("alice").blocking().is_ok_and(|allowed| !allowed.degraded()) {
            println!("admitted 1");
        }
        return;
    }
    let (folder, mut used_before) = (tempdir().unwrap(), 0);
    for round in 1..=12 {
        let mut process = Process::start(&file(&folder));
        assert_eq!(process.counts().take(10 * round).count(), 10 * round);
        std::thread::sleep(Duration::from_micros(137) * round as u32);
        process.child.kill().unwrap();
        let told = (10 * round + process.counts().count()) as u64;
        assert_eq!(process.child.wait().unwrap().code(), None);
        let used = 1_000_000 - open(&file(&folder)).peek("alice").cost(0).blocking().unwrap().remaining();
        assert!(
            (told..=told + 1).contains(&(used - used_before)),
            "told of {told}, kept {}",
            used - used_before
        );
        used_before = used;
    }
}

#[test]
fn expired_rows_are_deleted() {
    let (folder, clock) = (tempdir().unwrap(), ManualClock::new());
    let limiter = limiter("9/min", &file(&folder), &clock);
    let db = Connection::open(file(&folder)).unwrap();
    let rows = || {
        db.query_row("SELECT count(*) FROM throttlex WHERE key LIKE '%:example:example:%'", [], |row| {
            row.get(0)
        })
    };
    (0..40).for_each(|key| assert!(limiter.check(key).blocking().is_ok()));
    assert_eq!(rows(), Ok(40));
    clock.advance(Duration::from_secs(61));
    (0..3).for_each(|_| assert!(limiter.check("alice").blocking().is_ok()));
    assert_eq!(rows(), Ok(1));
}

#[test]
fn a_file_that_cannot_keep_limits_is_an_error_at_open() {
    let folder = tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let error = |path: &Path| SqliteStore::open(path).unwrap_err().to_string();
    std::fs::write(path("notes.txt"), "These are notes, and no database.").unwrap();
    Connection::open(path("other.db")).unwrap().execute_batch("CREATE TABLE throttlex (expires)").unwrap();

    assert!(error(&path("notes.txt")).ends_with("notes.txt\": file is not a database"));
    assert_eq!(std::fs::read_to_string(path("notes.txt")).unwrap(), "These are notes, and no database.");
    assert!(error(&path("missing/limits.db")).contains("unable to open"));
    assert!(error(folder.path()).contains("unable to open"));
    assert!(error(&path("other.db")).contains("no such column"));
    assert!(error(Path::new("")).contains("empty"));
}

/// Version 0.1.0's example `sqlite_store` wrote the file in one run, which admitted 40 of 100 an hour.
#[test]
fn opens_a_file_of_the_first_sqlite_example() {
    let folder = tempdir().unwrap();
    std::fs::write(file(&folder), include_bytes!("example-0.1.0.db")).unwrap();
    let latest = "SELECT max(expires) FROM throttlex";
    let expires = Connection::open(file(&folder)).unwrap().query_row(latest, [], |row| row.get(0)).unwrap();
    let clock =
        ManualClock::at(std::time::UNIX_EPOCH + Duration::from_micros(expires) - Duration::from_secs(600));
    assert_eq!(
        limiter("100/hour sliding", &file(&folder), &clock).check("alice").blocking().unwrap().remaining(),
        59
    );
}
