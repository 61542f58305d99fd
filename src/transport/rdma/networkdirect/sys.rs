//! The parts of the NetworkDirect service provider interface, version 2, that weft calls.

use std::{
    ffi::c_void,
    mem,
    ptr::{NonNull, null_mut},
};

use windows_sys::{
    Win32::{
        Foundation::HANDLE,
        Networking::WinSock::{SOCKADDR, SOCKET_ADDRESS_LIST},
        System::IO::OVERLAPPED,
    },
    core::GUID,
};

use super::status::Status;

pub const VERSION: u32 = 0x20000;

pub const ADAPTER_RESIZES_QUEUES: u32 = 0x100;

pub const NOTIFY_ANY: u32 = 1;

pub const LOCAL_WRITE: u32 = 0x1;
pub const REMOTE_READ: u32 = 0x2;
pub const READ_SINK: u32 = 0x8;
pub const DO_NOT_SECURE_VM: u32 = 0x8000_0000;

pub const SILENT_SUCCESS: u32 = 0x1;
pub const INLINE: u32 = 0x20;

/// `ND2_SGE`.
#[repr(C)]
pub struct Entry {
    pub start: *mut u8,
    pub len: u32,
    pub token: u32,
}

/// `ND2_RESULT`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Outcome {
    pub status: Status,
    pub len: u32,
    pub queue_pair: u64,
    pub request: u64,
    pub kind: i32,
}

/// `ND2_ADAPTER_INFO`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct AdapterInfo {
    pub version: u32,
    pub vendor: u16,
    pub device: u16,
    pub id: u64,
    pub max_registration: usize,
    pub max_window: usize,
    pub max_send_entries: u32,
    pub max_receive_entries: u32,
    pub max_read_entries: u32,
    pub max_transfer: u32,
    pub max_inline: u32,
    pub max_incoming_reads: u32,
    pub max_outgoing_reads: u32,
    pub max_receive_queue: u32,
    pub max_send_queue: u32,
    pub max_shared_receive_queue: u32,
    pub max_completion_queue: u32,
    pub inline_threshold: u32,
    pub large_threshold: u32,
    pub max_caller_data: u32,
    pub max_callee_data: u32,
    pub flags: u32,
}

const _: () = assert!(size_of::<Outcome>() == 32 && size_of::<AdapterInfo>() == 96);

/// An interface pointer, as calls take it.
pub type Raw = *mut c_void;

/// One reference to a provider's object.
pub struct Object(NonNull<*const *const c_void>);

// SAFETY: objects are bound to no thread. Those that post or poll do so through `&mut`.
unsafe impl Send for Object {}
// SAFETY: as above.
unsafe impl Sync for Object {}

/// Declares methods by their slot in the object's table.
macro_rules! methods {
    ($($slot:literal: $method:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        /// # Safety
        /// The arguments are as the interface's rules require.
        #[inline]
        #[allow(clippy::too_many_arguments, reason = "the interface has them")]
        pub unsafe fn $method(&self, $($argument: $type),*) -> $result {
            type Method = unsafe extern "system" fn(Raw, $($type),*) -> $result;
            // SAFETY: the object starts with a table, whose slot holds a function of this type.
            unsafe {
                let slot = self.raw().cast::<*const *const c_void>().read().add($slot).read();
                mem::transmute::<*const c_void, Method>(slot)(self.raw(), $($argument),*)
            }
        }
    )*};
}

impl Object {
    #[inline]
    pub fn raw(&self) -> Raw {
        self.0.as_ptr().cast()
    }

    methods! {
        1: add_reference() -> u32;
        2: release() -> u32;
        // These two are `IND2Overlapped`'s, which every object with an overlapped call extends.
        3: cancel_overlapped() -> Status;
        4: overlapped_result(call: *mut OVERLAPPED, wait: i32) -> Status;
    }
}

impl Clone for Object {
    fn clone(&self) -> Self {
        // SAFETY: the object is live.
        unsafe { self.add_reference() };
        Self(self.0)
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        // SAFETY: this reference is ours.
        unsafe { self.release() };
    }
}

macro_rules! interfaces {
    ($($name:ident = $id:literal { $($methods:tt)* })*) => {$(
        pub struct $name(pub Object);

        impl $name {
            /// Takes the object that `make` stores when it is given this interface's id.
            ///
            /// # Safety
            /// If `make` succeeds, it stores a new reference to such an object.
            pub unsafe fn create(
                make: impl FnOnce(*const GUID, *mut Raw) -> Status,
            ) -> Result<Self, Status> {
                let mut raw = null_mut();
                make(&GUID::from_u128($id), &raw mut raw).check()?;
                NonNull::new(raw.cast()).map(|raw| Self(Object(raw))).ok_or(Status::INTERNAL_ERROR)
            }

            #[inline]
            pub fn raw(&self) -> Raw {
                self.0.raw()
            }

            methods! { $($methods)* }
        }
    )*};
}

