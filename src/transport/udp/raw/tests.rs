//! The raw path, against a device that replays frames.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use parking_lot::Mutex;
use proptest::prelude::*;

use super::*;
use crate::{
    memory::{buffer::Buffer, placement::Placement},
    os::poll::Poller,
    transport::{
        rdma::packets::Slots,
        udp::tests::{Host, pattern, plain_socket},
    },
};

const MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
const SLOTS: u32 = 4;
const SLOT: usize = 9216;

/// What the test and its device both see.
#[derive(Default)]
struct Wire {
    frames: VecDeque<Result<Vec<u8>, &'static str>>,
    posted: VecDeque<u32>,
    missed: u64,
}

/// At each poll, the frames on the wire fill the posted slots, and the rest are missed.
struct Replay {
    wire: Arc<Mutex<Wire>>,
    slots: Slots,
}

impl PacketDevice for Replay {
    fn slots(&self) -> &Slots {
        &self.slots
    }

    fn poll(&mut self, filled: &mut VecDeque<Filled>) {
        let wire = &mut *self.wire.lock();
        for frame in wire.frames.drain(..) {
            let Some(slot) = wire.posted.pop_front() else {
                wire.missed += 1;
                continue;
            };
            // SAFETY: the slot is mapped, and posted.
            let into = unsafe { Buffer::lent(self.slots.span(slot).start, SLOT) };
            let len = frame.inspect(|frame| into.write(0, frame)).map(|frame| frame.len());
            filled.push_back(Filled { slot, len, is_summed: false });
        }
    }

    fn post(&mut self, slots: &[u32]) -> io::Result<()> {
        self.wire.lock().posted.extend(slots);
        Ok(())
    }

    fn arm(&mut self) {}

    fn watch(&self, _: &Poller, _: Option<u64>) -> io::Result<()> {
        Ok(())
    }

    fn missed(&self) -> u64 {
        self.wire.lock().missed
    }
}

fn addresses(v6: bool) -> (SocketAddr, Flow) {
    let texts =
        [["192.0.2.7:4000", "192.0.2.1:5000"], ["[2001:db8::7]:4000", "[2001:db8::1]:5000"]];
    let [from, address] = texts[usize::from(v6)].map(|text| text.parse().unwrap());
    (from, Flow { mac: MAC, address })
}

fn replaying_host() -> (Host, Arc<Mutex<Wire>>) {
    let wire = Arc::new(Mutex::new(Wire { posted: (0..SLOTS).collect(), ..Wire::default() }));
    let pages = Placement::Local.allocate(SLOTS as usize * SLOT).unwrap();
    let slots = Slots { pages, len: SLOT, count: SLOTS };
    let device = Replay { wire: wire.clone(), slots };
    let mut host = Host::new(false);
    host.udp.raw = Some(RawPath::new(Box::new(device), addresses(false).1));
    (host, wire)
}

/// RFC 1071, word by word.
fn checksum(parts: &[&[u8]]) -> [u8; 2] {
    let word = |pair: &[u8]| u32::from(pair[0]) << 8 | u32::from(*pair.get(1).unwrap_or(&0));
    let add = |sum: u32, word: u32| (sum + word) % 0x10000 + (sum + word) / 0x10000;
    match !(parts.concat().chunks(2).map(word).fold(0, add) as u16) {
        0 => [0xff; 2],
        sum => sum.to_be_bytes(),
    }
}

fn frame(from: SocketAddr, to: SocketAddr, payload: &[u8]) -> Vec<u8> {
    let octets = |address: SocketAddr| match address.ip() {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    let (ends, len) = ([octets(from), octets(to)].concat(), 8 + payload.len() as u16);
    let start = [from.port(), to.port(), len].map(u16::to_be_bytes).concat();
    let sum = checksum(&[&ends, &[0, 17], &len.to_be_bytes(), &start, payload]);
    let ip = if to.is_ipv4() {
        let start = [0x4500, 20 + len, 0, 0x4000, 0x4011].map(u16::to_be_bytes).concat();
        [&[0x08, 0x00], &start[..], &checksum(&[&start, &ends])].concat()
    } else {
        [0x86dd, 0x6000, 0, len, 0x1140].map(u16::to_be_bytes).concat()
    };
    [&MAC[..], &[2, 0, 0, 0, 0, 7], &ip, &ends, &start, &sum, payload].concat()
}

fn good_frame(payload: &[u8]) -> Result<Vec<u8>, &'static str> {
    let (from, flow) = addresses(false);
    Ok(frame(from, flow.address, payload))
}

