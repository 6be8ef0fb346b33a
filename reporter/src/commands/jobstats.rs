//! The part of `gpuacct reconcile` that writes jobstats' summaries to AdminComment.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use gpuacct_analysis::findings;
use gpuacct_analysis::run::RunDetail;
use gpuacct_protocol::query::Filter;
use gpuacct_slurm::admin_comment::{self, Row};
use gpuacct_slurm::command::{self, Command};
use gpuacct_slurm::job_id::JobId;
use gpuacct_slurm::release::Release;
use gpuacct_slurm::sacct::jobstats;
use gpuacct_units::text;

use super::job::named::Named;
use crate::app::App;
use crate::messages::note;

/// The first release whose sacctmgr keeps the case of a comment.
const FIRST_RELEASE: Release = Release::new(23, 2);
/// What slurmdbd's column holds.
const MAX_COMMENT_BYTES: usize = 65_535;
const IDS_PER_SACCT: usize = 500;

/// Fails if this host's sacctmgr would corrupt a summary.
pub fn check_release() -> Result<()> {
    let version = Command::new("sacctmgr").arg("--version").output()?;
    let number = version.split_whitespace().last().unwrap_or("");
    ensure!(
        Release::of_version(number) >= Some(FIRST_RELEASE),
        "--write-jobstats needs Slurm 23.02 or later, because the sacctmgr of {number} would turn \
         each summary into lower case; upgrade Slurm, or leave the flag out"
    );
    Ok(())
}

/// Writes a summary for each measured run of the filter that has ended, and has no AdminComment.
pub fn write(filter: &Filter, dry_run: bool, app: &App) -> Result<()> {
    let mut by_cluster: BTreeMap<String, Vec<(JobId, i64)>> = BTreeMap::new();
    for run in app.backend.runs(filter) {
        let run = run?;
        if run.job.end_s.is_some() && run.job.summary.is_none() {
            by_cluster
                .entry(run.job.cluster.clone())
                .or_default()
                .push((run.id(), run.job.start_s));
        }
    }

    let (mut written, mut unfit) = (0, 0);
    for (cluster, runs) in &by_cluster {
        for runs in runs.chunks(IDS_PER_SACCT) {
            let rows = sacct(cluster, runs.iter().map(|(id, _)| *id))?;
            for &(id, start_s) in runs.iter().filter(|it| admin_comment::is_free(&rows, it.0, it.1))
            {
                match comment(cluster, id, start_s, app)? {
                    Some(comment) => {
                        written += usize::from(dry_run || set(cluster, id, start_s, &comment)?)
                    }
                    None => unfit += 1,
                }
            }
        }
    }
    let verb = if dry_run { "would get" } else { "got" };
    note(format_args!(
        "{} {verb} a jobstats summary, and {unfit} cannot have one that is true",
        text::count(written, "job")
    ));
    Ok(())
}

fn sacct(cluster: &str, ids: impl Iterator<Item = JobId>) -> Result<Vec<Row>> {
    let delimiter = command::delimiter();
    let ids = Vec::from_iter(ids.map(|id| id.to_string())).join(",");
    let mut command = Command::new("sacct");
    command.args(["--allusers", "--allocations", "--noheader", "--parsable", "--whole-hetjob=no"]);
    command.args(["--format", admin_comment::FORMAT, "--delimiter", &delimiter, "--jobs", &ids]);
    let output = command.arg(format!("--clusters={cluster}")).output()?;
    admin_comment::parse(&output, &delimiter).context("sacct's output cannot be read")
}

/// None if the run's figures do not fit in a summary.
fn comment(cluster: &str, id: JobId, start_s: i64, app: &App) -> Result<Option<String>> {
    let clusters = [cluster.to_owned()];
    let named = Named::look_up(&[id], &clusters, &app.backend)?.into_iter().flatten();
    let runs: Vec<RunDetail> = named.flat_map(|it| it.runs).collect::<Result<_>>()?;
    let run = runs.iter().find(|run| (run.summary.id(), run.summary.job.start_s) == (id, start_s));
    let stats = run.and_then(|run| findings::jobstats(run, &app.config.findings));
    let comment = stats.as_ref().map(jobstats::write).transpose()?;
    Ok(comment.filter(|comment| comment.len() <= MAX_COMMENT_BYTES))
}

/// Looks once more, since sacctmgr cannot set a value only where there is none. False if it is taken.
fn set(cluster: &str, id: JobId, start_s: i64, comment: &str) -> Result<bool> {
    if !admin_comment::is_free(&sacct(cluster, [id].into_iter())?, id, start_s) {
        return Ok(false);
    }
    let mut command = Command::new("sacctmgr");
    command.args(["--immediate", "modify", "job", "where"]);
    command.args([format!("cluster={cluster}"), format!("jobid={id}")]);
    command.arg("set").arg(format!("AdminComment={comment}")).output().with_context(|| {
        format!("cannot write job {id}'s summary; this needs root, or Slurm's AdminLevel=Operator")
    })?;
    Ok(true)
}
