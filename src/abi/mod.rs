//! The C interface: libfabric's tables of functions, one file for each object or table.
//!
//! An entry point checks, converts, calls into `fabric`, and maps the result. Its pointers are
//! trusted to be what the call's manual page says, or null. That is the reason for every `unsafe`
//! block here that gives no other.

mod address_set;
mod address_vector;
mod atomic;
pub(crate) mod call;
mod collective;
mod completion;
mod connection;
mod counter;
mod datagram;
mod domain;
mod endpoint;
mod event_queue;
mod fabric;
mod handle;
mod info;
mod mapping;
mod message;
mod nic;
mod options;
mod passive;
pub mod provider;
mod region;
mod rma;
mod tagged;
mod transfer;
mod trigger;
mod wait;
