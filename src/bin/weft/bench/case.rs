//! What is measured: a traffic pattern and its variations, as the command line writes them.

use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use weft_fi::base::settings::Size;

use crate::client::Kind;

pub const HELP: &str = "\
A case is words joined by +, such as stream+write+delivery. It starts with one of
  latency        half a round trip; for write, read and fetch-add, from call to completion
  stream         time per operation with many in flight
  all-to-all=N   N processes start, send to each other and close; the time for all of it
and may go on with
  untagged, write, read, fetch-add   in place of tagged messages
  msg, dgram     FI_EP_MSG or FI_EP_DGRAM in place of FI_EP_RDM; untagged
  both           both ranks send at once; the time for one message each way
  touch          rewrite and read every buffer each round, inside the timing
  mapped         the peer's memory is mapped (fi_ext_weft.h); other providers run as usual
  unaligned      buffers start at odd addresses
  thread-safe    FI_THREAD_SAFE in place of FI_THREAD_DOMAIN
  delivery       FI_DELIVERY_COMPLETE, which the latency of a write always has
  inject, no-inject   in place of whichever a trial finds faster for each provider
  one-core       both ranks on one core
  posted=N       N receives for other tags wait ahead of each receive
  unexpected=N   N messages with other tags wait, unmatched
  idle=N         N more peers connect and fall silent; alone, it also gives the memory of each
  addresses=N    N more addresses are inserted; alone, it also gives the memory of each";

