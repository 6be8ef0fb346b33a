//! Shows runs in full, for `job` and `run`.

mod array;
pub mod fields;
pub mod notes;
pub mod over_time;
mod page;

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use gpuacct_analysis::progress;
use gpuacct_analysis::run::{RunDetail, RunSummary};
use gpuacct_record::ExitCode;
use gpuacct_units::text;

use crate::output::{self, Field, Footer, Format, Output, Sheet, Writer};
use crate::source::Source;

#[derive(clap::Args)]
pub struct Presentation {
    /// Show every measurement of every GPU, and every task of an array
    #[arg(short, long)]
    verbose: bool,
    /// Write a page with findings and timelines to this file, or to standard output with -
    #[arg(long, value_name = "FILE", conflicts_with_all = ["style", "format"])]
    html: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

pub const IN_TABLE: [&str; 9] = [
    "job_id",
    "attempt",
    "name",
    "state",
    "elapsed_seconds",
    "gpu_util_percent",
    "peak_memory_bytes",
    "energy_joules",
    "coverage_percent",
];

impl Presentation {
    fn writer<'a>(
        &self,
        fields: &'a [Field<RunDetail>],
        source: &'a Source,
    ) -> Result<Writer<'a, RunDetail>> {
        self.output.open(Sheet {
            fields,
            in_table: &IN_TABLE,
            default_format: Format::Table,
            zone: source.zone(),
        })
    }

    /// Finds mistakes in the flags before there is anything to show.
    pub fn check(&self, source: &Source) -> Result<()> {
        self.writer(&fields::run(source), source).map(drop)
    }

    /// `found` has the runs of each id. Pages go to `page_out`, and other formats to stdout.
    pub fn show(
        &self,
        found: &[Vec<RunDetail>],
        source: &Source,
        page_out: &mut dyn Write,
    ) -> Result<()> {
        if self.html.is_none()
            && self.output.asked_format().is_none()
            && !self.output.names_fields()
        {
            let mut page = page::Page::new(page_out, source, self.verbose);
            found.iter().try_for_each(|runs| page.job(runs))?;
            return Ok(page_out.flush()?);
        }
        // An array's id and one of its tasks name the same run.
        let mut seen = std::collections::HashSet::new();
        let is_new = |run: &&RunDetail| {
            let job = &run.summary.job;
            seen.insert((job.cluster.clone(), job.job_id, run.summary.span.start_ms))
        };
        let runs: Vec<&RunDetail> = found.iter().flatten().filter(is_new).collect();
        if let Some(path) = &self.html {
            return crate::html::job::write(runs.into_iter().cloned().collect(), path, source);
        }

        let fields = fields::run(source);
        let mut writer = self.writer(&fields, source)?;
        runs.iter().try_for_each(|run| writer.row(run))?;
        let total = crate::fields::total_of(runs.iter().map(|run| &run.summary));
        let arrays: Vec<_> =
            found.iter().filter_map(|runs| array::Array::of(runs)).map(|a| a.json()).collect();
        Ok(writer.finish(Footer {
            total: output::cells(&crate::fields::group(source), &total),
            extra: vec![("arrays", arrays.into())],
            ..Footer::default()
        })?)
    }
}

/// Labelled lines on one unit of a job's progress.
pub fn work_done(output: &progress::Output, source: &Source) -> Vec<(&'static str, String)> {
    let progress::Output { unit, count, .. } = output;
    let rate = |per_second: Option<f64>| text::or_unknown(per_second, text::quantity);
    let mut lines = vec![(
        "Throughput",
        format!(
            "{} {unit}/s, {} in all, by the job's own word",
            rate(output.per_second),
            text::quantity(*count)
        ),
    )];
    let per_kwh = output.per_kwh.map(|count| format!("{} {unit} per kWh", text::quantity(count)));
    let cost = output.cost_per_unit.map(|each| {
        let sizes = [(1.0, "1"), (1e3, "1,000"), (1e6, "million"), (1e9, "billion")];
        let (size, name) =
            sizes.into_iter().find(|(size, _)| each * size >= 0.01).unwrap_or(sizes[3]);
        let price = format!("{} {}", text::amount(each * size), source.currency());
        if size == 1.0 {
            format!("{} each", price.trim())
        } else {
            format!("{} per {name} {unit}", price.trim())
        }
    });
    let yields: Vec<_> = per_kwh.into_iter().chain(cost).collect();
    lines.extend((!yields.is_empty()).then(|| ("Yield", yields.join(", "))));
    lines.extend(output.spread().map(|[slowest, median, fastest]| {
        let named = |rank: &progress::Rank| {
            format!("{} (rank {} on {})", rate(rank.per_second), rank.rank, rank.node)
        };
        let (ranks, median) = (output.ranks.len(), rate(median.per_second));
        (
            "Ranks",
            format!(
                "{ranks}, in {unit}/s: slowest {}, median {median}, fastest {}",
                named(slowest),
                named(fastest)
            ),
        )
    }));
    lines
}

/// Job 0 is the command of `gpuacct run`.
pub fn title(run: &RunSummary) -> String {
    let name = run.job.name.as_deref().unwrap_or("");
    match (run.job.job_id, run.attempt()) {
        (0, _) => name.to_owned(),
        (_, Some(attempt)) if attempt > 1 || run.state() == Some("REQUEUED") => {
            format!("Job {}, attempt {attempt}  {name}", run.id())
        }
        _ => format!("Job {}  {name}", run.id()),
    }
}

pub fn status(run: &RunSummary) -> String {
    let state = run.state().unwrap_or("state unknown");
    match run.job.exit_code {
        Some(ExitCode { status, signal: 0 }) => format!("{state} (exit code {status})"),
        Some(ExitCode { signal, .. }) => format!("{state} (signal {signal})"),
        None => state.to_owned(),
    }
}
