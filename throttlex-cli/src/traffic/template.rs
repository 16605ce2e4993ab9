//! Lines that are described by an nginx `log_format` string, such as `$remote_addr [$time_local] "$request"`.

use std::ops::Range;

use memchr::{memchr, memchr2};

use crate::wording::excerpt;

const MAX_VARIABLES: usize = 256;

#[derive(Clone)]
pub struct Template {
    /// The text before the first variable.
    start: Vec<u8>,
    variables: Vec<Variable>,
}

#[derive(Clone)]
struct Variable {
    name: String,
    shape: Shape,
    /// The text between it and the next variable.
    then: Vec<u8>,
}

/// What a value can hold. That keeps a line of another format from fitting with its fields shifted.
#[derive(Clone, Copy, PartialEq)]
enum Shape {
    /// All up to the first quote that has no backslash before it.
    Quoted,
    /// All up to the `/` that starts the next variable, as in `$host$request_uri`.
    BeforePath,
    Number,
    Host,
    Word,
    /// A time as in `31/Jan/2026:09:00:00 +0100`.
    LocalTime,
    Any,
}

/// Where the values of a line lie, or how far a template got with it.
#[derive(Default)]
pub struct TemplateMatch {
    /// One for each variable.
    pub values: Vec<Range<usize>>,
    /// The furthest byte that any template has reached, and the variable that started there.
    furthest: (usize, usize),
    /// How many more bytes may be looked at, so that no line takes long.
    budget: usize,
}

impl Template {
    pub fn new(format: &str) -> Result<Self, String> {
        let format = format.replace("$uri$is_args$args", "$request_uri");
        let mut pieces = format.split('$');
        let start = pieces.next().unwrap_or_default().trim_start().as_bytes().to_vec();
        let mut variables: Vec<Variable> = Vec::new();
        for piece in pieces {
            let (name, then) = match piece.strip_prefix('{') {
                Some(braced) => braced.split_once('}').unwrap_or_default(),
                None => piece.split_at(piece.find(|letter| !is_name_part(letter)).unwrap_or(piece.len())),
            };
            if name.is_empty() {
                return Err(format!("`${}` does not start with a variable's name", excerpt(piece)));
            }
            let before = variables.last().map_or(&start, |last| &last.then);
            let is_quoted = before.ends_with(b"\"") && then.starts_with('"');
            if let Some(last) = variables.last_mut().filter(|last| last.then.is_empty()) {
                if !matches!(name, "request_uri" | "uri") {
                    return Err(format!(
                        "nothing shows where `${}` ends and `${}` starts: write one variable for both",
                        last.name,
                        excerpt(name)
                    ));
                }
                last.shape = Shape::BeforePath;
            }
            let shape = if is_quoted { Shape::Quoted } else { Shape::of(name) };
            variables.push(Variable { name: name.to_owned(), shape, then: then.into() });
        }
        if variables.len() > MAX_VARIABLES {
            return Err(format!("it is above the bound of {MAX_VARIABLES} variables"));
        }
        if let Some(last) = variables.last_mut() {
            last.then.truncate(last.then.trim_ascii_end().len());
        }
        Ok(Self { start, variables })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.variables.iter().map(|variable| variable.name.as_str())
    }

    /// Stops at the first quote after the variable at `last`, so that a fault in later fields costs no line.
    pub fn stop_after(&mut self, last: usize) {
        let mut later = self.variables.iter().enumerate().skip(last);
        if let Some((index, quote)) = later.find_map(|(index, it)| Some((index, memchr(b'"', &it.then)?))) {
            self.variables.truncate(index + 1);
            self.variables[index].then.truncate(quote + 1);
        }
    }

    /// Finds the values on `line`, and returns what follows the last. More fields may stand there.
    pub fn fit<'a>(&self, line: &'a [u8], fit: &mut TemplateMatch) -> Option<&'a [u8]> {
        fit.values.resize(self.variables.len(), 0..0);
        (fit.furthest, fit.budget) = ((0, 0), 16 * line.len() + 4_096);
        let indent = line.len() - line.trim_ascii_start().len();
        self.fit_from(0, line, after_text(&self.start, line, indent)?, fit).map(|end| &line[end..])
    }

    /// Why [`fit`](Self::fit) has just failed, and how far it got.
    pub fn misfit(&self, line: &[u8], fit: &TemplateMatch) -> (usize, String) {
        let (at, index) = fit.furthest;
        let text = |bytes| excerpt(&String::from_utf8_lossy(bytes));
        let wanted = match self.variables.get(index) {
            Some(Variable { name, then, .. }) if at > 0 => format!("${name}{}", text(then)),
            Some(Variable { name, then, .. }) => format!("{}${name}{}", text(&self.start), text(then)),
            None => text(&self.start),
        };
        (at, format!("it does not fit the format: `{wanted}` is not at `{}`", text(&line[at..])))
    }

    /// A value is as short as lets the rest of the line fit.
    fn fit_from(&self, index: usize, line: &[u8], start: usize, fit: &mut TemplateMatch) -> Option<usize> {
        let Some(Variable { shape, then, .. }) = self.variables.get(index) else { return Some(start) };
        fit.furthest = fit.furthest.max((start, index));
        let lengths = shape.lengths(&line[start..], then);
        fit.budget = fit.budget.checked_sub(if *shape == Shape::Any { 1 } else { lengths.end })?;
        let (mut end, last) = (start + lengths.start, start + lengths.end);
        let Some(first) = then.first() else {
            fit.values[index] = start..last;
            return self.fit_from(index + 1, line, last, fit).filter(|_| end <= last);
        };
        loop {
            let candidates = line.get(end..line.len().min(last + 1))?;
            let skipped = memchr(*first, candidates);
            fit.budget = fit.budget.checked_sub(skipped.unwrap_or(candidates.len()) + 1)?;
            end += skipped?;
            if let Some(next) = after_text(then, line, end)
                && let Some(rest) = self.fit_from(index + 1, line, next, fit)
            {
                fit.values[index] = start..end;
                return Some(rest);
            }
            end += 1;
        }
    }
}

