//! `gpuacct reclaim`: warns the owners of idle jobs, and then cancels the jobs.

mod enforce;
mod history;
mod survey;
mod warning;
mod what_if;

use anyhow::{Result, ensure};
use gpuacct_analysis::reclaim::{Decision, Never, Spared};
use gpuacct_units::duration::HumanDuration;
use gpuacct_units::text;

use self::survey::Judged;
use crate::app::App;
use crate::args::filters::{WindowArgs, starts_by_default};
use crate::args::output::{OutputArgs, TableSpec};
use crate::output::{Cell, Field, Footer, Unit};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("past"))]
#[command(after_help = "Only admins can use it. The limits are under [reclaim] in the config.")]
#[command(mut_arg("starttime", starts_by_default("see --history and --what-if")))]
pub struct Options {
    /// Warn and cancel. Without it, nothing is done
    #[arg(long, conflicts_with_all = ["past", "starttime", "endtime"])]
    enforce: bool,
    /// List what has been done, and the GPU-hours won back [default: in the last 30 days]
    #[arg(long, group = "past")]
    history: bool,
    /// Say what the limits would have done to past jobs [default: those of last month]
    #[arg(long, group = "past")]
    what_if: bool,
    /// Try this in place of the config's `warn_after`
    #[arg(long, requires = "what_if", conflicts_with_all = ["enforce", "history"], value_name = "TIME")]
    warn_after: Option<HumanDuration>,
    /// Try this, or `never`, in place of the config's `cancel_after`
    #[arg(long, requires = "what_if", conflicts_with_all = ["enforce", "history"], value_name = "TIME", value_parser = |text: &str| Never::try_from(text.to_owned()))]
    cancel_after: Option<Never>,
    #[command(flatten)]
    window: WindowArgs,
    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(options: &Options, app: &App) -> Result<()> {
    if options.history {
        return history::list(&options.window, &options.output, app);
    } else if options.what_if {
        let mut table = app.config.reclaim.table().clone();
        table.warn_after = options.warn_after.unwrap_or(table.warn_after);
        table.cancel_after = options.cancel_after.unwrap_or(table.cancel_after);
        let policy = table.try_into().map_err(anyhow::Error::msg)?;
        return what_if::list(&policy, &options.window, &options.output, app);
    }
    let fields = fields();
    let in_table = fields.each_ref().map(|field| field.name);
    let writer = options.output.open(TableSpec::new(&fields, &in_table, &app.clock.zone))?.uncut();

    let mut jobs = survey::running_jobs(app)?;
    jobs.retain(|job| job.decision != Decision::Spare(Spared::Working));
    survey::limit_cancels(&mut jobs, app.config.reclaim.table().max_cancels);
    let failures = if options.enforce { enforce::carry_out(&mut jobs, app)? } else { 0 };

    let dry_run = "Nothing was done. To warn and cancel, add --enforce.";
    let footer = Footer {
        caption: Vec::from_iter((!options.enforce).then(|| dry_run.into())),
        if_empty: Some("no job is idle".into()),
        ..Footer::default()
    };
    writer.write_all(&jobs, footer.with_json("enforced", options.enforce))?;
    ensure!(failures == 0, "{} failed, as listed above", text::count(failures, "action"));
    Ok(())
}

fn action_and_reason(decision: &Decision) -> (&'static str, &'static str) {
    match decision {
        Decision::Spare(spared) => ("spare", spared.why()),
        Decision::Excuse { .. } => ("excuse", "its comment covers this idleness"),
        Decision::Warn(_) => ("warn", "it is idle, and its owner has not been told"),
        Decision::Wait(it) if it.grace_ms.is_none() => ("wait", "it has no `cancel_after`"),
        Decision::Wait(_) => ("wait", "its owner has been warned, and still has time"),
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
