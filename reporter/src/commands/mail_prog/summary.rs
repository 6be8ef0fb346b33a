//! The summary for a mail about a job's end, once its final figures are in.

use std::env;
use std::path::PathBuf;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use gpuacct_analysis::run::{RunDetail, RunSummary};
use gpuacct_config::Config;
use gpuacct_protocol::query::{Filter, Person};
use gpuacct_record::Member;
use gpuacct_slurm::job_id::JobId;
use gpuacct_units::period::Window;

use crate::app::App;
use crate::commands::job::named::Named;
use crate::commands::job::terminal::TerminalView;
use crate::commands::job::wait;
use crate::messages::note;

/// The values of `SLURM_JOB_MAIL_TYPE` with which a run is over.
const ENDINGS: [&str; 4] = ["Ended", "Failed", "Requeued", "Reached time limit"];
/// Nodes report a job as it starts, so one that is unknown for this long had no GPUs.
const UNKNOWN_WAIT: Duration = Duration::from_secs(5);
/// With the mail command's minute, this stays within slurmctld's two.
const MAX_WAIT: Duration = Duration::from_secs(40);
/// The time for the last question, after the wait.
const ANSWER_TIME: Duration = Duration::from_secs(10);
/// Runs with no data for this long are earlier attempts, or other jobs with the same id.
const RECENT_MS: i64 = 15 * 60_000;

/// The job that a mail is about.
struct Job {
    id: JobId,
    cluster: String,
    owner: Person,
}

/// Empty if there is nothing to say, or if the answer does not come in time.
pub fn of_this_job(subject: &str, config: &Config, database: Option<PathBuf>) -> String {
    let Some(job) = ended_job(subject, |name| env::var(format!("SLURM_{name}")).ok()) else {
        return String::new();
    };
    let wait = Duration::from_millis(config.job_mail.wait.ms).min(MAX_WAIT);
    let (config, (sender, receiver)) = (config.clone(), mpsc::channel());
    thread::spawn(move || sender.send(summary(&job, wait, &App::new(config, database))));
    let answer =
        receiver.recv_timeout(wait + ANSWER_TIME).unwrap_or_else(|error| Err(error.into()));
    answer.unwrap_or_else(|error| {
        note(format_args!("this mail has no summary: {error:#}"));
        String::new()
    })
}

/// The job that slurmctld's variables describe, if the mail is about the end of a run.
fn ended_job(subject: &str, variable: impl Fn(&str) -> Option<String>) -> Option<Job> {
    variable("JOB_MAIL_TYPE").filter(|kind| ENDINGS.contains(&kind.as_str()))?;
    let number = |name| variable(name)?.parse::<u32>().ok();
    // A whole array and one of its tasks have the same variables.
    let id = match number("ARRAY_JOB_ID") {
        Some(leader_id) if subject.starts_with("Slurm Array Summary") => JobId::Plain(leader_id),
        Some(leader_id) => JobId::ArrayTask(Member { leader_id, index: number("ARRAY_TASK_ID")? }),
        None => JobId::Plain(number("JOB_ID")?),
    };
    let owner = Person { uid: number("JOB_UID")?, name: variable("JOB_USER") };
    Some(Job { id, cluster: variable("CLUSTER_NAME")?, owner })
}

fn summary(job: &Job, wait: Duration, app: &App) -> Result<String> {
    let filter = Filter {
        window: Window { start_ms: app.clock.now_ms - RECENT_MS, ..Window::ALL_TIME },
        owner: Some(job.owner.clone()),
        clusters: vec![job.cluster.clone()],
        job_ids: vec![job.id],
        ..Filter::default()
    };
    let began = Instant::now();
    let standing = wait::until(&filter, began + wait, &app.backend, |look| match look {
        Ok(stored) => stored.is_final() || stored.runs == 0 && began.elapsed() >= UNKNOWN_WAIT,
        Err(_) => true,
    })?;
    let runs: Vec<RunSummary> = app.backend.runs(&filter).collect::<Result<_>>()?;
    let Some(recent) = runs.first() else { return Ok(String::new()) };
    let Some(Some(named)) = Named::look_up(&[job.id], &filter.clusters, &app.backend)?.pop() else {
        return Ok(String::new());
    };

    // This runs with the right to see every job, and the id may have been another user's before.
    let is_recent = |run: &RunDetail| {
        let name = |it: &RunSummary| (it.job.job_id, it.job.start_s);
        runs.iter().any(|it| name(it) == name(&run.summary))
    };
    let named = Named {
        array: named.array.filter(|array| array.first.job.user == recent.job.user),
        runs: Box::new(named.runs.filter(|run| run.as_ref().is_ok_and(is_recent))),
    };
    let mut out = anstream::StripStream::new(Vec::new());
    TerminalView::new(&mut out, &app.clock.zone, &app.pricing, false).job(named)?;
    let caveat = if standing.is_final() { "" } else { "These figures are not final. " };
    let view = String::from_utf8(out.into_inner())?;
    Ok(format!("{view}\n{caveat}For more, run: gpuacct job {}\n", job.id))
}
