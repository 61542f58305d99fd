//! RMA and atomics on a peer's mapped regions, done on the spot as loads and stores.
//!
//! Whatever cannot be done so travels as usual. That includes every access that is to be refused,
//! so errors have one source.

use std::sync::{
    Arc,
    atomic::{
        Ordering::{Acquire, Release, SeqCst},
        fence,
    },
};

use foldhash::HashMap;

use super::{Action, Engine, Host, Operation, PeerId, wire::Segment};
use crate::memory::{
    atomic::{Atomic, Family},
    buffer::Buffer,
    region::Access,
    shareable::{Import, transfer},
};

/// The regions of one peer that are mapped here.
#[derive(Debug)]
pub(super) struct Mappings {
    by_key: HashMap<u64, Arc<Import>>,
    /// How many receive contexts the peer has.
    contexts: usize,
    /// A one-sided operation has travelled since the session was last seen idle.
    has_travelled: bool,
}

impl Mappings {
    #[inline(always)]
    fn resolve(&self, segment: &Segment, action: Action) -> Option<Buffer> {
        let import = self.by_key.get(&segment.key).filter(|import| import.is_direct())?;
        let access = match action {
            Action::Read => Access::READ,
            // A 16-byte atomic load may be a store.
            Action::Atomic(atomic) if !atomic.modifies() && atomic.element_size() <= 8 => {
                Access::READ
            }
            _ => Access::WRITE,
        };
        let bytes = import.region.slice((segment.address, segment.len), access).ok()?;
        // The others take a lock in the owner's process.
        let is_locked = |atomic: Atomic| !atomic.is_lock_free(bytes.address());
        (!matches!(action, Action::Atomic(atomic) if is_locked(atomic))).then_some(bytes)
    }

    /// The memory that an operation names, if it need not involve the peer.
    #[inline(always)]
    fn target(&self, Operation { order, segments, .. }: &Operation<'_>) -> Option<Buffer> {
        match segments {
            _ if order.data.is_some() || usize::from(order.context) >= self.contexts => None,
            [] => None,
            [only] => self.resolve(only, order.action),
            several => self.resolve_all(several, order.action),
        }
    }

    #[cold]
    fn resolve_all(&self, segments: &[Segment], action: Action) -> Option<Buffer> {
        let parts = segments.iter().map(|segment| self.resolve(segment, action));
        Buffer::joined(&parts.collect::<Option<Vec<_>>>()?)
    }
}

impl<H: Host> Engine<H> {
    /// Uses `import` for the rest of the session with a peer that has so many receive `contexts`.
    /// If the region is mapped already, gives that mapping.
    pub fn map(&mut self, peer: PeerId, import: Import, contexts: usize) -> Arc<Import> {
        if self.mappings.get(peer).is_none() {
            let by_key = HashMap::default();
            self.mappings.insert(peer, Mappings { by_key, contexts, has_travelled: true });
        }
        let (mappings, key) = (&mut self.mappings[peer], import.region.key);
        let known = mappings.by_key.remove(&key).filter(|known| !known.is_closed());
        mappings.by_key.entry(key).or_insert(known.unwrap_or_else(|| Arc::new(import))).clone()
    }

    /// Takes back what [`Self::map`] gave. The session, and the peer, may be gone.
    pub fn unmap(&mut self, peer: PeerId, import: Arc<Import>) {
        let Some(Mappings { by_key, .. }) = self.mappings.get_mut(peer) else { return };
        let key = import.region.key;
        let is_last = |known: &Arc<_>| Arc::ptr_eq(known, &import) && Arc::strong_count(known) == 2;
        if by_key.get(&key).is_some_and(is_last) {
            by_key.remove(&key);
        }
    }

    /// Does and ends an operation, if it is on mapped memory. For a send this is no code at all.
    #[inline(always)]
    pub(super) fn try_mapped(&mut self, peer: PeerId, operation: Operation<'_>) -> bool {
        !matches!(operation.order.action, Action::Send(_))
            && self.mappings.get(peer).is_some()
            && self.access_mapped(peer, &operation)
    }

    #[inline(always)]
    fn access_mapped(&mut self, peer: PeerId, operation: &Operation<'_>) -> bool {
        let Operation { order, payload, result, .. } = operation;
        let (mappings, peer) = (&mut self.mappings[peer], &mut self.peers[peer]);
        let session = &peer.session;

        // It may pass messages that have left, such as a large one that waits for its receive.
        let must_wait = mappings.has_travelled
            || order.is_fenced
            || order.is_ordered
            || !session.queue.is_empty();
        let target =
            if session.is_idle() || !must_wait { mappings.target(operation) } else { None };
        mappings.has_travelled = target.is_none();
        let Some(target) = target else { return false };

        match order.action {
            Action::Atomic(atomic) => {
                match payload.contiguous() {
                    Some(operands) => atomic.apply(&target, operands, &mut self.scratch),
                    None => atomic.apply(&target, &payload.to_vec(), &mut self.scratch),
                }
                if atomic.family() != Family::Write {
                    result.write(0, &self.scratch);
                    self.scratch.clear();
                }
            }
            Action::Read => {
                transfer(&target, result);
                fence(Acquire);
            }
            _ => {
                fence(Release);
                transfer(payload, &target);
                // The completion says that the peer can see the bytes.
                fence(SeqCst);
            }
        }
        peer.traffic.tx.one_sided(target.len());
        self.host.ended(order.token, None);
        true
    }
}
