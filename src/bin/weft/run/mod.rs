//! `weft run`: starts an MPI job on weft, and says what weft carried.

mod relay;
mod supervise;

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    ffi::OsString,
    io::{self, Write},
    process::{Command, ExitCode},
};

use anyhow::Result;
use weft_fi::base::settings::Settings;

use crate::{locate, mpi::Mpi, settings};
use relay::{Carried, Relay};

type Variables = BTreeMap<String, OsString>;

#[derive(clap::Args)]
pub struct Options {
    /// Print the settings as shell commands, for a batch script, and start nothing
    #[arg(long)]
    print: bool,
    /// The MPI to set up [default: the launcher's, or else all three]
    #[arg(long, ignore_case = true)]
    mpi: Option<Mpi>,
    /// Say nothing after a job that weft carried
    #[arg(short, long)]
    quiet: bool,
    /// The launcher and its arguments
    #[arg(trailing_var_arg = true, required_unless_present = "print")]
    command: Vec<OsString>,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let settings = settings::from_environment()?;
    settings::misspelt().iter().for_each(|complaint| eprintln!("weft: {complaint}"));
    let mpi = options.mpi.or_else(|| Mpi::of_launcher(options.command.first()?));
    if options.print {
        print(&variables(mpi, false)?)?;
        return Ok(ExitCode::SUCCESS);
    }
    start(options, &variables(mpi, true)?, &settings)
}

/// Each MPI ignores the others' variables, so a script or `srun` can be given them all.
fn variables(mpi: Option<Mpi>, with_stats: bool) -> Result<Variables> {
    let mut variables = Variables::from([
        ("FI_PROVIDER".into(), "weft".into()),
        ("FI_PROVIDER_PATH".into(), locate::provider_path(&locate::provider()?)?),
    ]);
    variables.extend(with_stats.then(|| ("FI_WEFT_STATS".into(), "1".into())));

    let inherited = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let names: BTreeSet<_> = inherited.chain(variables.keys().cloned()).collect();
    let forwarded: Vec<_> =
        names.iter().map(String::as_str).filter(|name| name.starts_with("FI_")).collect();
    for each in Mpi::ALL.into_iter().filter(|&each| mpi.is_none_or(|mpi| mpi == each)) {
        let own = each.variables(&forwarded).into_iter();
        variables.extend(own.map(|(name, value)| (name.into(), value.into())));
    }
    Ok(variables)
}

fn print(variables: &Variables) -> Result<()> {
    let mut script = Vec::new();
    for (name, value) in variables {
        let value = shlex::bytes::try_quote(value.as_encoded_bytes())?;
        script.extend([b"export ", name.as_bytes(), b"=", &value, b"\n"].concat());
    }
    Ok(io::stdout().write_all(&script)?)
}

fn start(options: &Options, variables: &Variables, settings: &Settings) -> Result<ExitCode> {
    // The relay's thread inherits the blocked signals.
    let supervisor = supervise::Supervisor::new()?;
    let (relay, stderr) = Relay::start(settings.stats)?;
    let mut command = Command::new(&options.command[0]);
    command.args(&options.command[1..]).envs(variables).stderr(stderr);
    let launcher = match supervisor.spawn(command) {
        Ok(launcher) => launcher,
        Err(error) => {
            eprintln!("weft: cannot start {}: {error}", options.command[0].display());
            // As a shell has it.
            return Ok(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }.into());
        }
    };
    let ending = supervisor.wait(launcher)?;
    if let Some(verdict) = verdict(&relay.finish(), ending.is_success(), options.quiet) {
        // The job's status matters more than a closed stderr.
        let _ = writeln!(io::stderr(), "weft: {verdict}");
    }
    Ok(ending.pass_on())
}

fn verdict(carried: &Carried, succeeded: bool, quiet: bool) -> Option<String> {
    if !carried.is_empty() {
        return (!quiet).then(|| format!("carried {carried}"));
    }
    Some(String::from(if succeeded {
        "carried nothing, as far as the job's stderr shows: the job used another transport or \
         sent no message. `weft doctor` checks the set-up."
    } else {
        "the job ended before any rank reported traffic. If it failed in MPI_Init, \
         run `weft doctor`."
    }))
}
