//! Moves a link's stream from its TCP connection up to an RDMA channel.
//!
//! The connection stays open as a lifeline, whose end tells of a peer that closed or died. There
//! is no separate way down: when a channel fails, the link ends as broken, and its session makes a
//! new connection, from which the link moves up again.

mod station;

use std::{
    io, mem,
    net::SocketAddr,
    time::{Duration, Instant},
};

pub(super) use station::{CONTROL, Station, WAKE_UP};

use super::{
    Hub, Link, Stream,
    direct::{Message, Transfers},
};
use crate::{
    base::stats::Transport,
    os::socket::Socket,
    protocol::{PeerId, Sink},
    transport::{
        Ending, Endings,
        rdma::{
            ChannelId, Native, Token,
            device::{Device, SystemDevice},
        },
    },
};

/// Failures in a row that end a session which TCP may not carry.
const TRIES: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_mins(5);
/// A channel that lasts this long wipes out the failures before it.
const STEADY: Duration = Duration::from_mins(1);
/// How long the lifeline has to say that a channel ended only because the peer closed.
const GRACE: Duration = Duration::from_millis(100);

/// How the two ends of one TCP connection will move up.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// Where to connect. `None` on the side that accepts.
    pub target: Option<SocketAddr>,
    /// What the side that connects shows.
    pub token: Token,
    /// Whether the TCP connection may carry frames meanwhile.
    pub allows_tcp: bool,
}

enum Stage {
    /// The next try is due at this time.
    Waiting(Instant),
    Connecting(ChannelId),
    /// The channel, and the time and the stream's count when it came up.
    Up(ChannelId, Instant, u64),
    /// The channel failed at this time, for this reason.
    Failed(Instant, String),
    /// The link has no connection.
    Cut,
}

/// The RDMA side of a link.
pub(super) struct Upgrade {
    plan: Plan,
    stage: Stage,
    failures: u32,
    last_failure: String,
    /// The last bytes on the lifeline.
    tail: [u8; size_of::<Token>()],
    pub transfers: Transfers,
}

impl Upgrade {
    /// The channel, if it carries the stream.
    #[inline]
    pub fn channel(&self) -> Option<ChannelId> {
        if let Stage::Up(channel, ..) = self.stage { Some(channel) } else { None }
    }

    /// Whether the TCP connection carries the stream.
    #[inline]
    pub fn is_on_tcp(&self) -> bool {
        self.plan.allows_tcp && matches!(self.stage, Stage::Waiting(_) | Stage::Connecting(_))
    }

    /// Whether the peer may have moved up, and no longer reads frames from TCP.
    pub fn is_awaited(&self) -> bool {
        self.plan.target.is_none() && matches!(self.stage, Stage::Connecting(_))
    }

    /// What says on the lifeline that this side is closing. Unlike a frame, it needs no credit, and
    /// is not lost with the queue pair. `None` if the peer could take it for part of the stream.
    pub fn farewell(&self, stream: &Stream) -> Option<&Token> {
        let is_past_stream =
            if self.is_on_tcp() { stream.unsent_len() == 0 } else { stream.is_answered() };
        (is_past_stream || !self.plan.allows_tcp).then_some(&self.plan.token)
    }

    /// Reads and drops what is left of the stream, and says how the connection ended if it has.
    fn read_lifeline(&mut self, socket: &Socket, scratch: &mut [u8]) -> Option<Ending> {
        let error = loop {
            match socket.read(scratch) {
                Ok(0) => break io::ErrorKind::ConnectionReset.into(),
                Ok(len) => {
                    let fresh = &scratch[len.saturating_sub(self.tail.len())..len];
                    self.tail[..fresh.len()].copy_from_slice(fresh);
                    self.tail.rotate_left(fresh.len());
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return None,
                Err(error) => break error,
            }
        };
        Some(if self.tail == self.plan.token { Ending::Closed } else { Ending::Broken(error) })
    }

    fn next_try(&self) -> Stage {
        let doubled = |count: u32| FIRST_PAUSE.saturating_mul(2u32.saturating_pow(count));
        let pause = self.failures.checked_sub(1).map_or(Duration::ZERO, doubled);
        Stage::Waiting(Instant::now() + pause.min(LONGEST_PAUSE))
    }
}

impl Hub {
    fn upgrade(&mut self, peer: PeerId) -> &mut Upgrade {
        self.links[peer].upgrade.as_mut().expect("the link has a plan")
    }

