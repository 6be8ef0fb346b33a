//! Runs Slurm's commands. Every one goes through here, so every one has a deadline.

use std::ffi::OsStr;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, ChildStdout};
use std::time::Duration;

use gpuacct_units::text;

use crate::child::{self, Error, Output, Running};

pub(crate) const USUAL_TIMEOUT: Duration = Duration::from_secs(30);
/// The variables that would change what a command selects, or which cluster it asks.
const SETTINGS: [&str; 7] =
    ["SACCT_", "SQUEUE_", "SCANCEL_", "SCONTROL_", "SINFO_", "SSHARE_", "SLURM_CLUSTERS"];

pub struct Command {
    inner: process::Command,
    timeout: Duration,
}

impl Command {
    /// A command from the `PATH`, for this host's own cluster. It ignores the caller's own settings,
    /// reads times in UTC and prints Unix times.
    pub fn new(program: &str) -> Self {
        let mut command = Self { inner: process::Command::new(program), timeout: USUAL_TIMEOUT };
        command.without_variables(|name| SETTINGS.iter().any(|prefix| name.starts_with(prefix)));
        command.env("TZ", "UTC").env("SLURM_TIME_FORMAT", "%s");
        command
    }

    /// A command with no other environment than it is given.
    pub fn isolated(program: &Path) -> Self {
        let mut inner = process::Command::new(program);
        inner.env_clear();
        Self { inner, timeout: USUAL_TIMEOUT }
    }

    pub fn arg(&mut self, word: impl AsRef<OsStr>) -> &mut Self {
        self.inner.arg(word);
        self
    }

    pub fn args(&mut self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> &mut Self {
        self.inner.args(words);
        self
    }

    pub fn env(&mut self, name: &str, value: impl AsRef<OsStr>) -> &mut Self {
        self.inner.env(name, value);
        self
    }

    /// Keeps some of the caller's variables from it.
    pub fn without_variables(&mut self, is_unwanted: impl Fn(&str) -> bool) -> &mut Self {
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| is_unwanted(&name.to_string_lossy()))
        {
            self.inner.env_remove(name);
        }
        self
    }

    /// Puts it out of reach of Ctrl-C.
    pub fn in_own_group(&mut self) -> &mut Self {
        self.inner.process_group(0);
        self
    }

    /// Gives it another time than the usual 30 s.
    pub fn within(&mut self, timeout: Duration) -> &mut Self {
        self.timeout = timeout;
        self
    }

    /// Runs it. That it fails is no error here.
    pub fn run(&mut self) -> Result<Output, Error> {
        child::run(&mut self.inner, b"", self.timeout)
    }

    /// What it prints, if it succeeds.
    pub fn output(&mut self) -> Result<String, Error> {
        let output = self.run()?;
        Ok(succeeded(&child::name(&self.inner), output)?.stdout)
    }

    /// Starts it, for an output that is too large to collect. Its errors go to this process's stderr.
    pub fn stream(&mut self) -> Result<(ChildStdout, Running), Error> {
        child::stream(&mut self.inner, self.timeout)
    }
}

/// Turns a program's failure into an error, with the last line that it printed.
pub fn succeeded(program: &str, output: Output) -> Result<Output, Error> {
    if output.status.success() {
        return Ok(output);
    }
    let message = text::fit(output.stderr.trim().lines().last().unwrap_or("no message"), 200);
    Err(Error::Failed { program: program.into(), message })
}

/// A delimiter for a command's output. It is random, so that no user's text can contain it.
pub fn delimiter() -> String {
    format!("|{:016x}|", RandomState::new().hash_one(0))
}
