//! Checks each report of an engine against what its operation was, and what has happened since.

use super::World;
use crate::{
    base::error::Error,
    memory::{atomic::Family, buffer::Buffer},
    protocol::{Host, Level, Outcome, RemoteAccess, ReporterId, Token},
};

/// Fills memory that an engine has given back.
pub const SPOILT: u8 = 0x55;

#[derive(Debug)]
pub enum Purpose {
    Send(Level),
    /// Whether it is a multi-receive.
    Receive(bool),
    /// The memory of the region whose key is the write's context.
    Write(Buffer),
    /// The context of the write that it follows.
    Read(usize),
    Add(Family),
    Refused(Error),
    /// A peek, or the discarding of a claimed message.
    Other,
}

/// One operation. Its context is its place among the records.
#[derive(Debug)]
pub struct Record {
    pub node: usize,
    pub purpose: Purpose,
    pub buffer: Buffer,
    /// Its peer, and the epoch of their pair when it was submitted.
    pub session: Option<(usize, u32)>,
    /// What a receive was taken off its queue with.
    pub dismissal: Option<Error>,
    pub has_arrived: bool,
    pub has_ended: bool,
}

#[derive(Debug)]
pub enum Report {
    Ended(Option<Error>),
    /// With the sender, and the bytes placed and left out.
    Received {
        send: usize,
        source: u64,
        tag: u64,
        place: (usize, usize, usize),
    },
    Failed {
        send: usize,
    },
    Released(Option<Error>),
}

/// What an engine has reported and the ledger has yet to check.
#[derive(Default)]
pub struct Reports(Vec<(usize, Report)>);

impl Host for Reports {
    fn ended(&mut self, token: Token, error: Option<Error>) {
        self.0.push((token.context, Report::Ended(error)));
    }

    fn received(&mut self, token: Token, outcome: Outcome<'_>) {
        let Outcome { len, overflow, address, tag, data, origin, releases, error } = outcome;
        let (send, source) = (data.expect("every send has data") as usize, origin.address);
        let received = Report::Received { send, source, tag, place: (address, len, overflow) };
        self.0.push((token.context, error.map_or(received, |_| Report::Failed { send })));
        self.0.extend(releases.then_some((token.context, Report::Released(None))));
    }

    fn released(&mut self, token: Token, error: Option<Error>) {
        self.0.push((token.context, Report::Released(error)));
    }

    fn accessed(&mut self, _: RemoteAccess<'_>) {}
}

/// The bytes that the operation with this context sends.
pub fn contents(context: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len.next_multiple_of(8)];
    fastrand::Rng::with_seed(context as u64).fill(&mut bytes);
    bytes.truncate(len);
    bytes
}

impl World {
    pub(super) fn record(&mut self, node: usize, bytes: Vec<u8>, purpose: Purpose) -> Token {
        let (session, dismissal, has_arrived, has_ended) = Default::default();
        let buffer = Buffer::owned(bytes);
        self.records.push(Record {
            node,
            purpose,
            buffer,
            session,
            dismissal,
            has_arrived,
            has_ended,
        });
        Token { context: self.records.len() - 1, flags: 0, reporter: ReporterId(0) }
    }

    /// Reuses memory, so that a late read of it gives wrong bytes and a late write shows.
    pub(super) fn spoil(&mut self, buffer: Buffer) {
        buffer.write(0, &vec![SPOILT; buffer.len()]);
        self.spoilt.push(buffer);
    }

    /// Whether a failure of its session excuses the operation's.
    pub(super) fn is_excused(&self, context: usize) -> bool {
        let Record { node, session, .. } = self.records[context];
        session.is_some_and(|(peer, epoch)| epoch % 2 == 1 || self.pairs[node][peer].epoch != epoch)
    }

    pub(super) fn audit(&mut self, node: usize) {
        for (context, report) in std::mem::take(&mut self.nodes[node].engine.host.0) {
            let record = &self.records[context];
            assert!(record.node == node && !record.has_ended, "{report:?} again for {record:?}");
            let is_multi = matches!(record.purpose, Purpose::Receive(true));
            let is_last = is_multi == matches!(report, Report::Released(_));
            self.check(context, report);
            if is_last {
                self.records[context].has_ended = true;
                self.spoil(self.records[context].buffer.clone());
            }
        }
    }

    fn check(&mut self, context: usize, report: Report) {
        let record = &self.records[context];
        let matches = &mut self.nodes[record.node].reference.matches;
        match (report, &record.purpose) {
            (Report::Received { send, source, tag, place: (address, len, overflow) }, purpose) => {
                let expected =
                    matches.remove(&(context, send)).expect("the reference matched them");
                let (message, offset) = (expected.message, expected.offset);
                assert_eq!((source, tag), (message.source.0.into(), message.tag.unwrap_or(0)));
                assert_eq!((len, overflow), (message.len.min(expected.room), message.len - len));
                if let Purpose::Receive(_) = purpose {
                    assert_eq!(address, record.buffer.address() + offset);
                    assert!(record.buffer.slice(offset, len).to_vec() == contents(send, len));
                    self.tally.delivered += 1;
                }
            }
            (Report::Failed { send }, _) => {
                assert!(matches.remove(&(context, send)).is_some() && self.is_excused(send));
                self.tally.failed += 1;
            }
            (Report::Released(error), Purpose::Receive(true))
            | (Report::Ended(error @ Some(_)), Purpose::Receive(false)) => {
                assert_eq!(error, record.dismissal);
                assert_eq!(matches.range((context, 0)..(context + 1, 0)).count(), 0);
            }
            (Report::Ended(error), _) => self.check_end(context, error),
            (report, _) => panic!("{report:?} for {record:?}"),
        }
    }

    fn check_end(&mut self, context: usize, error: Option<Error>) {
        let record = &self.records[context];
        let target = record.session.map_or(record.node, |(peer, _)| peer);
        let is_closed = |key| !self.nodes[target].regions.contains_key(&key);
        match (&record.purpose, error) {
            (_, Some(Error::CONNECTION_RESET)) => assert!(self.is_excused(context)),
            (&Purpose::Refused(refusal), _) => assert_eq!(error, Some(refusal)),
            (Purpose::Write(_), Some(Error::KEY_REJECTED)) => assert!(is_closed(context)),
            (&Purpose::Read(key), Some(Error::KEY_REJECTED)) => assert!(is_closed(key)),
            (&Purpose::Send(level), None) => {
                assert!(level < Level::Delivery || record.has_arrived);
                let waiting = &self.nodes[target].reference.unexpected;
                assert!(
                    level < Level::Match || waiting.iter().all(|other| other.number != context)
                );
            }
            (Purpose::Write(memory), None) => {
                assert!(is_closed(context) || memory.to_vec() == record.buffer.to_vec())
            }
            (&Purpose::Read(key), None) => {
                let is_right = record.buffer.to_vec() == contents(key, record.buffer.len());
                assert!(is_right || self.is_excused(key));
            }
            (&Purpose::Add(family), None) => {
                let (node, old) = (&mut self.nodes[target], record.buffer.to_vec());
                node.additions += 1;
                assert!(family == Family::Write || node.fetched.insert(old));
            }
            _ => panic!("{error:?} for {record:?}"),
        }
    }
}
