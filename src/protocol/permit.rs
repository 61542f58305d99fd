//! Reads that do not involve their target, because it has given a standing permit for the region.
//!
//! A side that waits for one read after another from the same region asks for a permit. The target
//! gives it if the link can read its memory and nothing counts the accesses, and revokes it when
//! that changes or the region closes. Whatever a permit does not cover travels as usual, so errors
//! have one source.

use foldhash::HashMap;
use smallvec::SmallVec;
use zerocopy::{FromBytes, IntoBytes};

use super::{
    Engine, Host, Links, Locations, Operation, PeerId, ReporterId, Violation,
    peer::Answer,
    wire::{Header, Kind, Segment},
};
use crate::memory::region::RegionId;

/// A larger read is faster when its target does half of the copying.
const LARGEST_READ: usize = 64 << 10;
/// The most regions of one peer to keep track of. Past it, all are forgotten.
const MOST_KEYS: usize = 256;

#[derive(Debug)]
pub(super) struct Permit {
    region: Segment,
    locations: Locations,
}

/// By the receive context and the key. A region has an entry once it has been read, and only later
/// reads ask for a permit, since many regions are read just once.
pub(super) type Permits = HashMap<(u8, u64), Option<Permit>>;

/// What became of a read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Attempt {
    Done,
    Travels,
    /// It travels, and asks for a permit.
    Asks,
}

impl<H: Host> Engine<H> {
    /// Does and ends a read, if nothing else is under way and a permit covers it.
    #[inline(always)]
    pub(super) fn try_permit(
        &mut self,
        links: &mut impl Links,
        id: PeerId,
        Operation { order, result, segments, .. }: &Operation<'_>,
    ) -> Attempt {
        let peer = &mut self.peers[id];
        let session = &mut peer.session;
        let (&&[Segment { address, len, key }], true) = (segments, session.is_local) else {
            return Attempt::Travels;
        };
        let must_travel = order.is_ordered || order.is_fenced || order.data.is_some();
        if must_travel || !session.is_idle() || result.len() > LARGEST_READ {
            return Attempt::Travels;
        }
        let permits = session.permits.get_or_insert_default();
        let Some(permit) = permits.get_mut(&(order.context, key)) else {
            if permits.len() >= MOST_KEYS {
                permits.clear();
            }
            permits.insert((order.context, key), None);
            return Attempt::Travels;
        };
        let Some(Permit { region, locations }) = permit else { return Attempt::Asks };
        if !links.may_read(id) {
            return Attempt::Travels;
        }
        let offset = address.wrapping_sub(region.address);
        let is_covered = offset <= region.len && len <= region.len - offset;
        if !is_covered || !links.read(id, locations, offset as usize, result) {
            // The key may name another region by now.
            *permit = None;
            return Attempt::Travels;
        }
        peer.traffic.tx.one_sided(result.len());
        peer.traffic.pulled_bytes += len;
        self.host.ended(order.token, None);
        Attempt::Done
    }

    /// Has a permit sent for a region that the peer has just been allowed to read.
    pub(super) fn offer_permit(
        &mut self,
        peer: PeerId,
        context: u8,
        (reporter, region): (ReporterId, RegionId),
    ) {
        if !self.host.counts_reads(reporter, region) {
            self.permitted.insert((region, peer));
            self.answer(peer, Answer::Permit { region, context });
        }
    }

    /// Returns false if the link has no room.
    pub(super) fn send_permit(
        &mut self,
        links: &mut impl Links,
        peer: PeerId,
        id: RegionId,
        context: u8,
    ) -> bool {
        let region = self.regions.get(id);
        let locations = links.locate(peer, &region.memory);
        if locations.is_empty() {
            return true;
        }
        let whole =
            Segment { address: region.base, len: region.memory.len() as u64, key: region.key };
        let mut body = SmallVec::<[u8; 128]>::from_slice(whole.as_bytes());
        body.extend_from_slice(&locations);
        let header = Header { context, ..Header::new(Kind::Permit, 0, 0) };
        self.peers[peer].session.send_bare((links, peer, &self.budget), header, &body)
    }

    pub(super) fn handle_permit(
        &mut self,
        peer: PeerId,
        header: &Header,
        body: &[u8],
    ) -> Result<(), Violation> {
        let (region, locations) =
            Segment::read_from_prefix(body).map_err(|_| Violation(&"a malformed permit"))?;
        let permits = self.peers[peer].session.permits.as_deref_mut();
        if let Some(permit) = permits.and_then(|all| all.get_mut(&(header.context, region.key))) {
            *permit = Some(Permit { region, locations: locations.into() });
        }
        Ok(())
    }

    /// Has peers send their reads of the regions that pass `test`, until they get new permits.
    pub fn revoke_permits(&mut self, links: &mut impl Links, test: impl Fn(RegionId) -> bool) {
        for (revoked, peer) in self.permitted.extract_if(|&(region, _)| test(region)) {
            links.revoke(peer);
            let answers = &mut self.peers[peer].session.answers;
            answers.retain(
                |answer| !matches!(answer, Answer::Permit { region, .. } if *region == revoked),
            );
        }
    }
}
