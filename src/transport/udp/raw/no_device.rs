//! Stands where verbs would, on a system whose RDMA interface has no raw packets.

use std::net::SocketAddr;

use crate::{
    base::settings::Settings,
    memory::placement::Placement,
    transport::rdma::packets::{Refusal, Steered},
};

/// Refuses.
pub fn open(_: SocketAddr, _: usize, _: Placement, _: &Settings) -> Result<Steered, Refusal> {
    Err(Refusal::NoDevice("raw packets need verbs".to_owned()))
}
