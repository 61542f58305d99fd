//! Tells `weft top` what this process's endpoints have done.
//!
//! The counts are summed on the service thread when someone asks, so the fast path has no part in it.

use std::{fmt::Write, mem, sync::Arc};

use parking_lot::Mutex;

use super::domain::Domain;
use crate::{
    base::settings::{Percent, Settings, SharePolicy},
    os::{self, fork, monitor::Listener},
    session::Service,
};

/// Starts to answer, unless this process does already. `domains` gives those to report on.
pub(super) fn serve(service: &Service, domains: fn() -> Vec<Arc<Domain>>) {
    static SERVED_PROCESS: Mutex<Option<u32>> = Mutex::new(None);
    let process = Some(fork::generation());
    if mem::replace(&mut *SERVED_PROCESS.lock(), process) == process {
        return;
    }
    let listener = Listener::open();
    let snapshot = move || domains().iter().map(Domain::census).collect();
    // It runs for as long as the process does.
    mem::forget(service.spawn(async move {
        let Err(error) = async { listener?.serve(snapshot).await }.await;
        tracing::warn!("weft top cannot see this process: {}", os::explain(&error));
    }));
}

impl Domain {
    /// An `endpoint=` line for each endpoint, followed by its `transport=` lines.
    fn census(self: &Arc<Self>) -> String {
        let state = &mut *self.state.visit();
        let (mut text, tenancy) = (String::new(), tenancy(&self.settings));
        let endpoints = state.objects().endpoints.iter_mut();
        let ports: Vec<_> = endpoints.map(|(port, own)| (port, own.is_connected)).collect();
        for (port, is_connected) in ports {
            let (kind, stats) = match state.sessions.datagrams.statistics(port) {
                Some(stats) => ("dgram", stats),
                None => (
                    if is_connected { "msg" } else { "rdm" },
                    state.sessions.stats(port).to_string(),
                ),
            };
            let contexts = state.objects().contexts.iter_mut().map(|(_, context)| context);
            let errors: u64 =
                contexts.filter(|own| own.port == Some(port)).map(|own| own.errors).sum();
            let (peers, unexpected) = state.sessions.peers_and_unexpected(port);
            let domain = Arc::as_ptr(self);
            let _ = write!(
                text,
                "weft: endpoint={domain:p}.{} type={kind} peers={peers} unexpected={unexpected} \
                 errors={errors}{tenancy}\n{stats}",
                port.0
            );
        }
        text
    }
}

fn tenancy(settings: &Settings) -> String {
    let Some(Percent(share)) = settings.share else { return String::new() };
    let tenant = settings.tenant.as_deref().unwrap_or("-").replace(char::is_whitespace, "_");
    let policy = match settings.share_policy {
        SharePolicy::Fixed => "fixed",
        SharePolicy::Elastic => "elastic",
        SharePolicy::BestEffort => "best-effort",
    };
    format!(" tenant={tenant} share={share} policy={policy}")
}
