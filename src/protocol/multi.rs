//! Multi-receive buffers, which take one message after another.

use super::{
    Engine, Host, QueueId, Reception, Token,
    matching::{Entry, Label},
    receive::Slot,
};
use crate::{base::error::Error, memory::buffer::Buffer};

/// What is known of a multi-receive buffer besides its [`Slot`], which holds the space left.
#[derive(Debug)]
pub(super) struct MultiBuffer {
    /// It is given up when less than this is left.
    minimum: usize,
    is_used: bool,
    /// Messages that are still arriving. The release is reported after the last.
    arriving: usize,
    /// Set once it takes no more messages, with the error if that is why.
    retired: Option<Option<Error>>,
}

impl<H: Host> Engine<H> {
    /// Fills `buffer` with matching messages until less than `minimum` is left.
    pub fn receive_many(&mut self, reception: Reception, buffer: Buffer, minimum: usize) {
        let multi =
            MultiBuffer { minimum: minimum.max(1), is_used: false, arriving: 0, retired: None };
        let slot = Slot {
            buffer,
            token: reception.token,
            multi: Some(self.multi_buffers.insert(multi) as u32),
        };
        self.post(reception.queue, reception.is_tagged, reception.pattern, slot);
    }

    /// Cuts room for `len` bytes off a multi-receive slot, and says whether that spends the slot.
    /// Rather than be truncated in what others left, a message gets no room.
    pub(super) fn carve(&mut self, slot: &mut Slot, len: usize) -> (Option<Slot>, bool) {
        let id = slot.multi.expect("it is a multi-receive slot");
        let multi = &mut self.multi_buffers[id as usize];
        if multi.is_used && len > slot.buffer.len() {
            self.retire_multi(id, slot.token, None);
            return (None, true);
        }
        let part = Slot { buffer: slot.buffer.slice(0, len), ..*slot };
        slot.buffer = slot.buffer.slice(len, usize::MAX);
        let is_spent = slot.buffer.len() < multi.minimum;
        multi.is_used = true;
        multi.arriving += 1;
        multi.retired = is_spent.then_some(None);
        (Some(part), is_spent)
    }

    /// Finds room for an arriving message, starting with a multi-receive entry that it matched.
    #[inline(never)]
    pub(super) fn carve_posted(
        &mut self,
        queue: QueueId,
        is_tagged: bool,
        label: Label,
        mut entry: Entry<Slot>,
        len: usize,
    ) -> Option<Slot> {
        while entry.value.multi.is_some() {
            let (part, is_spent) = self.carve(&mut entry.value, len);
            let posted = &mut self.matcher(queue, is_tagged).posted;
            if part.is_some() {
                if !is_spent {
                    posted.put_back(entry);
                }
                return part;
            }
            entry = posted.take(label)?;
        }
        Some(entry.value)
    }

    /// Gives up a buffer that is no longer posted.
    pub(super) fn retire_multi(&mut self, id: u32, token: Token, error: Option<Error>) {
        let multi = &mut self.multi_buffers[id as usize];
        multi.retired = Some(error);
        if multi.arriving == 0 {
            self.multi_buffers.remove(id as usize);
            self.host.released(token, error);
        }
    }

    /// Counts a message as arrived. Returns whether it releases its buffer, or else the error to
    /// release that with afterwards.
    pub(super) fn finish_part(&mut self, id: u32) -> (bool, Option<Error>) {
        let multi = &mut self.multi_buffers[id as usize];
        multi.arriving -= 1;
        match multi.retired {
            Some(error) if multi.arriving == 0 => {
                self.multi_buffers.remove(id as usize);
                (error.is_none(), error)
            }
            _ => (false, None),
        }
    }
}
