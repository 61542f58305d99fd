//! Lets a buffer be taken back while a peer may be reading it.
//!
//! Its key cannot be cancelled: the cache shares it, and a refused read ends the queue pair. So
//! the reads go on, and each pull ends by reading how many buffers its source has taken back. If
//! that has changed since the offer, the bytes may be wrong, and the pull has failed.

use std::io;

use memmap2::MmapRaw;

use super::device::{Device, Local, Region};
use crate::{
    memory::{buffer::Span, registration::Role},
    os::atomics::{
        AtomicU32,
        Ordering::{Acquire, SeqCst},
    },
};

const WORDS: usize = 1024;

/// A registered page of counts.
struct Page<R> {
    /// Declared first, so that the page is unpinned before it is unmapped.
    region: R,
    page: MmapRaw,
}

impl<R: Region> Page<R> {
    fn new<D: Device<Region = R>>(device: &D, role: Role) -> io::Result<Self> {
        let page = device.placement().allocate(WORDS * size_of::<u32>())?;
        let start = page.as_ptr() as usize;
        Ok(Self { region: device.register(start..start + page.len(), role)?, page })
    }

    fn word(&self, index: usize) -> &AtomicU32 {
        // SAFETY: the word is aligned and within the page, and only the device also touches it.
        unsafe { &*self.page.as_ptr().cast::<AtomicU32>().add(index % WORDS) }
    }

    fn span(&self, index: usize) -> Span {
        let start = std::ptr::from_ref(self.word(index)).cast_mut().cast();
        Span { start, len: size_of::<u32>() }
    }
}

/// This side's count, and each channel's latest reading of its peer's.
pub struct Revocations<R> {
    own: Option<Page<R>>,
    peers: Vec<Page<R>>,
}

impl<R: Region> Revocations<R> {
    pub const NONE: Self = Self { own: None, peers: Vec::new() };

    /// The count, where it is, and the key to read it with.
    pub fn own<D: Device<Region = R>>(&mut self, device: &D) -> io::Result<(u32, Span, u32)> {
        let page = match &mut self.own {
            Some(page) => page,
            none => none.insert(Page::new(device, Role::Source)?),
        };
        Ok((page.word(0).load(Acquire), page.span(0), page.region.remote_key()))
    }

    /// Fails every pull of what is exposed now that has not yet ended.
    pub fn revoke(&self) {
        self.own.as_ref().inspect(|page| _ = page.word(0).fetch_add(1, SeqCst));
    }

    /// Where a channel reads its peer's count into. Its pulls share the place: the count only
    /// grows, so a later reading can fail a good pull, but cannot pass a bad one.
    pub fn place<D: Device<Region = R>>(&mut self, device: &D, index: usize) -> io::Result<Local> {
        while self.peers.len() <= index / WORDS {
            self.peers.push(Page::new(device, Role::Sink)?);
        }
        let page = &self.peers[index / WORDS];
        Ok(Local { span: page.span(index), key: page.region.local_key() })
    }

    /// What was last read into [`Self::place`].
    pub fn reading(&self, index: usize) -> u32 {
        self.peers[index / WORDS].word(index).load(Acquire)
    }
}
