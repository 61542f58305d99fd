//! The frames that peers exchange.
//!
//! A frame is a [`Header`] and a body: the [`Segment`]s of a one-sided operation, then either the
//! whole payload, or a [`Bulk`] and the payload's locations. Numbers are in the host's byte order;
//! the handshake refuses a peer of the other.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes};

/// Changes whenever the handshake, the frames or the shared-memory layout do.
pub const VERSION: u32 = 2;

/// The largest payload that is always sent whole, and so the largest inject and atomic.
pub const MAX_INJECT: usize = 4096;
/// The largest payload that is sent whole on every link.
pub const MAX_WHOLE: usize = 8192;
/// The most segments in a one-sided operation.
pub const MAX_SEGMENTS: usize = 4;
/// The largest body of any frame but [`Kind::Data`], unless a link asks for larger whole ones.
pub const MAX_BODY: usize = MAX_WHOLE + MAX_SEGMENTS * size_of::<Segment>();
/// The largest message or RMA operation.
pub const MAX_MESSAGE: usize = 1 << 40;

/// What a frame is for, and what its header's `tag` and `data` mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u8)]
pub enum Kind {
    /// A message, with the sender's tag and CQ data.
    Message = 1,
    /// An RMA write, with its CQ data.
    Write,
    /// An RMA read. `tag` is the request to answer.
    Read,
    /// An atomic. `tag` is the request to answer, with the operation in its upper half.
    Atomic,
    /// The bytes that request `tag` read.
    Reply,
    /// Asks for the first `data` bytes of offer `tag`, as `Data` frames.
    Fetch,
    /// The next bytes of transfer `tag`, which has `data` in all.
    Data,
    /// Ends request `tag`, with the error in `data` or 0.
    Done,
    /// Ends the oldest unacknowledged operation with the error in `data`.
    Refuse,
    /// Only carries acknowledgements and credit.
    Ack,
    /// Lets its receiver read a region by itself: a [`Segment`] for all of it, then its locations.
    Permit,
}

/// The bits of [`Header::flags`].
pub mod flag {
    /// The message is tagged.
    pub const TAGGED: u8 = 1;
    /// `data` is remote CQ data.
    pub const HAS_DATA: u8 = 1 << 1;
    /// The sender waits for an acknowledgement, or for `Done` if the payload is not whole.
    pub const WANTS_ACK: u8 = 1 << 2;
    /// The payload follows in `Data` frames.
    pub const PUSHED: u8 = 1 << 3;
    /// The payload waits at the sender.
    pub const OFFERED: u8 = 1 << 4;
    /// With more credit, the payload would have been pushed.
    pub const HUNGRY: u8 = 1 << 5;
    /// The frame's sender is short of memory for unexpected messages.
    pub const SCARCE: u8 = 1 << 6;
    /// The sender of a read would like a [`Permit`](super::Kind::Permit).
    pub const WANTS_PERMIT: u8 = 1 << 7;
}

/// The start of every frame. Links put four bytes of their own in front, making 32.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C, packed(4))]
pub struct Header {
    /// A [`Kind`].
    pub kind: u8,
    /// Bits from [`flag`].
    pub flags: u8,
    /// The receive context addressed.
    pub context: u8,
    /// How many segments the body starts with.
    pub segments: u8,
    /// The length of the body.
    pub len: u32,
    /// How many more operations that wanted an acknowledgement have succeeded.
    pub acks: u16,
    /// Credit returned.
    pub credit: u16,
    /// See [`Kind`].
    pub tag: u64,
    /// See [`Kind`].
    pub data: u64,
}

impl Header {
    /// A header with no body.
    #[inline]
    pub fn new(kind: Kind, tag: u64, data: u64) -> Self {
        Self { kind: kind as u8, tag, data, ..Self::default() }
    }

    /// `None` for a kind that this version does not have.
    #[inline]
    pub fn kind(&self) -> Option<Kind> {
        Kind::try_read_from_bytes(&[self.kind]).ok()
    }

    /// Whether any of `flags` is set.
    #[inline]
    pub fn has(&self, flags: u8) -> bool {
        self.flags & flags != 0
    }

    /// The remote CQ data, if there is any.
    #[inline]
    pub fn cq_data(&self) -> Option<u64> {
        self.has(flag::HAS_DATA).then_some(self.data)
    }
}

/// A range of a peer's region, laid out as `struct fi_rma_iov`.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Segment {
    /// The first byte.
    pub address: u64,
    /// The number of bytes.
    pub len: u64,
    /// The region's key.
    pub key: u64,
}

/// Stands for a payload that is not in its frame.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C, packed(4))]
pub struct Bulk {
    /// The payload's length.
    pub len: u64,
    /// The sender's number for the transfer.
    pub id: u32,
}

/// A payload as its frame gives it.
#[derive(Clone, Copy, Debug)]
pub enum Payload<'a> {
    /// All of it.
    Whole(&'a [u8]),
    /// It follows in `Data` frames.
    Pushed(Bulk),
    /// It waits at the sender, at these locations if there are any.
    Offered(Bulk, &'a [u8]),
}

impl<'a> Payload<'a> {
    /// Reads the part of a body that follows its segments.
    #[inline]
    pub fn parse(header: &Header, bytes: &'a [u8]) -> Option<Self> {
        if !header.has(flag::PUSHED | flag::OFFERED) {
            return Some(Self::Whole(bytes));
        }
        let (bulk, locations) = Bulk::read_from_prefix(bytes).ok()?;
        let payload = if header.has(flag::PUSHED) {
            Self::Pushed(bulk)
        } else {
            Self::Offered(bulk, locations)
        };
        (bulk.len <= MAX_MESSAGE as u64).then_some(payload)
    }

    /// The payload's length.
    #[inline]
    pub fn size(&self) -> usize {
        match self {
            Self::Whole(bytes) => bytes.len(),
            Self::Pushed(bulk) | Self::Offered(bulk, _) => bulk.len as usize,
        }
    }
}
