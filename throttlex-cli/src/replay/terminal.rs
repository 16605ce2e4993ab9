//! A report as plain text.

use std::io::{self, Write};

use super::report::{Align, Report, Total};
use super::timeline::Timeline;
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

fn chart(timeline: &Timeline, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "\nRequests per {}", timeline.axis.step())?;
    let mut rows = vec![["UTC", "admitted", "denied", "░ admitted  █ denied"].map(String::from).to_vec()];
    for (index, counts) in timeline.counts.iter().enumerate() {
        // Rounded up, so that no denial is too few to be seen.
        let [all, denied] =
            [counts.all(), counts.denied].map(|count| (count * BAR_WIDTH).div_ceil(timeline.peak()));
        let bar = "░".repeat((all - denied) as usize) + &"█".repeat(denied as usize);
        rows.push(vec![timeline.axis.label(index), number(counts.admitted), number(counts.denied), bar]);
    }
    table(&[Align::Left, Align::Right, Align::Right, Align::Left], rows.iter(), out)
}

fn table<'a>(
    aligns: &[Align],
    mut rows: impl Iterator<Item = &'a Vec<String>> + Clone,
    out: &mut impl Write,
) -> io::Result<()> {
    let width = |column: usize| rows.clone().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..aligns.len()).map(width).collect();
    rows.try_for_each(|row| {
        let mut line = String::new();
        for ((cell, align), width) in row.iter().zip(aligns).zip(&widths) {
            let padding = " ".repeat(width - cell.chars().count());
            line.extend(if *align == Align::Left { ["  ", cell, &padding] } else { ["  ", &padding, cell] });
        }
        writeln!(out, "{}", line.trim_end())
    })
}
