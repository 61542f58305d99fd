//! The target's side of RMA and atomics.

use arrayvec::ArrayVec;
use zerocopy::FromBytes;

use super::{
    Engine, Host, Links, PeerId, RemoteAccess, ReporterId, Violation,
    credit::cost,
    inbound::Landing,
    peer::Answer,
    request::{Purpose, Request},
    wire::{Header, Kind, MAX_INJECT, MAX_SEGMENTS, MAX_WHOLE, Payload, Segment, flag},
};
use crate::{
    base::error::{Error, Result},
    memory::{
        atomic::{Atomic, Family},
        buffer::Buffer,
        region::{Access, RegionId},
    },
};

const MALFORMED: Violation = Violation(&"a malformed one-sided operation");

/// An access that was allowed, to be reported when it is over.
#[derive(Debug)]
pub(super) struct Served {
    pub regions: ArrayVec<RegionId, MAX_SEGMENTS>,
    reporter: ReporterId,
    access: Access,
    is_atomic: bool,
    len: usize,
    data: Option<u64>,
}

/// The memory that an operation names.
struct Target {
    segments: ArrayVec<Segment, MAX_SEGMENTS>,
    len: usize,
}

impl Target {
    /// Takes the segments off the front of a body.
    #[inline]
    fn parse(header: &Header, body: &mut &[u8]) -> Result<Self, Violation> {
        let mut target = Self { segments: ArrayVec::new(), len: 0 };
        for _ in 0..header.segments {
            let segment;
            (segment, *body) = Segment::read_from_prefix(body).map_err(|_| MALFORMED)?;
            target.segments.try_push(segment).map_err(|_| MALFORMED)?;
            target.len = target.len.checked_add(segment.len as usize).ok_or(MALFORMED)?;
        }
        Ok(target)
    }
}

impl<H: Host> Engine<H> {
    /// Checks every segment before any is touched.
    #[inline]
    fn authorise(
        &mut self,
        peer: PeerId,
        header: &Header,
        target: &Target,
        access: Access,
    ) -> Result<(Buffer, Served)> {
        let peer = &mut self.peers[peer];
        peer.traffic.rx.one_sided(target.len);
        let port = &self.ports[peer.port];
        let mut served = Served {
            regions: ArrayVec::new(),
            reporter: port
                .receivers
                .get(usize::from(header.context))
                .ok_or(Error::INVALID)?
                .reporter,
            access,
            is_atomic: header.kind == Kind::Atomic as u8,
            len: target.len,
            data: header.cq_data(),
        };
        let mut resolve = |segment: &Segment| {
            let range = (segment.address, segment.len);
            let (region, bytes) =
                self.regions.resolve(segment.key, range, access, port.auth_key.as_ref())?;
            if !served.regions.contains(&region) {
                served.regions.push(region);
            }
            Ok(bytes)
        };
        let memory = match &target.segments[..] {
            [only] => resolve(only)?,
            several => {
                let parts = several.iter().map(resolve).collect::<Result<Vec<_>>>()?;
                Buffer::joined(&parts).expect("the lengths were summed")
            }
        };
        Ok((memory, served))
    }

    #[inline]
    pub(super) fn report_access(&mut self, peer: PeerId, served: &Served) {
        let Served { ref regions, reporter, access, is_atomic, len, data } = *served;
        let origin = &self.peers[peer].origin;
        self.host.accessed(RemoteAccess {
            reporter,
            regions,
            access,
            is_atomic,
            len,
            data,
            origin,
        });
    }

