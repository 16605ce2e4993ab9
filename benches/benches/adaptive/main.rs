//! Adaptive limits beside a static limit and plain AIMD, in a seeded simulation. Nothing here is timed, so
//! every run prints the same figures.
//!
//! The sections are `sliding`, `bucket` and `concurrent`, which print the figures and fail if an adaptive
//! limit misses one; `seeds`, which repeats the smallest service; and `plot`, which writes
//! `docs/adaptive.svg`. A section such as `sliding-halves` runs one scenario.

mod plot;
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../../../tests/downstream/simulation/mod.rs"]
mod simulation;

use std::process::ExitCode;

use simulation::{Control, Figure, Scenario, Setup};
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
    if wanted("seeds") {
        seeds();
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
    table(&title, &["Scenario", "Figure", "Target", "ThrottleX", "Static", "AIMD"]);
    let mut met = true;
    for scenario in Scenario::ALL.into_iter().filter(chosen) {
        let runs = [Control::Adaptive, Control::Static, Control::Aimd].map(|control| {
            CAPACITIES.map(|capacity| {
                Setup { control, ..Setup::new(algorithm, capacity) }.figures(scenario, Setup::play)
            })
        });
        met &= runs[0].iter().flatten().all(Figure::is_met);
        for (index, figure) in runs[0][0].iter().enumerate() {
            let mut cells = vec![scenario.title().to_owned(), figure.name.to_owned(), figure.target()];
            cells.extend(runs.iter().map(|run| run.each_ref().map(|all| all[index].to_string()).join(" / ")));
            row(&cells);
        }
    }
    met
}

/// At 20 calls a second one call is 5% of the limit, so chance has a say.
fn seeds() {
    let title = format!("Seeds of {SEEDS} with which every figure is reached, at a capacity of 20 a second");
    table(&title, &["Scenario", "`sliding`", "`bucket`", "`concurrent`"]);
    for scenario in Scenario::ALL {
        let cell = |algorithm| {
            let meets = |seed: &u64| {
                let setup = Setup { seed: *seed, ..Setup::new(algorithm, 20) };
                scenario.figures(&setup.play(scenario), setup.profile).iter().all(Figure::is_met)
            };
            scenario.applies_to(algorithm).then(|| (1..=SEEDS).filter(meets).count().to_string())
        };
        let cells = ALGORITHMS.map(|algorithm| cell(algorithm).unwrap_or_default());
        row(&[&[scenario.title().to_owned()], &cells[..]].concat());
    }
}
