//! Sends what has been queued.

use std::mem;

use super::{
    Engine, Host, Links, PeerId,
    peer::Answer,
    wire::{Header, Kind},
};

impl<H: Host> Engine<H> {
    /// Whether [`Self::flush`] has anything to try.
    #[inline]
    pub fn has_work(&self) -> bool {
        self.dirty.len() | self.finished.len() != 0
    }

    /// Sends all that the links have room for.
    pub fn flush(&mut self, links: &mut impl Links) {
        self.retire_requests(links);
        for _ in 0..self.dirty.len() {
            let peer = self.dirty.pop_front().expect("they were counted");
            // It stays marked meanwhile, so that it is not listed twice.
            if self.send_queued(links, peer) {
                self.peers[peer].is_dirty = false;
            } else {
                self.dirty.push_back(peer);
            }
        }
    }

    pub(super) fn flush_peer(&mut self, links: &mut impl Links, peer: PeerId) {
        if !self.send_queued(links, peer) {
            self.mark_dirty(peer);
        }
    }

    /// Returns false if something waits for room on the link. What waits for the peer instead is
    /// taken up again when its word arrives.
    fn send_queued(&mut self, links: &mut impl Links, peer: PeerId) -> bool {
        if !self.peers[peer].session.is_open {
            return true;
        }
        if !self.peers[peer].session.answers.is_empty() && !self.send_answers(links, peer) {
            return false;
        }
        // An operation may wait for a turn, which an acknowledgement never does.
        self.send_operations(links, peer) & self.send_ack(links, peer)
    }

    fn send_answers(&mut self, links: &mut impl Links, peer: PeerId) -> bool {
        let mut bodies = mem::take(&mut self.peers[peer].session.bodies);
        while let Some(answer) = self.peers[peer].session.answers.pop_front() {
            if !self.send_answer(links, peer, &answer, &bodies) {
                let session = &mut self.peers[peer].session;
                session.answers.push_front(answer);
                session.bodies = bodies;
                return false;
            }
        }
        if bodies.capacity() > self.scratch.capacity() {
            bodies.clear();
            self.scratch = bodies;
        }
        true
    }

    fn send_answer(
        &mut self,
        links: &mut impl Links,
        peer: PeerId,
        answer: &Answer,
        bodies: &[u8],
    ) -> bool {
        match answer {
            Answer::Frame(header, body) => {
                let to = (links, peer, &self.budget);
                self.peers[peer].session.send_bare(to, *header, &bodies[body.clone()])
            }
            &Answer::Permit { region, context } => self.send_permit(links, peer, region, context),
            Answer::Reply { request, to } => {
                let is_pulled = links.prefers_pull(peer, self.requests[*request].buffer.len());
                self.announce(links, *request, Header::new(Kind::Reply, *to, 0), &[], is_pulled)
            }
            Answer::Pull(id, locations) => {
                self.start_pull(links, peer, *id, locations);
                true
            }
        }
    }

    fn send_operations(&mut self, links: &mut impl Links, id: PeerId) -> bool {
        loop {
            if let Some(&request) = self.peers[id].session.streams.front() {
                if !self.stream(links, request) {
                    return false;
                }
                self.peers[id].session.streams.pop_front();
                continue;
            }
            let Some(queued) = self.peers[id].session.queue.pop_front() else { return true };
            if !self.start(links, id, queued.operation()) {
                let peer = &mut self.peers[id];
                let waits_for_peer = peer.session.holds_back(queued.order.is_fenced);
                peer.session.queue.push_front(queued);
                return waits_for_peer;
            }
        }
    }

    fn send_ack(&mut self, links: &mut impl Links, peer: PeerId) -> bool {
        let session = &mut self.peers[peer].session;
        let credit_is_due = session.window.is_due() && !self.budget.is_exhausted();
        if credit_is_due {
            session.window.widen(&mut self.budget);
        }
        let header = Header::new(Kind::Ack, 0, 0);
        !(credit_is_due || session.acks_owed > 0)
            || session.send_bare((links, peer, &self.budget), header, &[])
    }
}
