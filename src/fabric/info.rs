//! An owned `fi_info`.

use crate::{base::sys, memory::region::AuthKey, session::Name};

/// Hints, or an offer. In the attributes, names and keys are null and stand in fields of their own.
#[derive(Clone, Debug, Default)]
#[expect(missing_docs, reason = "fi_getinfo(3) describes the fields")]
pub struct Info {
    pub caps: u64,
    pub mode: u64,
    pub addr_format: u32,
    pub source: Option<Name>,
    pub destination: Option<Name>,
    pub handle: usize,
    pub tx: sys::fi_tx_attr,
    pub rx: sys::fi_rx_attr,
    pub ep: sys::fi_ep_attr,
    pub domain: sys::fi_domain_attr,
    pub fabric: sys::fi_fabric_attr,
    pub domain_name: Option<String>,
    pub fabric_name: Option<String>,
    pub ep_auth_key: Vec<u8>,
    pub domain_auth_key: Vec<u8>,
}

// SAFETY: the pointers in the attributes are null, or handles that are only passed back.
unsafe impl Send for Info {}
// SAFETY: as above.
unsafe impl Sync for Info {}

impl Info {
    /// The endpoint's key, or else the domain's.
    pub fn auth_key(&self) -> Option<AuthKey> {
        AuthKey::new(&self.ep_auth_key).or_else(|| AuthKey::new(&self.domain_auth_key))
    }

    /// `domain_attr->data_progress`.
    pub fn data_progress(&self) -> sys::fi_progress {
        *sys::data_progress(&mut { self.domain })
    }

    /// Whether `domain_attr->mr_mode` has this bit, or implies it.
    pub fn has_mr_mode(&self, bit: u64) -> bool {
        self.domain.mr_mode as u64 & (bit | sys::FI_MR_BASIC) != 0
    }

    /// Whether the endpoint is a DGRAM endpoint.
    pub fn is_datagram(&self) -> bool {
        self.ep.type_ == sys::FI_EP_DGRAM
    }

    /// Whether the endpoint is a MSG endpoint.
    pub fn is_connected(&self) -> bool {
        self.ep.type_ == sys::FI_EP_MSG
    }
}