impl Shape {
    fn of(name: &str) -> Self {
        match name {
            // These are lists if a request went to several upstreams, or whatever a client sent.
            _ if name.starts_with("upstream_") || name.starts_with("http_") => Self::Any,
            "status" | "msec" | "request_time" | "request_length" | "duration" => Self::Number,
            _ if name.ends_with("_port") || name.ends_with("_processing_time") => Self::Number,
            _ if name.split('_').any(|word| word == "bytes") => Self::Number,
            "host" | "server_name" => Self::Host,
            "remote_addr" | "remote_ident" | "ident_user" | "time_iso8601" | "request_method" => Self::Word,
            "time_local" => Self::LocalTime,
            _ => Self::Any,
        }
    }

    /// The least and the most bytes that a value at the start of `text` can have, before the text `then`.
    fn lengths(self, text: &[u8], then: &[u8]) -> Range<usize> {
        let run = |holds: fn(u8) -> bool| {
            let padding = text.iter().take_while(|byte| **byte == b' ').take(MAX_PADDING).count();
            padding + 1..padding + text[padding..].iter().take_while(|byte| holds(**byte)).count()
        };
        let exactly =
            |length: Option<usize>| length.map_or(text.len() + 1..text.len(), |length| length..length);
        match self {
            Self::Quoted => exactly(closing_quote(text)),
            Self::BeforePath => exactly(memchr(b'/', text)),
            Self::Number => run(|byte| byte.is_ascii_digit() || matches!(byte, b'.' | b'-' | b'+')),
            Self::Host => run(|byte| byte.is_ascii_alphanumeric() || b".-_:[]*".contains(&byte)),
            Self::Word => run(|byte| !byte.is_ascii_whitespace()),
            Self::LocalTime => {
                let own_space = if then.starts_with(b" ") { memchr(b' ', text) } else { None };
                own_space.map_or(0, |at| at + 1)..memchr2(b'[', b']', text).unwrap_or(text.len())
            }
            Self::Any => 0..text.len(),
        }
    }
}

/// The most spaces that are skipped where the format has one.
const MAX_PADDING: usize = 32;

fn is_name_part(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

/// Where `text` ends on `line`, if it starts at `at`. A space inside it stands for one or more.
fn after_text(text: &[u8], line: &[u8], mut at: usize) -> Option<usize> {
    let mut after_space = false;
    for byte in text {
        if after_space && *byte != b' ' {
            at += line[at..].iter().take_while(|byte| **byte == b' ').take(MAX_PADDING).count();
        }
        (line.get(at) == Some(byte)).then_some(())?;
        (at, after_space) = (at + 1, *byte == b' ');
    }
    Some(at)
}

fn closing_quote(text: &[u8]) -> Option<usize> {
    let mut at = 0;
    loop {
        at += memchr2(b'"', b'\\', text.get(at..)?)?;
        if text[at] == b'"' {
            return Some(at);
        }
        at += 2;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(format: &str, line: &str) -> Option<String> {
        let mut fit = TemplateMatch::default();
        Template::new(format).unwrap().fit(line.as_bytes(), &mut fit)?;
        Some(fit.values.into_iter().map(|value| line[value].trim()).collect::<Vec<_>>().join("|"))
    }

    #[test]
    fn a_value_ends_where_the_rest_fits() {
        for (format, line, wanted) in [
            ("$remote_user [$time_local] \"$a\"", r#"a [b] c [T] "x \" y\\" more"#, r#"a [b] c|T|x \" y\\"#),
            ("$remote_addr:$remote_port $a", "2001:db8::1:443 x y", "2001:db8::1|443|x y"),
            ("$time_local $status", "05/Jan/2026:09:00:00 +0000 200 0.1", "05/Jan/2026:09:00:00 +0000|200"),
            ("$scheme://$host$request_uri ${a}s", "https://h/p?q 1s", "https|h|/p?q|1"),
            ("$uri$is_args$args\t$a\t$b", "/p?q\t\tx", "/p?q||x"),
            ("$a | $remote_addr - $b", "web-1   |  ::1  - x", "web-1|::1|x"),
            ("$upstream_addr $status", "a:1, b:2 : c:3 200", "a:1, b:2 : c:3|200"),
        ] {
            assert_eq!(values(format, line).as_deref(), Some(wanted), "{format}");
        }
    }

    #[test]
    fn a_line_of_another_format_does_not_fit() {
        for (format, line) in [
            ("\"$request\" $status", r#""GET /" "host" 200"#),
            ("\"$request\" $status", r#""GET /" "#),
            ("\"$request\"", r#""GET /\"#),
            ("$remote_addr - $a", "192.0.2.1, 192.0.2.2 - x"),
            ("$host$uri", "no-slash"),
            ("[$a]", "x [y]"),
        ] {
            assert_eq!(values(format, line), None, "{format} on {line}");
        }
    }

    #[test]
    fn no_line_makes_the_search_explode() {
        assert_eq!(values(&format!("{}!", "$a ".repeat(200)), &" ".repeat(1 << 20)), None);
        assert_eq!(values(&format!("{}!", "$a ".repeat(200)), &"x ".repeat(1 << 19)), None);
    }
}
