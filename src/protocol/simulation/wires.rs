//! Links that are slow, full and unreliable in every way that the protocol must bear.

use std::{
    cell::RefCell,
    collections::{BTreeMap, VecDeque},
};

use fastrand::Rng;

use super::NODES;
use crate::{
    memory::buffer::Buffer,
    protocol::{
        Limits, Links, Locations, PeerId, Sink, TransferId,
        wire::{Header, Kind, MAX_BODY},
    },
};

struct Frame {
    header: Header,
    prefix: Vec<u8>,
    /// A lent one is read only on delivery, so it shows if its operation ended too soon.
    payload: Buffer,
    loan: Option<TransferId>,
}

/// One direction between two nodes.
pub struct Wire {
    frames: VecDeque<Frame>,
    capacity: usize,
    limits: Limits,
    can_be_pulled: bool,
    exposed: BTreeMap<TransferId, (Locations, Buffer)>,
    exposures: u64,
    /// What the receiving side may read by itself, in the order located; `None` once revoked.
    located: RefCell<Vec<Option<Buffer>>>,
    /// What the receiving side is pulling.
    pulls: Vec<(TransferId, Locations, Buffer)>,
}

impl Wire {
    pub fn new(rng: &mut Rng) -> Self {
        let limits = Limits {
            whole: [0, 20_000][rng.usize(..2)],
            pushed: [0, 12_000, 1 << 20][rng.usize(..3)],
            copied: [0, 16_000, usize::MAX][rng.usize(..3)],
            chunk: rng.usize(2_000..20_000),
        };
        let (frames, exposed, located, pulls) = Default::default();
        let (capacity, can_be_pulled) = ([1, 3, 1000][rng.usize(..3)], rng.bool());
        Self { frames, capacity, limits, can_be_pulled, exposed, exposures: 0, located, pulls }
    }

    pub fn is_idle(&self) -> bool {
        self.frames.is_empty() && self.pulls.is_empty()
    }

    pub fn holds_buffers(&self) -> bool {
        !self.is_idle() || !self.exposed.is_empty()
    }

    pub fn next_header(&self) -> Option<Header> {
        self.frames.front().map(|frame| frame.header)
    }

    /// Delivers the oldest frame. The bytes of a `Data` frame come in up to three parts.
    pub fn deliver(&mut self, from: PeerId, sink: &mut impl Sink, rng: &mut Rng) {
        let Some(Frame { header, prefix: mut body, payload, .. }) = self.frames.pop_front() else {
            return;
        };
        payload.append_to(&mut body);
        assert_eq!(header.len as usize, body.len());
        let cut = if header.kind() == Some(Kind::Data) { rng.usize(..=body.len()) } else { 0 };
        let (start, rest) = body.split_at(body.len() - cut);
        sink.frame(from, &header, start).expect("both keep to the protocol");
        if !rest.is_empty() {
            let id = header.tag as TransferId;
            let space = sink.space(from, id).slice(0, rng.usize(..rest.len()));
            space.write(0, rest);
            sink.filled(from, id, space.len()).expect("there was space");
            sink.data(from, id, &rest[space.len()..]).expect("the bytes were announced");
        }
    }

    /// Ends any one pull. One that fails leaves rubbish behind.
    pub fn finish_pull(&mut self, from: PeerId, sink: &mut impl Sink, rng: &mut Rng) {
        let Some(index) = rng.choice(0..self.pulls.len()) else { return };
        let (id, locations, into) = self.pulls.remove(index);
        let source = self.exposed.get(&id).filter(|(at, _)| *at == locations && rng.u8(..4) > 0);
        match source {
            Some((_, source)) => into.fill_from(source),
            None => into.write(0, &vec![0xbd; into.len()]),
        }
        sink.pulled(from, id, source.is_some());
    }

