//! The byte stream under a network link.

use std::collections::VecDeque;

use weft_fi::{
    memory::buffer::Buffer,
    protocol::{
        PeerId, Sink, TransferId, Violation,
        wire::{Header, Kind, MAX_BODY},
    },
    transport::network::Stream,
};
use zerocopy::IntoBytes;

use super::Choices;

const PEER: PeerId = PeerId(0);

/// The headers and bodies that were delivered, end to end.
struct Transcript {
    bytes: Vec<u8>,
    space: Buffer,
}

impl Default for Transcript {
    fn default() -> Self {
        Self { bytes: Vec::new(), space: Buffer::owned(vec![0; 5_000]) }
    }
}

impl Sink for Transcript {
    fn frame(&mut self, _: PeerId, header: &Header, body: &[u8]) -> Result<(), Violation> {
        self.bytes.extend(header.as_bytes());
        self.data(PEER, 0, body)
    }

    fn data(&mut self, _: PeerId, _: TransferId, bytes: &[u8]) -> Result<(), Violation> {
        self.bytes.extend(bytes);
        Ok(())
    }

    fn space(&mut self, _: PeerId, _: TransferId) -> Buffer {
        self.space.clone()
    }

    fn filled(&mut self, _: PeerId, _: TransferId, len: usize) -> Result<(), Violation> {
        self.space.slice(0, len).append_to(&mut self.bytes);
        Ok(())
    }

    fn pulled(&mut self, _: PeerId, _: TransferId, _: bool) {}
}

#[derive(Default)]
struct End {
    stream: Stream,
    pushed: Vec<u8>,
    loans: Vec<(TransferId, Buffer)>,
    /// What it has written to the connection and the other end has not read.
    in_flight: VecDeque<u8>,
    delivered: Transcript,
}

impl End {
    fn push(&mut self, choices: &mut Choices<'_>) {
        let (kind, id) = (choices.pick(&[Kind::Message, Kind::Data]), self.pushed.len() as u32);
        let longest = if kind == Kind::Data { 1 << 16 } else { MAX_BODY + 1 };
        let len = choices.below(longest) >> choices.below(12);
        let body: Vec<_> = (0..len as u32).map(|at| ((at + id) % 251) as u8).collect();
        let header = Header { len: len as u32, ..Header::new(kind, id.into(), 0) };
        let (prefix, payload) = body.split_at(choices.below(40).min(len));
        let loan = (!payload.is_empty() && choices.one_in(3)).then_some(id);
        let payload = Buffer::owned(payload);
        self.stream.push(&header, prefix, &payload, loan);
        self.loans.extend(loan.map(|loan| (loan, payload)));
        self.pushed.extend([header.as_bytes(), &body].concat());
    }

    fn reclaim(&mut self) {
        let Some((loan, buffer)) = self.loans.pop() else { return };
        self.stream.reclaim(loan);
        buffer.write(0, &vec![0xff; buffer.len()]);
    }

    fn write(&mut self, mut room: usize) {
        self.stream.write_with(|slices| {
            let before = room;
            for slice in slices {
                let len = slice.len().min(room);
                self.in_flight.extend(&slice[..len]);
                room -= len;
            }
            before - room
        });
    }

    /// Reads as a link does: straight into place if it can, and the rest through a buffer.
    fn read(&mut self, bytes: &[u8]) -> Result<(), Violation> {
        let space = self.stream.space(PEER, &mut self.delivered);
        let (direct, rest) = bytes.split_at(space.len().min(bytes.len()));
        space.write(0, direct);
        self.stream.filled(PEER, direct.len(), &mut self.delivered)?;
        self.stream.feed(PEER, rest, &mut self.delivered)
    }

    fn read_from(&mut self, other: &mut Self, most: usize) {
        let bytes: Vec<_> = other.in_flight.drain(..most.min(other.in_flight.len())).collect();
        self.read(&bytes).unwrap();
    }

    fn reconnect(&mut self) {
        self.in_flight.clear();
        self.stream.reconnect();
    }
}

/// However bytes are cut, lost with a connection or taken back, each frame arrives once and in order.
pub fn stream(input: &[u8]) {
    let (mut choices, mut ends) = (Choices(input), [End::default(), End::default()]);
    ends.iter_mut().for_each(End::reconnect);
    while !choices.is_over() {
        let [near, far] = &mut ends;
        let amount = choices.below(1 << 16) >> choices.below(16);
        match choices.below(16) {
            0..=2 => near.push(&mut choices),
            3..=6 => near.write(amount),
            7..=10 => near.read_from(far, amount),
            11 => near.reclaim(),
            12 => ends.iter_mut().for_each(End::reconnect),
            13 => near.stream.shrink(),
            _ => ends.reverse(),
        }
    }
    // The openings cross, and then the frames.
    for _ in 0..4 {
        let [near, far] = &mut ends;
        near.write(usize::MAX);
        far.read_from(near, usize::MAX);
        ends.reverse();
    }
    let [near, far] = &ends;
    assert!(near.delivered.bytes == far.pushed && far.delivered.bytes == near.pushed);
}

/// Any bytes give the same frames and the same verdict, wherever they are cut.
pub fn stream_bytes(input: &[u8]) {
    let mut choices = Choices(input);
    let outcomes = [usize::MAX, choices.below(64) + 1].map(|cut| {
        let mut end = End::default();
        end.reconnect();
        end.push(&mut Choices(&[0, 0, 100]));
        let verdict = choices.0.chunks(cut).try_for_each(|bytes| end.read(bytes));
        end.write(usize::MAX);
        (verdict, end.delivered.bytes)
    });
    assert_eq!(outcomes[0], outcomes[1]);
}
