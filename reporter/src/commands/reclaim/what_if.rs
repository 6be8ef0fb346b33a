//! `gpuacct reclaim --what-if`: what a policy would have done to past jobs.

use anyhow::Result;
use gpuacct_analysis::findings::Exempt;
use gpuacct_analysis::reclaim::exemptions::{in_effect, mentions};
use gpuacct_analysis::reclaim::{Policy, Replayed, replay};
use gpuacct_analysis::run::RunSummary;
use gpuacct_protocol::query::{Cursor, QuietRun, QuietRuns};
use gpuacct_units::clock;
use gpuacct_units::millis::GpuMs;
use gpuacct_units::period::{Month, Window};
use gpuacct_units::text;

use super::exemptions;
use super::options::Options;
use crate::app::App;
use crate::args::output::TableSpec;
use crate::backend::in_pages;
use crate::messages::note;
use crate::names;
use crate::output::{Cell, Field, Footer, Unit, common_fields, scope};

/// How many jobs a table lists without `--limit`.
const TABLE_ROWS: usize = 20;

struct Row {
    run: RunSummary,
    replayed: Replayed,
}

impl Row {
    /// The GPU time that the run went on to hold after it would have been cancelled.
    fn won_ms(&self) -> Option<u64> {
        let rest = Window { start_ms: self.replayed.cancelled_ms?, ..self.run.span };
        let share = rest.length_ms() as f64 / self.run.span.length_ms().max(1) as f64;
        Some((self.run.usage?.allocated_ms as f64 * share) as u64)
    }
}

pub fn list(policy: &Policy, options: &Options, app: &App) -> Result<()> {
    let zone = &app.clock.zone;
    let fields = fields(app);
    let in_table = [
        "job_id",
        "name",
        "user",
        "state",
        "warnings",
        "cancelled",
        "won_back_gpu_hours",
        "worked_again",
    ];
    let writer = options.output.open(TableSpec::new(&fields, &in_table, zone))?;
    let last_month = zone.month_window(Month::of(app.clock.today()).previous());
    let window = match options.period.is_given() {
        true => options.period.window(last_month.start_ms, app)?,
        false => last_month,
    };
    let filter = options.filter.of_everyone(window, app)?;
    names::note_configured(mentions(policy, &Exempt::default()), app)?;

    let parents = exemptions::account_parents(&app.config).unwrap_or_else(|error| {
        note(format_args!("{error:#}"));
        Default::default()
    });
    let exempt = in_effect(policy, &app.config.findings.exempt, &parents);
    let (mut rows, mut unknown) = (Vec::new(), 0);
    let min_ms = policy.shortest_warn_ms();
    let ask = |after| app.backend.ask(QuietRuns { filter: filter.clone(), min_ms, after });
    for found in in_pages(Cursor::START, ask) {
        let QuietRun { run, stretches, last_work_ms } = found?;
        let job = &run.job;
        if exempt.covers(job) {
            continue;
        }
        unknown += usize::from(stretches.is_none());
        let [partition, qos] = [&job.partition, &job.qos].map(|it| it.as_deref().unwrap_or(""));
        let replayed =
            replay(&stretches.unwrap_or_default(), last_work_ms, policy.limits(partition, qos));
        rows.extend((replayed.warnings > 0).then_some(Row { run, replayed }));
    }
    rows.sort_by_key(|row| std::cmp::Reverse(row.won_ms()));
    let mut footer = footer(&rows, unknown, window, app);
    footer.notes.extend(scope::pruned(window, app)?);
    if let Some(summary) = &mut footer.if_empty
        && let Some(advice) = scope::advice(&filter, app)?
    {
        *summary += &format!(" {advice}.");
    }
    let limit = options.limit.or(writer.is_table().then_some(TABLE_ROWS)).unwrap_or(rows.len());
    if limit < rows.len() {
        let more = text::count(rows.len() - limit, "more job");
        footer.caption.push(format!("{more} would have been warned. To list them, raise --limit."));
        rows.truncate(limit);
    }
    Ok(writer.write_all(&rows, footer)?)
}

fn footer(rows: &[Row], unknown: usize, window: Window, app: &App) -> Footer {
    let cancelled = rows.iter().filter(|row| row.replayed.cancelled_ms.is_some()).count();
    let worked_again = rows.iter().filter(|row| row.replayed.worked_again).count();
    let won_ms = rows.iter().filter_map(Row::won_ms).sum();
    let [from, to] = [window.start_ms, window.end_ms.min(app.clock.now_ms)]
        .map(|time_ms| clock::to_the_minute(time_ms, &app.clock.zone));
    let summary = format!(
        "Of the jobs that began from {from} to {to}, {} would have been warned and {cancelled} cancelled, \
         which would have won back {}. {worked_again} of the cancelled went back to work later. \
         {} could not be judged, for lack of measurements.",
        rows.len(),
        text::gpu_hours(won_ms),
        text::count(unknown, "job")
    );
    let (lead, if_empty) =
        if rows.is_empty() { (vec![], Some(summary)) } else { (vec![summary], None) };
    Footer { lead, if_empty, ..Footer::default() }
        .with_json("warned", rows.len())
        .with_json("cancelled", cancelled)
        .with_json("worked_again", worked_again)
        .with_json("not_judged", unknown)
        .with_json("won_back_gpu_hours", Cell::gpu_hours(GpuMs(won_ms)).into_json())
}

fn fields(app: &App) -> Vec<Field<Row>> {
    type F = Field<Row>;
    let of_run = common_fields::run(&app.pricing).into_iter();
    let own = [
        F::new("warnings", "Warnings", |row| Unit::Integer.of_integer(Some(row.replayed.warnings))),
        F::new("cancelled", "Cancelled", |row| row.replayed.cancelled_ms.map(Cell::Time)),
        F::new("won_back_gpu_hours", "Won GPU-h", |row| {
            row.won_ms().map(GpuMs).map(Cell::gpu_hours)
        }),
        F::new("worked_again", "Worked again", |row| Cell::Flag(row.replayed.worked_again)),
    ];
    of_run.map(|field| field.within(|row: &Row| Some(&row.run))).chain(own).collect()
}
