//! `fi_tostr`: libfabric's values and structures as text, in upstream's layout.

use std::{
    cell::RefCell,
    ffi::{c_char, c_void},
    net::SocketAddr,
    ptr::{self, null_mut},
};

use super::{VERSION, names::*};
use crate::{
    abi::call,
    base::sys::{self, *},
    os::sockaddr,
};

/// A heading, and below it one line for each field that is named.
macro_rules! section {
    ($heading:literal, $from:expr; $($field:ident $(= $show:expr)?),* $(,)?) => {
        match $from {
            None => concat!($heading, ": (null)\n").to_owned(),
            Some(from) => [
                concat!($heading, ":\n").to_owned(),
                $(format!(
                    "    {}: {}\n",
                    stringify!($field).trim_end_matches('_'),
                    $(($show))?(from.$field),
                ),)*
            ]
            .concat(),
        }
    };
}

fn list(names: Names) -> impl Fn(u64) -> String {
    move |mask| format!("[ {} ]", bits(names, mask))
}

fn named(names: Names) -> impl Fn(u32) -> String {
    move |value| one(names, value)
}

fn hex(value: impl Into<u64>) -> String {
    format!("{:#x}", value.into())
}

fn pointer<T>(value: *mut T) -> String {
    format!("{value:p}")
}

fn dotted(version: u32) -> String {
    format!("{}.{}", version >> 16, version & 0xffff)
}

fn indented(text: String) -> String {
    text.lines().map(|line| format!("    {line}\n")).collect()
}

fn transmit(attributes: Option<&fi_tx_attr>) -> String {
    section!("fi_tx_attr", attributes;
        caps = list(CAPABILITIES), mode = list(MODES), op_flags = list(OPERATION_FLAGS),
        msg_order = list(ORDERS), inject_size, size, iov_limit, rma_iov_limit, tclass = hex)
}

fn receive(attributes: Option<&fi_rx_attr>) -> String {
    section!("fi_rx_attr", attributes;
        caps = list(CAPABILITIES), mode = list(MODES), op_flags = list(OPERATION_FLAGS),
        msg_order = list(ORDERS), size, iov_limit)
}

fn endpoint(attributes: Option<&fi_ep_attr>) -> String {
    section!("fi_ep_attr", attributes;
        type_ = named(ENDPOINT_TYPES), protocol = named(PROTOCOLS), protocol_version, max_msg_size,
        msg_prefix_size, max_order_raw_size, max_order_war_size, max_order_waw_size,
        mem_tag_format = hex, tx_ctx_cnt, rx_ctx_cnt, auth_key_size)
}

/// # Safety
/// Its name is null or terminated.
unsafe fn domain(attributes: Option<&fi_domain_attr>) -> String {
    // SAFETY: it is given only that name.
    let text = |text: *mut c_char| unsafe { call::text(text) }.unwrap_or("(null)".into());
    section!("fi_domain_attr", attributes;
        domain = pointer, name = text, threading = named(THREADING),
        control_progress = named(PROGRESS), data_progress = named(PROGRESS),
        resource_mgmt = named(RESOURCE_MANAGEMENT), av_type = named(VECTOR_TYPES),
        mr_mode = |mode| list(REGION_MODES)(mode as u64), mr_key_size, cq_data_size, cq_cnt,
        ep_cnt, tx_ctx_cnt, rx_ctx_cnt, max_ep_tx_ctx, max_ep_rx_ctx, max_ep_stx_ctx,
        max_ep_srx_ctx, cntr_cnt, mr_iov_limit, caps = list(CAPABILITIES), mode = list(MODES),
        auth_key_size, max_err_data, mr_cnt, tclass = hex)
}

/// # Safety
/// Its names are null or terminated.
unsafe fn fabric(attributes: Option<&fi_fabric_attr>) -> String {
    // SAFETY: it is given only those names.
    let text = |text: *mut c_char| unsafe { call::text(text) }.unwrap_or("(null)".into());
    section!("fi_fabric_attr", attributes;
        name = text, prov_name = text, prov_version = dotted, api_version = dotted)
}

/// A sockaddr. Other names hold a secret, and are not shown.
///
/// # Safety
/// `address` is null or has `len` bytes.
unsafe fn address(format: u32, address: *mut c_void, len: usize) -> String {
    // SAFETY: it is null or has `len` bytes.
    let Some(bytes) = (unsafe { ptr::slice_from_raw_parts(address.cast::<u8>(), len).as_ref() })
    else {
        return "(null)".to_owned();
    };
    let is_sockaddr =
        [FI_SOCKADDR, FI_SOCKADDR_IN, FI_SOCKADDR_IN6, FI_SOCKADDR_IP].contains(&format);
    match sockaddr::decode(bytes).filter(|_| is_sockaddr) {
        Some(SocketAddr::V4(address)) => format!("fi_sockaddr_in://{address}"),
        Some(SocketAddr::V6(address)) => format!("fi_sockaddr_in6://{address}"),
        None => format!("({len} bytes)"),
    }
}

