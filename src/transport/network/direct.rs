//! Large transfers on a link that has moved up, which RDMA reads carry without a copy.

use foldhash::{HashMap, HashSet};

use super::Hub;
use crate::{
    memory::{buffer::Buffer, registration::Registrar},
    protocol::{Locations, PeerId, TransferId},
    transport::rdma::{self, ChannelId, Native, Rdma},
};

type Region = <Native as Registrar>::Region;
pub(super) type Message = rdma::Message<Region>;

/// One link's transfers.
#[derive(Default)]
pub(super) struct Transfers {
    /// Keys are the device's, so these stay good from one channel to the next.
    exposed: HashMap<TransferId, rdma::Exposure<Region>>,
    pulls: HashSet<TransferId>,
}

impl Transfers {
    pub fn is_pulling(&self, id: TransferId) -> bool {
        self.pulls.contains(&id)
    }

    pub fn forget_pull(&mut self, id: TransferId) {
        self.pulls.remove(&id);
    }

    pub fn take_pulls(&mut self) -> impl Iterator<Item = TransferId> {
        self.pulls.drain()
    }

    pub fn forget_exposures(&mut self) {
        self.exposed.clear();
    }
}

impl Hub {
    /// The device, and the link's channel if it is up.
    fn direct(
        &mut self,
        peer: PeerId,
    ) -> Option<(&mut Rdma<Native>, Option<ChannelId>, &mut Transfers)> {
        let upgrade = self.links[peer].upgrade.as_mut()?;
        Some((self.station.rdma.as_mut()?, upgrade.channel(), &mut upgrade.transfers))
    }

    pub(super) fn expose_buffer(
        &mut self,
        peer: PeerId,
        id: TransferId,
        buffer: &Buffer,
    ) -> Locations {
        let mut locations = Vec::new();
        if let Some((rdma, Some(_), transfers)) = self.direct(peer) {
            transfers.exposed.extend(rdma.expose(buffer, &mut locations).map(|held| (id, held)));
        }
        locations.into()
    }

    pub(super) fn withdraw_buffer(&mut self, peer: PeerId, id: TransferId, is_early: bool) {
        let Some((rdma, _, transfers)) = self.direct(peer) else { return };
        if !is_early {
            transfers.exposed.remove(&id);
        } else if transfers.exposed.contains_key(&id) {
            // It stays registered until the peer is done, or a late read would end the channel.
            rdma.revoke();
        }
    }

    pub(super) fn start_pull(
        &mut self,
        peer: PeerId,
        id: TransferId,
        locations: &[u8],
        into: Buffer,
    ) -> bool {
        let Some((rdma, Some(channel), transfers)) = self.direct(peer) else { return false };
        rdma.pull(channel, id, locations, into) && transfers.pulls.insert(id)
    }

    pub(super) fn stop_pull(&mut self, peer: PeerId, id: TransferId) {
        self.failed_pulls.retain(|&failed| failed != (peer, id));
        if let Some((rdma, channel, transfers)) = self.direct(peer) {
            transfers.forget_pull(id);
            channel.inspect(|&channel| rdma.abandon(channel, id));
        }
    }
}
