//! Moves a link's stream from its TCP connection up to an RDMA channel.
//!
//! The connection stays open as a lifeline, whose end tells of a peer that closed or died. There
//! is no separate way down: when a channel fails, the link ends as broken, and its session makes a
//! new connection, from which the link moves up again.

use std::{
    collections::VecDeque,
    io, mem,
    net::SocketAddr,
    time::{Duration, Instant},
};

use foldhash::HashMap;

use super::{Hub, Link, Stream, direct::Transfers};
use crate::{
    base::{settings::Settings, stats::Transport},
    os::socket::Socket,
    protocol::{PeerId, Sink},
    transport::{
        Ending, Endings,
        rdma::{
            ChannelId, Counters, Event, Native, Rdma, Token,
            device::{Device, SystemDevice},
        },
    },
};

/// Stand for the device in the poller.
pub(super) const CONTROL: PeerId = PeerId(u32::MAX);
pub(super) const WAKE_UP: PeerId = PeerId(u32::MAX - 1);

/// Failures in a row that end a session which TCP may not carry.
const TRIES: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_mins(5);
/// A channel that lasts this long wipes out the failures before it.
const STEADY: Duration = Duration::from_mins(1);
/// How long the lifeline has to say that a channel ended only because the peer closed.
const GRACE: Duration = Duration::from_millis(100);

/// Takes the text of an event of the device, or of a queue pair that has failed.
type Listener = Box<dyn Fn(&str) + Send>;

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

/// The domain's RDMA device, and what its links share.
#[derive(Default)]
pub(super) struct Station {
    /// Opened for the first peer on another host.
    pub rdma: Option<Box<Rdma<Native>>>,
    /// Why the device is gone, and its last counts. Peers may still hold its keys, so no other
    /// takes its place.
    lost: Option<(String, Counters)>,
    /// By channel index.
    owners: Vec<PeerId>,
    accepting: HashMap<Token, PeerId>,
    /// The links that have a connection and a plan, but are not up.
    pub unsettled: Vec<PeerId>,
    pub is_armed: bool,
    /// Only the first hears of an event.
    listeners: VecDeque<(usize, Listener)>,
    has_warned: bool,
}

impl Station {
    fn report(&self, text: &str) {
        tracing::info!("{text}");
        self.listeners.front().inspect(|(_, listener)| listener(text));
    }

    fn own(&mut self, channel: ChannelId, peer: PeerId) {
        self.owners.resize(self.owners.len().max(channel.index() + 1), peer);
        self.owners[channel.index()] = peer;
    }
}

impl Hub {
    /// Where peers reach this domain's RDMA port, which is opened if need be, or why they cannot.
    pub fn rdma_address(&mut self, settings: &Settings) -> Result<SocketAddr, String> {
        if !settings.transports.allows(Native::TRANSPORT) {
            return Err(format!("it leaves out {} too", Native::TRANSPORT.name()));
        }
        if let Some((why, _)) = &self.station.lost {
            return Err(why.clone());
        }
        let rdma = match &mut self.station.rdma {
            Some(rdma) => rdma,
            none => {
                let device = Native::open(settings)?;
                device
                    .watch(&self.poller, CONTROL.0.into(), WAKE_UP.0.into())
                    .map_err(|error| format!("cannot wait for the RDMA device: {error}"))?;
                none.insert(Box::new(Rdma::new(device)))
            }
        };
        Ok(rdma.device().address())
    }

    /// Says why TCP carries what RDMA should, the first time.
    pub fn explain_tcp(&mut self, why: &str) {
        if !mem::replace(&mut self.station.has_warned, true) {
            tracing::warn!("using TCP for some peers: {why}");
        }
    }

    /// The RDMA transport and its counts for the whole domain, if the device has been opened.
    pub fn rdma_counters(&self) -> Option<(Transport, Counters)> {
        let last = self.station.lost.as_ref().map(|(_, counters)| *counters);
        Some((Native::TRANSPORT, self.station.rdma.as_ref().map(|rdma| rdma.counters()).or(last)?))
    }

