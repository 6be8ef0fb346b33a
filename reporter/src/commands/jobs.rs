//! `gpuacct jobs`: lists runs, one line for each.

use anyhow::Result;
use gpuacct_protocol::query::Group;

use crate::app::App;
use crate::args::filters::{FilterArgs, WindowArgs};
use crate::args::output::{OutputArgs, TableSpec};
use crate::output::{self, common_fields, field, scope};

#[derive(clap::Args)]
pub struct Options {
    /// Sort by these fields, quantities largest first. Prefix + for ascending or - for descending
    #[arg(long, value_delimiter = ',', allow_hyphen_values = true, value_name = "FIELDS")]
    sort: Vec<String>,
    #[command(flatten)]
    window: WindowArgs,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    output: OutputArgs,
}

/// The most runs that `--sort` takes, since it holds them all in memory.
const MAX_SORTED: usize = 80_000;

const IN_TABLE: [&str; 11] = [
    "job_id",
    "name",
    "user",
    "account",
    "state",
    "elapsed_seconds",
    "gpu_hours",
    "gpu_util_percent",
    "peak_memory_bytes",
    "energy_joules",
    "coverage_percent",
];

pub fn run(options: &Options, app: &App) -> Result<()> {
    let filter = options.window.filter(&options.filter, &app.clock)?;
    let fields = common_fields::run(&app.pricing);
    let spec = TableSpec::new(&fields, &IN_TABLE, &app.clock.zone);
    let mut writer = options.output.open(spec)?;

    let mut total = Group::default();
    let mut unsorted = Vec::new();
    for run in app.backend.runs(&filter).take_while(|_| !output::reader_has_left()) {
        let run = run?;
        total.add(run.usage.unwrap_or_default(), run.cost);
        anyhow::ensure!(
            unsorted.len() < MAX_SORTED,
            "--sort takes at most {MAX_SORTED} jobs; choose fewer, or sort the output of --csv"
        );
        if options.sort.is_empty() { writer.row(&run)? } else { unsorted.push(run) }
    }
    field::sort(&mut unsorted, &fields, &options.sort)?;
    Ok(writer.write_all(&unsorted, scope::footer(&total, "GPU jobs", &filter, app)?)?)
}
