//! The calls that libfabric passes on to a provider.

use std::{
    env,
    ffi::{CStr, c_char, c_int, c_void},
    ptr::{null, null_mut},
    sync::OnceLock,
};

use super::{
    VERSION, admits,
    info::{copy_text, fi_dupinfo, fi_freeinfo},
};
use crate::{
    abi::{call, provider::fi_prov_ini},
    base::{
        error::Error,
        sys::{FI_PROV_ATTR_ONLY, fi_fabric_attr, fi_info, fi_provider, fid, fid_fabric},
    },
    fabric::finish_all,
    os,
};

const NAME: &CStr = c"weft";

struct Provider(fi_provider);

// SAFETY: it points only to constants and functions.
unsafe impl Send for Provider {}
// SAFETY: as above.
unsafe impl Sync for Provider {}

/// weft, which defines its parameters when it is first asked for.
pub fn provider() -> &'static fi_provider {
    static PROVIDER: OnceLock<Provider> = OnceLock::new();
    let start = || {
        os::stay_loaded();
        os::exit::before_exit(finish_all);
        // SAFETY: the result is null, or points to a static that it has just filled.
        Provider(*unsafe { fi_prov_ini().as_ref() }.expect("weft can describe itself"))
    };
    &PROVIDER.get_or_init(start).0
}

/// Whether a provider name in hints and `FI_PROVIDER` both allow weft.
///
/// # Safety
/// `name` is null or terminated.
unsafe fn is_wanted(name: *const c_char) -> bool {
    // SAFETY: the name is null or terminated.
    let hinted = unsafe { call::text(name) }.unwrap_or_default();
    let chosen = env::var("FI_PROVIDER").unwrap_or_default();
    let is_wanted = [&*hinted, &chosen].iter().all(|list| admits(list, &NAME.to_string_lossy()));
    if !is_wanted {
        tracing::warn!("only weft is here, but FI_PROVIDER is {chosen:?} and the hint {hinted:?}");
    }
    is_wanted
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fi_getinfo(
    version: u32,
    node: *const c_char,
    service: *const c_char,
    flags: u64,
    hints: Option<&fi_info>,
    out: &mut *mut fi_info,
) -> c_int {
    let provider = provider();
    *out = null_mut();
    if version > VERSION {
        return -Error::NOT_IMPLEMENTED.code();
    }
    // SAFETY: by fi_getinfo(3), each pointer in the hints is null or valid. weft gives each answer
    // fabric attributes.
    unsafe {
        let fabric = hints.and_then(|hints| hints.fabric_attr.as_ref());
        if flags & FI_PROV_ATTR_ONLY != 0 {
            *out = fi_dupinfo(null());
        } else if is_wanted(fabric.map_or(null(), |fabric| fabric.prov_name)) {
            let getinfo = provider.getinfo.expect("weft has it");
            getinfo(version, node, service, flags, hints.map_or(null(), |hints| hints), out);
        }
        let mut next = *out;
        while let Some(info) = next.as_mut() {
            let fabric = &mut *info.fabric_attr;
            (fabric.prov_version, fabric.api_version) = (provider.version, version);
            fabric.prov_name = copy_text(NAME);
            if fabric.prov_name.is_null() {
                fi_freeinfo(std::mem::take(out));
                return -Error::NO_MEMORY.code();
            }
            next = info.next;
        }
    }
    if out.is_null() { -Error::NO_DATA.code() } else { 0 }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fi_fabric(
    attributes: Option<&mut fi_fabric_attr>,
    out: *mut *mut fid_fabric,
    context: *mut c_void,
) -> c_int {
    let Some(attributes) = attributes.filter(|attributes| !attributes.prov_name.is_null()) else {
        return -Error::INVALID.code();
    };
    // SAFETY: by fi_fabric(3), the name is terminated and `out` is writable. Success stores a
    // fabric there.
    unsafe {
        if !is_wanted(attributes.prov_name) {
            return -Error::NO_DEVICE.code();
        }
        let status = provider().fabric.expect("weft has it")(attributes, out, context);
        if status == 0 {
            (**out).api_version = attributes.api_version;
        }
        status
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fi_fabric2(
    info: Option<&fi_info>,
    out: *mut *mut fid_fabric,
    flags: u64,
    context: *mut c_void,
) -> c_int {
    match flags {
        // SAFETY: the fabric attributes are null or valid, and the rest is passed on as it came.
        0 => unsafe { fi_fabric(info.and_then(|info| info.fabric_attr.as_mut()), out, context) },
        _ => -Error::BAD_FLAGS.code(),
    }
}

/// Upstream opens its registration cache and its logging here. This library offers neither.
#[unsafe(no_mangle)]
extern "C" fn fi_open(
    _version: u32,
    _name: *const c_char,
    _attributes: *mut c_void,
    _len: usize,
    _flags: u64,
    _out: *mut *mut fid,
    _context: *mut c_void,
) -> c_int {
    -Error::NOT_IMPLEMENTED.code()
}
