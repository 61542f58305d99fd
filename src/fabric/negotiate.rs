//! `fi_getinfo`: what weft offers, cut to what the caller asks for.
//!
//! A hint that is not zero is a requirement. Every refusal says what was asked and what is offered.

use super::{info::Info, resolve};
use crate::{
    base::{
        settings::Settings,
        sys::{self, *},
    },
    os::named,
    protocol::{
        QUEUE_LIMIT,
        wire::{self, MAX_INJECT, MAX_MESSAGE, MAX_SEGMENTS},
    },
    session::MAX_CM_DATA,
    transport::udp::MAX_DATAGRAM,
};

/// The name of the provider, its fabric and its domain.
pub const NAME: &str = "weft";
/// The most pieces of a local buffer or a region, as in upstream's `tcp` and `shm`. Offered six,
/// `fi_ubertest` rounds their lengths so that they miss their sum, and then fails on the length.
pub const MAX_IOV: usize = 4;
/// The most transmit or receive contexts of a scalable endpoint.
pub const MAX_CONTEXTS: usize = 256;
/// Stands for the counts of things that only memory limits.
const PLENTY: usize = 1 << 24;
/// `ep_attr->protocol`, in the range for providers' own.
const PROTOCOL: u32 = 1 << 31 | 0x7766;

const ONE_SIDED: u64 = FI_RMA | FI_ATOMIC;
const KINDS: u64 = FI_MSG | FI_TAGGED | ONE_SIDED;
const MESSAGE_ROLES: u64 = FI_SEND | FI_RECV;
const ONE_SIDED_ROLES: u64 = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
const REACH: u64 = FI_LOCAL_COMM | FI_REMOTE_COMM;
const RELIABLE_CAPS: u64 = KINDS
    | MESSAGE_ROLES
    | ONE_SIDED_ROLES
    | REACH
    | FI_MULTI_RECV
    | FI_RMA_EVENT
    | FI_FENCE
    | FI_TRIGGER;
const DATAGRAM_CAPS: u64 =
    FI_MSG | MESSAGE_ROLES | REACH | FI_MULTI_RECV | FI_MULTICAST | FI_SOURCE | FI_SOURCE_ERR;
const SHARED_AV: u64 = if named::IS_AVAILABLE { FI_SHARED_AV } else { 0 };
/// These change how an endpoint behaves, so they are given only to those who name them.
const ON_REQUEST: u64 = FI_SOURCE_ERR | FI_NAMED_RX_CTX | FI_TRIGGER | FI_COLLECTIVE | SHARED_AV;

const TX_CAPS: u64 = KINDS
    | FI_SEND
    | FI_READ
    | FI_WRITE
    | FI_FENCE
    | FI_TRIGGER
    | FI_COLLECTIVE
    | FI_NAMED_RX_CTX
    | FI_MULTICAST;
const RX_CAPS: u64 = KINDS
    | FI_RECV
    | FI_REMOTE_READ
    | FI_REMOTE_WRITE
    | FI_DIRECTED_RECV
    | FI_MULTI_RECV
    | FI_SOURCE
    | FI_SOURCE_ERR
    | FI_TRIGGER
    | FI_COLLECTIVE
    | FI_RMA_EVENT;
const DOMAIN_CAPS: u64 = REACH | FI_SHARED_AV;

/// The flags that may be a transmit context's defaults.
pub const TX_OP_FLAGS: u64 = FI_COMPLETION
    | FI_TRIGGER
    | FI_INJECT
    | FI_INJECT_COMPLETE
    | FI_TRANSMIT_COMPLETE
    | FI_DELIVERY_COMPLETE
    | FI_MATCH_COMPLETE;
/// The flags that may be a receive context's defaults.
pub const RX_OP_FLAGS: u64 = FI_COMPLETION | FI_MULTI_RECV | FI_TRIGGER;

/// The orders that always hold.
pub const FREE_ORDERS: u64 = FI_ORDER_SAS
    | FI_ORDER_ATOMIC_RAR
    | FI_ORDER_ATOMIC_RAW
    | FI_ORDER_ATOMIC_WAR
    | FI_ORDER_ATOMIC_WAW;
/// The others cost a wait after each large read or write.
const ORDERS: u64 = FREE_ORDERS
    | (FI_ORDER_RAR
        | FI_ORDER_RAW
        | FI_ORDER_RAS
        | FI_ORDER_WAR
        | FI_ORDER_WAW
        | FI_ORDER_WAS
        | FI_ORDER_SAR
        | FI_ORDER_SAW)
    | (FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW);

/// What sets an endpoint type apart.
struct Model {
    endpoint_type: fi_ep_type,
    name: &'static str,
    caps: u64,
}

