//! libfabric's types and constants, generated from the installed headers, and the few that
//! differ between the versions weft builds against.
//!
//! Every macro constant is a `u64`; C enumerators are plain integers.

#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks, missing_docs)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/fabric.rs"));
}

pub use generated::*;

/// Packs an API version as `FI_VERSION` does.
pub const fn version(major: u32, minor: u32) -> u32 {
    major << 16 | minor
}

/// Any source, in a receive.
pub const FI_ADDR_UNSPEC: fi_addr_t = u64::MAX;
/// An address that is not in the address vector.
pub const FI_ADDR_NOTAVAIL: fi_addr_t = u64::MAX;
/// As a context count: the endpoint will be bound to a shared context.
pub const FI_SHARED_CONTEXT: usize = usize::MAX;

/// The registration mode of API 1.0 that means virtual addresses and provider keys.
pub const FI_MR_BASIC: u64 = 1;
/// The registration mode of API 1.0 that means offsets and the caller's keys.
pub const FI_MR_SCALABLE: u64 = 2;

/// Any IP sockaddr; an address format since libfabric 2.2.
pub const FI_SOCKADDR_IP: u32 = 17;
/// Control progress that shares the data path's serialisation; since libfabric 1.21.
pub const FI_PROGRESS_CONTROL_UNIFIED: u32 = 3;

/// The private `fi_getinfo` flag with which `ofi_rxm` and `ofi_rxd` look for a lower layer.
pub const OFI_CORE_PROV_ONLY: u64 = 1 << 59;
