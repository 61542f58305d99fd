//! Matching as libfabric describes it: two plain lists, searched from the front.

use std::collections::BTreeMap;

use crate::protocol::{Pattern, PeerId};

#[derive(Clone, Copy, Debug)]
pub struct Message {
    /// The context of its send.
    pub number: usize,
    pub source: PeerId,
    pub tag: Option<u64>,
    pub len: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Receive {
    pub context: usize,
    pub is_tagged: bool,
    pub pattern: Pattern,
    pub len: usize,
    /// Of a multi-receive buffer: the least space that keeps it posted, and the space taken.
    pub multi: Option<(usize, Option<usize>)>,
}

/// A message, and the part of a receive's buffer that is its.
#[derive(Clone, Copy, Debug)]
pub struct Match {
    pub message: Message,
    pub offset: usize,
    pub room: usize,
}

#[derive(Debug, Default)]
pub struct Reference {
    pub posted: Vec<Receive>,
    pub unexpected: Vec<Message>,
    /// What is yet to be reported, by the contexts of the receive and the send.
    pub matches: BTreeMap<(usize, usize), Match>,
}

impl Receive {
    fn takes(&self, message: &Message) -> bool {
        let Pattern { source, tag, ignore } = self.pattern;
        self.is_tagged == message.tag.is_some()
            && source.is_none_or(|source| source == message.source)
            && message.tag.is_none_or(|sent| sent | ignore == tag | ignore)
    }
}

impl Reference {
    pub fn post(&mut self, receive: Receive) {
        self.posted.push(receive);
        self.pair_up();
    }

    pub fn arrive(&mut self, message: Message) {
        self.unexpected.push(message);
        self.pair_up();
    }

    pub fn find(&self, receive: &Receive) -> Option<usize> {
        self.unexpected.iter().position(|message| receive.takes(message))
    }

    pub fn expect(&mut self, context: usize, message: Message, offset: usize, room: usize) {
        self.matches.insert((context, message.number), Match { message, offset, room });
    }

    fn pair_up(&mut self) {
        while let Some((receive, message)) = (self.posted.iter().enumerate())
            .find_map(|(index, receive)| Some((index, self.find(receive)?)))
        {
            let Receive { context, len, multi, .. } = self.posted[receive];
            let (minimum, taken) = multi.unwrap_or((usize::MAX, None));
            let (offset, size) = (taken.unwrap_or(0), self.unexpected[message].len);
            let end = len.min(offset + size);
            let fits = taken.is_none() || offset + size <= len;
            if fits {
                let message = self.unexpected.remove(message);
                self.expect(context, message, offset, end - offset);
            }
            if fits && len - end >= minimum {
                self.posted[receive].multi = Some((minimum, Some(end)));
            } else {
                self.posted.remove(receive);
            }
        }
    }
}
