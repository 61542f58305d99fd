//! How each kind of setting is read.

use std::{net::IpAddr, ops::RangeInclusive, path::PathBuf, time::Duration};

use ipnet::IpNet;

use crate::base::stats::Transport;

/// A type that a setting can have.
pub trait Value: Sized {
    /// Completes "it accepts ...".
    const ACCEPTS: &'static str;

    /// Reads trimmed text.
    fn parse(text: &str) -> Option<Self>;
}

impl<T: Value> Value for Option<T> {
    const ACCEPTS: &'static str = T::ACCEPTS;

    fn parse(text: &str) -> Option<Self> {
        if text.is_empty() { Some(None) } else { T::parse(text).map(Some) }
    }
}

impl Value for bool {
    const ACCEPTS: &'static str = "on or off (also 1, 0, yes, no, true, false)";

    fn parse(text: &str) -> Option<Self> {
        match text.to_lowercase().as_str() {
            "1" | "on" | "yes" | "y" | "true" => Some(true),
            "0" | "off" | "no" | "n" | "false" => Some(false),
            _ => None,
        }
    }
}

impl Value for String {
    const ACCEPTS: &'static str = "a name";

    fn parse(text: &str) -> Option<Self> {
        Some(text.to_owned())
    }
}

impl Value for u8 {
    const ACCEPTS: &'static str = "a number from 0 to 255";

    fn parse(text: &str) -> Option<Self> {
        match text.to_lowercase().strip_prefix("0x") {
            Some(hex) => Self::from_str_radix(hex, 16).ok(),
            None => text.parse().ok(),
        }
    }
}

impl Value for u32 {
    const ACCEPTS: &'static str = "a whole number from 0 up";

    fn parse(text: &str) -> Option<Self> {
        text.parse().ok()
    }
}

impl Value for PathBuf {
    const ACCEPTS: &'static str = "a path";

    fn parse(text: &str) -> Option<Self> {
        Some(text.into())
    }
}

/// A part of a whole.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Percent(pub f64);

impl Value for Percent {
    const ACCEPTS: &'static str = "a percentage from 1 to 100, such as 25 or 12.5%";

    fn parse(text: &str) -> Option<Self> {
        let percent = text.strip_suffix('%').unwrap_or(text).trim_end().parse().ok()?;
        (1.0..=100.0).contains(&percent).then_some(Self(percent))
    }
}

/// What a share means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SharePolicy {
    /// Never more than the share.
    Fixed,
    /// At least the share.
    Elastic,
    /// No limit.
    BestEffort,
}

impl Value for SharePolicy {
    const ACCEPTS: &'static str = "fixed, elastic or best-effort";

    fn parse(text: &str) -> Option<Self> {
        match text.to_lowercase().replace(['-', '_', ' '], "").as_str() {
            "fixed" => Some(Self::Fixed),
            "elastic" => Some(Self::Elastic),
            "besteffort" => Some(Self::BestEffort),
            _ => None,
        }
    }
}

impl Value for Duration {
    const ACCEPTS: &'static str = "a time up to 24h, such as 500ms, 30s or 2min";

    fn parse(text: &str) -> Option<Self> {
        let time = match text.parse() {
            Ok(seconds) => Self::try_from_secs_f64(seconds).ok()?,
            Err(_) => humantime::parse_duration(&text.to_lowercase()).ok()?,
        };
        (time <= Self::from_hours(24)).then_some(time)
    }
}

impl Value for RangeInclusive<u16> {
    const ACCEPTS: &'static str = "a port, or a range such as 50000-50100";

    fn parse(text: &str) -> Option<Self> {
        let (low, high) = text.split_once(['-', ':']).unwrap_or((text, text));
        let (low, high) = (low.trim().parse().ok()?, high.trim().parse().ok()?);
        (0 < low && low <= high).then_some(low..=high)
    }
}

/// A number of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub usize);

impl Value for Size {
    const ACCEPTS: &'static str = "a size such as 4096, 64k or 1.5GiB (units are powers of 1024)";

    fn parse(text: &str) -> Option<Self> {
        let bytes = parse_size::Config::new().with_binary().parse_size(text).ok()?;
        bytes.try_into().ok().map(Self)
    }
}

/// The transports that may carry data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TransportSet(u8);

impl TransportSet {
    /// Whether `transport` may carry data.
    pub fn allows(self, transport: Transport) -> bool {
        self.0 & 1 << transport as u8 != 0
    }

    /// Whether any transport that leaves the host may.
    pub fn allows_network(self) -> bool {
        self.0 != 1 << Transport::Shm as u8
    }
}

impl Value for TransportSet {
    const ACCEPTS: &'static str = "a comma list of shm, verbs, nd and tcp";

    fn parse(text: &str) -> Option<Self> {
        let mut bits = 0;
        for word in text.split([',', ' ']).filter(|word| !word.is_empty()) {
            let choices = [Transport::Shm, Transport::Verbs, Transport::Nd, Transport::Tcp];
            bits |= 1 << choices.into_iter().find(|t| t.name().eq_ignore_ascii_case(word))? as u8;
        }
        (bits != 0).then_some(Self(bits))
    }
}

/// A choice of network interface.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Interface {
    /// The interface with this name.
    Named(String),
    /// Whichever has an address in this network.
    Network(IpNet),
}

impl Interface {
    /// Whether the choice covers `address` on the interface called `name`.
    pub fn covers(&self, name: &str, address: IpAddr) -> bool {
        match self {
            Self::Named(wanted) => wanted.eq_ignore_ascii_case(name),
            Self::Network(network) => network.contains(&address),
        }
    }
}

impl Value for Interface {
    const ACCEPTS: &'static str = "an interface name, an address or a network such as 10.1.0.0/16";

    fn parse(text: &str) -> Option<Self> {
        if text.contains('/') {
            return text.parse().ok().map(Self::Network);
        }
        Some(match text.parse::<IpAddr>() {
            Ok(address) => Self::Network(address.into()),
            Err(_) => Self::Named(text.to_owned()),
        })
    }
}