    /// Gives a link that has a new connection its plan.
    pub(super) fn start_upgrade(&mut self, peer: PeerId, plan: Option<Plan>) {
        let link = &mut self.links[peer];
        let is_on_tcp = plan.is_none_or(|plan| plan.allows_tcp);
        link.transport = if is_on_tcp { Transport::Tcp } else { Native::TRANSPORT };
        let Some(plan) = plan else { return link.upgrade = None };
        let (failures, last_failure, transfers) = (link.upgrade.take())
            .map(|old| (old.failures, old.last_failure, old.transfers))
            .unwrap_or_default();
        let (stage, tail) = (Stage::Cut, Token::default());
        let upgrade = Upgrade { plan, stage, failures, last_failure, tail, transfers };
        link.upgrade = Some(Box::new(Upgrade { stage: upgrade.next_try(), ..upgrade }));
        self.station.accepting.extend(plan.target.is_none().then_some((plan.token, peer)));
        self.station.unsettled.push(peer);
        self.try_if_due(peer);
    }

    /// Ends the RDMA side of a link whose connection is going. Its pulls fail.
    pub(super) fn stop_upgrade(&mut self, peer: PeerId) {
        let Some(upgrade) = &mut self.links[peer].upgrade else { return };
        if let (Stage::Connecting(channel) | Stage::Up(channel, ..), Some(rdma)) =
            (mem::replace(&mut upgrade.stage, Stage::Cut), &mut self.station.rdma)
        {
            rdma.close(channel);
        }
        self.failed_pulls.extend(upgrade.transfers.take_pulls().map(|id| (peer, id)));
        self.station.accepting.remove(&upgrade.plan.token);
        self.station.unsettled.retain(|&other| other != peer);
    }

    fn try_if_due(&mut self, peer: PeerId) {
        let Upgrade { plan, stage, .. } =
            self.links[peer].upgrade.as_deref().expect("it has a plan");
        if let (Stage::Waiting(due), Some(target), Some(rdma)) =
            (stage, plan.target, &mut self.station.rdma)
            && *due <= Instant::now()
        {
            let channel = rdma.connect(target, &plan.token);
            self.await_channel(peer, channel);
        }
    }

    fn accept(&mut self, request: <Native as Device>::Request, token: &Token) {
        let Some(&peer) = self.station.accepting.get(token) else { return };
        let Upgrade { stage, .. } = self.links[peer].upgrade.as_deref().expect("it has a plan");
        let Some(rdma) = &mut self.station.rdma else { return };
        match *stage {
            Stage::Waiting(_) => {}
            // The peer has given that one up.
            Stage::Connecting(channel) => rdma.close(channel),
            _ => return,
        }
        let channel = rdma.accept(request);
        self.await_channel(peer, channel);
    }

    fn await_channel(&mut self, peer: PeerId, channel: io::Result<ChannelId>) {
        // Before the first channel, there was no completion queue to arm.
        self.station.is_armed = false;
        match channel {
            Ok(channel) => {
                self.station.own(channel, peer);
                self.upgrade(peer).stage = Stage::Connecting(channel);
            }
            Err(error) => self.note_failure(peer, error.to_string()),
        }
    }

    /// Counts the failure of a channel that is now closed, or of the attempt to make one.
    fn note_failure(&mut self, peer: PeerId, reason: String) {
        let Link { stream, upgrade, .. } = &mut self.links[peer];
        let upgrade = upgrade.as_mut().expect("the link has a plan");
        let allows_tcp = upgrade.plan.allows_tcp;
        if let Stage::Up(_, since, received) = upgrade.stage {
            // Without TCP, any channel that delivers is better than none.
            let was_of_use =
                if allows_tcp { since.elapsed() > STEADY } else { stream.received() > received };
            upgrade.failures = if was_of_use { 1 } else { upgrade.failures + 1 };
            upgrade.stage = Stage::Failed(Instant::now(), reason.clone());
            upgrade.last_failure = reason;
            return self.station.unsettled.push(peer);
        }
        upgrade.failures += 1;
        upgrade.stage = upgrade.next_try();
        upgrade.last_failure.clone_from(&reason);
        if allows_tcp {
            self.explain_tcp(&format!("cannot connect a queue pair: {reason}"));
        }
    }

