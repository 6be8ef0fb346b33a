//! `gpuacct jobs`: a line a run.

use anyhow::Result;
use gpuacct_store::query::Group;

use crate::args::filters::{When, Which};
use crate::output::common_fields;
use crate::output::{Format, Output, Sheet, field};
use crate::source::Source;

#[derive(clap::Args)]
pub struct Options {
    /// Sort by these fields: quantities largest first, or + for rising and - for falling
    #[arg(long, value_delimiter = ',', allow_hyphen_values = true, value_name = "FIELDS")]
    sort: Vec<String>,
    #[command(flatten)]
    when: When,
    #[command(flatten)]
    which: Which,
    #[command(flatten)]
    output: Output,
}

/// They are all held in memory.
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

pub fn run(options: &Options, source: &Source) -> Result<()> {
    let filter = options.when.filter(&options.which, source)?;
    let fields = common_fields::run(source);
    let sheet = Sheet {
        fields: &fields,
        in_table: &IN_TABLE,
        default_format: Format::Table,
        zone: source.zone(),
    };
    let mut writer = options.output.open(sheet)?;

    let (mut total, mut unsorted) = (Group::default(), Vec::new());
    source.each_run(&filter, |run| {
        total.add(run.usage.unwrap_or_default(), run.cost);
        anyhow::ensure!(
            unsorted.len() < MAX_SORTED,
            "--sort takes at most {MAX_SORTED} jobs; choose fewer, or sort the output of --csv"
        );
        if options.sort.is_empty() {
            writer.row(&run)?
        } else {
            unsorted.push(run)
        }
        Ok(())
    })?;
    field::sort(&mut unsorted, &fields, &options.sort)?;
    Ok(writer.write_all(&unsorted, super::footer(&total, "GPU jobs", &filter, source))?)
}
