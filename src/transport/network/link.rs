//! One peer's stream, and the socket or channel that carries it at present.

use std::{
    io::{self, IoSlice, IoSliceMut},
    time::{Duration, Instant},
};

use super::{Stream, upgrade::Upgrade};
use crate::{
    base::stats::Transport,
    os::{poll::Poller, socket::Socket},
    protocol::{PeerId, Sink},
    transport::{
        Ending,
        rdma::{ChannelId, Native, Rdma},
    },
};

/// Frames that follow each other closely wait for the next poll, or until there is this much.
const BATCH: usize = 32 << 10;
/// A frame that comes later than this after the one before leaves at once.
const PAUSE: Duration = Duration::from_micros(50);
pub const READ_SIZE: usize = 64 << 10;
/// Reading this much in place is worth a second system call, after one that takes only a glance.
const LARGE: usize = 24 << 10;
const GLANCE: usize = 256;

pub(super) struct Link {
    pub stream: Stream,
    /// `None` between connections.
    pub socket: Option<Socket>,
    /// `None` if the two sides have no RDMA in common.
    pub upgrade: Option<Box<Upgrade>>,
    /// What its traffic is counted under.
    pub transport: Transport,
    /// It is on the list of links with bytes to write.
    pub is_listed: bool,
    /// The poll after which, and the time at which, a frame last left within its own call.
    last_prompt: (u64, Instant),
    is_batching: bool,
    pub watches_writes: bool,
}

impl Link {
    /// A link that has yet to get a connection.
    pub fn new() -> Self {
        Self {
            stream: Stream::default(),
            socket: None,
            upgrade: None,
            transport: Transport::Tcp,
            is_listed: false,
            last_prompt: (u64::MAX, Instant::now()),
            is_batching: false,
            watches_writes: false,
        }
    }

    /// The socket, if it carries the stream.
    #[inline]
    pub fn tcp(&self) -> Option<&Socket> {
        self.socket.as_ref().filter(|_| self.upgrade.as_ref().is_none_or(|rdma| rdma.is_on_tcp()))
    }

    /// The RDMA channel, if it carries the stream.
    #[inline]
    pub fn channel(&self) -> Option<ChannelId> {
        self.upgrade.as_ref()?.channel()
    }

    pub fn watch_writes(&mut self, poller: &Poller, peer: PeerId, watch: bool) {
        if let Some(socket) = self.socket.as_ref().filter(|_| self.watches_writes != watch) {
            poller.watch_writes(socket, peer.0.into(), watch);
            self.watches_writes = watch;
        }
    }

    /// Tells the peer that this side is closing, as far as that can be done at once.
    pub fn bid_farewell(&mut self, rdma: Option<&mut Rdma<Native>>) {
        if self.tcp().is_some() {
            self.stream.push_farewell();
        }
        self.write(rdma);
        let farewell = self.upgrade.as_ref().and_then(|rdma| rdma.farewell(&self.stream));
        if let (Some(farewell), Some(socket)) = (farewell, &self.socket) {
            // Without it, the peer only takes this side for dead.
            let _ = socket.write(&[IoSlice::new(farewell)]);
        }
    }

    /// Returns whether nothing is left that waits for room in the socket or the channel.
    pub fn write(&mut self, rdma: Option<&mut Rdma<Native>>) -> bool {
        self.is_batching = false;
        if let (Some(channel), Some(rdma)) = (self.channel(), rdma) {
            return self.stream.write_with(|slices| rdma.write(channel, slices));
        }
        let (true, Some(socket)) = (self.tcp().is_some(), &self.socket) else { return true };
        // A failure is noticed by reading, after whatever arrived before it.
        self.stream.write_with(|slices| socket.write(slices).unwrap_or(0))
    }

    /// As [`Self::write`], unless the frame came close behind another, with no poll between.
    pub fn write_unless_batching(&mut self, rdma: Option<&mut Rdma<Native>>, polls: u64) -> bool {
        let (poll, time) = self.last_prompt;
        self.is_batching = self.is_batching || (poll == polls && time.elapsed() < PAUSE);
        if self.is_batching && self.stream.unsent_len() < BATCH {
            return false;
        }
        let is_done = self.write(rdma);
        self.last_prompt = (polls, Instant::now());
        is_done
    }

    /// Reads once. Returns the bytes read, and whether there may be more.
    pub fn read(
        &mut self,
        peer: PeerId,
        scratch: &mut [u8],
        sink: &mut impl Sink,
    ) -> Result<(usize, bool), Ending> {
        let Some(socket) = &self.socket else { return Ok((0, false)) };
        let mut space = self.stream.space(peer, sink);
        let direct = space.piece_mut(0);
        // What follows a large frame is likely the lead of another, whose bytes should not be copied.
        let room = direct.len();
        let spare = if self.stream.last_payload() >= LARGE { GLANCE } else { READ_SIZE };
        let read = match room {
            0 => socket.read(&mut scratch[..spare]),
            _ => socket.read_vectored(&mut [
                IoSliceMut::new(direct),
                IoSliceMut::new(&mut scratch[..spare]),
            ]),
        };
        let len = match read {
            Ok(0) => return Err(Ending::Broken(io::ErrorKind::ConnectionReset.into())),
            Ok(len) => len,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok((0, false)),
            Err(error) => return Err(Ending::Broken(error)),
        };
        self.stream.filled(peer, len.min(room), sink).map_err(Ending::Violation)?;
        self.stream
            .feed(peer, &scratch[..len.saturating_sub(room)], sink)
            .map_err(Ending::Violation)?;
        if self.stream.has_farewell() {
            Err(Ending::Closed)
        } else {
            Ok((len, len == room + spare))
        }
    }
}