/// In the order in which they are listed.
const MODELS: &[Model] = &[
    Model {
        endpoint_type: FI_EP_RDM,
        name: "FI_EP_RDM",
        caps: RELIABLE_CAPS | FI_DIRECTED_RECV | FI_SOURCE | ON_REQUEST,
    },
    Model { endpoint_type: FI_EP_MSG, name: "FI_EP_MSG", caps: RELIABLE_CAPS },
    Model { endpoint_type: FI_EP_DGRAM, name: "FI_EP_DGRAM", caps: DATAGRAM_CAPS },
];

/// The arguments of `fi_getinfo`.
#[derive(Clone, Copy, Debug)]
pub struct Query<'a> {
    /// The API version.
    pub version: u32,
    /// A host.
    pub node: Option<&'a str>,
    /// A port.
    pub service: Option<&'a str>,
    /// Whether they name the source.
    pub flags: u64,
    /// All zeros if there are none.
    pub hints: &'a Info,
}

/// Every offer that fits the query, or why none does.
pub fn offers(query: &Query<'_>, settings: &Settings) -> Result<Vec<Info>, String> {
    let asked = query.hints.ep.type_;
    let addresses = resolve::addresses(query, settings, false)?;
    let models =
        MODELS.iter().filter(|model| asked == FI_EP_UNSPEC || asked == model.endpoint_type);
    let answers: Vec<_> = models
        .map(|model| match model.endpoint_type {
            FI_EP_DGRAM => model.offer_datagrams(query, settings),
            _ => model.offer(query, addresses),
        })
        .collect();
    match answers.first() {
        None => Err(format!(
            "ep_attr->type {asked} was asked for; weft has {:?}",
            MODELS.iter().map(|model| model.name).collect::<Vec<_>>()
        )),
        Some(Err(reason)) if answers.iter().all(Result::is_err) => Err(reason.clone()),
        Some(_) => Ok(answers.into_iter().flatten().collect()),
    }
}

/// Checks the description that an endpoint is opened with.
pub fn check(info: &Info) -> Result<(), String> {
    let model = MODELS.iter().find(|model| model.endpoint_type == info.ep.type_);
    let model = model.ok_or_else(|| format!("weft has no ep_attr->type {}", info.ep.type_))?;
    model.caps(info.caps | info.tx.caps | info.rx.caps).map(drop)
}

/// Gives `offered`, unless more was asked for.
fn at_most(field: &str, asked: usize, offered: usize) -> Result<usize, String> {
    if asked <= offered {
        Ok(offered)
    } else {
        Err(format!("{field} {asked} was asked for; weft offers {offered}"))
    }
}

/// Gives `asked`, if all its bits are offered.
fn within(field: &str, asked: u64, offered: u64) -> Result<u64, String> {
    if asked & !offered == 0 {
        Ok(asked)
    } else {
        Err(format!("{field} {asked:#x} was asked for; weft offers {offered:#x}"))
    }
}

/// Gives `asked`, or `default` for 0.
fn one_of(field: &str, asked: u32, highest: u32, default: u32) -> Result<u32, String> {
    at_most(field, asked as usize, highest as usize)
        .map(|_| if asked == 0 { default } else { asked })
}

fn named(field: &str, asked: Option<&String>) -> Result<Option<String>, String> {
    match asked {
        Some(name) if !name.trim().eq_ignore_ascii_case(NAME) => {
            Err(format!("{field} {name:?} was asked for; weft's is {NAME:?}"))
        }
        _ => Ok(Some(NAME.to_owned())),
    }
}

/// Checks and fills in one limit for each field named.
macro_rules! limits {
    ($offer:ident, $hints:ident, $attr:ident: $($field:ident = $limit:expr),+ $(,)?) => {$(
        $offer.$attr.$field = at_most(concat!(stringify!($attr), "_attr->", stringify!($field)), $hints.$attr.$field, $limit)?;
    )+};
}

impl Model {
    /// What was asked for, with the roles that it implies and the secondary capabilities.
    fn caps(&self, asked: u64) -> Result<u64, String> {
        if asked & !self.caps != 0 {
            let [missing, offered] = [asked & !self.caps, self.caps].map(sys::cap_names);
            return Err(format!("caps {missing} were asked for; {} offers {offered}", self.name));
        }
        let mut caps = asked | REACH;
        if asked & KINDS == 0 {
            caps |= self.caps
                & !(ON_REQUEST | MESSAGE_ROLES | ONE_SIDED_ROLES)
                & if asked == 0 { u64::MAX } else { KINDS };
        }
        for (kinds, roles) in [(FI_MSG | FI_TAGGED, MESSAGE_ROLES), (ONE_SIDED, ONE_SIDED_ROLES)] {
            if caps & kinds != 0 && caps & roles == 0 {
                caps |= roles;
            }
        }
        Ok(caps)
    }

