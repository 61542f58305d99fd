//! RDMA: byte channels over reliable queue pairs, and reads of a peer's exposed buffers.
//!
//! [`Rdma`] holds the queue-pair logic, written once over [`device::Device`].
//! `docs/rdma.md` describes the design.

mod channel;
mod credit;
pub mod device;
#[cfg(windows)]
pub mod networkdirect;
pub mod packets;
mod pinned;
mod progress;
mod pull;
mod receive;
mod revocation;
mod send;
mod slots;
#[cfg(unix)]
pub mod verbs;

#[cfg(windows)]
pub use networkdirect::NetworkDirect as Native;
#[cfg(unix)]
pub use verbs::Verbs as Native;

use std::{collections::VecDeque, fmt, io, mem, net::SocketAddr};

pub use channel::ChannelId;
use channel::{Channel, SIGNAL_INTERVAL};
use credit::{Credits, Pool};
pub use device::Token;
use device::{Completion, Device, Done, Limits};
pub use pull::Exposure;
pub use receive::Message;
use revocation::Revocations;
use slab::Slab;
use slots::{BLOCK, SLOT, Slot};

use crate::{memory::registration::Cache, os::pinning};

/// The most slots for sending, and the most that busy peers may borrow for receiving.
const POOL_SLOTS: usize = 512;
/// Requests in flight, over all channels, beyond each one's own allowance.
const COMMON_REQUESTS: usize = 1024;

/// Something that happened on an [`Rdma`].
pub enum Event<D: Device> {
    /// The next bytes of a channel. Pass the message to [`Rdma::release`].
    Received(ChannelId, Message<D::Region>),
    /// A write that was cut short may go on.
    Writable(ChannelId),
    /// The pull with this id has ended. It has not succeeded if the peer revoked what it exposed.
    Pulled(ChannelId, u32, bool),
    /// Someone asks to connect. Pass the request to [`Rdma::accept`], or drop it to refuse.
    Request(D::Request, Token),
    /// A channel is up. On the accepting side its first bytes can come before this.
    Established(ChannelId),
    /// A channel failed or its peer left. It is now closed, and its pulls will not finish.
    Failed(ChannelId, String),
    /// News of the device, for the user.
    Device(String),
    /// The device is gone for good.
    Lost(String),
}

/// What the device was asked to do. Unlike times, these carry over between devices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Sends and reads.
    pub work_requests: u64,
    /// Calls that posted them.
    pub posts: u64,
    /// Entries taken from the completion queue, receives included.
    pub completions: u64,
    /// Sends that carried only credit.
    pub credit_messages: u64,
    /// User buffers that were registered.
    pub registrations: u64,
    /// User buffers that were found registered.
    pub cache_hits: u64,
}

impl fmt::Display for Counters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "work_requests={} posts={} ", self.work_requests, self.posts)?;
        write!(f, "completions={} credit_messages={} ", self.completions, self.credit_messages)?;
        write!(f, "registrations={} cache_hits={}", self.registrations, self.cache_hits)
    }
}

/// One domain's use of one RDMA port.
///
/// After [`Self::poll`] or [`Self::handle_control`], take events until there are none.
pub struct Rdma<D: Device> {
    /// Declared first, so that its queue pairs are gone before any memory that they use.
    device: D,
    limits: Limits,
    cache: Cache<D::Region>,
    revocations: Revocations<D::Region>,
    channels: Slab<Channel<D::Region>>,
    generation: u32,

    /// Receive buffers by number; `None` while one is out as a [`Message`].
    posted: Vec<Option<Slot<D::Region>>>,
    pool: Pool,
    free_slots: Vec<Slot<D::Region>>,
    send_slots: usize,
    send_slot_limit: usize,
    common_requests: usize,

    completions: VecDeque<Completion>,
    events: VecDeque<Event<D>>,
    flagged: VecDeque<ChannelId>,
    starved: VecDeque<ChannelId>,

    counters: Counters,
    warned_of_staging: bool,
}

