//! Carries the decisions out, and stores each with its evidence.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use gpuacct_analysis::reclaim::{Action, Decision, Event, Evidence, Spared};
use gpuacct_analysis::run::RunDetail;
use gpuacct_protocol::change::Change;
use gpuacct_slurm::running::LiveJob;

use super::survey::{self, Judged};
use super::warning;
use crate::app::App;
use crate::backend::WriteSession;
use crate::commands::notify::send::{self, Delivery};
use crate::messages::note;
use crate::{clock, slurm};

/// How long a pass waits for a job's next data. Nodes send every half minute.
const DATA_TIMEOUT: Duration = Duration::from_secs(45);
const POLL: Duration = Duration::from_millis(500);

/// Acts on each job, and corrects its decision if that was not carried out. Returns how many failed.
pub fn carry_out(jobs: &mut [Judged], app: &App) -> Result<usize> {
    app.backend.require_database()?;
    let mut failures = 0;
    for job in jobs {
        let outcome = match job.decision {
            Decision::Excuse { evidence, is_new: true } => {
                with_session(app, |session| store(job, Action::Excused, evidence, session))
            }
            Decision::Warn(evidence) => with_session(app, |it| warn(job, evidence, it, app)),
            Decision::Cancel(_) => cancel_if_still_idle(job, app),
            _ => Ok(()),
        };
        if let Err(error) = outcome {
            note(format_args!("job {}: {error:#}", job.run.summary.id()));
            job.decision = Decision::Spare(Spared::ActionFailed);
            failures += 1;
        }
    }
    Ok(failures)
}

fn with_session(app: &App, work: impl FnOnce(&mut WriteSession) -> Result<()>) -> Result<()> {
    let mut session = app.backend.open_for_changes()?;
    let outcome = work(&mut session);
    outcome.and(session.close())
}

fn live(job: &Judged) -> Result<&LiveJob> {
    job.live.as_ref().context("Slurm does not have it")
}

fn store(
    job: &Judged,
    action: Action,
    evidence: Evidence,
    session: &mut WriteSession,
) -> Result<()> {
    let facts = &job.run.summary.job;
    let event = Event {
        at_ms: clock::now_ms(),
        action,
        cluster: facts.cluster.clone(),
        job_id_raw: facts.job_id,
        job_id: job.run.summary.id().to_string(),
        start_s: live(job)?.start_s,
        user: facts.user.clone(),
        account: facts.account.clone(),
        evidence,
    };
    session.apply(&Change::Reclaim(event)).map(drop)
}

/// Does `action` unless this or another pass has done it already.
fn once(
    key: String,
    session: &mut WriteSession,
    action: impl FnOnce(&mut WriteSession) -> Result<()>,
) -> Result<()> {
    if session.apply(&Change::Claim { key: key.clone(), now_ms: clock::now_ms() })?.count == 0 {
        return Ok(());
    }
    let outcome = action(session);
    if outcome.is_err() {
        session.apply(&Change::Release { key })?;
    }
    outcome
}

/// What tells this step from the job's other steps, and from those of other runs. It has the hour,
/// so that a step is tried again if a pass was killed after claiming it.
fn step_name(job: &Judged) -> Result<String> {
    let (LiveJob { job_id, start_s, .. }, run) = (live(job)?, &job.run);
    let hour = clock::now_ms() / 3_600_000;
    Ok(format!("{} {job_id} {start_s} {} {hour}", run.summary.job.cluster, run.reclaims.len()))
}

/// A warning is stored, and its time begins to run, only once it has gone both ways.
fn warn(job: &Judged, evidence: Evidence, session: &mut WriteSession, app: &App) -> Result<()> {
    let live = live(job)?;
    let limits = app.config.reclaim.limits(&live.partition, &live.qos);
    let step = format!("{} {}", step_name(job)?, evidence.idle_since_ms / 60_000);
    let mail = warning::mail(&job.run.summary, &evidence, limits, format!("reclaim mail {step}"))?;
    let text = mail.format(&app.config.notify).map_err(anyhow::Error::msg)?;
    once(format!("reclaim warning {step}"), session, |session| {
        once(mail.id, session, |_| {
            let delivery = send::send(&text, &app.config.notify.command)?;
            ensure!(matches!(delivery, Delivery::Sent), "the mail command did not finish");
            Ok(())
        })?;
        tell(live, &warning::line(&job.run.summary, &evidence, limits))?;
        // Slurm's run time has gone on since it was asked.
        let waited_s = clock::now_ms().abs_diff(app.clock.now_ms).div_ceil(1000);
        let evidence = Evidence { used_s: evidence.used_s + waited_s, ..evidence };
        store(job, Action::Warned, evidence, session)
    })
}

/// Writes a line to the job's terminal, or to its log.
fn tell(live: &LiveJob, line: &str) -> Result<()> {
    slurm::output(slurm::command("scontrol").args(["notify", &live.job_id.to_string(), line]))
        .map(drop)
}

/// The job's data, once every node has measured it again. None if that takes too long.
fn newer_data(job: &Judged, app: &App) -> Result<Option<RunDetail>> {
    let (since_ms, deadline) = (clock::now_ms(), Instant::now() + DATA_TIMEOUT);
    let before = &job.run.summary;
    let is_newer = |run: &RunDetail| {
        (run.summary.job.job_id, run.summary.job.start_s) == (before.job.job_id, before.job.start_s)
            && run.nodes.iter().all(|node| node.span.end_ms >= since_ms)
    };
    loop {
        let found = survey::stored_runs(vec![before.id()], app)?.into_iter().find(is_newer);
        if found.is_some() || Instant::now() >= deadline {
            return Ok(found);
        }
        std::thread::sleep(POLL);
    }
}

fn cancel_if_still_idle(job: &mut Judged, app: &App) -> Result<()> {
    let Some(run) = newer_data(job, app)? else {
        job.decision = Decision::Spare(Spared::Stale);
        return Ok(());
    };
    *job = survey::judge(run, &survey::live_jobs()?, app);
    let Decision::Cancel(evidence) = job.decision else {
        // Whatever else is due is left to the next pass.
        if !matches!(job.decision, Decision::Spare(_)) {
            job.decision = Decision::Spare(Spared::HasChanged);
        }
        return Ok(());
    };
    let live = live(job)?;
    let key = format!("reclaim cancel {}", step_name(job)?);
    with_session(app, |session| {
        once(key, session, |session| {
            // It is stored first, so that no job is ever cancelled without a record.
            store(job, Action::Cancelled, evidence, session)?;
            let outcome = cancel(live);
            if outcome.is_err() {
                store(job, Action::CancelFailed, evidence, session)?;
            }
            outcome
        })
    })
}

fn cancel(live: &LiveJob) -> Result<()> {
    slurm::output(slurm::command("scancel").args(["--state=RUNNING", &live.id().to_string()]))?;
    // With a filter, scancel can succeed without having cancelled anything.
    let is_running = survey::live_jobs().is_ok_and(|jobs| jobs.contains_key(&live.job_id));
    ensure!(!is_running, "scancel did not end it; run this as root, or as a Slurm operator");
    Ok(())
}
