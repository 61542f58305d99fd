//! A domain's RDMA device: opens it, hands its events to the links and the user, and lets it go.

use std::{collections::VecDeque, mem, net::SocketAddr};

use foldhash::HashMap;

use super::{Hub, Stage};
use crate::{
    base::{settings::Settings, stats::Transport},
    protocol::{PeerId, Sink},
    transport::{
        Endings,
        rdma::{ChannelId, Counters, Event, Native, Rdma, Token, device::SystemDevice},
    },
};

/// Stand for the device in the poller.
pub const CONTROL: PeerId = PeerId(u32::MAX);
pub const WAKE_UP: PeerId = PeerId(u32::MAX - 1);

/// Takes the text of an event of the device, or of a queue pair that has failed.
type Listener = Box<dyn Fn(&str) + Send>;

/// The domain's RDMA device, and what its links share.
#[derive(Default)]
pub struct Station {
    /// Opened for the first peer on another host.
    pub rdma: Option<Box<Rdma<Native>>>,
    /// Why the device is gone, and its last counts. Peers may still hold its keys, so no other
    /// takes its place.
    lost: Option<(String, Counters)>,
    /// By channel index.
    owners: Vec<PeerId>,
    pub(super) accepting: HashMap<Token, PeerId>,
    /// The links that have a connection and a plan, but are not up.
    pub unsettled: Vec<PeerId>,
    pub is_armed: bool,
    /// Only the first hears of an event.
    listeners: VecDeque<(usize, Listener)>,
    has_warned: bool,
}

impl Station {
    /// Why the device is gone, if it is.
    pub(super) fn loss(&self) -> Option<String> {
        self.lost.as_ref().map(|(why, _)| why.clone())
    }

    pub(super) fn report(&self, text: &str) {
        tracing::info!("{text}");
        self.listeners.front().inspect(|(_, listener)| listener(text));
    }

    pub(super) fn own(&mut self, channel: ChannelId, peer: PeerId) {
        self.owners.resize(self.owners.len().max(channel.index() + 1), peer);
        self.owners[channel.index()] = peer;
    }
}

impl Hub {
    /// Where peers reach this domain's RDMA port, which is opened if need be, or why they cannot.
    pub fn rdma_address(&mut self, settings: &Settings) -> Result<SocketAddr, String> {
        if !settings.transports.allows(Native::TRANSPORT) {
            return Err(format!("it leaves out {} too", Native::TRANSPORT.name()));
        }
        if let Some(why) = self.station.loss() {
            return Err(why);
        }
        let rdma = match &mut self.station.rdma {
            Some(rdma) => rdma,
            none => {
                let device = Native::open(settings)?;
                device
                    .watch(&self.poller, CONTROL.0.into(), WAKE_UP.0.into())
                    .map_err(|error| format!("cannot wait for the RDMA device: {error}"))?;
                none.insert(Box::new(Rdma::new(device)))
            }
        };
        Ok(rdma.device().address())
    }

    /// Says why TCP carries what RDMA should, the first time.
    pub fn explain_tcp(&mut self, why: &str) {
        if !mem::replace(&mut self.station.has_warned, true) {
            tracing::warn!("using TCP for some peers: {why}");
        }
    }

    /// The RDMA transport and its counts for the whole domain, if the device has been opened.
    pub fn rdma_counters(&self) -> Option<(Transport, Counters)> {
        let last = self.station.lost.as_ref().map(|(_, counters)| *counters);
        Some((Native::TRANSPORT, self.station.rdma.as_ref().map(|rdma| rdma.counters()).or(last)?))
    }

    /// Offers to hear of the device's events, ahead of earlier offers if it `is_preferred`.
    pub fn listen(&mut self, key: usize, is_preferred: bool, listener: Listener) {
        let listeners = &mut self.station.listeners;
        listeners.insert(if is_preferred { 0 } else { listeners.len() }, (key, listener));
    }

    /// Withdraws the offer that was made under `key`.
    pub fn stop_listening(&mut self, key: usize) {
        self.station.listeners.retain(|(other, _)| *other != key);
    }

    /// Answers the device, which the poller has reported under `key`.
    pub(in crate::transport::network) fn attend_device(
        &mut self,
        key: PeerId,
        sink: &mut impl Sink,
        endings: &mut Endings,
    ) -> bool {
        let Some(rdma) = &mut self.station.rdma else { return false };
        if key == CONTROL {
            rdma.handle_control();
        } else {
            rdma.device().clear_wake_up();
            self.station.is_armed = false;
        }
        self.poll_device(sink, endings)
    }

    /// Delivers what has come over RDMA. Returns whether anything happened.
    #[inline]
    pub(in crate::transport::network) fn poll_device(
        &mut self,
        sink: &mut impl Sink,
        endings: &mut Endings,
    ) -> bool {
        let Some(rdma) = &mut self.station.rdma else { return false };
        rdma.poll();
        let has_work = rdma.has_work();
        if has_work {
            self.take_events(sink, endings);
        }
        has_work
    }

    pub(super) fn take_events(&mut self, sink: &mut impl Sink, endings: &mut Endings) {
        while let Some(rdma) = &mut self.station.rdma
            && let Some(event) = rdma.next_event()
        {
            let owners = &self.station.owners;
            match event {
                Event::Received(channel, message) => {
                    self.receive(owners[channel.index()], channel, message, sink, endings);
                }
                Event::Writable(channel) => {
                    self.links[owners[channel.index()]].write(Some(rdma));
                }
                Event::Pulled(channel, id, succeeded) => {
                    let peer = owners[channel.index()];
                    self.upgrade(peer).transfers.forget_pull(id);
                    sink.pulled(peer, id, succeeded);
                }
                Event::Request(request, token) => self.accept(request, &token),
                Event::Established(channel) => {
                    self.move_up(owners[channel.index()], channel, sink, endings);
                }
                Event::Failed(channel, why) => self.note_failure(owners[channel.index()], why),
                Event::Device(text) => self.station.report(&text),
                Event::Lost(text) => self.lose_device(text),
            }
        }
    }

    /// Lets go of the device.
    fn lose_device(&mut self, why: String) {
        let rdma = self.station.rdma.take().expect("it gave the event");
        rdma.device().unwatch(&self.poller);
        self.station.lost = Some((why.clone(), rdma.counters()));
        drop(rdma);
        for upgrade in self.links.iter_mut().filter_map(|(_, link)| link.upgrade.as_mut()) {
            upgrade.transfers.forget_exposures();
        }
        // Channels that were started after the news came have had no failure of their own.
        for peer in self.station.unsettled.clone() {
            if matches!(self.upgrade(peer).stage, Stage::Connecting(_)) {
                self.note_failure(peer, why.clone());
            }
        }
        self.station.report(&why);
    }
}
