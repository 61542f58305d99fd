//! Finds the NetworkDirect providers in the Winsock catalog, and loads them.

use std::{
    ffi::OsString,
    io,
    os::windows::ffi::OsStringExt,
    ptr::{null, null_mut},
};

use libloading::os::windows::Library;
use windows_sys::{
    Win32::{
        Networking::WinSock::{
            AF_INET, AF_INET6, PFL_HIDDEN, PFL_NETWORKDIRECT_PROVIDER, WSAENOBUFS,
            WSAPROTOCOL_INFOW, WSAStartup, WSCEnumProtocols, WSCGetProviderPath, XP1_CONNECT_DATA,
            XP1_GUARANTEED_DELIVERY, XP1_GUARANTEED_ORDER, XP1_MESSAGE_ORIENTED,
        },
        System::Environment::ExpandEnvironmentStringsW,
    },
    core::GUID,
};

use super::{
    status::Status,
    sys::{Provider, Raw, VERSION},
};

const SERVICES: u32 =
    XP1_GUARANTEED_DELIVERY | XP1_GUARANTEED_ORDER | XP1_MESSAGE_ORIENTED | XP1_CONNECT_DATA;
const FLAGS: u32 = PFL_HIDDEN | PFL_NETWORKDIRECT_PROVIDER;
const LONGEST_PATH: usize = 1024;

/// Every provider that loads. The others are named in the log.
pub fn providers() -> io::Result<Vec<Provider>> {
    let mut entries = entries()?;
    entries.retain(is_networkdirect);
    let key = |entry: &WSAPROTOCOL_INFOW| {
        let GUID { data1, data2, data3, data4 } = entry.ProviderId;
        (data1, data2, data3, data4)
    };
    entries.sort_by_key(key);
    entries.dedup_by_key(|entry| key(entry));
    let loaded = entries.iter().filter_map(|entry| {
        load(&entry.ProviderId)
            .inspect_err(|error| tracing::warn!("cannot load a NetworkDirect provider: {error}"))
            .ok()
    });
    Ok(loaded.collect())
}

/// The whole catalog. `WSAEnumProtocols` would leave out what is hidden, as these providers are.
fn entries() -> io::Result<Vec<WSAPROTOCOL_INFOW>> {
    // SAFETY: the output outlives the call.
    unsafe { WSAStartup(0x202, &mut Default::default()) };
    let (mut entries, mut len, mut error) = (Vec::new(), 0, 0);
    loop {
        entries.resize((len as usize).div_ceil(size_of::<WSAPROTOCOL_INFOW>()), Default::default());
        let buffer = if entries.is_empty() { null_mut() } else { entries.as_mut_ptr() };
        // SAFETY: the buffer has `len` bytes.
        let count = unsafe { WSCEnumProtocols(null(), buffer, &raw mut len, &raw mut error) };
        if let Ok(count) = count.try_into() {
            entries.truncate(count);
            return Ok(entries);
        } else if error != WSAENOBUFS {
            return Err(io::Error::from_raw_os_error(error));
        }
    }
}

fn is_networkdirect(entry: &WSAPROTOCOL_INFOW) -> bool {
    entry.dwServiceFlags1 & SERVICES == SERVICES
        && entry.dwProviderFlags & FLAGS == FLAGS
        && entry.iVersion == VERSION as i32
        && [AF_INET, AF_INET6].map(i32::from).contains(&entry.iAddressFamily)
        && (entry.iSocketType, entry.iProtocol, entry.iProtocolMaxOffset) == (-1, 0, 0)
}

fn path(id: &GUID) -> io::Result<OsString> {
    let (mut stored, mut expanded) = ([0; LONGEST_PATH + 1], [0; LONGEST_PATH]);
    let (mut len, mut error) = (LONGEST_PATH as i32, 0);
    // SAFETY: each buffer is as long as its call is told, and `stored` stays terminated.
    let len = unsafe {
        if WSCGetProviderPath(id, stored.as_mut_ptr(), &raw mut len, &raw mut error) != 0 {
            return Err(io::Error::from_raw_os_error(error));
        }
        ExpandEnvironmentStringsW(stored.as_ptr(), expanded.as_mut_ptr(), LONGEST_PATH as u32)
    };
    match len as usize {
        len @ 1..=LONGEST_PATH => Ok(OsString::from_wide(&expanded[..len - 1])),
        _ => Err(io::ErrorKind::InvalidFilename.into()),
    }
}

fn load(id: &GUID) -> io::Result<Provider> {
    type GetClassObject = unsafe extern "system" fn(*const GUID, *const GUID, *mut Raw) -> Status;
    let path = path(id)?;
    let named = |error: libloading::Error| {
        let cause = std::error::Error::source(&error).unwrap_or(&error).to_string();
        io::Error::other(format!("{}: {cause}", path.display()))
    };
    // SAFETY: an administrator registered the library as a provider, whose entry point has this
    // type. It is never unloaded.
    unsafe {
        let library = Library::new(&path).map_err(named)?;
        let get = *library.get::<GetClassObject>(b"DllGetClassObject\0").map_err(named)?;
        library.into_raw();
        Ok(Provider::create(|interface, out| get(id, interface, out))?)
    }
}
