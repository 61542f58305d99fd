//! The provider's entry point, `fi_getinfo`, and the settings.

use std::{
    ffi::{CString, c_char},
    ptr::{self, NonNull},
    sync::{Arc, LazyLock, Once},
};

use super::{
    call::{self, guard, status},
    domain, fabric, info,
};
use crate::{
    base::{
        error::{Error, Result},
        log,
        settings::{Settings, TABLE},
        sys::{self, *},
    },
    fabric::{
        finish_all,
        info::Info,
        negotiate::{self, Query},
    },
    memory::placement::Placement,
};

/// weft's own version, as `fi_info` shows it.
pub const VERSION: u32 =
    sys::version(number(env!("CARGO_PKG_VERSION_MAJOR")), number(env!("CARGO_PKG_VERSION_MINOR")));

/// libfabric writes to it, and keeps it for as long as the process lives.
static mut PROVIDER: fi_provider = fi_provider {
    version: VERSION,
    fi_version: 0,
    context: fi_context { internal: [ptr::null_mut(); 4] },
    name: c"weft".as_ptr(),
    getinfo: Some(getinfo),
    fabric: Some(fabric::open),
    cleanup: Some(cleanup),
};

const fn number(text: &str) -> u32 {
    match u32::from_str_radix(text, 10) {
        Ok(number) => number,
        Err(_) => panic!("a version is made of numbers"),
    }
}

/// Runs in every process that uses libfabric, under its lock. So it starts nothing.
#[unsafe(no_mangle)]
pub extern "C" fn fi_prov_ini() -> *mut fi_provider {
    let provider = &raw mut PROVIDER;
    let described = guard(|| {
        // libfabric passes over a provider that is older than the version asked for.
        // SAFETY: the provider is permanent, and libfabric does not use it before this returns.
        unsafe {
            (*provider).fi_version = sys::version(2, 6).max(fi_version());
            log::start(NonNull::new_unchecked(provider));
        }
        for setting in TABLE {
            let default = if setting.default.is_empty() {
                String::new()
            } else {
                format!(" (default: {})", setting.default)
            };
            let help = format!("{} It accepts {}{default}", setting.help, setting.accepts);
            let [name, help] =
                [setting.name, &help].map(|text| CString::new(text).expect("it has no NUL"));
            // SAFETY: the strings are terminated and copied, and the format takes one string.
            unsafe {
                fi_param_define(
                    provider,
                    name.as_ptr(),
                    FI_PARAM_STRING,
                    c"%s".as_ptr(),
                    help.as_ptr(),
                )
            };
        }
        Ok(provider)
    });
    described.unwrap_or(ptr::null_mut())
}

/// The settings as the environment has them now. A wrong one is reported once.
pub fn settings() -> Result<Arc<Settings>> {
    static REPORT: Once = Once::new();
    let parsed = Settings::parse(|setting| {
        let (name, mut value) = (CString::new(setting.name).ok()?, ptr::null::<c_char>());
        // SAFETY: the parameter was defined as a string, which libfabric lends.
        unsafe {
            fi_param_get(&raw mut PROVIDER, name.as_ptr(), (&raw mut value).cast());
            call::text(value)
        }
    });
    let checked = parsed.map_err(|wrong| wrong.to_string()).and_then(|settings| {
        Placement::check(&settings).map(|()| settings).map_err(|wrong| wrong.to_string())
    });
    checked.map(Arc::new).map_err(|wrong| {
        REPORT.call_once(|| tracing::error!("{wrong}"));
        Error::NO_DATA
    })
}

unsafe extern "C" fn getinfo(
    version: u32,
    node: *const c_char,
    service: *const c_char,
    flags: u64,
    hints: *const fi_info,
    out: *mut *mut fi_info,
) -> i32 {
    static NO_HINTS: LazyLock<Info> = LazyLock::new(Info::default);
    status(|| {
        // ofi_rxm and ofi_rxd would put themselves on top, and be listed first.
        if flags & OFI_CORE_PROV_ONLY != 0 {
            return Err(Error::NO_DATA);
        }
        // SAFETY: the arguments are as `fi_getinfo` requires.
        let (node, service, hints, out) = unsafe {
            (
                call::text(node),
                call::text(service),
                hints.as_ref().map(|hints| info::read(hints)),
                call::output(out)?,
            )
        };
        let settings = settings()?;
        let offers = hints
            .transpose()
            .map_err(|_| "an address in the hints is not one of weft's".to_owned())
            // SAFETY: the arguments are as `fi_getinfo` requires.
            .and_then(|hints| hints.map(|hints| unsafe { domain::narrow(hints) }).transpose())
            .and_then(|hints| {
                let hints = hints.as_ref().unwrap_or(&NO_HINTS);
                negotiate::offers(
                    &Query {
                        version,
                        node: node.as_deref(),
                        service: service.as_deref(),
                        flags,
                        hints,
                    },
                    &settings,
                )
            });
        let offers = offers.map_err(|reason| {
            tracing::warn!("fi_getinfo finds nothing: {reason}");
            Error::NO_DATA
        })?;
        *out = info::write_all(&offers, &settings)?;
        Ok(())
    })
}

extern "C" fn cleanup() {
    let _ = guard(|| Ok(finish_all()));
}
