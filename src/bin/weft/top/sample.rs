//! The counts of every process at one moment.

use std::{
    fs,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use weft_fi::os::monitor::{self, Answer};

use crate::record::Record;

const PATIENCE: Duration = Duration::from_millis(500);

pub struct Sample {
    pub taken: Instant,
    pub processes: Vec<Process>,
}

pub struct Process {
    pub socket: String,
    pub pid: i32,
    pub command: String,
    /// `None` if the process did not answer.
    pub endpoints: Option<Vec<Endpoint>>,
}

/// An `endpoint=` record, and the `transport=` records that follow it.
pub struct Endpoint {
    pub state: Record,
    pub transports: Vec<Record>,
}

impl Sample {
    pub fn take() -> Result<Self> {
        let taken = Instant::now();
        let answers = monitor::ask_all(PATIENCE).context("cannot list this host's sockets")?;
        let mut processes: Vec<_> = answers.into_iter().map(Process::from).collect();
        processes.sort_by_key(|process| process.pid);
        Ok(Self { taken, processes })
    }

    /// The same endpoint as `endpoint` of `process` in another sample.
    pub fn find(&self, process: &Process, endpoint: &Endpoint) -> Option<&Endpoint> {
        let own = self.processes.iter().find(|own| own.socket == process.socket)?;
        own.endpoints.as_ref()?.iter().find(|own| own.id() == endpoint.id())
    }
}

impl Endpoint {
    pub fn id(&self) -> Option<&str> {
        self.state.about("endpoint")
    }
}

impl From<Answer> for Process {
    fn from(Answer { socket, pid, text }: Answer) -> Self {
        let command = fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
        let command = command.trim().replace(char::is_control, "?");
        Self { socket, pid, command, endpoints: text.as_deref().map(endpoints) }
    }
}

/// Skips lines that a newer provider may add, and a last one that was cut off.
fn endpoints(text: &str) -> Vec<Endpoint> {
    let mut endpoints = Vec::new();
    let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    for record in lines.filter_map(Record::parse) {
        if record.about("endpoint").is_some() {
            endpoints.push(Endpoint { state: record, transports: Vec::new() });
        } else if let (Some(_), Some(last)) = (record.about("transport"), endpoints.last_mut()) {
            last.transports.push(record);
        }
    }
    endpoints
}
