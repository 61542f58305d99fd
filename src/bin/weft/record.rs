//! The `weft: key=value ...` lines in which the provider reports its counts.

/// One such line. Its first key says what it is about.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record(Vec<(String, String)>);

impl Record {
    /// Reads a line, skipping whatever a launcher has put in front of it.
    pub fn parse(line: &str) -> Option<Self> {
        let pair = |word: &str| {
            let (key, value) = word.split_once('=')?;
            Some((key.to_owned(), value.replace(char::is_control, "?")))
        };
        let (_, words) = line.rsplit_once("weft: ")?;
        words.split_whitespace().map(pair).collect::<Option<_>>().map(Self)
    }

    /// The first value, if the line is about a `kind`, such as `transport`.
    pub fn about(&self, kind: &str) -> Option<&str> {
        self.0.first().filter(|(key, _)| key == kind).map(|(_, value)| &**value)
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|(own, _)| own == key).map(|(_, value)| &**value)
    }

    /// A count that is absent is zero.
    pub fn count(&self, key: &str) -> u64 {
        self.text(key).and_then(|text| text.parse().ok()).unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use weft_fi::base::stats::{Stats, Traffic, Transport};

    use super::*;

    #[test]
    fn prose_is_not_a_record() {
        assert_eq!(Record::parse("weft: FI_WEFT_TOS=300 is not valid"), None);
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn what_the_provider_prints_reads_back(tag in ".{0,20}", bytes: usize) {
            let (mut stats, mut traffic) = (Stats::default(), Traffic::default());
            traffic.tx.message(bytes);
            stats.add(Transport::Tcp, traffic);
            let record = Record::parse(&format!("{tag}{stats}")).unwrap();
            prop_assert_eq!(record.about("transport"), Some("tcp"));
            prop_assert_eq!((record.count("tx_ops"), record.count("tx_bytes")), (1, bytes as u64));
        }

        #[test]
        fn no_value_can_steer_a_terminal(value in "[a=\\x00-\\x1f\\x7f-\\x9f]{0,8}") {
            let record = Record::parse(&format!("weft: tenant={value}")).unwrap_or_default();
            prop_assert!(!record.text("tenant").unwrap_or("").contains(char::is_control));
        }
    }
}
