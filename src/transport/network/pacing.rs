//! Holds the links' bulk data to this tenant's share of each device.
//!
//! A frame that must wait for a turn is refused as if its link were full, so the protocol keeps it
//! and no caller blocks. What the peer sends is paced here too, by holding back the request for it,
//! unless the peer says that it waits for turns itself: two waits would multiply.

use std::{
    collections::VecDeque,
    mem,
    time::{Duration, Instant},
};

use zerocopy::FromBytes;

use super::Hub;
use crate::{
    base::{settings::Settings, sparse::SparseMap, stats::Transport},
    memory::buffer::Buffer,
    os::{interfaces, shares},
    protocol::{
        Locations, PeerId, TransferId,
        wire::{Header, Kind, Segment, flag},
    },
    share::{Load, Share},
    transport::rdma::device::SystemDevice,
};

/// How often what is in flight is measured, and how much later for each link that has any.
const MEASURE_INTERVAL: Duration = Duration::from_micros(20);
const MEASURE_COST: Duration = Duration::from_micros(5);
/// Bytes that stand still for this long wait for the peer, and take none of the device's time.
const STALL: Duration = Duration::from_millis(40);
/// The smallest `Data` frame worth cutting.
const LEAST_CHUNK: usize = 16 << 10;
/// Having received this much unasked shows that the tenant is using the device.
const NOTICEABLE: u64 = 64 << 10;

struct Device {
    name: String,
    share: Share,
    /// What has been seen since the last measurement.
    load: Load,
}

/// A request for the peer's bytes that waits for a turn.
enum Held {
    Fetch(Header),
    Pull(TransferId, Locations, Buffer),
}

/// One link's use of its device.
struct Account {
    device: usize,
    transport: Transport,
    /// The peer is on this host, so what it sends is paced against the same table.
    is_near: bool,
    /// What the peer was last told about this side's pacing.
    has_announced: bool,
    held: VecDeque<Held>,
    /// Bytes that have been asked for as frames, and the stream's count when they were last reckoned.
    awaited: usize,
    received: u64,
    pulls: Vec<(TransferId, usize)>,
    /// The bytes in flight if none has moved since `moved_at`.
    flight: usize,
    moved_at: Instant,
    is_active: bool,
}

/// A domain's shares.
pub(super) struct Pacing {
    settings: Settings,
    devices: Vec<Device>,
    accounts: SparseMap<PeerId, Account>,
    /// The links that have bytes in flight, or requests held.
    active: Vec<PeerId>,
    measure_at: Instant,
}

impl Pacing {
    /// `None` unless `settings` ask for a limit.
    pub fn new(settings: &Settings) -> Option<Box<Self>> {
        Share::is_wanted(settings).then(|| {
            let (devices, accounts, active) = Default::default();
            let (settings, measure_at) = (settings.clone(), Instant::now());
            Box::new(Self { settings, devices, accounts, active, measure_at })
        })
    }

    /// How soon a poll is due, while there is bulk work.
    pub fn pause(&self) -> Option<Duration> {
        let pause = |device: &Device| {
            device.share.pause().or(device.load.is_waiting.then_some(MEASURE_INTERVAL))
        };
        self.devices.iter().filter_map(pause).min()
    }

    /// The most bytes for a `Data` frame to the peer.
    pub fn chunk(&self, peer: PeerId) -> usize {
        let allowance = |account: &Account| self.devices[account.device].share.allowance();
        self.accounts.get(peer).map_or(0, allowance).max(LEAST_CHUNK)
    }

    pub fn forget(&mut self, peer: PeerId) {
        self.accounts.remove(peer);
        self.active.retain(|&other| other != peer);
    }

    pub fn abandon(&mut self, peer: PeerId, id: TransferId) {
        if let Some(account) = self.accounts.get_mut(peer) {
            account.held.retain(|held| !matches!(held, Held::Pull(pull, ..) if *pull == id));
        }
    }

    fn device(&mut self, peer: PeerId) -> &mut Device {
        &mut self.devices[self.accounts[peer].device]
    }

    /// Whether bulk work may start now. If not, it is noted as waiting.
    fn admits(&mut self, peer: PeerId) -> bool {
        let device = self.device(peer);
        let is_open = device.share.allowance() > 0;
        device.load.is_waiting |= !is_open;
        is_open
    }

    fn activate(&mut self, peer: PeerId) -> &mut Account {
        let account = &mut self.accounts[peer];
        if !mem::replace(&mut account.is_active, true) {
            account.moved_at = Instant::now();
            self.active.push(peer);
        }
        account
    }

    fn start(&mut self, peer: PeerId, bytes: usize) -> &mut Account {
        self.device(peer).share.started(bytes);
        let account = self.activate(peer);
        account.flight = account.flight.saturating_add(bytes);
        account
    }

