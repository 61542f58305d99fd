//! Receives that wait for messages.

use std::collections::VecDeque;

use super::{Label, Mask, Pattern, SHORT, chains::Chains};

/// A posted receive.
#[derive(Debug)]
pub struct Entry<T> {
    pub pattern: Pattern,
    pub value: T,
    /// Its place in posting order.
    number: u64,
}

/// Receives in posting order.
#[derive(Debug)]
pub struct Posted<T> {
    /// The oldest receives, those numbered below `hashed_below`.
    hashed: Vec<(Mask, Chains<Entry<T>>)>,
    hashed_below: u64,
    listed: VecDeque<Entry<T>>,
    next_number: u64,
}

impl<T> Default for Posted<T> {
    fn default() -> Self {
        Self { hashed: Vec::new(), hashed_below: 0, listed: VecDeque::new(), next_number: 0 }
    }
}

impl<T> Posted<T> {
    #[inline(always)]
    pub fn push(&mut self, pattern: Pattern, value: T) {
        self.listed.push_back(Entry { pattern, value, number: self.next_number });
        self.next_number += 1;
    }

    /// Whether [`Self::push`] would not allocate.
    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.listed.len() != self.listed.capacity()
    }

    /// The oldest receive, if it matches and is not hashed.
    #[inline(always)]
    pub fn oldest(&self, label: Label) -> Option<&T> {
        let entry = self
            .listed
            .front()
            .filter(|entry| self.hashed.is_empty() && entry.pattern.matches(label));
        entry.map(|entry| &entry.value)
    }

    /// Removes what [`Self::oldest`] gave.
    #[inline(always)]
    pub fn drop_oldest(&mut self) {
        self.listed.pop_front();
    }

    /// Takes out the earliest receive that matches.
    pub fn take(&mut self, label: Label) -> Option<Entry<T>> {
        let candidates = self.hashed.iter().enumerate();
        let candidates = candidates.filter_map(|(index, (mask, chains))| {
            Some((chains.front(mask.key(label))?.number, index))
        });
        if let Some((_, index)) = candidates.min() {
            let (mask, chains) = &mut self.hashed[index];
            let entry = chains.pop_front(mask.key(label));
            if chains.is_empty() {
                self.hashed.swap_remove(index);
            }
            return entry;
        }

        let place = self.listed.iter().position(|entry| entry.pattern.matches(label));
        let passed = place.unwrap_or(self.listed.len());
        let found = place.and_then(|place| self.listed.remove(place));
        for _ in 0..if passed > SHORT { passed } else { 0 } {
            let entry = self.listed.pop_front().expect("it was passed over");
            self.hashed_below = entry.number + 1;
            self.chains_for(entry.pattern.mask()).push_back(entry.pattern.key(), entry);
        }
        found
    }

    fn chains_for(&mut self, mask: Mask) -> &mut Chains<Entry<T>> {
        let index = self.hashed.iter().position(|(other, _)| *other == mask).unwrap_or_else(|| {
            self.hashed.push((mask, Chains::default()));
            self.hashed.len() - 1
        });
        &mut self.hashed[index].1
    }

    /// Undoes the latest [`Self::take`].
    pub fn put_back(&mut self, entry: Entry<T>) {
        if entry.number < self.hashed_below {
            self.chains_for(entry.pattern.mask()).push_front(entry.pattern.key(), entry);
        } else {
            self.listed
                .insert(self.listed.partition_point(|other| other.number < entry.number), entry);
        }
    }

    /// Takes out the receives that pass `test`, which sees them in order. Takes linear time.
    pub fn extract(&mut self, mut test: impl FnMut(&Entry<T>) -> bool) -> Vec<Entry<T>> {
        let mut all: Vec<_> =
            self.hashed.drain(..).flat_map(|(_, chains)| chains.into_values()).collect();
        all.sort_unstable_by_key(|entry| entry.number);
        all.extend(self.listed.drain(..));
        let extracted = all.extract_if(.., |entry| test(entry)).collect();
        (self.listed, self.hashed_below) = (all.into(), 0);
        extracted
    }
}