const LARGEST_SIZE: u64 = 4 << 30;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Pattern {
    #[default]
    Latency,
    Stream,
    AllToAll(usize),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Call {
    #[default]
    Tagged,
    Untagged,
    Write,
    Read,
    FetchAdd,
}

impl Call {
    pub fn is_one_sided(self) -> bool {
        !matches!(self, Self::Tagged | Self::Untagged)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Case {
    pub name: String,
    pub pattern: Pattern,
    pub call: Call,
    pub kind: Kind,
    pub both_ways: bool,
    pub touch: bool,
    pub mapped: bool,
    pub unaligned: bool,
    pub thread_safe: bool,
    pub delivery: bool,
    pub inject: Option<bool>,
    pub one_core: bool,
    pub posted: usize,
    pub unexpected: usize,
    pub idle: usize,
    pub addresses: usize,
}

impl Case {
    /// How many processes run it. One holds all the idle peers.
    pub fn ranks(&self) -> usize {
        match self.pattern {
            Pattern::AllToAll(ranks) => ranks,
            _ => 2 + usize::from(self.idle > 0),
        }
    }

    /// Whether start-up time or memory is measured, which earlier work in a process would hide.
    pub fn needs_new_processes(&self) -> bool {
        matches!(self.pattern, Pattern::AllToAll(_)) || self.idle > 0 || self.addresses > 0
    }

    /// Whether the matching queues are filled first.
    pub fn has_depth(&self) -> bool {
        self.posted > 0 || self.unexpected > 0
    }

    fn vary(&mut self, word: &str) -> Result<()> {
        match word.split_once('=') {
            Some(("posted", count)) => self.posted = parse_count(count, 1_000_000)?,
            Some(("unexpected", count)) => self.unexpected = parse_count(count, 1_000_000)?,
            Some(("idle", count)) => self.idle = parse_count(count, 4096)?,
            Some(("addresses", count)) => self.addresses = parse_count(count, 10_000_000)?,
            _ => match word {
                "tagged" => self.call = Call::Tagged,
                "untagged" => self.call = Call::Untagged,
                "write" => self.call = Call::Write,
                "read" => self.call = Call::Read,
                "fetch-add" => self.call = Call::FetchAdd,
                "rdm" => self.kind = Kind::Rdm,
                "msg" => self.kind = Kind::Msg,
                "dgram" => self.kind = Kind::Dgram,
                "both" => self.both_ways = true,
                "touch" => self.touch = true,
                "mapped" => self.mapped = true,
                "unaligned" => self.unaligned = true,
                "thread-safe" => self.thread_safe = true,
                "delivery" => self.delivery = true,
                "inject" => self.inject = Some(true),
                "no-inject" => self.inject = Some(false),
                "one-core" => self.one_core = true,
                _ => bail!("a case has no word {word:?}; --help lists them"),
            },
        }
        Ok(())
    }

    fn check(&self) -> Result<()> {
        let crowded = self.has_depth() || self.idle > 0 || self.addresses > 0;
        let tagged_rdm = self.call == Call::Tagged && self.kind == Kind::Rdm;
        ensure!(!crowded || tagged_rdm, "posted, unexpected, idle and addresses need tagged RDM");
        ensure!(!self.touch || !self.call.is_one_sided(), "touch is for messages");
        let one_sided_rdm = self.call.is_one_sided() && self.kind == Kind::Rdm;
        ensure!(!self.mapped || one_sided_rdm, "mapped needs write, read or fetch-add on RDM");
        ensure!(!self.unaligned || self.call != Call::FetchAdd, "atomics must be aligned");
        ensure!(!self.delivery || self.inject != Some(true), "an inject has no completion");
        ensure!(
            self.kind != Kind::Dgram || (self.call == Call::Untagged && !self.touch),
            "datagrams are untagged and may be reordered, so dgram takes no other call, nor touch"
        );
        Ok(())
    }
}

impl FromStr for Case {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.to_lowercase().replace(char::is_whitespace, "").replace('_', "-");
        let words: Vec<_> = name.split('+').collect();
        let pattern = match (words[0], words[0].split_once('=')) {
            ("latency", _) => Pattern::Latency,
            ("stream", _) => Pattern::Stream,
            (_, Some(("all-to-all", ranks))) => {
                let ranks = parse_count(ranks, 1024)?;
                ensure!(ranks >= 2, "all-to-all needs at least 2 ranks");
                ensure!(words.len() == 1, "all-to-all has no variations");
                Pattern::AllToAll(ranks)
            }
            _ => bail!("a case starts with latency, stream or all-to-all=N"),
        };
        let mut case = Self { name: name.clone(), pattern, ..Self::default() };
        words[1..].iter().try_for_each(|word| case.vary(word))?;
        if case.kind != Kind::Rdm && case.call == Call::Tagged && !words.contains(&"tagged") {
            case.call = Call::Untagged;
        }
        case.delivery |= case.call == Call::Write && pattern == Pattern::Latency;
        case.check().map(|()| case)
    }
}

fn parse_count(text: &str, limit: usize) -> Result<usize> {
    let count = parse_size::parse_size(text).ok().filter(|&count| count <= limit as u64);
    Ok(count.with_context(|| format!("{text:?} is not a count up to {limit}"))? as usize)
}

/// Reads `4096`, `4k` or `1.5MiB`.
pub fn parse_size(text: &str) -> Result<usize> {
    let Size(size) = crate::settings::parse(text)?;
    ensure!(size as u64 <= LARGEST_SIZE, "a size is up to 4 GiB");
    Ok(size)
}

/// Reads a size, or a range `LOW..HIGH`: its ends, and between them each power of two and the
/// size one past it, where a protocol that switches there shows its worst.
pub fn parse_sizes(text: &str) -> Result<Vec<usize>> {
    let (low, high) = text.split_once("..").unwrap_or((text, text));
    let (low, high) = (parse_size(low)?, parse_size(high)?);
    ensure!(low <= high, "a range of sizes goes from low to high");
    let steps = (0..=LARGEST_SIZE.ilog2()).flat_map(|power| [1 << power, (1 << power) + 1]);
    let mut sizes = vec![low];
    sizes.extend(steps.filter(|size| (low..high).contains(size)).chain([high]));
    sizes.dedup();
    Ok(sizes)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn cases_are_read_as_people_type_them() {
        let case: Case = " Latency + POSTED=100k + thread_safe".parse().unwrap();
        assert_eq!((case.posted, case.thread_safe), (100_000, true));
        assert_eq!("stream+dgram".parse::<Case>().unwrap().call, Call::Untagged);
        assert!("latency+write".parse::<Case>().unwrap().delivery);
        for wrong in ["", "write", "stream+fast", "latency+read+touch", "all-to-all=1"] {
            assert!(wrong.parse::<Case>().is_err(), "{wrong}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(512))]
        #[test]
        fn an_accepted_case_reads_back_from_its_name(
            text in r"(Latency|stream|all-to-all=[0-9]{0,5})( ?\+(msg|read|touch|idle=[0-9]k?|.?)){0,3}"
        ) {
            if let Ok(case) = text.parse::<Case>() {
                prop_assert_eq!(case.name.parse::<Case>().unwrap(), case);
            }
        }

        #[test]
        fn a_range_rises_from_end_to_end(low in 0_usize..5000, more in 0_usize..1 << 20) {
            let sizes = parse_sizes(&format!("{low}..{}", low + more)).unwrap();
            prop_assert!(sizes.is_sorted_by(|a, b| a < b));
            prop_assert_eq!((sizes[0], sizes[sizes.len() - 1]), (low, low + more));
        }
    }
}