    fn offer(&self, query: &Query<'_>, addresses: resolve::Addresses) -> Result<Info, String> {
        let hints = query.hints;
        let mut offer = Info {
            caps: self
                .caps(hints.caps | hints.tx.caps | hints.rx.caps | hints.domain.caps & !REACH)?,
            addr_format: addresses.format,
            source: Some(addresses.source),
            destination: addresses.destination,
            handle: hints.handle,
            domain_name: named("domain_attr->name", hints.domain_name.as_ref())?,
            fabric_name: named("fabric_attr->name", hints.fabric_name.as_ref())?,
            ep_auth_key: hints.ep_auth_key.clone(),
            domain_auth_key: hints.domain_auth_key.clone(),
            ..Info::default()
        };
        offer.fabric.fabric = hints.fabric.fabric;
        offer_contexts(&mut offer, hints)?;
        self.offer_endpoint(&mut offer, hints)?;
        offer_domain(&mut offer, query)?;
        Ok(offer)
    }

    /// The general offer, less what plain UDP cannot do.
    fn offer_datagrams(&self, query: &Query<'_>, settings: &Settings) -> Result<Info, String> {
        let hints = query.hints;
        let mut general = hints.clone();
        general.tx.op_flags &= !FI_MULTICAST;
        if ![0, FI_PROTO_UDP].contains(&std::mem::take(&mut general.ep.protocol)) {
            return Err("the ep_attr->protocol of FI_EP_DGRAM is FI_PROTO_UDP".to_owned());
        } else if hints.auth_key().is_some() {
            return Err("FI_EP_DGRAM is plain UDP, which cannot check an auth_key".to_owned());
        }
        let addresses = resolve::addresses(query, settings, true)?;
        let mut offer = self.offer(&Query { hints: &general, ..*query }, addresses)?;
        let levels = FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;
        offer.tx.op_flags =
            within("tx_attr->op_flags", hints.tx.op_flags, (TX_OP_FLAGS | FI_MULTICAST) & !levels)?;
        offer.tx.msg_order = within("tx_attr->msg_order", hints.tx.msg_order, 0)?;
        offer.rx.msg_order = within("rx_attr->msg_order", hints.rx.msg_order, 0)?;
        (offer.ep.protocol, offer.ep.mem_tag_format) = (FI_PROTO_UDP, 0);
        limits!(offer, hints, ep:
            max_msg_size = MAX_DATAGRAM,
            max_order_raw_size = 0,
            max_order_war_size = 0,
            max_order_waw_size = 0,
        );
        limits!(offer, hints, tx: rma_iov_limit = 0);
        limits!(offer, hints, domain: cq_data_size = 0);
        Ok(offer)
    }

    fn offer_endpoint(&self, offer: &mut Info, hints: &Info) -> Result<(), String> {
        if ![0, PROTOCOL].contains(&hints.ep.protocol) || hints.ep.protocol_version > wire::VERSION
        {
            let (protocol, version) = (hints.ep.protocol, hints.ep.protocol_version);
            return Err(format!(
                "ep_attr->protocol {protocol:#x} version {version} was asked for; weft's is {PROTOCOL:#x} version {}",
                wire::VERSION
            ));
        }
        (offer.ep.type_, offer.ep.protocol, offer.ep.protocol_version) =
            (self.endpoint_type, PROTOCOL, wire::VERSION);
        limits!(offer, hints, ep:
            max_msg_size = MAX_MESSAGE,
            max_order_raw_size = MAX_MESSAGE,
            max_order_war_size = MAX_MESSAGE,
            max_order_waw_size = MAX_MESSAGE,
        );
        // Any layout of the 64 bits works. Values this small are 2.x's names for layouts.
        offer.ep.mem_tag_format = if hints.ep.mem_tag_format > 2 {
            hints.ep.mem_tag_format
        } else {
            0xaaaa_aaaa_aaaa_aaaa
        };

        let most = if self.caps & FI_NAMED_RX_CTX == 0 { 1 } else { MAX_CONTEXTS };
        let count = |field, asked| match asked {
            FI_SHARED_CONTEXT => Ok(asked),
            _ => at_most(field, asked, most).map(|_| asked.max(1)),
        };
        offer.ep.tx_ctx_cnt = count("ep_attr->tx_ctx_cnt", hints.ep.tx_ctx_cnt)?;
        offer.ep.rx_ctx_cnt = count("ep_attr->rx_ctx_cnt", hints.ep.rx_ctx_cnt)?;
        // MPIs move to scalable endpoints as soon as they are offered, and gain nothing by it here.
        let counts = [
            hints.ep.tx_ctx_cnt,
            hints.ep.rx_ctx_cnt,
            hints.domain.max_ep_tx_ctx,
            hints.domain.max_ep_rx_ctx,
        ];
        let is_scalable = offer.caps & FI_NAMED_RX_CTX != 0
            || counts.iter().any(|count| (2..FI_SHARED_CONTEXT).contains(count));
        limits!(offer, hints, domain:
            max_ep_tx_ctx = if is_scalable { most } else { 1 },
            max_ep_rx_ctx = if is_scalable { most } else { 1 },
        );
        Ok(())
    }
}

