//! `gpuacct underused`: runs ranked by idle GPU-hours.

use anyhow::Result;
use gpuacct_store::query::Underused;

use crate::filters::{When, Which};
use crate::output::{Format, Output, Sheet};
use crate::source::Source;
use crate::{fields, job};

#[derive(clap::Args)]
pub struct Options {
    /// List at most this many jobs
    #[arg(long, default_value_t = 20, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    limit: u32,
    #[command(flatten)]
    when: When,
    #[command(flatten)]
    which: Which,
    #[command(flatten)]
    output: Output,
}

const IN_TABLE: [&str; 10] = [
    "job_id",
    "name",
    "user",
    "account",
    "state",
    "idle_gpu_hours",
    "gpu_hours",
    "gpu_util_percent",
    "peak_memory_bytes",
    "coverage_percent",
];

pub fn run(options: &Options, source: &Source) -> Result<()> {
    let filter = options.when.filter(&options.which, source)?;
    let mut fields = fields::run(source);
    fields.push(job::fields::findings());
    let sheet = Sheet {
        fields: &fields,
        in_table: &IN_TABLE,
        default_format: Format::Table,
        zone: source.zone(),
    };
    let writer = options.output.open(sheet)?;

    let ranking =
        source.ask(Underused { filter: filter.clone(), limit: options.limit as usize })?;
    let mut footer = super::footer(&ranking.total, "jobs with idle GPU time", &filter, source);
    let (listed, all) = (ranking.worst.len(), ranking.total.runs);
    if (listed as u64) < all {
        footer.caption.push(format!("The worst {listed} are listed; the total is of all {all}."));
    }
    Ok(writer.write_all(&ranking.worst, footer)?)
}
