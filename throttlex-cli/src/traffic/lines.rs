//! Numbered lines of bounded length.

use std::io::{self, BufRead};

/// The bound on a line, and on a row of several.
pub const MAX_LINE: usize = 1 << 20;

/// Why a line cannot be read.
pub type SkipCause = String;

/// What comes of reading a row. The outer error is the input's, and ends the reading. A [`SkipCause`] costs one line.
pub type ReadResult<T> = io::Result<Result<T, SkipCause>>;

/// A line without its end or a byte-order mark. It stays bytes, so that a field which nobody reads may be in
/// any encoding.
pub struct Line {
    pub number: u64,
    /// Cut just past [`MAX_LINE`].
    pub text: Vec<u8>,
}

/// LF, CRLF and CR each end a line.
pub struct Lines {
    input: Box<dyn BufRead>,
    /// Lines that were put back, the next one last.
    returned: Vec<Line>,
    count: u64,
    after_cr: bool,
}

impl Line {
    pub fn bounded(&self) -> Result<&[u8], SkipCause> {
        if self.text.len() > MAX_LINE {
            Err("it is longer than the bound of 1 MiB".into())
        } else {
            Ok(&self.text)
        }
    }
}

impl Lines {
    pub fn new(input: impl BufRead + 'static) -> Self {
        Self { input: Box::new(input), returned: Vec::new(), count: 0, after_cr: false }
    }

    /// The next line that is not blank.
    pub fn next_filled(&mut self) -> io::Result<Option<Line>> {
        loop {
            match self.next_line()? {
                Some(line) if line.text.trim_ascii().is_empty() => {}
                other => return Ok(other),
            }
        }
    }

    pub fn next_line(&mut self) -> io::Result<Option<Line>> {
        if let Some(line) = self.returned.pop() {
            return Ok(Some(line));
        }
        if std::mem::take(&mut self.after_cr) && self.input.fill_buf()?.starts_with(b"\n") {
            self.input.consume(1);
        }
        let mut text = Vec::new();
        loop {
            let buffer = self.input.fill_buf()?;
            match (buffer.is_empty(), text.is_empty()) {
                (true, true) => return Ok(None),
                (true, false) => break,
                _ => {}
            }
            let end = memchr::memchr2(b'\n', b'\r', buffer);
            let length = end.unwrap_or(buffer.len());
            text.extend_from_slice(&buffer[..length.min(MAX_LINE + 4 - text.len())]);
            self.after_cr = buffer.get(length) == Some(&b'\r');
            self.input.consume(length + usize::from(end.is_some()));
            if end.is_some() {
                break;
            }
        }
        // Files that were joined have a mark on later lines too.
        if text.starts_with("\u{feff}".as_bytes()) {
            text.drain(..3);
        }
        self.count += 1;
        Ok(Some(Line { number: self.count, text }))
    }

    /// Has these lines come again, in their order.
    pub fn put_back(&mut self, lines: Vec<Line>) {
        self.returned.extend(lines.into_iter().rev());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn line_ends_are_found_wherever_the_buffer_ends() {
        for capacity in 1..8 {
            let text = "\u{feff}a\r\n\r\nbb\rc\n \nd".as_bytes();
            let mut lines = Lines::new(io::BufReader::with_capacity(capacity, text));
            let read = std::iter::from_fn(|| lines.next_filled().unwrap());
            let read: Vec<_> =
                read.map(|line| format!("{} {}", line.number, line.text.escape_ascii())).collect();
            assert_eq!(read, ["1 a", "3 bb", "4 c", "6 d"]);
        }
    }
}
