//! A domain's queues, counters and address vectors, as the protocol and the sessions see them.

use super::{
    address_vector::{Addresses, AvId},
    agenda::{FOLLOWED, Followers},
    completion::{CqId, Entry, Queue},
    context::{Context, Counted, Side},
    counter::{CounterId, Counts},
    endpoint::EndpointState,
};
use crate::{
    base::{error::Error, sparse::SparseMap, sys::*, table::Table},
    memory::region::{Access, RegionId},
    os::cpu::out_of_line,
    protocol::{Host, Outcome, PortId, RemoteAccess, ReporterId, Token},
    session::{Name, News, Observer},
};

/// In a token's flags: a success is never reported, as for `fi_inject`.
pub const SILENT: u64 = FI_INJECT;
/// In a token's flags: it is not counted, as for a peek.
pub const UNCOUNTED: u64 = FI_PEEK;
/// The part of a token's flags that goes into its completion.
const REPORTED: u64 = !(SILENT | UNCOUNTED | FI_COMPLETION | FOLLOWED);

#[derive(Default)]
pub(super) struct Objects {
    pub cqs: Table<CqId, Queue>,
    pub counters: Table<CounterId, Counts>,
    pub contexts: Table<ReporterId, Context>,
    pub avs: Table<AvId, Addresses>,
    pub endpoints: SparseMap<PortId, EndpointState>,
    pub region_counters: SparseMap<RegionId, Vec<(CounterId, Access)>>,
    pub followers: Followers,
    /// A context with no queues, which takes over the operations of contexts that close.
    pub heir: Option<ReporterId>,
}

impl Objects {
    #[inline(always)]
    fn count(&mut self, counter: Option<CounterId>, has_failed: bool) {
        if let Some(counter) = counter {
            self.counters[counter].add_one(has_failed);
        }
    }

    /// The side that reports an operation with these flags, and its counter.
    #[inline(always)]
    fn destination(&self, token: &Token) -> (Side, Option<CounterId>) {
        let context = &self.contexts[token.reporter];
        let (side, counted) = match token.flags {
            flags if flags & FI_SEND != 0 => (context.tx, Counted::Send),
            flags if flags & FI_RECV != 0 => (context.rx, Counted::Receive),
            flags if flags & FI_WRITE != 0 => (context.tx, Counted::Write),
            _ => (context.tx, Counted::Read),
        };
        (side, context.counters[counted as usize].filter(|_| token.flags & UNCOUNTED == 0))
    }

    fn fail(
        &mut self,
        reporter: ReporterId,
        side: Side,
        entry: Entry,
        error: Error,
        overflow: usize,
        detail: &[u8],
    ) {
        self.contexts[reporter].errors +=
            u64::from(!matches!(error, Error::CANCELED | Error::NO_MESSAGE));
        if let Some(cq) = side.cq {
            self.cqs[cq].push_error(entry, error, overflow, detail);
        }
    }
}

impl Side {
    /// The queue for the success of an operation with these flags, if it is to be reported.
    #[inline(always)]
    fn queue_for(self, flags: u64) -> Option<CqId> {
        self.cq
            .filter(|_| flags & SILENT == 0 && (!self.is_selective || flags & FI_COMPLETION != 0))
    }
}

impl Host for Objects {
    #[inline(always)]
    fn ended(&mut self, token: Token, error: Option<Error>) {
        if token.flags & FOLLOWED != 0 {
            let this = &mut *self;
            out_of_line(move || this.follow(token, 0, 0, error));
        }
        let (side, counter) = self.destination(&token);
        self.count(counter, error.is_some());
        let entry = Entry::bare(token.context, token.flags & REPORTED);
        match (error, side.queue_for(token.flags)) {
            (Some(error), _) => {
                out_of_line(move || self.fail(token.reporter, side, entry, error, 0, &[]))
            }
            (None, Some(cq)) => self.cqs[cq].push(entry),
            (None, None) => {}
        }
    }

