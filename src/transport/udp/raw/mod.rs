//! Receiving past the kernel: a device steers the endpoint's frames into a ring of slots.

mod frame;
#[cfg(windows)]
mod no_device;
#[cfg(test)]
mod tests;

use std::{collections::VecDeque, io, slice};

pub use frame::{ETHERNET_OVERHEAD, Flow};
use memmap2::MmapRaw;

#[cfg(windows)]
pub use no_device::open;

use super::{Ring, Sink};
#[cfg(unix)]
pub use crate::transport::rdma::verbs::packets::open;
use crate::{memory::buffer::Span, os::poll::Poller};

/// Why an endpoint has no raw path.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    /// No RDMA port has its address, as on most hosts.
    #[error("{0}")]
    NoDevice(String),
    /// The port that has it said no.
    #[error("{0}: {1}")]
    Device(String, io::Error),
}

/// A slot that the device has finished with.
#[derive(Clone, Copy, Debug)]
pub struct Filled {
    /// The slot's number.
    pub slot: u32,
    /// The length of the frame; or why the device will fill no more.
    pub len: Result<usize, &'static str>,
    /// Whether the device has verified the checksums.
    pub is_summed: bool,
}

/// Memory for frames, cut into equal slots.
pub struct Slots {
    /// The memory.
    pub pages: MmapRaw,
    /// The length of a slot: enough for any frame that the link carries.
    pub len: usize,
    /// The number of slots.
    pub count: u32,
}

impl Slots {
    /// Where a slot lies.
    #[inline]
    pub fn span(&self, slot: u32) -> Span {
        assert!(slot < self.count);
        Span {
            start: self.pages.as_mut_ptr().wrapping_add(slot as usize * self.len),
            len: self.len,
        }
    }
}

/// A device that puts whole Ethernet frames in its slots. They all start out posted.
pub trait PacketDevice: Send {
    /// The device's memory.
    fn slots(&self) -> &Slots;

    /// Adds some of the slots filled since the last call, in order.
    fn poll(&mut self, filled: &mut VecDeque<Filled>);

    /// Lets the device fill these slots again.
    fn post(&mut self, slots: &[u32]) -> io::Result<()>;

    /// Has the pollers that watch it become ready at the next frame.
    fn arm(&mut self);

    /// Has `poller` watch it under `key`, or with `None` stop.
    fn watch(&self, poller: &Poller, key: Option<u64>) -> io::Result<()>;

    /// How many frames have found no slot posted, if the device counts them.
    fn missed(&self) -> u64;
}

/// Moves one flow's datagrams from a device to the posted receives.
pub struct RawPath {
    pub(super) device: Box<dyn PacketDevice>,
    flow: Flow,
    filled: VecDeque<Filled>,
    emptied: Vec<u32>,
}

impl RawPath {
    /// Takes over a device that steers `flow`.
    pub fn new(device: Box<dyn PacketDevice>, flow: Flow) -> Self {
        Self { device, flow, filled: VecDeque::new(), emptied: Vec::new() }
    }

    /// Whether frames wait for a receive, after one more look at the device.
    pub(super) fn has_frames(&mut self) -> bool {
        if self.filled.is_empty() {
            self.device.poll(&mut self.filled);
        }
        !self.filled.is_empty()
    }

    /// Fills receives, and counts `malformed` frames. True if it took any frame; an error says
    /// why the device is of no more use.
    pub(super) fn poll<T>(
        &mut self,
        ring: &mut Ring<T>,
        sink: &mut impl Sink<T>,
        malformed: &mut u64,
    ) -> io::Result<bool> {
        if !self.has_frames() {
            return Ok(false);
        }
        self.emptied.clear();
        while let Some(&Filled { slot, len, is_summed }) = self.filled.front() {
            let span = self.device.slots().span(slot);
            let len = len.map_err(io::Error::other)?.min(span.len);
            // SAFETY: the slot is mapped, and the device leaves it alone until it is posted.
            match self.flow.strip(unsafe { slice::from_raw_parts(span.start, len) }, is_summed) {
                Some((from, payload)) if !ring.deliver(from, payload, sink) => break,
                Some(_) => {}
                None => *malformed += 1,
            }
            self.filled.pop_front();
            self.emptied.push(slot);
        }
        self.device.post(&self.emptied)?;
        Ok(!self.emptied.is_empty())
    }

    /// Ends the path, and counts the frames that no receive took.
    pub(super) fn discard(mut self) -> u64 {
        let mut frames = 0;
        while self.has_frames() {
            frames += self.filled.drain(..).filter(|filled| filled.len.is_ok()).count() as u64;
        }
        frames
    }
}
