//! weft: a libfabric provider over shared memory, RDMA and TCP.
//!
//! The product is the C interface that `fi_prov_ini` returns. The modules are public for the
//! `weft` command, the tests and the fuzzers; they are not a stable Rust interface.
//! `docs/architecture.md` describes the layers.

mod abi;
pub mod base;
pub mod fabric;
pub mod memory;
pub mod os;
pub mod protocol;
pub mod session;
pub mod share;
#[cfg(windows)]
mod standalone;
pub mod transport;
