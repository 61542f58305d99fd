//! The layout of what two local peers share.

use std::{io, mem::offset_of, ptr::NonNull, slice};

use super::{
    choice::Preference,
    job::Job,
    ring::{LINE, Ring},
    wake::{Attention, Bell},
};
use crate::{
    memory::buffer::{Buffer, copy},
    os::{
        atomics::{AtomicU32, AtomicU64},
        cpu,
        shared::{SharedMemory, Ticket},
    },
    protocol::wire::Header,
};

const PAGE: usize = 4096;
const MARK: usize = size_of::<u32>();
/// A body this short shares its header's line. A longer one starts on the next, so that the line
/// which the reader polls is written last and at once.
const INLINE: usize = LINE - MARK - size_of::<Header>();
/// The largest body of a frame.
pub const MAX_BODY: usize = 32 << 10;
/// In a ring, the bits of a header's length above these hold a [`stamp`].
const LEN_BITS: u32 = 16;
const RING_SIZE: usize = Direction::CAPACITY + MAX_BODY;
const LINK_SIZE: usize = PAGE + 2 * RING_SIZE;

/// Keeps a value off its neighbours' lines, and off the lines that are prefetched with them.
#[repr(C, align(128))]
pub struct Apart<T>(pub T);

/// What one side writes about itself, and the other reads.
#[repr(C)]
pub struct Control {
    consumed: Apart<AtomicU64>,
    pub attention: Apart<Attention>,
    pub job: Apart<Job>,
    /// Raised when this side takes back a buffer that the other may be pulling.
    pub revocations: AtomicU32,
    /// Set when this side cannot pull.
    pub refuses_pulls: AtomicU32,
    pub preference: Preference,
}

const _: () = assert!(2 * size_of::<Control>() <= PAGE);

/// The bytes that a frame takes in a ring.
#[inline(always)]
pub fn frame_size(body: usize) -> usize {
    if body <= INLINE { LINE } else { LINE + body.next_multiple_of(LINE) }
}

/// Tells apart the places within a ring's length of each other.
#[inline(always)]
fn stamp(offset: usize) -> u16 {
    (offset / LINE) as u16
}

#[inline(always)]
fn body_start(body: usize) -> usize {
    if body <= INLINE { LINE - INLINE } else { LINE }
}

/// A ring, and the control block of the side that reads it.
pub struct Direction {
    ring: NonNull<u8>,
    control: NonNull<Control>,
}

// SAFETY: it points into shared memory, which belongs to no thread.
unsafe impl Send for Direction {}

impl Direction {
    #[inline(always)]
    pub fn control(&self) -> &Control {
        // SAFETY: the mapping outlives this, and any bytes are valid atomics.
        unsafe { self.control.as_ref() }
    }

    /// The frame at `offset`, with room behind it for the largest body.
    #[inline(always)]
    fn frame(&self, offset: usize) -> *mut u8 {
        self.ring.as_ptr().wrapping_add((offset % Self::CAPACITY) & !(LINE - 1))
    }

    /// Takes the ring's page faults now.
    pub fn touch(&self) {
        for offset in (0..RING_SIZE).step_by(PAGE) {
            // SAFETY: the byte is within the ring and its slack.
            unsafe { self.ring.add(offset).read_volatile() };
        }
    }

    /// Starts to take a line from the reader, ahead of writing to it.
    #[inline(always)]
    pub fn prefetch_for_write(&self, offset: usize) {
        cpu::prefetch_for_write(self.frame(offset));
    }

    /// Starts to fetch a line from the writer.
    #[inline(always)]
    pub fn prefetch(&self, offset: usize) {
        cpu::prefetch(self.frame(offset));
    }

    /// Writes all of a frame but its mark. The writer has `read` so far in the other ring.
    #[inline(always)]
    pub fn write(
        &mut self,
        offset: usize,
        (header, read): (&Header, usize),
        prefix: &[u8],
        payload: &Buffer,
    ) {
        let (frame, len) = (self.frame(offset), prefix.len() + payload.len());
        assert!(len <= MAX_BODY);
        // SAFETY: the frame lies within the ring and its slack.
        unsafe {
            let body = frame.add(body_start(len));
            copy(prefix.as_ptr(), body, prefix.len());
            payload.read(slice::from_raw_parts_mut(body.add(prefix.len()), payload.len()));
            frame
                .add(MARK)
                .cast::<Header>()
                .write(Header { len: u32::from(stamp(read)) << LEN_BITS | len as u32, ..*header });
        }
    }

