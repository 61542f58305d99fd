//! Stands where verbs would, on a system whose RDMA interface has no raw packets.

use std::net::SocketAddr;

use super::{RawPath, Refusal};
use crate::{base::settings::Settings, memory::placement::Placement};

/// Refuses.
pub fn open(_: SocketAddr, _: usize, _: Placement, _: &Settings) -> Result<RawPath, Refusal> {
    Err(Refusal::NoDevice("raw packets need verbs".to_owned()))
}
