//! `fi_ops_collective`.

use super::call::{missing3, missing4, missing6, missing9, missing10, missing11, missing12};
use crate::base::sys::fi_ops_collective;

pub static OPS: fi_ops_collective = fi_ops_collective {
    size: size_of::<fi_ops_collective>(),
    barrier: Some(missing3),
    broadcast: Some(missing9),
    alltoall: Some(missing10),
    allreduce: Some(missing11),
    allgather: Some(missing10),
    reduce_scatter: Some(missing11),
    reduce: Some(missing12),
    scatter: Some(missing11),
    gather: Some(missing11),
    msg: Some(missing6),
    barrier2: Some(missing4),
};
