//! An open adapter: its limits and its registered memory.

use std::{
    io,
    ops::Range,
    os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle, RawHandle},
    ptr::null_mut,
    sync::Arc,
};

use super::{overlapped::Overlapped, sys};
use crate::{
    memory::registration::Role,
    transport::rdma::{Token, credit, device},
};

pub struct Adapter {
    /// Carries the overlapped calls of all the adapter's objects.
    file: OwnedHandle,
    pub raw: sys::Adapter,
    pub info: sys::AdapterInfo,
}

impl Adapter {
    pub fn open(provider: &sys::Provider, id: u64) -> io::Result<Self> {
        let mut info = sys::AdapterInfo { version: sys::VERSION, ..Default::default() };
        let (mut len, mut file) = (size_of_val(&info) as u32, null_mut());
        // SAFETY: the outputs outlive the calls, and the file is new.
        let adapter = unsafe {
            let raw = sys::Adapter::create(|kind, out| provider.open_adapter(kind, id, out))?;
            raw.query(&raw mut info, &raw mut len).check()?;
            raw.create_file(&raw mut file).check()?;
            Self { file: OwnedHandle::from_raw_handle(file), raw, info }
        };
        let receives = info.max_receive_queue.max(info.max_shared_receive_queue);
        if (info.max_caller_data as usize) < size_of::<Token>() {
            Err(io::Error::other("its connection requests carry too little data"))
        } else if info.max_incoming_reads.min(info.max_outgoing_reads) == 0 {
            Err(io::Error::other("it has no RDMA reads"))
        } else if (receives as usize) < credit::RESERVED {
            Err(io::Error::other("its receive queues are too short"))
        } else {
            Ok(adapter)
        }
    }

    pub fn file(&self) -> RawHandle {
        self.file.as_raw_handle()
    }

    pub fn register(self: &Arc<Self>, range: Range<usize>, role: Role) -> io::Result<Region> {
        // No registration outlives its transfer, so nothing need guard against a free.
        let flags = sys::DO_NOT_SECURE_VM
            | match role {
                Role::Source => sys::REMOTE_READ,
                Role::Sink => sys::LOCAL_WRITE | sys::READ_SINK,
                Role::Private => sys::LOCAL_WRITE,
            };
        let (start, mut overlapped) = (range.start as *const u8, Overlapped::new()?);
        // SAFETY: the kernel checks the range, and the region holds its adapter.
        unsafe {
            let raw =
                sys::MemoryRegion::create(|id, out| self.raw.create_region(id, self.file(), out))?;
            overlapped.run(&raw.0, |call| raw.register(start, range.len(), flags, call))?;
            let (local, remote) = (raw.local_token(), raw.remote_token());
            Ok(Region { raw, local, remote, overlapped, _adapter: self.clone() })
        }
    }
}

/// Memory that is registered with a NetworkDirect adapter.
pub struct Region {
    raw: sys::MemoryRegion,
    local: u32,
    remote: u32,
    overlapped: Overlapped,
    _adapter: Arc<Adapter>,
}

impl device::Region for Region {
    fn local_key(&self) -> u32 {
        self.local
    }

    /// Tokens are in network order, and keys in the host's, as verbs has them.
    fn remote_key(&self) -> u32 {
        u32::from_be(self.remote)
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: the region is registered. Releasing it would not unlock its pages.
        let result = self.overlapped.run(&self.raw.0, |call| unsafe { self.raw.deregister(call) });
        if let Err(error) = result {
            tracing::warn!("cannot deregister memory: {error}");
        }
    }
}
