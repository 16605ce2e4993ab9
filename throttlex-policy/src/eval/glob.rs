//! The patterns of `matches`.

use smallvec::SmallVec;

use super::trie::SEGMENT;

#[derive(Clone, Copy, PartialEq)]
enum Token {
    Byte(u8),
    /// `*`: any text without a `/`.
    Star,
    /// `**`: any text.
    Anything,
    /// `**/` at the start of a segment: any number of whole segments.
    Segments,
}

/// A pattern, matched by following all readings of it at once. No text can make it backtrack: the time is at
/// most the length of the text times that of the pattern.
pub(super) struct Glob {
    /// The text before the first wildcard.
    head: Box<[u8]>,
    tokens: Box<[Token]>,
}

/// Positions in the tokens, ascending.
type States = SmallVec<[u32; 32]>;

impl Glob {
    pub(super) fn new(pattern: &str) -> Self {
        let (head, mut rest) = pattern.as_bytes().split_at(pattern.find('*').unwrap_or(pattern.len()));
        let mut starts_segment = head.last().is_none_or(|last| *last == b'/');
        let mut tokens = Vec::new();
        while let Some(first) = rest.first() {
            let (token, length) = match rest.iter().take_while(|byte| **byte == b'*').count() {
                0 => (Token::Byte(*first), 1),
                1 => (Token::Star, 1),
                stars if starts_segment && rest.get(stars) == Some(&b'/') => (Token::Segments, stars + 1),
                stars => (Token::Anything, stars),
            };
            starts_segment = matches!(token, Token::Byte(b'/') | Token::Segments);
            tokens.push(token);
            rest = &rest[length..];
        }
        Self { head: head.into(), tokens: tokens.into() }
    }

    pub(super) fn matches(&self, text: &str) -> bool {
        let Some(mut text) = text.as_bytes().strip_prefix(&*self.head) else { return false };
        // Most patterns have only one reading, and need no set of states.
        let mut at = 0;
        loop {
            match self.tokens[at..] {
                [] => return text.is_empty(),
                [Token::Anything] => return true,
                [Token::Byte(byte), ..] if text.first() == Some(&byte) => text = &text[1..],
                [Token::Byte(_), ..] => return false,
                [Token::Star] | [Token::Star, Token::Byte(b'/'), ..] => text = after_segment(text),
                _ => return self.matches_from(at, text),
            }
            at += 1;
        }
    }

    /// How every matching text starts, in the form that a trie takes.
    pub(super) fn prefix(&self) -> Vec<u8> {
        let certain = (0..self.tokens.len()).map_while(|at| match self.tokens[at..] {
            [Token::Byte(byte), ..] => Some(byte),
            [Token::Star] | [Token::Star, Token::Byte(b'/'), ..] => Some(SEGMENT),
            _ => None,
        });
        self.head.iter().copied().chain(certain).collect()
    }

    fn matches_from(&self, start: usize, text: &[u8]) -> bool {
        let (mut states, mut next) = (&mut States::new(), &mut States::new());
        self.enter(states, start);
        for byte in text {
            for at in states.drain(..).map(|at| at as usize) {
                match self.tokens.get(at) {
                    Some(Token::Byte(wanted)) if wanted == byte => self.enter(next, at + 1),
                    Some(Token::Star) if *byte != b'/' => self.enter(next, at),
                    Some(Token::Anything) => self.enter(next, at),
                    Some(Token::Segments) if *byte == b'/' => self.enter(next, at),
                    Some(Token::Segments) => add(next, at),
                    _ => {}
                }
            }
            if next.is_empty() {
                return false;
            }
            std::mem::swap(&mut states, &mut next);
        }
        states.last() == Some(&(self.tokens.len() as u32))
    }

    /// Adds `at`, and what follows the wildcards there, since they can match nothing.
    fn enter(&self, states: &mut States, mut at: usize) {
        // Whatever added a later state has been through this one.
        if states.last().is_some_and(|last| *last as usize > at) {
            return;
        }
        add(states, at);
        while self.tokens.get(at).is_some_and(|token| !matches!(token, Token::Byte(_))) {
            at += 1;
            add(states, at);
        }
    }
}

/// `text` from its first `/` on.
pub(super) fn after_segment(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|byte| **byte != b'/').count()..]
}

fn add(states: &mut States, at: usize) {
    if states.last().is_none_or(|last| (*last as usize) < at) {
        states.push(at as u32);
    }
}
