//! `gpuacct top`: what the GPUs of running jobs are doing now.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::Result;
use gpuacct_analysis::run::{GpuDetail, RunSummary};
use gpuacct_protocol::query::{Filter, Running};
use gpuacct_record::Gauges;
use gpuacct_units::clock;
use gpuacct_units::period::Window;
use gpuacct_units::text;
use gpuacct_units::usage::Usage;
use gpuacct_view::job;

use crate::app::App;
use crate::args::filters::FilterArgs;
use crate::args::job_ids::{self, IdList};
use crate::args::output::{OutputArgs, TableSpec};
use crate::args::period::{self, PeriodArgs};
use crate::args::refusal::refuse;
use crate::backend::Backend;
use crate::output::pricing::Pricing;
use crate::output::privacy::Privacy;
use crate::output::{Field, Footer, Format, Unit, common_fields, field};

/// The age at which readings are no longer shown as current. Nodes send every half minute.
const STALE_S: f64 = 120.0;

const IN_TABLE: [&str; 11] = [
    "job_id",
    "name",
    "user",
    "node",
    "number",
    "now_util_percent",
    "now_memory_bytes",
    "now_power_watts",
    "now_temperature_celsius",
    "idle_seconds",
    "age_seconds",
];

#[derive(clap::Args)]
#[command(mut_args = refuse(period::FLAGS, "it shows only this moment; for past jobs, use `gpuacct jobs`"))]
pub struct Options {
    /// Only these jobs, as with -j
    #[arg(value_name = "ID", value_parser = job_ids::parse)]
    ids: Vec<IdList>,
    /// Seconds between refreshes
    #[arg(short = 'i', long, default_value_t = 5, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..=3600))]
    interval: u64,
    /// Print once, as when the output is not a terminal
    #[arg(long)]
    once: bool,
    /// Sort by these fields, quantities largest first. Prefix + for ascending or - for descending
    #[arg(long, value_delimiter = ',', allow_hyphen_values = true, value_name = "FIELDS")]
    sort: Vec<String>,
    #[command(flatten)]
    _period: PeriodArgs,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    output: OutputArgs,
}

/// A GPU of a running job, or all those of its GPUs that no node has reported.
struct GpuRow {
    run: RunSummary,
    gpu: Option<GpuDetail>,
    usage: Option<Usage>,
    age_s: f64,
}

impl GpuRow {
    /// The GPU, unless its readings are stale.
    fn current(&self) -> Option<&GpuDetail> {
        self.gpu.as_ref().filter(|_| self.age_s < STALE_S)
    }

    fn gauges(&self) -> Option<Gauges> {
        self.current()?.whole.gauges
    }
}

fn row_fields(pricing: &Pricing) -> Vec<Field<GpuRow>> {
    type F = Field<GpuRow>;
    const OF_RUN: [&str; 10] = [
        "job_id",
        "attempt",
        "name",
        "user",
        "account",
        "state",
        "start",
        "elapsed_seconds",
        "cluster",
        "partition",
    ];
    const OF_GPU: [&str; 6] =
        ["node", "number", "gpu_type", "uuid", "memory_total_bytes", "power_limit_watts"];
    let of_run =
        common_fields::run(pricing).into_iter().filter(|field| OF_RUN.contains(&field.name));
    let of_gpu = job::fields::gpu().into_iter().filter(|field| OF_GPU.contains(&field.name));
    let mut fields: Vec<F> =
        of_run.map(|field| field.within(|row: &GpuRow| Some(&row.run))).collect();
    fields.extend(of_gpu.map(|field| field.within(|row: &GpuRow| row.gpu.as_ref())));
    fields.extend([
        F::new("now_util_percent", "Busy", |row| {
            Some(Unit::Score.of_integer(row.gauges()?.busy_percent))
        }),
        F::new("now_memory_bytes", "Memory", |row| {
            Some(Unit::Bytes.of_integer(row.gauges()?.memory_bytes))
        }),
        F::new("now_power_watts", "Watts", |row| {
            Some(Unit::Rounded.of(f64::from(row.gauges()?.power_mw?) / 1e3))
        }),
        F::new("now_temperature_celsius", "Temp C", |row| {
            Some(Unit::Integer.of_integer(row.gauges()?.temperature_c))
        }),
        F::new("idle_seconds", "Idle for", |row| {
            row.gauges()?.busy_percent?;
            Some(Unit::Seconds.of(row.current()?.idle()?.trailing_ms as f64 / 1e3))
        }),
        F::new("age_seconds", "Age, s", |row| Unit::Rounded.of(row.age_s)),
    ]);
    fields.extend(common_fields::usage_of(|row: &GpuRow| row.usage.as_ref()));
    fields
}

