//! The log, on stderr, under `FI_LOG_LEVEL`, `FI_LOG_PROV` and `FI_LOG_SUBSYS`.

use std::{
    env,
    ffi::{c_char, c_int},
    io::{self, Write},
    process,
    sync::LazyLock,
    time::{Duration, SystemTime},
};

use super::admits;
use crate::{abi::call, base::sys::fi_provider};

const LEVELS: [&str; 4] = ["warn", "trace", "info", "debug"];
const SUBSYSTEMS: [&str; 10] =
    ["core", "fabric", "domain", "ep_ctrl", "ep_data", "av", "cq", "eq", "mr", "cntr"];
/// Between two lines from a place that asks `fi_log_ready`.
const INTERVAL_MS: u64 = 2000;

struct Filter {
    /// The most detailed level that is shown.
    level: Option<usize>,
    providers: String,
    subsystems: String,
}

static FILTER: LazyLock<Filter> = LazyLock::new(|| {
    let [level, providers, subsystems] = ["FI_LOG_LEVEL", "FI_LOG_PROV", "FI_LOG_SUBSYS"]
        .map(|name| env::var(name).unwrap_or_default());
    let level = LEVELS.iter().position(|name| name.eq_ignore_ascii_case(level.trim()));
    Filter { level, providers, subsystems }
});

fn name(names: &[&'static str], index: u32) -> &'static str {
    names.get(index as usize).unwrap_or(&"unknown")
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// # Safety
/// `provider` is null or valid, as it is in each of these entry points.
unsafe fn name_of(provider: *const fi_provider) -> String {
    // SAFETY: a valid provider's name is null or terminated.
    unsafe { provider.as_ref().and_then(|provider| call::text(provider.name)) }
        .unwrap_or("core".to_owned())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fi_log_enabled(provider: *const fi_provider, level: u32, part: u32) -> c_int {
    let enabled = Some(level as usize) <= FILTER.level
        && admits(&FILTER.subsystems, name(&SUBSYSTEMS, part))
        // SAFETY: the provider is null or valid.
        && admits(&FILTER.providers, &unsafe { name_of(provider) });
    enabled.into()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fi_log_ready(
    provider: *const fi_provider,
    level: u32,
    subsystem: u32,
    not_before: &mut u64,
) -> c_int {
    let now = now().as_millis() as u64;
    // SAFETY: the provider is null or valid.
    let ready = unsafe { fi_log_enabled(provider, level, subsystem) } != 0 && now >= *not_before;
    if ready {
        *not_before = now + INTERVAL_MS;
    }
    ready.into()
}

/// `fi_log`, once `variadic.c` has formatted the text.
#[unsafe(no_mangle)]
unsafe extern "C" fn weft_log(
    provider: *const fi_provider,
    level: u32,
    subsystem: u32,
    function: *const c_char,
    line: c_int,
    text: *const c_char,
) {
    // SAFETY: the provider is null or valid, and the strings are null or terminated.
    let (provider, function, text) = unsafe {
        (
            name_of(provider),
            call::text(function).unwrap_or_default(),
            call::text(text).unwrap_or_default(),
        )
    };
    let (level, subsystem) = (name(&LEVELS, level), name(&SUBSYSTEMS, subsystem));
    let (id, time) = (process::id(), now().as_secs());
    let entry = format!(
        "libfabric:{id}:{time}::{provider}:{subsystem}:{function}():{line}<{level}> {text}"
    );
    _ = io::stderr().write_all(entry.as_bytes());
}
