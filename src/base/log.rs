//! Sends `tracing` events to libfabric's log.
//!
//! That log is silent unless `FI_LOG_LEVEL` is set. `error!` is for what a user must see even
//! then, and goes to stderr.

use std::{ffi::CString, fmt, io::Write, ptr::NonNull};

use tracing::{Event, Level, Metadata, Subscriber, field::Field, span, subscriber::Interest};

use super::sys;

struct FabricLog(NonNull<sys::fi_provider>);

// SAFETY: the provider is permanent, and libfabric's log may be called from any thread.
unsafe impl Send for FabricLog {}
// SAFETY: as above.
unsafe impl Sync for FabricLog {}

/// Starts to log in the name of `provider`.
///
/// # Safety
/// `provider` is never freed.
pub unsafe fn start(provider: NonNull<sys::fi_provider>) {
    // A process may load the provider twice; the first subscriber then stays.
    let _ = tracing::subscriber::set_global_default(FabricLog(provider));
}

/// Writes `text` to stderr in one piece, so that ranks do not cut into each other's lines.
pub fn print(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}

fn fabric_level(level: Level) -> sys::fi_log_level {
    match level {
        Level::ERROR | Level::WARN => sys::FI_LOG_WARN,
        Level::INFO => sys::FI_LOG_INFO,
        _ => sys::FI_LOG_DEBUG,
    }
}

impl Subscriber for FabricLog {
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        Interest::sometimes()
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        let level = *metadata.level();
        // SAFETY: the provider is permanent.
        level == Level::ERROR
            || unsafe {
                sys::fi_log_enabled(self.0.as_ptr(), fabric_level(level), sys::FI_LOG_CORE)
            } != 0
    }

    fn event(&self, event: &Event<'_>) {
        let mut text = String::new();
        event.record(&mut |_: &Field, value: &dyn fmt::Debug| text += &format!("{value:?}"));
        let text = text.replace(char::is_control, " ");
        let metadata = event.metadata();
        if *metadata.level() == Level::ERROR {
            return print(&format!("weft: {text}\n"));
        }
        let module = metadata.target().rsplit("::").next().unwrap_or_default();
        let [module, text] = [module, &text].map(|text| CString::new(text).unwrap_or_default());
        let (level, line) = (fabric_level(*metadata.level()), metadata.line().unwrap_or(0) as i32);
        let (provider, format) = (self.0.as_ptr(), c"%s\n".as_ptr());
        // SAFETY: the strings are terminated, and the format takes one string.
        unsafe {
            sys::fi_log(
                provider,
                level,
                sys::FI_LOG_CORE,
                module.as_ptr(),
                line,
                format,
                text.as_ptr(),
            )
        };
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}
