//! Triggered operations and deferred work: what waits for a counter to reach a threshold.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashMap;

use super::{
    context::ContextRef,
    counter::{Counter, CounterId, Counts},
    domain::{Domain, State},
    objects::{SILENT, UNCOUNTED},
    post::{Receive, Transmit},
};
use crate::{
    base::{
        error::{Error, Result},
        sys::*,
    },
    memory::buffer::Buffer,
    protocol::{Action, Host, ReporterId, Token, wire::Segment},
};

/// When an operation starts.
#[derive(Clone, Copy)]
pub struct Trigger<'a> {
    /// What it waits for.
    pub counter: &'a Counter,
    /// The count that it waits for.
    pub threshold: u64,
    /// `None` for a triggered operation.
    pub work: Option<Work<'a>>,
}

/// What sets deferred work apart from a triggered operation. Its threshold also counts errors, and
/// its endpoint reports its success only under `FI_COMPLETION`.
#[derive(Clone, Copy)]
pub struct Work<'a> {
    /// What it is cancelled by.
    pub handle: usize,
    /// Counts its end.
    pub completion: Option<&'a Counter>,
}

/// A [`Transmit`] that has outlived its call.
struct HeldTransmit {
    action: Action,
    payload: Buffer,
    result: Buffer,
    segments: Box<[Segment]>,
    address: fi_addr_t,
    data: u64,
    flags: u64,
}

/// A [`Receive`] that has outlived its call.
struct HeldReceive {
    buffer: Buffer,
    address: fi_addr_t,
    tag: Option<(u64, u64)>,
    flags: u64,
}

enum Deed {
    Transmit(Token, HeldTransmit),
    Receive(Token, HeldReceive),
    Count { counter: CounterId, value: u64, adds: bool },
}

impl Deed {
    fn token(&self) -> Option<Token> {
        match self {
            Self::Transmit(token, _) | Self::Receive(token, _) => Some(*token),
            Self::Count { .. } => None,
        }
    }
}

struct Waiting {
    /// Its handle, if it is deferred work.
    work: Option<usize>,
    deed: Deed,
}

/// What a threshold is compared with.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Gauge {
    counter: CounterId,
    counts_errors: bool,
}

impl Gauge {
    fn read(self, counts: Counts) -> u64 {
        counts.successes.saturating_add(if self.counts_errors { counts.errors } else { 0 })
    }
}

/// A threshold, and then the order of submission.
type Turn = (u64, u64);

#[derive(Default)]
pub(super) struct Deferred {
    /// No line is empty.
    lines: HashMap<Gauge, BTreeMap<Turn, Waiting>>,
    submitted: u64,
}

impl Deferred {
    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    fn push(&mut self, trigger: Trigger<'_>, deed: Deed) {
        let work = trigger.work.map(|work| work.handle);
        let gauge = Gauge { counter: trigger.counter.id, counts_errors: work.is_some() };
        self.submitted += 1;
        let line = self.lines.entry(gauge).or_default();
        line.insert((trigger.threshold, self.submitted), Waiting { work, deed });
    }

    fn pop_due(&mut self, counts: impl Fn(CounterId) -> Counts) -> Option<Deed> {
        let heads =
            self.lines.iter().flat_map(|(gauge, line)| Some((*gauge, *line.keys().next()?)));
        let (gauge, _) = heads
            .filter(|(gauge, (threshold, _))| *threshold <= gauge.read(counts(gauge.counter)))
            .min_by_key(|(_, turn)| *turn)?;
        let line = self.lines.get_mut(&gauge)?;
        let (_, waiting) = line.pop_first()?;
        if line.is_empty() {
            self.lines.remove(&gauge);
        }
        Some(waiting.deed)
    }

    /// Takes out what passes `test`, which is also given the counter that it waits for.
    fn extract(&mut self, mut test: impl FnMut(CounterId, &Waiting) -> bool) -> Vec<Waiting> {
        let mut taken = Vec::new();
        self.lines.retain(|gauge, line| {
            let passing = line.extract_if(.., |_, waiting| test(gauge.counter, waiting));
            taken.extend(passing.map(|(_, waiting)| waiting));
            !line.is_empty()
        });
        taken
    }

    pub fn forget_context(&mut self, context: ReporterId) {
        self.extract(|_, waiting| waiting.deed.token().is_some_and(|t| t.reporter == context));
    }
}

impl State {
    /// Starts all whose thresholds have been reached, lowest first. Returns whether any had.
    pub(super) fn start_deferred(&mut self) -> bool {
        let mut has_started = false;
        while let Some(deed) =
            self.agenda.deferred.pop_due(|counter| self.sessions.engine.host.counters[counter])
        {
            has_started = true;
            let token = deed.token();
            if let (Err(error), Some(token)) = (self.perform(deed), token) {
                self.objects().ended(token, Some(error));
            }
        }
        has_started
    }

    fn perform(&mut self, deed: Deed) -> Result<()> {
        match deed {
            Deed::Transmit(token, held) => {
                let HeldTransmit { action, address, data, flags, .. } = held;
                let (payload, result, segments) = (&held.payload, &held.result, &*held.segments);
                let context = token.context;
                self.transmit(
                    token,
                    Transmit { action, payload, result, segments, address, data, context, flags },
                )
            }
            Deed::Receive(token, HeldReceive { ref buffer, address, tag, flags }) => {
                self.receive(token, Receive { buffer, address, tag, context: token.context, flags })
            }
            Deed::Count { counter, value, adds } => {
                let count = &mut self.objects().counters[counter].successes;
                Ok(*count = if adds { count.wrapping_add(value) } else { value })
            }
        }
    }

