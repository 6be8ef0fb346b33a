//! Runs the steps of a [`Pass`], which decides their order.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gpuacct_analysis::reclaim::{
    Action, Deed, Judged, Outcome, Pass, Queue, Step, Terms, cancellations,
};
use gpuacct_mail::{Delivery, idle};
use gpuacct_protocol::change::{Claim, Done, Reclaim, Release};
use gpuacct_protocol::query::Notices;
use gpuacct_protocol::query::Reclaims;
use gpuacct_slurm::command::Command;
use gpuacct_slurm::running::LiveJob;
use gpuacct_units::clock::{self, DAY_MS};
use gpuacct_units::millis::WallMs;
use gpuacct_units::period::Window;

use super::survey::{self, Survey};
use crate::app::App;
use crate::commands::notify::send::{self, Outgoing};
use crate::messages::note;

const POLL: Duration = Duration::from_secs(1);

/// Does what is due, and returns the jobs with what was done about each.
pub fn carry_out(jobs: Vec<Judged>, terms: Terms, survey: &Survey) -> Vec<Judged> {
    let mut pass = Pass::new(jobs, terms, survey.now());
    loop {
        let asked = match pass.step() {
            Step::End => return pass.into_jobs(),
            Step::Read(job_ids) => {
                std::thread::sleep(POLL);
                let began_ms = survey.now().steady_ms;
                let runs = survey.stored_runs(job_ids);
                runs.map(|runs| pass.after_reading(runs, began_ms, survey.now()))
            }
            Step::AskSlurm => {
                survey.ask_slurm_again().map(|queue| pass.after_asking(queue, survey.now()))
            }
            Step::Do(deed, job) => {
                let outcome = run(deed, job, survey.app).unwrap_or_else(|error| {
                    note(format_args!("job {}: {error:#}", job.run.summary.id()));
                    Outcome::Failed
                });
                pass.after_deed(outcome, survey.now());
                Ok(())
            }
        };
        if let Err(error) = asked {
            note(format_args!("{error:#}"));
            pass.after_failing();
        }
    }
}

fn run(deed: &Deed, job: &Judged, app: &App) -> Result<Outcome> {
    let live = || job.live.as_ref().context("Slurm does not have it");
    match deed {
        Deed::Claim(key) | Deed::ClaimReminder(key) => {
            let claim = Claim { key: key.clone(), now: WallMs(clock::now_ms()) };
            if app.backend.apply(claim)? == Done::Already {
                return Ok(Outcome::Taken);
            }
        }
        Deed::Release(key) => app.backend.apply(Release { key: key.clone() })?,
        Deed::Mail => {
            let config = &app.config.notify;
            let text = idle::mail(job, &app.config.reclaim, &app.pricing)?.format(config)?;
            if let Delivery::TimedOut = gpuacct_mail::send(&text, &config.command)? {
                note(format_args!("job {}: the mail command did not finish", job.run.summary.id()));
                return Ok(Outcome::Unsure);
            }
        }
        Deed::Tell => tell(live()?, &idle::line(job, &app.config.reclaim)?)?,
        Deed::Store(action) => store(*action, job, app)?,
        Deed::Cancel => cancel(live()?)?,
    }
    Ok(Outcome::Done)
}

fn store(action: Action, job: &Judged, app: &App) -> Result<()> {
    let event = job.event(action, clock::now_ms()).context("it is not idle")?;
    app.backend.apply(Reclaim(event.into()))
}

/// Writes a line to the job's log.
fn tell(live: &LiveJob, line: &str) -> Result<()> {
    Command::new("scontrol").args(["notify", &live.job_id.to_string(), line]).output()
        .map(drop)
        .context("the warning was mailed, but is not in its log, which only root and SlurmUser may write to")
}

fn cancel(live: &LiveJob) -> Result<()> {
    Command::new("scancel").args(["--state=RUNNING", &live.id().to_string()]).output()?;
    // With a filter, scancel can succeed without having cancelled anything.
    let is_running = survey::queue().is_ok_and(|queue| queue.jobs.contains_key(&live.job_id));
    ensure!(!is_running, "scancel did not end it; run this as root, or as SlurmUser");
    Ok(())
}

/// Tells the owners of the last day's cancellations, each once. Returns how many mails failed.
///
/// It goes by the stored record, so a mail that fails is sent by a later pass.
pub fn mail_cancellations(cluster: &str, app: &App) -> Result<usize> {
    let window = Window { start_ms: clock::now_ms() - DAY_MS, ..Window::ALL_TIME };
    let events = app.backend.ask(Reclaims { window })?;
    let mut due = Vec::from_iter(cancellations(&events).filter(|it| it.cluster == cluster));
    let keys = due.iter().map(|event| idle::cancellation_key(event)).collect();
    let unsent = app.backend.ask(Notices { keys })?;
    due.retain(|event| unsent.contains(&idle::cancellation_key(event)));
    if due.is_empty() {
        return Ok(0);
    }
    // A cancellation is stored just before it is made, so the record alone does not show that it was.
    let Queue { jobs, .. } = survey::queue()?;
    due.retain(|event| jobs.get(&event.job_id_raw).is_none_or(|it| it.start_s != event.start_s));
    let mut outgoing = Vec::new();
    for event in due {
        let mail = idle::cancellation(event, &app.clock.zone)?;
        let text = mail.format(&app.config.notify)?;
        outgoing.push(Outgoing { id: mail.id, text });
    }
    send::send_all(&outgoing, vec![], app)
}
