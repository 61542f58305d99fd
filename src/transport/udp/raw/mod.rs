//! Receiving past the kernel: a device steers the endpoint's frames into a ring of slots.

mod frame;
#[cfg(windows)]
mod no_device;
#[cfg(test)]
mod tests;

use std::{collections::VecDeque, io, slice};

#[cfg(windows)]
pub use no_device::open;

use super::{Ring, Sink};
use crate::transport::rdma::packets::{Filled, Flow, PacketDevice};
#[cfg(unix)]
pub use crate::transport::rdma::verbs::packets::open;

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
