//! Sorting more than fits in memory.
//!
//! Items are gathered into runs. A full run is sorted and appended to one temporary file, which has no name and
//! so is deleted however the process ends. The runs are then merged.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::hash::Hash;
use std::io::{self, BufRead, BufReader, BufWriter, Cursor, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::rc::Rc;

use ahash::RandomState;
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

const RUN_BYTES: usize = 16 << 20;
const BUFFER: usize = 64 << 10;

pub struct Sorter {
    run_bytes: usize,
    /// The run being gathered: each item's key, and its place in `bytes`.
    index: Vec<(u128, Range<usize>)>,
    bytes: Vec<u8>,
    file: Option<Rc<File>>,
    runs: Vec<SortedRun>,
}

/// Items by rising key, and those of one key in the order in which they were pushed.
pub struct Sorted {
    runs: Vec<Box<dyn BufRead>>,
    /// The next key of each run that has one.
    heads: BinaryHeap<Reverse<(u128, usize)>>,
    item: Vec<u8>,
}

/// Hashes a value into a sort key, so that equal values come out of a [`Sorter`] next to each other.
pub struct SortKeyHasher([RandomState; 2]);

/// What is still to be read of one run in the file.
struct SortedRun {
    file: Rc<File>,
    rest: Range<u64>,
}

impl Sorter {
    pub fn new() -> Self {
        Self { run_bytes: RUN_BYTES, index: Vec::new(), bytes: Vec::new(), file: None, runs: Vec::new() }
    }

    pub fn push(&mut self, key: u128, item: &impl Serialize) -> Result<()> {
        let start = self.bytes.len();
        postcard::to_io(item, &mut self.bytes)?;
        self.index.push((key, start..self.bytes.len()));
        if self.bytes.len() + size_of_val(&*self.index) >= self.run_bytes {
            self.spill().with_context(|| {
                format!("cannot sort in {} (TMPDIR names another folder)", std::env::temp_dir().display())
            })?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Sorted> {
        let mut last = Vec::new();
        self.write_run(&mut last)?;
        let spilled = self.runs.into_iter().map(|run| Box::new(BufReader::with_capacity(BUFFER, run)) as _);
        let mut runs: Vec<Box<dyn BufRead>> = spilled.collect();
        runs.push(Box::new(Cursor::new(last)));
        let mut heads = BinaryHeap::new();
        for (index, run) in runs.iter_mut().enumerate() {
            heads.extend(next_key(run)?.map(|key| Reverse((key, index))));
        }
        Ok(Sorted { runs, heads, item: Vec::new() })
    }

    fn spill(&mut self) -> io::Result<()> {
        let file = match &self.file {
            Some(file) => file.clone(),
            None => self.file.insert(Rc::new(tempfile::tempfile()?)).clone(),
        };
        let mut writer = BufWriter::with_capacity(BUFFER, &*file);
        let start = writer.stream_position()?;
        self.write_run(&mut writer)?;
        let rest = start..writer.stream_position()?;
        self.runs.push(SortedRun { file: file.clone(), rest });
        Ok(())
    }

    fn write_run(&mut self, out: &mut impl Write) -> io::Result<()> {
        self.index.sort_unstable_by_key(|(key, place)| (*key, place.start));
        for (key, place) in self.index.drain(..) {
            out.write_all(&key.to_le_bytes())?;
            out.write_all(&(place.len() as u64).to_le_bytes())?;
            out.write_all(&self.bytes[place])?;
        }
        self.bytes.clear();
        out.flush()
    }
}

impl SortKeyHasher {
    pub fn new() -> Self {
        Self([RandomState::new(), RandomState::new()])
    }

    pub fn place(&self, thing: impl Hash) -> u128 {
        let [high, low] = self.0.each_ref().map(|hasher| u128::from(hasher.hash_one(&thing)));
        high << 64 | low
    }
}

impl Sorted {
    /// The next item, which must be of the type that was pushed, and its key.
    pub fn pop<'a, T: Deserialize<'a>>(&'a mut self) -> Result<Option<(u128, T)>> {
        let Some(mut head) = self.heads.peek_mut() else { return Ok(None) };
        let (Reverse((key, index)), mut length) = (*head, [0; 8]);
        let run = &mut self.runs[index];
        run.read_exact(&mut length)?;
        self.item.resize(u64::from_le_bytes(length) as usize, 0);
        run.read_exact(&mut self.item)?;
        match next_key(run)? {
            Some(next) => *head = Reverse((next, index)),
            None => drop(PeekMut::pop(head)),
        }
        Ok(Some((key, postcard::from_bytes(&self.item)?)))
    }
}

fn next_key(run: &mut impl BufRead) -> io::Result<Option<u128>> {
    if run.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut key = [0; 16];
    run.read_exact(&mut key)?;
    Ok(Some(u128::from_le_bytes(key)))
}

impl Read for SortedRun {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self.file).seek(SeekFrom::Start(self.rest.start))?;
        let read = (&*self.file).take(self.rest.end - self.rest.start).read(buffer)?;
        self.rest.start += read as u64;
        Ok(read)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_of_any_size_merge_into_one_order() {
        let item = |key: u128| "x".repeat(key as usize % 700);
        for run_bytes in [1, 1_000, 100_000, RUN_BYTES] {
            let mut sorter = Sorter { run_bytes, ..Sorter::new() };
            (0..1_009).map(|index| index * 389 % 1_009).for_each(|key| sorter.push(key, &item(key)).unwrap());
            assert_eq!(sorter.runs.is_empty(), run_bytes == RUN_BYTES);
            let mut sorted = sorter.finish().unwrap();
            (0..1_009).for_each(|key| assert_eq!(sorted.pop().unwrap(), Some((key, item(key)))));
            assert_eq!(sorted.pop::<String>().unwrap(), None);
        }
    }
}
