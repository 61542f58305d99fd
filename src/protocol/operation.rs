//! A send, RMA or atomic operation, as it is submitted and as it waits.

use super::{Token, wire::Segment};
use crate::memory::{atomic::Atomic, buffer::Buffer};

/// What an operation does.
#[derive(Clone, Copy, Debug)]
pub enum Action {
    /// Sends a message, which may be tagged.
    Send(Option<u64>),
    /// Writes to the peer's memory.
    Write,
    /// Reads from it.
    Read,
    /// Updates it atomically.
    Atomic(Atomic),
}

/// How far a message must have got before its send completes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// The buffer may be reused.
    Inject,
    /// The peer has it.
    Transmit,
    /// The peer has placed or stored it.
    Delivery,
    /// A receive has taken it.
    Match,
}

/// Everything about an operation but its memory.
#[derive(Clone, Copy, Debug)]
pub struct Order {
    /// What it does.
    pub action: Action,
    /// The peer's receive context.
    pub context: u8,
    /// Remote CQ data.
    pub data: Option<u64>,
    /// When a send completes. One-sided operations always wait for the peer's word.
    pub level: Level,
    /// It starts only after all earlier operations to the peer have completed.
    pub is_fenced: bool,
    /// Later operations must not overtake its access to the peer's memory.
    pub is_ordered: bool,
    /// Comes back when it ends.
    pub token: Token,
}

/// An operation as it is submitted.
#[derive(Clone, Copy, Debug)]
pub struct Operation<'a> {
    /// What to do.
    pub order: Order,
    /// The bytes to send. An atomic's are its operands, then the values to compare.
    pub payload: &'a Buffer,
    /// `payload` is valid only during the call.
    pub is_transient: bool,
    /// Where a read or a fetching atomic puts its bytes.
    pub result: &'a Buffer,
    /// The peer's memory.
    pub segments: &'a [Segment],
}

/// An operation that could not start at once.
#[derive(Debug)]
pub(super) struct Queued {
    pub order: Order,
    payload: Buffer,
    result: Buffer,
    segments: Box<[Segment]>,
}

impl From<Operation<'_>> for Queued {
    fn from(operation: Operation<'_>) -> Self {
        let Operation { order, payload, is_transient, result, segments } = operation;
        let payload = if is_transient { Buffer::owned(payload.to_vec()) } else { payload.clone() };
        Self { order, payload, result: result.clone(), segments: segments.into() }
    }
}

impl Queued {
    pub fn operation(&self) -> Operation<'_> {
        let Self { order, payload, result, segments } = self;
        Operation { order: *order, payload, is_transient: false, result, segments }
    }
}
