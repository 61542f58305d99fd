//! The device that `tests/rdma.rs` uses on Linux.

use weft_fi::{
    base::settings::Settings,
    transport::rdma::{Native, device::SystemDevice},
};

/// There is nothing to check once a device is closed.
pub struct Guard;

pub fn open() -> (Native, Guard) {
    (Native::open(&Settings::default()).unwrap(), Guard)
}
