//! Races between processes. Each is this test binary again, running the test that started it.

use std::io::{BufRead, BufReader, Lines, Read};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use futures::future::join_all;
use throttlex::{Allowed, Denied, Reason};

const ARGUMENT: &str = "THROTTLEX_TEST_ARGUMENT";
pub const LONG_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Process {
    pub child: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Process {
    /// Starts the running test again. There, [`argument`] gives `argument`.
    pub fn start(argument: &str) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .args([std::thread::current().name().unwrap(), "--exact", "--nocapture"])
            .env(ARGUMENT, argument);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { output: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    /// The numbers that it prints after `admitted`.
    pub fn counts(&mut self) -> impl Iterator<Item = usize> {
        self.output.by_ref().filter_map(|line| line.unwrap().rsplit_once("admitted ")?.1.parse().ok())
    }
}

/// `None` in the test's own process.
pub fn argument() -> Option<String> {
    std::env::var(ARGUMENT).ok()
}

/// What the processes admit together, in each of their calls of [`take_all`].
pub fn admitted_by(processes: usize, argument: &str) -> Vec<usize> {
    let mut all: Vec<_> = (0..processes).map(|_| Process::start(argument)).collect();
    for process in &mut all {
        assert!(process.output.any(|line| line.unwrap().ends_with("ready")));
    }
    all.iter_mut().for_each(|process| drop(process.child.stdin.take()));
    let counts = all.iter_mut().map(|process| {
        let counts: Vec<_> = process.counts().collect();
        assert!(process.child.wait().unwrap().success());
        counts
    });
    counts.reduce(|sums, counts| sums.iter().zip(counts).map(|(sum, count)| sum + count).collect()).unwrap()
}

/// Waits until all processes have got this far.
pub fn wait_for_the_others() {
    println!("ready");
    std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
}

/// Three callers take what they can get.
pub fn take_all(check: impl AsyncFn() -> Result<Allowed, Denied>) {
    let caller = |_| async {
        let mut admitted = 0;
        loop {
            match check().await.map_err(|denied| (denied.reason(), denied.degraded())) {
                Ok(allowed) if !allowed.degraded() => admitted += 1,
                Err((Reason::QueueFull, false)) => {}
                Err((Reason::Limited, false)) => return admitted,
                other => panic!("{other:?}"),
            }
        }
    };
    println!("admitted {}", smol::block_on(join_all((0..3).map(caller))).iter().sum::<usize>());
}
