//! An endpoint with the objects that it needs, and its addresses.

use std::{ffi::c_void, ptr::null_mut, rc::Rc};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use weft_fi::base::sys;

use super::{
    Kind, Offer,
    mapping::Sharing,
    memory::Memory,
    object::{self, Object, check},
    transfer::Slots,
};

/// A peer, as the address vector numbers it.
pub type Address = sys::fi_addr_t;

/// How a peer names an endpoint's memory in RMA and atomic calls.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Window {
    pub(super) base: u64,
    pub(super) key: u64,
}

/// A fabric, and the event queue that connections report to.
pub(super) struct Fabric {
    pub events: Option<Object<sys::fid_eq>>,
    pub object: Object<sys::fid_fabric>,
    shares_memory: bool,
}

impl Fabric {
    pub fn open(offer: &Offer) -> Result<Rc<Self>> {
        let mut attr = sys::fi_eq_attr { wait_obj: sys::FI_WAIT_UNSPEC, ..Default::default() };
        // SAFETY: the offer is a whole `fi_info`, and the queue is dropped before the fabric.
        unsafe {
            let object = Object::open("fi_fabric", |out| {
                sys::fi_fabric((*offer.raw()).fabric_attr, out, null_mut())
            })?;
            let open = |out| call!(object.raw(), ops.eq_open(&mut attr, out, null_mut()));
            let connected = offer.request.kind == Kind::Msg;
            let events = connected.then(|| Object::open("fi_eq_open", open)).transpose()?;
            Ok(Rc::new(Self { events, object, shares_memory: offer.request.shareable }))
        }
    }
}

/// An enabled endpoint in a domain of its own. Fields are in the order in which they close.
pub struct Endpoint {
    pub(super) object: Object<sys::fid_ep>,
    pub(super) mapping: Option<Object<sys::fid>>,
    pub(super) region: Option<Object<sys::fid_mr>>,
    addresses: Option<Object<sys::fid_av>>,
    pub(super) queue: Object<sys::fid_cq>,
    _domain: Object<sys::fid_domain>,
    _fabric: Rc<Fabric>,
    pub(super) memory: Memory,
    pub(super) slots: Slots,
    pub(super) descriptor: *mut c_void,
    pub(super) sharing: Option<Sharing>,
    virtual_addresses: bool,
    inject_size: usize,
}

impl Offer {
    /// Opens a connectionless endpoint with `memory` bytes and room for `slots` operations.
    pub fn open(&self, memory: usize, slots: usize) -> Result<Endpoint> {
        // SAFETY: the fabric is opened from this very info.
        unsafe { Endpoint::open(Fabric::open(self)?, self.raw(), memory, slots) }
    }
}

