//! `gpuacct underused`: the runs that wasted GPU time, and why.

use anyhow::Result;
use gpuacct_analysis::findings::{Id, Ids};
use gpuacct_protocol::query::{
    Dimension, Filter, Group, GroupStanding, Rank, Ranking, Selection, Underused,
};
use gpuacct_units::millis::GpuMs;
use gpuacct_units::text;
use gpuacct_view::coverage::Basis;
use gpuacct_view::scope::Clipped;

use crate::app::App;
use crate::args::filters::FilterArgs;
use crate::args::keys;
use crate::args::output::{OutputArgs, TableSpec};
use crate::args::period::PeriodArgs;
use crate::output::field::{self, NamedCell};
use crate::output::findings::{self, WastedGpus};
use crate::output::{Cell, Field, Footer, Unit, common_fields, scope};

#[derive(clap::Args)]
pub struct Options {
    /// List at most this many jobs, or groups
    #[arg(long, alias = "top", default_value_t = 20, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    limit: u32,
    /// Add the waste up by these keys, such as user or project
    #[arg(long, value_delimiter = ',', value_name = "KEYS", value_parser = keys::parser())]
    by: Vec<Dimension>,
    /// Put the most GPU-hours first (idle, or wasted where that is more), or the most wasted money
    #[arg(long, alias = "sort", default_value = "hours", value_name = "WHAT")]
    rank: Order,
    /// Only jobs with any of these findings, such as never-used,idle-tail
    #[arg(long, value_delimiter = ',', value_name = "LIST", value_parser = findings::parse_id)]
    cause: Vec<Id>,
    /// Only jobs with an efficiency below this
    #[arg(long, alias = "threshold", value_name = "PERCENT", value_parser = amount)]
    below: Option<f64>,
    /// Only jobs that wasted at least this many GPU-hours
    #[arg(long, default_value = "0", value_name = "HOURS", value_parser = amount)]
    min_hours: f64,
    #[command(flatten)]
    period: PeriodArgs,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Order {
    #[value(alias = "idle")]
    Hours,
    #[value(alias = "cost")]
    Money,
}

fn amount(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse::<f64>().ok();
    number.filter(|number| (0.0..1e12).contains(number)).ok_or("write a number, 0 or more")
}

pub fn run(options: &Options, app: &App) -> Result<()> {
    let question = question(options, app)?;
    if question.by.is_empty() {
        list_runs(question, options, app)
    } else {
        list_groups(question, options, app)
    }
}

fn question(options: &Options, app: &App) -> Result<Underused> {
    let filter = options.filter.since_midnight(&options.period, app)?;
    let by = keys::without_repeats(&options.by);
    let causes = if options.cause.is_empty() {
        Ids::waste()
    } else {
        options.cause.iter().copied().collect()
    };
    let rank = match options.rank {
        Order::Hours => Rank::Time,
        Order::Money if !app.pricing.has_rates => {
            anyhow::bail!("ranking by money needs rates; add [[billing.rate]] to the config")
        }
        Order::Money => Rank::Money,
    };
    Ok(Underused {
        with_leaders: false,
        with_standings: true,
        filter,
        selection: Selection {
            causes,
            is_any_finding: options.cause.iter().any(|id| !id.is_waste()),
            below_percent: options.below,
            min_wasted_ms: (options.min_hours * 3.6e6) as u64,
        },
        limit: if by.is_empty() { options.limit as usize } else { 0 },
        by,
        rank,
    })
}

/// The names of the fields with which every table ends.
fn waste_columns(app: &App) -> impl Iterator<Item = &'static str> {
    let cost = app.pricing.has_rates.then_some("wasted_cost");
    ["wasted_gpu_hours"].into_iter().chain(cost).chain(["cause"])
}

fn list_runs(question: Underused, options: &Options, app: &App) -> Result<()> {
    let fields = findings::wasteful_fields(&app.pricing);
    let mut in_table =
        vec!["job_id", "name", "user", "account", "state", "gpu_util_percent", "idle_gpu_hours"];
    in_table.extend(waste_columns(app));
    let writer = options.output.open(TableSpec::new(&fields, &in_table, &app.clock.zone))?;

    let answer = app.backend.ask(question.clone())?;
    let all = answer.sums.total.runs as usize;
    let Underused { filter, .. } = question;
    let mut footer = footer(&answer, answer.worst.len(), all, &filter, app)?;
    footer.notes.extend(Clipped::note_for(answer.worst.iter().map(|it| &it.run), filter.window));
    Ok(writer.write_all(&answer.worst, footer)?)
}

/// A group's waste, and its whole use.
struct Row {
    waste: Group,
    standing: GroupStanding,
}

