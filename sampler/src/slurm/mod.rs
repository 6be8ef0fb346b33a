//! Asks Slurm, as root and with deadlines. Only JSON and delimited fields are read: the text of
//! `scontrol show job` can be forged with a job name.

mod command;
mod detail;
pub mod gres;
mod gres_query;
pub mod queue;
pub mod round;
pub mod slurmd;

use std::env;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use command::TimedOut;
use detail::Details;
use slurmd::Slurmd;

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

    /// For a process that Slurm did not start. What its environment does not say is taken from
    /// the running slurmd, which may be installed anywhere.
    pub fn of_this_host() -> Self {
        let slurmd = Slurmd::all().into_iter().next();
        let found = Self::around(slurmd.as_ref().map(|slurmd| slurmd.process));
        Self { conf: found.conf.or_else(|| slurmd?.conf_file()), ..found }
    }

    /// None if there is none yet, as under configless Slurm before slurmd has fetched it.
    fn conf_file(&self) -> Option<PathBuf> {
        let beside_programs = || Some(self.sbin.as_ref()?.with_file_name("etc").join("slurm.conf"));
        let conf = gpuacct_slurm::conf::conf_file(self.conf.as_deref());
        conf.or_else(beside_programs).filter(|conf| conf.exists())
    }

    /// A key of slurm.conf, in lower case. The outer `None` means that it cannot be read.
    fn setting(&self, key: &str) -> Option<Option<String>> {
        gpuacct_slurm::conf::setting(Some(&self.conf_file()?), key)
    }

    fn program(&self, name: &str) -> PathBuf {
        let own = self.sbin.iter().flat_map(|sbin| [sbin.clone(), sbin.with_file_name("bin")]);
        let mut places = own.chain(USUAL_DIRS.map(PathBuf::from)).map(|dir| dir.join(name));
        places.find(|place| place.is_file()).unwrap_or_else(|| name.into())
    }

    /// Under `PrologFlags=RunInJob` no SPANK prolog or epilog runs. True if it cannot be told.
    pub fn may_skip_prologs(&self) -> bool {
        self.setting("PrologFlags")
            .is_none_or(|flags| flags.is_some_and(|f| f.contains("runinjob")))
    }

    /// Whether the site has a Prolog script. True if it cannot be told.
    pub fn may_run_prolog(&self) -> bool {
        self.setting("Prolog") != Some(None)
    }

    /// Whether the site has an Epilog script. True if it cannot be told.
    pub fn may_run_epilog(&self) -> bool {
        self.setting("Epilog") != Some(None)
    }

    pub fn cluster_name(&self) -> Option<String> {
        self.setting("ClusterName")?
    }

    /// Slurm's name for this host, which is usually its short host name. Before slurmd has
    /// started, that may be all that there is to go by.
    pub fn node_name(&self) -> String {
        if let [Slurmd { options: slurmd::Options { node: Some(name), .. }, .. }] =
            &Slurmd::all()[..]
        {
            return name.clone();
        }
        let aliases = command::run(self, "scontrol", &["show", "aliases"], &[], 5)
            .and_then(command::Output::require_success)
            .map(|output| output.stdout)
            .unwrap_or_default();
        match aliases.split_whitespace().collect::<Vec<_>>()[..] {
            [only] => only.into(),
            _ => crate::host::short_name(),
        }
    }

    /// Whether slurmd has its config, and has had time to look at the cards by itself.
    pub fn has_started(&self, boot_ms: i64) -> bool {
        let is_settled = |slurmd: Process| slurmd.age_ms(boot_ms) >= SLURMD_START_MS;
        Process::slurmds().into_iter().any(is_settled) && self.conf_file().is_some()
    }

    /// The node's GRES list. It needs a directory under `scratch` while it runs.
    pub fn gres_table(&self, node: &str, scratch: &Path) -> Result<gres::Table> {
        gres_query::table(self, node, scratch)
    }

    /// None if slurmctld has forgotten the job.
    ///
    /// It asks about one job only: given several ids, squeue fetches the whole queue.
    fn job(&self, job_id: u32) -> Result<Option<queue::Row>> {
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

    /// What a job holds on `node`. Slurm 22.05 can only list every job, so there the answer covers
    /// the node's other jobs too.
    fn details(&self, job_id: u32, node: &str) -> Result<Details> {
        let ask = |program, words| command::run(self, program, words, &[], 20);
        let id = job_id.to_string();
        let (one_job, every_job) = (["--json", "show", "job", &id], ["--json", "--jobs", &id]);
        let mut output = ask("scontrol", &one_job)?;
        if !output.succeeded && output.stderr.contains("option") {
            output = ask("squeue", &every_job)?;
        }
        detail::parse(&output.require_success()?.stdout, node)
    }
}
