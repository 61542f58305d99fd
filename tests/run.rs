//! `weft run` from the outside, with a shell in the launcher's place. `ci/tools` runs the real MPIs.

use std::{
    fs,
    io::{BufRead, BufReader, Read},
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Child, Command, Output, Stdio},
};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use tempfile::TempDir;

const RECORD: &str = "weft: transport=tcp tx_ops=3 tx_bytes=2048 rx_ops=0 rx_bytes=0";

/// A folder for the command to find a provider in. A shell never loads it.
struct Setup(TempDir);

impl Setup {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("libweft-fi.so"), "").unwrap();
        Self(folder)
    }

    fn run(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_weft"));
        command.arg("run").args(arguments);
        command.env("FI_PROVIDER_PATH", self.0.path()).env_remove("FI_WEFT_STATS");
        command
    }

    fn shell(&self, script: &str) -> Output {
        self.run(&["sh", "-c", script]).output().unwrap()
    }

    /// Starts a shell that runs `prelude` and then waits for its input to end.
    fn waiting_shell(&self, prelude: &str) -> Child {
        // bash can sit on a signal that comes just as it starts to read.
        let script = format!("{prelude}; echo ready; while read -rt 0.1; (($? > 128)); do :; done");
        let mut command = self.run(&["bash", "-c", &script]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0; b"ready\n".len()]).unwrap();
        child
    }
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}

#[test]
fn arguments_pass_untouched() {
    let words = ["a b", "", "$(id)", "--print", "--", "-q", "*"];
    let output = Setup::new().run(&["printf", "[%s]"]).args(words).output().unwrap();
    assert_eq!(text(&output.stdout), words.map(|word| format!("[{word}]")).concat());
}

#[test]
fn the_ending_passes_untouched() {
    let setup = Setup::new();
    assert_eq!(setup.shell("exit 42").status.code(), Some(42));
    assert_eq!(setup.shell("kill -TERM $$").status.signal(), Some(libc::SIGTERM));
    assert_eq!(setup.shell("kill -KILL $$").status.signal(), Some(libc::SIGKILL));
    assert_eq!(setup.run(&["./no-such-launcher"]).output().unwrap().status.code(), Some(127));
}

#[test]
fn signals_reach_the_launcher() {
    for signal in [Signal::TERM, Signal::USR1, Signal::USR2] {
        let mut weft = Setup::new().waiting_shell(&format!("trap 'exit 7' {}", signal.as_raw()));
        let _input = weft.stdin.take();
        kill_process(Pid::from_child(&weft), signal).unwrap();
        assert_eq!(weft.wait().unwrap().code(), Some(7), "{signal:?}");
    }
}

#[test]
fn the_launcher_does_not_outlive_a_kill() {
    let mut weft = Setup::new().waiting_shell("trap '' TERM");
    let _input = weft.stdin.take();
    weft.kill().unwrap();
    weft.wait().unwrap();
    assert_eq!(weft.stdout.unwrap().read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_job_can_be_stopped_and_continued() {
    // The kernel stops no process in an orphaned group, which this test's own may be.
    let setup = Setup::new();
    let mut weft =
        setup.run(&["sh", "-c", "kill -TSTP $$; exit 5"]).process_group(0).spawn().unwrap();
    let pid = Pid::from_child(&weft);
    assert!(waitpid(Some(pid), WaitOptions::UNTRACED).unwrap().unwrap().1.stopped());
    kill_process(pid, Signal::CONT).unwrap();
    assert_eq!(weft.wait().unwrap().code(), Some(5));
}

#[test]
fn the_counts_are_summed_and_shown_only_when_asked_for() {
    let (setup, script) = (Setup::new(), format!("printf '%s\\nown\\n' '{RECORD}' '{RECORD}' >&2"));
    let summary = "weft: carried 4.00 KiB in 6 operations over tcp\n";
    assert_eq!(text(&setup.shell(&script).stderr), format!("own\nown\n{summary}"));
    let mut asked = setup.run(&["--quiet", "sh", "-c", &script]);
    let stderr = asked.env("FI_WEFT_STATS", "on").output().unwrap().stderr;
    assert_eq!(text(&stderr), format!("{RECORD}\nown\n").repeat(2));
}

#[test]
fn a_job_that_weft_did_not_carry_is_pointed_out() {
    let output = Setup::new().run(&["--quiet", "true"]).output().unwrap();
    assert!(output.status.success());
    assert!(text(&output.stderr).starts_with("weft: carried nothing"));
}

#[test]
fn a_prompt_arrives_without_its_newline() {
    let setup = Setup::new();
    let mut weft = setup.run(&["sh", "-c", "printf 'Go on?' >&2; cat"]);
    let mut weft = weft.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut prompt = Vec::new();
    BufReader::new(weft.stderr.as_mut().unwrap()).read_until(b'?', &mut prompt).unwrap();
    assert_eq!(text(&prompt), "Go on?");
    assert!(weft.wait().unwrap().success());
}

#[test]
fn a_process_that_the_job_leaves_behind_holds_nothing_up() {
    let setup = Setup::new();
    let mut weft = setup.run(&["sh", "-c", "exec 3<&0; cat <&3 &"]);
    let mut weft = weft.stdin(Stdio::piped()).spawn().unwrap();
    let _input = weft.stdin.take();
    assert!(weft.wait().unwrap().success());
}

#[test]
fn a_wrong_setting_stops_the_job_and_a_misspelt_one_is_named() {
    let setup = Setup::new();
    let wrong = setup.run(&["echo", "ran"]).env("FI_WEFT_TOS", "high").output().unwrap();
    assert!(!wrong.status.success() && wrong.stdout.is_empty());
    assert!(text(&wrong.stderr).contains("FI_WEFT_TOS"));
    let misspelt = setup.run(&["true"]).env("FI_WEFT_TRANSPORT", "tcp").output().unwrap();
    assert!(text(&misspelt.stderr).contains("the nearest is FI_WEFT_TRANSPORTS"));
}

#[test]
fn printed_settings_survive_the_shell() {
    let (setup, odd) = (Setup::new(), "/it's $(a) `b` \"c\"");
    let mut print = setup.run(&["--print", "--mpi", "MPICH"]);
    print.env("FI_PROVIDER_PATH", format!("{}:{odd}", setup.0.path().display()));
    let script = text(&print.output().unwrap().stdout).to_owned();
    assert!(!script.contains("OMPI_"));
    let script = script + r#"printf %s "$MPIR_CVAR_NOLOCAL $FI_PROVIDER ${FI_PROVIDER_PATH#*:}""#;
    let shown = Command::new("sh").args(["-c", &script]).output().unwrap().stdout;
    assert_eq!(text(&shown), format!("1 weft {odd}"));
}
