//! What ThrottleX's benchmarks share: choosing what to run, keys, statistics, tables, and the peer on Redis.

pub mod script;

use std::time::Instant;

use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

/// Whether the command line asks for `section`. With no words on it, it asks for all.
pub fn wanted(section: &str) -> bool {
    let mut words = std::env::args().skip(1).filter(|word| !word.starts_with('-')).peekable();
    words.peek().is_none() || words.any(|word| section.contains(&word))
}

/// `count` different keys of 13 bytes, in a random order that is the same in every run.
pub fn keys(count: usize) -> Vec<String> {
    let mut numbers: Vec<usize> = (0..count).collect();
    numbers.shuffle(&mut StdRng::seed_from_u64(1));
    numbers.iter().map(|number| format!("user:{number:08}")).collect()
}

/// The nanoseconds that `work` takes for each of its `operations`.
pub fn nanos_each(operations: usize, work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1e9 / operations as f64
}

/// The sample that `share` of the others lie below. Sorts them.
pub fn quantile(samples: &mut [f64], share: f64) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[((samples.len() - 1) as f64 * share).round() as usize]
}

/// The middle sample. Sorts them.
pub fn median(samples: &mut [f64]) -> f64 {
    quantile(samples, 0.5)
}

/// Starts a Markdown table.
pub fn table(title: &str, columns: &[&str]) {
    println!("\n### {title}\n");
    row(columns);
    println!("|{}", "---|".repeat(columns.len()));
}

/// Prints a row of a table.
pub fn row(cells: &[impl AsRef<str>]) {
    println!("| {} |", cells.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(" | "));
}
