//! Generates the libfabric bindings from the installed headers and sets the link options.

use std::{env, error::Error, path::PathBuf};

use bindgen::callbacks::{IntKind, ParseCallbacks};

const LONG_DOUBLE: &str = "src/memory/atomic/long_double.c";

const FABRIC_HEADERS: &str = "
#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <rdma/fi_trigger.h>
#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>
";

/// Left alone, bindgen types each flag by its value, which mixes `u32` and `u64` in one mask.
#[derive(Debug)]
struct FlagsAreU64;

impl ParseCallbacks for FlagsAreU64 {
    fn int_macro(&self, _name: &str, _value: i64) -> Option<IntKind> {
        Some(IntKind::U64)
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    bindgen::builder()
        .header_contents("fabric_headers.h", FABRIC_HEADERS)
        .allowlist_item("(fi|fid|FI)_.*|fid")
        .prepend_enum_name(false)
        .derive_default(true)
        .layout_tests(false)
        .parse_callbacks(Box::new(FlagsAreU64))
        .parse_callbacks(Box::new(bindgen::CargoCallbacks::new().rerun_on_header_files(false)))
        .generate()?
        .write_to_file(out.join("fabric.rs"))?;

    println!("cargo::rerun-if-changed={LONG_DOUBLE}");
    cc::Build::new().file(LONG_DOUBLE).try_compile("weft_long_double")?;

    println!("cargo::rustc-link-lib=fabric");
    // The service thread may outlive libfabric's dlclose of the provider.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    Ok(())
}
