//! The fields of a run in full, and of each of its GPUs.

use gpuacct_analysis::progress;
use gpuacct_analysis::run::{GpuDetail, RunDetail};
use gpuacct_protocol::query::RunFigures;
use gpuacct_record::{Device, GpuSegment, IdleStretches, Metrics, Part, Point, Timeline};
use serde_json::{Value, json};

use super::{notes, steps};
use crate::cell::{Cell, Unit};
use crate::coverage::Basis;
use crate::field::Field;
use crate::pricing::Pricing;
use crate::{common_fields, credits, field, findings, reclaims};

/// The fields of a run that a table shows by default.
pub const IN_TABLE: [&str; 9] = [
    "job_id",
    "attempt",
    "name",
    "state",
    "elapsed_seconds",
    "gpu_util_percent",
    "peak_memory_bytes",
    "energy_joules",
    "coverage_percent",
];

/// The fields of a run in full.
pub fn run(pricing: &Pricing) -> Vec<Field<RunDetail>> {
    type F = Field<RunDetail>;
    let mut fields: Vec<F> = common_fields::run(pricing)
        .into_iter()
        .map(|f| f.within(|run: &RunDetail| Some(&run.summary)))
        .collect();
    let (gpu_fields, reclaim_fields) = (gpu(), reclaims::fields());
    fields.extend(common_fields::figures().map(|field| field.derived(RunFigures::of)));
    fields.extend([
        F::new("cpus", "AllocCPUS", |run| Unit::Integer.of_integer(run.summary.job.cpus)),
        F::new("cpu_seconds", "TotalCPU", |run| Cell::seconds(run.host().cpu_ms)),
        F::new("host_memory_bytes", "ReqMem", |run| {
            Unit::Bytes.of_integer(run.summary.job.host_memory_bytes)
        }),
        F::new("peak_host_memory_bytes", "MaxRSS", |run| {
            Unit::Bytes.of_integer(run.host().peak_memory_bytes)
        }),
        F::new("peak_host_memory_without_cache_bytes", "Host memory", |run| {
            Unit::Bytes.of_integer(run.host().peak_without_cache_bytes)
        })
        .not_in_csv(),
        F::new("mean_sm_clock_mhz", "Mean SM clock, MHz", |run| {
            Unit::Rounded.of(run.metrics().mean_sm_clock_mhz())
        })
        .not_in_csv(),
        F::new("power_capped_percent", "Time power-capped", |run| {
            throttled_percent(run, Metrics::throttled_power_ms)
        })
        .not_in_csv(),
        F::new("too_hot_percent", "Time slowed by heat", |run| {
            throttled_percent(run, Metrics::throttled_thermal_ms)
        })
        .not_in_csv(),
        F::new("busy_gpu_seconds", "Busy time", |run| {
            Cell::seconds(run.summary.usage.map(|usage| usage.busy_ms))
        })
        .covering(|run| Some(Basis::Activity.gap_in(run.summary.usage.as_ref()?)))
        .not_in_csv(),
        steps::field(|run: &RunDetail| steps::rows(&run.steps())),
        F::nested("gpus", move |run| {
            run.gpus().map(|gpu| field::object(&gpu_fields, gpu)).collect()
        })
        .in_words(common_fields::gpu_places),
        F::nested("unreported_nodes", |run| run.unreported_nodes().into())
            .in_words(|nodes| texts(nodes).join(",")),
        F::nested("notes", |run| notes::of(run).into()).in_words(|notes| texts(notes).join(". ")),
        findings::field(|run: &RunDetail| &run.findings, pricing.decimals),
        F::nested("progress", |run| progress::outputs(run).iter().map(progress_json).collect())
            .in_words(work_counts),
        F::nested("reclaims", move |run| {
            run.reclaims.iter().map(|event| field::object(&reclaim_fields, event)).collect()
        })
        .in_words(|events| field::members(events, "action")),
        F::nested("credits", |run| {
            run.credits.iter().map(|credit| field::object(&credits::fields(), credit)).collect()
        })
        .in_words(|credits| field::members(credits, "amount")),
    ]);
    fields
}

/// Of the measured time of those GPUs for which it is known.
fn throttled_percent(run: &RunDetail, throttled_ms: fn(&Metrics) -> Option<u64>) -> Cell {
    let all = run.gpus().map(|gpu| &gpu.whole.metrics);
    let known = all.filter_map(|metrics| throttled_ms(metrics).zip(metrics.measured_ms));
    let (part_ms, whole_ms) =
        known.fold((0, 0), |sum, (part, whole)| (sum.0 + part, sum.1 + whole));
    Unit::Percent.of(gpuacct_units::usage::percent(part_ms.min(whole_ms), whole_ms))
}