    fn cancel_where(&mut self, test: impl FnMut(CounterId, &Waiting) -> bool) -> bool {
        let cancelled = self.agenda.deferred.extract(test);
        for token in cancelled.iter().filter_map(|waiting| waiting.deed.token()) {
            self.objects().ended(token, Some(Error::CANCELED));
        }
        !cancelled.is_empty()
    }

    /// Cancels one operation that has yet to start. Returns whether there was one.
    pub(super) fn cancel_deferred(&mut self, reporter: ReporterId, context: usize) -> bool {
        let mut is_sought = true;
        self.cancel_where(|_, waiting| {
            waiting.deed.token().is_some_and(|t| (t.reporter, t.context) == (reporter, context))
                && std::mem::take(&mut is_sought)
        })
    }

    /// Cancels what waits for a counter that is closing, or would change it.
    pub(super) fn forget_counter(&mut self, closing: CounterId) {
        self.objects().followers.forget(closing);
        self.cancel_where(|awaited, waiting| {
            awaited == closing
                || matches!(waiting.deed, Deed::Count { counter, .. } if counter == closing)
        });
    }
}

impl Trigger<'_> {
    fn check_domain(&self, domain: &Arc<Domain>) -> Result<()> {
        let counters = [Some(self.counter), self.work.and_then(|work| work.completion)];
        let is_own = |counter: &Counter| Arc::ptr_eq(&counter.domain, domain);
        if counters.iter().all(|counter| counter.is_none_or(is_own)) {
            Ok(())
        } else {
            Err(Error::DOMAIN)
        }
    }

    /// Adds `value` to the successes of `counter` when the time comes, or else sets them to it.
    pub fn count(self, counter: &Counter, value: u64, adds: bool) -> Result<()> {
        self.check_domain(&counter.domain)?;
        let deed = Deed::Count { counter: counter.id, value, adds };
        Ok(counter.domain.with(|state| state.plan().deferred.push(self, deed)))
    }

    /// Posts a send, RMA or atomic operation when the time comes.
    pub fn transmit(self, on: &ContextRef, transmit: Transmit<'_>) -> Result<()> {
        let transmit = Transmit { flags: transmit.flags & !FI_TRIGGER, ..transmit };
        transmit.check()?;
        let Transmit { action, payload, result, segments, address, data, flags, .. } = transmit;
        let payload =
            if flags & FI_INJECT != 0 { Buffer::owned(payload.to_vec()) } else { payload.clone() };
        let (result, segments) = (result.clone(), segments.into());
        let held = HeldTransmit { action, payload, result, segments, address, data, flags };
        self.post(on, transmit.token(on.id), |token| Deed::Transmit(token, held))
    }

    /// Posts a receive when the time comes.
    pub fn receive(self, on: &ContextRef, receive: Receive<'_>) -> Result<()> {
        let Receive { buffer, address, tag, flags, .. } = receive;
        let held = HeldReceive { buffer: buffer.clone(), address, tag, flags: flags & !FI_TRIGGER };
        self.post(on, receive.token(on.id), |token| Deed::Receive(token, held))
    }

    fn post(
        self,
        on: &ContextRef,
        mut token: Token,
        deed: impl FnOnce(Token) -> Deed,
    ) -> Result<()> {
        self.check_domain(&on.domain)?;
        on.domain.with(|state| {
            let objects = state.objects();
            let context = &objects.contexts[on.id];
            if !context.is_enabled {
                return Err(Error::BAD_STATE);
            }
            if let Some(work) = self.work {
                let completion = work.completion.map(|counter| counter.id);
                if token.flags & FI_COMPLETION == 0 {
                    token.flags |= SILENT | UNCOUNTED;
                } else if completion.is_some() && context.counters.contains(&completion) {
                    token.flags |= UNCOUNTED;
                }
                token.flags |= completion.map_or(0, |counter| objects.followers.mark(counter));
            }
            Ok(state.plan().deferred.push(self, deed(token)))
        })
    }
}

impl Domain {
    /// Drops the work with this handle, unless it has started.
    pub fn cancel_work(&self, handle: usize) -> Result<()> {
        let is_named = |_, waiting: &Waiting| waiting.work == Some(handle);
        let dropped = self.with(|state| state.agenda.deferred.extract(is_named));
        if dropped.is_empty() { Err(Error::NO_ENTRY) } else { Ok(()) }
    }

    /// Drops the work that waits for `counter`, or else all that waits.
    pub fn flush_work(self: &Arc<Self>, counter: Option<&Counter>) -> Result<()> {
        if counter.is_some_and(|counter| !Arc::ptr_eq(&counter.domain, self)) {
            return Err(Error::DOMAIN);
        }
        let is_meant = |awaited, waiting: &Waiting| {
            waiting.work.is_some() && counter.is_none_or(|counter| counter.id == awaited)
        };
        Ok(drop(self.with(|state| state.agenda.deferred.extract(is_meant))))
    }
}
