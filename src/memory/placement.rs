//! Which NUMA node weft's pools come from.

use std::io;

use memmap2::MmapRaw;

use crate::{
    base::settings::Settings,
    os::{numa, pinning, shared::Ticket},
};

/// Where pages are to lie.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Placement {
    /// Wherever the calling thread's own policy puts them.
    #[default]
    Local,
    /// On a device's node, while that has room.
    Near(u32),
    /// On the node that the user chose, or nowhere.
    Bound(u32),
}

/// `FI_WEFT_NUMA_NODE` names a node that cannot give memory.
#[derive(Debug, thiserror::Error)]
#[error("FI_WEFT_NUMA_NODE={node} is not valid; the nodes with memory on this host are {nodes:?}")]
pub struct NoSuchNode {
    node: u32,
    nodes: Vec<u32>,
}

impl Placement {
    /// The node that `settings` choose, or else the device's.
    pub fn new(settings: &Settings, device_node: Option<u32>) -> Self {
        match (settings.numa_node, device_node) {
            (Some(node), _) => Self::Bound(node),
            (None, Some(node)) => Self::Near(node),
            (None, None) => Self::Local,
        }
    }

    /// Refuses a chosen node that the host lacks.
    pub fn check(settings: &Settings) -> Result<(), NoSuchNode> {
        let Some(node) = settings.numa_node else { return Ok(()) };
        let nodes = numa::nodes();
        if nodes.contains(&node) { Ok(()) } else { Err(NoSuchNode { node, nodes }) }
    }

    /// Directs the pages of shared memory, as they are first used by any process.
    pub fn direct_shared(self, ticket: &Ticket) -> io::Result<()> {
        if self == Self::Local { Ok(()) } else { self.direct(&numa::map_shared(ticket)?) }
    }

    fn direct(self, map: &MmapRaw) -> io::Result<()> {
        match self {
            Self::Local => Ok(()),
            // Containers may forbid the call, and nobody asked for it.
            Self::Near(node) => numa::bind(map, node, false).or(Ok(())),
            Self::Bound(node) => numa::bind(map, node, true).map_err(|error| {
                let text = format!("cannot bind memory to FI_WEFT_NUMA_NODE={node}: {error}");
                io::Error::new(error.kind(), text)
            }),
        }
    }

    /// At least `len` zero bytes, placed and faulted in, which a `fork` does not pass on.
    pub fn allocate(self, len: usize) -> io::Result<MmapRaw> {
        // The kernel aligns a mapping for huge pages if it is a whole number of them.
        let unit = if len < numa::HUGE_PAGE { 1 } else { numa::HUGE_PAGE };
        let len = len.checked_next_multiple_of(unit).ok_or(io::ErrorKind::OutOfMemory)?;
        let map = MmapRaw::from(pinning::allocate(len)?);
        self.direct(&map)?;
        numa::populate(&map).map(|()| map)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choosing(node: u32) -> Settings {
        Settings { numa_node: Some(node), ..Settings::default() }
    }

    #[test]
    fn the_chosen_node_comes_before_the_device_s() {
        assert_eq!(Placement::new(&choosing(1), Some(2)), Placement::Bound(1));
        assert_eq!(Placement::new(&Settings::default(), Some(2)), Placement::Near(2));
    }

    #[test]
    fn a_missing_node_is_refused_by_name() {
        assert!(Placement::check(&choosing(numa::nodes()[0])).is_ok());
        let refusal = Placement::check(&choosing(999)).unwrap_err().to_string();
        assert!(refusal.starts_with("FI_WEFT_NUMA_NODE=999 is not valid; the nodes"), "{refusal}");
        assert!(Placement::Bound(999).allocate(1).is_err());
        assert!(Placement::Near(999).allocate(1).is_ok());
    }
}
