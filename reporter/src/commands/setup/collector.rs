//! Finds, starts and stops the collector on this host, with systemd or without.
//!
//! Without systemd, the collector holds a lock on a pid file beside its database. The kernel says
//! who holds a lock, so a stale or wrong number in the file is never acted on.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use gpuacct_config::Config;
use gpuacct_protocol::query::WhoAsks;
use gpuacct_slurm::child;
use rustix::fs::FlockOperation;
use rustix::io::Errno;
use rustix::process::{FlockType, Pid, Signal};

use super::services::COLLECTOR;
use crate::backend::Backend;

const SYSTEMCTL_TIMEOUT: Duration = Duration::from_secs(120);
/// The first start after an upgrade copies the database and migrates it. If that takes longer, the
/// collector goes on all the same.
const START_TIMEOUT: Duration = Duration::from_secs(120);
const STOP_TIMEOUT: Duration = Duration::from_secs(90);
const POLL: Duration = Duration::from_millis(100);

/// A collector that systemd or setup has started.
#[derive(Clone, Copy, Debug)]
pub struct Running {
    pub is_unit: bool,
    pub pid: Pid,
    /// Whether its program's file has been replaced since.
    pub is_outdated: bool,
}

impl Running {
    pub fn find(database: &Path) -> Option<Self> {
        let of_unit = has_systemd().then(unit_pid).flatten();
        let pid = of_unit.or_else(|| lock_holder(&pid_file(database)))?;
        let program = fs::read_link(format!("/proc/{}/exe", pid.as_raw_pid()));
        let is_outdated = program.is_ok_and(|path| path.to_string_lossy().ends_with(" (deleted)"));
        Some(Self { is_unit: of_unit.is_some(), pid, is_outdated })
    }

    pub fn stop_command(&self) -> String {
        match self.is_unit {
            true => format!("systemctl stop {COLLECTOR}"),
            false => format!("kill {}", self.pid.as_raw_pid()),
        }
    }

    /// Returns once it has ended.
    pub fn stop(&self, database: &Path) -> Result<()> {
        if self.is_unit {
            return systemctl(&["stop", COLLECTOR]).map(drop);
        }
        let is_there = || lock_holder(&pid_file(database)) == Some(self.pid);
        if is_there() {
            rustix::process::kill_process(self.pid, Signal::TERM)
                .context("cannot stop the collector")?;
        }
        let deadline = Instant::now() + STOP_TIMEOUT;
        while is_there() {
            ensure!(Instant::now() < deadline, "the collector does not stop; see its log");
            std::thread::sleep(POLL);
        }
        Ok(())
    }
}

pub fn pid_file(database: &Path) -> PathBuf {
    database.with_file_name("collector.pid")
}

pub fn log_file(database: &Path) -> PathBuf {
    database.with_file_name("collector.log")
}

/// Locks the pid file for as long as the result is kept. None if another collector has it.
pub fn claim_pid_file(path: &Path) -> Result<Option<File>> {
    let claim = || -> std::io::Result<_> {
        let mut file = File::options().write(true).create(true).truncate(false).open(path)?;
        match rustix::fs::fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::AGAIN | Errno::ACCESS) => return Ok(None),
            outcome => outcome?,
        }
        file.set_len(0)?;
        writeln!(file, "{}", std::process::id()).map(|()| Some(file))
    };
    claim().with_context(|| format!("cannot write {}", path.display()))
}

fn lock_holder(path: &Path) -> Option<Pid> {
    rustix::process::fcntl_getlk(File::open(path).ok()?, &FlockType::WriteLock.into()).ok()??.pid
}

pub fn answers(config: &Config) -> bool {
    Backend::new(config).ask(WhoAsks {}).is_ok()
}

/// Starts the unit, and waits until the collector answers.
pub fn start_unit(config: &Config) -> Result<()> {
    systemctl(&["start", COLLECTOR])?;
    let pid = unit_pid();
    await_answer(config, || pid.is_some() && unit_pid() == pid).with_context(|| {
        let mut journal = Command::new("journalctl");
        journal.args(["--unit", COLLECTOR, "--identifier", "gpuacct", "--lines=1", "--output=cat"]);
        let said = child::run(&mut journal, b"", SYSTEMCTL_TIMEOUT).map(|it| it.stdout);
        failure(&said.unwrap_or_default(), &format!("`journalctl -u {COLLECTOR}`"))
    })
}

/// Runs a shell command that starts the collector, as cron would, and waits until that answers.
pub fn start_detached(user: &str, command: &str, config: &Config) -> Result<()> {
    let user = user_named(user).with_context(|| format!("there is no user {user}"))?;
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", &format!("exec env {command}")]).current_dir("/");
    shell.env_clear().env("PATH", "/usr/bin:/bin").uid(user.uid()).gid(user.primary_group_id());
    shell.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let mut child = shell.spawn().context("cannot run /bin/sh")?;
    let database = config.collector_database();
    // cron may have been first.
    let is_alive = || matches!(child.try_wait(), Ok(None)) || Running::find(database).is_some();
    await_answer(config, is_alive).with_context(|| {
        let log = log_file(database);
        match fs::read(&log) {
            Ok(text) => failure(&String::from_utf8_lossy(&text), &log.display().to_string()),
            Err(_) => format!("the collector's user cannot write {}", log.display()),
        }
    })
}

fn failure(log: &str, place: &str) -> String {
    format!(
        "the collector's log, {place}, ends with \"{}\"",
        log.lines().last().unwrap_or_default()
    )
}

fn await_answer(config: &Config, mut is_alive: impl FnMut() -> bool) -> Result<()> {
    let deadline = Instant::now() + START_TIMEOUT;
    loop {
        match Backend::new(config).ask(WhoAsks {}) {
            Ok(_) => return Ok(()),
            Err(_) if !is_alive() => bail!("the collector did not start"),
            Err(error) if Instant::now() > deadline => return Err(error),
            Err(_) => std::thread::sleep(POLL),
        }
    }
}

/// A user by name, or by a uid in digits.
pub fn user_named(name: &str) -> Option<uzers::User> {
    name.parse().ok().map_or_else(|| uzers::get_user_by_name(name), uzers::get_user_by_uid)
}

pub fn has_systemd() -> bool {
    Path::new("/run/systemd/system").is_dir()
}

/// Some of a unit's properties. There are none if systemd does not answer.
pub fn properties(unit: &str) -> BTreeMap<String, String> {
    let shown =
        systemctl(&["show", "--property=LoadState,UnitFileState,ActiveState,MainPID", unit]);
    let pair = |line: &str| line.split_once('=').map(|(key, value)| (key.into(), value.into()));
    shown.unwrap_or_default().lines().filter_map(pair).collect()
}

fn unit_pid() -> Option<Pid> {
    Pid::from_raw(properties(COLLECTOR).get("MainPID")?.parse().ok()?)
}

fn systemctl(words: &[&str]) -> Result<String> {
    let output = child::run(Command::new("systemctl").args(words), b"", SYSTEMCTL_TIMEOUT)?;
    Ok(gpuacct_slurm::command::succeeded("systemctl", output)?.stdout)
}
