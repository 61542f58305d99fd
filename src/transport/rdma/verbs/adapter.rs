//! An open device: its limits, its registered memory and its events.

use std::{
    ffi::{CStr, OsStr},
    fs, io,
    ops::Range,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    cm::Reads,
    sys::{self, Owned, check, library},
};
use crate::{memory::registration::Role, transport::rdma::device};

const READS_AT_ONCE: i32 = 16;

/// A device context of weft's own, and its protection domain.
pub struct Adapter {
    pub domain: Owned<sys::ibv_pd>,
    pub context: Owned<sys::ibv_context>,
    pub attributes: sys::ibv_device_attr,
    pub is_iwarp: bool,
    pins_survive_fork: bool,
    /// The folder in sysfs of its character device, and that folder's inode if it can be seen.
    listing: (PathBuf, Option<u64>),
}

/// A device event, already acknowledged.
pub struct AsyncEvent {
    pub text: &'static str,
    pub subject: Subject,
}

/// What a device event is about.
pub enum Subject {
    /// The queue pair with this number has failed.
    QueuePair(u32),
    Port(u8),
    /// The device or a shared queue has failed.
    Everything,
    /// Nothing that matters to weft.
    Routine,
}

impl Adapter {
    /// Opens the device of `shared` again.
    pub fn open(shared: &sys::ibv_context) -> io::Result<Self> {
        let mut attributes = sys::ibv_device_attr::default();
        // SAFETY: `shared` keeps its device alive, and the library terminates the path.
        let folder = unsafe { CStr::from_ptr((*shared.device).dev_path.as_ptr()) };
        let folder = Path::new(OsStr::from_bytes(folder.to_bytes()));
        // SAFETY: `shared` keeps its device alive, and the domain is declared before its context.
        let adapter = unsafe {
            let context = Owned::new(library().ibv_open_device(shared.device))?;
            check(library().ibv_query_device(context.raw(), &raw mut attributes))?;
            Self {
                domain: Owned::new(library().ibv_alloc_pd(context.raw()))?,
                context,
                attributes,
                is_iwarp: (*shared.device).transport_type == sys::IBV_TRANSPORT_IWARP,
                pins_survive_fork: sys::pins_survive_fork(),
                listing: (folder.to_owned(), fs::metadata(folder).map(|found| found.ino()).ok()),
            }
        };
        if attributes.max_srq == 0 {
            return Err(io::Error::other("it has no shared receive queues"));
        }
        rustix::io::ioctl_fionbio(&adapter.context, true)?;
        Ok(adapter)
    }

    /// A channel for completion queues' wake-ups, which never blocks.
    ///
    /// # Safety
    /// It is dropped before the adapter.
    pub unsafe fn wakeups(&self) -> io::Result<Owned<sys::ibv_comp_channel>> {
        // SAFETY: the context is live, and the caller vouches for the order of dropping.
        let channel = unsafe { Owned::new(library().ibv_create_comp_channel(self.context.raw())) }?;
        rustix::io::ioctl_fionbio(&channel, true)?;
        Ok(channel)
    }

    /// Whether the kernel is waiting to remove the device.
    ///
    /// With a driver that cannot cut its users off, the removal takes the character device away and
    /// then waits for all of them to close it. Whether rdma_cm tells them first depends on the order
    /// in which the kernel's modules were loaded.
    pub fn is_unlisted(&self) -> bool {
        let (folder, Some(inode)) = &self.listing else { return false };
        match fs::metadata(folder) {
            Ok(found) => found.ino() != *inode,
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        }
    }

    pub fn reads(&self) -> Reads {
        Reads {
            outgoing: self.attributes.max_qp_init_rd_atom.min(READS_AT_ONCE) as u8,
            incoming: self.attributes.max_qp_rd_atom.min(READS_AT_ONCE) as u8,
        }
    }

    pub fn register(self: &Arc<Self>, range: Range<usize>, role: Role) -> io::Result<Region> {
        // weft's own buffers are kept out of children. A user's would go to the child at a fork.
        if role != Role::Private && !self.pins_survive_fork {
            return Err(io::Error::other("this kernel needs RDMAV_FORK_SAFE=1 to pin user memory"));
        }
        let access = match role {
            Role::Source => sys::IBV_ACCESS_REMOTE_READ,
            // On iWARP, the answer to a read arrives as a write.
            Role::Sink if self.is_iwarp => {
                sys::IBV_ACCESS_LOCAL_WRITE | sys::IBV_ACCESS_REMOTE_WRITE
            }
            Role::Sink | Role::Private => sys::IBV_ACCESS_LOCAL_WRITE,
        };
        let (domain, start) = (self.domain.raw(), range.start as *mut _);
        // SAFETY: the kernel checks the range, and the region holds its domain.
        let raw =
            unsafe { Owned::new(library().ibv_reg_mr(domain, start, range.len(), access as i32)) }?;
        Ok(Region { raw, _adapter: self.clone() })
    }

    pub fn next_event(&self) -> Option<AsyncEvent> {
        let mut event = sys::ibv_async_event::default();
        // SAFETY: the event's type says which element is set, and the element lives until the
        // event is acknowledged.
        unsafe {
            check(library().ibv_get_async_event(self.context.raw(), &raw mut event)).ok()?;
            let subject = match event.event_type {
                sys::IBV_EVENT_QP_FATAL
                | sys::IBV_EVENT_QP_REQ_ERR
                | sys::IBV_EVENT_QP_ACCESS_ERR => Subject::QueuePair((*event.element.qp).qp_num),
                sys::IBV_EVENT_PORT_ERR | sys::IBV_EVENT_PORT_ACTIVE => {
                    Subject::Port(event.element.port_num as u8)
                }
                sys::IBV_EVENT_DEVICE_FATAL | sys::IBV_EVENT_CQ_ERR | sys::IBV_EVENT_SRQ_ERR => {
                    Subject::Everything
                }
                _ => Subject::Routine,
            };
            let text = sys::constant_text(library().ibv_event_type_str(event.event_type));
            library().ibv_ack_async_event(&raw mut event);
            Some(AsyncEvent { text, subject })
        }
    }
}

/// Memory that is registered with a verbs device.
pub struct Region {
    raw: Owned<sys::ibv_mr>,
    _adapter: Arc<Adapter>,
}

impl device::Region for Region {
    fn local_key(&self) -> u32 {
        self.raw.lkey
    }

    fn remote_key(&self) -> u32 {
        self.raw.rkey
    }
}
