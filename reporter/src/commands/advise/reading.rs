//! Finds out what a script asks for, and the most that Slurm can give it.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use gpuacct_slurm::conf::Conf;
use gpuacct_slurm::submit::ceiling::{self, Ceiling, Job};
use gpuacct_slurm::submit::cluster::Cluster;
use gpuacct_slurm::submit::request::Request;
use gpuacct_slurm::submit::trial::Trial;
use gpuacct_slurm::submit::{Options, script};
use gpuacct_units::known::Kind;
use gpuacct_units::text;

use crate::args::filters::caller;

const TIMEOUT: Duration = Duration::from_secs(15);
/// Slurm's own limit is 4 MiB, unless the site has raised it.
const MAX_SCRIPT_BYTES: u64 = 512 << 20;

/// A job, or one component of a heterogeneous job.
pub struct Component {
    pub request: Request,
    pub account: Option<String>,
    pub wckey: Option<String>,
    /// It has at least one.
    pub ceilings: Vec<Ceiling>,
    /// What it gets on its fewest nodes. Advice is worked out for that.
    pub compact: Ceiling,
    /// The names that are left to a default which Slurm has not told.
    pub untold: Vec<Kind>,
}

#[derive(Default)]
pub struct Reading {
    pub name: String,
    pub cluster: Option<String>,
    pub has_slurmdbd: bool,
    /// It is empty if the request is not understood.
    pub components: Vec<Component>,
    /// Why the request is not understood, or why Slurm would refuse it.
    pub problem: Option<String>,
    pub notes: Vec<String>,
}

impl Reading {
    /// It fails only if the script cannot be read.
    pub fn of(path: &Path, command_line: &[String]) -> Result<Self> {
        let bytes =
            read(path).with_context(|| format!("cannot read the script {}", path.display()))?;
        let name = path.file_name().unwrap_or_default().to_string_lossy().into();
        let mut reading = Self { name, ..Self::default() };
        let ignored = Vec::from_iter(script::ignored_lines(&bytes).iter().map(usize::to_string));
        if !ignored.is_empty() {
            reading.notes.push(format!(
                "sbatch ignores an #SBATCH line that is indented or follows a command. Here that is line {}.",
                text::some_of(&ignored)
            ));
        }
        if let Err(error) = reading.fill(path, &bytes, command_line) {
            reading.problem.get_or_insert(format!("{error:#}"));
        }
        Ok(reading)
    }

    fn fill(&mut self, path: &Path, bytes: &[u8], command_line: &[String]) -> Result<()> {
        let trial = self.trial(path, command_line)?;
        let options = match &trial {
            Some(trial) => trial.components.clone(),
            None => script::read(bytes, |name| std::env::var(name).ok(), command_line)
                .map_err(anyhow::Error::msg)?,
        };
        self.name = options.first().and_then(|it| it.get("job-name")).unwrap_or(&self.name).clone();
        let refusal = trial.as_ref().and_then(|trial| trial.refusal.as_ref());
        self.problem = refusal.map(|words| format!("sbatch would refuse it: {words}"));
        let request = |options: &Options| Request::of(options).map_err(anyhow::Error::msg);
        let requests = options.iter().map(request).collect::<Result<Vec<_>>>()?;
        let Some(first) = requests.first() else { bail!("sbatch did not list the job's options") };

        let user = caller().name;
        let cluster = trial
            .as_ref()
            .map(|_| Cluster::ask(first.cluster.as_deref(), user.as_deref(), TIMEOUT));
        let cluster = cluster.transpose()?;
        self.cluster =
            cluster.as_ref().and_then(Cluster::name).map(Into::into).or(first.cluster.clone());
        self.has_slurmdbd = cluster.as_ref().is_some_and(|it| it.config.has_slurmdbd());
        if cluster.as_ref().is_some_and(Cluster::may_rewrite_jobs) {
            self.notes.push("The site's job_submit plugin may change the request.".into());
        }
        let slurm = cluster.as_ref().zip(trial.as_ref());
        let components = requests.into_iter().map(|request| component(request, slurm));
        self.components = components.collect::<Result<_, _>>().map_err(anyhow::Error::msg)?;
        Ok(())
    }

    /// None if there is no Slurm to ask, or if it does not answer.
    fn trial(&mut self, path: &Path, command_line: &[String]) -> Result<Option<Trial>> {
        let why = if !matches!(Conf::of_this_host(), Ok(Some(conf)) if conf.value("ClusterName").is_some())
        {
            "this host has no Slurm".into()
        } else {
            match Trial::run(&std::path::absolute(path)?, command_line, TIMEOUT) {
                Ok(trial) => return Ok(Some(trial)),
                Err(error) => error.to_string(),
            }
        };
        self.notes.push(format!(
            "The request is taken as it is written, without Slurm's defaults, because {why}."
        ));
        Ok(None)
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let file = fs::metadata(path)?;
    // sbatch reads it again, which it could not do with a pipe.
    ensure!(file.is_file(), "it is not a regular file");
    ensure!(file.len() <= MAX_SCRIPT_BYTES, "it is too large to be one");
    Ok(fs::read(path)?)
}

fn component(request: Request, slurm: Option<(&Cluster, &Trial)>) -> Result<Component, String> {
    let defaults = slurm.and_then(|(cluster, _)| cluster.user.as_ref());
    let account = request.account.clone().or(defaults.and_then(|it| it.account.clone()));
    let wckey = request.wckey.clone().or(defaults.and_then(|it| it.wckey.clone()));
    let ceilings_of = |request: &Request| match slurm {
        Some((cluster, trial)) => {
            let (tried_partition, tried_cpus) = (trial.partition.as_deref(), trial.cpus);
            let job = Job { request, account: account.as_deref(), tried_partition, tried_cpus };
            ceiling::in_cluster(&job, cluster)
        }
        None => ceiling::as_written(request),
    };
    let ceilings = ceilings_of(&request)?;
    let compact = ceilings_of(&ceiling::on_fewest_nodes(&request))?.swap_remove(0);
    // Without slurmdbd, a job has no account or QOS unless it names one.
    let has_defaults = slurm.is_none_or(|(cluster, _)| cluster.config.has_slurmdbd());
    let untold = [
        (Kind::Account, has_defaults && account.is_none()),
        (
            Kind::Qos,
            has_defaults && request.qos.is_empty() && (defaults.is_none() || account.is_none()),
        ),
        (Kind::Partition, slurm.is_none() && request.partitions.is_empty()),
        (Kind::Cluster, slurm.is_none() && request.cluster.is_none()),
    ];
    let untold =
        untold.into_iter().filter_map(|(kind, is_untold)| is_untold.then_some(kind)).collect();
    Ok(Component { request, account, wckey, ceilings, compact, untold })
}
