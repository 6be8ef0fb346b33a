//! `gpuacct underused`: the runs that wasted GPU time, and why.

use anyhow::Result;
use gpuacct_analysis::findings::{Id, Ids};
use gpuacct_store::query::{Filter, Group, Key, Rank, Ranking, Selection, Underused};
use gpuacct_units::text;

use crate::args::filters::{When, Which};
use crate::args::keys;
use crate::output::{self, Footer, Format, Output, Sheet, Unit, field};
use crate::output::{common_fields, findings};
use crate::source::Source;

#[derive(clap::Args)]
pub struct Options {
    /// List at most this many jobs, or groups
    #[arg(long, alias = "top", default_value_t = 20, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    limit: u32,
    /// Add the waste up by these keys, such as user or project
    #[arg(long, value_delimiter = ',', value_name = "KEYS", value_parser = keys::parser())]
    by: Vec<Key>,
    /// Put the most idle GPU-hours first, or the most wasted money
    #[arg(long, alias = "sort", default_value = "hours", value_name = "WHAT")]
    rank: Order,
    /// Only jobs with any of these findings, such as never-used,idle-tail
    #[arg(long, value_delimiter = ',', value_name = "LIST", value_parser = cause)]
    cause: Vec<Id>,
    /// Only jobs with an efficiency below this
    #[arg(long, alias = "threshold", value_name = "PERCENT", value_parser = amount)]
    below: Option<f64>,
    /// Only jobs that wasted at least this many GPU-hours
    #[arg(long, default_value = "0", value_name = "HOURS", value_parser = amount)]
    min_hours: f64,
    #[command(flatten)]
    when: When,
    #[command(flatten)]
    which: Which,
    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Order {
    #[value(alias = "idle")]
    Hours,
    #[value(alias = "cost")]
    Money,
}

fn cause(text: &str) -> Result<Id, String> {
    text.parse().ok().filter(|id: &Id| id.is_waste()).ok_or_else(|| {
        let names: Vec<_> = Ids::waste().iter().map(Id::name).collect();
        format!("the causes of waste are {}", names.join(", "))
    })
}

fn amount(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse::<f64>().ok();
    number.filter(|number| (0.0..1e12).contains(number)).ok_or("write a number, 0 or more")
}

pub fn run(options: &Options, source: &Source) -> Result<()> {
    let filter = options.when.filter(&options.which, source)?;
    let by = keys::without_repeats(&options.by);
    let causes = if options.cause.is_empty() {
        Ids::waste()
    } else {
        options.cause.iter().copied().collect()
    };
    let rank = match options.rank {
        Order::Hours => Rank::Time,
        Order::Money if source.site.billing.rates.is_empty() => {
            anyhow::bail!("ranking by money needs rates; add [[billing.rate]] to the config")
        }
        Order::Money => Rank::Money,
    };
    let limit = options.limit as usize;
    let question = Underused {
        filter: filter.clone(),
        selection: Selection {
            causes,
            below_percent: options.below,
            min_wasted_ms: (options.min_hours * 3.6e6) as u64,
        },
        limit: if by.is_empty() { limit } else { 0 },
        by: by.clone(),
        rank,
    };
    let cost = (!source.site.billing.rates.is_empty()).then_some("wasted_cost");
    let figures = ["gpu_util_percent", "idle_gpu_hours", "wasted_gpu_hours"]
        .into_iter()
        .chain(cost)
        .chain(["cause"]);
    let (default_format, zone) = (Format::Table, source.zone());

    if by.is_empty() {
        let fields = findings::wasteful_fields(source);
        let in_table: Vec<_> =
            ["job_id", "name", "user", "account", "state"].into_iter().chain(figures).collect();
        let writer = options.output.open(Sheet {
            fields: &fields,
            in_table: &in_table,
            default_format,
            zone,
        })?;
        let answer = source.ask(question)?;
        let footer =
            footer(&answer, answer.worst.len() as u64, answer.sums.total.runs, &filter, source);
        return Ok(writer.write_all(&answer.worst, footer)?);
    }
    let mut fields = keys::fields(&by);
    let in_table: Vec<_> =
        fields.iter().map(|field| field.name).chain(["jobs"]).chain(figures).collect();
    fields.extend(common_fields::group(source).into_iter().chain(findings::waste_fields()));
    let writer = options.output.open(Sheet {
        fields: &fields,
        in_table: &in_table,
        default_format,
        zone,
    })?;
    let mut answer = source.ask(question)?;
    let groups = &mut answer.sums.groups;
    let score =
        |group: &Group| (group.wasted_cost().filter(|_| rank == Rank::Money), group.rank_ms());
    groups.sort_by_key(|group| std::cmp::Reverse(score(group)));
    let all = groups.len() as u64;
    groups.truncate(limit);
    field::sort(groups, &fields, &keys::periods(&by).collect::<Vec<_>>())?;
    let footer = footer(&answer, answer.sums.groups.len() as u64, all, &filter, source);
    Ok(writer.write_all(&answer.sums.groups, footer)?)
}

fn footer(answer: &Ranking, listed: u64, all: u64, filter: &Filter, source: &Source) -> Footer {
    let total = &answer.sums.total;
    let mut footer = super::footer(total, "jobs with a finding of waste", filter, source);
    footer.total.extend(output::cells(&findings::waste_fields(), total));
    let wasted_gpus = findings::wasted_gpus(answer, source).map(|(gpus, _)| gpus);
    footer.total.push(("wasted_gpus", Unit::Amount.of(wasted_gpus)));
    let shortest = text::duration(source.site.rules.min_runtime.ms as f64 / 1e3);
    footer.if_empty = footer
        .if_empty
        .map(|words| format!("{words}; jobs shorter than {shortest} are not judged"));
    if listed < all {
        footer.caption.push(format!("The worst {listed} are listed; the total is of all {all}."));
    }
    let words = |loss: &gpuacct_store::query::Loss| {
        format!("{}: {}", loss.id, findings::time_and_money(loss.gpu_ms, loss.cost, source))
    };
    footer
        .caption
        .extend(total.causes().iter().map(words).chain(findings::in_gpus(answer, source)));
    footer
}