fn list_groups(question: Underused, options: &Options, app: &App) -> Result<()> {
    let mut of_waste = keys::fields(&question.by);
    let in_table: Vec<_> = of_waste
        .iter()
        .map(|field| field.name)
        .chain(STANDING_COLUMNS)
        .chain(waste_columns(app))
        .collect();
    of_waste.extend(common_fields::group(&app.pricing));
    // The columns beside it are about all the group's jobs.
    if let Some(jobs) = of_waste.iter_mut().find(|field| field.name == "jobs") {
        jobs.title = "Jobs with waste";
    }
    let waste: fn(&Row) -> Option<&Group> = |row| Some(&row.waste);
    let mut fields = Vec::from_iter(of_waste.into_iter().map(|field| field.within(waste)));
    fields.extend(findings::waste_fields(&app.pricing, waste, |row| Some(row.standing.usage)));
    fields.extend(standing_fields());
    let writer = options.output.open(TableSpec::new(&fields, &in_table, &app.clock.zone))?;

    let mut answer = app.backend.ask(question.clone())?;
    let groups = std::mem::take(&mut answer.sums.groups).into_iter();
    let rows = groups.zip(&answer.standings.of_groups);
    let mut rows = Vec::from_iter(rows.map(|(waste, &standing)| Row { waste, standing }));
    let is_by_money = question.rank == Rank::Money;
    let score = |group: &Group| (group.wasted_cost().filter(|_| is_by_money), group.rank_ms());
    rows.sort_by_cached_key(|row| std::cmp::Reverse(score(&row.waste)));
    let all = rows.len();
    rows.truncate(options.limit as usize);
    field::sort(&mut rows, &fields, &keys::periods(&question.by).collect::<Vec<_>>())?;
    let footer = footer(&answer, rows.len(), all, &question.filter, app)?;
    Ok(writer.write_all(&rows, footer)?)
}

/// What tells a group's waste from its whole use.
const STANDING_COLUMNS: [&str; 5] =
    ["jobs", "all_gpu_hours", "overall_efficiency_percent", "wasted_percent", "weeks"];

fn standing_fields() -> [Field<Row>; 4] {
    type F = Field<Row>;
    [
        F::new("all_gpu_hours", "All GPU-h", |row| {
            Cell::gpu_hours(GpuMs(row.standing.usage.allocated_ms))
        }),
        F::new("overall_efficiency_percent", "Overall eff", |row| {
            Unit::Score.of(row.standing.usage.efficiency_percent())
        })
        .covering(|row| Some(Basis::Activity.gap_in(&row.standing.usage))),
        F::new("wasted_percent", "Wasted", |row| {
            Unit::Percent.of(row.standing.usage.wasted_percent(row.waste.wasted_ms()))
        })
        .covering(|row| Some(Basis::Waste.gap_in(&row.standing.usage))),
        F::new("weeks", "Weeks", |row| Unit::Integer.of_integer(Some(row.standing.weeks))),
    ]
}

/// The total and its causes, for a table that has `listed` rows out of `all`.
fn footer(
    answer: &Ranking,
    listed: usize,
    all: usize,
    filter: &Filter,
    app: &App,
) -> Result<Footer> {
    let (total, used) = (&answer.sums.total, &answer.standings.used);
    let shortest = text::duration(app.config.findings.min_runtime.ms as f64 / 1e3);
    let proviso = format!("; jobs shorter than {shortest} are not checked for waste");
    let mut footer = scope::footer(total, "jobs that wasted GPU time", &proviso, filter, app)?;
    let gap = Basis::Waste.gap_in(used);
    if gap.coverage.is_nothing() {
        let scope = scope::describe(filter, &app.clock.zone);
        footer.if_empty = Some(format!("waste is unknown {scope}: no GPU activity was measured"));
    }
    let all_used = *used;
    let fields = findings::waste_fields(
        &app.pricing,
        |it: &Group| Some(it),
        move |_: &Group| Some(all_used),
    );
    footer.total.extend(field::cells(&fields, total));
    let wasted_gpus = Unit::Amount.of(WastedGpus::of(answer, &app.clock).map(|gpus| gpus.count));
    footer.total.push(NamedCell { name: "wasted_gpus", cell: wasted_gpus.covering(gap) });
    if listed < all {
        footer.caption.push(format!("The worst {listed} are listed. The total covers all {all}."));
    }
    for loss in total.causes() {
        let amount = app.pricing.time_and_money(GpuMs(loss.gpu_ms), loss.cost);
        footer.caption.push(format!("{}: {amount}", loss.id));
    }
    footer.caption.extend(findings::waste_in_gpus(answer, used, &app.clock, &app.pricing));
    Ok(footer)
}
