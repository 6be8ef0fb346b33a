//! The records that nodes would have sent of a job.

use fastrand::Rng;
use gpuacct_record::*;
use gpuacct_units::period::Zone;

use crate::jobs::{CARDS_PER_NODE, END_S, Job, KINDS, START_S, node_name};

pub const CLUSTER: &str = "bench";

fn device(kind: usize, node: u32, card: u32) -> Device {
    let of = &KINDS[kind];
    Device {
        uuid: format!("GPU-{kind:04x}{node:04x}-5117-4000-8000-{card:012x}"),
        minor: Some(card),
        model: Some(of.model.into()),
        driver: Some("590.48.01".into()),
        memory_bytes: Some(of.memory_gib << 30),
        power_limit_mw: Some(of.limit_watts as u32 * 1000),
        slowdown_temperature_c: Some(89),
        ..Device::default()
    }
}

pub fn inventory(kind: usize, node: u32) -> Record {
    let item = |card| InventoryItem {
        number: Some(card),
        gpu_type: Some(KINDS[kind].name.into()),
        device: device(kind, node, card),
        ..InventoryItem::default()
    };
    let gpus = (0..CARDS_PER_NODE).map(item).collect();
    Record::Node(NodeReport {
        cluster: CLUSTER.into(),
        node: node_name(kind, node),
        observed_ms: START_S * 1000,
        gpus,
    })
}

pub fn node_list(job: &Job) -> String {
    job.places.iter().map(|(node, _)| node_name(job.kind, *node)).collect::<Vec<_>>().join(",")
}

/// Every metric that such a card gives. One card of the site runs hot.
fn metrics(job: &Job, ms: u64, busy_ms: u64, is_hot: bool, rng: &mut Rng) -> Metrics {
    let (kind, busy, known) = (&KINDS[job.kind], busy_ms as f64 / ms.max(1) as f64, Some(ms));
    let watts = kind.idle_watts + (kind.limit_watts - kind.idle_watts) * busy * 0.8;
    let celsius = (30.0 + 45.0 * busy) as u64 + if is_hot { 17 } else { 0 };
    let mut part = |of: u64, share: f64| Some((of as f64 * share * (0.9 + 0.1 * rng.f64())) as u64);
    let (gpm, nvlink) = ((job.kind == 0).then_some(()), (job.kind < 2).then_some(()));
    let is_linked = f64::from(u8::from(job.gpus() > 1));
    Metrics {
        measured_ms: known,
        util_ms: known,
        busy_ms: Some(busy_ms),
        idle_with_memory_ms: part(ms - busy_ms, busy.ceil()),
        stalled_ms: Some(0),
        longest_stall_ms: Some(0),
        busy_drops: Some(u64::from(busy > 0.0)),
        energy_ms: known,
        energy_mj: part(ms, watts),
        energy_estimated_mj: None,
        power_ms: known,
        power_integral_mj: part(ms, watts),
        memory_util_ms: known,
        memory_busy_ms: part(busy_ms, 0.5),
        gpm_ms: gpm.and(known),
        sm_active_ms: gpm.and(part(busy_ms, if job.id.is_multiple_of(9) { 0.2 } else { 0.85 })),
        sm_occupied_ms: gpm.and(part(busy_ms, 0.3)),
        tensor_active_ms: gpm.and(part(busy_ms, 0.15)),
        dram_active_ms: gpm.and(part(busy_ms, 0.35)),
        pcie_ms: known,
        pcie_tx_bytes: part(busy_ms, 1e5),
        pcie_rx_bytes: part(busy_ms, 4e5),
        nvlink_ms: nvlink.and(known),
        nvlink_tx_bytes: nvlink.and(part(busy_ms, 3e6 * is_linked)),
        nvlink_rx_bytes: nvlink.and(part(busy_ms, 3e6 * is_linked)),
        sm_clock_ms: known,
        sm_clock_kilocycles: Some(ms * 1410),
        temperature_ms: known,
        temperature_sum_c_ms: part(ms, celsius as f64),
        throttled_power_cap_ms: Some(0),
        throttled_sw_thermal_ms: part(busy_ms, if is_hot { 0.3 } else { 0.0 }),
        throttled_hw_thermal_ms: Some(0),
        throttled_power_brake_ms: Some(0),
        ecc_corrected_errors: Some(0),
        ecc_uncorrected_errors: Some(0),
        pcie_replays: Some(0),
        nvlink_errors: nvlink.map(|()| 0),
        peak_memory_bytes: Some(peak_memory_bytes(job, busy)),
        peak_power_mw: part(1100, watts),
        peak_temperature_c: Some(celsius),
        peak_memory_temperature_c: nvlink.map(|()| celsius + 5),
        ..Metrics::default()
    }
}

pub fn peak_memory_bytes(job: &Job, busy: f64) -> u64 {
    ((KINDS[job.kind].memory_gib << 10) as f64 * job.memory * busy.ceil()) as u64 * (1 << 20)
}

