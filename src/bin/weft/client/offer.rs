//! Negotiation: what the client asks for, and what a provider answers.

use std::{
    ffi::{CStr, CString},
    iter,
    ptr::{self, NonNull},
};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use weft_fi::base::sys;

use super::object::{Info, check, core_version};

/// Later versions grow structures that the client allocates.
const NEWEST_API: u32 = sys::version(1, 18);

/// The endpoint type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    #[default]
    Rdm,
    Msg,
    Dgram,
}

/// The provider cannot do what was asked.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotOffered(String);

/// What the client needs of a provider.
#[derive(Clone)]
pub struct Request {
    pub provider: String,
    pub caps: u64,
    pub kind: Kind,
    pub message_size: usize,
    pub thread_safe: bool,
    pub delivery_complete: bool,
    /// Offer `FI_MR_VIRT_ADDR`, with which some providers take another path for RMA.
    pub virtual_addresses: bool,
    /// Has the provider allocate memory that peers can map, if it is able to.
    pub shareable: bool,
}

impl Request {
    pub fn new(provider: &str, caps: u64) -> Self {
        Self {
            provider: provider.to_owned(),
            caps,
            kind: Kind::Rdm,
            message_size: 0,
            thread_safe: false,
            delivery_complete: false,
            shareable: false,
            virtual_addresses: true,
        }
    }

    fn hints(&self, control_progress: u32) -> Result<Info> {
        let provider = CString::new(&*self.provider)?;
        let mut mr_mode = sys::FI_MR_LOCAL | sys::FI_MR_ALLOCATED | sys::FI_MR_PROV_KEY;
        if self.virtual_addresses {
            mr_mode |= sys::FI_MR_VIRT_ADDR;
        }
        // SAFETY: an empty info has all its attribute structures, and frees its name with `free`.
        unsafe {
            let hints = Info::own(sys::fi_dupinfo(ptr::null()))?;
            let info = &mut *hints.raw();
            info.caps = self.caps;
            info.mode = sys::FI_CONTEXT | sys::FI_CONTEXT2;
            (*info.fabric_attr).prov_name = libc::strdup(provider.as_ptr());
            (*info.ep_attr).type_ = match self.kind {
                Kind::Rdm => sys::FI_EP_RDM,
                Kind::Msg => sys::FI_EP_MSG,
                Kind::Dgram => sys::FI_EP_DGRAM,
            };
            if self.kind != Kind::Dgram {
                (*info.tx_attr).msg_order = sys::FI_ORDER_SAS;
                (*info.rx_attr).msg_order = sys::FI_ORDER_SAS;
            }
            if self.delivery_complete {
                (*info.tx_attr).op_flags = sys::FI_DELIVERY_COMPLETE;
            }
            let domain = info.domain_attr;
            (*domain).mr_mode = mr_mode as i32;
            (*domain).control_progress = control_progress;
            *sys::data_progress(&mut *domain) = sys::FI_PROGRESS_MANUAL;
            (*domain).threading =
                if self.thread_safe { sys::FI_THREAD_SAFE } else { sys::FI_THREAD_DOMAIN };
            Ok(hints)
        }
    }
}

/// A provider's answer, from which endpoints are opened.
pub struct Offer {
    _list: Info,
    chosen: NonNull<sys::fi_info>,
    pub(super) request: Request,
}

impl Offer {
    /// Fails with [`NotOffered`] if the provider is absent or lacks something.
    pub fn find(request: &Request) -> Result<Self> {
        Self::negotiate(request, None)
    }

    /// The same offer, for a connection to the listener called `name`.
    pub(super) fn toward(&self, name: &[u8]) -> Result<Self> {
        Self::negotiate(&self.request, Some((self.info().addr_format, name)))
    }

    fn negotiate(request: &Request, destination: Option<(u32, &[u8])>) -> Result<Self> {
        // Unified progress lets upstream's providers drop their remaining locks.
        let unified = (!request.thread_safe && core_version() >= sys::version(1, 21))
            .then_some(sys::FI_PROGRESS_CONTROL_UNIFIED);
        for control_progress in unified.into_iter().chain([sys::FI_PROGRESS_UNSPEC]) {
            let hints = request.hints(control_progress)?;
            let mut list = ptr::null_mut();
            // SAFETY: the hints are ours, and the borrowed name leaves them before they are freed.
            let code = unsafe {
                let (hints, version) = (hints.raw(), core_version().min(NEWEST_API));
                if let Some((format, name)) = destination {
                    (*hints).addr_format = format;
                    (*hints).dest_addr = name.as_ptr().cast_mut().cast();
                    (*hints).dest_addrlen = name.len();
                }
                let code = sys::fi_getinfo(version, ptr::null(), ptr::null(), 0, hints, &mut list);
                (*hints).dest_addr = ptr::null_mut();
                code
            };
            if code != -(sys::FI_ENODATA as i32) {
                check("fi_getinfo", code)?;
                // SAFETY: fi_getinfo handed the list over.
                return Self::choose(unsafe { Info::own(list) }?, request);
            }
        }
        bail!(NotOffered(format!("libfabric has no {} provider that does this", request.provider)))
    }

    /// Takes the provider's own entry, not one that layers another provider over it.
    fn choose(list: Info, request: &Request) -> Result<Self> {
        // SAFETY: the list is whole, and the core names every entry.
        let chosen = unsafe {
            iter::successors(NonNull::new(list.raw()), |info| NonNull::new(info.as_ref().next))
                .find(|info| {
                    let name = CStr::from_ptr((*info.as_ref().fabric_attr).prov_name);
                    name.to_bytes().eq_ignore_ascii_case(request.provider.as_bytes())
                })
        };
        let Some(chosen) = chosen else {
            bail!(NotOffered(format!("{} does this only under another provider", request.provider)))
        };
        // SAFETY: every entry has its attribute structures.
        let limit = unsafe { (*chosen.as_ref().ep_attr).max_msg_size };
        if request.message_size > limit {
            bail!(NotOffered(format!("its largest message is {limit} B")));
        }
        Ok(Self { _list: list, chosen, request: request.clone() })
    }

    pub(super) fn raw(&self) -> *mut sys::fi_info {
        self.chosen.as_ptr()
    }

    fn info(&self) -> &sys::fi_info {
        // SAFETY: the entry lives in our list.
        unsafe { self.chosen.as_ref() }
    }

    /// The `FI_SOCKADDR_IN`, `FI_ADDR_STR` or other format of names.
    pub fn address_format(&self) -> u32 {
        self.info().addr_format
    }

    /// How many operations each of the two queues takes at least.
    pub fn queue_size(&self) -> usize {
        // SAFETY: every entry has its attribute structures.
        unsafe { (*self.info().tx_attr).size.min((*self.info().rx_attr).size) }
    }
}
