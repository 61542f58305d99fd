//! A small client of the public libfabric API, for any provider.
//!
//! [`Offer::find`] negotiates, and opens an [`Endpoint`] that owns everything a provider may
//! touch after a call returns: the memory, which callers name by [`Span`], and the operation
//! contexts, which they name by slot number.

/// Calls through an object's table, as libfabric's static inline functions do.
macro_rules! call {
    ($object:expr, $table:ident.$function:ident($($argument:expr),*)) => {{
        let object = $object;
        let function = (*(*object).$table).$function.expect("providers fill every slot");
        function(object.cast(), $($argument),*)
    }};
}

mod connection;
mod endpoint;
mod mapping;
mod memory;
mod object;
mod offer;
mod transfer;

pub use endpoint::{Address, Endpoint, Window};
pub use memory::{Span, WrongData};
pub use offer::{Kind, NotOffered, Offer, Request};
pub use transfer::Envelope;

/// The version of the libfabric core in this process.
pub fn core_version() -> String {
    let version = object::core_version();
    format!("{}.{}", version >> 16, version & 0xffff)
}
