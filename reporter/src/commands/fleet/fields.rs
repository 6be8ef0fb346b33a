//! Cards added up by a key, and their fields, for `fleet` and the dashboard.

use std::collections::BTreeMap;

use gpuacct_analysis::fleet::{Card, Errors, Pool, Step};

use crate::output::common_fields;
use crate::output::{Cell, Field, Unit};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum By {
    #[value(alias = "gpu")]
    Card,
    Node,
    #[value(name = "gpu-type", aliases = ["type", "gpu_type"])]
    Type,
    Partition,
    Cluster,
    /// The whole fleet over time
    #[value(alias = "time")]
    Day,
}

pub struct Row {
    /// The first of its cards.
    pub card: Card,
    pub partition: Option<String>,
    pub pool: Pool,
}

pub fn rows(cards: &[Card], by: By) -> Vec<Row> {
    let mut rows: BTreeMap<(String, Option<String>, usize), Row> = BTreeMap::new();
    for (at, card) in cards.iter().enumerate() {
        let whole = [(None, card.load())];
        let is_split = by == By::Partition && !card.by_partition.is_empty();
        for (partition, load) in if is_split { &card.by_partition[..] } else { &whole } {
            let cluster = card.cluster.clone();
            let key = match by {
                By::Card => (cluster, None, at),
                By::Node => (cluster, card.node.clone(), 0),
                By::Type => (String::new(), card.gpu_type.clone(), 0),
                By::Partition => (cluster, partition.clone(), 0),
                By::Cluster | By::Day => (cluster, None, 0),
            };
            let new = || Row {
                card: Card { by_partition: vec![], ..card.clone() },
                partition: partition.clone(),
                pool: Pool::default(),
            };
            rows.entry(key).or_insert_with(new).pool.add(card, load);
        }
    }
    rows.into_values().collect()
}

/// The fields that name a row.
pub fn key_fields(by: By) -> Vec<Field<Row>> {
    type F = Field<Row>;
    let cluster = F::new("cluster", "Cluster", |row| row.card.cluster.clone());
    let node = F::new("node", "Node", |row| row.card.node.clone());
    let gpu_type = F::new("gpu_type", "Type", |row| row.card.gpu_type.clone());
    match by {
        By::Card => vec![
            cluster,
            node,
            F::new("number", "GPU", |row| Unit::Whole.of_whole(row.card.number)),
            gpu_type,
            F::new("uuid", "UUID", |row| row.card.uuid.clone()),
            F::new("model", "Model", |row| row.card.model.clone()),
        ],
        By::Node => vec![cluster, node],
        By::Type => vec![gpu_type],
        By::Partition => {
            vec![cluster, F::new("partition", "Partition", |row| row.partition.clone())]
        }
        By::Cluster | By::Day => vec![cluster],
    }
}

fn seconds(ms: Option<u64>) -> Cell {
    Unit::Seconds.of(ms.map(|ms| ms as f64 / 1e3))
}

