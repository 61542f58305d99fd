//! The `FI_WEFT_*` settings: one table that feeds libfabric's parameter list, the parser and
//! the reference page.

mod values;

use std::{ops::RangeInclusive, path::PathBuf, time::Duration};

pub use values::{Interface, Percent, SharePolicy, Size, TransportSet, Value};

/// One row of the table.
#[derive(Debug)]
pub struct Setting {
    /// The name without `FI_WEFT_`, in lower case.
    pub name: &'static str,
    /// What it does.
    pub help: &'static str,
    /// What it accepts.
    pub accepts: &'static str,
    /// The default as a user would type it; empty where the help says what happens without it.
    pub default: &'static str,
}

impl Setting {
    /// The environment variable.
    pub fn variable(&self) -> String {
        format!("FI_WEFT_{}", self.name.to_uppercase())
    }

    fn read<T: Value>(&self, typed: Option<String>) -> Result<T, WrongValue> {
        let text = typed.as_deref().map(str::trim).filter(|text| !text.is_empty());
        let text = text.unwrap_or(self.default);
        T::parse(text).ok_or_else(|| WrongValue {
            variable: self.variable(),
            value: text.to_owned(),
            accepts: self.accepts,
        })
    }
}

/// A setting that could not be understood.
#[derive(Debug, thiserror::Error)]
#[error("{variable}={value:?} is not valid; it accepts {accepts}")]
pub struct WrongValue {
    variable: String,
    value: String,
    accepts: &'static str,
}

macro_rules! settings {
    ($($name:ident: $type:ty = $default:literal, $help:literal;)*) => {
        /// The parsed settings.
        #[derive(Clone, Debug)]
        pub struct Settings {
            $(#[doc = $help] pub $name: $type,)*
        }

        /// Every setting.
        pub const TABLE: &[Setting] = &[$(Setting {
            name: stringify!($name),
            help: $help,
            accepts: <$type as Value>::ACCEPTS,
            default: $default,
        },)*];

        impl Settings {
            /// Parses what `lookup` finds for each row. An empty value counts as unset.
            pub fn parse(lookup: impl Fn(&Setting) -> Option<String>) -> Result<Self, WrongValue> {
                let mut rows = TABLE.iter();
                Ok(Self {
                    $($name: {
                        let row = rows.next().expect("the table has a row for each field");
                        row.read(lookup(row))?
                    },)*
                })
            }
        }
    };
}

settings! {
    transports: TransportSet = "shm,verbs,nd,tcp",
        "The transports that may carry data. Without shm, local peers use the network path.";
    iface: Option<Interface> = "",
        "The network interface to use. By default, those that the routes suggest.";
    device: Option<String> = "",
        "The RDMA device to use. By default, the nearest one with an active port.";
    port_range: Option<RangeInclusive<u16>> = "",
        "The ports to listen on, for firewalls. By default, any free port.";
    tos: Option<u8> = "",
        "The IP and RoCE traffic class. By default, the system's.";
    stats: bool = "off",
        "At endpoint close, print one line on stderr for each transport used.";
    timeout: Duration = "30s",
        "How long the network path to a peer may be down before its operations fail.";
    linger: Duration = "5s",
        "How long close and exit wait for accepted messages to leave.";
    unexpected_budget: Size = "64MiB",
        "Memory for unexpected messages in a domain. Past it, payloads wait at their senders.";
    unexpected_limit: Size = "4GiB",
        "Memory for unexpected messages at which senders are stopped until receives are posted.";
    cross_process_copy: bool = "on",
        "Copy large messages straight between local processes, where the kernel allows it.";
    numa_node: Option<u32> = "",
        "The NUMA node for weft's memory. By default, the network device's.";
    udp_gro: bool = "off",
        "Let the kernel merge incoming datagrams. Small ones arrive faster; drops are undercounted.";
    share: Option<Percent> = "",
        "This tenant's share of each network device's time. By default, there is no sharing.";
    share_policy: SharePolicy = "elastic",
        "Whether the share is a ceiling (fixed), a floor (elastic) or no limit (best-effort).";
    tenant: Option<String> = "",
        "Processes with the same name have one share between them. By default, each has its own.";
    share_tables: Option<PathBuf> = "",
        "A folder for share tables that several users can write. By default, each user's own.";
}

impl Default for Settings {
    fn default() -> Self {
        Self::parse(|_| None).expect("the defaults parse")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::base::stats::Transport;

    fn with(name: &str, value: &str) -> Result<Settings, WrongValue> {
        Settings::parse(|row| (row.name == name).then(|| value.to_owned()))
    }

    #[test]
    fn values_are_taken_as_people_type_them() {
        for text in ["64k", "64KiB", " 64 kb ", "65536"] {
            assert_eq!(with("unexpected_budget", text).unwrap().unexpected_budget.0, 65536);
        }
        let transports = with("transports", " TCP, shm").unwrap().transports;
        assert!(transports.allows(Transport::Tcp) && transports.allows(Transport::Shm));
        assert!(!transports.allows(Transport::Verbs));
        assert!(with("stats", "On").unwrap().stats);
        assert_eq!(with("port_range", "5000 - 5010").unwrap().port_range, Some(5000..=5010));
        assert_eq!(with("port_range", "5000").unwrap().port_range, Some(5000..=5000));
        assert_eq!(with("tos", "0x68").unwrap().tos, Some(0x68));
        assert_eq!(with("timeout", "90").unwrap().timeout, Duration::from_secs(90));
        assert_eq!(with("timeout", "1.5 S").unwrap().timeout, Duration::from_millis(1500));
        assert!(matches!(with("iface", "10.0.0.0/8").unwrap().iface, Some(Interface::Network(_))));
    }

    #[test]
    fn a_wrong_value_names_the_variable_and_what_it_accepts() {
        assert_eq!(
            with("transports", "tcp,udp").unwrap_err().to_string(),
            "FI_WEFT_TRANSPORTS=\"tcp,udp\" is not valid; \
             it accepts a comma list of shm, verbs, nd and tcp"
        );
        for (name, text) in [("port_range", "9-1"), ("tos", "256"), ("iface", "10.0.0.0/33")] {
            assert!(with(name, text).is_err(), "{name}={text}");
        }
    }

    proptest! {
        #![proptest_config(crate::base::seeded(512))]

        #[test]
        fn any_text_parses_or_is_refused_in_one_line(
            row in 0..TABLE.len(),
            text in "(?s).{0,12}|[0-9. -]{0,24}[a-zA-Z]{0,3}",
        ) {
            if let Err(error) = with(TABLE[row].name, &text) {
                let line = error.to_string();
                prop_assert!(line.starts_with(&TABLE[row].variable()) && !line.contains('\n'));
            }
        }
    }
}
