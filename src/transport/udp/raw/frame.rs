//! Checks and strips the Ethernet, IP and UDP headers of a frame.

use std::net::{IpAddr, SocketAddr};

use zerocopy::{FromBytes, Immutable, KnownLayout, big_endian::U16};

use crate::transport::rdma::packets::Flow;

const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86dd;
const VLAN: u16 = 0x8100;
const UDP: u8 = 17;
/// "More fragments", and the fragment's offset.
const FRAGMENT_BITS: u16 = 0x3fff;

#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Ethernet {
    to: [u8; 6],
    from: [u8; 6],
    kind: U16,
}

#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Vlan {
    tag: U16,
    kind: U16,
}

#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Ipv4 {
    version_and_words: u8,
    class: u8,
    len: U16,
    id: U16,
    fragment: U16,
    hops: u8,
    protocol: u8,
    checksum: U16,
    from: [u8; 4],
    to: [u8; 4],
}

#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Ipv6 {
    version_and_flow: [u8; 4],
    payload_len: U16,
    protocol: u8,
    hops: u8,
    from: [u8; 16],
    to: [u8; 16],
}

#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Udp {
    from: U16,
    to: U16,
    len: U16,
    checksum: U16,
}

/// An IP packet's addresses and contents.
struct Packet<'a> {
    from: IpAddr,
    to: IpAddr,
    /// The addresses' part in the UDP checksum.
    address_sum: u64,
    payload: &'a [u8],
}

impl Flow {
    /// The sender and the payload, if `frame` is a whole, sound datagram of this flow.
    /// `is_summed` says that the device has verified the checksums.
    #[inline]
    pub fn strip<'a>(&self, frame: &'a [u8], is_summed: bool) -> Option<(SocketAddr, &'a [u8])> {
        let (ethernet, rest) = Ethernet::ref_from_prefix(frame).ok()?;
        let (kind, rest) = match ethernet.kind.get() {
            VLAN => Vlan::ref_from_prefix(rest).map(|(tag, rest)| (tag.kind.get(), rest)).ok()?,
            kind => (kind, rest),
        };
        let packet = match kind {
            IPV4 => ipv4(rest, is_summed)?,
            IPV6 => ipv6(rest)?,
            _ => return None,
        };
        let (udp, _) = Udp::ref_from_prefix(packet.payload).ok()?;
        let datagram = packet.payload.get(..udp.len.get().into())?;
        let payload = datagram.get(size_of::<Udp>()..)?;
        let is_ours = ethernet.to == self.mac
            && (packet.to, udp.to.get()) == (self.address.ip(), self.address.port());
        let is_sound = match udp.checksum.get() {
            // Only IPv4 lets a sender leave the checksum out.
            0 => kind == IPV4,
            _ if is_summed => true,
            _ => {
                let rest_of_header = sum(&[0, UDP]) + sum(&udp.len.to_bytes());
                balances(packet.address_sum + rest_of_header + sum(datagram))
            }
        };
        let mut from = SocketAddr::new(packet.from, udp.from.get());
        if let (SocketAddr::V6(from), SocketAddr::V6(own)) = (&mut from, self.address)
            && from.ip().is_unicast_link_local()
        {
            from.set_scope_id(own.scope_id());
        }
        (is_ours && is_sound).then_some((from, payload))
    }
}

#[inline]
fn ipv4(bytes: &[u8], is_summed: bool) -> Option<Packet<'_>> {
    let (ip, _) = Ipv4::ref_from_prefix(bytes).ok()?;
    let header_len = usize::from(ip.version_and_words & 0xf) * 4;
    // Ethernet pads short frames, so the packet's own length counts.
    let (header, payload) = bytes.get(..ip.len.get().into())?.split_at_checked(header_len)?;
    let is_sound = ip.version_and_words >> 4 == 4
        && header_len >= size_of::<Ipv4>()
        && ip.fragment.get() & FRAGMENT_BITS == 0
        && ip.protocol == UDP
        && (is_summed || balances(sum(header)));
    let address_sum = sum(&ip.from) + sum(&ip.to);
    is_sound.then(|| Packet { from: ip.from.into(), to: ip.to.into(), address_sum, payload })
}

#[inline]
fn ipv6(bytes: &[u8]) -> Option<Packet<'_>> {
    let (ip, rest) = Ipv6::ref_from_prefix(bytes).ok()?;
    let payload = rest.get(..ip.payload_len.get().into())?;
    let is_sound = ip.version_and_flow[0] >> 4 == 6 && ip.protocol == UDP;
    let address_sum = sum(&ip.from) + sum(&ip.to);
    is_sound.then(|| Packet { from: ip.from.into(), to: ip.to.into(), address_sum, payload })
}

/// The Internet checksum's sum, with its carries not yet folded in. Byte order does not matter
/// to [`balances`], so the words are read as they lie.
#[inline]
fn sum(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let mut last = [0; 4];
    last[..rest.len()].copy_from_slice(rest);
    words.iter().chain([&last]).map(|&word| u64::from(u32::from_ne_bytes(word))).sum()
}

/// Whether a sum that covers its checksum field folds to all ones.
fn balances(sum: u64) -> bool {
    sum.is_multiple_of(0xffff)
}