    pub(super) fn handle_write(
        &mut self,
        peer: PeerId,
        header: &Header,
        mut body: &[u8],
    ) -> Result<(), Violation> {
        let target = Target::parse(header, &mut body)?;
        let payload = Payload::parse(header, body)
            .filter(|payload| payload.size() == target.len)
            .ok_or(MALFORMED)?;
        self.charge(peer, cost(if let Payload::Whole(bytes) = payload { bytes.len() } else { 0 }))?;
        let wants_done = header.has(flag::WANTS_ACK);
        match (payload, self.authorise(peer, header, &target, Access::WRITE)) {
            (Payload::Whole(bytes), Ok((memory, served))) => {
                memory.write(0, bytes);
                self.report_access(peer, &served);
                self.acknowledge(peer, header, None);
            }
            (Payload::Whole(_), Err(error)) => self.acknowledge(peer, header, Some(error)),
            (_, Ok((memory, served))) => {
                self.land(peer, payload, wants_done, memory, Landing::Write(served))?
            }
            (_, Err(error)) => {
                self.land(peer, payload, wants_done, Buffer::EMPTY, Landing::Nowhere(Some(error)))?
            }
        }
        Ok(())
    }

    pub(super) fn handle_read(
        &mut self,
        peer: PeerId,
        header: &Header,
        mut body: &[u8],
    ) -> Result<(), Violation> {
        let target = Target::parse(header, &mut body)?;
        self.charge(peer, cost(target.len.min(MAX_WHOLE)))?;
        let allowed = self.authorise(peer, header, &target, Access::READ);
        if let (Ok((_, served)), true) = (&allowed, header.has(flag::WANTS_PERMIT))
            && let [region] = served.regions[..]
        {
            self.offer_permit(peer, header.context, (served.reporter, region));
        }
        match allowed {
            // Copied now, so that later writes do not show.
            Ok((memory, served)) if target.len <= MAX_WHOLE => {
                self.reply(peer, header.tag, |body| memory.append_to(body));
                self.report_access(peer, &served);
            }
            Ok((memory, served)) => {
                let request =
                    self.requests.insert(Request::new(peer, memory, Purpose::Serve(served)));
                self.answer(peer, Answer::Reply { request, to: header.tag });
            }
            Err(error) => self.answer(peer, Answer::done(header.tag as u32, Some(error))),
        }
        Ok(())
    }

    pub(super) fn handle_atomic(
        &mut self,
        peer: PeerId,
        header: &Header,
        mut body: &[u8],
    ) -> Result<(), Violation> {
        let target = Target::parse(header, &mut body)?;
        let is_valid = |atomic: &Atomic| {
            target.len <= MAX_INJECT
                && target.len.is_multiple_of(atomic.element_size())
                && body.len() == target.len * atomic.operand_count()
        };
        let atomic =
            Atomic::from_bits((header.tag >> 32) as u16).filter(is_valid).ok_or(MALFORMED)?;
        let fetches = atomic.family() != Family::Write;
        self.charge(peer, cost(body.len() + if fetches { target.len } else { 0 }))?;

        let mut access = Access::empty();
        access.set(Access::READ, fetches);
        access.set(Access::WRITE, atomic.modifies());
        match self.authorise(peer, header, &target, access) {
            Ok((memory, served)) => {
                if fetches {
                    self.reply(peer, header.tag, |old| atomic.apply(&memory, body, old));
                } else {
                    atomic.apply(&memory, body, &mut Vec::new());
                    self.acknowledge(peer, header, None);
                }
                self.report_access(peer, &served);
            }
            Err(error) if fetches => {
                self.answer(peer, Answer::done(header.tag as u32, Some(error)))
            }
            Err(error) => self.acknowledge(peer, header, Some(error)),
        }
        Ok(())
    }

    /// Removes a region. Writes to it that are under way fail; reads go on from a copy.
    ///
    /// Returns the peers whose copies there is no memory for. End their sessions at once.
    pub fn close_region(&mut self, links: &mut impl Links, region: RegionId) -> Vec<PeerId> {
        let mut uncopied = Vec::new();
        self.revoke_permits(links, |other| other == region);
        self.regions.remove(region);
        self.divert(
            links,
            Error::KEY_REJECTED,
            |landing| matches!(landing, Landing::Write(served) if served.regions.contains(&region)),
        );
        for (id, request) in self.requests.iter_mut() {
            if let Purpose::Serve(served) = &mut request.purpose
                && served.regions.contains(&region)
            {
                served.regions.retain(|other| *other != region);
                if !request.move_to_copy(links, id) {
                    uncopied.push(request.peer);
                }
            }
        }
        uncopied
    }
}
