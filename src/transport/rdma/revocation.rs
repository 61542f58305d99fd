//! Lets a buffer be taken back while a peer may be reading it.
//!
//! Its key cannot be cancelled: the cache shares it, and a refused read ends the queue pair. So
//! the reads go on, and each pull ends by reading how many buffers its source has taken back. If
//! that has changed since the offer, the bytes may be wrong, and the pull has failed.

use std::io;

use super::{
    device::{Device, Local, Region},
    pinned::Pinned,
};
use crate::{
    memory::{buffer::Span, registration::Role},
    os::atomics::{
        AtomicU32,
        Ordering::{Acquire, SeqCst},
    },
};

const WORD: usize = size_of::<u32>();
const WORDS: usize = 1024;

/// A registered page of counts.
struct Page<R>(Pinned<R>);

impl<R: Region> Page<R> {
    fn new<D: Device<Region = R>>(device: &D, role: Role) -> io::Result<Self> {
        Pinned::new(device, WORDS * WORD, role).map(Self)
    }

    fn local(&self, index: usize) -> Local {
        self.0.local(index % WORDS * WORD, WORD)
    }

    fn word(&self, index: usize) -> &AtomicU32 {
        // SAFETY: the word is aligned and within the page, and only the device also touches it.
        unsafe { &*self.local(index).span.start.cast::<AtomicU32>() }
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
        Ok((page.word(0).load(Acquire), page.local(0).span, page.0.region.remote_key()))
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
        Ok(self.peers[index / WORDS].local(index))
    }

    /// What was last read into [`Self::place`].
    pub fn reading(&self, index: usize) -> u32 {
        self.peers[index / WORDS].word(index).load(Acquire)
    }
}
