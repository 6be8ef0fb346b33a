//! Asks Slurm about a job, to tell why gpuacct has no figures for it.
//!
//! Slurm is asked as the caller, so this reveals nothing that the caller's own squeue would not.

use std::time::Duration;

use gpuacct_protocol::query::Viewer;
use gpuacct_slurm::command::Command;
use gpuacct_slurm::conf;
use gpuacct_slurm::job_id::JobId;
use gpuacct_slurm::lookup::{self, SlurmJob};
use gpuacct_units::name::Name;

/// The answer only improves a message, so it is not worth a long wait.
const TIMEOUT: Duration = Duration::from_secs(3);

/// This host's own Slurm.
pub struct LocalSlurm {
    /// False if there is none, if the job is on another cluster, or once Slurm has failed to answer.
    is_worth_asking: bool,
    tracks_gpus: Option<bool>,
}

impl LocalSlurm {
    /// `clusters` are those that the user chose. An empty list means all.
    pub fn among(clusters: &[String]) -> Self {
        let is_chosen =
            |own: String| clusters.is_empty() || clusters.iter().any(|name| Name::same(name, &own));
        Self { is_worth_asking: conf::cluster_name(None).is_some_and(is_chosen), tracks_gpus: None }
    }

    fn output(&mut self, program: &str, arguments: &[&str]) -> Option<String> {
        if !self.is_worth_asking {
            return None;
        }
        match Command::new(program).args(arguments).within(TIMEOUT).run() {
            Ok(ran) if ran.status.success() => Some(ran.stdout),
            Ok(ran) => ran.stderr.contains("Invalid job id").then(String::new),
            Err(_) => {
                self.is_worth_asking = false;
                None
            }
        }
    }

    /// What slurmctld has for `id`. It forgets a job minutes after the end. None if it does not answer.
    pub fn recent(&mut self, id: JobId) -> Option<Vec<SlurmJob>> {
        let job = match id {
            JobId::HetComponent(component) => component.leader_id.to_string(),
            _ => id.to_string(),
        };
        let arguments =
            ["--noheader", "--states=all", "--Format", lookup::SQUEUE_FORMAT, "--jobs", &job];
        let mut jobs = lookup::from_squeue(&self.output("squeue", &arguments)?);
        jobs.retain(|job| job.is_named_by(id));
        Some(jobs)
    }

    /// What slurmctld has for `id`, or else what slurmdbd has. None if that leaves the matter open.
    pub fn any(&mut self, id: JobId) -> Option<Vec<SlurmJob>> {
        let recent = self.recent(id)?;
        if !recent.is_empty() {
            return Some(recent);
        }
        let arguments = ["-nPX", "--format", lookup::SACCT_FORMAT, "--jobs", &id.to_string()];
        let output = self.output("sacct", &arguments)?;
        if self.tracks_gpus.is_none() && !output.is_empty() {
            let config = self.output("scontrol", &["show", "config"]);
            self.tracks_gpus = config.as_deref().map(lookup::tracks_gpus);
        }
        let mut jobs = lookup::from_sacct(&output, self.tracks_gpus == Some(true));
        jobs.retain(|job| job.is_named_by(id));
        Some(jobs)
    }
}

/// Why gpuacct has no run of a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Absence {
    /// Slurm could not be asked.
    Unexplained,
    UnknownToSlurm,
    Private,
    NoGpus,
    NotStarted,
    EndedBeforeStart,
    /// It is running, and the first record has yet to come.
    NotReportedYet,
    /// It has ended. Slurm may not show whether it had GPUs.
    NotReported {
        had_gpus: bool,
    },
}

impl Absence {
    /// Reads Slurm's answer, which is none if there was no answer.
    pub fn of(answer: Option<&[SlurmJob]>, viewer: &Viewer) -> Self {
        let Some(jobs) = answer else { return Self::Unexplained };
        let with_gpus = Vec::from_iter(jobs.iter().filter(|job| job.has_gpus != Some(false)));
        let started = Vec::from_iter(with_gpus.iter().filter(|job| job.start_s.is_some()));
        if jobs.is_empty() {
            Self::UnknownToSlurm
        } else if with_gpus.is_empty() {
            Self::NoGpus
        } else if !jobs.iter().any(|job| viewer.sees_job_of(job.uid, Some(&job.account))) {
            Self::Private
        } else if started.is_empty() {
            let is_over = with_gpus.iter().all(|job| job.is_over());
            if is_over { Self::EndedBeforeStart } else { Self::NotStarted }
        } else if started.iter().all(|job| job.is_over()) {
            Self::NotReported { had_gpus: started.iter().any(|job| job.has_gpus.is_some()) }
        } else {
            Self::NotReportedYet
        }
    }

    /// Whether the viewer will never get figures for the job.
    pub fn is_lasting(self) -> bool {
        matches!(self, Self::Private | Self::NoGpus | Self::EndedBeforeStart)
    }

    /// The words that follow "job 123 was not found: ".
    pub fn reason(self, viewer: &Viewer) -> &'static str {
        let sees_all = *viewer == Viewer::Everything;
        match self {
            Self::Unexplained if sees_all => {
                "it may have had no GPUs, may not have started, or its record may not have arrived yet"
            }
            Self::Unexplained => {
                "it may have had no GPUs, may not have started, may be private to another user, or \
                 its record may not have arrived yet"
            }
            Self::UnknownToSlurm => "Slurm shows you no such job either; check the id",
            Self::Private => "it belongs to another user, and is private",
            Self::NoGpus => "Slurm lists no GPUs for it, and only GPU jobs are recorded",
            Self::NotStarted => "it has not started yet; squeue says why",
            Self::EndedBeforeStart => "it ended before it was given any nodes",
            Self::NotReportedYet => {
                "it is running, but no node has reported it yet; try again in a minute"
            }
            Self::NotReported { had_gpus: true } => {
                "it had GPUs and has ended, but no record of it is stored; if it has just ended, \
                 use --wait, and otherwise ask an admin to run `gpuacct reconcile`"
            }
            Self::NotReported { had_gpus: false } => {
                "it has ended, and probably had no GPUs; sacct does not track them here"
            }
        }
    }
}
