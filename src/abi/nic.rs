//! `fid_nic`: the RDMA device or the network interface that an offer would use.

use std::{
    ffi::{CStr, CString, c_char, c_void},
    ptr,
};

use super::{
    call::{self, status},
    handle::{Handle, object},
};
use crate::{
    base::{error::Error, settings::Settings, sys::*},
    os::interfaces,
    session::Name,
    transport::rdma::{Native, device::SystemDevice},
};

#[derive(Clone, Default)]
pub struct Nic {
    name: CString,
    address: CString,
    network: CString,
    mtu: usize,
    /// In bits a second; 0 if it is not known.
    speed: usize,
}

/// A [`Nic`] with the C structs that point into it.
pub struct Described {
    nic: Nic,
    attributes: Box<(fi_device_attr, fi_bus_attr, fi_link_attr)>,
}

object!(Described: fid_nic, control: control, tostr: tostr);

impl Nic {
    fn new(texts: [&str; 3], mtu: usize, speed: usize) -> Self {
        let [name, address, network] = texts.map(|text| CString::new(text).unwrap_or_default());
        Self { name, address, network, mtu, speed }
    }

    /// The RDMA port that reliable endpoints would move up to.
    pub fn of_rdma(settings: &Settings) -> Option<Self> {
        let port =
            settings.transports.allows(Native::TRANSPORT).then(|| Native::describe(settings))??;
        let texts = [&*port.device, &port.address.to_string(), &port.link_layer];
        Some(Self::new(texts, port.mtu, port.speed as usize))
    }

    /// The interface that has `source`, or else the likeliest one.
    pub fn of_interface(source: Option<&Name>, settings: &Settings) -> Self {
        let usable = interfaces::usable(settings.iface.as_ref()).unwrap_or_default();
        let is_source = |address: &&interfaces::Address| matches!(source, Some(Name::Socket(source)) if source.ip() == address.ip);
        let Some(address) = usable.iter().find(is_source).or(usable.first()) else {
            return Self::default();
        };
        let number =
            |name| address.attribute(name).and_then(|text| text.parse::<usize>().ok()).unwrap_or(0);
        let network = match number("type") {
            1 => "Ethernet",
            32 => "InfiniBand",
            _ => "IP",
        };
        let hardware = address.attribute("address").unwrap_or_default();
        Self::new(
            [&address.interface, &hardware, network],
            number("mtu"),
            number("speed") * 1_000_000,
        )
    }

    /// A handle, for `fi_freeinfo` to close.
    pub fn into_handle(self) -> *mut fid_nic {
        let [name, address, network_type] =
            [&self.name, &self.address, &self.network].map(|text| text.as_ptr().cast_mut());
        let state = if self.name.is_empty() { FI_LINK_UNKNOWN } else { FI_LINK_UP };
        let link = fi_link_attr { address, mtu: self.mtu, speed: self.speed, state, network_type };
        let attributes =
            Box::new((fi_device_attr { name, ..Default::default() }, fi_bus_attr::default(), link));
        let handle = Handle::create(
            Described { nic: self, attributes },
            (FI_CLASS_NIC, ptr::null_mut()),
            Vec::new(),
            |fid| fid_nic { fid, ..Default::default() },
        );
        // SAFETY: it was just made. The application only reads the attributes.
        unsafe {
            let (device, bus, link) = &*Handle::<Described>::of(handle).attributes;
            ((*handle).device_attr, (*handle).bus_attr) =
                (ptr::from_ref(device).cast_mut(), ptr::from_ref(bus).cast_mut());
            (*handle).link_attr = ptr::from_ref(link).cast_mut();
        }
        handle
    }
}

unsafe extern "C" fn control(fid: *mut fid, command: i32, argument: *mut c_void) -> i32 {
    status(|| match command as u32 {
        // SAFETY: see the module's rule.
        FI_DUP => Ok(unsafe {
            *call::output(argument.cast())? = Handle::<Described>::of(fid).nic.clone().into_handle()
        }),
        _ => Err(Error::NOT_IMPLEMENTED),
    })
}

/// Appends to the text in `to`, as libfabric's own does.
unsafe extern "C" fn tostr(fid: *const fid, to: *mut c_char, room: usize) -> i32 {
    status(|| {
        // SAFETY: see the module's rule.
        let (nic, used) =
            unsafe { (&Handle::<Described>::of(fid).nic, CStr::from_ptr(to).count_bytes()) };
        let [name, address, network] =
            [&nic.name, &nic.address, &nic.network].map(|text| text.to_string_lossy());
        let fields = format!(
            "name: {name}\naddress: {address}\nmtu: {}\nspeed: {}\nnetwork_type: {network}",
            nic.mtu, nic.speed
        );
        let text = format!("    nic:\n        {}\n", fields.replace('\n', "\n        "));
        // SAFETY: what is written ends within `room`.
        unsafe { call::copy_text(text.as_bytes(), to.add(used), room.saturating_sub(used)) };
        Ok(())
    })
}
