//! Posting operations: checks them against libfabric's rules, and hands them to the protocol.

use super::{
    context::ContextRef,
    datagram::GROUP,
    domain::State,
    objects::{SILENT, UNCOUNTED},
};
use crate::{
    base::{
        error::{Error, Result},
        sys::*,
    },
    memory::{atomic::Family, buffer::Buffer},
    os::cpu::out_of_line,
    protocol::{
        Action, Found, Level, Operation, Order, Pattern, PeerId, PortId, Reception, ReporterId,
        Token,
        wire::{MAX_INJECT, MAX_MESSAGE, MAX_SEGMENTS, Segment},
    },
    session::{Name, Sessions},
};

/// With `FI_INJECT` in an operation's flags: it is one of the inject calls, whose success is never
/// reported. libfabric leaves this bit to providers.
pub const INJECT_CALL: u64 = 1 << 62;

/// Flags that ask for what weft does not do.
const UNSUPPORTED: u64 = FI_MULTICAST | FI_COMMIT_COMPLETE;

/// A send, RMA or atomic operation.
#[derive(Clone, Copy, Debug)]
pub struct Transmit<'a> {
    /// What it does.
    pub action: Action,
    /// The bytes to send.
    pub payload: &'a Buffer,
    /// Where a read or a fetching atomic puts its bytes.
    pub result: &'a Buffer,
    /// The peer's memory.
    pub segments: &'a [Segment],
    /// The peer.
    pub address: fi_addr_t,
    /// Remote CQ data, if the flags say so.
    pub data: u64,
    /// The application's context.
    pub context: usize,
    /// libfabric's flags, and [`INJECT_CALL`].
    pub flags: u64,
}

/// A receive, a peek or a claim.
#[derive(Clone, Copy, Debug)]
pub struct Receive<'a> {
    /// Where the message goes.
    pub buffer: &'a Buffer,
    /// The sender, or `FI_ADDR_UNSPEC`.
    pub address: fi_addr_t,
    /// For a tagged receive, the tag and the bits of it to ignore.
    pub tag: Option<(u64, u64)>,
    /// The application's context.
    pub context: usize,
    /// libfabric's flags.
    pub flags: u64,
}

impl Transmit<'_> {
    #[inline(always)]
    pub(super) fn check(&self) -> Result<()> {
        let limit = if self.flags & FI_INJECT != 0 && !matches!(self.action, Action::Atomic(_)) {
            MAX_INJECT
        } else {
            MAX_MESSAGE
        };
        if self.flags & UNSUPPORTED != 0 && !self.is_multicast() {
            return Err(Error::BAD_FLAGS);
        }
        if self.payload.len() > limit || self.result.len() > MAX_MESSAGE {
            return Err(Error::MESSAGE_SIZE);
        }
        let remote = self
            .segments
            .iter()
            .try_fold(0usize, |sum, segment| sum.checked_add(segment.len as usize));
        let remote =
            remote.filter(|_| self.segments.len() <= MAX_SEGMENTS).ok_or(Error::INVALID)?;
        let expected = match self.action {
            Action::Send(_) => return Ok(()),
            Action::Write => (remote, 0),
            Action::Read => (0, remote),
            Action::Atomic(_) if remote > MAX_INJECT => return Err(Error::MESSAGE_SIZE),
            Action::Atomic(atomic) => (
                remote * atomic.operand_count(),
                if atomic.family() == Family::Write { 0 } else { remote },
            ),
        };
        if (self.payload.len(), self.result.len()) == expected {
            Ok(())
        } else {
            Err(Error::INVALID)
        }
    }

    #[inline(always)]
    fn is_multicast(&self) -> bool {
        self.flags & UNSUPPORTED == FI_MULTICAST && self.address & GROUP != 0
    }

    #[inline(always)]
    pub(super) fn token(&self, reporter: ReporterId) -> Token {
        let kind = match self.action {
            Action::Send(None) => FI_SEND | FI_MSG,
            Action::Send(Some(_)) => FI_SEND | FI_TAGGED,
            Action::Write => FI_RMA | FI_WRITE,
            Action::Read => FI_RMA | FI_READ,
            Action::Atomic(atomic) if atomic.family() == Family::Write => FI_ATOMIC | FI_WRITE,
            Action::Atomic(_) => FI_ATOMIC | FI_READ,
        };
        let flags = kind
            | self.flags & FI_COMPLETION
            | if self.flags & INJECT_CALL != 0 { SILENT } else { 0 };
        Token { context: self.context, flags, reporter }
    }

    #[inline(always)]
    fn level(&self) -> Level {
        match self.flags {
            flags if flags & FI_MATCH_COMPLETE != 0 => Level::Match,
            flags if flags & FI_DELIVERY_COMPLETE != 0 => Level::Delivery,
            flags if flags & FI_TRANSMIT_COMPLETE != 0 => Level::Transmit,
            _ => Level::Inject,
        }
    }
}

impl Receive<'_> {
    #[inline(always)]
    pub(super) fn token(&self, reporter: ReporterId) -> Token {
        let kind = FI_RECV | if self.tag.is_some() { FI_TAGGED } else { FI_MSG };
        Token { context: self.context, flags: kind | self.flags & FI_COMPLETION, reporter }
    }
}

impl ContextRef {
    /// Posts a send, RMA or atomic operation.
    #[inline(always)]
    pub fn transmit(&self, transmit: Transmit<'_>) -> Result<()> {
        transmit.check()?;
        self.domain.with(
            #[inline(always)]
            |state| state.transmit(transmit.token(self.id), transmit),
        )
    }

