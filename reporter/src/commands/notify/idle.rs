//! The mail about idle jobs. It comes from the same pass as `reclaim`'s, so an owner never gets both.

use std::collections::HashMap;

use anyhow::Result;
use gpuacct_analysis::reclaim::exemptions::in_effect;
use gpuacct_analysis::reclaim::{
    Decision, Judged, Policy, Queue, Role, Spared, Terms, idleness, preview, reminder_key,
};
use gpuacct_mail::{Mail, idle, is_plain};
use gpuacct_protocol::query::Notices;

use crate::app::App;
use crate::commands::reclaim::survey::{self, Survey};
use crate::commands::reclaim::{enforce, exemptions};
use crate::messages::note;

/// The mails that are due, by the data that is stored now.
pub fn mails(app: &App) -> Result<Vec<Mail>> {
    with_due_jobs(app, |mut jobs, _, _| {
        preview(&mut jobs, 0, app.clock.now_ms);
        jobs.iter()
            .filter(|job| is_due(job))
            .map(|job| Ok(idle::mail(job, &app.config.reclaim, &app.pricing)?))
            .collect()
    })
}

/// Sends each mail once its job's data is fresh. Returns how many failed.
pub fn send(app: &App) -> Result<usize> {
    with_due_jobs(app, |jobs, terms, survey| {
        let jobs = enforce::carry_out(jobs, terms, survey);
        Ok(jobs.iter().filter(|job| job.decision == Decision::Spare(Spared::ActionFailed)).count())
    })
}

fn is_due(job: &Judged) -> bool {
    matches!(job.decision, Decision::Remind(_) | Decision::Warn(_))
}

fn with_due_jobs<T: Default>(
    app: &App,
    work: impl FnOnce(Vec<Judged>, Terms, &Survey) -> Result<T>,
) -> Result<T> {
    let (config, policy) = (&app.config, &app.config.reclaim);
    let idle_after_ms = config.notify.idle_after.ms;
    let mut survey = Survey::begin(vec![], app);
    let mut runs = survey.stored_runs(vec![])?;
    runs.retain(|run| idleness(run).is_ok_and(|idle| idle.idle_ms() >= idle_after_ms));
    if runs.is_empty() {
        return Ok(T::default());
    }
    // Without Slurm no job is known to be due for a warning, so each gets the plain reminder.
    let from_slurm = exemptions::account_parents(config)
        .and_then(|parents| Ok((parents, survey.ask_slurm(&runs)?)));
    let (parents, queue) = from_slurm.unwrap_or_else(|error| {
        if policy.cancels() {
            note(format_args!("the mail about idle jobs will not speak of cancelling: {error:#}"));
        }
        (HashMap::new(), Queue::default())
    });
    let exempt = in_effect(policy, &config.findings.exempt, &parents);
    let of_findings = in_effect(&Policy::default(), &config.findings.exempt, &parents);
    let terms = Terms {
        policy,
        exempt: &exempt,
        role: Role::Notify { idle_after_ms, exempt: &of_findings },
    };

    let mut jobs = survey::judge(runs, &queue, terms);
    let keys = jobs.iter().map(|job| reminder_key(&job.run)).collect();
    let unsent = app.backend.ask(Notices { keys })?;
    jobs.retain(|job| match job.decision {
        Decision::Remind(_) => unsent.contains(&reminder_key(&job.run)),
        _ => is_due(job),
    });
    jobs.retain(|job| {
        let has_address = job.run.summary.job.user.as_deref().is_some_and(is_plain);
        if !has_address {
            let id = job.run.summary.id();
            note(format_args!("the name of job {id}'s owner is not a plain mail address"));
        }
        has_address
    });
    work(jobs, terms, &survey)
}
