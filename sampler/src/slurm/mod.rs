//! Asks Slurm, as root and with deadlines. Only JSON and delimited fields are read: the text of
//! `scontrol show job` can be forged with a job name.

mod command;
mod detail;
pub mod gres;
pub mod queue;

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gpuacct_config::slurm::conf_file;
use serde::{Deserialize, Serialize};

use crate::bind::Claim;
use crate::host::Process;

const USUAL_DIRS: [&str; 4] = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin"];
const SLURMD_START_MS: i64 = 10_000;

/// Where this node's Slurm is. Hooks have no `PATH`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slurm {
    pub conf: Option<PathBuf>,
    sbin: Option<PathBuf>,
}

impl Slurm {
    /// From this process's environment, and from the slurmstepd that ran it if there is one.
    pub fn around(slurmstepd: Option<Process>) -> Self {
        let program = slurmstepd.and_then(Process::program);
        Self {
            conf: env::var_os("SLURM_CONF").map(PathBuf::from),
            sbin: program.as_deref().and_then(Path::parent).map(Path::to_owned),
        }
    }

    fn program(&self, name: &str) -> PathBuf {
        let own = self.sbin.iter().flat_map(|sbin| [sbin.clone(), sbin.with_file_name("bin")]);
        let mut places = own.chain(USUAL_DIRS.map(PathBuf::from)).map(|dir| dir.join(name));
        places.find(|place| place.is_file()).unwrap_or_else(|| name.into())
    }

    /// Under `PrologFlags=RunInJob` no SPANK prolog or epilog runs. True if it cannot be told.
    pub fn may_skip_prologs(&self) -> bool {
        gpuacct_config::slurm::setting(self.conf.as_deref(), "PrologFlags")
            .is_none_or(|flags| flags.is_some_and(|f| f.contains("runinjob")))
    }

    pub fn cluster_name(&self) -> Option<String> {
        gpuacct_config::slurm::cluster_name(self.conf.as_deref())
    }

    /// Slurm's name for this host, which is usually its short host name.
    pub fn node_name(&self) -> String {
        let (host, aliases) = (
            crate::host::short_name(),
            command::run(self, "scontrol", &["show", "aliases"], &[], 5),
        );
        let aliases = aliases
            .and_then(command::Output::require_success)
            .map(|output| output.stdout)
            .unwrap_or_default();
        match aliases.split_whitespace().collect::<Vec<_>>()[..] {
            [only] => only.into(),
            _ => host,
        }
    }

    /// Under cgroup v2, `slurmd -G` makes slurmstepd's systemd scope if there is none. A slurmd
    /// that is making it at the same moment would die.
    pub fn has_started(&self, boot_ms: i64) -> bool {
        let is_settled = |slurmd: Process| slurmd.age_ms(boot_ms) >= SLURMD_START_MS;
        conf_file(self.conf.as_deref()).is_some_and(|conf| conf.exists())
            && Process::slurmds().into_iter().any(is_settled)
    }

    pub fn gres_table(&self, node: &str) -> Result<gres::Table> {
        // Without a file, it would fetch the config and rewrite the running slurmd's copy.
        let conf =
            conf_file(self.conf.as_deref()).context("no slurm.conf was found; set SLURM_CONF")?;
        let slurm = Self { conf: Some(conf), ..self.clone() };
        let output =
            command::run(&slurm, "slurmd", &["-G", "-N", node], &[], 60)?.require_success()?;
        Ok(gres::Table::parse(&(output.stderr + &output.stdout), gres::minor_of))
    }

    /// None if slurmctld has forgotten the job.
    pub fn job(&self, job_id: u32) -> Result<Option<queue::Row>> {
        let delimiter = queue::random_delimiter()?;
        let environment = [
            // Not an argument, which users could read in time to put the delimiter in a job name.
            ("SQUEUE_FORMAT2", &*queue::format(&delimiter)),
            ("SLURM_TIME_FORMAT", "%s"),
        ];
        let words = ["--noheader", "--states=all", "--local", "--jobs", &job_id.to_string()];
        let output = command::run(self, "squeue", &words, &environment, 10)?;
        if output.stderr.contains("Invalid job id") {
            return Ok(None);
        }
        let observed_ms = crate::clock::Moment::now().wall_ms;
        queue::parse(&output.require_success()?.stdout, &delimiter, job_id, observed_ms)
    }

    /// What the job holds on `node`. None once it has ended, when Slurm drops the detail.
    pub fn claims(&self, job_id: u32, node: &str) -> Result<Option<Vec<Claim>>> {
        let ask = |program, words| command::run(self, program, words, &[], 20)?.require_success();
        let id = job_id.to_string();
        let (one_job, every_job) = (["--json", "show", "job", &id], ["--json", "--jobs", &id]);
        // 22.05 has only the second, and there it lists every job.
        let output = ask("scontrol", &one_job).or_else(|_| ask("squeue", &every_job))?;
        detail::parse(&output.stdout, job_id, node)
    }
}