pub fn pool_fields() -> Vec<Field<Pool>> {
    type F = Field<Pool>;
    let errors = |count: fn(Errors) -> Option<u64>| {
        move |pool: &Pool| Unit::Whole.of_whole(count(pool.load.errors()))
    };
    let mut fields = vec![
        F::new("cards", "Cards", |pool| Unit::Whole.of_whole(Some(pool.cards))),
        F::new("capacity_gpu_seconds", "Capacity", |pool| seconds(pool.capacity_ms)),
        F::new("capacity_gpu_hours", "Capacity, h", |pool| {
            Unit::Amount.of(pool.capacity_ms.map(|ms| ms as f64 / 3.6e6))
        })
        .on_request(),
        F::new("allocated_percent", "Allocated", |pool| Unit::Percent.of(pool.allocated_percent())),
        F::new("least_allocated_percent", "Least", |pool| {
            Unit::Percent.of(pool.least_allocated_percent)
        }),
        F::new("most_allocated_percent", "Most", |pool| {
            Unit::Percent.of(pool.most_allocated_percent)
        }),
    ];
    fields.extend(common_fields::usage_of(|pool: &Pool| Some(&pool.load.usage)));
    fields.extend([
        F::new("busy_gpu_seconds", "Busy time", |pool| {
            seconds((pool.load.usage.util_ms > 0).then_some(pool.load.usage.busy_ms))
        }),
        F::new("peak_memory_percent", "Memory", |pool| {
            Unit::Percent.of(pool.load.peak_memory_percent())
        }),
        F::new("mean_temperature_celsius", "Mean C", |pool| {
            Unit::Rounded.of(pool.load.mean_temperature_c())
        }),
        F::new("peak_temperature_celsius", "Peak C", |pool| {
            Unit::Whole.of_whole(pool.load.peak_temperature_c)
        }),
        F::new("throttled_thermal_percent", "Too hot", |pool| {
            Unit::Percent.of(pool.load.thermal_percent())
        }),
        F::new("throttled_power_percent", "Capped", |pool| {
            Unit::Percent.of(pool.load.power_capped_percent())
        }),
        F::new("faults", "Faults", errors(Errors::faults)),
        F::new("ecc_corrected_errors", "Corrected ECC", errors(|errors| errors.ecc_corrected)),
        F::new(
            "ecc_uncorrected_errors",
            "Uncorrected ECC",
            errors(|errors| errors.ecc_uncorrected),
        ),
        F::new("link_errors", "Link errors", errors(|errors| errors.link)),
        F::new("hardware_xids", "Hardware Xids", errors(|errors| errors.hardware_xids)),
    ]);
    fields
}

pub fn fields(by: By) -> Vec<Field<Row>> {
    let of_pool = pool_fields().into_iter().map(|field| field.within(|row: &Row| Some(&row.pool)));
    key_fields(by).into_iter().chain(of_pool).collect()
}

/// The names of a table's usual fields.
pub fn in_table(by: By, has_clusters: bool) -> Vec<&'static str> {
    let is_shown = |name: &&str| match *name {
        "cluster" => has_clusters || by == By::Cluster,
        name => !["uuid", "model"].contains(&name),
    };
    let spread: &[&str] = match by {
        By::Card => &["allocated_percent"],
        _ => &["cards", "allocated_percent", "least_allocated_percent", "most_allocated_percent"],
    };
    let rest = [
        "gpu_hours",
        "gpu_util_percent",
        "peak_memory_percent",
        "energy_kwh",
        "peak_temperature_celsius",
        "throttled_thermal_percent",
        "throttled_power_percent",
        "faults",
    ];
    let keys = key_fields(by).into_iter().map(|field| field.name).filter(is_shown);
    keys.chain(spread.iter().copied()).chain(rest).collect()
}

pub const STEP_TABLE: [&str; 7] = [
    "start",
    "capacity_gpus",
    "allocated_gpus",
    "busy_gpus",
    "allocated_percent",
    "gpu_util_percent",
    "mean_queue_wait_seconds",
];

/// GPU time as a mean number of GPUs.
pub fn gpus(step: &Step, gpu_ms: u64) -> f64 {
    gpu_ms as f64 / step.window.length_ms() as f64
}

/// Unknown where GPUs were held and none was measured.
pub fn busy_gpus(step: &Step) -> Option<f64> {
    (step.usage.util_ms > 0 || step.usage.allocated_ms == 0).then(|| gpus(step, step.usage.busy_ms))
}

pub fn step_fields() -> Vec<Field<Step>> {
    type F = Field<Step>;
    let mut fields = vec![
        F::new("start", "From", |step| Cell::Time(step.window.start_ms)),
        F::new("end", "To", |step| Cell::Time(step.window.end_ms)),
        F::new("capacity_gpus", "Capacity", |step| {
            Unit::Amount.of(step.capacity_ms.map(|ms| gpus(step, ms)))
        }),
        F::new("allocated_gpus", "Allocated GPUs", |step| {
            Unit::Amount.of(gpus(step, step.usage.allocated_ms))
        }),
        F::new("busy_gpus", "Busy GPUs", |step| Unit::Amount.of(busy_gpus(step))),
        F::new("allocated_percent", "Allocated", |step| Unit::Percent.of(step.allocated_percent())),
        F::new("mean_queue_wait_seconds", "Mean wait", |step| Unit::Seconds.of(step.mean_wait_s())),
    ];
    fields.extend(common_fields::usage_of(|step: &Step| Some(&step.usage)));
    fields
}
