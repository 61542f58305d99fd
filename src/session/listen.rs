//! Takes connections, and drops the callers that do not prove themselves.

use std::{
    sync::{Arc, Once},
    time::Duration,
};

use tokio::{
    sync::Semaphore,
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{
    Service, Task,
    handshake::{self, Acquaintance, Failure, Identity},
    line::Line,
};
use crate::{
    base::settings::Settings,
    os::{
        self,
        socket::{Attended, Socket},
    },
};

/// How long a caller has to prove itself. A peer that was only slow calls again.
const PROOF_TIME: Duration = Duration::from_secs(3);
/// The most callers on one socket that have yet to. More wait in the kernel's backlog.
const MAX_UNPROVED: usize = 256;
const SHORTAGE_PAUSE: Duration = Duration::from_millis(100);

/// Serves `listeners`, and runs `admit` for each caller that proves itself.
pub fn serve<F: Future<Output = Result<(), Failure>> + Send + 'static>(
    service: &Service,
    listeners: Vec<Socket>,
    (own, settings): (&Arc<Identity>, &Arc<Settings>),
    admit: impl Fn(Line, Acquaintance) -> F + Clone + Send + Sync + 'static,
) -> Vec<Task> {
    let spawn = |listener| {
        service.spawn(accept_all(listener, own.clone(), settings.clone(), admit.clone()))
    };
    listeners.into_iter().map(spawn).collect()
}

async fn accept_all<F: Future<Output = Result<(), Failure>> + Send + 'static>(
    listener: Socket,
    own: Arc<Identity>,
    settings: Arc<Settings>,
    admit: impl Fn(Line, Acquaintance) -> F + Clone + Send + 'static,
) {
    let listener = match Attended::new(listener) {
        Ok(listener) => listener,
        Err(error) => {
            return tracing::error!(
                "{} cannot take connections: {}",
                own.name,
                os::explain(&error)
            );
        }
    };
    let (mut callers, unproved) = (JoinSet::new(), Arc::new(Semaphore::new(MAX_UNPROVED)));
    let (name, said) = (own.name, Arc::new(Once::new()));
    let note_shortage = move |failure: &Failure| {
        if failure.is_shortage() {
            said.call_once(|| tracing::error!("connections to {name} are waiting: {failure}"));
        }
    };
    while let Ok(permit) = unproved.clone().acquire_owned().await {
        let attended = match listener.accept().await {
            Ok(attended) => attended,
            Err(error) => {
                note_shortage(&error.into());
                sleep(SHORTAGE_PAUSE).await;
                continue;
            }
        };
        while callers.try_join_next().is_some() {}
        let (own, settings, admit) = (own.clone(), settings.clone(), admit.clone());
        let note_shortage = note_shortage.clone();
        callers.spawn(async move {
            let proved = timeout(PROOF_TIME, prove(attended, &own, &settings)).await;
            drop(permit);
            match proved {
                Ok(Ok((line, caller))) => {
                    let Err(failure) = admit(line, caller).await else { return };
                    note_shortage(&failure);
                    tracing::info!("a connection from {} came to nothing: {failure}", caller.name);
                }
                Ok(Err(failure @ Failure::Version(_))) => {
                    tracing::warn!("dropped a caller: {failure}")
                }
                Ok(Err(failure)) => tracing::info!("dropped a caller: {failure}"),
                Err(_) => tracing::info!("dropped a caller that did not prove itself in time"),
            }
        });
    }
}

async fn prove(
    attended: Attended,
    own: &Identity,
    settings: &Settings,
) -> Result<(Line, Acquaintance), Failure> {
    let line = Line::new(attended, own, settings)?;
    let caller = handshake::answer(&line, own).await?;
    Ok((line, caller))
}