proptest! {
    #![proptest_config(crate::base::seeded(1024))]

    #[test]
    fn a_sound_frame_gives_its_sender_and_payload(
        payload in prop::collection::vec(any::<u8>(), 0..70),
        (v6, tagged, padding) in (any::<bool>(), any::<bool>(), 0..20usize),
    ) {
        let (from, flow) = addresses(v6);
        let mut bytes = frame(from, flow.address, &payload);
        if tagged {
            bytes.splice(12..12, [0x81, 0x00, 0, 5]);
        }
        bytes.resize(bytes.len() + padding, 0xaa);
        prop_assert_eq!(flow.strip(&bytes, false), Some((from, &payload[..])));
    }

    #[test]
    fn a_damaged_frame_never_gives_other_bytes(
        payload in prop::collection::vec(any::<u8>(), 0..30),
        (v6, place, change) in (any::<bool>(), any::<prop::sample::Index>(), 1..=255u8),
    ) {
        let (from, flow) = addresses(v6);
        let mut bytes = frame(from, flow.address, &payload);
        let place = place.index(bytes.len());
        prop_assert_eq!(flow.strip(&bytes[..place], true), None);
        bytes[place] ^= change;
        // Nothing covers the sender's MAC, nor IPv6's class, flow label and hop limit.
        let is_uncovered = matches!((place, v6), (6..12, _) | (14..18 | 21, true));
        if let Some(found) = flow.strip(&bytes, false) {
            prop_assert!(is_uncovered && found == (from, &payload[..]));
        }
        flow.strip(&bytes, true);
    }
}

#[test]
fn other_flows_and_fragments_are_refused() {
    let (from, flow) = addresses(false);
    for to in ["192.0.2.1:5001", "192.0.2.2:5000"] {
        assert_eq!(flow.strip(&frame(from, to.parse().unwrap(), b"data"), false), None);
    }
    let mut bytes = good_frame(b"data").unwrap();
    bytes[40..42].fill(0);
    assert!(flow.strip(&bytes, false).is_some(), "IPv4 needs no UDP checksum");
    bytes[20] = 0x20;
    assert_eq!(flow.strip(&bytes, true), None);
}

#[test]
fn bad_frames_cost_no_slot_and_no_receive() {
    let (mut host, wire) = replaying_host();
    for round in 0..100 {
        let frames = [Ok(pattern(round, 0)), good_frame(&pattern(8192 + round % 2, round))];
        wire.lock().frames.extend(frames);
        host.post(8192, None);
        host.receive(round + 1);
        assert_eq!(host.log.payloads[round], pattern(8192, round));
        assert_eq!(host.log.received[round].overflow, round % 2);
    }
    assert_eq!(wire.lock().posted.len(), SLOTS as usize);
    assert_eq!((host.udp.drops().malformed, host.udp.close().total()), (100, 100));
}

#[test]
fn frames_wait_for_receives_and_the_excess_is_counted() {
    let (mut host, wire) = replaying_host();
    wire.lock().frames.extend((0..10).map(|seed| good_frame(&pattern(50, seed))));
    assert!(!host.poll() && host.udp.may_sleep(&host.ring));
    host.post(150, Some(50));
    assert!(!host.udp.may_sleep(&host.ring));
    host.receive(3);
    assert_eq!(host.log.payloads, [0, 1, 2].map(|seed| pattern(50, seed)));
    let drops = host.udp.close();
    assert_eq!((drops.device, drops.unread), (6, 1));
}

#[test]
fn the_socket_works_beside_a_busy_device_and_after_a_failed_one() {
    let ((mut host, wire), peer) = (replaying_host(), plain_socket());
    peer.send_to(b"beside", host.udp.address()).unwrap();
    while !host.log.payloads.contains(&b"beside".to_vec()) {
        assert!(host.log.payloads.len() < 10_000, "the socket starves");
        wire.lock().frames.push_back(good_frame(b"raw"));
        (0..2).for_each(|_| host.post(10, None));
        host.poll();
    }
    wire.lock().frames.push_back(Err("fatal error"));
    peer.send_to(b"after", host.udp.address()).unwrap();
    host.post(10, None);
    host.receive(host.log.received.len() + 1);
    assert_eq!(host.log.payloads.last().unwrap(), b"after");
    assert!(host.udp.raw.is_none());
}
