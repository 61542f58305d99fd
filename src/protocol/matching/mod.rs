//! Tag matching, in constant time at any depth.
//!
//! Both queues are plain lists for as long as traffic matches near their front. Only entries that a
//! search has had to pass over are hashed, once for each distinct ignore mask.

mod chains;
mod posted;
mod unexpected;

pub use posted::{Entry, Posted};
pub use unexpected::Unexpected;

use super::PeerId;

/// The entries that a search may pass over before it starts to hash them.
const SHORT: usize = 8;

/// What a message is matched by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Label {
    /// The sender.
    pub source: PeerId,
    /// The tag; 0 for an untagged message.
    pub tag: u64,
}

/// The messages that a receive takes.
#[derive(Clone, Copy, Debug)]
pub struct Pattern {
    /// The sender, or any.
    pub source: Option<PeerId>,
    /// The tag.
    pub tag: u64,
    /// The bits of the tag that do not count.
    pub ignore: u64,
}

/// The parts of a label that a pattern looks at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Mask {
    is_directed: bool,
    ignore: u64,
}

impl Mask {
    /// The same for a label and a pattern with this mask exactly when they match.
    #[inline]
    fn key(self, label: Label) -> Label {
        Label {
            source: if self.is_directed { label.source } else { PeerId(0) },
            tag: label.tag & !self.ignore,
        }
    }
}

impl Pattern {
    #[inline]
    fn matches(&self, label: Label) -> bool {
        (self.tag ^ label.tag) & !self.ignore == 0
            && self.source.is_none_or(|source| source == label.source)
    }

    fn mask(&self) -> Mask {
        Mask { is_directed: self.source.is_some(), ignore: self.ignore }
    }

    fn key(&self) -> Label {
        self.mask().key(Label { source: self.source.unwrap_or(PeerId(0)), tag: self.tag })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn patterns() -> impl Strategy<Value = Pattern> {
        let ignore = prop_oneof![4 => Just(0), 1 => 0..64u64, 1 => Just(u64::MAX)];
        (prop::option::of((0..3u32).prop_map(PeerId)), 0..64u64, ignore)
            .prop_map(|(source, tag, ignore)| Pattern { source, tag, ignore })
    }

    fn labels() -> impl Strategy<Value = Label> {
        (0..3u32, 0..64u64).prop_map(|(source, tag)| Label { source: PeerId(source), tag })
    }

    proptest! {
        #![proptest_config(crate::base::seeded(64))]

        #[test]
        fn posted_receives_match_as_a_plain_list_does(
            steps in prop::collection::vec((0..10, patterns(), labels()), 0..600),
        ) {
            let (mut posted, mut list) = (Posted::default(), Vec::<(Pattern, usize)>::new());
            for (number, (choice, pattern, label)) in steps.into_iter().enumerate() {
                if choice < 6 {
                    posted.push(pattern, number);
                    list.push((pattern, number));
                    continue;
                }
                let place = list.iter().position(|(pattern, _)| pattern.matches(label));
                let taken = posted.take(label);
                prop_assert_eq!(taken.as_ref().map(|entry| entry.value), place.map(|place| list[place].1));
                match taken {
                    Some(entry) if choice == 6 => posted.put_back(entry),
                    Some(_) => _ = list.remove(place.unwrap()),
                    None => {}
                }
            }
            let left: Vec<_> = posted.extract(|_| true).iter().map(|entry| entry.value).collect();
            prop_assert_eq!(left, list.iter().map(|entry| entry.1).collect::<Vec<_>>());
        }

        #[test]
        fn unexpected_messages_match_as_a_plain_list_does(
            steps in prop::collection::vec((0..10, patterns(), labels()), 0..900),
        ) {
            let (mut unexpected, mut list) = (Unexpected::default(), Vec::new());
            for (number, (choice, pattern, label)) in steps.into_iter().enumerate() {
                if choice < 4 {
                    unexpected.push(label, number);
                    list.push((label, number));
                    continue;
                }
                let place = list.iter().position(|(label, _)| pattern.matches(*label));
                let found = unexpected.find(&pattern);
                prop_assert_eq!(found.map(|found| *unexpected.get(found)), place.map(|place| list[place].1));
                if let (Some(found), 5..) = (found, choice) {
                    prop_assert_eq!(unexpected.remove(found), list.remove(place.unwrap()).1);
                }
            }
        }
    }
}