    /// Offers to hear of the device's events, ahead of earlier offers if it `is_preferred`.
    pub fn listen(&mut self, key: usize, is_preferred: bool, listener: Listener) {
        let listeners = &mut self.station.listeners;
        listeners.insert(if is_preferred { 0 } else { listeners.len() }, (key, listener));
    }

    /// Withdraws the offer that was made under `key`.
    pub fn stop_listening(&mut self, key: usize) {
        self.station.listeners.retain(|(other, _)| *other != key);
    }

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
            let lost = self.station.lost.as_ref().map(|(why, _)| why.clone());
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

    /// Answers the device, which the poller has reported under `key`.
    pub(super) fn attend_device(
        &mut self,
        key: PeerId,
        sink: &mut impl Sink,
        endings: &mut Endings,
    ) -> bool {
        let Some(rdma) = &mut self.station.rdma else { return false };
        if key == CONTROL {
            rdma.handle_control();
        } else {
            rdma.device().clear_wake_up();
            self.station.is_armed = false;
        }
        self.poll_device(sink, endings)
    }

    /// Delivers what has come over RDMA. Returns whether anything happened.
    #[inline]
    pub(super) fn poll_device(&mut self, sink: &mut impl Sink, endings: &mut Endings) -> bool {
        let Some(rdma) = &mut self.station.rdma else { return false };
        rdma.poll();
        let has_work = rdma.has_work();
        if has_work {
            self.take_events(sink, endings);
        }
        has_work
    }

    fn take_events(&mut self, sink: &mut impl Sink, endings: &mut Endings) {
        while let Some(rdma) = &mut self.station.rdma
            && let Some(event) = rdma.next_event()
        {
            let owners = &self.station.owners;
            match event {
                Event::Received(channel, message) => {
                    self.receive(owners[channel.index()], channel, message, sink, endings);
                }
                Event::Writable(channel) => {
                    self.links[owners[channel.index()]].write(Some(rdma));
                }
                Event::Pulled(channel, id, succeeded) => {
                    let peer = owners[channel.index()];
                    self.upgrade(peer).transfers.forget_pull(id);
                    sink.pulled(peer, id, succeeded);
                }
                Event::Request(request, token) => self.accept(request, &token),
                Event::Established(channel) => {
                    self.move_up(owners[channel.index()], channel, sink, endings);
                }
                Event::Failed(channel, why) => self.note_failure(owners[channel.index()], why),
                Event::Device(text) => self.station.report(&text),
                Event::Lost(text) => self.lose_device(text),
            }
        }
    }

    #[inline]
    fn receive(
        &mut self,
        peer: PeerId,
        channel: ChannelId,
        message: super::direct::Message,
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
        let link = &mut self.links[peer];
        let upgrade = link.upgrade.as_mut().expect("the link has a plan");
        if !matches!(upgrade.stage, Stage::Connecting(_)) {
            return;
        }
        upgrade.stage = Stage::Up(channel, Instant::now(), link.stream.received());
        endings.push((peer, Ending::Moved(mem::replace(&mut link.transport, Native::TRANSPORT))));
        link.stream.reconnect();
        link.watch_writes(&self.poller, peer, false);
        link.write(self.station.rdma.as_deref_mut());
        self.on_tcp.retain(|&other| other != peer);
        self.station.unsettled.retain(|&other| other != peer);
        self.list(peer);
    }

    /// Lets go of the device, whose channels have all failed.
    fn lose_device(&mut self, why: String) {
        let rdma = self.station.rdma.take().expect("it gave the event");
        rdma.device().unwatch(&self.poller);
        self.station.lost = Some((why.clone(), rdma.counters()));
        drop(rdma);
        for upgrade in self.links.iter_mut().filter_map(|(_, link)| link.upgrade.as_mut()) {
            upgrade.transfers.forget_exposures();
        }
        self.station.report(&why);
    }
}
