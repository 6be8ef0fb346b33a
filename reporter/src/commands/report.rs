//! `gpuacct report`: usage added up by keys.

use anyhow::Result;
use gpuacct_protocol::query::{Dimension, Report};

use crate::app::App;
use crate::args::filters::{FilterArgs, WindowArgs};
use crate::args::keys;
use crate::args::output::{OutputArgs, TableSpec};
use crate::output::{common_fields, field, scope};

const IN_TABLE: [&str; 7] = [
    "jobs",
    "gpu_hours",
    "gpu_util_percent",
    "idle_gpu_hours",
    "energy_kwh",
    "peak_memory_bytes",
    "coverage_percent",
];

#[derive(clap::Args)]
pub struct Options {
    /// Add up by these keys
    #[arg(long, value_delimiter = ',', default_value = "user", value_name = "KEYS", value_parser = keys::parser())]
    by: Vec<Dimension>,
    /// Sort by these fields, quantities largest first. Prefix + for ascending or - for descending
    /// [default: gpu_hours, within each period]
    #[arg(long, value_delimiter = ',', allow_hyphen_values = true, value_name = "FIELDS")]
    sort: Vec<String>,
    #[command(flatten)]
    window: WindowArgs,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(options: &Options, app: &App) -> Result<()> {
    let filter = options.window.filter(&options.filter, &app.clock)?;
    let by = keys::without_repeats(&options.by);
    let mut fields = keys::fields(&by);
    let in_table: Vec<_> = fields
        .iter()
        .map(|field| field.name)
        .chain(IN_TABLE)
        .chain(common_fields::priced(&app.pricing))
        .collect();
    fields.extend(common_fields::group(&app.pricing));
    let spec = TableSpec::new(&fields, &in_table, &app.clock.zone);
    let writer = options.output.open(spec)?;

    let default_order: Vec<String> = keys::periods(&by).chain(["gpu_seconds".into()]).collect();
    let mut answer = app.backend.ask(Report { filter: filter.clone(), by })?;
    field::sort(&mut answer.groups, &fields, &[options.sort.clone(), default_order].concat())?;
    Ok(writer.write_all(&answer.groups, scope::footer(&answer.total, "GPU jobs", &filter, app)?)?)
}
