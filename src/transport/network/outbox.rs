//! The bytes of a stream that the peer has not yet said that it has.

use std::{collections::VecDeque, io::IoSlice, mem};

use arrayvec::ArrayVec;

use crate::{memory::buffer::Buffer, protocol::TransferId};

/// Copied bytes are gathered in blocks of about this size.
const BLOCK: usize = 64 << 10;

/// The pieces of one write.
pub type Slices<'a> = ArrayVec<IoSlice<'a>, 32>;

#[derive(Debug)]
enum Piece {
    Copied(Vec<u8>),
    /// Contiguous.
    Lent(Buffer, TransferId),
}

impl Piece {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Copied(bytes) => bytes,
            Self::Lent(buffer, _) => buffer.piece(0),
        }
    }
}

/// Offsets count from the start of the stream.
#[derive(Debug, Default)]
pub struct Outbox {
    pieces: VecDeque<Piece>,
    /// The offset of the first piece.
    start: u64,
    /// How far the present connection has taken the stream.
    sent: u64,
    end: u64,
    /// Emptied blocks. The allocator would give their pages back, only to fault them in again.
    spares: Vec<Vec<u8>>,
}

impl Outbox {
    #[inline]
    pub fn unsent_len(&self) -> usize {
        (self.end - self.sent) as usize
    }

    #[inline]
    pub fn kept_len(&self) -> usize {
        (self.end - self.start) as usize
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    /// Appends a copy of `parts`, and of `payload`.
    #[inline]
    pub fn copy(&mut self, parts: [&[u8]; 3], payload: &Buffer) {
        if !matches!(self.pieces.back(), Some(Piece::Copied(block)) if block.len() < BLOCK) {
            self.pieces.push_back(Piece::Copied(self.spares.pop().unwrap_or_default()));
        }
        let Some(Piece::Copied(block)) = self.pieces.back_mut() else {
            unreachable!("one was just added")
        };
        let before = block.len();
        parts.iter().for_each(|part| block.extend_from_slice(part));
        payload.append_to(block);
        self.end += (block.len() - before) as u64;
    }

    /// Appends `payload` itself, until [`Self::reclaim`].
    pub fn borrow(&mut self, payload: &Buffer, loan: TransferId) {
        let mut offset = 0;
        for span in payload.spans() {
            self.pieces.push_back(Piece::Lent(payload.slice(offset, span.len), loan));
            offset += span.len;
        }
        self.end += payload.len() as u64;
    }

    /// Replaces what is still kept of a loan with a copy.
    pub fn reclaim(&mut self, id: TransferId) {
        for piece in self
            .pieces
            .iter_mut()
            .filter(|piece| matches!(piece, Piece::Lent(_, loan) if *loan == id))
        {
            *piece = Piece::Copied(piece.bytes().to_vec());
        }
    }

    /// The next bytes to send.
    pub fn unsent(&self) -> Slices<'_> {
        let (mut first, mut offset) = (self.pieces.len(), self.end);
        while offset > self.sent {
            first -= 1;
            offset -= self.pieces[first].bytes().len() as u64;
        }
        let mut skipped = (self.sent - offset) as usize;
        let slices = self
            .pieces
            .range(first..)
            .map(|piece| IoSlice::new(&piece.bytes()[mem::take(&mut skipped)..]));
        slices.take(Slices::new().capacity()).collect()
    }

    pub fn advance(&mut self, len: usize) {
        self.sent += len as u64;
    }

    /// Drops what the peer has, given the low bits of its offset. A replayed frame carries an old
    /// offset, which changes nothing.
    #[inline]
    pub fn acknowledge(&mut self, low_bits: u32) {
        let offset = self.sent.saturating_sub((self.sent as u32).wrapping_sub(low_bits).into());
        while let Some(piece) =
            self.pieces.pop_front_if(|piece| self.start + piece.bytes().len() as u64 <= offset)
        {
            self.start += piece.bytes().len() as u64;
            if let Piece::Copied(mut block) = piece {
                block.clear();
                self.spares.push(block);
            }
        }
    }

    /// Goes on from the peer's `offset`. Returns false if it cannot have got there.
    pub fn rewind(&mut self, offset: u64) -> bool {
        let is_possible = (self.start..=self.end).contains(&offset);
        if is_possible {
            self.sent = offset;
        }
        is_possible
    }

    /// Gives back the memory that only a busy stream needs.
    pub fn shrink(&mut self) {
        self.spares = Vec::new();
    }
}