    /// Read exactly once, so that a peer cannot change it after a check.
    #[inline(always)]
    fn stamped_len(&self, offset: usize) -> u32 {
        // SAFETY: the field lies within the frame's first line, and is aligned.
        unsafe {
            self.frame(offset).add(MARK + offset_of!(Header, len)).cast::<u32>().read_volatile()
        }
    }

    /// How much of the other ring, up to `written`, was unread when the frame at `offset` was written.
    #[inline(always)]
    pub fn unread(&self, offset: usize, written: usize) -> usize {
        let lines = stamp(written).wrapping_sub((self.stamped_len(offset) >> LEN_BITS) as u16);
        usize::from(lines) * LINE
    }

    /// A private copy of a frame's header, and its body. `None` if it claims to be too long.
    #[inline(always)]
    pub fn read(&self, offset: usize) -> Option<(Header, &[u8])> {
        let frame = self.frame(offset);
        // SAFETY: the header lies within the frame's first line, and any bytes are a valid one.
        let mut header = unsafe { frame.add(MARK).cast::<Header>().read() };
        header.len = self.stamped_len(offset) % (1 << LEN_BITS);
        let len = header.len as usize;
        // SAFETY: a body of this length lies within the ring and its slack.
        (len <= MAX_BODY)
            .then(|| (header, unsafe { slice::from_raw_parts(frame.add(body_start(len)), len) }))
    }
}

impl Ring for Direction {
    const CAPACITY: usize = 256 << 10;
    const STRIDE: usize = 16 << 10;

    #[inline(always)]
    fn mark(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: the line is within the mapping, which outlives this.
        unsafe { &*self.frame(offset).cast() }
    }

    #[inline(always)]
    fn consumed(&self) -> &AtomicU64 {
        &self.control().consumed.0
    }
}

/// One side's view of the two rings between a pair of peers.
pub struct Rings {
    pub(super) incoming: Direction,
    pub(super) outgoing: Direction,
    memory: SharedMemory,
}

impl Rings {
    /// Makes the rings. The other side opens the ticket.
    pub fn create() -> io::Result<(Self, Ticket)> {
        let (memory, ticket) = SharedMemory::create("weft-rings", LINK_SIZE)?;
        Ok((Self::view(memory, 0), ticket))
    }

    /// Maps the rings that the other side made.
    pub fn open(ticket: &Ticket) -> io::Result<Self> {
        Ok(Self::view(SharedMemory::open(ticket, LINK_SIZE)?, 1))
    }

    fn view(memory: SharedMemory, side: usize) -> Self {
        // SAFETY: both offsets lie within a mapping of `LINK_SIZE` bytes.
        let read_by = |side: usize| unsafe {
            Direction {
                ring: memory.start().add(PAGE + side * RING_SIZE),
                control: memory.start().cast().add(side),
            }
        };
        Self { incoming: read_by(side), outgoing: read_by(1 - side), memory }
    }

    /// Frees the outgoing ring, all of which has been read, but for the line at `offset`.
    pub(super) fn discard_outgoing(&self, offset: usize) {
        let place = |byte: *mut u8| byte.addr() - self.memory.start().addr().get();
        let (start, kept) = (place(self.outgoing.frame(0)), place(self.outgoing.frame(offset)));
        self.memory.discard(start..kept);
        self.memory.discard(kept + LINE..start + RING_SIZE);
    }
}

/// A mapping of a domain's [`Bell`].
pub struct Doorbell(SharedMemory);

impl Doorbell {
    pub(super) fn create() -> io::Result<(Self, Ticket)> {
        SharedMemory::create("weft-doorbell", PAGE).map(|(memory, ticket)| (Self(memory), ticket))
    }

    /// Maps a peer's doorbell.
    pub fn open(ticket: &Ticket) -> io::Result<Self> {
        SharedMemory::open(ticket, PAGE).map(Self)
    }

    #[inline(always)]
    pub(super) fn bell(&self) -> &Bell {
        // SAFETY: the mapping is large enough, and any bytes are valid atomics.
        unsafe { self.0.start().cast().as_ref() }
    }
}