impl Endpoint {
    /// # Safety
    /// `info` must be a whole `fi_info` that belongs to `fabric`.
    pub(super) unsafe fn open(
        fabric: Rc<Fabric>,
        info: *mut sys::fi_info,
        memory: usize,
        slots: usize,
    ) -> Result<Self> {
        let mut queue_attr =
            sys::fi_cq_attr { format: sys::FI_CQ_FORMAT_TAGGED, ..Default::default() };
        // SAFETY: the caller's promise; locals and fields alike drop children before parents.
        unsafe {
            let mode = (*(*info).domain_attr).mr_mode as u64;
            let mut av_attr =
                sys::fi_av_attr { type_: (*(*info).domain_attr).av_type, ..Default::default() };
            let domain = Object::open("fi_domain", |out| {
                call!(fabric.object.raw(), ops.domain(info, out, null_mut()))
            })?;
            let queue = Object::open("fi_cq_open", |out| {
                call!(domain.raw(), ops.cq_open(&mut queue_attr, out, null_mut()))
            })?;
            let open_av = |out| call!(domain.raw(), ops.av_open(&mut av_attr, out, null_mut()));
            let addresses =
                fabric.events.is_none().then(|| Object::open("fi_av_open", open_av)).transpose()?;
            let sharing = fabric.shares_memory.then(|| Sharing::open(&domain)).flatten();
            let (memory, region) = match sharing {
                Some(sharing) => sharing.allocate(&domain, memory)?,
                None => {
                    let memory = Memory::new(memory)?;
                    let region = register(&domain, &memory, (*info).caps, mode)?;
                    (memory, region)
                }
            };
            let object = Object::open("fi_endpoint", |out| {
                call!(domain.raw(), ops.endpoint(info, out, null_mut()))
            })?;
            fabric.events.iter().try_for_each(|events| object.bind(events, 0))?;
            addresses.iter().try_for_each(|addresses| object.bind(addresses, 0))?;
            object.bind(&queue, sys::FI_TRANSMIT | sys::FI_RECV)?;
            object.enable()?;
            Ok(Self {
                descriptor: region.as_ref().map_or(null_mut(), |region| (*region.raw()).mem_desc),
                virtual_addresses: mode & sys::FI_MR_VIRT_ADDR != 0,
                inject_size: (*(*info).tx_attr).inject_size,
                slots: Slots::new(slots),
                object,
                mapping: None,
                sharing,
                region,
                addresses,
                queue,
                _domain: domain,
                _fabric: fabric,
                memory,
            })
        }
    }

    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// The largest message that the inject calls take.
    pub fn inject_size(&self) -> usize {
        self.inject_size
    }

    /// What peers insert to reach this endpoint.
    pub fn name(&self) -> Result<Vec<u8>> {
        // SAFETY: the endpoint is open.
        unsafe { object::name(self.object.fid(), (*self.object.raw()).cm) }
    }

    /// Adds the name of another endpoint of the same provider to the address vector.
    pub fn insert(&mut self, name: &[u8]) -> Result<Address> {
        let addresses = self.addresses.as_ref().context("a connection has no address vector")?;
        // A provider takes the length from the format, so a short name must end in zeros.
        let mut padded = [0_u8; object::LONGEST_NAME + 1];
        ensure!(name.len() < padded.len(), "a name of {} B is too long", name.len());
        padded[..name.len()].copy_from_slice(name);
        let (name, mut address) = (padded.as_ptr().cast(), sys::FI_ADDR_NOTAVAIL);
        // SAFETY: one name and one address, both valid for the call.
        let count =
            unsafe { call!(addresses.raw(), ops.insert(name, 1, &mut address, 0, null_mut())) };
        check("fi_av_insert", count)?;
        ensure!(count == 1, "fi_av_insert refused an address");
        Ok(address)
    }

    /// What peers need to reach this endpoint's memory, if the request asked for RMA or atomics.
    pub fn window(&self) -> Window {
        let start = self.memory.at(self.memory.whole());
        Window {
            base: if self.virtual_addresses { start as u64 } else { 0 },
            // SAFETY: the region is open.
            key: self.region.as_ref().map_or(0, |region| unsafe { (*region.raw()).key }),
        }
    }
}

/// Registers `memory` if peers will reach into it or the provider wants local descriptors.
///
/// # Safety
/// The region must be dropped before the memory and the domain.
unsafe fn register(
    domain: &Object<sys::fid_domain>,
    memory: &Memory,
    caps: u64,
    mode: u64,
) -> Result<Option<Object<sys::fid_mr>>> {
    let mut access = sys::FI_SEND | sys::FI_RECV;
    if caps & (sys::FI_RMA | sys::FI_ATOMIC) != 0 {
        access |= sys::FI_READ | sys::FI_WRITE | sys::FI_REMOTE_READ | sys::FI_REMOTE_WRITE;
    } else if mode & sys::FI_MR_LOCAL == 0 {
        return Ok(None);
    }
    let (start, len) = (memory.at(memory.whole()).cast(), memory.whole().len);
    // SAFETY: the caller's promise.
    let region = unsafe {
        Object::open("fi_mr_reg", |out| {
            call!(domain.raw(), mr.reg(start, len, access, 0, 1, 0, out, null_mut()))
        })
    };
    region.map(Some)
}
