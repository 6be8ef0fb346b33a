//! The records that the site's nodes would have sent.

use fastrand::Rng;
use gpuacct_record::*;
use gpuacct_units::period::{Window, Zone};

use super::activity::Activity;
use super::jobs::Job;
use super::site::{
    CARDS_PER_NODE, CLUSTER, CPUS_PER_GPU, Card, FAILING_CARD, Flaw, HOST_BYTES_PER_GPU, POOLS,
};

const DOUBLE_BIT_ERROR_XID: u32 = 48;

pub fn device(Card { pool, node, number }: Card) -> Device {
    Device {
        uuid: format!("GPU-{pool:04x}{node:04x}-5117-4000-8000-{number:012x}"),
        minor: Some(number as u32),
        model: Some(POOLS[pool].model.into()),
        memory_bytes: Some(POOLS[pool].memory_gib << 30),
        power_limit_mw: Some(POOLS[pool].limit_watts as u32 * 1000),
        slowdown_temperature_c: Some(89),
        ..Device::default()
    }
}

fn gpu_type(card: Card) -> Option<String> {
    Some(POOLS[card.pool].gpu_type.into())
}

/// Each node's list of its cards.
pub fn inventories(observed_ms: i64) -> Vec<Record> {
    let report = |pool, node| {
        let cards: [_; CARDS_PER_NODE] = std::array::from_fn(|number| Card { pool, node, number });
        let item = |card: Card| InventoryItem {
            number: Some(card.number as u32),
            gpu_type: gpu_type(card),
            device: device(card),
            ..InventoryItem::default()
        };
        let gpus = cards.map(item).into();
        let node = cards[0].node_name();
        Record::Node(NodeReport { cluster: CLUSTER.into(), node, observed_ms, gpus })
    };
    let of_pool = |pool: usize| (0..POOLS[pool].nodes).map(move |node| report(pool, node));
    (0..POOLS.len()).flat_map(of_pool).collect()
}

/// All that has been reported of a job by `now_ms`.
pub fn of_job(job: &Job, now_ms: i64, zone: &Zone) -> Vec<Record> {
    let span = Window { start_ms: job.start_s * 1000, end_ms: now_ms.min(job.end_s * 1000) };
    let facts = facts(job, span);
    let mut records = Vec::new();
    for cards in by_node(job) {
        records.extend(segments(job, &facts, cards, span, zone).into_iter().map(Record::Segment));
    }
    records.push(Record::Job(facts));
    records
}

fn by_node(job: &Job) -> impl Iterator<Item = &[Card]> {
    job.cards.chunk_by(|a, b| a.node == b.node)
}

fn facts(job: &Job, span: Window) -> JobFacts {
    let is_over = span.end_ms == job.end_s * 1000;
    let gpus = job.cards.len() as u32;
    let nodes: Vec<_> = by_node(job).map(|cards| cards[0].node_name()).collect();
    let exit_code = match job.state {
        "COMPLETED" => ExitCode::default(),
        "FAILED" => ExitCode { status: 1, signal: 0 },
        _ => ExitCode { status: 0, signal: 15 },
    };
    JobFacts {
        cluster: CLUSTER.into(),
        job_id: job.id,
        start_s: job.start_s,
        observed_ms: span.end_ms,
        // The site reconciles what has ended.
        source: if is_over { FactsSource::Sacct } else { FactsSource::Squeue },
        provenance: Provenance { is_reconciled: is_over, ..Provenance::default() },
        restart_count: Some(0),
        name: Some(job.name.into()),
        uid: Some(job.uid),
        user: Some(job.user.clone()),
        account: Some(job.account.into()),
        partition: gpu_type(job.cards[0]),
        qos: Some(job.qos.into()),
        submit_s: Some(job.submit_s),
        eligible_s: Some(job.submit_s),
        end_s: is_over.then_some(job.end_s),
        time_limit_s: Some(job.limit_s.unsigned_abs()),
        state: is_over.then(|| job.state.into()),
        exit_code: is_over.then_some(exit_code),
        node_list: Some(nodes.join(",")),
        cpus: Some(CPUS_PER_GPU * gpus),
        host_memory_bytes: Some(HOST_BYTES_PER_GPU * u64::from(gpus)),
        gpus: vec![GpuCount { gpu_type: gpu_type(job.cards[0]), amount: Fraction::whole(gpus) }],
        ..JobFacts::default()
    }
}

