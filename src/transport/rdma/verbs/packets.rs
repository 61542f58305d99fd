//! A raw-packet queue pair, to which the device steers one UDP flow.

use std::{
    collections::VecDeque,
    io,
    mem::{MaybeUninit, offset_of},
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    ptr::null_mut,
    sync::Arc,
};

use super::{
    Port, Region,
    adapter::Adapter,
    cm::{Events, Id},
    port::read_number,
    queues,
    sys::{self, Object, Owned, check, library},
};
use crate::{
    base::settings::{Interface, Settings},
    memory::{placement::Placement, registration::Role},
    os::{interfaces, pinning, poll::Poller},
    transport::rdma::{
        device::Region as _,
        packets::{ETHERNET_OVERHEAD, Filled, Flow, PacketDevice, Refusal, Slots, Steered},
    },
};

const POLL_BATCH: usize = 32;
const CACHE_LINE: usize = 64;

/// Fields are declared in the order that they must be freed in.
struct PacketQueue {
    _steering: Owned<sys::ibv_flow>,
    queue: Queue,
    region: Region,
    slots: Slots,
    /// The counter of frames that found no buffer, and its value at the start.
    missed: (PathBuf, u64),
}

struct Queue {
    pair: Owned<sys::ibv_qp>,
    completions: Owned<sys::ibv_cq>,
    wakeups: Owned<sys::ibv_comp_channel>,
    adapter: Arc<Adapter>,
}

/// Steers the frames for `address` into about `depth` slots.
pub fn open(
    address: SocketAddr,
    depth: usize,
    placement: Placement,
    settings: &Settings,
) -> Result<Steered, Refusal> {
    let iface = Some(Interface::Network(address.ip().into()));
    let port = Port::choose(&Settings { iface, ..settings.clone() })
        .map_err(|_| Refusal::NoDevice(format!("no RDMA port has {}", address.ip())))?;
    PacketQueue::open_port(&port, address, depth, placement)
        .map_err(|error| Refusal::Device(port.to_string(), error))
}

impl PacketQueue {
    fn open_port(
        port: &Port,
        address: SocketAddr,
        depth: usize,
        placement: Placement,
    ) -> io::Result<Steered> {
        let events = Events::new()?;
        let id = Id::bound(&events, SocketAddr::new(port.address, 0), None)?;
        let adapter = Adapter::open(id.device().ok_or(io::ErrorKind::AddrNotAvailable)?.0)?;
        let limits = &adapter.attributes;
        let count = depth.min(limits.max_qp_wr.min(limits.max_cqe) as usize) as u32;
        let queue = Queue::new(Arc::new(adapter), port.number, count)?;

        let (mac, mtu) = link_at(address.ip()).ok_or(io::ErrorKind::AddrNotAvailable)?;
        let len = (mtu + ETHERNET_OVERHEAD).next_multiple_of(CACHE_LINE);
        let pages = placement.allocate(count as usize * len)?;
        let start = pages.as_ptr() as usize;
        let slots = Slots { pages, len, count };
        let region = queue.adapter.register(start..start + slots.pages.len(), Role::Private);
        let region = region.map_err(|error| pinning::explain(error, slots.pages.len()))?;

        let flow = Flow { mac, address };
        let counter = port.sysfs.join(format!("ports/{}/hw_counters/out_of_buffer", port.number));
        let missed = (counter.clone(), read_number(&counter).unwrap_or(0));
        // The rule comes last, so that the first frames find slots.
        // SAFETY: both arms below have the queue dropped before the slots and their region.
        let posted = unsafe { queue.post(&slots, &region, &Vec::from_iter(0..count)) };
        let steering = posted.and_then(|()| queue.steer(flow, port.number));
        match steering {
            Ok(_steering) => Ok((Box::new(Self { _steering, queue, region, slots, missed }), flow)),
            Err(error) => {
                drop(queue);
                Err(io::Error::other(format!("it cannot steer a flow: {error}")))
            }
        }
    }
}

/// The Ethernet address and the MTU of the interface that has `ip`.
fn link_at(ip: IpAddr) -> Option<([u8; 6], usize)> {
    let address = interfaces::Address { interface: interfaces::name_of(ip)?, ip };
    let text = address.attribute("address")?;
    let bytes = text.split(':').map(|byte| u8::from_str_radix(byte, 16).ok());
    let mac = bytes.collect::<Option<Vec<_>>>()?.try_into().ok()?;
    Some((mac, address.attribute("mtu")?.parse().ok()?))
}

