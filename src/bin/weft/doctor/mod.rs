//! `weft doctor`: checks this host, and gives the fix for each problem.

mod host;
mod loading;
mod network;

use std::{
    fmt,
    io::{self, Write},
    process::ExitCode,
};

use anyhow::Result;
use console::style;
use serde::Serialize;

use crate::settings;

#[derive(clap::Args)]
pub struct Options {
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, Default, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    #[default]
    Ok,
    /// Jobs run, but slower or smaller than they could.
    Warning,
    /// Jobs fail.
    Problem,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    status: Status,
    found: String,
    fix: Option<String>,
}

#[derive(Default, Serialize)]
struct Report {
    /// The worst of the findings'.
    status: Status,
    /// The transports that peers on this host and on others would be reached by.
    local_transport: Option<&'static str>,
    remote_transport: Option<&'static str>,
    findings: Vec<Finding>,
}

impl Report {
    fn ok(&mut self, check: &'static str, found: impl ToString) {
        self.add(check, Status::Ok, found, None);
    }

    fn warning(&mut self, check: &'static str, found: impl ToString, fix: &str) {
        self.add(check, Status::Warning, found, Some(fix));
    }

    fn problem(&mut self, check: &'static str, found: impl ToString, fix: &str) {
        self.add(check, Status::Problem, found, Some(fix));
    }

    fn add(
        &mut self,
        check: &'static str,
        status: Status,
        found: impl ToString,
        fix: Option<&str>,
    ) {
        if status > self.status {
            self.status = status;
        }
        let (found, fix) = (found.to_string(), fix.map(Into::into));
        self.findings.push(Finding { check, status, found, fix });
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Finding { check, status, found, fix } in &self.findings {
            let status = match status {
                Status::Ok => style("ok").green(),
                Status::Warning => style("warning").yellow(),
                Status::Problem => style("PROBLEM").red(),
            };
            writeln!(f, "{status:8}{check:19}{found}")?;
            fix.iter().try_for_each(|fix| writeln!(f, "{:27}Fix: {fix}", ""))?;
        }
        Ok(())
    }
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let mut report = Report::default();
    for complaint in settings::misspelt() {
        report.warning("settings", complaint, "correct the name, or unset it");
    }
    match settings::from_environment() {
        Ok(settings) => {
            let provider = loading::provider(&mut report);
            let own_libfabric = loading::mpi(&mut report);
            let rdma = network::survey(&mut report, &settings);
            host::locked_memory(&mut report, rdma);
            host::descriptors(&mut report);
            host::cross_process_copy(&mut report, &settings);
            if let Some(provider) = provider {
                loading::self_tests(&mut report, &settings, &provider, own_libfabric.as_deref());
            }
        }
        Err(wrong) => report.problem("settings", wrong, "correct the value, or unset it"),
    }

    if options.json {
        writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&report)?)?;
    } else {
        write!(io::stdout(), "{report}")?;
    }
    Ok(u8::from(report.status == Status::Problem).into())
}
