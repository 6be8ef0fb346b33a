//! `gpuacct top`: what the GPUs of running jobs are doing now.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::Result;
use gpuacct_analysis::run::{GpuDetail, RunSummary};
use gpuacct_record::Gauges;
use gpuacct_store::query::{Filter, Running};
use gpuacct_units::period::Window;
use gpuacct_units::text;
use gpuacct_units::usage::Usage;

use crate::args::filters::Which;
use crate::output::common_fields;
use crate::output::{self, Field, Footer, Format, Output, Sheet, Unit, clock_time, field};
use crate::source::{Source, now_ms};

/// Nodes send every half minute, so after this their readings are no longer shown as current.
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
pub struct Options {
    /// Seconds between refreshes
    #[arg(short = 'i', long, default_value_t = 5, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..=3600))]
    interval: u64,
    /// Print once, as it does when its output is not a terminal
    #[arg(long)]
    once: bool,
    /// Sort by these fields: quantities largest first, or + for rising and - for falling
    #[arg(long, value_delimiter = ',', allow_hyphen_values = true, value_name = "FIELDS")]
    sort: Vec<String>,
    #[command(flatten)]
    which: Which,
    #[command(flatten)]
    output: Output,
}

/// A GPU of a running job, or a job that no node has reported.
struct Row {
    run: RunSummary,
    gpu: Option<GpuDetail>,
    age_s: f64,
}

impl Row {
    fn current(&self) -> Option<&GpuDetail> {
        self.gpu.as_ref().filter(|_| self.age_s < STALE_S)
    }

    fn gauges(&self) -> Option<Gauges> {
        self.current()?.whole.gauges
    }
}

fn row_fields(source: &Source) -> Vec<Field<Row>> {
    type F = Field<Row>;
    let is_named = |name| {
        [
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
        ]
        .contains(&name)
    };
    let of_run = common_fields::run(source).into_iter().filter(|field| is_named(field.name));
    let of_gpu = crate::commands::job::fields::gpu().into_iter().filter(|field| {
        ["node", "number", "gpu_type", "uuid", "memory_total_bytes", "power_limit_watts"]
            .contains(&field.name)
    });
    let mut fields: Vec<F> = of_run.map(|field| field.within(|row: &Row| Some(&row.run))).collect();
    fields.extend(of_gpu.map(|field| field.within(|row: &Row| row.gpu.as_ref())));
    fields.extend([
        F::new("now_util_percent", "Busy", |row| {
            Some(Unit::Score.of_whole(row.gauges()?.busy_percent))
        }),
        F::new("now_memory_bytes", "Memory", |row| {
            Some(Unit::Bytes.of_whole(row.gauges()?.memory_bytes))
        }),
        F::new("now_power_watts", "W", |row| {
            Some(Unit::Rounded.of(f64::from(row.gauges()?.power_mw?) / 1e3))
        }),
        F::new("now_temperature_celsius", "C", |row| {
            Some(Unit::Whole.of_whole(row.gauges()?.temperature_c))
        }),
        F::new("idle_seconds", "Idle for", |row| {
            row.gauges()?.busy_percent?;
            Some(Unit::Seconds.of(row.current()?.idle()?.trailing_ms as f64 / 1e3))
        }),
        F::new("age_seconds", "Age, s", |row| Unit::Rounded.of(row.age_s)),
    ]);
    fields.extend(common_fields::usage_of(|row: &Row| {
        row.gpu.as_ref().map(|gpu| &gpu.usage).or(row.run.usage.as_ref())
    }));
    fields
}

fn rows(filter: &Filter, source: &Source) -> Result<Vec<Row>> {
    let (runs, now_ms) = (source.ask(Running { filter: filter.clone() })?, now_ms());
    let age_s = |span: Window| (now_ms - span.end_ms).max(0) as f64 / 1e3;
    let mut rows = Vec::new();
    for run in runs {
        if run.gpus().next().is_none() {
            rows.push(Row { run: run.summary.clone(), gpu: None, age_s: age_s(run.summary.span) });
        }
        for node in run.nodes {
            rows.extend(node.gpus.into_iter().map(|gpu| Row {
                run: run.summary.clone(),
                gpu: Some(gpu),
                age_s: age_s(node.span),
            }));
        }
    }
    Ok(rows)
}

pub fn run(options: &Options, source: &Source) -> Result<()> {
    let (filter, fields) = (options.which.filter(Window::ALL_TIME)?, row_fields(source));
    let open = || {
        options.output.open(Sheet {
            fields: &fields,
            in_table: &IN_TABLE,
            default_format: Format::Table,
            zone: source.zone(),
        })
    };
    let sorted = || {
        let mut rows = rows(&filter, source)?;
        field::sort(&mut rows, &fields, &options.sort).map(|()| rows)
    };
    let whose = if filter.owner.is_some() { " of yours (-a is for everyone)" } else { "" };
    let status = |rows: &[Row]| match rows.iter().map(|row| row.age_s).reduce(f64::max) {
        None => format!("no GPU jobs{whose} are running"),
        Some(age_s) => format!(
            "{} in jobs{whose}; the oldest data is {age_s:.0} s old",
            text::count(rows.len(), "GPU")
        ),
    };
    let (writer, mut rows) = (open()?, sorted()?);
    if options.once || options.output.asked_format().is_some() || !io::stdout().is_terminal() {
        let total: Usage =
            rows.iter().filter_map(|row| row.gpu.as_ref()).map(|gpu| gpu.usage).sum();
        let is_json = options.output.asked_format() == Some(Format::Json);
        let total = if is_json { output::cells(&common_fields::usage(), &total) } else { vec![] };
        let footer = Footer {
            total,
            caption: vec![status(&rows)],
            if_empty: Some(status(&rows)),
            ..Footer::default()
        };
        return Ok(writer.write_all(&rows, footer)?);
    }
    let mut heading = status(&rows);
    loop {
        draw(
            &format!("{}  {heading}", &clock_time(now_ms(), source.zone())[11..]),
            &open()?.table_of(&rows)?,
        )?;
        std::thread::sleep(Duration::from_secs(options.interval));
        // It outlasts a collector's restart.
        let latest = sorted();
        heading = latest.as_ref().map_or_else(|error| format!("{error:#}"), |rows| status(rows));
        rows = latest.unwrap_or_default();
    }
}

/// Changes no mode of the terminal, so an interrupt leaves nothing to put back.
fn draw(heading: &str, table: &str) -> io::Result<()> {
    let size = rustix::termios::tcgetwinsize(io::stdout())
        .ok()
        .filter(|size| size.ws_row > 3 && size.ws_col > 0);
    let (height, width) =
        size.map_or((24, 80), |size| (usize::from(size.ws_row), usize::from(size.ws_col)));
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