/// One node's segments, a day each. `cards` are the job's on that node.
fn segments(
    job: &Job,
    facts: &JobFacts,
    cards: &[Card],
    span: Window,
    zone: &Zone,
) -> Vec<Segment> {
    let stay = Stay {
        cluster: CLUSTER.into(),
        job_id: job.id,
        node: cards[0].node_name(),
        seen_ms: span.start_ms,
        restart_count: facts.restart_count,
        slurm_start_s: Some(job.start_s),
        uid: facts.uid,
        user: facts.user.clone(),
        account: facts.account.clone(),
        partition: facts.partition.clone(),
        node_list: facts.node_list.clone(),
    };
    let mut rng = Rng::with_seed(job.seed);
    let cpu_share = if job.flaw == Some(Flaw::InputBound) { 0.96 } else { 0.25 + 0.4 * rng.f64() };
    let busy_cpus = cpu_share * f64::from(CPUS_PER_GPU) * cards.len() as f64;
    let host_bytes = rng.u64(HOST_BYTES_PER_GPU / 4..HOST_BYTES_PER_GPU) * cards.len() as u64;

    let input = InputUsage {
        cpu_ms_per_s: Some((1e3 * busy_cpus) as u64),
        storage_wait_ms_per_s: Some(40),
        storage_bytes_per_s: Some((60 << 20) * cards.len() as u64),
        read_bytes_per_s: Some((70 << 20) * cards.len() as u64),
    };

    let mut segments = Vec::new();
    let mut start_ms = span.start_ms;
    while start_ms < span.end_ms {
        let end_ms = zone.next_midnight_ms(start_ms).min(span.end_ms);
        let is_end = end_ms == job.end_s * 1000;
        let day = Window { start_ms, end_ms };
        let index = segments.len() as u32;
        segments.push(Segment {
            stay: stay.clone(),
            index,
            revision: index + 1,
            start_ms,
            end_ms,
            status: if is_end { Status::Ended } else { Status::Running },
            exit_code: facts.exit_code.filter(|_| is_end),
            host: HostUsage {
                cpu_ms: Some(((end_ms - span.start_ms) as f64 * busy_cpus) as u64),
                peak_memory_bytes: Some(host_bytes),
                peak_without_cache_bytes: Some(host_bytes),
                input,
            },
            gpus: cards.iter().map(|&card| gpu_segment(job, card, day, span, &mut rng)).collect(),
            steps: super::steps::so_far(job, cards, end_ms),
            ..Segment::default()
        });
        start_ms = end_ms;
    }
    segments
}

/// One card on one `day` of a job that has so far run for `span`.
fn gpu_segment(job: &Job, card: Card, day: Window, span: Window, rng: &mut Rng) -> GpuSegment {
    let activity = Activity::new(job, card);
    let is_latest = day.end_ms == span.end_ms;
    let is_end = day.end_ms == job.end_s * 1000;
    let mut gpu = GpuSegment {
        device: Some(device(card)),
        metrics: activity.metrics(day),
        energy_method: Some(EnergyMethod::Counter),
        idle: Some(activity.idle(day.end_ms)),
        timeline: is_latest.then(|| activity.timeline(span, rng)),
        gauges: (is_latest && !is_end).then(|| activity.gauges(day.end_ms)),
        ..GpuSegment::unmeasured(card.number as u32, gpu_type(card), Fraction::ONE)
    };
    if job.has_fault && card == FAILING_CARD && is_end {
        gpu.xids.push(Xid { at_ms: day.end_ms - 1000, code: DOUBLE_BIT_ERROR_XID });
        gpu.metrics.ecc_corrected_errors = Some(rng.u64(200..900));
        gpu.metrics.ecc_uncorrected_errors = Some(1);
    }
    gpu
}
