//! Tells this user's other processes who is behind a loopback port.
//!
//! A card is a named section, so it vanishes with its process. Only its user can read it, and a
//! reader believes only one that this user owns.

use std::{
    io,
    os::windows::io::{AsRawHandle, OwnedHandle},
    process,
    ptr::{null_mut, slice_from_raw_parts},
    sync::{
        OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use windows_sys::Win32::{
    Foundation::{ERROR_ALREADY_EXISTS, GetLastError, INVALID_HANDLE_VALUE, LocalFree},
    Security::{
        Authorization::{
            ConvertSidToStringSidW, ConvertStringSecurityDescriptorToSecurityDescriptorW,
            SDDL_REVISION_1,
        },
        GetKernelObjectSecurity, GetSecurityDescriptorOwner, GetTokenInformation,
        OWNER_SECURITY_INFORMATION, PSID, SECURITY_ATTRIBUTES, TOKEN_QUERY, TOKEN_USER,
        TokenElevation, TokenUser,
    },
    System::{
        Memory::{CreateFileMappingW, FILE_MAP_ALL_ACCESS, OpenFileMappingW, PAGE_READWRITE},
        Threading::{GetCurrentProcess, OpenProcessToken},
    },
};

use super::{
    handles::{check, own},
    shared::{SharedMemory, Ticket},
};

const LEN: usize = size_of::<u64>();
/// Room for a security identifier and what comes before it.
type Scratch = [u64; 32];

/// Stays published until it is dropped.
#[derive(Debug)]
pub struct Card(#[expect(dead_code, reason = "held to be dropped")] OwnedHandle);

/// Processes of one user can open each other only if both are elevated or neither is.
struct User {
    id: String,
    is_elevated: u32,
}

/// # Safety
/// `id` is valid.
unsafe fn text_of(id: PSID) -> io::Result<String> {
    let mut text = null_mut();
    // SAFETY: the call stores a terminated string, which is ours to free.
    unsafe {
        check(ConvertSidToStringSidW(id, &raw mut text))?;
        let len = (0..).take_while(|&at| *text.add(at) != 0).count();
        let copy = String::from_utf16_lossy(&*slice_from_raw_parts(text, len));
        LocalFree(text.cast());
        Ok(copy)
    }
}

fn user() -> io::Result<&'static User> {
    static USER: OnceLock<User> = OnceLock::new();
    if let Some(user) = USER.get() {
        return Ok(user);
    }
    let (mut token, mut info, mut is_elevated) = (null_mut(), Scratch::default(), 0u32);
    // SAFETY: each output is as long as its call is told.
    let id = unsafe {
        check(OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &raw mut token))?;
        let _owned = own(token)?;
        let (flag, room) = ((&raw mut is_elevated).cast(), size_of_val(&info) as u32);
        check(GetTokenInformation(token, TokenElevation, flag, 4, &mut 0))?;
        check(GetTokenInformation(token, TokenUser, info.as_mut_ptr().cast(), room, &mut 0))?;
        text_of((*info.as_ptr().cast::<TOKEN_USER>()).User.Sid)?
    };
    Ok(USER.get_or_init(|| User { id, is_elevated }))
}

fn wide(text: &str) -> Vec<u16> {
    text.encode_utf16().chain([0]).collect()
}

fn path(name: &str) -> io::Result<Vec<u16>> {
    user().map(|User { id, is_elevated }| wide(&format!(r"Local\{name}/{id}/{is_elevated}")))
}

fn with_contents<T>(section: &Ticket, work: impl FnOnce(&AtomicU64) -> T) -> io::Result<T> {
    let memory = SharedMemory::open(section, LEN)?;
    // SAFETY: the view is aligned, and outlives the call.
    Ok(work(unsafe { memory.start().cast().as_ref() }))
}

impl Card {
    /// Says under `name` that this process has `port`.
    pub fn publish(name: &str, port: u16) -> io::Result<Self> {
        let (path, id) = (path(name)?, &user()?.id);
        let rules = wide(&format!("O:{id}D:P(A;;GA;;;{id})"));
        let len = size_of::<SECURITY_ATTRIBUTES>() as u32;
        let mut security = SECURITY_ATTRIBUTES { nLength: len, ..Default::default() };
        // SAFETY: the strings are terminated, and the descriptor is ours to free.
        let (section, is_taken) = unsafe {
            check(ConvertStringSecurityDescriptorToSecurityDescriptorW(
                rules.as_ptr(),
                SDDL_REVISION_1,
                &raw mut security.lpSecurityDescriptor,
                null_mut(),
            ))?;
            let (memory, name) = (INVALID_HANDLE_VALUE, path.as_ptr());
            let made = CreateFileMappingW(memory, &security, PAGE_READWRITE, 0, LEN as u32, name);
            let outcome = (own(made), GetLastError() == ERROR_ALREADY_EXISTS);
            LocalFree(security.lpSecurityDescriptor);
            outcome
        };
        let section = Ticket(section?);
        if is_taken {
            return Err(io::ErrorKind::AddrInUse.into());
        }
        let contents = u64::from(process::id()) << 16 | u64::from(port);
        with_contents(&section, |word| word.store(contents, Relaxed))?;
        Ok(Self(section.0))
    }

    /// The process id and the port that this user has published under `name`.
    pub fn read(name: &str) -> Option<(u32, u16)> {
        let (path, mut security, mut owner) = (path(name).ok()?, Scratch::default(), null_mut());
        let (descriptor, room) = (security.as_mut_ptr().cast(), size_of_val(&security) as u32);
        // SAFETY: the path is terminated, and the descriptor has the room that is stated.
        let (section, owner) = unsafe {
            let section = own(OpenFileMappingW(FILE_MAP_ALL_ACCESS, 0, path.as_ptr())).ok()?;
            let (raw, what) = (section.as_raw_handle(), OWNER_SECURITY_INFORMATION);
            check(GetKernelObjectSecurity(raw, what, descriptor, room, &mut 0)).ok()?;
            check(GetSecurityDescriptorOwner(descriptor, &raw mut owner, &mut 0)).ok()?;
            (Ticket(section), text_of(owner).ok()?)
        };
        let contents = with_contents(&section, |word| word.load(Relaxed)).ok()?;
        (owner == user().ok()?.id && contents != 0)
            .then_some(((contents >> 16) as u32, contents as u16))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_taken_for_as_long_as_its_card_lasts() {
        let card = Card::publish("weft/test", 7).unwrap();
        assert_eq!(Card::read("weft/test"), Some((process::id(), 7)));
        assert_eq!(Card::publish("weft/test", 8).unwrap_err().kind(), io::ErrorKind::AddrInUse);
        drop(card);
        assert_eq!(Card::read("weft/test"), None);
    }
}
