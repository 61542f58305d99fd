//! On Linux the system's error numbers are libfabric's, and the wire's.

use std::io;

pub fn of(error: &io::Error) -> Option<i32> {
    error.raw_os_error()
}

pub use std::convert::{identity as from_linux, identity as to_linux};
