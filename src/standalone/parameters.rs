//! The list of environment variables: `fi_param_define`, `fi_param_get` and `fi_getparams`.

use std::{
    env,
    ffi::{CStr, CString, c_char, c_int, c_void},
    ptr::null,
    sync::LazyLock,
};

use parking_lot::Mutex;

use crate::{
    abi::call::{self, status},
    base::{
        error::{Error, Result},
        sys::{self, fi_param, fi_provider},
    },
    os::heap,
};

/// Callers keep the strings that they are lent, so none is ever freed.
struct Parameter {
    variable: &'static CStr,
    kind: sys::fi_param_type,
    help: &'static CStr,
    value: Option<&'static CStr>,
}

static PARAMETERS: LazyLock<Mutex<Vec<Parameter>>> = LazyLock::new(|| {
    let own = [
        (c"FI_LOG_LEVEL", c"What to log: warn, trace, info or debug. By default, nothing."),
        (c"FI_LOG_PROV", c"A comma list of the providers to log. By default, all."),
        (c"FI_LOG_SUBSYS", c"A comma list of the subsystems to log. By default, all."),
        (c"FI_PROVIDER", c"A comma list of the providers to offer. This library has only weft."),
    ];
    let kind = sys::FI_PARAM_STRING;
    Mutex::new(own.map(|(variable, help)| Parameter { variable, kind, help, value: None }).into())
});

fn keep(text: &str) -> &'static CStr {
    Box::leak(CString::new(text).unwrap_or_default().into_boxed_c_str())
}

impl Parameter {
    fn read(&mut self) -> Option<&'static CStr> {
        let now = env::var_os(&*self.variable.to_string_lossy())?;
        let now = now.to_string_lossy();
        self.value.take_if(|known| known.to_bytes() != now.as_bytes());
        Some(*self.value.get_or_insert_with(|| keep(&now)))
    }
}

/// # Safety
/// `provider` is null or valid, and `name` is null or terminated.
unsafe fn variable(provider: *const fi_provider, name: *const c_char) -> Result<String> {
    // SAFETY: both names are null or terminated.
    let (provider, name) = unsafe {
        (provider.as_ref().and_then(|provider| call::text(provider.name)), call::text(name))
    };
    let name = name.filter(|name| !name.is_empty()).ok_or(Error::INVALID)?;
    let prefix = provider.map_or(String::new(), |provider| format!("{provider}_"));
    Ok(format!("FI_{prefix}{name}").to_uppercase())
}

/// `fi_param_define`, once `variadic.c` has formatted the help.
#[unsafe(no_mangle)]
unsafe extern "C" fn weft_define_parameter(
    provider: *const fi_provider,
    name: *const c_char,
    kind: sys::fi_param_type,
    help: *const c_char,
) -> c_int {
    status(|| {
        // SAFETY: the provider is null or valid, and the strings are null or terminated.
        let (variable, help) = unsafe { (variable(provider, name)?, call::text(help)) };
        let help = keep(&help.filter(|help| !help.is_empty()).ok_or(Error::INVALID)?);
        PARAMETERS.lock().push(Parameter { variable: keep(&variable), kind, help, value: None });
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fi_param_get(
    provider: *const fi_provider,
    name: *const c_char,
    out: *mut c_void,
) -> c_int {
    status(|| {
        // SAFETY: the provider is null or valid, and the name is null or terminated.
        let variable = unsafe { variable(provider, name) }?;
        let mut parameters = PARAMETERS.lock();
        let parameter = (parameters.iter_mut())
            .find(|parameter| parameter.variable.to_bytes() == variable.as_bytes())
            .ok_or(Error::NO_ENTRY)?;
        let value = parameter.read().ok_or(Error::NO_DATA)?;
        let word = value.to_string_lossy().trim().to_lowercase();
        // SAFETY: the caller's output has the type that the parameter was defined with.
        unsafe {
            match (parameter.kind, &*word) {
                _ if out.is_null() => return Err(Error::INVALID),
                (sys::FI_PARAM_STRING, _) => *out.cast() = value.as_ptr(),
                (sys::FI_PARAM_INT, _) => *out.cast::<c_int>() = number(&word)?,
                (sys::FI_PARAM_SIZE_T, _) => *out.cast::<usize>() = number(&word)?,
                (_, "1" | "on" | "true" | "yes") => *out.cast::<c_int>() = 1,
                (_, "0" | "off" | "false" | "no") => *out.cast::<c_int>() = 0,
                _ => return Err(Error::INVALID),
            }
        }
        Ok(())
    })
}

fn number<T: TryFrom<i128>>(text: &str) -> Result<T> {
    let (digits, radix) = text.strip_prefix("0x").map_or((text, 10), |digits| (digits, 16));
    i128::from_str_radix(digits, radix).ok().and_then(|n| n.try_into().ok()).ok_or(Error::INVALID)
}

#[unsafe(no_mangle)]
extern "C" fn fi_getparams(out: &mut *mut fi_param, count: &mut c_int) -> c_int {
    super::provider::provider();
    let mut parameters = PARAMETERS.lock();
    // An entry with no name ends the list.
    let list = heap::allocate((parameters.len() + 1) * size_of::<fi_param>()).cast::<fi_param>();
    if list.is_null() {
        return -Error::NO_MEMORY.code();
    }
    for (index, parameter) in parameters.iter_mut().enumerate() {
        let entry = fi_param {
            name: parameter.variable.as_ptr(),
            type_: parameter.kind,
            help_string: parameter.help.as_ptr(),
            value: parameter.read().map_or(null(), CStr::as_ptr),
        };
        // SAFETY: the list has room for every parameter.
        unsafe { list.add(index).write(entry) };
    }
    (*out, *count) = (list, parameters.len() as c_int);
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fi_freeparams(list: *mut fi_param) {
    // SAFETY: the caller gives up what `fi_getparams` made.
    unsafe { heap::free(list.cast()) }
}

#[cfg(test)]
mod tests {
    use std::ptr::null_mut;

    use super::*;

    #[test]
    fn a_parameter_is_undefined_then_unset_then_read_by_its_type() {
        let mut value = 0usize;
        // SAFETY: the strings are terminated, and the environment is thread-safe on Windows.
        unsafe {
            let mut get =
                || -sys::fi_param_get(null_mut(), c"depth".as_ptr(), (&raw mut value).cast());
            assert_eq!(get(), Error::NO_ENTRY.code());
            let (name, help) = (c"depth".as_ptr(), c"at most %zu".as_ptr());
            assert_eq!(sys::fi_param_define(null(), name, sys::FI_PARAM_SIZE_T, help, 9usize), 0);
            assert_eq!(get(), Error::NO_DATA.code());
            env::set_var("FI_DEPTH", "-1");
            assert_eq!(get(), Error::INVALID.code());
            env::set_var("FI_DEPTH", "0x20");
            assert_eq!(get(), 0);
        }
        assert_eq!(value, 32);
        assert!(PARAMETERS.lock().iter().any(|parameter| parameter.help == c"at most 9"));
    }
}
