//! What raw-packet receiving needs of a device.

use std::{collections::VecDeque, io, net::SocketAddr};

use memmap2::MmapRaw;

use crate::{memory::buffer::Span, os::poll::Poller};

/// The most that Ethernet adds to an IP packet: its header and a VLAN tag.
pub const ETHERNET_OVERHEAD: usize = 14 + 4;

/// The frames that an endpoint takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flow {
    /// The interface's Ethernet address.
    pub mac: [u8; 6],
    /// The endpoint's IP address and port.
    pub address: SocketAddr,
}

/// A device, and the flow that it steers into its slots.
pub type Steered = (Box<dyn PacketDevice>, Flow);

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
