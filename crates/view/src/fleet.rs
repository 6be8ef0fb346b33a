//! Cards added up into pools, and their fields, for `fleet` and the dashboard.

use std::collections::BTreeMap;

use gpuacct_analysis::fleet::{Errors, Fleet, FleetCard, FleetPeriod, Pool, Trouble, Unallocated};
use gpuacct_units::millis::GpuMs;
use gpuacct_units::text;
use gpuacct_units::usage::percent;

use crate::cell::{Cell, Unit};
use crate::common_fields;
use crate::coverage::Basis;
use crate::field::Field;

/// What one row of the fleet stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Grouping {
    Card,
    Node,
    Type,
    Partition,
    Cluster,
}

/// A row of the fleet: some cards, added up.
pub struct PoolRow {
    /// The first of the row's cards, from which its names are taken.
    pub card: FleetCard,
    pub partition: Option<String>,
    pub pool: Pool,
    /// What is wrong with its node now.
    pub trouble: Option<Trouble>,
}

impl PoolRow {
    /// None for a node of which neither a card nor a job is known.
    fn known_pool(&self) -> Option<&Pool> {
        let is_blank = self.pool.cards == 0 && self.pool.load.usage.allocated_ms == 0;
        (!is_blank || self.trouble.is_none()).then_some(&self.pool)
    }
}

/// What tells one row from another, and orders the rows.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct PoolId {
    cluster: String,
    name: Option<String>,
    card_index: usize,
}

/// Adds up the cards, into a row for each node, type or other grouping. A node that is in trouble has a
/// row even if none of its cards is known.
pub fn rows(fleet: &Fleet, by: Grouping) -> Vec<PoolRow> {
    let troubles = fleet.present.troubles();
    let mut rows: BTreeMap<PoolId, PoolRow> = BTreeMap::new();
    for (card_index, card) in fleet.cards.iter().enumerate() {
        let unsplit = [(None, card.load())];
        let is_split = by == Grouping::Partition && !card.by_partition.is_empty();
        for (partition, load) in if is_split { &card.by_partition[..] } else { &unsplit } {
            let cluster = PoolId { cluster: card.cluster.clone(), ..PoolId::default() };
            let id = match by {
                Grouping::Card => PoolId { card_index, ..cluster },
                Grouping::Node => PoolId { name: card.node.clone(), ..cluster },
                Grouping::Type => PoolId { name: card.gpu_type.clone(), ..PoolId::default() },
                Grouping::Partition => PoolId { name: partition.clone(), ..cluster },
                Grouping::Cluster => cluster,
            };
            let new = || PoolRow {
                card: FleetCard { by_partition: vec![], ..card.clone() },
                partition: partition.clone(),
                pool: Pool::default(),
                trouble: card
                    .node
                    .as_deref()
                    .and_then(|it| troubles.get(&(&*card.cluster, it)).copied()),
            };
            rows.entry(id).or_insert_with(new).pool.add(card, load);
        }
    }
    let unlisted =
        fleet.present.nodes.iter().filter(|it| it.trouble.is_some() && !it.has_listed_cards);
    for standing in unlisted.filter(|_| by == Grouping::Node && fleet.is_whole) {
        let (cluster, node) = (standing.cluster.clone(), Some(standing.node.clone()));
        let id = PoolId { cluster: cluster.clone(), name: node.clone(), card_index: 0 };
        let card = FleetCard { cluster, node, ..FleetCard::default() };
        let trouble = standing.trouble;
        rows.entry(id).or_insert(PoolRow { card, partition: None, pool: Pool::default(), trouble });
    }
    rows.into_values().collect()
}

/// The fields that name a row.
fn name_fields(by: Grouping) -> Vec<Field<PoolRow>> {
    type F = Field<PoolRow>;
    let cluster = F::new("cluster", "Cluster", |row| row.card.cluster.clone());
    let node = F::new("node", "Node", |row| row.card.node.clone());
    let gpu_type = F::new("gpu_type", "Type", |row| row.card.gpu_type.clone());
    match by {
        Grouping::Card => vec![
            cluster,
            node,
            F::new("number", "GPU", |row| Unit::Integer.of_integer(row.card.number)),
            gpu_type,
            F::new("uuid", "UUID", |row| row.card.uuid.clone()),
            F::new("model", "Model", |row| row.card.model.clone()),
        ],
        Grouping::Node => vec![
            cluster,
            node,
            F::new("trouble", "Now", |row| row.trouble.map(Trouble::words)).not_in_csv(),
        ],
        Grouping::Type => vec![gpu_type],
        Grouping::Partition => {
            vec![cluster, F::new("partition", "Partition", |row| row.partition.clone())]
        }
        Grouping::Cluster => vec![cluster],
    }
}

