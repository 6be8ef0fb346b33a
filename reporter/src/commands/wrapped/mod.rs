//! What the wrappers share. `run`, `progress` and `mail-prog` always do their caller's work, so a
//! problem of our own is only a note. This runs the user's command, and passes signals and its exit
//! status on.

mod witness;

use std::ffi::c_int;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, ExitCode, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::{fs, io};

use gpuacct_config::Config;
use rustix::process::{DumpableBehavior, Pid, Signal, kill_process, set_dumpable_behavior};
use signal_hook::consts::signal::*;
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use self::witness::Witness;
use crate::messages::note;

/// The signals that ask a program to end.
const ENDING: [c_int; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
/// The others that a user may choose with sbatch's `--signal`, or that a limit raises.
const WARNING: [c_int; 7] = [SIGUSR1, SIGUSR2, SIGALRM, SIGURG, SIGXCPU, SIGXFSZ, SIGABRT];
const REAL_TIME: std::ops::RangeInclusive<c_int> = 34..=64;

/// What can be used of the config. A mistake in it is a note.
pub fn config(path: Option<&Path>) -> Config {
    let (config, mistake) = Config::load_for_wrapper(path);
    if let Some(error) = mistake {
        note(format_args!("{error}; going on without prices, and with defaults where needed"));
    }
    config
}

fn passed_on_signals() -> impl Iterator<Item = c_int> {
    ENDING.into_iter().chain(WARNING).chain(REAL_TIME)
}

/// Keeps the signals that are meant for a command from ending this process.
pub fn outlive_signals() {
    for signal in passed_on_signals() {
        let _ = signal_hook::flag::register(signal, Arc::new(AtomicBool::new(false)));
    }
}

/// A running command.
pub struct Wrapped {
    child: Child,
    signals: SignalsInfo<WithRawSiginfo>,
    witness: Witness,
}

impl Wrapped {
    /// Starts the command. If it cannot, it says why, and returns the status that a shell would.
    pub fn start(mut command: Command) -> Result<Self, ExitCode> {
        Self::spawn(&mut command).map_err(|error| {
            note(format_args!("cannot run {}: {error}", command.get_program().display()));
            ExitCode::from(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
        })
    }

    fn spawn(command: &mut Command) -> io::Result<Self> {
        let passed_on: Vec<_> = passed_on_signals().collect();
        let ignored_bits = ignored_signal_bits().unwrap_or(u64::MAX);
        let (ignored, others): (Vec<c_int>, Vec<c_int>) =
            passed_on.iter().partition(|&signal| ignored_bits >> (signal - 1) & 1 == 1);
        let signals = SignalsInfo::new(others.into_iter().chain([SIGCHLD]))?;
        let child = command.spawn()?;
        // These get their handlers late, so that the command inherits what nohup ignores.
        for signal in ignored {
            let _ = signals.add_signal(signal);
        }
        Ok(Self { child, signals, witness: Witness::start(&passed_on) })
    }

    /// Waits for the command, and passes on each signal that was sent to this process alone.
    pub fn wait(&mut self) -> io::Result<ExitStatus> {
        loop {
            if let Some(status) = self.child.try_wait()? {
                return Ok(status);
            }
            for info in self.signals.wait() {
                if info.si_signo == SIGCHLD {
                    self.witness.check();
                    continue;
                }
                // The terminal's signals have a positive code, and go to the command too.
                if !self.witness.also_got(info.si_signo) && info.si_code <= 0 {
                    send(info.si_signo, Pid::from_child(&self.child));
                }
            }
        }
    }

    /// Whether a signal that asks this process to end has come since the command ended.
    pub fn is_told_to_stop(&mut self) -> bool {
        self.signals.pending().any(|info| ENDING.contains(&info.si_signo))
    }
}

/// Bit N - 1 is set if this process ignores signal N.
fn ignored_signal_bits() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let bits = status.lines().find_map(|line| line.strip_prefix("SigIgn:"))?;
    u64::from_str_radix(bits.trim(), 16).ok()
}

fn send(signal: c_int, pid: Pid) {
    match Signal::from_named_raw(signal) {
        Some(signal) => drop(kill_process(pid, signal)),
        // rustix sends real-time signals only from unsafe code.
        None => {
            drop(Command::new("/bin/sh").arg("-c").arg(format!("kill -{signal} {pid}")).status())
        }
    }
}

/// The status as a shell gives it: 128 + N after signal N.
pub fn exit_code(status: ExitStatus) -> ExitCode {
    ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}

/// Dies of the signal that killed the command, so that Slurm records it. Otherwise returns its status.
pub fn end_like(status: ExitStatus) -> ExitCode {
    if let Some(signal) = status.signal() {
        // Our core file would replace the command's.
        let _ = set_dumpable_behavior(DumpableBehavior::NotDumpable);
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    }
    exit_code(status)
}
