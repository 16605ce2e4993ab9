//! Adaptive limits beside a static limit and plain AIMD, in a seeded simulation. Nothing here is timed, so
//! every run prints the same figures.
//!
//! The sections are `sliding`, `bucket` and `concurrent`, which print the figures and fail if an adaptive
//! limit misses one; `outages`; `sharing`; and `plot`, which writes
//! `docs/adaptive.svg`. A section such as `sliding-halves` runs one scenario.

mod plot;
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../../../tests/downstream/simulation/mod.rs"]
mod simulation;

use std::process::ExitCode;

use simulation::{Control, Counting, Outage, Scenario, Setup, Sharing};
use throttlex::Algorithm;
use throttlex_benches::{row, table, wanted};

const ALGORITHMS: [Algorithm; 3] = [Algorithm::Sliding, Algorithm::Bucket, Algorithm::Concurrent];
const CAPACITIES: [u64; 3] = [20, 500, 20_000];
const SEEDS: u64 = 100;

fn main() -> ExitCode {
    let mut met = true;
    for algorithm in ALGORITHMS {
        met &= compare(algorithm);
    }
    if wanted("outages") {
        outages();
    }
    if wanted("sharing") {
        sharing();
    }
    if wanted("plot") {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/adaptive.svg");
        std::fs::write(path, plot::svg()).expect("docs/adaptive.svg can be written");
    }
    if met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Prints one algorithm's table, and says whether the adaptive limit reached every figure.
fn compare(algorithm: Algorithm) -> bool {
    let chosen = |scenario: &Scenario| {
        scenario.applies_to(algorithm) && wanted(&format!("{algorithm}-{scenario:?}").to_lowercase())
    };
    if !Scenario::ALL.iter().any(chosen) {
        return true;
    }
    let title = format!("`{algorithm}`, at capacities of 20 / 500 / 20,000 a second");
    table(&title, &["Scenario", "Figure", "ThrottleX", "Static", "AIMD"]);
    let mut met = true;
    for scenario in Scenario::ALL.into_iter().filter(chosen) {
        let runs = [Control::Adaptive, Control::Static, Control::Aimd].map(|control| {
            CAPACITIES.map(|capacity| {
                Setup { control, ..Setup::new(algorithm, capacity) }.figures(scenario, Setup::play)
            })
        });
        for figure in runs[0].iter().flatten().filter(|figure| !figure.is_met()) {
            eprintln!("{}: {} is {figure}, and should be {}", scenario.title(), figure.name, figure.target());
            met = false;
        }
        for (index, figure) in runs[0][0].iter().enumerate() {
            let mut cells = vec![scenario.title().to_owned(), figure.name.to_owned()];
            cells.extend(runs.iter().map(|run| run.each_ref().map(|all| all[index].to_string()).join(" / ")));
            row(&cells);
        }
    }
    met
}

fn outages() {
    table("Back at 90% after an outage", &["Limit", "Outage", &format!("The slowest of {SEEDS} seeds")]);
    let by_the_second = [2, 5, 60].map(|seconds| Outage::by_the_second("100/s adaptive 1..1000", seconds));
    let by_the_minute =
        ["600/min adaptive 30..600", "600/min bucket adaptive 30..600"].map(Outage::by_the_minute);
    for outage in by_the_second.iter().chain(&by_the_minute) {
        let slowest = (1..=SEEDS).map(|seed| outage.recovery(seed)).fold(0.0, f64::max);
        let length = outage.seconds.end - outage.seconds.start;
        row(&[format!("`{}`", outage.limit), format!("{length} s"), format!("{slowest:.0} s")]);
    }
}

fn sharing() {
    let title = "Calls refused, and the use of what another program leaves of 600 a minute";
    table(title, &["Vendor", "`Retry-After` alone", "Headers", "Headers, 64 workers, calls of 5 s"]);
    for (limit, counting) in [
        ("600/min bucket", Counting::Bucket),
        ("600/min fixed", Counting::Fixed),
        ("600/min", Counting::Sliding),
    ] {
        let usual = Sharing::new(limit, counting);
        let slow = Sharing { workers: 64, latency: 5_000_000..5_000_001, ..usual.clone() };
        let runs = [Sharing { follows: false, ..usual.clone() }, usual, slow].map(|sharing| sharing.run(1));
        let cells = runs.map(|run| format!("{:.1}%, {:.0}%", run.refused, run.used));
        row(&[&[format!("{counting:?}")], &cells[..]].concat());
    }
}