/// As long as the sampler's, and noisy in all but memory and throttling.
fn timeline(job: &Job, busy: f64, length_s: i64, rng: &mut Rng) -> Timeline {
    let step_s =
        5 * (length_s as u32).div_ceil(5 * Timeline::MAX_POINTS as u32).next_power_of_two();
    let count = (length_s as u32).div_ceil(step_s);
    let point = |at: u32| {
        let busy = if f64::from(at) < job.lead * f64::from(count) {
            0.0
        } else {
            busy * (0.94 + 0.12 * rng.f64())
        };
        let scaled = |least: f64, range: f64| Some((least + range * busy.min(1.0)) as u8);
        Point {
            busy_percent: scaled(0.0, 100.0),
            sm_percent: scaled(0.0, 80.0).filter(|_| job.kind == 0),
            peak_busy_percent: scaled(0.0, 100.0),
            peak_memory_percent: Some((100.0 * job.memory * busy.min(1.0).ceil()) as u8),
            peak_power_percent: scaled(12.0, 75.0),
            peak_temperature_c: scaled(30.0, 45.0),
            peak_traffic_log: scaled(120.0, 60.0),
            throttle_bits: Some(0),
            mean_power: scaled(24.0, 140.0),
        }
    };
    Timeline { step_s, points: (0..count).map(point).collect() }
}

pub fn records(job: &Job, zone: &Zone, with_timelines: bool, into: &mut Vec<Record>) {
    let (mut rng, is_over) = (Rng::with_seed(job.id.into()), job.end_s <= END_S);
    let (first_ms, last_ms) = (job.start_s * 1000, job.end_s.min(END_S) * 1000);
    let work_ms = first_ms + ((last_ms - first_ms) as f64 * job.lead) as i64;
    let (gpu_type, node_list) = (Some(KINDS[job.kind].name.to_owned()), Some(node_list(job)));
    let facts = JobFacts {
        cluster: CLUSTER.into(),
        job_id: job.id,
        start_s: job.start_s,
        observed_ms: last_ms,
        restart_count: Some(0),
        name: Some(format!("train-{}", job.id % 1000)),
        uid: Some(10_000 + job.user),
        user: Some(format!("user{}", job.user)),
        account: Some(format!("account{}", job.account)),
        partition: gpu_type.clone(),
        qos: Some(job.qos.into()),
        submit_s: Some(job.start_s - job.wait_s),
        eligible_s: Some(job.start_s - job.wait_s),
        end_s: is_over.then_some(job.end_s),
        time_limit_s: Some(job.limit_s as u64),
        state: is_over.then(|| job.state.into()),
        exit_code: is_over.then(ExitCode::default),
        node_list: node_list.clone(),
        cpus: Some(8 * job.gpus() as u32),
        host_memory_bytes: Some((job.gpus() as u64) << 36),
        gpus: vec![GpuCount {
            gpu_type: gpu_type.clone(),
            amount: Fraction::whole(job.gpus() as u32),
        }],
        ..JobFacts::default()
    };
    for (at, (node, cards)) in job.places.iter().enumerate() {
        let stay = Stay {
            cluster: CLUSTER.into(),
            job_id: job.id,
            node: node_name(job.kind, *node),
            seen_ms: first_ms,
            restart_count: Some(0),
            slurm_start_s: Some(job.start_s),
            uid: facts.uid,
            user: facts.user.clone(),
            account: facts.account.clone(),
            partition: gpu_type.clone(),
            node_list: node_list.clone(),
        };
        let (mut start_ms, mut index) = (first_ms, 0);
        let mut segments = Vec::new();
        while start_ms < last_ms {
            let end_ms = zone.next_midnight_ms(start_ms).min(last_ms);
            let gpu = |(position, &card): (usize, &u32)| {
                let busy = job.busy_of(at * cards.len() + position);
                let busy_ms = ((end_ms - start_ms.max(work_ms)).max(0) as f64 * busy) as u64;
                let leading_ms =
                    if busy > 0.0 { work_ms.min(end_ms) } else { end_ms }.abs_diff(first_ms);
                GpuSegment {
                    device: Some(device(job.kind, *node, card)),
                    metrics: metrics(
                        job,
                        end_ms.abs_diff(start_ms),
                        busy_ms,
                        (job.kind, *node, card) == (1, 2, 3),
                        &mut rng,
                    ),
                    energy_method: Some(EnergyMethod::Counter),
                    idle: Some(IdleStretches {
                        leading_ms,
                        trailing_ms: if busy > 0.0 { 700 } else { leading_ms },
                        longest_ms: leading_ms,
                    }),
                    timeline: (with_timelines && end_ms == last_ms)
                        .then(|| timeline(job, busy, (last_ms - first_ms) / 1000, &mut rng)),
                    ..GpuSegment::unmeasured(card, gpu_type.clone(), Fraction::ONE)
                }
            };
            segments.push(Segment {
                gpus: cards.iter().enumerate().map(gpu).collect(),
                stay: stay.clone(),
                index,
                revision: (end_ms.abs_diff(first_ms) / 1000) as u32 + index,
                start_ms,
                end_ms,
                status: if is_over && end_ms == last_ms { Status::Ended } else { Status::Running },
                exit_code: facts.exit_code,
                host: HostUsage {
                    cpu_ms: Some(end_ms.abs_diff(first_ms) * 3),
                    peak_memory_bytes: Some(rng.u64(1 << 30..1 << 35)),
                    peak_without_cache_bytes: Some(1 << 30),
                    input: InputUsage {
                        cpu_ms_per_s: Some(3000),
                        storage_wait_ms_per_s: Some(150),
                        storage_bytes_per_s: Some(50 << 20),
                        read_bytes_per_s: Some(90 << 20),
                    },
                },
                ..Segment::default()
            });
            segments[index as usize].steps = crate::steps::so_far(job, &segments, work_ms);
            (start_ms, index) = (end_ms, index + 1);
        }
        into.extend(segments.into_iter().map(Record::Segment));
    }
    into.push(Record::Job(facts));
}
