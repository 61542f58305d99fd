//! The timed loops between two ranks, and the checks of what they moved.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::{
    case::{Call, Pattern},
    link::Link,
};
use crate::client::WrongData;

/// Seeds of untouched buffers. Touched ones take their message's number.
const STALE: u64 = u64::MAX - 1;
const FRESH: u64 = u64::MAX - 2;

impl Link {
    /// What a round's time is divided by.
    pub fn operations_per_round(&self) -> u64 {
        let round_trip = !self.case.call.is_one_sided() && !self.case.both_ways;
        match self.case.pattern {
            Pattern::Latency if round_trip => 2,
            _ => self.batch as u64,
        }
    }

    /// Runs `rounds` of the case, checks the data, and gives the time of the rounds alone.
    pub fn timed(&mut self, rounds: u64) -> Result<Duration> {
        let memory = self.endpoint.memory();
        let (outgoing, incoming) = (self.outgoing.span(0), self.incoming.span(0));
        if self.case.call == Call::FetchAdd {
            memory.set_word(outgoing.offset, 1);
            memory.set_word(incoming.offset, 0);
        } else {
            memory.fill(outgoing, self.seed(FRESH, true));
            memory.fill(incoming, STALE);
        }
        let (call, pattern) = (self.case.call, self.case.pattern);
        let ping_pong = pattern == Pattern::Latency && !call.is_one_sided();
        let sends = self.leads || self.case.both_ways || ping_pong;
        let receives = !self.leads || self.case.both_ways || ping_pong;
        self.meet(|link| match pattern {
            _ if call.is_one_sided() || !receives => Ok(()),
            Pattern::Latency if link.leads || link.case.both_ways => Ok(()),
            Pattern::Latency => link.post(0),
            _ => (0..link.batch * rounds.min(2) as usize).try_for_each(|index| link.post(index)),
        })?;
        if call.is_one_sided() {
            // Upstream's `tcp` holds all that follows an unexpected message, even replies to reads.
            self.expect_signal(0, self.from)?;
        }

        let start = Instant::now();
        match pattern {
            _ if call.is_one_sided() => self.reach(if sends { rounds } else { 0 }),
            Pattern::Latency => self.ping_pong(rounds),
            _ => self.stream(rounds, sends, receives),
        }?;
        (0..2 * self.batch).try_for_each(|index| self.endpoint.wait(self.outgoing.slot(index)))?;
        let elapsed = start.elapsed();

        if !call.is_one_sided() {
            self.expect_signal(0, self.from)?;
        }
        // The target of one-sided calls makes progress here.
        self.finish_meeting()?;
        let memory = self.endpoint.memory();
        if call == Call::FetchAdd {
            self.check_sums(rounds * self.batch as u64, sends, receives)?;
        } else if !self.case.touch && if call == Call::Read { sends } else { receives } {
            memory.check(incoming, self.seed(FRESH, false))?;
        }
        Ok(elapsed)
    }

    /// The two directions carry different patterns, so an echo cannot pass for a delivery.
    #[inline(always)]
    fn seed(&self, number: u64, outgoing: bool) -> u64 {
        number ^ u64::from(self.leads == outgoing) << 63
    }

    #[inline(always)]
    fn post(&mut self, index: usize) -> Result<()> {
        let (slot, span, from) = (self.incoming.slot(index), self.incoming.span(index), self.from);
        self.endpoint.insist(|endpoint| endpoint.try_receive(slot, span, from))
    }

    #[inline(always)]
    fn send(&mut self, index: usize, number: u64) -> Result<()> {
        let (slot, span, to) = (self.outgoing.slot(index), self.outgoing.span(index), self.to);
        if !self.inject {
            self.endpoint.wait(slot)?;
        }
        if self.case.touch {
            self.endpoint.memory().fill(span, self.seed(number, true));
        }
        if self.inject {
            self.endpoint.insist(|endpoint| endpoint.try_inject(span, to))
        } else {
            self.endpoint.insist(|endpoint| endpoint.try_send(slot, span, to))
        }
    }

