//! A report as plain text.

use std::io::{self, Write};

use super::report::{Report, Total};
use super::time_series::TimeSeries;
use crate::table::{self, Align};
use crate::wording::number;

const BAR_WIDTH: u64 = 40;

pub fn write(report: &Report, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "{}\n{}\n", report.title, report.subtitle)?;
    let total = |total: &Total| {
        vec![total.name.into(), total.count.clone(), total.share.clone(), total.detail.clone()]
    };
    let totals: Vec<_> = report.totals.iter().map(total).collect();
    table(&[Align::Left, Align::Right, Align::Right, Align::Left], totals.iter(), out)?;
    chart(&report.coarse, out)?;
    for section in &report.sections {
        writeln!(out, "\n{}", section.heading)?;
        let (names, aligns): (Vec<_>, Vec<_>) =
            section.columns.iter().map(|(name, align)| ((*name).to_owned(), *align)).unzip();
        table(&aligns, [&names].into_iter().chain(&section.rows), out)?;
    }
    Ok(())
}

fn chart(time_series: &TimeSeries, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "\nRequests per {}", time_series.axis.step())?;
    let mut rows = vec![["UTC", "admitted", "denied", "░ admitted  █ denied"].map(String::from).to_vec()];
    for (index, counts) in time_series.counts.iter().enumerate() {
        // Rounded up, so that no denial is too few to be seen.
        let [all, denied] =
            [counts.all(), counts.denied].map(|count| (count * BAR_WIDTH).div_ceil(time_series.peak()));
        let bar = "░".repeat((all - denied) as usize) + &"█".repeat(denied as usize);
        rows.push(vec![time_series.axis.label(index), number(counts.admitted), number(counts.denied), bar]);
    }
    table(&[Align::Left, Align::Right, Align::Right, Align::Left], rows.iter(), out)
}

fn table<'a>(
    aligns: &[Align],
    rows: impl Iterator<Item = &'a Vec<String>> + Clone,
    out: &mut impl Write,
) -> io::Result<()> {
    table::lines(aligns, rows).iter().try_for_each(|line| writeln!(out, "{line}"))
}
