//! Two ranks' endpoints, joined: the layout of their memory and the calls that patterns share.

use anyhow::Result;
use weft_fi::base::sys;

use super::{
    case::{Call, Case, Pattern},
    control::{Control, Job},
};
use crate::client::{Endpoint, Envelope, Kind, Offer, Span, Window};

/// A stream keeps no more bytes than this in flight, unless two messages are more.
const MOST_IN_FLIGHT: usize = 16 << 20;
/// More datagrams, or more bytes of them, could overflow a default socket buffer and be lost.
const MOST_DATAGRAMS: usize = 64;
const MOST_DATAGRAM_BYTES: usize = 96 << 10;
const PAGE: usize = 4096;

/// Signals carry no data, but some providers mishandle empty messages.
pub const SIGNAL: Span = Span { offset: 0, len: 1 };
pub const SIGNAL_IN: Span = Span { offset: 64, len: 1 };
/// Slots 0 and 1 receive signals; then comes one that sends them, and then those for data.
const SIGNAL_OUT_SLOT: usize = 2;
const FIRST_DATA_SLOT: usize = 3;

/// The slots and buffers for one direction of data.
#[derive(Clone, Copy)]
pub struct Lane {
    first_slot: usize,
    first: Span,
    /// Zero when all operations share a buffer.
    stride: usize,
}

impl Lane {
    #[inline(always)]
    pub fn slot(self, index: usize) -> usize {
        self.first_slot + index
    }

    #[inline(always)]
    pub fn span(self, index: usize) -> Span {
        Span { offset: self.first.offset + index * self.stride, ..self.first }
    }
}

pub struct Link {
    pub endpoint: Endpoint,
    pub case: Case,
    /// Whether this is rank 0, which starts each exchange and keeps the time.
    pub leads: bool,
    pub inject: bool,
    /// Operations in a round of a stream. Two rounds are in flight.
    pub batch: usize,
    pub outgoing: Lane,
    pub incoming: Lane,
    /// The first of the slots left for `posted=N`.
    pub spare_slot: usize,
    pub to: Envelope,
    pub from: Envelope,
    pub peer_name: Vec<u8>,
    pub peer_window: Window,
}

impl Link {
    pub fn open(offer: &Offer, rank: usize, job: &Job, control: &mut Control) -> Result<Self> {
        let (case, len) = (&job.case, job.size);
        let batch = batch(job, offer.queue_size());
        let room = (len + 3).next_multiple_of(if len < PAGE { 64 } else { PAGE });
        let stride = if case.touch { room } else { 0 };
        let lane_bytes = (room + stride * (2 * batch - 1)).next_multiple_of(PAGE);
        let [outgoing, incoming] = [0, 1].map(|lane| {
            let skew = if case.unaligned { 1 + 2 * lane } else { 0 };
            let first = Span { offset: PAGE + lane * lane_bytes + skew, len };
            Lane { first_slot: FIRST_DATA_SLOT + lane * 2 * batch, first, stride }
        });
        let spare_slot = incoming.slot(2 * batch);
        let (memory, slots) = (PAGE + 2 * lane_bytes, spare_slot + case.posted);

        let (mut endpoint, peer, peer_name);
        if case.kind == Kind::Msg {
            let listener = (rank == 1).then(|| offer.listen()).transpose()?;
            let name = listener.as_ref().map(|listener| listener.name()).transpose()?;
            peer_name = control.share(name.unwrap_or_default(), None)?.swap_remove(1);
            peer = sys::FI_ADDR_UNSPEC;
            endpoint = match listener {
                Some(listener) => listener.accept(memory, slots)?,
                None => offer.connect(&peer_name, memory, slots)?,
            };
        } else {
            endpoint = offer.open(memory, slots)?;
            peer_name = control.share(endpoint.name()?, None)?.swap_remove(1 - rank);
            peer = endpoint.insert(&peer_name)?;
        }
        endpoint.grant(peer)?;
        let peer_window = control.share(endpoint.window(), Some(&mut endpoint))?[1 - rank];
        endpoint.map(peer)?;

        let tag = (case.call == Call::Tagged).then_some(0);
        let can_inject = !case.delivery
            && !matches!(case.call, Call::Read | Call::FetchAdd)
            && len <= endpoint.inject_size();
        Ok(Self {
            endpoint,
            case: case.clone(),
            leads: rank == 0,
            inject: job.tuning.inject && can_inject,
            batch,
            outgoing,
            incoming,
            spare_slot,
            to: Envelope { peer, tag },
            from: Envelope { peer: if case.has_depth() { peer } else { sys::FI_ADDR_UNSPEC }, tag },
            peer_name,
            peer_window,
        })
    }

    /// Sends a signal, a message with no meaning but its arrival.
    pub fn signal(&mut self, to: Envelope) -> Result<()> {
        if SIGNAL.len <= self.endpoint.inject_size() {
            return self.endpoint.insist(|endpoint| endpoint.try_inject(SIGNAL, to));
        }
        self.endpoint.insist(|endpoint| endpoint.try_send(SIGNAL_OUT_SLOT, SIGNAL, to))?;
        self.endpoint.wait(SIGNAL_OUT_SLOT)
    }

    /// Posts a receive for a signal in `slot`, once the one before it has arrived.
    pub fn expect_signal(&mut self, slot: usize, from: Envelope) -> Result<()> {
        self.endpoint.wait(slot)?;
        self.endpoint.insist(|endpoint| endpoint.try_receive(slot, SIGNAL_IN, from))
    }

    /// Returns on both ranks within a message's flight of each other. Each runs `prepare` after
    /// it has posted for the other's signal, and before it sends its own.
    pub fn meet(&mut self, prepare: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.expect_signal(0, self.from)?;
        prepare(self)?;
        self.finish_meeting()
    }

    /// The rest of [`Link::meet`], once slot 0 expects the other's signal.
    pub fn finish_meeting(&mut self) -> Result<()> {
        if !self.leads {
            self.endpoint.wait(0)?;
        }
        self.signal(self.to)?;
        self.endpoint.wait(0)
    }
}

fn batch(job: &Job, queue_size: usize) -> usize {
    let (count, bytes) = match job.case.kind {
        _ if job.case.pattern == Pattern::Latency => return 1,
        Kind::Dgram => (job.window.min(MOST_DATAGRAMS), MOST_DATAGRAM_BYTES),
        _ => (job.window, MOST_IN_FLIGHT),
    };
    let room = queue_size.saturating_sub(FIRST_DATA_SLOT);
    (count.min(room).min(bytes / job.size.max(1)) / 2).max(1)
}
