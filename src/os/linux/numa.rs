//! NUMA nodes, and the placement of pages on them.

use std::{ffi::c_ulong, fs, io, path::Path};

use memmap2::{Advice, MmapRaw};

use super::shared::Ticket;

/// The size of a transparent huge page.
pub const HUGE_PAGE: usize = 2 << 20;

const NODES: &str = "/sys/devices/system/node";
const MASK_BITS: usize = c_ulong::BITS as usize;

/// The nodes that have memory, in order. A kernel without NUMA has node 0 alone.
pub fn nodes() -> Vec<u32> {
    let Ok(list) = fs::read_to_string(Path::new(NODES).join("has_memory")) else { return vec![0] };
    let range = |text: &str| {
        let (low, high) = text.split_once('-').unwrap_or((text, text));
        Some(low.parse::<u32>().ok()?..=high.parse().ok()?)
    };
    list.trim().split(',').filter_map(range).flatten().collect()
}

/// The node nearest to the network interface called `name`. Virtual interfaces have none.
pub fn node_of_interface(name: &str) -> Option<u32> {
    let path = Path::new("/sys/class/net").join(name).join("device/numa_node");
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// Has the pages of `map` that are not yet faulted in come from `node`: only from there if
/// `strictly`, and otherwise for as long as it has any.
pub fn bind(map: &MmapRaw, node: u32, strictly: bool) -> io::Result<()> {
    let node = node as usize;
    let mut mask: Vec<c_ulong> = vec![0; node / MASK_BITS + 1];
    mask[node / MASK_BITS] = 1 << (node % MASK_BITS);
    let mode = if strictly { libc::MPOL_BIND } else { libc::MPOL_PREFERRED };
    // The kernel reads one bit fewer than it is told to.
    let bits = mask.len() * MASK_BITS + 1;
    // SAFETY: the call reads the mask, and changes no byte of the mapping.
    match unsafe {
        libc::syscall(libc::SYS_mbind, map.as_ptr(), map.len(), mode, mask.as_ptr(), bits, 0)
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// A mapping through which to [`bind`] shared memory, for every process that uses it.
pub fn map_shared(ticket: &Ticket) -> io::Result<MmapRaw> {
    MmapRaw::map_raw(&ticket.0)
}

/// Faults in all of `map`, on huge pages where the system has them. No byte changes.
pub fn populate(map: &MmapRaw) -> io::Result<()> {
    // Only a kernel without huge pages refuses this.
    _ = map.advise(Advice::HugePage);
    match map.advise(Advice::PopulateWrite) {
        // Before Linux 5.14 the pages come at first use, still from the bound node.
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
        outcome => outcome,
    }
}
