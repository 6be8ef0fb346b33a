//! `gpuacct report`: usage added up by keys.

use anyhow::Result;
use gpuacct_store::query::{Key, Report};

use crate::args::filters::{When, Which};
use crate::args::keys;
use crate::output::common_fields;
use crate::output::{Format, Output, Sheet, field};
use crate::source::Source;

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
    by: Vec<Key>,
    /// Sort by these fields: quantities largest first, or + for rising and - for falling
    /// [default: gpu_hours, within each period]
    #[arg(long, value_delimiter = ',', allow_hyphen_values = true, value_name = "FIELDS")]
    sort: Vec<String>,
    #[command(flatten)]
    when: When,
    #[command(flatten)]
    which: Which,
    #[command(flatten)]
    output: Output,
}

pub fn run(options: &Options, source: &Source) -> Result<()> {
    let filter = options.when.filter(&options.which, source)?;
    let by = keys::without_repeats(&options.by);
    let mut fields = keys::fields(&by);
    let in_table: Vec<_> = fields
        .iter()
        .map(|field| field.name)
        .chain(IN_TABLE)
        .chain(common_fields::priced(source))
        .collect();
    fields.extend(common_fields::group(source));
    let sheet = Sheet {
        fields: &fields,
        in_table: &in_table,
        default_format: Format::Table,
        zone: source.zone(),
    };
    let writer = options.output.open(sheet)?;

    let usual_order: Vec<String> = keys::periods(&by).chain(["gpu_seconds".into()]).collect();
    let mut answer = source.ask(Report { filter: filter.clone(), by })?;
    field::sort(&mut answer.groups, &fields, &[options.sort.clone(), usual_order].concat())?;
    Ok(writer
        .write_all(&answer.groups, super::footer(&answer.total, "GPU jobs", &filter, source))?)
}