fn offer_contexts(offer: &mut Info, hints: &Info) -> Result<(), String> {
    let orders =
        FREE_ORDERS | within("msg_order", hints.tx.msg_order | hints.rx.msg_order, ORDERS)?;
    within("tx_attr->comp_order", hints.tx.comp_order, 0)?;
    within("rx_attr->comp_order", hints.rx.comp_order, 0)?;
    (offer.tx.caps, offer.tx.msg_order, offer.tx.tclass) =
        (offer.caps & TX_CAPS, orders, hints.tx.tclass);
    (offer.rx.caps, offer.rx.msg_order) = (offer.caps & RX_CAPS, orders);
    // A caller that lays its buffers out for a prefix gets one, of no bytes. One that merely accepts
    // every mode has not asked.
    offer.mode = if hints.mode == u64::MAX { 0 } else { hints.mode & FI_MSG_PREFIX };
    (offer.tx.mode, offer.rx.mode) = (offer.mode, offer.mode);
    offer.tx.op_flags = within("tx_attr->op_flags", hints.tx.op_flags, TX_OP_FLAGS)?;
    offer.rx.op_flags = within("rx_attr->op_flags", hints.rx.op_flags, RX_OP_FLAGS | TX_OP_FLAGS)?;
    limits!(offer, hints, tx: inject_size = MAX_INJECT, iov_limit = MAX_IOV, rma_iov_limit = MAX_SEGMENTS);
    limits!(offer, hints, rx: iov_limit = MAX_IOV);
    // Queues grow as needed. Callers size their own arrays by these, so they stay modest.
    offer.tx.size =
        at_most("tx_attr->size", hints.tx.size, PLENTY).map(|_| hints.tx.size.max(QUEUE_LIMIT))?;
    offer.rx.size =
        at_most("rx_attr->size", hints.rx.size, PLENTY).map(|_| hints.rx.size.max(QUEUE_LIMIT))?;
    Ok(())
}

fn offer_domain(offer: &mut Info, query: &Query<'_>) -> Result<(), String> {
    let hints = query.hints;
    limits!(offer, hints, domain:
        mr_key_size = size_of::<u64>(),
        cq_data_size = size_of::<u64>(),
        cq_cnt = 1 << 10,
        ep_cnt = 1 << 13,
        cntr_cnt = 1 << 10,
        mr_cnt = PLENTY,
        tx_ctx_cnt = 1 << 10,
        rx_ctx_cnt = 1 << 10,
        max_ep_stx_ctx = 1 << 13,
        max_ep_srx_ctx = 1 << 13,
        mr_iov_limit = MAX_IOV,
        max_err_data = MAX_CM_DATA,
    );
    let (asked, domain) = (&hints.domain, &mut offer.domain);
    (domain.domain, domain.caps, domain.tclass) =
        (asked.domain, offer.caps & DOMAIN_CAPS, asked.tclass);
    domain.threading =
        one_of("domain_attr->threading", asked.threading, FI_THREAD_ENDPOINT, FI_THREAD_SAFE)?;
    domain.control_progress = one_of(
        "domain_attr->control_progress",
        asked.control_progress,
        FI_PROGRESS_CONTROL_UNIFIED,
        FI_PROGRESS_AUTO,
    )?;
    domain.resource_mgmt =
        one_of("domain_attr->resource_mgmt", asked.resource_mgmt, FI_RM_ENABLED, FI_RM_ENABLED)?;
    domain.av_type = one_of("domain_attr->av_type", asked.av_type, FI_AV_TABLE, FI_AV_UNSPEC)?;
    *sys::data_progress(domain) = one_of(
        "domain_attr->data_progress",
        hints.data_progress(),
        FI_PROGRESS_CONTROL_UNIFIED,
        FI_PROGRESS_MANUAL,
    )?;

    // No mode is required. Keys that weft chooses are taken where allowed, as they cannot be guessed.
    domain.mr_mode = match asked.mr_mode as u64 & !FI_MR_LOCAL {
        mode @ (FI_MR_BASIC | FI_MR_SCALABLE) => mode,
        _ if query.version < sys::version(1, 5) => FI_MR_SCALABLE,
        // Programs that count remote accesses are known to assume their own keys, and offsets.
        _ if hints.caps & FI_RMA_EVENT != 0 => 0,
        mode => mode & (FI_MR_VIRT_ADDR | FI_MR_PROV_KEY),
    } as i32;
    Ok(())
}
