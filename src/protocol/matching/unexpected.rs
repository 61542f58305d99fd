//! Messages that wait for receives.

use std::collections::VecDeque;

use super::{Label, Mask, Pattern, SHORT, chains::Chains};
use crate::memory::reserve;

/// The most masks to keep an index for.
const MAX_INDEXES: usize = 8;

/// Where a message is, until the next removal.
#[derive(Clone, Copy, Debug)]
pub struct Place(usize);

/// The places, all below `end`, that searches with one mask have passed over.
#[derive(Debug)]
struct Index {
    mask: Mask,
    places: Chains<usize>,
    end: usize,
}

/// Messages in order of arrival.
#[derive(Debug)]
pub struct Unexpected<T> {
    /// Removal leaves a hole, so that indexes stay true. The front is never one.
    slots: VecDeque<Option<(Label, T)>>,
    /// The place of the front slot.
    start: usize,
    holes: usize,
    indexes: Vec<Index>,
}

impl<T> Default for Unexpected<T> {
    fn default() -> Self {
        Self { slots: VecDeque::new(), start: 0, holes: 0, indexes: Vec::new() }
    }
}

impl<T> Unexpected<T> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    #[inline]
    pub fn push(&mut self, label: Label, value: T) {
        reserve::grow(&mut self.slots);
        self.slots.push_back(Some((label, value)));
    }

    /// The earliest message that matches.
    #[inline]
    pub fn find(&mut self, pattern: &Pattern) -> Option<Place> {
        let matches = |slot: &Option<(Label, T)>| {
            slot.as_ref().is_some_and(|(label, _)| pattern.matches(*label))
        };
        let near = if self.indexes.is_empty() { SHORT } else { 1 };
        match self.slots.iter().take(near).position(matches) {
            Some(offset) => Some(Place(self.start + offset)),
            None if self.slots.len() <= near => None,
            None => self.search(pattern),
        }
    }

    fn search(&mut self, pattern: &Pattern) -> Option<Place> {
        let (mask, key) = (pattern.mask(), pattern.key());
        let index = self.indexes.iter().position(|index| index.mask == mask).unwrap_or_else(|| {
            self.indexes.truncate(MAX_INDEXES - 1);
            self.indexes.push(Index { mask, places: Chains::default(), end: self.start });
            self.indexes.len() - 1
        });
        let Index { places, end, .. } = &mut self.indexes[index];
        let label_at =
            |place: usize| Some(self.slots.get(place.checked_sub(self.start)?)?.as_ref()?.0);

        while let Some(&place) = places.front(key) {
            if label_at(place).is_some() {
                return Some(Place(place));
            }
            places.pop_front(key);
        }
        *end = self.start.max(*end);
        let last = self.start + self.slots.len();
        while *end < last && places.try_grow() {
            match label_at(*end) {
                Some(label) if pattern.matches(label) => return Some(Place(*end)),
                Some(label) => places.push_back(mask.key(label), *end),
                None => {}
            }
            *end += 1;
        }
        // Those that the index has no memory for.
        (*end..last)
            .find(|&place| label_at(place).is_some_and(|label| pattern.matches(label)))
            .map(Place)
    }

    pub fn get(&self, place: Place) -> &T {
        &self.slots[place.0 - self.start].as_ref().expect("it was found").1
    }

    #[inline]
    pub fn remove(&mut self, place: Place) -> T {
        let (_, value) = self.slots[place.0 - self.start].take().expect("it was found");
        self.holes += 1;
        while self.slots.pop_front_if(|slot| slot.is_none()).is_some() {
            self.start += 1;
            self.holes -= 1;
        }
        // Holes and stale index entries are swept once they outnumber the messages.
        let messages = self.slots.len() - self.holes;
        if self.holes + if self.indexes.is_empty() { 0 } else { self.start } > 2 * messages + SHORT
        {
            self.compact();
        }
        value
    }

    #[cold]
    fn compact(&mut self) {
        self.slots.retain(Option::is_some);
        self.slots.shrink_to(1024.max(4 * self.slots.len()));
        self.indexes.clear();
        (self.start, self.holes) = (0, 0);
    }

    /// Takes out the messages that pass `test`. Takes linear time.
    pub fn extract(&mut self, test: impl Fn(&T) -> bool) -> Vec<T> {
        let taken = self.slots.iter_mut().filter_map(|slot| slot.take_if(|(_, value)| test(value)));
        let taken = taken.map(|(_, value)| value).collect();
        self.compact();
        taken
    }
}
