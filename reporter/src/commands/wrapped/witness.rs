//! Tells a signal that was sent to this process alone from one that was sent to the whole job.
//!
//! Slurm signals every process of a step. To pass such a signal on would deliver it twice, and many
//! programs take a second one as the order to give up their checkpoint. The kernel does not say who
//! else got a signal. So an idle shell waits beside the command, and ends if it gets one too.

use std::ffi::c_int;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

/// The longest time between the copies of one signal. A signal for us alone is this much late.
const SPREAD: Duration = Duration::from_millis(250);
const POLL: Duration = Duration::from_millis(2);

pub struct Witness {
    script: String,
    /// It ends when this process does, because its input is then closed.
    shell: Option<Child>,
    /// The signal that ended the last shell, and when.
    last: Option<(c_int, Instant)>,
}

impl Witness {
    /// If no shell can be started, every signal counts as ours alone.
    pub fn start(signals: &[c_int]) -> Self {
        let traps = signals.iter().map(|signal| format!("trap 'exit {}' {signal}; ", 128 + signal));
        let script = traps.collect::<String>() + "read line";
        Self { shell: spawn(&script), script, last: None }
    }

    /// Notes the signal that has ended the shell, if one has, and starts a new shell.
    pub fn check(&mut self) {
        let Some(Ok(Some(status))) = self.shell.as_mut().map(Child::try_wait) else { return };
        let trapped = status.code().filter(|&code| code > 128).map(|code| code - 128);
        self.last = status.signal().or(trapped).map(|signal| (signal, Instant::now()));
        self.shell = self.last.and_then(|_| spawn(&self.script));
    }

    /// Whether the shell got `signal` at about this time.
    pub fn also_got(&mut self, signal: c_int) -> bool {
        let asked = Instant::now();
        loop {
            self.check();
            if self.last.take_if(|(got, at)| *got == signal && *at + SPREAD > asked).is_some() {
                return true;
            }
            if self.shell.is_none() || asked.elapsed() > SPREAD {
                return false;
            }
            thread::sleep(POLL);
        }
    }
}

fn spawn(script: &str) -> Option<Child> {
    // The script is not an argument, which would fill the screen of ps.
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", "eval \"$WAIT_FOR_SIGNAL\""]).env_clear().env("WAIT_FOR_SIGNAL", script);
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok()
}
