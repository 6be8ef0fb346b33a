//! Starts a daemon for a hook that has found none.
//!
//! Under systemd it must not stay in slurmd's cgroup: slurmd cannot be restarted while a process is
//! left there.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use crate::host;
use crate::slurm::Slurm;

const UNIT: &str = "gpuacct-sampler.service";
const UNIT_DIRS: [&str; 3] =
    ["/etc/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system"];

pub struct Launch<'a> {
    pub node: &'a str,
    pub config: Option<&'a Path>,
    pub slurm: &'a Slurm,
}

impl Launch<'_> {
    /// The daemon exits at once if the node already has one.
    pub fn detached(&self) -> io::Result<Child> {
        let mut command = Command::new(program()?);
        command.args(["daemon", "--detach"]);
        self.spawn(self.with_options(&mut command))
    }

    /// Replaces this process, and returns only if that fails.
    pub fn in_place(&self, is_detached: bool) -> io::Error {
        let mut command = match program() {
            Ok(program) => Command::new(program),
            Err(error) => return error,
        };
        command.arg("daemon").args(is_detached.then_some("--detach"));
        self.with_options(&mut command).exec()
    }

    /// None where systemd does not run. The child only asks, and then exits. Making a unit fails
    /// if it is there already, so a second try starts it by name.
    pub fn by_systemd(&self, is_second_try: bool) -> Option<Child> {
        std::fs::read_to_string("/proc/1/comm").ok().filter(|name| name == "systemd\n")?;
        let is_usual = self.node == host::short_name()
            && self
                .config
                .is_none_or(|path| path == Path::new(gpuacct_node_config::file::DEFAULT_PATH));
        let start = |unit: &str| {
            self.spawn(Command::new("systemctl").args(["start", "--no-block", unit])).ok()
        };
        let own_unit = format!("gpuacct-sampler-{}", self.node);
        if is_usual && UNIT_DIRS.iter().any(|dir| Path::new(dir).join(UNIT).exists()) {
            return start(UNIT);
        } else if is_second_try {
            return start(&own_unit);
        }
        let mut command = Command::new("systemd-run");
        command.args([
            "--quiet",
            "--no-block",
            "--collect",
            "--property=Restart=on-failure",
            "--property=RestartSec=1",
        ]);
        command.arg(format!("--unit={own_unit}"));
        command.args(
            self.slurm.conf.iter().map(|conf| format!("--setenv=SLURM_CONF={}", conf.display())),
        );
        command.arg(program().ok()?).arg("daemon");
        self.spawn(self.with_options(&mut command)).ok()
    }

    fn with_options<'c>(&self, command: &'c mut Command) -> &'c mut Command {
        command
            .args(["--node", self.node])
            .args(self.config.into_iter().flat_map(|path| [Path::new("--config"), path]))
    }

    fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        command.env_clear().envs(self.slurm.conf.iter().map(|conf| ("SLURM_CONF", conf)));
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
    }
}

/// The file that is at this program's path now, which after an upgrade is a new one.
fn program() -> io::Result<String> {
    let path = std::env::current_exe()?.to_string_lossy().into_owned();
    Ok(path.trim_end_matches(" (deleted)").to_owned())
}
