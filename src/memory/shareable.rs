//! Regions whose memory other processes on the host can map.

use std::{
    fmt, io,
    sync::atomic::{
        AtomicU32,
        Ordering::{Relaxed, SeqCst},
    },
};

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{
    buffer::Buffer,
    region::{Access, Region},
};
use crate::{
    base::sys::FI_WEFT_NAME_MAX,
    os::shared::{SharedMemory, Ticket},
};

/// The room for the flags, ahead of the bytes. It is a whole number of pages on every system.
const HEADER: usize = 64 << 10;

/// The owner must see each access, so peers send them through the protocol.
const DIVERTED: u32 = 1;
/// The owner has closed the region.
const CLOSED: u32 = 2;

/// A region's name, padded with zeros.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Label([u8; FI_WEFT_NAME_MAX as usize]);

impl Label {
    /// Comes before every name.
    pub const NONE: Self = Self([0; _]);

    /// `None` if `text` is empty, or leaves no room for a terminator.
    pub fn new(text: &[u8]) -> Option<Self> {
        let mut label = Self::NONE;
        label.0[..FI_WEFT_NAME_MAX as usize - 1].get_mut(..text.len())?.copy_from_slice(text);
        (label != Self::NONE).then_some(label)
    }

    /// The name, which leaves room for a terminator even if a peer sent it.
    pub fn text(&self) -> &[u8] {
        self.0[..self.0.len() - 1].split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

impl fmt::Debug for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.text().escape_ascii())
    }
}

/// What a peer is told of a region.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Description {
    /// Its name.
    pub label: Label,
    /// Its length.
    pub len: u64,
    /// The address by which peers name the first byte.
    pub base: u64,
    /// What peers name it by.
    pub key: u64,
    /// The bits of an [`Access`].
    pub access: u64,
}

impl Description {
    /// What peers may do.
    pub fn access(&self) -> Access {
        Access::from_bits_truncate(self.access as u8)
    }
}

/// One process's mapping of a region's flags and bytes.
#[derive(Debug)]
pub struct Pages {
    memory: SharedMemory,
    len: usize,
}

impl Pages {
    /// Makes `len` zero bytes, and a ticket that gives peers no more than `access`.
    pub fn create(len: usize, access: Access) -> io::Result<(Self, Ticket)> {
        let create = match access.contains(Access::WRITE) {
            true => SharedMemory::create,
            false => SharedMemory::create_for_readers,
        };
        let (memory, ticket) = create("weft-region", with_header(len as u64)?)?;
        Ok((Self { memory, len }, ticket))
    }

    /// The bytes, which last only as long as this does.
    pub fn bytes(&self) -> Buffer {
        // SAFETY: they follow the header in the mapping. Those who hold the buffer hold the pages,
        // and write only where a region's access allows it.
        unsafe { Buffer::lent(self.memory.start().as_ptr().add(HEADER), self.len) }
    }

    #[inline]
    fn flags(&self) -> &AtomicU32 {
        // SAFETY: the mapping starts with the header, and is page-aligned.
        unsafe { self.memory.start().cast().as_ref() }
    }
}

fn with_header(len: u64) -> io::Result<usize> {
    let total = isize::try_from(len).ok().and_then(|len| len.checked_add_unsigned(HEADER));
    total.map(isize::cast_unsigned).ok_or(io::ErrorKind::OutOfMemory.into())
}

/// The owner's side of a region.
#[derive(Debug)]
pub struct Export {
    /// The memory.
    pub pages: Pages,
    /// Lets a peer map it.
    pub ticket: Ticket,
    /// What peers are told.
    pub description: Description,
}

impl Export {
    /// Has peers send their accesses through the protocol from now on.
    pub fn divert(&self) {
        self.pages.flags().fetch_or(DIVERTED, SeqCst);
    }

    /// Tells peers that the region is gone. The protocol then refuses their accesses.
    pub fn close(&self) {
        self.pages.flags().fetch_or(CLOSED, SeqCst);
    }
}

/// A peer's side of a region.
#[derive(Debug)]
pub struct Import {
    pages: Pages,
    /// The region, with its bytes at this process's address.
    pub region: Region,
}

impl Import {
    /// Maps a region, if the ticket is for memory of the size described.
    pub fn open(description: &Description, ticket: &Ticket) -> io::Result<Self> {
        let (Description { len, base, key, .. }, access) = (*description, description.access());
        let open = match access.contains(Access::WRITE) {
            true => SharedMemory::open,
            false => SharedMemory::open_to_read,
        };
        let pages = Pages { memory: open(ticket, with_header(len)?)?, len: len as usize };
        let region = Region { memory: pages.bytes(), base, key, access, auth_key: None };
        Ok(Self { pages, region })
    }

    /// Whether loads and stores may stand in for the protocol.
    #[inline]
    pub fn is_direct(&self) -> bool {
        self.flags() == 0
    }

    /// Whether the owner has closed the region, so that its key may now name another.
    pub fn is_closed(&self) -> bool {
        self.flags() & CLOSED != 0
    }

    #[inline]
    fn flags(&self) -> u32 {
        // Only a relaxed load is allowed on memory that may be read-only.
        self.pages.flags().load(Relaxed)
    }
}

/// Copies between buffers of one length, which may overlap.
///
/// A word moves in one load and one store. `memmove` may store it twice, which would undo the
/// reply of a process that watches it.
#[inline(always)]
pub fn transfer(from: &Buffer, to: &Buffer) {
    unsafe fn word<T>(from: *const u8, to: *mut u8) {
        // SAFETY: the caller passes valid spans of this size.
        unsafe { to.cast::<T>().write_unaligned(from.cast::<T>().read_unaligned()) }
    }

    // SAFETY: a buffer's spans are valid, and writable if it is written to.
    unsafe {
        match (from.spans(), to.spans()) {
            ([from], [to]) if (from.len, to.len) == (8, 8) => word::<u64>(from.start, to.start),
            ([from], [to]) if (from.len, to.len) == (4, 4) => word::<u32>(from.start, to.start),
            _ => to.fill_from(from),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::base::seeded(128))]

        #[test]
        fn a_name_is_kept_whole_or_refused(text in prop::collection::vec(1..=255u8, 0..70)) {
            let kept = Label::new(&text).map(|label| label.text().to_vec());
            prop_assert_eq!(kept, (1..64).contains(&text.len()).then_some(text));
        }

        #[test]
        fn a_description_gets_no_more_than_its_ticket_allows(
            bytes: [u8; size_of::<Description>()],
            len in prop_oneof![Just(100), 0..200u64, any::<u64>()],
        ) {
            let (_pages, ticket) = Pages::create(100, Access::READ).unwrap();
            let description = Description { len, ..zerocopy::transmute!(bytes) };
            prop_assert!(description.label.text().len() < 64);
            let is_mapped = Import::open(&description, &ticket).is_ok();
            if len > HEADER as u64 || description.access().contains(Access::WRITE) {
                prop_assert!(!is_mapped);
            } else {
                prop_assert!(is_mapped || len != 100);
            }
        }
    }
}
