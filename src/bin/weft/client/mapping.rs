//! Memory that a peer maps, through `fi_ext_weft.h`.

use std::{ffi::CStr, ptr::null_mut};

use anyhow::Result;
use weft_fi::base::sys;

use super::{
    Address, Endpoint,
    memory::Memory,
    object::{Object, check},
};

const NAME: &CStr = c"memory";
const FILLED: &str = "the provider fills every slot";

/// A provider's table of the calls.
#[derive(Clone, Copy)]
pub(super) struct Sharing(&'static sys::fi_weft_map_ops);

impl Sharing {
    /// `None` if the provider has no such table.
    pub fn open(domain: &Object<sys::fid_domain>) -> Option<Self> {
        let (name, mut table) = (sys::FI_WEFT_MAP_OPS.as_ptr().cast(), null_mut());
        // SAFETY: the domain is open, and a provider that knows the name gives a permanent table.
        unsafe {
            call!(domain.fid(), ops.ops_open(name, 0, &raw mut table, null_mut()));
            table.cast::<sys::fi_weft_map_ops>().as_ref().map(Self)
        }
    }

    /// Allocates and registers `len` bytes.
    ///
    /// # Safety
    /// The region must be dropped before the domain, and the memory not be used after that.
    pub unsafe fn allocate(
        self,
        domain: &Object<sys::fid_domain>,
        len: usize,
    ) -> Result<(Memory, Option<Object<sys::fid_mr>>)> {
        let (allocate, mut made) = (self.0.allocate.expect(FILLED), Default::default());
        let access = sys::FI_REMOTE_READ | sys::FI_REMOTE_WRITE;
        // SAFETY: the caller's promise.
        unsafe {
            let region = Object::open("allocate", |out| {
                allocate(domain.raw(), NAME.as_ptr(), len, access, 1, &raw mut made, out)
            })?;
            Ok((Memory::borrowed(made.start.cast(), len), Some(region)))
        }
    }
}

impl Endpoint {
    /// Lets `peer` map this endpoint's memory, if that is shareable.
    pub fn grant(&self, peer: Address) -> Result<()> {
        let (Some(Sharing(table)), Some(region)) = (self.sharing, &self.region) else {
            return Ok(());
        };
        // SAFETY: both objects are open.
        check("grant", unsafe { table.grant.expect(FILLED)(self.object.raw(), peer, region.raw()) })
    }

    /// Maps the memory that `peer` has granted, if this endpoint's own is shareable.
    pub fn map(&mut self, peer: Address) -> Result<()> {
        let Some(Sharing(table)) = self.sharing else { return Ok(()) };
        let (map, mut found) = (table.map.expect(FILLED), Default::default());
        // SAFETY: the endpoint is open, and a mapping has no parent.
        self.mapping = Some(unsafe {
            Object::open("map", |out| {
                map(self.object.raw(), peer, NAME.as_ptr(), &raw mut found, out)
            })
        }?);
        Ok(())
    }
}
