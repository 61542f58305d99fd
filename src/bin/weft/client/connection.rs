//! Connecting `FI_EP_MSG` endpoints.

use std::{
    ptr::{null, null_mut},
    rc::Rc,
};

use anyhow::{Context, Result, ensure};
use weft_fi::base::sys;

use super::{
    Endpoint, Offer,
    endpoint::Fabric,
    object::{self, Info, Object, check, failure},
};

const PATIENCE_MS: i32 = 30_000;

/// A passive endpoint.
pub struct Listener {
    object: Object<sys::fid_pep>,
    fabric: Rc<Fabric>,
}

impl Offer {
    pub fn listen(&self) -> Result<Listener> {
        let fabric = Fabric::open(self)?;
        // SAFETY: the fabric is opened from this info, and outlives the passive endpoint.
        let object = unsafe {
            Object::open("fi_passive_ep", |out| {
                call!(fabric.object.raw(), ops.passive_ep(self.raw(), out, null_mut()))
            })
        }?;
        object.bind(fabric.events()?, 0)?;
        // SAFETY: the passive endpoint is open.
        check("fi_listen", unsafe { call!(object.raw(), cm.listen()) })?;
        Ok(Listener { object, fabric })
    }

    /// Like [`Offer::open`], for an endpoint connected to the listener called `name`.
    pub fn connect(&self, name: &[u8], memory: usize, slots: usize) -> Result<Endpoint> {
        let offer = self.toward(name)?;
        let fabric = Fabric::open(&offer)?;
        // SAFETY: the fabric is opened from this info, and fi_getinfo has accepted the name.
        let endpoint = unsafe {
            let endpoint = Endpoint::open(fabric.clone(), offer.raw(), memory, slots)?;
            let code = call!(endpoint.object.raw(), cm.connect(name.as_ptr().cast(), null(), 0));
            check("fi_connect", code).map(|()| endpoint)
        }?;
        fabric.await_event(sys::FI_CONNECTED)?;
        Ok(endpoint)
    }
}

impl Listener {
    pub fn name(&self) -> Result<Vec<u8>> {
        // SAFETY: the passive endpoint is open.
        unsafe { object::name(self.object.fid(), (*self.object.raw()).cm) }
    }

    /// Like [`Offer::open`], for the next connection that arrives.
    pub fn accept(&self, memory: usize, slots: usize) -> Result<Endpoint> {
        let request = self.fabric.await_event(sys::FI_CONNREQ)?;
        // SAFETY: a connection request hands over an info that belongs to the listener's fabric.
        let endpoint = unsafe {
            let info = Info::own(request.info)?;
            let endpoint = Endpoint::open(self.fabric.clone(), info.raw(), memory, slots)?;
            check("fi_accept", call!(endpoint.object.raw(), cm.accept(null(), 0)))?;
            endpoint
        };
        self.fabric.await_event(sys::FI_CONNECTED)?;
        Ok(endpoint)
    }
}

impl Fabric {
    fn events(&self) -> Result<&Object<sys::fid_eq>> {
        self.events.as_ref().context("only FI_EP_MSG endpoints connect")
    }

    fn await_event(&self, expected: u32) -> Result<sys::fi_eq_cm_entry> {
        let events = self.events()?.raw();
        let (mut event, mut entry) = (0, sys::fi_eq_cm_entry::default());
        let (buffer, len) = ((&raw mut entry).cast(), size_of::<sys::fi_eq_cm_entry>());
        // SAFETY: the queue is open, and `len` is the size of the buffer.
        let code = unsafe { call!(events, ops.sread(&mut event, buffer, len, PATIENCE_MS, 0)) };
        if code == -(sys::FI_EAVAIL as isize) {
            let mut error = sys::fi_eq_err_entry::default();
            // SAFETY: the queue is open.
            unsafe { call!(events, ops.readerr(&mut error, 0)) };
            return Err(failure("connecting", error.err));
        }
        check("fi_eq_sread", code as i32)?;
        ensure!(event == expected, "event {event} came in place of event {expected}");
        Ok(entry)
    }
}