impl Queue {
    fn new(adapter: Arc<Adapter>, port: u8, depth: u32) -> io::Result<Self> {
        let (context, domain) = (adapter.context.raw(), adapter.domain.raw());
        // SAFETY: the objects are live, and each is declared before those that it is made from.
        let queue = unsafe {
            let wakeups = adapter.wakeups()?;
            let completions =
                library().ibv_create_cq(context, depth as i32, null_mut(), wakeups.raw(), 0);
            let completions = Owned::new(completions)?;
            let mut attributes = sys::ibv_qp_init_attr {
                send_cq: completions.raw(),
                recv_cq: completions.raw(),
                cap: sys::ibv_qp_cap { max_recv_wr: depth, max_recv_sge: 1, ..Default::default() },
                qp_type: sys::IBV_QPT_RAW_PACKET,
                ..Default::default()
            };
            let pair = Owned::new(library().ibv_create_qp(domain, &raw mut attributes));
            let pair = pair.map_err(|error| match error.raw_os_error() {
                Some(libc::EPERM) => io::Error::other("a raw-packet queue pair needs CAP_NET_RAW"),
                _ => io::Error::other(format!("it has no raw-packet queue pairs: {error}")),
            })?;
            Self { pair, completions, wakeups, adapter }
        };
        let steps = [(sys::IBV_QPS_INIT, sys::IBV_QP_PORT), (sys::IBV_QPS_RTR, 0)];
        for (qp_state, more) in steps {
            let mut change = sys::ibv_qp_attr { qp_state, port_num: port, ..Default::default() };
            let mask = (sys::IBV_QP_STATE | more) as i32;
            // SAFETY: the queue pair is live.
            check(unsafe { library().ibv_modify_qp(queue.pair.raw(), &raw mut change, mask) })?;
        }
        Ok(queue)
    }

    /// # Safety
    /// `slots` and `region` outlive the queue.
    unsafe fn post(&self, slots: &Slots, region: &Region, numbers: &[u32]) -> io::Result<()> {
        numbers.chunks(POLL_BATCH).try_for_each(|numbers| {
            let mut entries = [sys::ibv_sge::default(); POLL_BATCH];
            let mut requests = [sys::ibv_recv_wr::default(); POLL_BATCH];
            let mut next = null_mut();
            for ((&slot, entry), request) in
                numbers.iter().zip(&mut entries).zip(&mut requests).rev()
            {
                let (span, lkey) = (slots.span(slot), region.local_key());
                *entry = sys::ibv_sge { addr: span.start as u64, length: span.len as u32, lkey };
                *request =
                    sys::ibv_recv_wr { wr_id: slot.into(), next, sg_list: entry, num_sge: 1 };
                next = request;
            }
            // SAFETY: the queue pair is live, the requests outlive the call, and the caller vouches
            // for the slots. This is the header's inline `ibv_post_recv`.
            check(unsafe {
                let post = (*self.pair.context).ops.post_recv.expect("the device has queue pairs");
                post(self.pair.raw(), next, &mut null_mut())
            })
        })
    }

    fn steer(&self, flow: Flow, port: u8) -> io::Result<Owned<sys::ibv_flow>> {
        match flow.address.ip() {
            IpAddr::V4(address) => {
                let mut ip = sys::ibv_flow_spec_ipv4::default();
                (ip.type_, ip.size) = (sys::IBV_FLOW_SPEC_IPV4, size_of_val(&ip) as u16);
                (ip.val.dst_ip, ip.mask.dst_ip) = (address.to_bits().to_be(), !0);
                self.create_flow(Rule::new(flow, port, ip))
            }
            IpAddr::V6(address) => {
                let mut ip = sys::ibv_flow_spec_ipv6::default();
                (ip.type_, ip.size) = (sys::IBV_FLOW_SPEC_IPV6, size_of_val(&ip) as u16);
                (ip.val.dst_ip, ip.mask.dst_ip) = (address.octets(), [!0; 16]);
                self.create_flow(Rule::new(flow, port, ip))
            }
        }
    }