    fn hold(&mut self, peer: PeerId, held: Held) {
        self.device(peer).load.is_waiting = true;
        self.activate(peer).held.push_back(held);
    }
}

/// The bytes that a `Read` frame with this body asks for.
fn bytes_read(body: &[u8]) -> usize {
    let segments = body.chunks(size_of::<Segment>()).flat_map(Segment::read_from_bytes);
    segments.map(|segment| segment.len as usize).sum()
}

impl Hub {
    /// Runs `work` with the pacing, if there is any, set aside so that the hub sends unpaced.
    fn paced<T>(&mut self, work: impl FnOnce(&mut Self, &mut Pacing) -> T) -> Option<T> {
        let mut pacing = self.pacing.take()?;
        self.measure(&mut pacing);
        let result = work(self, &mut pacing);
        self.pacing = Some(pacing);
        Some(result)
    }

    /// Makes the peer's account, or moves it to the device that its link now uses.
    fn open_account(&mut self, pacing: &mut Pacing, peer: PeerId) {
        let link = &self.links[peer];
        if pacing.accounts.get(peer).is_some_and(|account| account.transport == link.transport) {
            return;
        }
        let socket = link.socket.as_ref();
        let own = match &self.station.rdma {
            Some(rdma) if link.transport != Transport::Tcp => Some(rdma.device().address()),
            _ => socket.and_then(|socket| socket.address()),
        };
        let name = own.and_then(|own| interfaces::name_of(own.ip())).unwrap_or_default();
        let device = pacing.devices.iter().position(|device| device.name == name);
        let device = device.unwrap_or_else(|| {
            let share = Share::new(&pacing.settings, &name).expect("a limit is wanted");
            pacing.devices.push(Device { name, share, load: Load::default() });
            pacing.devices.len() - 1
        });
        if let Some(account) = pacing.accounts.get_mut(peer) {
            return (account.device, account.transport) = (device, link.transport);
        }
        let theirs = socket.and_then(|socket| socket.peer_address());
        let account = Account {
            device,
            transport: link.transport,
            is_near: theirs.is_some_and(|theirs| interfaces::is_local(theirs.ip().to_canonical())),
            has_announced: false,
            held: VecDeque::new(),
            awaited: 0,
            received: link.stream.received(),
            pulls: Vec::new(),
            flight: 0,
            moved_at: Instant::now(),
            is_active: false,
        };
        pacing.accounts.insert(peer, account);
    }

    /// Sends a frame unless it must wait for a turn. Answers and acknowledgements never do.
    pub(super) fn send_paced(
        &mut self,
        peer: PeerId,
        mut header: Header,
        (prefix, payload, loan): (&[u8], &Buffer, Option<TransferId>),
    ) -> bool {
        let send = |hub: &mut Self, pacing: &mut Pacing| {
            hub.open_account(pacing, peer);
            let is_limited = pacing.device(peer).share.is_limited();
            let (account, stream) = (&mut pacing.accounts[peer], &mut hub.links[peer].stream);
            let is_paced = is_limited || account.is_near;
            if mem::replace(&mut account.has_announced, is_paced) != is_paced {
                stream.push_pace(is_paced);
            }
            let paces_peer = !stream.is_peer_paced();
            if paces_peer && stream.received() - account.received > NOTICEABLE {
                pacing.start(peer, 0);
            }
            // That has the peer wait to be asked for its payloads.
            header.flags |= if paces_peer && is_limited { flag::SCARCE } else { 0 };

            let len = size_of::<Header>() + header.len as usize;
            let (bytes, asked) = match header.kind() {
                Some(Kind::Fetch) if paces_peer => return hub.hold_fetch(pacing, peer, header),
                Some(Kind::Read) if paces_peer => (len + bytes_read(prefix), bytes_read(prefix)),
                _ if header.has(flag::PUSHED | flag::OFFERED) => (0, 0),
                Some(Kind::Message | Kind::Write | Kind::Atomic | Kind::Reply | Kind::Data) => {
                    (len, 0)
                }
                _ => (0, 0),
            };
            let is_bulk = bytes > 0 && !pacing.device(peer).share.admits_small(bytes);
            // A reply is charged, but acknowledgements queue behind it.
            let must_wait = is_bulk && header.kind() != Some(Kind::Reply) && !pacing.admits(peer);
            let is_sent = !must_wait && hub.send_now(peer, &header, prefix, payload, loan);
            if is_sent && is_bulk {
                pacing.start(peer, bytes).awaited += asked;
            }
            is_sent
        };
        self.paced(send).expect("there is pacing")
    }

    /// Keeps a `Fetch` for a turn, and sends the acknowledgements and credit that it carried.
    fn hold_fetch(&mut self, pacing: &mut Pacing, peer: PeerId, header: Header) -> bool {
        let ack = Header { kind: Kind::Ack as u8, tag: 0, data: 0, ..header };
        let is_sent = self.send_now(peer, &ack, &[], &Buffer::EMPTY, None);
        if is_sent {
            pacing.hold(peer, Held::Fetch(Header { acks: 0, credit: 0, ..header }));
            self.release(pacing, peer);
        }
        is_sent
    }