    /// The sending side drops its link. Only the oldest frames still arrive.
    pub fn lose_sender(&mut self, rng: &mut Rng) {
        self.frames.truncate(rng.usize(..=self.frames.len()));
        self.frames.iter_mut().for_each(Frame::copy);
        self.exposed.clear();
        self.located.get_mut().fill(None);
    }

    /// The receiving side drops its link.
    pub fn lose_receiver(&mut self) {
        self.frames.clear();
        self.pulls.clear();
    }
}

impl Frame {
    fn copy(&mut self) {
        (self.payload, self.loan) = (Buffer::owned(self.payload.to_vec()), None);
    }
}

/// By sender, then by receiver.
pub type Wires = [[Wire; NODES]; NODES];

/// The links as one node has them. A peer's id is its node's number.
pub struct Side<'a>(pub &'a mut Wires, pub usize);

impl Side<'_> {
    fn to(&mut self, peer: PeerId) -> &mut Wire {
        &mut self.0[self.1][peer.0 as usize]
    }

    fn from(&mut self, peer: PeerId) -> &mut Wire {
        &mut self.0[peer.0 as usize][self.1]
    }
}

impl Links for Side<'_> {
    fn limits(&self, peer: PeerId) -> Limits {
        self.0[self.1][peer.0 as usize].limits
    }

    fn send(
        &mut self,
        peer: PeerId,
        header: &Header,
        prefix: &[u8],
        payload: &Buffer,
        loan: Option<TransferId>,
    ) -> bool {
        let wire = self.to(peer);
        let is_data = header.kind() == Some(Kind::Data);
        assert!(
            header.len as usize
                <= if is_data { wire.limits.chunk } else { MAX_BODY + wire.limits.whole }
        );
        if wire.frames.len() >= wire.capacity {
            return false;
        }
        let payload =
            if loan.is_some() { payload.clone() } else { Buffer::owned(payload.to_vec()) };
        wire.frames.push_back(Frame { header: *header, prefix: prefix.into(), payload, loan });
        true
    }

    fn expose(&mut self, peer: PeerId, id: TransferId, buffer: &Buffer) -> Locations {
        let wire = self.to(peer);
        if !wire.can_be_pulled {
            return Locations::new();
        }
        wire.exposures += 1;
        let locations = Locations::from_slice(&wire.exposures.to_le_bytes());
        assert!(wire.exposed.insert(id, (locations.clone(), buffer.clone())).is_none());
        locations
    }

    fn withdraw(&mut self, peer: PeerId, id: TransferId, _: bool) {
        let wire = self.to(peer);
        wire.exposed.remove(&id);
        wire.frames.iter_mut().filter(|frame| frame.loan == Some(id)).for_each(Frame::copy);
    }

    fn pull(&mut self, peer: PeerId, id: TransferId, locations: &[u8], into: Buffer) -> bool {
        let can_pull = !locations[0].is_multiple_of(8);
        self.from(peer).pulls.extend(can_pull.then(|| (id, locations.into(), into)));
        can_pull
    }

    fn abandon(&mut self, peer: PeerId, id: TransferId) {
        self.from(peer).pulls.retain(|pull| pull.0 != id);
    }

    fn locate(&self, peer: PeerId, buffer: &Buffer) -> Locations {
        let wire = &self.0[self.1][peer.0 as usize];
        let mut located = wire.located.borrow_mut();
        located.push(Some(buffer.clone()));
        let place = wire.can_be_pulled.then(|| (located.len() - 1).to_le_bytes());
        place.into_iter().flatten().collect()
    }

    fn revoke(&mut self, peer: PeerId) {
        self.to(peer).located.get_mut().fill(None);
    }

    fn read(&mut self, peer: PeerId, locations: &[u8], offset: usize, into: &Buffer) -> bool {
        let wire = self.from(peer);
        let source = &wire.located.get_mut()[usize::from_le_bytes(locations.try_into().unwrap())];
        source.as_ref().map(|source| into.fill_from(&source.slice(offset, into.len()))).is_some()
    }
}
