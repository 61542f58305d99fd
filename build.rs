//! Generates the libfabric and rdma-core bindings from the installed headers and sets the link
//! options.

use std::{
    env,
    error::Error,
    path::{Path, PathBuf},
};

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
    verbs_bindings(&out)?;

    println!("cargo::rerun-if-changed={LONG_DOUBLE}");
    cc::Build::new().file(LONG_DOUBLE).try_compile("weft_long_double")?;

    println!("cargo::rustc-link-lib=fabric");
    // The service thread may outlive libfabric's dlclose of the provider.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    Ok(())
}