    #[inline(always)]
    fn received(&mut self, token: Token, outcome: Outcome<'_>) {
        let Outcome { len, overflow, address, tag, data, origin, releases, error } = outcome;
        let context = &self.contexts[token.reporter];
        let (side, counter) = (context.rx, context.counters[Counted::Receive as usize]);
        let is_stranger = context.refuses_strangers && origin.address == FI_ADDR_NOTAVAIL;
        let flags = token.flags & REPORTED
            | data.map_or(0, |_| FI_REMOTE_CQ_DATA)
            | if releases { FI_MULTI_RECV } else { 0 };
        let entry = Entry {
            context: token.context,
            flags,
            len,
            address,
            data: data.unwrap_or(0),
            tag,
            source: origin.address,
        };
        let error = error.or((overflow > 0).then_some(Error::TRUNCATED));
        if token.flags & FOLLOWED != 0 {
            let this = &mut *self;
            out_of_line(move || this.follow(token, len, data.unwrap_or(0), error));
        }
        self.count(counter.filter(|_| token.flags & UNCOUNTED == 0), error.is_some());
        match error {
            Some(error) => {
                out_of_line(move || self.fail(token.reporter, side, entry, error, overflow, &[]))
            }
            None if is_stranger => out_of_line(move || {
                self.fail(
                    token.reporter,
                    side,
                    entry,
                    Error::ADDRESS_NOT_AVAILABLE,
                    0,
                    &origin.name,
                )
            }),
            None => {
                if let Some(cq) =
                    side.queue_for(token.flags | if releases { FI_COMPLETION } else { 0 })
                {
                    self.cqs[cq].push(entry);
                }
            }
        }
    }

    fn released(&mut self, token: Token, error: Option<Error>) {
        let flags = FI_MULTI_RECV | if error.is_some() { token.flags & REPORTED } else { 0 };
        let (side, entry) = (self.contexts[token.reporter].rx, Entry::bare(token.context, flags));
        match (error, side.cq) {
            (Some(error), _) => {
                out_of_line(move || self.fail(token.reporter, side, entry, error, 0, &[]))
            }
            (None, Some(cq)) => self.cqs[cq].push(entry),
            (None, None) => {}
        }
    }

    #[inline]
    fn accessed(&mut self, access: RemoteAccess<'_>) {
        let context = &self.contexts[access.reporter];
        let (role, counted) = match access.access.contains(Access::READ) {
            true => (FI_REMOTE_READ, Counted::RemoteRead),
            false => (FI_REMOTE_WRITE, Counted::RemoteWrite),
        };
        if let (Some(data), Some(cq)) = (access.data, context.rx.cq) {
            let flags =
                role | FI_REMOTE_CQ_DATA | if access.is_atomic { FI_ATOMIC } else { FI_RMA };
            self.cqs[cq].push(Entry {
                len: access.len,
                data,
                source: access.origin.address,
                ..Entry::bare(0, flags)
            });
        }
        self.count(context.counters[counted as usize], false);
        for &(counter, counted) in
            access.regions.iter().filter_map(|&region| self.region_counters.get(region)).flatten()
        {
            if counted.intersects(access.access) {
                self.counters[counter].add_one(false);
            }
        }
    }

    fn counts_reads(&self, reporter: ReporterId, region: RegionId) -> bool {
        self.contexts[reporter].counters[Counted::RemoteRead as usize].is_some()
            || self.region_counters.get(region).is_some()
    }
}

impl Observer for Objects {
    fn address_of(&self, port: PortId, name: &Name) -> fi_addr_t {
        self.endpoints[port].av.and_then(|av| self.avs[av].find(name)).unwrap_or(FI_ADDR_NOTAVAIL)
    }

    fn connection_changed(&mut self, port: PortId, news: News) {
        self.endpoints[port].announce(news);
    }
}