fn of_capacity(part_ms: Option<u64>, pool: &Pool) -> Cell {
    Unit::Percent.of(part_ms.zip(pool.capacity_ms).and_then(|(part, all)| percent(part, all)))
}

/// The fields of cards that have been added up.
pub fn pool_fields() -> Vec<Field<Pool>> {
    type F = Field<Pool>;
    let errors = |count: fn(Errors) -> Option<u64>| {
        move |pool: &Pool| Unit::Integer.of_integer(count(pool.load.errors()))
    };
    let recorded = |part_ms: fn(&Unallocated) -> u64| {
        move |pool: &Pool| Unit::Percent.of(pool.recorded_percent(part_ms))
    };
    let outside = |pool: &Pool| pool.outside_jobs.map(|it| Basis::OutsideEnergy.gap_in(&it));
    let outside_joules = |pool: &Pool| Some(pool.outside_jobs?.energy_mj? as f64 / 1e3);
    let mut fields = vec![
        F::new("cards", "Cards", |pool| Unit::Integer.of_integer(Some(pool.cards))),
        F::new("capacity_gpu_seconds", "Capacity", |pool| Cell::seconds(pool.capacity_ms)),
        F::new("capacity_gpu_hours", "Capacity, h", |pool| {
            pool.capacity_ms.map(GpuMs).map(Cell::gpu_hours)
        })
        .on_request(),
        F::new("allocated_percent", "Allocated", |pool| Unit::Percent.of(pool.allocated_percent())),
        F::new("least_allocated_percent", "Min alloc", |pool| {
            Unit::Percent.of(pool.least_allocated_percent)
        }),
        F::new("most_allocated_percent", "Max alloc", |pool| {
            Unit::Percent.of(pool.most_allocated_percent)
        }),
    ];
    fields.extend(common_fields::usage_of(|pool: &Pool| Some(&pool.load.usage)));
    fields.extend([
        F::new("busy_gpu_seconds", "Busy time", |pool| {
            Cell::seconds((pool.load.usage.util_ms > 0).then_some(pool.load.usage.busy_ms))
        })
        .covering(|pool| Some(Basis::Activity.gap_in(&pool.load.usage))),
        F::new("peak_memory_percent", "Peak mem", |pool| {
            Unit::Percent.of(pool.load.peak_memory_percent())
        }),
        F::new("mean_temperature_celsius", "Mean C", |pool| {
            Unit::Rounded.of(pool.load.mean_temperature_c())
        }),
        F::new("peak_temperature_celsius", "Peak C", |pool| {
            Unit::Integer.of_integer(pool.load.peak_temperature_c)
        }),
        F::new("throttled_thermal_percent", "Throttled", |pool| {
            Unit::Percent.of(pool.load.thermal_percent())
        }),
        F::new("throttled_power_percent", "Power-capped", |pool| {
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
        F::new("stranded_percent", "Stranded", |pool| of_capacity(pool.stranded_ms, pool)),
        F::new("drained_percent", "Drained", recorded(|it| it.drained_ms)),
        F::new("free_percent", "Free", recorded(|it| it.free_ms)),
        F::new("down_percent", "Down", recorded(|it| it.down_ms)).not_in_csv(),
        F::new("powered_down_percent", "Powered down", recorded(|it| it.powered_down_ms))
            .not_in_csv(),
        F::new("unknown_percent", "Unknown", |pool| Unit::Percent.of(pool.unknown_percent()))
            .not_in_csv(),
        F::new("outside_energy_joules", "Outside jobs", move |pool| {
            Unit::Joules.of(outside_joules(pool))
        })
        .covering(outside)
        .not_in_csv(),
        F::new("outside_energy_coverage_percent", "Outside coverage", move |pool| {
            Unit::Percent.of(outside(pool).and_then(|gap| gap.coverage.percent()))
        })
        .not_in_csv(),
    ]);
    fields
}

/// All the fields of a row.
pub fn fields(by: Grouping) -> Vec<Field<PoolRow>> {
    let of_pool = pool_fields().into_iter().map(|field| field.within(PoolRow::known_pool));
    name_fields(by).into_iter().chain(of_pool).collect()
}

/// What the cards drew outside jobs, and for how much of that time it is known. None unless all jobs
/// are counted.
pub fn outside_energy(pool: &Pool) -> Option<String> {
    let usage = pool.outside_jobs.filter(|usage| usage.allocated_ms > 0)?;
    let coverage = usage.energy_coverage();
    Some(match usage.energy_mj.filter(|_| !coverage.is_nothing()) {
        None => "The energy that the cards drew outside jobs was not measured.".into(),
        Some(mj) => format!(
            "Outside jobs the cards drew {}, measured for {} of that time.",
            coverage.bound(text::energy(mj as f64 / 1e3)),
            coverage.text()
        ),
    })
}

/// The names of the fields that a table shows by default. Some are shown only if they have anything
/// to say.
pub fn in_table(by: Grouping, fleet: &Fleet) -> Vec<&'static str> {
    let any = |part_ms: fn(&Unallocated) -> u64| {
        fleet.cards.iter().any(|card| card.unallocated.as_ref().map(part_ms) > Some(0))
    };
    let is_shown = |name: &&str| match *name {
        "cluster" => fleet.present.has_clusters || by == Grouping::Cluster,
        "trouble" => fleet.present.nodes.iter().any(|node| node.trouble.is_some()),
        "down_percent" => any(|it| it.down_ms),
        "powered_down_percent" => any(|it| it.powered_down_ms),
        "unknown_percent" => any(|it| it.unknown_ms),
        name => !["uuid", "model"].contains(&name),
    };
    let spread: &[&str] = match by {
        Grouping::Card => &["allocated_percent"],
        _ => &["cards", "allocated_percent", "least_allocated_percent", "most_allocated_percent"],
    };
    let rest = [
        "stranded_percent",
        "drained_percent",
        "down_percent",
        "powered_down_percent",
        "free_percent",
        "unknown_percent",
        "gpu_hours",
        "gpu_util_percent",
        "peak_memory_percent",
        "energy_kwh",
        "peak_temperature_celsius",
        "throttled_thermal_percent",
        "throttled_power_percent",
        "faults",
    ];
    let names = name_fields(by).into_iter().map(|field| field.name);
    names.chain(spread.iter().copied()).chain(rest).filter(is_shown).collect()
}

/// The fields that the table of `--by day` shows by default.
pub const STEP_TABLE: [&str; 7] = [
    "start",
    "capacity_gpus",
    "allocated_gpus",
    "busy_gpus",
    "allocated_percent",
    "gpu_util_percent",
    "mean_queue_wait_seconds",
];

/// Converts GPU time within a period to a mean number of GPUs.
pub fn gpus(step: &FleetPeriod, time: GpuMs) -> f64 {
    time.0 as f64 / step.window.length_ms() as f64
}

/// The mean number of busy GPUs. It is unknown if GPUs were allocated, and none was measured.
pub fn busy_gpus(step: &FleetPeriod) -> Option<f64> {
    (step.usage.util_ms > 0 || step.usage.allocated_ms == 0)
        .then(|| gpus(step, GpuMs(step.usage.busy_ms)))
}

pub fn step_fields() -> Vec<Field<FleetPeriod>> {
    type F = Field<FleetPeriod>;
    let mut fields = vec![
        F::new("start", "From", |step| Cell::Time(step.window.start_ms)),
        F::new("end", "To", |step| Cell::Time(step.window.end_ms)),
        F::new("capacity_gpus", "Capacity", |step| {
            Unit::Amount.of(step.capacity_ms.map(|ms| gpus(step, GpuMs(ms))))
        }),
        F::new("allocated_gpus", "Allocated GPUs", |step| {
            Unit::Amount.of(gpus(step, GpuMs(step.usage.allocated_ms)))
        }),
        F::new("busy_gpus", "Busy GPUs", |step| Unit::Amount.of(busy_gpus(step)))
            .covering(|step| Some(Basis::Activity.gap_in(&step.usage))),
        F::new("allocated_percent", "Allocated", |step| Unit::Percent.of(step.allocated_percent())),
        F::new("mean_queue_wait_seconds", "Mean wait", |step| Unit::Seconds.of(step.mean_wait_s())),
    ];
    fields.extend(common_fields::usage_of(|step: &FleetPeriod| Some(&step.usage)));
    fields
}