fn texts(items: &[Value]) -> Vec<&str> {
    items.iter().filter_map(Value::as_str).collect()
}

/// Such as `3 epochs,1000 tokens`.
fn work_counts(outputs: &[Value]) -> String {
    let count = |work: &Value| Some(format!("{} {}", work["count"], work["unit"].as_str()?));
    Vec::from_iter(outputs.iter().filter_map(count)).join(",")
}

fn progress_json(output: &progress::Output) -> Value {
    let rank = |rank: &progress::Rank| {
        json!({
            "node": rank.node,
            "rank": rank.rank,
            "count": rank.count,
            "per_second": Unit::Amount.of(rank.per_second).into_json(),
        })
    };
    json!({
        "unit": output.unit,
        "count": Unit::Integer.of(output.count).into_json(),
        "per_second": output.per_second,
        "per_kwh": output.per_kwh,
        "cost_per_unit": output.cost_per_unit,
        "ranks": output.ranks.iter().map(rank).collect::<Value>(),
    })
}

/// Divides a sum by its time. Zero over zero is not finite, which a cell shows as unknown.
fn mean(sum: Option<u64>, ms: Option<u64>) -> Option<f64> {
    Some(sum? as f64 / ms? as f64)
}

/// The fields of one GPU of a run.
pub fn gpu() -> Vec<Field<GpuDetail>> {
    type F = Field<GpuDetail>;
    let mut fields = vec![
        F::new("node", "Node", |gpu| gpu.node.clone()),
        F::new("number", "GPU", |gpu| Unit::Integer.of_integer(Some(gpu.whole.number))),
        F::new("gpu_type", "Type", |gpu| gpu.whole.gpu_type.clone()),
    ];
    fields.extend(
        device().into_iter().map(|f| f.within(|gpu: &GpuDetail| gpu.whole.device.as_ref())),
    );
    fields.extend(common_fields::usage_of(|gpu: &GpuDetail| Some(&gpu.usage)));
    fields.extend(segment().into_iter().map(|f| f.within(|gpu: &GpuDetail| Some(&gpu.whole))));
    fields.extend(idle().into_iter().map(|f| f.within(|gpu: &GpuDetail| gpu.whole.idle.as_ref())));
    fields.extend(
        metrics().into_iter().map(|f| f.within(|gpu: &GpuDetail| Some(&gpu.whole.metrics))),
    );
    fields
}

fn device() -> Vec<Field<Device>> {
    type F = Field<Device>;
    let integer = |value: Option<u32>| Unit::Integer.of_integer(value);
    vec![
        F::new("uuid", "UUID", |d| d.uuid.clone()),
        F::new("card_uuid", "MIG instance of", |d| d.card_uuid.clone()),
        F::new("model", "Model", |d| d.model.clone()),
        F::new("driver", "Driver", |d| d.driver.clone()),
        F::new("vbios", "VBIOS", |d| d.vbios.clone()),
        F::new("memory_total_bytes", "Usable memory", |d| Unit::Bytes.of_integer(d.memory_bytes)),
        F::new("power_limit_watts", "Power limit, W", move |d| {
            integer(d.power_limit_mw.map(|mw| mw / 1000))
        }),
        F::new("asked_power_limit_watts", "Limit asked for, W", move |d| {
            integer(d.power_cap.as_ref().and_then(|cap| cap.asked_mw()).map(|mw| mw / 1000))
        }),
        F::new("usual_power_limit_watts", "Limit without the cap, W", move |d| {
            integer(d.power_cap.as_ref().and_then(|cap| cap.usual_mw).map(|mw| mw / 1000))
        }),
        F::new("slowdown_temperature_celsius", "Slows down at, C", move |d| {
            integer(d.slowdown_temperature_c)
        }),
        F::new("shutdown_temperature_celsius", "Shuts down at, C", move |d| {
            integer(d.shutdown_temperature_c)
        }),
        F::new("memory_limit_temperature_celsius", "Memory's limit, C", move |d| {
            integer(d.max_memory_temperature_c)
        }),
        F::new("max_sm_clock_mhz", "Top SM clock, MHz", move |d| integer(d.max_sm_clock_mhz)),
    ]
}

