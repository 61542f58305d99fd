//! NUMA nodes. Windows gives a page from the node of the thread that first uses it, and weft
//! leaves it at that.

use std::io;

use memmap2::MmapRaw;
use windows_sys::Win32::System::Threading::GetNumaHighestNodeNumber;

use super::shared::Ticket;

/// The size of a large page.
pub const HUGE_PAGE: usize = 2 << 20;

/// The nodes, in order.
pub fn nodes() -> Vec<u32> {
    let mut highest = 0;
    // SAFETY: the call fills one integer.
    unsafe { GetNumaHighestNodeNumber(&raw mut highest) };
    (0..=highest).collect()
}

/// Windows does not tell.
pub fn node_of_interface(_name: &str) -> Option<u32> {
    None
}

/// Fails: a mapping's node can be chosen only when it is made.
pub fn bind(_map: &MmapRaw, _node: u32, _strictly: bool) -> io::Result<()> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "that needs Linux"))
}

/// Fails, as [`bind`] would.
pub fn map_shared(_ticket: &Ticket) -> io::Result<MmapRaw> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "FI_WEFT_NUMA_NODE needs Linux"))
}

/// Leaves the pages of `map` to come at first use, or when a device locks them.
pub fn populate(_map: &MmapRaw) -> io::Result<()> {
    Ok(())
}