    /// Does what has come due for the links that are not up.
    pub(super) fn settle(&mut self, endings: &mut Endings) {
        for peer in self.station.unsettled.clone() {
            let lost = self.station.loss();
            let Upgrade { plan, stage, failures, last_failure, .. } = self.upgrade(peer);
            let ending = match (&*stage, lost) {
                (Stage::Failed(since, _), _) if since.elapsed() < GRACE => continue,
                (Stage::Failed(_, reason), _) => Ending::Broken(io::Error::other(reason.clone())),
                (Stage::Waiting(_), Some(why)) if !plan.allows_tcp => Ending::Unreachable(why),
                (Stage::Waiting(_), _) if !plan.allows_tcp && *failures >= TRIES => {
                    Ending::Unreachable(format!("RDMA failed {TRIES} times: {last_failure}"))
                }
                _ => {
                    self.try_if_due(peer);
                    continue;
                }
            };
            self.end_upgraded(peer, ending, endings);
        }
    }

    fn end_upgraded(&mut self, peer: PeerId, ending: Ending, endings: &mut Endings) {
        let Upgrade { plan, stage, .. } = self.upgrade(peer);
        match (&ending, stage) {
            (Ending::Broken(_), Stage::Failed(_, reason)) => {
                let text = format!("a queue pair failed: {reason}");
                if plan.allows_tcp {
                    self.explain_tcp(&text);
                }
                self.station.report(&text);
            }
            // Otherwise the peer would call again, and again.
            (Ending::Unreachable(_), _) => self.links[peer].bid_farewell(None),
            _ => {}
        }
        self.end(peer, ending, endings);
    }

    /// Looks at a connection that carries no frames.
    pub(super) fn read_lifeline(
        &mut self,
        peer: PeerId,
        sink: &mut impl Sink,
        endings: &mut Endings,
    ) {
        let Link { socket: Some(socket), upgrade: Some(upgrade), .. } = &mut self.links[peer]
        else {
            return;
        };
        let Some(ending) = upgrade.read_lifeline(socket, &mut self.scratch) else { return };
        // What the peer sent before it left comes first.
        if let Some(rdma) = &mut self.station.rdma {
            rdma.drain();
        }
        self.take_events(sink, endings);
        if self.links[peer].socket.is_some() {
            self.end_upgraded(peer, ending, endings);
        }
    }

    #[inline]
    fn receive(
        &mut self,
        peer: PeerId,
        channel: ChannelId,
        message: Message,
        sink: &mut impl Sink,
        endings: &mut Endings,
    ) {
        let is_up = self.upgrade(peer).channel().is_some() || {
            self.move_up(peer, channel, sink, endings);
            self.upgrade(peer).channel().is_some()
        };
        let stream = &mut self.links[peer].stream;
        let fed = if is_up { stream.feed(peer, &message, sink) } else { Ok(()) };
        if stream.unsent_len() > 0 {
            self.list(peer);
        }
        self.station.rdma.as_mut().expect("it gave the message").release(message);
        if let Err(violation) = fed {
            self.end(peer, Ending::Violation(violation), endings);
        }
    }

    #[cold]
    fn move_up(
        &mut self,
        peer: PeerId,
        channel: ChannelId,
        sink: &mut impl Sink,
        endings: &mut Endings,
    ) {
        // A peer that has just closed counts on what reached this host being read.
        while self.upgrade(peer).is_on_tcp() && self.read_socket(peer, sink, endings) {}
        if !matches!(self.upgrade(peer).stage, Stage::Connecting(_)) {
            return;
        }
        let received = self.links[peer].stream.received();
        self.upgrade(peer).stage = Stage::Up(channel, Instant::now(), received);
        let link = &mut self.links[peer];
        endings.push((peer, Ending::Moved(mem::replace(&mut link.transport, Native::TRANSPORT))));
        link.stream.reconnect();
        link.watch_writes(&self.poller, peer, false);
        link.write(self.station.rdma.as_deref_mut());
        self.on_tcp.retain(|&other| other != peer);
        self.station.unsettled.retain(|&other| other != peer);
        self.list(peer);
    }
}