fn segment() -> Vec<Field<GpuSegment>> {
    type F = Field<GpuSegment>;
    let xid = |xid: &gpuacct_record::Xid| json!({"time": xid.at_ms / 1000, "code": xid.code, "class": xid.class()});
    vec![
        F::new("share", "Share", |gpu| Unit::Amount.of(gpu.share.as_f64())),
        F::new("video_busy_seconds", "Video engines busy", |gpu| {
            Cell::seconds(gpu.busy_sources.and_then(|sources| sources.video_ms))
        }),
        F::new("spot_sampled_seconds", "Read once a second", |gpu| {
            Cell::seconds(gpu.busy_sources.map(|sources| sources.spot_ms))
        }),
        F::new("shared", "Card is shared", |gpu| Cell::Flag(gpu.is_shared())),
        F::new("peak_memory_is_lower_bound", "Memory is a lower bound", |gpu| {
            Cell::Flag(gpu.is_memory_a_lower_bound())
        }),
        F::new("energy_method", "Energy from", |gpu| gpu.energy_method.map(|method| method.name())),
        F::new("lost", "Lost", |gpu| Cell::Flag(gpu.lost)),
        F::nested("xids", move |gpu| gpu.xids.iter().map(xid).collect()),
        F::nested("timeline", |gpu| {
            gpu.timeline.as_ref().map_or(Value::Null, |it| timeline(it, gpu.device.as_ref()))
        }),
    ]
}

fn idle() -> Vec<Field<IdleStretches>> {
    type F = Field<IdleStretches>;
    vec![
        F::new("leading_idle_seconds", "Idle at the start", |idle| {
            Cell::seconds(Some(idle.leading_ms))
        }),
        F::new("trailing_idle_seconds", "Idle at the end", |idle| {
            Cell::seconds(Some(idle.trailing_ms))
        }),
        F::new("longest_idle_seconds", "Longest idle", |idle| Cell::seconds(Some(idle.longest_ms))),
    ]
}

fn metrics() -> Vec<Field<Metrics>> {
    type F = Field<Metrics>;
    let share = |part, ms| Unit::Percent.of(mean(part, ms).map(|fraction| 100.0 * fraction));
    let rate = |bytes, ms| Unit::BytesPerSecond.of(mean(bytes, ms).map(|per_ms| 1e3 * per_ms));
    let thousandths = |value: Option<u64>| value.map(|value| value as f64 / 1e3);
    vec![
        F::new("idle_with_memory_seconds", "Idle with memory held", |m| {
            Cell::seconds(m.idle_with_memory_ms)
        }),
        F::new("stalled_seconds", "Busy at near-idle power", |m| Cell::seconds(m.stalled_ms)),
        F::new("busy_drops", "Drops from busy to idle", |m| Unit::Integer.of_integer(m.busy_drops)),
        F::new("sm_activity_percent", "SM", |m| Unit::Percent.of(m.sm_activity_percent())),
        F::new("sm_occupancy_percent", "SM occupancy", |m| {
            Unit::Percent.of(m.activity_percent(Part::Occupancy))
        }),
        F::new("tensor_activity_percent", "Tensor activity", |m| {
            Unit::Percent.of(m.activity_percent(Part::Tensor))
        }),
        F::new("memory_bandwidth_percent", "Memory bandwidth", |m| {
            Unit::Percent.of(m.activity_percent(Part::Dram))
        }),
        F::new("memory_busy_percent", "Memory busy", move |m| {
            share(m.memory_busy_ms, m.memory_util_ms)
        }),
        F::new("pcie_tx_bytes", "PCIe sent", |m| Unit::Bytes.of_integer(m.pcie_tx_bytes)),
        F::new("pcie_rx_bytes", "PCIe received", |m| Unit::Bytes.of_integer(m.pcie_rx_bytes)),
        F::new("pcie_tx_bytes_per_second", "PCIe sending", move |m| {
            rate(m.pcie_tx_bytes, m.pcie_ms)
        }),
        F::new("pcie_rx_bytes_per_second", "PCIe receiving", move |m| {
            rate(m.pcie_rx_bytes, m.pcie_ms)
        }),
        F::new("nvlink_tx_bytes", "NVLink sent", |m| Unit::Bytes.of_integer(m.nvlink_tx_bytes)),
        F::new("nvlink_rx_bytes", "NVLink received", |m| Unit::Bytes.of_integer(m.nvlink_rx_bytes)),
        F::new("nvlink_tx_bytes_per_second", "NVLink sending", move |m| {
            rate(m.nvlink_tx_bytes, m.nvlink_ms)
        }),
        F::new("nvlink_rx_bytes_per_second", "NVLink receiving", move |m| {
            rate(m.nvlink_rx_bytes, m.nvlink_ms)
        }),
        F::new("mean_power_watts", "Mean W", |m| Unit::Rounded.of(m.mean_power_watts())),
        F::new("peak_power_watts", "Peak W", move |m| {
            Unit::Rounded.of(thousandths(m.peak_power_mw))
        }),
        F::new("integrated_power_joules", "Energy by power", move |m| {
            Unit::Joules.of(thousandths(m.power_integral_mj))
        }),
        F::new("energy_disagrees", "Counter and power differ", |m| {
            notes::energy_disagrees(m).map(Cell::Flag)
        }),
        F::new("mean_temperature_celsius", "Mean C", |m| Unit::Rounded.of(m.mean_temperature_c())),
        F::new("peak_temperature_celsius", "Peak C", |m| {
            Unit::Integer.of_integer(m.peak_temperature_c)
        }),
        F::new("peak_memory_temperature_celsius", "Memory's peak C", |m| {
            Unit::Integer.of_integer(m.peak_memory_temperature_c)
        }),
        F::new("mean_sm_clock_mhz", "Mean SM clock, MHz", |m| {
            Unit::Rounded.of(m.mean_sm_clock_mhz())
        }),
        F::new("throttled_power_cap_seconds", "Power-capped", |m| {
            Cell::seconds(m.throttled_power_cap_ms)
        }),
        F::new("throttled_sw_thermal_seconds", "Slowed by heat (software)", |m| {
            Cell::seconds(m.throttled_sw_thermal_ms)
        }),
        F::new("throttled_hw_thermal_seconds", "Slowed by heat (hardware)", |m| {
            Cell::seconds(m.throttled_hw_thermal_ms)
        }),
        F::new("throttled_power_brake_seconds", "Power brake", |m| {
            Cell::seconds(m.throttled_power_brake_ms)
        }),
        F::new("ecc_corrected_errors", "Corrected ECC errors", |m| {
            Unit::Integer.of_integer(m.ecc_corrected_errors)
        }),
        F::new("ecc_uncorrected_errors", "Uncorrected ECC errors", |m| {
            Unit::Integer.of_integer(m.ecc_uncorrected_errors)
        }),
        F::new("pcie_replays", "PCIe replays", |m| Unit::Integer.of_integer(m.pcie_replays)),
        F::new("nvlink_errors", "NVLink errors", |m| Unit::Integer.of_integer(m.nvlink_errors)),
        F::nested("from_dcgm_exporter", from_dcgm_exporter),
    ]
}

