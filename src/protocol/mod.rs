//! The protocol, written once for every transport and endpoint type.
//!
//! An [`Engine`] does no I/O and has no clock. It sends through [`Links`], is fed frames as a
//! [`Sink`], and reports to a [`Host`], so a simulation can stand in for all three.

#![forbid(unsafe_code)]

mod access;
mod arrival;
mod credit;
mod delivery;
mod disown;
mod engine;
mod flush;
mod host;
mod inbound;
mod link;
mod mapped;
mod matching;
mod multi;
mod operation;
mod peer;
mod permit;
mod receive;
mod request;
#[cfg(test)]
mod simulation;
mod start;
mod stored;
pub mod wire;

pub use credit::Budget;
pub use engine::{Engine, PortId, QueueId, Receiver};
pub use host::{Host, Origin, Outcome, RemoteAccess, ReporterId, Token};
pub use link::{Limits, Links, Locations, Sink, TransferId, Violation};
pub use matching::Pattern;
pub use operation::{Action, Level, Operation, Order};
pub use peer::{PeerId, QUEUE_LIMIT};
pub use receive::{Found, Reception};