    /// Whether the peer may pull a buffer. It would not wait for this side's turns, so only while
    /// there are none.
    pub(super) fn may_expose(&mut self, peer: PeerId) -> bool {
        let may_expose = |hub: &mut Self, pacing: &mut Pacing| {
            hub.open_account(pacing, peer);
            pacing.start(peer, 0);
            !pacing.device(peer).share.is_limited()
        };
        self.paced(may_expose).unwrap_or(true)
    }

    /// Starts a pull, or keeps it for a turn.
    pub(super) fn pull_paced(
        &mut self,
        peer: PeerId,
        id: TransferId,
        from: &[u8],
        into: Buffer,
    ) -> bool {
        if self.pacing.is_none() || self.links[peer].stream.is_peer_paced() {
            return self.start_pull(peer, id, from, into);
        }
        self.paced(|hub, pacing| {
            hub.open_account(pacing, peer);
            pacing.hold(peer, Held::Pull(id, from.into(), into));
            hub.release(pacing, peer);
        });
        true
    }

    /// Makes those of the peer's held requests that the turn has room for.
    fn release(&mut self, pacing: &mut Pacing, peer: PeerId) {
        while !pacing.accounts[peer].held.is_empty() && pacing.admits(peer) {
            match pacing.accounts[peer].held.pop_front().expect("there is one") {
                Held::Fetch(header) if self.send_now(peer, &header, &[], &Buffer::EMPTY, None) => {
                    pacing.start(peer, header.data as usize).awaited += header.data as usize;
                }
                Held::Fetch(header) => {
                    pacing.device(peer).load.is_waiting = true;
                    return pacing.accounts[peer].held.push_front(Held::Fetch(header));
                }
                Held::Pull(id, from, into) => {
                    match (into.len(), self.start_pull(peer, id, &from, into)) {
                        (len, true) => pacing.start(peer, len).pulls.push((id, len)),
                        (_, false) => self.failed_pulls.push((peer, id)),
                    }
                }
            }
        }
    }

    /// Lets time pass for the shares, and starts what waited for it.
    #[inline(never)]
    pub(super) fn poll_pacing(&mut self) {
        if self.pause().is_some() {
            self.paced(|hub, pacing| {
                (0..pacing.active.len())
                    .for_each(|index| hub.release(pacing, pacing.active[index]));
                // The order goes round, so that no link's requests always come last.
                let first = pacing.active.len().min(1);
                pacing.active.rotate_left(first);
            });
        }
    }

    /// How soon a poll is due for the sake of the shares, whether or not there is news.
    #[inline]
    pub fn pause(&self) -> Option<Duration> {
        self.pacing.as_ref().filter(|_| !self.is_empty())?.pause()
    }

    /// Tells each share what its device has yet to move.
    fn measure(&mut self, pacing: &mut Pacing) {
        let now = Instant::now();
        if now < pacing.measure_at {
            return;
        }
        let Pacing { devices, accounts, active, measure_at, .. } = pacing;
        *measure_at = now + MEASURE_INTERVAL + MEASURE_COST * active.len() as u32;
        // The send buffers are common to the RDMA links, so the first one counts them.
        let mut posted = self.station.rdma.as_ref().map_or(0, |rdma| rdma.bytes_in_sends());
        active.retain(|&peer| {
            let (account, link) = (&mut accounts[peer], &self.links[peer]);
            let arrived = link.stream.received()
                - mem::replace(&mut account.received, link.stream.received());
            account.awaited = account.awaited.saturating_sub(arrived as usize);
            let transfers = link.upgrade.as_ref().map(|upgrade| &upgrade.transfers);
            account.pulls.retain(|&(id, _)| transfers.is_some_and(|all| all.is_pulling(id)));
            let on_device = account.pulls.iter().map(|(_, len)| len).sum::<usize>()
                + link.channel().map_or(0, |_| mem::take(&mut posted));
            let queued = link.stream.unsent_len() + link.tcp().map_or(0, shares::bytes_queued);

            let flight = on_device + queued + account.awaited;
            if flight < mem::replace(&mut account.flight, flight) {
                account.moved_at = now;
            }
            let is_stalled = on_device == 0 && now - account.moved_at > STALL;
            let load = &mut devices[account.device].load;
            load.in_flight += if is_stalled { 0 } else { flight };
            load.is_waiting |= !account.held.is_empty();
            // A read that was refused brings no bytes.
            account.awaited = if is_stalled { 0 } else { account.awaited };
            account.is_active = flight > 0 || !account.held.is_empty();
            account.is_active
        });
        devices.iter_mut().for_each(|device| device.share.advance(mem::take(&mut device.load)));
    }
}
