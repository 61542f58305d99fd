//! The device that `tests/rdma.rs` uses on Windows: the test provider's adapter that
//! `FI_WEFT_DEVICE` names.

use std::{
    env,
    sync::{Arc, LazyLock},
};

use libloading::Library;
use weft_fi::{
    base::settings::Settings,
    transport::rdma::{Native, device::SystemDevice},
};

/// Loading it enters it in the Winsock catalog.
static PROVIDER: LazyLock<Arc<Library>> =
    // SAFETY: the library is ours.
    LazyLock::new(|| Arc::new(unsafe { Library::new("test_provider.dll") }.unwrap()));

/// Dropped after its device. The last has the provider look for leaks.
pub struct Guard(Arc<Library>);

impl Drop for Guard {
    fn drop(&mut self) {
        if Arc::strong_count(&self.0) == 2 && !std::thread::panicking() {
            // SAFETY: this is the function's type.
            let can_unload =
                unsafe { self.0.get::<extern "system" fn() -> i32>(b"DllCanUnloadNow") };
            assert_eq!(can_unload.unwrap()(), 0);
        }
    }
}

pub fn open() -> (Native, Guard) {
    let guard = Guard(PROVIDER.clone());
    let settings = Settings::parse(|setting| env::var(setting.variable()).ok()).unwrap();
    (Native::open(&settings).unwrap(), guard)
}
