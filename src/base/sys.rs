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

/// Has registrations announced on the event queue. The 2.x headers no longer give it a plain value.
pub const FI_REG_MR: u64 = 1 << 59;

/// Any IP sockaddr; an address format since libfabric 2.2.
pub const FI_SOCKADDR_IP: u32 = 17;
/// Control progress that shares the data path's serialisation; since libfabric 1.21.
pub const FI_PROGRESS_CONTROL_UNIFIED: u32 = 3;

/// The private `fi_getinfo` flag with which `ofi_rxm` and `ofi_rxd` look for a lower layer.
pub const OFI_CORE_PROV_ONLY: u64 = 1 << 59;

/// `attr.data_progress`, which the 2.x headers wrap in a union.
pub fn data_progress(attr: &mut fi_domain_attr) -> &mut fi_progress {
    let offset = std::mem::offset_of!(fi_domain_attr, control_progress) + size_of::<fi_progress>();
    // SAFETY: in every version the field follows `control_progress`, within the same struct.
    unsafe { &mut *std::ptr::from_mut(attr).byte_add(offset).cast() }
}

/// libfabric's names for the capability bits in `caps`.
pub fn cap_names(caps: u64) -> String {
    let mut text = [0u8; 512];
    // SAFETY: the call writes at most the given length, and reads a `u64` for this type.
    unsafe {
        fi_tostr_r(text.as_mut_ptr().cast(), text.len(), (&raw const caps).cast(), FI_TYPE_CAPS)
    };
    let names = std::ffi::CStr::from_bytes_until_nul(&text).unwrap_or_default();
    format!("{caps:#x} ({})", names.to_string_lossy())
}