/// # Safety
/// All that `info` points to is valid.
unsafe fn whole(info: &fi_info) -> String {
    // SAFETY: each pointer is null or valid, and each address has its stated length.
    unsafe {
        let head = section!("fi_info", Some(info);
            caps = list(CAPABILITIES), mode = list(MODES), addr_format = named(ADDRESS_FORMATS),
            src_addrlen, dest_addrlen,
            src_addr = |at| address(info.addr_format, at, info.src_addrlen),
            dest_addr = |at| address(info.addr_format, at, info.dest_addrlen),
            handle = pointer);
        let parts = [
            transmit(info.tx_attr.as_ref()),
            receive(info.rx_attr.as_ref()),
            endpoint(info.ep_attr.as_ref()),
            domain(info.domain_attr.as_ref()),
            fabric(info.fabric_attr.as_ref()),
        ];
        head + &indented(parts.concat())
    }
}

/// # Safety
/// `data` points to what `kind` says.
unsafe fn describe(data: *const c_void, kind: fi_type) -> String {
    // SAFETY: each arm reads `data` as the type that fi_tostr(3) gives for its kind.
    unsafe {
        let mask = |names| bits(names, *data.cast());
        let name = |names| one(names, *data.cast());
        match kind {
            sys::FI_TYPE_INFO => whole(&*data.cast()),
            sys::FI_TYPE_TX_ATTR => transmit(Some(&*data.cast())),
            sys::FI_TYPE_RX_ATTR => receive(Some(&*data.cast())),
            sys::FI_TYPE_EP_ATTR => endpoint(Some(&*data.cast())),
            sys::FI_TYPE_DOMAIN_ATTR => domain(Some(&*data.cast())),
            sys::FI_TYPE_FABRIC_ATTR => fabric(Some(&*data.cast())),
            sys::FI_TYPE_VERSION => dotted(VERSION) + ".0-weft",
            sys::FI_TYPE_CAPS => mask(CAPABILITIES),
            sys::FI_TYPE_OP_FLAGS => mask(OPERATION_FLAGS),
            sys::FI_TYPE_CQ_EVENT_FLAGS => mask(COMPLETION_FLAGS),
            sys::FI_TYPE_MSG_ORDER => mask(ORDERS),
            sys::FI_TYPE_MODE => mask(MODES),
            sys::FI_TYPE_MR_MODE => bits(REGION_MODES, u64::from(*data.cast::<u32>())),
            sys::FI_TYPE_EP_TYPE => name(ENDPOINT_TYPES),
            sys::FI_TYPE_ADDR_FORMAT => name(ADDRESS_FORMATS),
            sys::FI_TYPE_THREADING => name(THREADING),
            sys::FI_TYPE_PROGRESS => name(PROGRESS),
            sys::FI_TYPE_PROTOCOL => name(PROTOCOLS),
            sys::FI_TYPE_AV_TYPE => name(VECTOR_TYPES),
            sys::FI_TYPE_ATOMIC_TYPE => name(DATATYPES),
            sys::FI_TYPE_ATOMIC_OP => name(ATOMIC_OPERATIONS),
            sys::FI_TYPE_EQ_EVENT => name(EVENTS),
            sys::FI_TYPE_OP_TYPE => name(DEFERRED_OPERATIONS),
            sys::FI_TYPE_COLLECTIVE_OP => name(COLLECTIVES),
            sys::FI_TYPE_HMEM_IFACE => name(MEMORY_KINDS),
            sys::FI_TYPE_CQ_FORMAT => name(QUEUE_FORMATS),
            sys::FI_TYPE_LOG_LEVEL => name(LOG_LEVELS),
            sys::FI_TYPE_LOG_SUBSYS => name(LOG_SUBSYSTEMS),
            _ => "Unknown type".to_owned(),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fi_tostr_r(
    out: *mut c_char,
    room: usize,
    data: *const c_void,
    kind: fi_type,
) -> *mut c_char {
    if out.is_null() || room == 0 || data.is_null() {
        return null_mut();
    }
    // SAFETY: `data` is what `kind` says, and `out` has `room` bytes, of which `len + 1` are written.
    unsafe {
        let text = describe(data, kind);
        let len = text.len().min(room - 1);
        ptr::copy_nonoverlapping(text.as_ptr().cast(), out, len);
        out.add(len).write(0);
    }
    out
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fi_tostr(data: *const c_void, kind: fi_type) -> *mut c_char {
    thread_local!(static TEXT: RefCell<[c_char; 8192]> = const { RefCell::new([0; _]) });
    // SAFETY: `data` is what `kind` says, and the length is the buffer's.
    TEXT.with_borrow_mut(|text| unsafe { fi_tostr_r(text.as_mut_ptr(), text.len(), data, kind) })
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;

    #[test]
    fn text_is_cut_to_its_buffer() {
        let (caps, mut out) = (FI_MSG | FI_TAGGED, [1; 12]);
        // SAFETY: the buffer is longer than is said.
        let text = unsafe {
            CStr::from_ptr(fi_tostr_r(out.as_mut_ptr(), 11, (&raw const caps).cast(), FI_TYPE_CAPS))
        };
        assert_eq!((text, out[11]), (c"FI_MSG, FI", 1));
    }

    #[test]
    fn only_a_sockaddr_is_shown() {
        let mut name = [2u8, 0, 1, 2, 10, 0, 0, 7, 0, 0, 0, 0, 0, 0, 0, 0];
        // SAFETY: the name has that many bytes.
        let mut show = |format| unsafe { address(format, name.as_mut_ptr().cast(), 16) };
        assert_eq!(show(FI_SOCKADDR_IN), "fi_sockaddr_in://10.0.0.7:258");
        assert_eq!(show(FI_FORMAT_UNSPEC), "(16 bytes)");
    }
}
