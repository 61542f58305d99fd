//! The link from an endpoint to itself.

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use crate::{
    memory::buffer::Buffer,
    protocol::{
        Limits, Links, Locations, PeerId, Sink, TransferId,
        wire::{Header, MAX_WHOLE},
    },
};

enum Item {
    Frame(Header, SmallVec<[u8; 32]>),
    Pull(TransferId, Buffer),
}

/// A domain's loopback links. The protocol's credit bounds what they hold.
#[derive(Default)]
pub struct Hub {
    peers: HashSet<PeerId>,
    items: VecDeque<(PeerId, Item)>,
    exposed: HashMap<TransferId, Buffer>,
}

impl Hub {
    /// Has the peer's frames come back from it.
    pub fn insert(&mut self, peer: PeerId) {
        self.peers.insert(peer);
    }

    pub(super) fn has(&self, peer: PeerId) -> bool {
        self.peers.contains(&peer)
    }

    pub(super) fn remove(&mut self, peer: PeerId) {
        if self.peers.remove(&peer) {
            self.items.retain(|(other, _)| *other != peer);
        }
    }

    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.items.is_empty()
    }

    pub(super) fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let moved = !self.is_idle();
        while let Some((peer, item)) = self.items.pop_front() {
            match item {
                Item::Frame(header, body) => {
                    sink.frame(peer, &header, &body).expect("it keeps to its own protocol")
                }
                Item::Pull(id, into) => {
                    let from = self.exposed.get(&id);
                    from.inspect(|from| into.fill_from(from));
                    sink.pulled(peer, id, from.is_some());
                }
            }
        }
        moved
    }
}

impl Links for Hub {
    fn limits(&self, _: PeerId) -> Limits {
        Limits { whole: 0, pushed: MAX_WHOLE, copied: usize::MAX, chunk: 1 << 20 }
    }

    #[inline(never)]
    fn send(
        &mut self,
        peer: PeerId,
        header: &Header,
        prefix: &[u8],
        payload: &Buffer,
        _: Option<TransferId>,
    ) -> bool {
        let mut body = SmallVec::from_slice(prefix);
        body.resize(prefix.len() + payload.len(), 0);
        payload.read(&mut body[prefix.len()..]);
        self.items.push_back((peer, Item::Frame(*header, body)));
        true
    }

    fn expose(&mut self, _: PeerId, id: TransferId, buffer: &Buffer) -> Locations {
        self.exposed.insert(id, buffer.clone());
        Locations::from_slice(b"here")
    }

    fn withdraw(&mut self, _: PeerId, id: TransferId, _: bool) {
        self.exposed.remove(&id);
    }

    fn pull(&mut self, peer: PeerId, id: TransferId, _: &[u8], into: Buffer) -> bool {
        self.items.push_back((peer, Item::Pull(id, into)));
        true
    }

    fn abandon(&mut self, peer: PeerId, id: TransferId) {
        self.items.retain(
            |item| !matches!(*item, (from, Item::Pull(pull, _)) if (from, pull) == (peer, id)),
        );
    }
}