impl<D: Device> Rdma<D> {
    /// Takes over `device`. Queues and buffers are made at the first connection.
    pub fn new(device: D) -> Self {
        let pool_slots =
            pinning::limit().map_or(POOL_SLOTS, |limit| POOL_SLOTS.min(limit / 8 / SLOT));
        Self {
            device,
            limits: Limits::default(),
            cache: Cache::default(),
            revocations: Revocations::NONE,
            channels: Slab::new(),
            generation: 0,
            posted: Vec::new(),
            pool: Pool::new(pool_slots),
            free_slots: Vec::new(),
            send_slots: 0,
            send_slot_limit: pool_slots,
            common_requests: COMMON_REQUESTS,
            completions: VecDeque::new(),
            events: VecDeque::new(),
            flagged: VecDeque::new(),
            starved: VecDeque::new(),
            counters: Counters::default(),
            warned_of_staging: false,
        }
    }

    /// The device, for its address, description and wait objects.
    pub fn device(&self) -> &D {
        &self.device
    }

    /// The counts so far.
    pub fn counters(&self) -> Counters {
        Counters { registrations: self.cache.misses, cache_hits: self.cache.hits, ..self.counters }
    }

    /// Starts to connect. [`Event::Established`] or [`Event::Failed`] follows.
    pub fn connect(&mut self, to: SocketAddr, token: &Token) -> io::Result<ChannelId> {
        self.add_channel(true, |device, index| device.connect(index, to, token))
    }

    /// Accepts a request. [`Event::Established`] or [`Event::Failed`] follows.
    pub fn accept(&mut self, request: D::Request) -> io::Result<ChannelId> {
        self.add_channel(false, |device, index| device.accept(index, request))
    }

    /// Ends a channel at once, with no event. Its pulls touch no memory after this.
    pub fn close(&mut self, id: ChannelId) {
        let Some(index) = self.find(id) else { return };
        self.destroy_queue_pair(index);

        // Its credit goes to others now, so the buffers behind it must be posted now.
        let mut filled = Vec::new();
        self.completions.retain(|completion| {
            let orphan = completion.connection.is_none_or(|connection| connection == index);
            if let (true, Done::Received { buffer, .. }) = (orphan, completion.done) {
                filled.push(buffer);
            }
            !orphan
        });
        let mut channel = self.channels.remove(index);
        for buffer in filled {
            let slot = self.posted[buffer as usize].take().expect("it was posted");
            self.repost(buffer, slot);
        }
        self.common_requests += channel.excess();
        channel.sends.abandon(&mut self.free_slots);
        channel.credits.close(&mut self.pool);
        self.feed_starved();
    }

    fn destroy_queue_pair(&mut self, index: usize) {
        if !mem::replace(&mut self.channels[index].is_destroyed, true) {
            // Destroying it can discard its completions, and the buffers that they name.
            self.device.disconnect(index);
            self.drain();
            self.device.destroy(index);
            self.drain();
        }
    }

    fn add_channel(
        &mut self,
        connects: bool,
        start: impl FnOnce(&mut D, usize) -> io::Result<()>,
    ) -> io::Result<ChannelId> {
        self.make_room_for_channel()?;
        let index = self.channels.vacant_key();
        start(&mut self.device, index)?;
        self.limits = self.device.limits();
        self.generation = self.generation.wrapping_add(1);
        let id = ChannelId { index: index as u32, generation: self.generation };
        self.channels.insert(Channel::new(id, Credits::new(&mut self.pool, connects)));
        Ok(id)
    }

    fn make_room_for_channel(&mut self) -> io::Result<()> {
        // An overflow would disable the completion queue, and failed sends all make entries.
        let channels = self.channels.len() + 1;
        let receives = self.posted.len().max(channels * credit::RESERVED) + POOL_SLOTS + 2 * BLOCK;
        self.device.reserve(receives + channels * SIGNAL_INTERVAL + COMMON_REQUESTS)?;
        self.limits = self.device.limits();
        if self.send_slots == 0 {
            // A caller that armed the device before it had queues counts on a wake-up.
            self.device.arm();
            self.add_send_slots()?;
        }
        if let Some(each) = self.limits.receives_each {
            self.pool.dedicate(each);
            // The one to spare stands in for a buffer that is out as a message.
            while self.posted.len() <= channels * each {
                self.add_receive_slots()?;
            }
        }
        if self.pool.unpromised() < credit::RESERVED {
            self.add_receive_slots()?;
        }
        Ok(())
    }

    #[inline]
    fn find(&self, id: ChannelId) -> Option<usize> {
        let index = id.index as usize;
        self.channels.get(index).is_some_and(|channel| channel.id == id).then_some(index)
    }
}
