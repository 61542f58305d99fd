//! Slabs whose keys have a type of their own.

use std::{
    marker::PhantomData,
    ops::{Index, IndexMut},
};

use slab::Slab;

/// A key of a [`Table`]. Declare one with [`table_id!`](crate::table_id).
pub trait Id: Copy {
    /// The key of the entry at `index`.
    fn at(index: usize) -> Self;
    /// The reverse of [`Self::at`].
    fn index(self) -> usize;
}

/// Declares a key type.
#[macro_export]
macro_rules! table_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub struct $name(pub u32);

        impl $crate::base::table::Id for $name {
            #[inline]
            fn at(index: usize) -> Self {
                Self(index as u32)
            }

            #[inline]
            fn index(self) -> usize {
                self.0 as usize
            }
        }
    };
}

/// Values under small keys, which are reused after removal. Indexing by a vacant key panics.
#[derive(Debug)]
pub struct Table<I, T>(Slab<T>, PhantomData<I>);

impl<I, T> Default for Table<I, T> {
    fn default() -> Self {
        Self(Slab::new(), PhantomData)
    }
}

impl<I: Id, T> Table<I, T> {
    /// Stores `value`, and returns its key.
    #[inline]
    pub fn insert(&mut self, value: T) -> I {
        I::at(self.0.insert(value))
    }

    /// The key that the next insertion will get.
    #[inline]
    pub fn next_id(&self) -> I {
        I::at(self.0.vacant_key())
    }

    /// Takes out a value that is known to be there.
    #[inline]
    pub fn remove(&mut self, id: I) -> T {
        self.0.remove(id.index())
    }

    /// The value, if there is one.
    #[inline]
    pub fn get(&self, id: I) -> Option<&T> {
        self.0.get(id.index())
    }

    /// The value, if there is one.
    #[inline]
    pub fn get_mut(&mut self, id: I) -> Option<&mut T> {
        self.0.get_mut(id.index())
    }

    /// Whether there are no values.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Every key and value.
    pub fn iter(&self) -> impl Iterator<Item = (I, &T)> {
        self.0.iter().map(|(index, value)| (I::at(index), value))
    }

    /// Every key and value.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (I, &mut T)> {
        self.0.iter_mut().map(|(index, value)| (I::at(index), value))
    }

    /// The keys of the values that pass `test`, for a caller that goes on to change the table.
    pub fn ids_where(&self, test: impl Fn(&T) -> bool) -> Vec<I> {
        self.iter().filter(|(_, value)| test(value)).map(|(id, _)| id).collect()
    }
}

impl<I: Id, T> Index<I> for Table<I, T> {
    type Output = T;

    #[inline]
    fn index(&self, id: I) -> &T {
        &self.0[id.index()]
    }
}

impl<I: Id, T> IndexMut<I> for Table<I, T> {
    #[inline]
    fn index_mut(&mut self, id: I) -> &mut T {
        &mut self.0[id.index()]
    }
}