    fn create_flow<Ip>(&self, mut rule: Rule<Ip>) -> io::Result<Owned<sys::ibv_flow>> {
        // SAFETY: the queue pair is live, the rule is as long as its header says, and the flow is
        // declared before its queue pair. This is the header's inline `ibv_create_flow`.
        unsafe {
            let create = extended(self.pair.context).and_then(|calls| (*calls).ibv_create_flow);
            let create = create.ok_or(io::ErrorKind::Unsupported)?;
            Owned::new(create(self.pair.raw(), (&raw mut rule).cast()))
        }
    }
}

/// A steering rule, with a filter for each layer.
#[derive(Default)]
#[repr(C)]
struct Rule<Ip> {
    header: sys::ibv_flow_attr,
    ethernet: sys::ibv_flow_spec_eth,
    ip: Ip,
    udp: sys::ibv_flow_spec_tcp_udp,
}

impl<Ip: Default> Rule<Ip> {
    fn new(flow: Flow, port: u8, ip: Ip) -> Self {
        let mut rule = Self { ip, ..Self::default() };
        let Self { header, ethernet, udp, .. } = &mut rule;
        (header.type_, header.size) = (sys::IBV_FLOW_ATTR_NORMAL, size_of::<Self>() as u16);
        (header.num_of_specs, header.port) = (3, port);
        (ethernet.type_, ethernet.size) = (sys::IBV_FLOW_SPEC_ETH, size_of_val(ethernet) as u16);
        (ethernet.val.dst_mac, ethernet.mask.dst_mac) = (flow.mac, [!0; 6]);
        (udp.type_, udp.size) = (sys::IBV_FLOW_SPEC_UDP, size_of_val(udp) as u16);
        (udp.val.dst_port, udp.mask.dst_port) = (flow.address.port().to_be(), !0);
        rule
    }
}

/// The calls that lie ahead of `context` in memory, if they reach as far as those for flows.
///
/// # Safety
/// `context` is live.
unsafe fn extended(context: *mut sys::ibv_context) -> Option<*const sys::verbs_context> {
    let calls: *const sys::verbs_context =
        context.wrapping_byte_sub(offset_of!(sys::verbs_context, context)).cast();
    let first = offset_of!(sys::verbs_context, ibv_destroy_flow);
    // SAFETY: a context with this mark has at least its size ahead of it.
    let is_extended = unsafe {
        (*context).abi_compat as usize == usize::MAX
            && (*calls).sz >= size_of::<sys::verbs_context>() - first
    };
    is_extended.then_some(calls)
}

impl Object for sys::ibv_flow {
    unsafe fn free(flow: *mut Self) {
        // SAFETY: the caller vouches for the flow, and so for its context. This is the header's
        // inline `ibv_destroy_flow`.
        unsafe {
            let destroy = extended((*flow).context).and_then(|calls| (*calls).ibv_destroy_flow);
            destroy.map(|destroy| destroy(flow));
        }
    }
}

impl PacketDevice for PacketQueue {
    fn slots(&self) -> &Slots {
        &self.slots
    }

    fn poll(&mut self, filled: &mut VecDeque<Filled>) {
        let mut batch = [MaybeUninit::<sys::ibv_wc>::uninit(); POLL_BATCH];
        for entry in queues::poll(&self.queue.completions, &mut batch) {
            let entry = entry.as_ptr();
            // SAFETY: the device filled the id and the status, and on success the rest.
            filled.push_back(unsafe {
                let error = queues::failure((*entry).status);
                Filled {
                    slot: (*entry).wr_id as u32,
                    len: error.map_or_else(|| Ok((*entry).byte_len as usize), Err),
                    is_summed: error.is_none() && (*entry).wc_flags & sys::IBV_WC_IP_CSUM_OK != 0,
                }
            });
        }
    }

    fn post(&mut self, slots: &[u32]) -> io::Result<()> {
        // SAFETY: the queue is declared before the slots and their region.
        unsafe { self.queue.post(&self.slots, &self.region, slots) }
    }

    fn arm(&mut self) {
        queues::arm(&self.queue.completions);
    }

    fn watch(&self, poller: &Poller, key: Option<u64>) -> io::Result<()> {
        let wakeups = &self.queue.wakeups;
        key.map_or_else(|| Ok(poller.remove(wakeups)), |key| poller.add(wakeups, key))
    }

    fn missed(&self) -> u64 {
        let (counter, start) = &self.missed;
        read_number(counter).map_or(0, |count: u64| count.saturating_sub(*start))
    }
}
