//! A small map from names to values, which a request is built of.

use std::borrow::Cow;

/// Values by name, the first `N` of them inline. A `SmallVec` would make a request invariant in its lifetime.
#[derive(Clone)]
pub(crate) struct Named<'a, T, const N: usize> {
    /// Filled from the front.
    inline: [Option<Item<'a, T>>; N],
    overflow: Vec<Item<'a, T>>,
}

#[derive(Clone)]
pub(crate) struct Item<'a, T> {
    tag: Tag,
    name: Cow<'a, str>,
    value: T,
}

/// A name's length and its first seven bytes. One comparison of tags tells most names apart, and that of a literal is
/// worked out at compile time.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Tag(u64);

impl Tag {
    #[inline(always)]
    pub(crate) fn of(name: &str) -> Self {
        Self(
            name.bytes().take(7).fold(0, |tag, byte| tag << 8 | u64::from(byte)) << 8
                | name.len().min(255) as u64,
        )
    }
}

impl<'a, T> Item<'a, T> {
    #[inline(always)]
    fn new(name: Cow<'a, str>, value: T) -> Self {
        Self { tag: Tag::of(&name), name, value }
    }

    #[inline(always)]
    fn is(&self, tag: Tag, name: &str) -> bool {
        self.tag == tag && (name.len() <= 7 || self.name == name)
    }
}

impl<'a, T, const N: usize> Named<'a, T, N> {
    #[inline(always)]
    pub(crate) fn new() -> Self
    where
        [Option<Item<'a, T>>; N]: Default,
    {
        Self { inline: Default::default(), overflow: Vec::new() }
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.inline[0].is_none()
    }

    /// Whether another name would allocate.
    #[inline(always)]
    pub(crate) fn is_full(&self) -> bool {
        self.inline[N - 1].is_some()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &T)> {
        self.inline.iter().flatten().chain(&self.overflow).map(|item| (&*item.name, &item.value))
    }

    #[inline(always)]
    pub(crate) fn get(&self, tag: Tag, name: &str) -> Option<&T> {
        for item in &self.inline {
            let item = item.as_ref()?;
            if item.is(tag, name) {
                return Some(&item.value);
            }
        }
        self.overflow.iter().find(|item| item.is(tag, name)).map(|item| &item.value)
    }

    #[inline(always)]
    pub(crate) fn set(&mut self, name: Cow<'a, str>, value: T) {
        let item = Item::new(name, value);
        match self.inline.iter_mut().find(|place| place.as_ref().is_none_or(|it| it.is(item.tag, &item.name)))
        {
            Some(place) => *place = Some(item),
            None => set_in(&mut self.overflow, item),
        }
    }

    pub(crate) fn into_owned<U>(self, own: impl Fn(T) -> U) -> Named<'static, U, N> {
        let own = |Item { tag, name, value }| Item {
            tag,
            name: Cow::Owned(Cow::into_owned(name)),
            value: own(value),
        };
        Named {
            inline: self.inline.map(|item| item.map(own)),
            overflow: self.overflow.into_iter().map(own).collect(),
        }
    }
}

impl<'a, T> Named<'a, T, 8> {
    /// As [`set`](Self::set), with no loop and no pointer to itself. The compiler can then follow a chain of these,
    /// and write only its result. Otherwise it would copy the whole map at each step.
    #[inline(always)]
    pub(crate) fn set_unrolled(&mut self, name: Cow<'a, str>, value: T) {
        let item = Item::new(name, value);
        macro_rules! try_places {
            ($($index:literal)*) => {$(
                let place = &mut self.inline[$index];
                if match place { None => true, Some(other) => other.is(item.tag, &item.name) } {
                    return drop(place.replace(item));
                }
            )*};
        }
        try_places!(0 1 2 3 4 5 6 7);
        let mut overflow = std::mem::take(&mut self.overflow);
        set_in(&mut overflow, item);
        // An assignment would drop the old value through a pointer into the map.
        drop(std::mem::replace(&mut self.overflow, overflow));
    }
}

#[cold]
fn set_in<'a, T>(items: &mut Vec<Item<'a, T>>, item: Item<'a, T>) {
    match items.iter_mut().find(|other| other.is(item.tag, &item.name)) {
        Some(earlier) => *earlier = item,
        None => items.push(item),
    }
}