    /// Posts a receive, a peek or a claim.
    #[inline(always)]
    pub fn receive(&self, receive: Receive<'_>) -> Result<()> {
        let token = receive.token(self.id);
        self.domain.with(
            #[inline(always)]
            |state| state.receive(token, receive),
        )
    }
}

impl State {
    /// Starts a checked operation on the context that `token` is reported to.
    #[inline(always)]
    pub(super) fn transmit(&mut self, token: Token, transmit: Transmit<'_>) -> Result<()> {
        let Transmit { action, payload, result, segments, address, data, flags, .. } = transmit;
        self.stir();
        let context = &self.objects().contexts[token.reporter];
        let port = context
            .port
            .filter(|_| context.is_enabled && context.transmits)
            .ok_or(Error::BAD_STATE)?;
        let (index, is_ordered) = (address & context.index_mask, context.is_ordered);
        let receiver = (address >> 32 >> (32 - context.context_bits))
            .try_into()
            .map_err(|_| Error::INVALID)?;
        let peer = match self.sessions.route(port, index) {
            Some(peer) => peer,
            None if self.objects().contexts[token.reporter].is_datagram => {
                return out_of_line(move || self.send_datagram((port, index), token, transmit));
            }
            None => self.reach(port, index)?,
        };
        let data = (flags & FI_REMOTE_CQ_DATA != 0).then_some(data);
        let order = Order {
            action,
            context: receiver,
            data,
            level: transmit.level(),
            is_fenced: flags & FI_FENCE != 0,
            is_ordered,
            token,
        };
        let Sessions { engine, links, .. } = &mut self.sessions;
        engine.submit(
            links,
            peer,
            Operation { order, payload, is_transient: flags & FI_INJECT != 0, result, segments },
        )
    }

    pub(super) fn name_at(&mut self, port: PortId, index: fi_addr_t) -> Result<Name> {
        let objects = self.objects();
        let av = objects.endpoints[port]
            .av
            .filter(|_| !objects.endpoints[port].is_connected)
            .ok_or(Error::NOT_CONNECTED)?;
        self.addresses(av).get(index).copied().ok_or(Error::INVALID)
    }

    #[cold]
    fn reach(&mut self, port: PortId, index: fi_addr_t) -> Result<PeerId> {
        let name = self.name_at(port, index)?;
        self.sessions.reach(port, index, &name)
    }

    /// Posts a receive on the context that `token` is reported to.
    #[inline(always)]
    pub(super) fn receive(&mut self, token: Token, receive: Receive<'_>) -> Result<()> {
        let context = &self.sessions.engine.host.contexts[token.reporter];
        let queue = context.queue.filter(|_| context.is_enabled).ok_or(Error::BAD_STATE)?;
        if context.is_datagram {
            return out_of_line(move || self.receive_datagram(queue, token, receive));
        }
        let (tag, ignore) = receive.tag.unwrap_or((0, 0));
        let mut reception = Reception {
            queue,
            is_tagged: receive.tag.is_some(),
            pattern: Pattern { source: None, tag, ignore },
            token,
        };
        let is_directed = context.is_directed && receive.address != FI_ADDR_UNSPEC;
        if is_directed {
            reception.pattern.source = context
                .port
                .and_then(|port| self.sessions.route(port, receive.address & context.index_mask));
        }
        if receive.flags & (FI_PEEK | FI_CLAIM | FI_DISCARD | FI_MULTI_RECV | UNSUPPORTED) != 0
            || is_directed != reception.pattern.source.is_some()
        {
            return out_of_line(move || self.receive_unusually(reception, receive, is_directed));
        }
        self.sessions.engine.receive(reception, receive.buffer);
        Ok(())
    }

    fn receive_unusually(
        &mut self,
        mut reception: Reception,
        receive: Receive<'_>,
        is_directed: bool,
    ) -> Result<()> {
        let has = |flag| receive.flags & flag != 0;
        let probes = has(FI_PEEK | FI_CLAIM);
        if has(UNSUPPORTED)
            || (probes && !reception.is_tagged)
            || (has(FI_DISCARD) && has(FI_PEEK) == has(FI_CLAIM))
        {
            return Err(Error::BAD_FLAGS);
        }
        if has(FI_PEEK | FI_DISCARD) {
            reception.token.flags |= UNCOUNTED;
        }
        if has(FI_CLAIM) && !has(FI_PEEK) {
            return self.sessions.engine.take_claimed(
                reception.queue,
                reception.token,
                (!has(FI_DISCARD)).then(|| receive.buffer.clone()),
            );
        }
        let context = &self.sessions.engine.host.contexts[reception.token.reporter];
        let (minimum, mut failed) = (context.min_multi_receive, None);
        if is_directed && reception.pattern.source.is_none() {
            // The endpoints of a shared context each know a sender as a peer of their own.
            let (port, index) =
                (context.port.ok_or(Error::NOT_SUPPORTED)?, receive.address & context.index_mask);
            let name = self.name_at(port, index)?;
            let (peer, error) = self.sessions.expect(port, index, &name);
            (reception.pattern.source, failed) = (Some(peer), error.map(|error| (peer, error)));
        }

        let engine = &mut self.sessions.engine;
        if has(FI_PEEK) {
            return engine.peek(
                reception,
                if has(FI_CLAIM) {
                    Found::Claim
                } else if has(FI_DISCARD) {
                    Found::Discard
                } else {
                    Found::Leave
                },
            );
        } else if has(FI_MULTI_RECV) {
            engine.receive_many(reception, receive.buffer.clone(), minimum);
        } else {
            engine.receive(reception, receive.buffer);
        }
        // A peer that is gone may have left a message for it, but will send no other.
        failed.inspect(|&(peer, error)| engine.fail_directed_receives(peer, error));
        Ok(())
    }
}
