//! Flow control.
//!
//! An operation spends credit for the memory that it may take up at its receiver. Credit goes back
//! on arrival rather than on a match, so that unexpected messages never stand in the way of the one
//! that is awaited. What bounds them is the [`Budget`]: past it, senders keep their payloads, and
//! only past a far larger limit is credit withheld. Answers and acknowledgements need no credit.

use super::Violation;
use crate::memory::reserve;

/// The bytes that one credit stands for, and what a stored message takes besides its payload.
pub const UNIT: usize = 256;
/// The widest window. A header's 16 bits must hold this much credit, or as many acknowledgements.
const WIDEST: u32 = 1 << 15;

/// The credit for an operation that may leave `bytes` at its receiver.
#[inline]
pub fn cost(bytes: usize) -> u32 {
    (bytes / UNIT).min(WIDEST as usize) as u32 + 1
}

/// A domain's memory for unexpected messages.
#[derive(Debug)]
pub struct Budget {
    budget: usize,
    limit: usize,
    /// The two as they were set. They are lower while the heap is short.
    as_set: (usize, usize),
    first_window: u32,
    used: usize,
    /// What windows have grown by, in bytes.
    promised: usize,
    has_warned: bool,
}

impl Budget {
    /// The window that every peer starts with, on both sides.
    pub const FIRST_WINDOW: u32 = 1024;

    /// Payloads stay at their senders past `budget` bytes, and senders stop at `limit`.
    pub fn new(budget: usize, limit: usize, first_window: u32) -> Self {
        Self {
            budget: budget.min(limit),
            limit,
            as_set: (budget.min(limit), limit),
            first_window,
            used: 0,
            promised: 0,
            has_warned: false,
        }
    }

    pub(super) fn first_window(&self) -> u32 {
        self.first_window
    }

    #[inline]
    pub(super) fn is_scarce(&self) -> bool {
        self.used + self.promised > self.budget
    }

    #[inline]
    pub(super) fn is_exhausted(&self) -> bool {
        self.used > self.limit
    }

    pub(super) fn store(&mut self, bytes: usize) {
        if reserve::is_short() {
            // Most of the reserve is for what peers have credit for already.
            self.budget = self.budget.min(self.used);
            self.limit = self.limit.min(self.used + reserve::left() / 8);
        }
        self.used += UNIT + bytes;
        let (_, limit) = self.as_set;
        if self.used > limit && !std::mem::replace(&mut self.has_warned, true) {
            tracing::error!(
                "unexpected messages fill FI_WEFT_UNEXPECTED_LIMIT ({limit} bytes); senders wait until receives are posted"
            );
        }
    }

    /// Returns whether this lets stopped senders go on.
    pub(super) fn free(&mut self, bytes: usize) -> bool {
        let was_exhausted = self.is_exhausted();
        self.used -= UNIT + bytes;
        was_exhausted && !self.is_exhausted()
    }

    /// Undoes what a short heap did. Returns whether this lets stopped senders go on.
    pub(super) fn restore(&mut self) -> bool {
        let was_exhausted = self.is_exhausted();
        (self.budget, self.limit) = self.as_set;
        was_exhausted && !self.is_exhausted()
    }
}

/// The receiver's account of one peer's credit.
#[derive(Debug, Default)]
pub(super) struct Window {
    size: u32,
    owed: u32,
}

impl Window {
    pub fn open(budget: &Budget) -> Self {
        Self { size: budget.first_window, owed: 0 }
    }

    pub fn close(&mut self, budget: &mut Budget) {
        budget.promised -=
            std::mem::take(self).size.saturating_sub(budget.first_window) as usize * UNIT;
    }

    /// Counts an arrival. A sender may start a whole frame with any credit at all, so one
    /// such frame may overdraw. Returns whether credit is due without waiting for other traffic.
    #[inline]
    pub fn spend(&mut self, cost: u32) -> Result<bool, Violation> {
        if self.owed >= self.size {
            return Err(Violation(&"more than its credit allows"));
        }
        self.owed += cost;
        Ok(self.is_due())
    }

    /// Whether `cost` is within what the peer has left.
    pub fn covers(&self, cost: u32) -> bool {
        self.owed + cost <= self.size
    }

    #[inline]
    pub fn is_due(&self) -> bool {
        self.owed * 2 >= self.size
    }

    /// Doubles a busy peer's window, as long as windows take at most a quarter of the budget.
    pub fn widen(&mut self, budget: &mut Budget) {
        let bytes = self.size as usize * UNIT;
        if self.size * 2 <= WIDEST
            && !budget.is_scarce()
            && budget.promised + bytes <= budget.budget / 4
        {
            budget.promised += bytes;
            self.owed += self.size;
            self.size *= 2;
        }
    }

    /// The credit that the next frame can carry.
    #[inline]
    pub fn returnable(&self, budget: &Budget) -> u16 {
        if budget.is_exhausted() { 0 } else { self.owed as u16 }
    }

    #[inline]
    pub fn returned(&mut self, credit: u16) {
        self.owed -= u32::from(credit);
    }
}
