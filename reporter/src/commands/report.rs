//! `gpuacct report`: usage added up by keys.

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use gpuacct_store::query::{Group, Key, Report};

use crate::fields;
use crate::filters::{When, Which};
use crate::output::{Field, Format, Output, Sheet, field};
use crate::source::Source;

/// Each key, with its word after `--by`, its field's name and its title.
const KEYS: [(Key, &str, &str, &str); 12] = [
    (Key::User, "user", "user", "User"),
    (Key::Project, "project", "project", "Project"),
    (Key::Department, "department", "department", "Department"),
    (Key::CostCentre, "cost-centre", "cost_centre", "Cost centre"),
    (Key::Account, "account", "account", "Account"),
    (Key::Partition, "partition", "partition", "Partition"),
    (Key::Qos, "qos", "qos", "QOS"),
    (Key::Node, "node", "node", "Node"),
    (Key::GpuType, "gpu-type", "gpu_type", "GPU type"),
    (Key::Cluster, "cluster", "cluster", "Cluster"),
    (Key::Day, "day", "day", "Day"),
    (Key::Month, "month", "month", "Month"),
];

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
    #[arg(long, value_delimiter = ',', default_value = "user", value_name = "KEYS", value_parser = key())]
    by: Vec<usize>,
    /// Sort by these fields: quantities largest first, or + for rising and - for falling
    /// [default: gpu_hours, within each day or month]
    #[arg(long, value_delimiter = ',', allow_hyphen_values = true, value_name = "FIELDS")]
    sort: Vec<String>,
    #[command(flatten)]
    when: When,
    #[command(flatten)]
    which: Which,
    #[command(flatten)]
    output: Output,
}

/// To a position in [`KEYS`].
fn key() -> impl TypedValueParser<Value = usize> {
    let words = KEYS.map(|(_, word, name, _)| clap::builder::PossibleValue::new(word).alias(name));
    PossibleValuesParser::new(words).try_map(|typed| {
        KEYS.iter().position(|key| key.1 == typed || key.2 == typed).ok_or("no such key")
    })
}

pub fn run(options: &Options, source: &Source) -> Result<()> {
    let filter = options.when.filter(&options.which, source)?;
    let is_first = |&(at, key): &(usize, &usize)| !options.by[..at].contains(key);
    let keys: Vec<_> =
        options.by.iter().enumerate().filter(is_first).map(|(_, &key)| KEYS[key]).collect();

    let key_field = |(at, &(_, _, name, title))| {
        Field::new(name, title, move |g: &Group| g.keys.get::<usize>(at)?.clone())
    };
    let fields: Vec<_> =
        keys.iter().enumerate().map(key_field).chain(fields::group(source)).collect();
    let in_table: Vec<_> =
        keys.iter().map(|key| key.2).chain(IN_TABLE).chain(fields::priced(source)).collect();
    let sheet = Sheet {
        fields: &fields,
        in_table: &in_table,
        default_format: Format::Table,
        zone: source.zone(),
    };
    let writer = options.output.open(sheet)?;

    let mut answer = source
        .ask(Report { filter: filter.clone(), by: keys.iter().map(|key| key.0).collect() })?;
    let periods = keys.iter().filter(|key| matches!(key.0, Key::Day | Key::Month)).map(|key| key.2);
    let usual_order: Vec<String> = periods.chain(["gpu_seconds"]).map(Into::into).collect();
    field::sort(&mut answer.groups, &fields, &[options.sort.clone(), usual_order].concat())?;
    Ok(writer
        .write_all(&answer.groups, super::footer(&answer.total, "GPU jobs", &filter, source))?)
}
