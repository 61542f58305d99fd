//! A map from a table's keys, for what only some of its entries have.

use std::{
    marker::PhantomData,
    ops::{Index, IndexMut},
};

use super::table::Id;

/// Finds its values without hashing. Indexing by a key that has none panics.
#[derive(Debug)]
pub struct SparseMap<I, T>(Vec<Option<Box<T>>>, PhantomData<I>);

impl<I: Id, T> Default for SparseMap<I, T> {
    fn default() -> Self {
        Self(Vec::new(), PhantomData)
    }
}

impl<I: Id, T> SparseMap<I, T> {
    /// Sets a key's value.
    pub fn insert(&mut self, id: I, value: T) {
        if self.0.len() <= id.index() {
            self.0.resize_with(id.index() + 1, || None);
        }
        self.0[id.index()] = Some(Box::new(value));
    }

    /// Takes a key's value out.
    pub fn remove(&mut self, id: I) -> Option<Box<T>> {
        self.0.get_mut(id.index())?.take()
    }

    /// The value, if there is one.
    #[inline]
    pub fn get(&self, id: I) -> Option<&T> {
        self.0.get(id.index())?.as_deref()
    }

    /// The value, if there is one.
    #[inline]
    pub fn get_mut(&mut self, id: I) -> Option<&mut T> {
        self.0.get_mut(id.index())?.as_deref_mut()
    }

    /// Every key and value.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (I, &mut T)> {
        self.0
            .iter_mut()
            .enumerate()
            .filter_map(|(index, value)| Some((I::at(index), value.as_deref_mut()?)))
    }
}

impl<I: Id, T> Index<I> for SparseMap<I, T> {
    type Output = T;

    #[inline]
    fn index(&self, id: I) -> &T {
        self.get(id).expect("the key has a value")
    }
}

impl<I: Id, T> IndexMut<I> for SparseMap<I, T> {
    #[inline]
    fn index_mut(&mut self, id: I) -> &mut T {
        self.get_mut(id).expect("the key has a value")
    }
}