// Contexts are pointers to the interface, and only ever numbers to weft.
interfaces! {
    Provider = 0x49EAE6C1_76C4_46D0_8003_5C2EAA2C9A8E {
        3: addresses(list: *mut SOCKET_ADDRESS_LIST, len: *mut u32) -> Status;
        4: resolve(address: *const SOCKADDR, len: u32, adapter: *mut u64) -> Status;
        5: open_adapter(id: *const GUID, adapter: u64, out: *mut Raw) -> Status;
    }

    Adapter = 0xD89C798C_4823_4D69_846C_DFDCCFF9E5F3 {
        3: create_file(out: *mut HANDLE) -> Status;
        4: query(info: *mut AdapterInfo, len: *mut u32) -> Status;
        6: create_completion_queue(
            id: *const GUID, file: HANDLE, depth: u32, group: u16, affinity: usize, out: *mut Raw
        ) -> Status;
        7: create_region(id: *const GUID, file: HANDLE, out: *mut Raw) -> Status;
        9: create_shared_receive_queue(
            id: *const GUID, file: HANDLE, depth: u32, entries: u32, threshold: u32, group: u16,
            affinity: usize, out: *mut Raw
        ) -> Status;
        10: create_queue_pair(
            id: *const GUID, received: Raw, sent: Raw, context: u64, receive_depth: u32,
            send_depth: u32, receive_entries: u32, send_entries: u32, inline: u32, out: *mut Raw
        ) -> Status;
        11: create_queue_pair_sharing(
            id: *const GUID, received: Raw, sent: Raw, receives: Raw, context: u64,
            send_depth: u32, send_entries: u32, inline: u32, out: *mut Raw
        ) -> Status;
        12: create_connector(id: *const GUID, file: HANDLE, out: *mut Raw) -> Status;
        13: create_listener(id: *const GUID, file: HANDLE, out: *mut Raw) -> Status;
    }

    CompletionQueue = 0x20CC445E_64A0_4CBB_AA75_F6A7251FDA9E {
        6: resize(depth: u32) -> Status;
        7: notify(kind: u32, call: *mut OVERLAPPED) -> Status;
        8: results(results: *mut Outcome, capacity: u32) -> u32;
    }

    MemoryRegion = 0x55DFEA2F_BC56_4982_8A45_0301BE46C413 {
        5: register(start: *const u8, len: usize, flags: u32, call: *mut OVERLAPPED) -> Status;
        6: deregister(call: *mut OVERLAPPED) -> Status;
        7: local_token() -> u32;
        8: remote_token() -> u32;
    }

    SharedReceiveQueue = 0xAABD67DC_459A_4DB1_826B_56CFCC278883 {
        8: receive(context: u64, entries: *const Entry, count: u32) -> Status;
    }

    QueuePair = 0xEEF2F332_B75D_4063_BCE3_3A0BAD2D02CE {
        3: flush() -> Status;
        4: send(context: u64, entries: *const Entry, count: u32, flags: u32) -> Status;
        5: receive(context: u64, entries: *const Entry, count: u32) -> Status;
        8: read(
            context: u64, entries: *const Entry, count: u32, address: u64, token: u32, flags: u32
        ) -> Status;
    }

    Connector = 0x7DD615C4_6B4C_4866_950C_F3B1D25A5302 {
        5: bind(address: *const SOCKADDR, len: u32) -> Status;
        6: connect(
            queue_pair: Raw, address: *const SOCKADDR, len: u32, incoming_reads: u32,
            outgoing_reads: u32, data: *const u8, data_len: u32, call: *mut OVERLAPPED
        ) -> Status;
        7: complete_connect(call: *mut OVERLAPPED) -> Status;
        8: accept(
            queue_pair: Raw, incoming_reads: u32, outgoing_reads: u32, data: *const u8,
            data_len: u32, call: *mut OVERLAPPED
        ) -> Status;
        9: reject(data: *const u8, data_len: u32) -> Status;
        11: private_data(data: *mut u8, len: *mut u32) -> Status;
        14: notify_disconnect(call: *mut OVERLAPPED) -> Status;
    }

    Listener = 0x65D23D83_3A57_4E02_86A4_350165C2D130 {
        5: bind(address: *const SOCKADDR, len: u32) -> Status;
        6: listen(backlog: u32) -> Status;
        7: local_address(address: *mut SOCKADDR, len: *mut u32) -> Status;
        8: next_request(connector: Raw, call: *mut OVERLAPPED) -> Status;
    }
}