fn rows(filter: &Filter, backend: &Backend) -> Result<Vec<GpuRow>> {
    let runs = backend.ask(Running { filter: filter.clone() })?;
    let now_ms = clock::now_ms();
    let age_s = |span: Window| (now_ms - span.end_ms).max(0) as f64 / 1e3;
    let mut rows = Vec::new();
    for run in runs {
        if run.gpus().next().is_none() || !run.unreported.is_empty() {
            let unreported = run.unreported.iter().map(|entry| entry.usage);
            rows.push(GpuRow {
                run: run.summary.clone(),
                gpu: None,
                usage: (!run.unreported.is_empty()).then(|| unreported.sum()),
                age_s: age_s(run.summary.span),
            });
        }
        for node in run.nodes {
            rows.extend(node.gpus.into_iter().map(|gpu| GpuRow {
                run: run.summary.clone(),
                usage: Some(gpu.usage),
                gpu: Some(gpu),
                age_s: age_s(node.span),
            }));
        }
    }
    Ok(rows)
}

fn count_gpus(rows: &[GpuRow], whose: &str) -> String {
    let reported = rows.iter().filter(|row| row.gpu.is_some()).count();
    let gpus = format!("{} in jobs{whose}", text::count(reported, "GPU"));
    match rows.len() - reported {
        0 => gpus,
        jobs => format!("{gpus}, and unreported ones in {}", text::count(jobs, "job")),
    }
}

pub fn run(options: &Options, app: &App) -> Result<()> {
    let filter = options.filter.with_jobs(&options.ids).of_caller(Window::ALL_TIME, app)?;
    let fields = row_fields(&app.pricing);
    let open = || options.output.open(TableSpec::new(&fields, &IN_TABLE, &app.clock.zone));
    let sorted = || {
        let mut rows = rows(&filter, &app.backend)?;
        field::sort(&mut rows, &fields, &options.sort)?;
        anyhow::Ok(rows)
    };
    let whose = if filter.owner.is_some() { " of yours (-a is for everyone)" } else { "" };
    let status = |rows: &[GpuRow]| match rows.iter().map(|row| row.age_s).reduce(f64::max) {
        None if !filter.job_ids.is_empty() => {
            "none of these jobs is known to be running on GPUs; try `gpuacct job ID`".into()
        }
        None => format!("no GPU jobs{whose} are running"),
        Some(age_s) => format!("{}; the oldest data is {age_s:.0} s old", count_gpus(rows, whose)),
    };
    let writer = open()?;
    let mut rows = sorted()?;
    let privacy = Privacy::of(&filter, &app.backend)?;
    if options.once || options.output.asked_format().is_some() || !io::stdout().is_terminal() {
        let total: Usage = rows.iter().filter_map(|row| row.usage).sum();
        let is_json = options.output.asked_format() == Some(Format::Json);
        let total = if is_json { field::cells(&common_fields::usage(), &total) } else { vec![] };
        let footer = Footer {
            total,
            caption: vec![status(&rows)],
            if_empty: Some(status(&rows)),
            privacy,
            ..Footer::default()
        };
        return Ok(writer.write_all(&rows, footer)?);
    }
    let limited = if privacy.is_partial() { "  only the jobs that you may see:" } else { "" };
    let mut heading = status(&rows);
    loop {
        let now = clock::to_the_second(clock::now_ms(), &app.clock.zone);
        let time_of_day = now.split_once(' ').unwrap_or_default().1;
        draw(&format!("{time_of_day}{limited}  {heading}"), &open()?.table_of(&rows)?)?;
        std::thread::sleep(Duration::from_secs(options.interval));
        // An error is shown and is not fatal, so that `top` survives a restart of the collector.
        let latest = sorted();
        heading = latest.as_ref().map_or_else(|error| format!("{error:#}"), |rows| status(rows));
        rows = latest.unwrap_or_default();
    }
}

/// Redraws the screen. It changes no mode of the terminal, so an interrupt leaves nothing to
/// restore.
fn draw(heading: &str, table: &str) -> io::Result<()> {
    let size = rustix::termios::tcgetwinsize(io::stdout())
        .ok()
        .filter(|size| size.ws_row > 3 && size.ws_col > 0);
    let height = size.map_or(24, |size| usize::from(size.ws_row));
    let width = size.map_or(80, |size| usize::from(size.ws_col));
    let mut lines: Vec<String> =
        [heading].into_iter().chain(table.lines()).map(|line| text::fit(line, width)).collect();
    if lines.len() >= height {
        let hidden = lines.drain(height - 2..).count();
        lines.push(text::fit(&format!("and {hidden} more; use --sort, a filter or --once"), width));
    }
    let mut out = io::stdout().lock();
    write!(out, "\x1b[H{}\x1b[K\n\x1b[J", lines.join("\x1b[K\n"))?;
    out.flush()
}
