//! Finds the provider's library, libfabric and programs on this host.

use std::{
    env,
    ffi::{CStr, OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

/// The provider as cargo names it.
pub const BUILT_NAME: &str = "libweft_fi.so";
/// The provider as it is installed, by libfabric's convention.
pub const INSTALLED_NAME: &str = "libweft-fi.so";

/// The provider that was built or installed with this command.
pub fn own_provider() -> Option<PathBuf> {
    let command = env::current_exe().ok()?;
    let beside = command.parent()?;
    let multiarch = format!("lib/{}-linux-gnu", env::consts::ARCH);
    let installed = [&multiarch, "lib64", "lib"]
        .map(|libraries| beside.with_file_name(libraries).join("libfabric"));
    [beside.to_owned()].iter().chain(&installed).find_map(|folder| provider_in(folder))
}

/// This command's own provider, or else one where libfabric looks.
pub fn provider() -> Result<PathBuf> {
    let elsewhere = || searched_folders().iter().find_map(|folder| provider_in(folder));
    let found = own_provider().or_else(elsewhere);
    let found = found.context("the provider is not installed; run `weft install`")?;
    Ok(std::path::absolute(found)?)
}

fn provider_in(folder: &Path) -> Option<PathBuf> {
    [BUILT_NAME, INSTALLED_NAME]
        .map(|name| folder.join(name))
        .into_iter()
        .find(|file| file.exists())
}

/// Where libfabric looks for providers in this environment.
pub fn searched_folders() -> Vec<PathBuf> {
    match env::var_os("FI_PROVIDER_PATH") {
        Some(path) => env::split_paths(&path).collect(),
        None => default_folder().into_iter().collect(),
    }
}

/// libfabric's own provider folder.
pub fn default_folder() -> Result<PathBuf> {
    Ok(libfabric()?.with_file_name("libfabric"))
}

/// The `FI_PROVIDER_PATH` with which libfabric finds `provider`. Its folder comes first, which is
/// the only entry that Intel's libfabric reads.
pub fn provider_path(provider: &Path) -> Result<OsString> {
    let own = provider.parent().context("the provider has no folder")?;
    let inherited = env::var_os("FI_PROVIDER_PATH").unwrap_or_default();
    let others = env::split_paths(&inherited)
        .filter(|folder| !folder.as_os_str().is_empty() && provider_in(folder).is_none());
    env::join_paths([own.to_owned()].into_iter().chain(others))
        .with_context(|| format!("libfabric cannot search {}", own.display()))
}

/// The libfabric that this process has loaded.
pub fn libfabric() -> Result<PathBuf> {
    // SAFETY: all zeros is a valid `Dl_info`. On success its name is a terminated string that
    // lives as long as libfabric, which this program links.
    let name = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let function = libc::dlsym(libc::RTLD_DEFAULT, c"fi_version".as_ptr());
        ensure!(libc::dladdr(function, &raw mut info) != 0, "cannot tell where libfabric is");
        CStr::from_ptr(info.dli_fname)
    };
    Ok(Path::new(OsStr::from_bytes(name.to_bytes())).canonicalize()?)
}

/// The first file of this name on `PATH`.
pub fn program(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH")?;
    env::split_paths(&path).map(|folder| folder.join(name)).find(|file| file.is_file())
}
