//! Keeps a reader from looking at a line just before it is written.
//!
//! Each look takes the line from the writer that has claimed it, which then has to wait a whole
//! crossing to get it back. So a reader that expects an answer holds off until that is due, which it
//! learns from the answers before. And one that has caught up with a stream lets the writer get ahead.

use std::time::{Duration, Instant};

/// The longest lull, in nanoseconds. Beside a longer wait, one crossing matters little.
const LONGEST: u32 = 800;
/// A look that is too early costs more than one that is too late. These steps settle where about one
/// in six is.
const LONGER: u32 = 16;
const SHORTER: u32 = 3;
/// An answer that took more looks than this was not nearly due.
const NEAR_MISS: u32 = 16;
/// A lull in a stream is about twice what its last batch took to write, so a short one loses little.
const PER_LINE: u64 = 16;
/// So much of a lull is waited out within one poll, as the next poll could well come later.
const REST: Duration = Duration::from_nanos(200);
/// A poll that is this late shows an application that has other things to do.
const ABSENCE: Duration = Duration::from_micros(2);

#[derive(Clone, Copy, Debug, Default)]
enum State {
    #[default]
    Over,
    /// It starts with the next poll, so that sending reads no clock.
    Due,
    Until(Instant),
}

/// One channel's lulls.
#[derive(Debug, Default)]
pub struct Lull {
    state: State,
    /// How long to hold off for an answer, in nanoseconds.
    length: u32,
    /// Looks at the ring since this side last sent.
    looks: u32,
}

impl Lull {
    /// Notes that this side has sent. That may only acknowledge a stream, whose lull then stands.
    #[inline(always)]
    pub fn await_answer(&mut self) {
        self.looks = 0;
        if self.length > 0 && matches!(self.state, State::Over) {
            self.state = State::Due;
        }
    }

    /// Notes that this side has read all there is of a stream, so many `lines` of it in one go.
    #[inline(never)]
    pub fn fall_behind(&mut self, lines: usize) {
        let length = (lines as u64 * PER_LINE).min(LONGEST.into());
        self.state = State::Until(Instant::now() + Duration::from_nanos(length));
    }

    /// Whether to look at the ring in this poll.
    #[inline(always)]
    pub fn allows_look(&mut self) -> bool {
        let is_over = matches!(self.state, State::Over) || self.ends_now();
        self.looks = self.looks.saturating_add(is_over.into());
        is_over
    }

    #[inline(never)]
    fn ends_now(&mut self) -> bool {
        let mut now = Instant::now();
        let end = match self.state {
            State::Until(end) => end,
            _ => now + Duration::from_nanos(self.length.into()),
        };
        if end > now + REST {
            self.state = State::Until(end);
            return false;
        }
        if now > end + ABSENCE {
            self.length /= 2;
        }
        while now < end {
            now = Instant::now();
        }
        self.state = State::Over;
        true
    }

    /// Learns from the first frame of the peer's turn. It `is_answer` if the peer had read all that
    /// this side sent; otherwise the two send at once, and neither should hold off.
    #[inline(always)]
    pub fn learn(&mut self, is_answer: bool) {
        self.length = match self.looks {
            _ if !is_answer => self.length / 2,
            2..=NEAR_MISS => (self.length + LONGER).min(LONGEST),
            _ => self.length.saturating_sub(SHORTER),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lull after many turns whose first frames come `due` ns after a send, looked for every 50.
    fn settled(lull: &mut Lull, due: u32, is_answer: bool) -> u32 {
        for _ in 0..500 {
            lull.looks = 1 + due.saturating_sub(lull.length).div_ceil(50);
            lull.learn(is_answer);
        }
        lull.length
    }

    #[test]
    fn a_lull_lasts_until_answers_are_due_and_only_for_answers_that_are_near() {
        let mut lull = Lull::default();
        for due in [300, 700, 100] {
            assert!(settled(&mut lull, due, true).abs_diff(due) <= LONGER);
        }
        assert_eq!(settled(&mut lull, 1000, true), 0);
        assert!(settled(&mut lull, 300, true) > 0);
        assert_eq!(settled(&mut lull, 300, false), 0);
    }
}
