//! Guesses which lines of the rings are needed next, so that they can be on their way early.
//!
//! A line takes longer to cross between cores than a frame takes to deal with. Peers mostly take
//! turns, and a turn tends to be as long as the one before. So when the peer's turn starts, this side
//! claims the lines for its own next one; and while it waits, it polls all the lines of a short turn,
//! so that they arrive together. In a long turn, the writer claims lines some way ahead.

use std::{mem, ops::Range};

use super::ring::LINE;

/// More lines than this do not cross at once.
pub const SHORT_TURN: usize = 9 * LINE;
/// Larger frames are copied as whole lines, which need not be fetched first.
const SMALL_FRAME: usize = 17 * LINE;

/// How far ahead to claim in a long turn. Much further, and the reader's processor, which also
/// fetches ahead, takes the lines back.
#[inline(always)]
fn lookahead(frame: usize) -> usize {
    if frame <= SMALL_FRAME { (2 * frame).max(16 * LINE) } else { 0 }
}

/// The turns of one channel, in bytes of ring. A range is measured from the next frame's start.
#[derive(Debug, Default)]
pub struct Rhythm {
    is_own_turn: bool,
    /// This side's latest turn, and the last frame of it.
    sent: usize,
    last_frame: usize,
    /// The peer's latest turn, and how long it was expected to be.
    heard: usize,
    expected: usize,
    /// How far ahead lines have been claimed.
    claimed: usize,
}

impl Rhythm {
    /// Notes a frame that was sent, and gives the outgoing lines to claim.
    #[inline(always)]
    pub fn sent(&mut self, size: usize) -> Range<usize> {
        let before = if mem::replace(&mut self.is_own_turn, true) { self.sent } else { 0 };
        (self.sent, self.last_frame) = (before.wrapping_add(size), size);
        if self.is_opening() {
            self.claimed = 0;
            return 0..0;
        }
        // The reader polls the very next line, and would only take it back.
        let start = self.claimed.saturating_sub(size).max(LINE);
        self.claimed = lookahead(size);
        start..self.claimed
    }

    /// Whether this side's turn is still at its first frame or two.
    #[inline(always)]
    pub fn is_opening(&self) -> bool {
        self.sent <= 2 * self.last_frame
    }

    /// Whether this side has sent since it last heard.
    #[inline(always)]
    pub fn is_own_turn(&self) -> bool {
        self.is_own_turn
    }

    /// Whether the peer's turn is likely to be over.
    #[inline(always)]
    pub fn is_complete(&self) -> bool {
        self.heard == self.expected
    }

    /// Starts the peer's turn, whose first frame was written with `unread` bytes of this side's
    /// still to be read. A peer that is more than a turn behind is not taking turns.
    #[inline(always)]
    pub fn hear(&mut self, unread: usize) {
        self.is_own_turn = false;
        self.expected = if unread <= self.sent { self.heard } else { 0 };
        self.heard = 0;
    }

    /// The outgoing lines that this side's next turn is likely to start with.
    #[inline(always)]
    pub fn next_turn(&self) -> Range<usize> {
        0..if self.sent <= SHORT_TURN { self.sent } else { lookahead(self.last_frame).max(LINE) }
    }

    /// Notes a frame that has come.
    #[inline(always)]
    pub fn heard(&mut self, size: usize) {
        self.heard = self.heard.wrapping_add(size);
    }

    /// The incoming lines to poll, besides the first.
    #[inline(always)]
    pub fn awaited(&self) -> Range<usize> {
        LINE..if self.is_own_turn && self.heard <= SHORT_TURN { self.heard } else { 0 }
    }
}
