//! Cases about growth: deep queues, idle peers, unused addresses and many ranks.

use std::{fs, thread};

use anyhow::{Context, Result};
use weft_fi::base::sys;

use super::{
    case::Case,
    control::{Control, Sample},
    link::{Link, SIGNAL, SIGNAL_IN},
};
use crate::client::{Address, Endpoint, Envelope, Offer, Span, Window};

/// Tags of the receives and the messages that never match.
const FIRST_POSTED_TAG: u64 = 1 << 24;
const FIRST_UNEXPECTED_TAG: u64 = 2 << 24;
const ANY_GREETING: Envelope = Envelope { peer: sys::FI_ADDR_UNSPEC, tag: Some(1) };

/// Sets up what `case` wants around `link`, and gives the resident bytes that each idle peer or
/// unused address added, if it has only one of the two.
pub fn surround(
    link: &mut Link,
    offer: &Offer,
    case: &Case,
    control: &mut Control,
) -> Result<Option<f64>> {
    link.meet(|_| Ok(()))?;
    for index in 0..case.posted {
        let from = Envelope { tag: Some(FIRST_POSTED_TAG + index as u64), ..link.from };
        link.expect_signal(link.spare_slot + index, from)?;
    }
    for index in 0..case.unexpected as u64 {
        link.signal(Envelope { tag: Some(FIRST_UNEXPECTED_TAG + index), ..link.to })?;
    }
    let count = case.idle + case.addresses;
    if count == 0 {
        return Ok(None);
    }

    let idle_names = control.share(Vec::<Vec<u8>>::new(), Some(&mut link.endpoint))?;
    let own_name = link.endpoint.name()?;
    let before = resident_bytes()?;
    let idle_names = idle_names.get(2).into_iter().flatten();
    let idle: Vec<_> = idle_names.map(|name| link.endpoint.insert(name)).collect::<Result<_>>()?;
    control.share((), Some(&mut link.endpoint))?;
    for peer in idle {
        greet(&mut link.endpoint, peer, true)?;
    }
    for index in 0..case.addresses as u32 {
        let name = unused_name(offer.address_format(), &own_name, &link.peer_name, index);
        link.endpoint.insert(&name).with_context(|| format!("after {index} addresses"))?;
    }
    control.share((), Some(&mut link.endpoint))?;
    let each = (resident_bytes()? - before) / count as f64;
    Ok((case.idle == 0 || case.addresses == 0).then_some(each))
}

/// The third rank's side of [`Link::open`] and [`surround`]: opens `count` endpoints, each of
/// which exchanges a message with both other ranks.
pub fn hold_idle_peers(
    offer: &Offer,
    count: usize,
    control: &mut Control,
) -> Result<Vec<Endpoint>> {
    let busy_names = control.share(Vec::<u8>::new(), None)?;
    control.share(Window::default(), None)?;
    let mut peers: Vec<_> = (0..count)
        .map(|_| offer.open(SIGNAL_IN.offset + SIGNAL_IN.len, 2))
        .collect::<Result<_>>()?;
    control.share(peers.iter().map(Endpoint::name).collect::<Result<Vec<_>>>()?, None)?;
    control.share((), None)?;
    for endpoint in &mut peers {
        let busy = [endpoint.insert(&busy_names[0])?, endpoint.insert(&busy_names[1])?];
        busy.into_iter().try_for_each(|peer| greet(endpoint, peer, false))?;
    }
    control.share((), None)?;
    Ok(peers)
}

/// Exchanges a message with `peer`, which may share this core. One of the two `answers`.
fn greet(endpoint: &mut Endpoint, peer: Address, answers: bool) -> Result<()> {
    let (from, to) = (ANY_GREETING, Envelope { peer, ..ANY_GREETING });
    yielding(endpoint, |endpoint| endpoint.try_receive(0, SIGNAL_IN, from))?;
    yielding(endpoint, |endpoint| Ok(!answers || !endpoint.is_pending(0)))?;
    yielding(endpoint, |endpoint| endpoint.try_send(1, SIGNAL, to))?;
    yielding(endpoint, |endpoint| Ok(!endpoint.is_pending(0) && !endpoint.is_pending(1)))
}

/// Opens an endpoint, exchanges a checked message with every other rank, and closes it. The
/// coordinator keeps the time.
pub fn all_to_all(
    offer: &Offer,
    rank: usize,
    ranks: usize,
    size: usize,
    control: &mut Control,
) -> Result<Sample> {
    let mut endpoint = offer.open(2 * ranks * size, 2 * ranks)?;
    let names = control.share(endpoint.name()?, None)?;
    let peers: Vec<_> = names.iter().map(|name| endpoint.insert(name)).collect::<Result<_>>()?;
    control.share((), None)?;

    let others = (1..ranks).map(|step| (rank + step) % ranks);
    let span = |slot| Span { offset: slot * size, len: size };
    let seed = |from, to| (from * ranks + to) as u64;
    for other in others.clone() {
        let from = Envelope { peer: sys::FI_ADDR_UNSPEC, tag: Some(other as u64) };
        yielding(&mut endpoint, |endpoint| endpoint.try_receive(other, span(other), from))?;
    }
    for other in others.clone() {
        let (slot, to) = (ranks + other, Envelope { peer: peers[other], tag: Some(rank as u64) });
        endpoint.memory().fill(span(slot), seed(rank, other));
        yielding(&mut endpoint, |endpoint| endpoint.try_send(slot, span(slot), to))?;
    }
    yielding(&mut endpoint, |endpoint| Ok(!(0..2 * ranks).any(|slot| endpoint.is_pending(slot))))?;
    for other in others {
        endpoint.check_length(other, size)?;
        endpoint.memory().check(span(other), seed(other, rank))?;
    }
    control.share((), Some(&mut endpoint))?;
    Ok(Sample::default())
}

/// Polls until `done`, giving way when idle as an MPI with more ranks than cores does.
fn yielding(endpoint: &mut Endpoint, done: impl Fn(&mut Endpoint) -> Result<bool>) -> Result<()> {
    while !done(endpoint)? {
        if !endpoint.poll()? {
            thread::yield_now();
        }
    }
    Ok(())
}

/// A well-formed name that no endpoint has, different for each `index`. Nothing is sent to it.
fn unused_name(format: u32, own: &[u8], other: &[u8], index: u32) -> Vec<u8> {
    let mut name = own.to_vec();
    match format {
        sys::FI_ADDR_STR => {
            name.retain(|&byte| byte != 0);
            name.extend(format!("-{index}\0").bytes());
        }
        sys::FI_SOCKADDR_IN => name[4..8].copy_from_slice(&(0x7f01_0000 + index).to_be_bytes()),
        // Of an opaque name, the bytes that tell two real endpoints apart may hold anything.
        _ => {
            let mut noise = blake3::Hasher::new().update(&index.to_le_bytes()).finalize_xof();
            let mut random = vec![0; name.len()];
            noise.fill(&mut random);
            for ((byte, other), random) in name.iter_mut().zip(other).zip(random) {
                *byte = if byte == other { *byte } else { random };
            }
        }
    }
    name
}

/// `smaps_rollup` walks the page tables; the counters in `status` are approximate.
fn resident_bytes() -> Result<f64> {
    let totals = fs::read_to_string("/proc/self/smaps_rollup")?;
    let mut words = totals.split_whitespace().skip_while(|&word| word != "Rss:");
    Ok(words.nth(1).context("smaps_rollup has no Rss")?.parse::<f64>()? * 1024.0)
}
