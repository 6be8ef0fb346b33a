//! A machine with simulated GPUs and no Slurm.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use super::checks::Ran;
use super::host::{bin_dir, scratch_dir};

pub const LIBRARY: &str = "libnvidia-ml.so.1";

pub struct Machine {
    dir: tempfile::TempDir,
}

impl Machine {
    /// `init` is what `gpusim init` takes.
    pub fn new(init: &str) -> Self {
        let machine = Self { dir: scratch_dir() };
        fs::copy(bin_dir().join("libnvml_sim.so"), machine.path(LIBRARY)).unwrap();
        fs::write(machine.path("gpuacct.toml"), "").unwrap();
        machine.sh(&format!("gpusim init {init}")).ok();
        machine
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Misspells a function in the library, as if the driver were too old to have it.
    pub fn remove_symbol(&self, name: &str) {
        let (mut bytes, wanted) = (fs::read(self.path(LIBRARY)).unwrap(), format!("\0{name}\0"));
        let at =
            bytes.windows(wanted.len()).position(|window| window == wanted.as_bytes()).unwrap();
        bytes[at + 1] = b'X';
        fs::write(self.path(LIBRARY), bytes).unwrap();
    }

    pub fn command(&self, script: &str) -> Command {
        let path = format!("{}:{}", bin_dir().display(), std::env::var("PATH").unwrap());
        let mut command = Command::new("sh");
        command.args(["-c", script]).current_dir(&self.dir).env("PATH", path);
        command.env("LD_LIBRARY_PATH", self.dir.path()).env("GPUSIM_DIR", self.dir.path());
        // So that no test finds the Slurm, and with it the collector, of the host that it runs on.
        command.env("SLURM_CONF", "/dev/null");
        command.env("GPUACCT_CONFIG", self.path("gpuacct.toml")).env_remove("CUDA_VISIBLE_DEVICES");
        command
    }

    pub fn sh(&self, script: &str) -> Ran {
        Ran::of(&mut self.command(script))
    }

    /// The row of `gpuacct run --json` for a shell script.
    #[track_caller]
    pub fn measure(&self, script: &str) -> serde_json::Value {
        Ran::of(self.command("gpuacct run --json -- sh -ec \"$0\"").arg(script)).json()["rows"][0]
            .take()
    }
}
