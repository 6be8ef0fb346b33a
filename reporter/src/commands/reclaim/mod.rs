//! `gpuacct reclaim`: warns the owners of idle jobs, and then cancels the jobs.
//!
//! `survey` reads the running jobs and Slurm's queue, and `exemptions` checks the exempt names. The
//! decisions are those of `gpuacct_analysis::reclaim`, and `enforce` carries them out. `what_if`
//! tries a policy on past jobs, and `history` lists what has been done.

pub mod enforce;
pub mod exemptions;
mod history;
mod options;
pub mod survey;
mod what_if;

use anyhow::{Result, ensure};
use gpuacct_analysis::reclaim::exemptions::in_effect;
use gpuacct_analysis::reclaim::{Decision, Judged, Queue, Role, Spared, Terms, preview};
use gpuacct_protocol::query::{Filter, RequireAdmin};
use gpuacct_units::period::Window;
use gpuacct_units::text;

pub use self::options::Options;
use self::survey::Survey;
use crate::app::App;
use crate::args::output::TableSpec;
use crate::messages::{UsageError, note};
use crate::output::{Cell, Field, Footer, Unit};

pub fn run(options: &Options, app: &App) -> Result<()> {
    if options.history {
        return history::list(options, app);
    } else if options.what_if {
        let mut table = app.config.reclaim.table().clone();
        table.warn_after = options.warn_after.unwrap_or(table.warn_after);
        table.cancel_after = options.cancel_after.unwrap_or(table.cancel_after);
        let policy = table.try_into().map_err(anyhow::Error::msg)?;
        return what_if::list(&policy, options, app);
    }
    ensure!(
        !options.period.is_given() && options.filter.of_everyone(Window::ALL_TIME, app)? == Filter::default(),
        UsageError(
            "periods and filters are for --history and --what-if; otherwise reclaim looks at all running jobs that [reclaim] does not exempt".into()
        )
    );
    pass(options, app)
}

/// Lists the running jobs that are not at work, and with `--enforce` does what is due.
fn pass(options: &Options, app: &App) -> Result<()> {
    let acts = options.enforce && !options.dry_run;
    let fields = fields();
    let in_table = fields.each_ref().map(|field| field.name);
    let writer = options.output.open(TableSpec::new(&fields, &in_table, &app.clock.zone))?.uncut();

    app.backend.ask(RequireAdmin {})?;
    let cluster = survey::own_cluster()?;
    let policy = &app.config.reclaim;
    let mistakes = exemptions::mistakes(app)?;
    let parents = exemptions::account_parents(&app.config)?;
    let exempt = in_effect(policy, &app.config.findings.exempt, &parents);
    let role = Role::Reclaim { are_exemptions_known: mistakes.is_empty() };
    let terms = Terms { policy, exempt: &exempt, role };

    let mut survey = Survey::begin(vec![cluster.clone()], app);
    let runs = survey.stored_runs(vec![])?;
    let queue = if runs.is_empty() { Queue::default() } else { survey.ask_slurm(&runs)? };
    let mut jobs = survey::judge(runs, &queue, terms);
    jobs.retain(|job| job.decision != Decision::Spare(Spared::Working));
    let mut unsent_mails = Ok(0);
    if acts {
        app.backend.require_database()?;
        jobs = enforce::carry_out(jobs, terms, &survey);
        unsent_mails = enforce::mail_cancellations(&cluster, app);
    } else {
        preview(&mut jobs, policy.table().max_cancels, app.clock.now_ms);
    }

    let change = if options.dry_run { "give --enforce without --dry-run" } else { "add --enforce" };
    let nothing_done = || format!("Nothing was done. To warn and cancel, {change}.");
    let footer = Footer {
        caption: Vec::from_iter((!acts).then(nothing_done)),
        if_empty: Some("no job is idle".into()),
        ..Footer::default()
    };
    writer.write_all(&jobs, footer.with_json("enforced", acts))?;
    for mistake in &mistakes {
        note(format_args!("{mistake}; {}", exemptions::FIX));
    }
    let has_failed = |job: &&Judged| job.decision == Decision::Spare(Spared::ActionFailed);
    let failures = jobs.iter().filter(has_failed).count() + unsent_mails?;
    ensure!(failures == 0, "{} failed, as listed above", text::count(failures, "action"));
    ensure!(mistakes.is_empty() || !acts, "no job was cancelled, as said above");
    Ok(())
}

fn action_and_reason(decision: &Decision) -> (&'static str, &'static str) {
    match decision {
        Decision::Spare(spared) => ("spare", spared.why()),
        Decision::Excuse { .. } => ("excuse", "its comment covers this idleness"),
        Decision::Remind(_) | Decision::Warn(_) => {
            ("warn", "it is idle, and its owner has not been told")
        }
        Decision::Wait(it) if it.grace_ms.is_none() => ("wait", "it has no `cancel_after`"),
        Decision::Wait(_) => ("wait", "its owner has been warned, and still has time"),
        Decision::AwaitData(_) => ("wait", "its time is up, and it waits for newer data"),
        Decision::Cancel(_) => ("cancel", "it is still idle after its warning"),
    }
}

fn fields() -> [Field<Judged>; 6] {
    type F = Field<Judged>;
    [
        F::new("job_id", "JobID", |it| it.run.summary.id().to_string()),
        F::new("user", "User", |it| it.run.summary.job.user.clone()),
        F::new("gpus", "GPUs", |it| Unit::Amount.of(it.decision.evidence().map(|it| it.gpus))),
        F::new("idle_seconds", "Idle", |it| {
            Cell::seconds(it.decision.evidence().map(|it| it.idle_ms()))
        }),
        F::new("action", "Action", |it| action_and_reason(&it.decision).0),
        F::new("reason", "Reason", |it| action_and_reason(&it.decision).1),
    ]
}
