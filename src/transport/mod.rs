//! Ways to move frames and bytes between two processes.

pub mod rdma;
pub mod udp;
