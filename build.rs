//! Generates the libfabric and rdma-core bindings from the installed headers and sets the link
//! options.

use std::{
    env,
    error::Error,
    fs,
    path::{Path, PathBuf},
};

use bindgen::{
    Builder,
    callbacks::{IntKind, ParseCallbacks},
};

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
#include <include/rdma/fi_ext_weft.h>
";

/// libfabric's headers include these on Windows, and need no more of them than `SYSTEM_TYPES`.
const UNUSED_HEADERS: &str =
    "BaseTsd.h poll.h stdbool.h stddef.h string.h sys/types.h sys/uio.h windows.h";
const SYSTEM_TYPES: &str = "
#pragma once
#define NULL ((void *)0)
#define offsetof __builtin_offsetof
#define INTEGERS(n) typedef __INT##n##_TYPE__ int##n##_t; typedef __UINT##n##_TYPE__ uint##n##_t;
INTEGERS(8) INTEGERS(16) INTEGERS(32) INTEGERS(64)
typedef _Bool bool;
typedef uint64_t size_t, uintptr_t;
typedef int64_t SSIZE_T;
struct iovec { void *iov_base; size_t iov_len; };
void *memset(void *, int, size_t);
";

const VERBS_FUNCTIONS: &str = "
ibv_(open|close|query)_device ibv_query_port ibv_(de)?alloc_pd ibv_(de)?reg_mr
ibv_(create|destroy)_(comp_channel|cq|srq|qp) ibv_resize_cq ibv_modify_qp
ibv_get_cq_event ibv_ack_cq_events ibv_(get|ack)_async_event ibv_(event_type|wc_status)_str
rdma_(create|destroy)_(event_channel|id) rdma_(get|ack)_cm_event rdma_event_str rdma_set_option
rdma_bind_addr rdma_get_src_port rdma_listen rdma_resolve_(addr|route) rdma_init_qp_attr
rdma_(connect|establish|accept|reject|disconnect)
";

/// Left alone, bindgen types each flag by its value, which mixes `u32` and `u64` in one mask.
#[derive(Debug)]
struct FlagsAreU64;

impl ParseCallbacks for FlagsAreU64 {
    fn int_macro(&self, _name: &str, _value: i64) -> Option<IntKind> {
        Some(IntKind::U64)
    }
}

/// Has cargo watch each header that is read, but for those that this script writes in this folder:
/// they would have it run again at every build.
#[derive(Debug)]
struct WatchHeaders(PathBuf);

impl ParseCallbacks for WatchHeaders {
    fn include_file(&self, file: &str) {
        if !Path::new(file).starts_with(&self.0) {
            println!("cargo::rerun-if-changed={file}");
        }
    }

    fn read_env_var(&self, name: &str) {
        println!("cargo::rerun-if-env-changed={name}");
    }
}

/// Binds the functions of librdmacm and libibverbs as members of one struct, `Library`, which
/// finds them at run time. A handle to librdmacm reaches both.
fn verbs_bindings(out: &Path) -> Result<(), Box<dyn Error>> {
    bindgen::builder()
        .header_contents("verbs_headers.h", "#include <rdma/rdma_cma.h>")
        .allowlist_function(VERBS_FUNCTIONS.split_whitespace().collect::<Vec<_>>().join("|"))
        .allowlist_type("ibv_(access_flags|send_flags|qp_attr_mask|port_attr|wc_flags)")
        .allowlist_type("verbs_context|ibv_flow_spec_(eth|ipv4|ipv6|tcp_udp)")
        .allowlist_var("RDMA_OPTION_ID.*")
        .dynamic_library_name("Library")
        .dynamic_link_require_all(true)
        .prepend_enum_name(false)
        .derive_default(true)
        .layout_tests(false)
        .generate_comments(false)
        .generate()?
        .write_to_file(out.join("verbs.rs"))?;
    Ok(())
}

/// Has `builder` read libfabric's headers as Windows sees them, with no Windows SDK.
fn for_windows(builder: Builder, out: &Path) -> Result<Builder, Box<dyn Error>> {
    println!("cargo::rerun-if-env-changed=FABRIC_INCLUDE");
    let headers = env::var("FABRIC_INCLUDE").unwrap_or_else(|_| "/usr/include".to_owned());
    if !Path::new(&headers).join("rdma/providers/fi_prov.h").exists() {
        return Err(format!("no libfabric headers in {headers}; set FABRIC_INCLUDE").into());
    }
    fs::create_dir_all(out.join("sys"))?;
    for header in UNUSED_HEADERS.split(' ') {
        fs::write(out.join(header), "")?;
    }
    fs::write(out.join("errno.h"), include_str!("src/base/errno/windows.h"))?;
    fs::write(out.join("stdint.h"), SYSTEM_TYPES)?;
    // Both Windows targets lay these structures out alike. MSVC's would make every enum signed.
    Ok(builder
        .clang_args(["--target=x86_64-pc-windows-gnu", "-ffreestanding", "-nostdinc"])
        .detect_include_paths(false)
        .clang_args(["-I", out.to_str().ok_or("OUT_DIR is not Unicode")?, "-idirafter", &headers]))
}

fn compile(file: &str) -> Result<(), cc::Error> {
    println!("cargo::rerun-if-changed={file}");
    cc::Build::new().file(file).link_lib_modifier("+whole-archive").try_compile("weft_c")
}

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let mut builder = bindgen::builder();
    if env::var("CARGO_CFG_TARGET_OS")? == "windows" {
        builder = for_windows(builder, &out)?;
        compile("src/standalone/variadic.c")?;
    } else {
        verbs_bindings(&out)?;
        compile("src/memory/atomic/long_double.c")?;
        println!("cargo::rustc-link-lib=fabric");
        // The service thread may outlive libfabric's dlclose of the provider.
        println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    }
    println!("cargo::rerun-if-changed=include");
    builder
        .header_contents("fabric_headers.h", FABRIC_HEADERS)
        .clang_arg("-I.")
        .allowlist_item("(fi|fid|FI)_.*|fid")
        .impl_debug(true)
        .prepend_enum_name(false)
        .derive_default(true)
        .layout_tests(false)
        .parse_callbacks(Box::new(FlagsAreU64))
        .parse_callbacks(Box::new(WatchHeaders(out.clone())))
        .generate()?
        .write_to_file(out.join("fabric.rs"))?;
    Ok(())
}