    #[inline(always)]
    fn take(&mut self, index: usize, number: u64) -> Result<()> {
        let (slot, span) = (self.incoming.slot(index), self.incoming.span(index));
        self.endpoint.wait(slot)?;
        if self.case.touch {
            self.endpoint.memory().check(span, self.seed(number, false))?;
        }
        self.endpoint.check_length(slot, span.len)
    }

    #[inline(never)]
    fn ping_pong(&mut self, rounds: u64) -> Result<()> {
        let answers = !self.leads && !self.case.both_ways;
        // A receive is posted while the message flies, unless its search is what is measured.
        let post_first = self.case.has_depth();
        for round in 0..rounds {
            if answers {
                self.take(0, round)?;
            }
            let posts = !answers || round + 1 < rounds;
            if posts && post_first {
                self.post(0)?;
            }
            self.send(0, round)?;
            if posts && !post_first {
                self.post(0)?;
            }
            if !answers {
                self.take(0, round)?;
            }
        }
        Ok(())
    }

    /// The receiver keeps two batches posted, and the sender stays within them. It learns that a
    /// batch has been taken from a signal or, when both send, from the batch that follows.
    #[inline(never)]
    fn stream(&mut self, rounds: u64, sends: bool, receives: bool) -> Result<()> {
        for round in 0..rounds {
            let half = (round % 2) as usize;
            let messages = (half * self.batch..(half + 1) * self.batch)
                .zip(round * self.batch as u64..u64::MAX);
            if !receives {
                self.expect_signal(half, self.from)?;
            }
            if sends {
                for (index, number) in messages.clone() {
                    self.send(index, number)?;
                }
            }
            if receives {
                for (index, number) in messages {
                    self.take(index, number)?;
                    if round + 2 < rounds {
                        self.post(index)?;
                    }
                }
            }
            if !sends {
                self.signal(self.to)?;
            }
        }
        if !receives {
            (0..2).try_for_each(|slot| self.endpoint.wait(slot))?;
        }
        Ok(())
    }

    /// One-sided calls, from our outgoing buffer to the peer's incoming one; reads go the other
    /// way. The last write of a stream waits for delivery, so the time covers what is in flight.
    #[inline(never)]
    fn reach(&mut self, rounds: u64) -> Result<()> {
        let (outgoing, incoming) = (self.outgoing.span(0), self.incoming.span(0));
        let source = self.peer_window.at(self.to.peer, outgoing.offset);
        let target = self.peer_window.at(self.to.peer, incoming.offset);
        let words = [outgoing.offset, self.fetched_offset()];
        let in_flight = if self.case.pattern == Pattern::Latency { 1 } else { 2 * self.batch };
        let (call, inject) = (self.case.call, self.inject);
        let slots = (self.outgoing.slot(0)..self.outgoing.slot(in_flight)).cycle();
        for (left, slot) in (0..rounds * self.batch as u64).rev().zip(slots) {
            self.endpoint.wait(slot)?;
            self.endpoint.insist(|endpoint| match call {
                Call::Read => endpoint.try_read(slot, incoming, source),
                Call::FetchAdd => endpoint.try_fetch_add(slot, words, target),
                _ if left == 0 => endpoint.try_write_delivered(slot, outgoing, target),
                _ if inject => endpoint.try_inject_write(outgoing, target),
                _ => endpoint.try_write(slot, outgoing, target),
            })?;
        }
        Ok(())
    }

    fn fetched_offset(&self) -> usize {
        self.outgoing.span(0).offset + 8
    }

    fn check_sums(&self, additions: u64, added: bool, was_added_to: bool) -> Result<()> {
        let sum = self.endpoint.memory().word(self.incoming.span(0).offset);
        let wrong_sum = || WrongData(format!("{additions} additions of 1 made {sum}"));
        ensure!(!was_added_to || sum == additions, wrong_sum());
        let fetched = self.endpoint.memory().word(self.fetched_offset());
        // Any of the calls in flight may have been the last to store its result.
        let in_stream = u64::from(self.case.pattern == Pattern::Stream);
        let last_calls =
            additions.saturating_sub(2 * (self.batch as u64 - 1) + in_stream)..=additions;
        let wrong_fetch = || WrongData(format!("addition {additions} fetched {fetched}"));
        ensure!(!added || last_calls.contains(&fetched.wrapping_add(1)), wrong_fetch());
        Ok(())
    }
}
