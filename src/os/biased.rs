//! A lock that its usual holder takes with plain loads and stores.
//!
//! An atomic read-modify-write waits for the stores before it, and after a send those are stores to
//! lines that another core holds. So the one thread that keeps taking the lock, its owner, only
//! raises a flag. Any other thread takes a mutex and fences the owner from outside. The owner then
//! uses the mutex too, until it has had the lock to itself for a while.

use std::{
    cell::UnsafeCell,
    ops::{Deref, DerefMut},
};

use platform::{Mutex, MutexGuard};

use super::atomics::{
    AtomicBool, AtomicUsize,
    Ordering::{Acquire, Relaxed, Release},
    yield_now,
};

#[cfg(not(loom))]
mod platform {
    use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

    pub use parking_lot::{Mutex, MutexGuard};

    pub use crate::os::thread::{current, enable_fence_all, fence_all};

    /// Turns at the mutex, with no other thread between, that earn the bias.
    pub const STREAK: u32 = 128;

    /// Pairs with `fence_all`, which turns it into a real fence when that matters.
    #[inline]
    pub fn light_fence() {
        compiler_fence(SeqCst);
    }

    pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
        mutex.lock()
    }
}

#[cfg(loom)]
mod platform {
    pub use self::fence_all as light_fence;
    use loom::sync::atomic::{Ordering::SeqCst, fence};
    pub use loom::sync::{Mutex, MutexGuard};

    pub const STREAK: u32 = 1;

    pub fn current() -> usize {
        loom::thread_local!(static MARK: Box<u8> = Box::new(0));
        MARK.with(|mark| std::ptr::from_ref(&**mark) as usize)
    }

    pub fn enable_fence_all() -> bool {
        true
    }

    pub fn fence_all() {
        fence(SeqCst);
    }

    pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
        mutex.lock().unwrap()
    }
}

/// The thread that took the mutex last, and how many times in a row.
#[derive(Default)]
struct Streak {
    thread: usize,
    turns: u32,
    /// Set once. A second owner could have its flag cleared by a late store of the first.
    owner: Option<usize>,
}

/// Mutual exclusion that is nearly free for one thread. It is not reentrant.
pub struct BiasedLock<T> {
    /// The owner while it may pass the mutex by; otherwise 0.
    favoured: AtomicUsize,
    owner_is_inside: AtomicBool,
    streak: Mutex<Streak>,
    can_fence: bool,
    value: UnsafeCell<T>,
}

// SAFETY: only the one guard reaches the value.
unsafe impl<T: Send> Sync for BiasedLock<T> {}

/// Access to the value of a [`BiasedLock`].
pub struct Guard<'a, T> {
    lock: &'a BiasedLock<T>,
    mutex: Option<MutexGuard<'a, Streak>>,
}

impl<T> BiasedLock<T> {
    /// A lock with no owner yet.
    pub fn new(value: T) -> Self {
        Self {
            favoured: AtomicUsize::new(0),
            owner_is_inside: AtomicBool::new(false),
            streak: Mutex::new(Streak::default()),
            can_fence: platform::enable_fence_all(),
            value: UnsafeCell::new(value),
        }
    }

    /// Takes the lock, as a thread that may become its owner.
    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        let thread = platform::current();
        if self.favoured.load(Relaxed) == thread {
            self.owner_is_inside.store(true, Relaxed);
            platform::light_fence();
            if self.favoured.load(Relaxed) == thread {
                return Guard { lock: self, mutex: None };
            }
            self.owner_is_inside.store(false, Release);
        }
        Guard { lock: self, mutex: Some(self.earn_bias(thread)) }
    }

    /// Takes the lock, as a thread that never becomes its owner.
    pub fn visit(&self) -> Guard<'_, T> {
        Guard { lock: self, mutex: Some(self.exclude_owner(platform::current())) }
    }

    #[cold]
    fn earn_bias(&self, thread: usize) -> MutexGuard<'_, Streak> {
        let mut streak = self.exclude_owner(thread);
        streak.turns = streak.turns.saturating_add(1);
        if self.can_fence
            && streak.turns >= platform::STREAK
            && *streak.owner.get_or_insert(thread) == thread
        {
            self.favoured.store(thread, Relaxed);
        }
        streak
    }

    fn exclude_owner(&self, thread: usize) -> MutexGuard<'_, Streak> {
        let mut streak = platform::lock(&self.streak);
        if streak.thread != thread {
            (streak.thread, streak.turns) = (thread, 0);
        }
        if self.favoured.load(Relaxed) != 0 {
            self.favoured.store(0, Relaxed);
            platform::fence_all();
            // Acquires what the owner did inside.
            while self.owner_is_inside.load(Acquire) {
                yield_now();
            }
        }
        streak
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.mutex.is_none() {
            // Releases what the owner did inside.
            self.lock.owner_is_inside.store(false, Release);
        }
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard.
        unsafe { &mut *self.lock.value.get() }
    }
}

#[cfg(all(test, loom))]
mod loom_tests {
    use loom::{cell::Cell, sync::Arc, thread};

    use super::*;

    #[test]
    fn the_owner_and_a_visitor_are_never_inside_together() {
        loom::model(|| {
            let add_one = |count: Guard<'_, Cell<u32>>| count.set(count.get() + 1);
            let lock = Arc::new(BiasedLock::new(Cell::new(0)));
            let visited = lock.clone();
            let visitor = thread::spawn(move || add_one(visited.visit()));
            (0..3).for_each(|_| add_one(lock.lock()));
            visitor.join().unwrap();
            assert_eq!(lock.lock().get(), 4);
        });
    }
}
