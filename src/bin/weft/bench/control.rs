//! What the coordinator and its ranks say to each other: one JSON value a line, over pipes.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Write},
    os::fd::AsFd,
    time::Duration,
};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::case::Case;
use crate::client::{Endpoint, NotOffered, WrongData};

/// Choices that the API leaves to the application, made for each provider by trial.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Tuning {
    pub inject: bool,
    pub virtual_addresses: bool,
}

/// One run of one case at one size, on new endpoints.
#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub case: Case,
    pub size: usize,
    pub tuning: Tuning,
    pub window: usize,
    pub cpus: Vec<usize>,
    pub time: Duration,
    pub timeout: Duration,
}

/// What a run measured.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Sample {
    pub nanoseconds: f64,
    /// Whether the inject calls were used, which the provider's limit may prevent.
    pub injected: bool,
    /// The growth in resident bytes for each idle peer or unused address.
    pub resident_each: Option<f64>,
}

/// Why a run measured nothing.
#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "kind", content = "detail", rename_all = "kebab-case")]
pub enum Problem {
    NotOffered(String),
    WrongData(String),
    Hung(String),
    Failed(String),
}

impl From<anyhow::Error> for Problem {
    fn from(error: anyhow::Error) -> Self {
        let detail = format!("{error:#}");
        if error.is::<NotOffered>() {
            Self::NotOffered(detail)
        } else if error.is::<WrongData>() {
            Self::WrongData(detail)
        } else {
            Self::Failed(detail)
        }
    }
}

/// From a rank to the coordinator.
#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// Answered with every rank's value, once all have shared one.
    Share(serde_json::Value),
    Done(Result<Sample, Problem>),
}

pub fn write_line(mut pipe: impl Write, value: &impl Serialize) -> Result<()> {
    Ok(pipe.write_all((serde_json::to_string(value)? + "\n").as_bytes())?)
}

/// A rank's end of the pipes.
pub struct Control {
    input: BufReader<File>,
    output: File,
}

impl Control {
    /// Takes over standard output; whatever a provider prints goes to standard error.
    pub fn from_stdio() -> Result<Self> {
        let input = BufReader::new(io::stdin().as_fd().try_clone_to_owned()?.into());
        let output = io::stdout().as_fd().try_clone_to_owned()?.into();
        rustix::stdio::dup2_stdout(io::stderr())?;
        Ok(Self { input, output })
    }

    /// The next line; `None` once the coordinator has gone.
    pub fn read<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        let line = (&mut self.input).lines().next().transpose()?;
        Ok(line.map(|line| serde_json::from_str(&line)).transpose()?)
    }

    pub fn reply(&mut self, reply: &Reply) -> Result<()> {
        write_line(&self.output, reply)
    }

    /// Gives `value` to all ranks and returns theirs. Meanwhile it polls `endpoint`, on whose
    /// progress a slower rank may depend.
    pub fn share<T: Serialize + DeserializeOwned>(
        &mut self,
        value: T,
        endpoint: Option<&mut Endpoint>,
    ) -> Result<Vec<T>> {
        const NAP: Timespec = Timespec { tv_sec: 0, tv_nsec: 500_000 };
        self.reply(&Reply::Share(serde_json::to_value(value)?))?;
        if let Some(endpoint) = endpoint {
            loop {
                endpoint.poll()?;
                let mut input = [PollFd::new(self.input.get_ref(), PollFlags::IN)];
                if rustix::io::retry_on_intr(|| poll(&mut input, Some(&NAP)))? > 0 {
                    break;
                }
            }
        }
        self.read()?.context("the coordinator has gone")
    }
}
