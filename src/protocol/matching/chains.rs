//! A first-in, first-out queue for each key.

use std::collections::{VecDeque, hash_map::Entry};

use foldhash::HashMap;

use super::Label;

/// Most keys have one value, which then costs no allocation.
#[derive(Debug)]
struct Chain<T> {
    first: T,
    #[expect(clippy::box_collection, reason = "keeps the table's entries small")]
    rest: Option<Box<VecDeque<T>>>,
}

#[derive(Debug)]
pub struct Chains<T>(HashMap<Label, Chain<T>>);

impl<T> Default for Chains<T> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<T> Chains<T> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn front(&self, key: Label) -> Option<&T> {
        self.0.get(&key).map(|chain| &chain.first)
    }

    /// Makes room for another key. Returns false if there is no memory for it.
    pub fn try_grow(&mut self) -> bool {
        self.0.try_reserve(1).is_ok()
    }

    pub fn push_back(&mut self, key: Label, value: T) {
        match self.0.entry(key) {
            Entry::Occupied(chain) => {
                chain.into_mut().rest.get_or_insert_default().push_back(value)
            }
            Entry::Vacant(place) => _ = place.insert(Chain { first: value, rest: None }),
        }
    }

    pub fn push_front(&mut self, key: Label, value: T) {
        match self.0.get_mut(&key) {
            Some(Chain { first, rest }) => {
                rest.get_or_insert_default().push_front(std::mem::replace(first, value))
            }
            None => self.push_back(key, value),
        }
    }

    pub fn pop_front(&mut self, key: Label) -> Option<T> {
        let Entry::Occupied(mut chain) = self.0.entry(key) else { return None };
        Some(match chain.get_mut().rest.as_mut().and_then(|rest| rest.pop_front()) {
            Some(next) => std::mem::replace(&mut chain.get_mut().first, next),
            None => chain.remove().first,
        })
    }

    pub fn into_values(self) -> impl Iterator<Item = T> {
        self.0.into_values().flat_map(|Chain { first, rest }| {
            [first].into_iter().chain(rest.into_iter().flat_map(|rest| *rest))
        })
    }
}
