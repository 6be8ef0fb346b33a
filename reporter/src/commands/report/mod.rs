//! `gpuacct report`: usage added up by keys.

mod change;

use std::collections::HashMap;

use anyhow::Result;
use gpuacct_protocol::query::{Dimension, Group, Keys, Report};

use self::change::Earlier;
use crate::app::App;
use crate::args::filters::FilterArgs;
use crate::args::keys;
use crate::args::output::{OutputArgs, TableSpec};
use crate::args::period::PeriodArgs;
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
    /// List at most this many rows. With a key of time and another key, it is so many for each period
    #[arg(long, alias = "top", value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
    /// Add the figures of the period before, and the change from them
    #[arg(long)]
    change: bool,
    #[command(flatten)]
    period: PeriodArgs,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(options: &Options, app: &App) -> Result<()> {
    let filter = options.filter.since_midnight(&options.period, app)?;
    let by = keys::without_repeats(&options.by);
    let earlier = options.change.then(|| Earlier::ask(&filter, &by, app)).transpose()?;
    let mut fields = keys::fields(&by);
    let in_table: Vec<_> = fields
        .iter()
        .map(|field| field.name)
        .chain(IN_TABLE)
        .chain(common_fields::priced(&app.pricing))
        .chain(earlier.iter().flat_map(|_| change::in_table(&app.pricing)))
        .collect();
    fields.extend(common_fields::group(&app.pricing));
    fields.extend(earlier.iter().flat_map(|earlier| earlier.fields(&app.pricing)));
    let spec = TableSpec::new(&fields, &in_table, &app.clock.zone);
    let writer = options.output.open(spec)?;

    let default_order: Vec<String> = keys::periods(&by).chain(["gpu_seconds".into()]).collect();
    let mut answer = app.backend.ask(Report { filter: filter.clone(), by: by.clone() })?;
    let mut footer = scope::footer(&answer.total, "GPU jobs", "", &filter, app)?;
    if let Some(earlier) = &earlier {
        earlier.add_to(&mut answer, &mut footer, app);
    }
    let names = [options.sort.clone(), default_order].concat();
    let order = field::order(&answer.groups, &fields, &names)?;
    // The program is about to end, and freeing many rows takes time.
    let unordered = answer.groups.leak();
    let mut groups = Vec::from_iter(order.into_iter().map(|at| &unordered[at]));
    let all = groups.len();
    if let Some(limit) = options.limit {
        keep_first(&mut groups, limit, &by);
    }
    if groups.len() < all {
        footer
            .caption
            .push(format!("{} of {all} rows are listed. The total covers all.", groups.len()));
    }
    Ok(writer.write_all(&groups, footer)?)
}

/// Keeps the first rows of each period, or of all rows if there is no other key than periods.
fn keep_first(groups: &mut Vec<&Group>, limit: u32, by: &[Dimension]) {
    let has_other_key = by.iter().any(|dimension| dimension.period().is_none());
    let mut counts = HashMap::<Keys, u32>::new();
    groups.retain(|group| {
        let keys = by.iter().zip(&group.keys);
        let periods = keys.filter(|(dimension, _)| has_other_key && dimension.period().is_some());
        let count = counts.entry(periods.map(|(_, key)| key.clone()).collect()).or_default();
        *count += 1;
        *count <= limit
    });
}
