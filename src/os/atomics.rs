//! The atomics of lock-free code: loom's when it checks that code, and otherwise the real ones.

#[cfg(not(loom))]
pub use std::{sync::atomic::*, thread::yield_now};

#[cfg(loom)]
pub use loom::{sync::atomic::*, thread::yield_now};
