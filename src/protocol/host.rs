//! How the protocol reports what has ended.

use crate::{
    base::{error::Error, sys},
    memory::region::{Access, RegionId},
    table_id,
};

table_id! {
    /// Names a set of completion queues and counters.
    ReporterId
}

/// Travels with an operation and comes back when it ends. The protocol reads only `context`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token {
    /// The application's context.
    pub context: usize,
    /// What the host needs to know of the operation.
    pub flags: u64,
    /// Where it is reported.
    pub reporter: ReporterId,
}

/// What the application knows a peer as.
#[derive(Clone, Debug)]
pub struct Origin {
    /// Its place in the address vector, or `FI_ADDR_NOTAVAIL`.
    pub address: sys::fi_addr_t,
    /// Its name.
    pub name: Box<[u8]>,
}

/// How a receive or a peek ended.
#[derive(Clone, Copy, Debug)]
pub struct Outcome<'a> {
    /// The bytes placed; for a peek, the message's length.
    pub len: usize,
    /// The bytes that did not fit.
    pub overflow: usize,
    /// Where they were placed.
    pub address: usize,
    /// The sender's tag.
    pub tag: u64,
    /// The sender's CQ data.
    pub data: Option<u64>,
    /// The sender.
    pub origin: &'a Origin,
    /// It was the last use of a multi-receive buffer.
    pub releases: bool,
    /// Why the bytes did not arrive.
    pub error: Option<Error>,
}

/// A peer's finished access to local regions.
#[derive(Clone, Copy, Debug)]
pub struct RemoteAccess<'a> {
    /// The reporter of the context addressed.
    pub reporter: ReporterId,
    /// The regions touched.
    pub regions: &'a [RegionId],
    /// What it did to them.
    pub access: Access,
    /// Whether it was an atomic.
    pub is_atomic: bool,
    /// The bytes touched.
    pub len: usize,
    /// The peer's CQ data.
    pub data: Option<u64>,
    /// The peer.
    pub origin: &'a Origin,
}

/// Hears how each operation ends. Every token comes back exactly once, except that of a
/// multi-receive buffer, which comes back with each message.
pub trait Host {
    /// An operation ended with nothing to tell but its error, if it had one.
    fn ended(&mut self, token: Token, error: Option<Error>);

    /// A receive or a peek met a message.
    fn received(&mut self, token: Token, outcome: Outcome<'_>);

    /// A multi-receive buffer is given up, apart from any message.
    fn released(&mut self, token: Token, error: Option<Error>);

    /// A peer read or wrote local memory.
    fn accessed(&mut self, access: RemoteAccess<'_>);

    /// Whether it must hear of each read of a region through a context. Before that turns true,
    /// call [`Engine::revoke_permits`](super::Engine::revoke_permits).
    fn counts_reads(&self, _: ReporterId, _: RegionId) -> bool {
        false
    }
}
