//! Finds, among many prefixes, those that a text starts with.

use super::glob::after_segment;

/// In a prefix: the rest of a path segment, whatever it is. No UTF-8 text has this byte.
pub(super) const SEGMENT: u8 = 0xff;
/// Prefixes are cut here, which bounds the recursion. A shorter prefix only finds more candidates.
const LONGEST: usize = 256;

/// A radix tree.
pub(super) struct Trie {
    /// What every prefix below starts with. It has no [`SEGMENT`].
    label: Box<[u8]>,
    /// The numbers of the prefixes that end after the label.
    here: Box<[u32]>,
    /// The byte that leads to each child, ascending.
    edges: Box<[u8]>,
    children: Box<[Trie]>,
}

impl Trie {
    /// `None` if there are no prefixes.
    pub(super) fn new(mut prefixes: Vec<(Vec<u8>, u32)>) -> Option<Self> {
        prefixes.iter_mut().for_each(|(prefix, _)| prefix.truncate(LONGEST));
        prefixes.sort_unstable();
        prefixes.dedup();
        (!prefixes.is_empty()).then(|| Self::below(&prefixes, 0))
    }

    /// Gives `found` the numbers of the prefixes that `text` starts with.
    pub(super) fn search(&self, mut text: &[u8], found: &mut impl FnMut(&[u32])) {
        let mut node = self;
        loop {
            if text.len() < node.label.len() || node.label.iter().zip(text).any(|(one, other)| one != other) {
                return;
            }
            text = &text[node.label.len()..];
            if !node.here.is_empty() {
                found(&node.here);
            }
            if let (Some(&SEGMENT), Some(child)) = (node.edges.last(), node.children.last()) {
                child.search(after_segment(text), found);
            }
            let Some((first, rest)) = text.split_first() else { return };
            let Ok(edge) = node.edges.binary_search(first) else { return };
            (node, text) = (&node.children[edge], rest);
        }
    }

    /// The node for sorted prefixes, at least one, that agree in their first `depth` bytes.
    fn below(prefixes: &[(Vec<u8>, u32)], depth: usize) -> Self {
        let (first, last) = (&prefixes[0].0[depth..], &prefixes[prefixes.len() - 1].0[depth..]);
        let shared =
            first.iter().zip(last).take_while(|(one, other)| one == other && **one != SEGMENT).count();
        let depth = depth + shared;
        let (ended, longer) =
            prefixes.split_at(prefixes.partition_point(|(prefix, _)| prefix.len() == depth));
        let groups = || longer.chunk_by(|(one, _), (other, _)| one[depth] == other[depth]);
        Self {
            label: first[..shared].into(),
            here: ended.iter().map(|(_, number)| *number).collect(),
            edges: groups().map(|group| group[0].0[depth]).collect(),
            children: groups().map(|group| Self::below(group, depth + 1)).collect(),
        }
    }
}
