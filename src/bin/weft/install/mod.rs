//! `weft install`: puts the provider, the command, the C headers and the man page under a prefix.

use std::{
    env,
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Component, Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail, ensure};

use crate::{locate, settings};

/// The source that this command was built from. `cargo install` keeps it, but not the provider.
const SOURCE: &str = env!("CARGO_MANIFEST_DIR");

const HEADERS: [(&str, &str); 2] = [
    ("fi_ext_weft.h", include_str!("../../../../include/rdma/fi_ext_weft.h")),
    ("fi_ext_weft_dgram.h", include_str!("../../../../include/rdma/fi_ext_weft_dgram.h")),
];

#[derive(clap::Args)]
pub struct Options {
    /// Where to install [default: ~/.local]
    #[arg(long, value_name = "DIR")]
    prefix: Option<PathBuf>,
    /// Write everything below this folder instead of /, to make a package
    #[arg(long, value_name = "DIR")]
    destdir: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    let prefix = prefix(options.prefix.as_deref().unwrap_or("~/.local".as_ref()))?;
    let default_folder = locate::default_folder()?;
    let is_libfabrics = is_provider_folder_of(&default_folder, &prefix);
    let providers = if is_libfabrics { default_folder } else { prefix.join("lib/libfabric") };
    let staged = |path: PathBuf| match &options.destdir {
        Some(root) => root.join(path.strip_prefix("/").unwrap_or(&path)),
        None => path,
    };

    // Refuse an unwritable prefix before a build of minutes.
    let page = staged(prefix.join("share/man/man7/fi_weft.7"));
    place(&page, man_page().as_bytes(), 0o644)?;
    for (name, text) in HEADERS {
        place(&staged(prefix.join("include/rdma").join(name)), text.as_bytes(), 0o644)?;
    }
    let library = staged(providers.join(locate::INSTALLED_NAME));
    place(&library, &provider(&library)?, 0o644)?;
    let command = prefix.join("bin/weft");
    place(&staged(command.clone()), &fs::read(env::current_exe()?)?, 0o755)?;

    if options.destdir.is_none() {
        let command = shlex::try_quote(&command.to_string_lossy())?.into_owned();
        println!("\nCheck it:   {command} doctor\nRun a job:  {command} run mpirun -n 2 ./program");
    }
    Ok(())
}

/// Makes the prefix absolute. A shell leaves the tilde in `--prefix=~/weft` alone.
fn prefix(typed: &Path) -> Result<PathBuf> {
    let prefix = match typed.strip_prefix("~") {
        Ok(rest) => env::home_dir().context("there is no home folder; give --prefix")?.join(rest),
        Err(_) => std::path::absolute(typed)?,
    };
    let separator = prefix.as_os_str().as_encoded_bytes().contains(&b':');
    ensure!(!separator, "libfabric cannot search a folder that has a colon in its path");
    Ok(prefix.canonicalize().unwrap_or(prefix))
}

/// Whether `folder` belongs to a libfabric that is installed under `prefix` itself.
fn is_provider_folder_of(folder: &Path, prefix: &Path) -> bool {
    let first = folder.strip_prefix(prefix).ok().and_then(|rest| rest.components().next());
    matches!(first, Some(Component::Normal(name)) if name == "lib" || name == "lib64")
}

fn man_page() -> String {
    include_str!("fi_weft.7")
        .replace("@VERSION@", env!("CARGO_PKG_VERSION"))
        .replace("@SETTINGS@\n", &settings::roff())
}

/// The provider that belongs with this command.
fn provider(destination: &Path) -> Result<Vec<u8>> {
    let has_source = Path::new(SOURCE).join("Cargo.toml").exists();
    match locate::own_provider() {
        // After `cargo install --root PREFIX`, the one at the destination is the old version's.
        Some(found) if found != destination || !has_source => Ok(fs::read(found)?),
        _ if has_source => build_provider(),
        _ => bail!(
            "no provider came with this command, and its source is gone from {SOURCE}; \
             repeat `cargo install` with --force"
        ),
    }
}

fn build_provider() -> Result<Vec<u8>> {
    eprintln!("Building the provider from {SOURCE}");
    let target = tempfile::tempdir()?;
    let status = Command::new("cargo")
        .args(["build", "--release", "--locked", "--lib", "--target-dir"])
        .arg(target.path())
        .current_dir(SOURCE)
        .status()
        .context("cannot start cargo")?;
    ensure!(status.success(), "cargo could not build the provider");
    Ok(fs::read(target.path().join("release").join(locate::BUILT_NAME))?)
}

/// Replaces `path` in one step, so that running jobs keep the file that they have mapped.
fn place(path: &Path, contents: &[u8], mode: u32) -> Result<()> {
    let write = || {
        let folder = path.parent().context("it has no folder")?;
        fs::create_dir_all(folder)?;
        let draft = tempfile::NamedTempFile::new_in(folder)?.into_temp_path();
        fs::write(&draft, contents)?;
        fs::set_permissions(&draft, Permissions::from_mode(mode))?;
        anyhow::Ok(draft.persist(path)?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))?;
    println!("Installed {}", path.display());
    Ok(())
}
