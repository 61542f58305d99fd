//! The links that carry frames, and the set of them that a domain polls.

pub mod loopback;
pub mod network;
pub mod rdma;
mod set;
pub mod shm;
pub mod udp;

use std::io;

pub use set::LinkSet;

use crate::{
    base::stats::Transport,
    protocol::{PeerId, Violation},
};

/// Why a link stopped carrying frames. All that arrived before has been delivered.
#[derive(Debug)]
pub enum Ending {
    /// The peer closed its endpoint.
    Closed,
    /// The peer's process is gone.
    Died,
    /// The connection under a network link failed. The link can go on over another.
    Broken(io::Error),
    /// Only RDMA may carry the link, and for this reason it cannot.
    Unreachable(String),
    /// The link has left this transport for a better one, and goes on.
    Moved(Transport),
    /// The peer broke the protocol.
    Violation(Violation),
}

/// The links that have stopped since their sessions last looked.
type Endings = Vec<(PeerId, Ending)>;