/// For how long each kind of figure came from dcgm-exporter. Null if none did.
fn from_dcgm_exporter(m: &Metrics) -> Value {
    let times_ms = [
        ("gpu_util_seconds", m.dcgm_util_ms),
        ("sm_activity_seconds", m.dcgm_activity_ms),
        ("pcie_seconds", m.dcgm_pcie_ms),
        ("nvlink_seconds", m.dcgm_nvlink_ms),
    ];
    if times_ms.iter().all(|(_, ms)| ms.is_none()) {
        return Value::Null;
    }
    times_ms.into_iter().map(|(name, ms)| (name, Cell::seconds(ms).into_json())).collect()
}

fn timeline(timeline: &Timeline, device: Option<&Device>) -> Value {
    let limits_mw = device.and_then(|it| it.usual_power_limit_mw().zip(it.power_limit_mw));
    let (usual_mw, enforced_mw) = limits_mw.filter(|(_, mw)| *mw > 0).unwrap_or((1, 1));
    let of_enforced = |point: &Point| {
        Some(u64::from(point.peak_power_percent?) * u64::from(usual_mw) / u64::from(enforced_mw))
    };
    let channel =
        |value: fn(&Point) -> Option<u8>| timeline.points.iter().map(value).collect::<Value>();
    json!({
        "step_seconds": timeline.step_s,
        "gpu_util_percent": channel(|point| point.busy_percent),
        "sm_activity_percent": channel(|point| point.sm_percent),
        "peak_gpu_util_percent": channel(|point| point.peak_busy_percent),
        "peak_memory_percent": channel(|point| point.peak_memory_percent),
        "peak_power_percent": timeline.points.iter().map(of_enforced).collect::<Value>(),
        "peak_temperature_celsius": channel(|point| point.peak_temperature_c),
        "peak_traffic_bytes_per_second": timeline.points.iter().map(Point::peak_traffic_bytes_per_s).collect::<Value>(),
        "throttled": timeline.points.iter().map(|point| point.throttle_bits.map(|bits| bits != 0)).collect::<Value>(),
    })
}
