//! Where this node's Slurm is, what its config says, and running its programs.

use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use gpuacct_slurm::child::{Error, Output};
use gpuacct_slurm::command::{Command, succeeded};
use gpuacct_slurm::conf::{self, Conf};
use gpuacct_slurm::slurmd_options::SlurmdOptions;
use serde::{Deserialize, Serialize};

use super::slurmd::Slurmd;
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
    /// Finds Slurm from this process's environment, and from the slurmstepd that ran it if there is one.
    pub fn around(slurmstepd: Option<Process>) -> Self {
        let program = slurmstepd.and_then(Process::program);
        Self {
            conf: env::var_os("SLURM_CONF").map(PathBuf::from),
            sbin: program.as_deref().and_then(Path::parent).map(Path::to_owned),
        }
    }

    /// Finds Slurm for a process that Slurm did not start. What its environment does not say is taken from
    /// the running slurmd, which may be installed anywhere.
    pub fn of_this_host() -> Self {
        let mut slurmds = Slurmd::all();
        // A host can run several Slurms, and the oldest slurmd may be of another.
        let conf = env::var_os("SLURM_CONF").map(PathBuf::from);
        slurmds.sort_by_cached_key(|slurmd| conf.is_some() && slurmd.conf_file() != conf);
        let slurmd = slurmds.into_iter().next();
        let found = Self::around(slurmd.as_ref().map(|slurmd| slurmd.process));
        Self { conf: found.conf.or_else(|| slurmd?.conf_file()), ..found }
    }

    /// slurm.conf. None if there is none yet, as under configless Slurm before slurmd has fetched it.
    pub fn conf_file(&self) -> Option<PathBuf> {
        let beside_programs = || Some(self.sbin.as_ref()?.with_file_name("etc").join("slurm.conf"));
        let conf = gpuacct_slurm::conf::conf_file(self.conf.as_deref());
        conf.or_else(beside_programs).filter(|conf| conf.exists())
    }

    pub fn read_conf(&self) -> Result<Conf, conf::Error> {
        Conf::read(&self.conf_file().ok_or(conf::Error::NotYet)?)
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

    /// Whether `PrologFlags` has `RunInJob`, under which no SPANK prolog or epilog runs. True if
    /// slurm.conf cannot be read.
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

    /// Whether the kernel keeps jobs to the GPUs that they are given. True if it cannot be told.
    pub fn may_confine_devices(&self) -> bool {
        let Some((conf, plugins)) = self.conf_file().zip(self.setting("TaskPlugin")) else {
            return true;
        };
        let cgroup_conf = conf.with_file_name("cgroup.conf");
        let constrains = gpuacct_slurm::conf::setting(Some(&cgroup_conf), "ConstrainDevices");
        plugins.is_some_and(|plugins| plugins.contains("cgroup"))
            && constrains.flatten().is_some_and(|value| ["yes", "true", "1"].contains(&&*value))
    }

    pub fn cluster_name(&self) -> Option<String> {
        self.setting("ClusterName")?
    }

    /// Slurm's name for this host, which is usually its short host name. Before slurmd has
    /// started, that may be all that there is to go by.
    pub fn node_name(&self) -> String {
        if let [Slurmd { options: SlurmdOptions { node: Some(name), .. }, .. }] = &Slurmd::all()[..]
        {
            return name.clone();
        }
        let aliases = self
            .run("scontrol", &["show", "aliases"], &[], 5)
            .and_then(|output| succeeded("scontrol", output))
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

    /// The same programs, with another slurm.conf.
    pub(super) fn with_conf(&self, conf: PathBuf) -> Self {
        Self { conf: Some(conf), ..self.clone() }
    }

    /// Runs one of Slurm's programs, with no other environment than it is given.
    pub(super) fn run(
        &self,
        program: &str,
        words: &[&str],
        environment: &[(&str, &str)],
        timeout_s: u64,
    ) -> Result<Output, Error> {
        let mut command = Command::isolated(&self.program(program));
        for (name, value) in environment {
            command.env(name, value);
        }
        if let Some(conf) = &self.conf {
            command.env("SLURM_CONF", conf);
        }
        command.args(words).within(Duration::from_secs(timeout_s)).run()
    }
}
