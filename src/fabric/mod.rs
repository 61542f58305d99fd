//! libfabric's objects, in Rust.
//!
//! All that belongs to a domain lives behind that domain's one lock. The types here that stand for
//! libfabric's objects hold the domain and a key into it.

pub mod address_vector;
mod agenda;
mod census;
pub mod collective;
pub mod completion;
pub mod connection;
pub mod context;
pub mod counter;
pub mod datagram;
pub mod deferred;
pub mod domain;
pub mod endpoint;
pub mod event_queue;
pub mod info;
mod keeper;
mod linger;
pub mod mapping;
pub mod negotiate;
mod objects;
pub mod part;
pub mod passive;
pub mod post;
pub mod registration;
pub mod resolve;
mod shared_vector;
pub mod wait;
pub mod wait_set;

pub use linger::finish_all;
