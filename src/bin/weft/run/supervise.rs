//! Stands in for a child process: signals go down to it, and the way it ends comes back up.

use std::{
    io,
    os::unix::process::CommandExt,
    process::{Command, ExitCode},
};

use anyhow::Result;
use nix::{
    sys::{
        prctl,
        signal::{SigHandler, SigSet, SigmaskHow, Signal, kill, raise, signal},
        signalfd::{SfdFlags, SignalFd},
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::Pid,
};

pub struct Supervisor {
    signals: SignalFd,
    inherited_mask: SigSet,
}

pub enum Ending {
    Exited(u8),
    Killed(Signal),
}

impl Supervisor {
    /// Blocks signals in this thread, which must be the only one so far.
    pub fn new() -> Result<Self> {
        let mut taken: SigSet = Signal::iterator().collect();
        taken.remove(Signal::SIGPIPE);
        // If SIGCHLD were ignored, the kernel would discard the child's status.
        restore_default(Signal::SIGCHLD);
        let inherited_mask = taken.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        Ok(Self { signals: SignalFd::with_flags(&taken, SfdFlags::SFD_CLOEXEC)?, inherited_mask })
    }

    pub fn spawn(&self, mut command: Command) -> io::Result<Pid> {
        let mask = self.inherited_mask;
        let prepare = move || {
            // SIGKILL cannot be caught, so the kernel has to pass it on.
            prctl::set_pdeathsig(Signal::SIGKILL)?;
            Ok(mask.thread_set_mask()?)
        };
        // SAFETY: the closure makes two system calls and nothing else.
        let child = unsafe { command.pre_exec(prepare) }.spawn()?;
        Ok(Pid::from_raw(child.id().cast_signed()))
    }

    pub fn wait(&self, child: Pid) -> Result<Ending> {
        loop {
            let Some(info) = self.signals.read_signal()? else { continue };
            let signal = Signal::try_from(info.ssi_signo.cast_signed())?;
            // A terminal signals the whole process group, and a launcher takes a second Ctrl-C as
            // an order not to clean up. Only a hangup may reach the session's leader alone.
            let child_has_it = info.ssi_code == libc::SI_KERNEL && signal != Signal::SIGHUP;
            if signal != Signal::SIGCHLD && !child_has_it {
                kill(child, signal)?;
            }
            match waitpid(child, Some(WaitPidFlag::WNOHANG | WaitPidFlag::WUNTRACED))? {
                WaitStatus::Exited(_, code) => return Ok(Ending::Exited(code as u8)),
                WaitStatus::Signaled(_, signal, _) => return Ok(Ending::Killed(signal)),
                // Whoever sent SIGSTOP to the child alone will not wake this process.
                WaitStatus::Stopped(_, signal) if signal != Signal::SIGSTOP => suffer(signal),
                _ => {}
            }
        }
    }
}

impl Ending {
    pub fn is_success(&self) -> bool {
        matches!(self, Self::Exited(0))
    }

    /// Ends this process in the same way, or gives the code that does.
    pub fn pass_on(self) -> ExitCode {
        match self {
            Self::Exited(code) => code.into(),
            Self::Killed(signal) => {
                // A core of this process would overwrite the child's.
                let _ = prctl::set_dumpable(false);
                suffer(signal);
                // The first process of a PID namespace survives its own signals.
                (128 + signal as u8).into()
            }
        }
    }
}

/// Takes the default action of `signal`.
fn suffer(signal: Signal) {
    restore_default(signal);
    let only = SigSet::from(signal);
    let _ = (only.thread_unblock(), raise(signal), only.thread_block());
}

fn restore_default(which: Signal) {
    // SAFETY: no handler is installed. It fails only for signals that are always at their default.
    let _ = unsafe { signal(which, SigHandler::SigDfl) };
}
