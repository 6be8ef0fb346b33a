//! Many nodes finish at once: each sender is a thread with its own connection and credential.
//!
//! `scripts/bench collector` runs this against a collector on loopback.

use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use gpuacct_config::Config;
use gpuacct_link::Client;
use gpuacct_link::wire::RecordOutcome;
use gpuacct_record::{Device, Metrics, Point, Record, Segment, Timeline};

const SENDERS: u32 = 2_000;
const RECORDS_EACH: u32 = 5;
const GPUS: u32 = 3;

/// A finished job of ten minutes, with every metric and a full timeline for each GPU.
fn record(node: u32, job_id: u32) -> Record {
    let start_ms = 1_780_000_000_000 + i64::from(job_id);
    let point = |step: u32| {
        let value = Some(((step * 37 + job_id) % 100) as u8);
        Point {
            busy_percent: value,
            sm_percent: value,
            peak_busy_percent: value,
            peak_power_percent: value,
            ..Point::default()
        }
    };
    let segment = Segment::made_up(job_id, &format!("n{node}"), start_ms, start_ms + 600_000);
    let segment = segment.with(|it| it.stay.user = Some(format!("user{}", job_id % 200)));
    Record::Segment(segment.with_gpus(GPUS, |gpu| {
        let uuid = format!("GPU-{node:032}-{}", gpu.number);
        gpu.gpu_type = Some("h100".into());
        gpu.device = Some(Device { uuid, model: Some("H100".into()), ..Device::default() });
        gpu.metrics = Metrics::try_from_fn(|| Ok::<_, ()>(Some(600_000))).unwrap_or_default();
        gpu.timeline = Some(Timeline { step_s: 5, points: (0..120).map(point).collect() });
    }))
}

fn main() -> Result<()> {
    let config = Config::load(gpuacct_config::locate(None).as_deref())?;
    let gpuacct_config::Destination::Collector { url } = config.destination()? else {
        anyhow::bail!("the config names no collector");
    };
    let client = Client::new(&url, &config.collector);
    let ready = Barrier::new(SENDERS as usize);
    let send = |node| -> Result<(Instant, Instant)> {
        let records: Vec<_> =
            (0..RECORDS_EACH).map(|i| record(node, node * RECORDS_EACH + i + 1)).collect();
        ready.wait();
        let started = Instant::now();
        ensure!(client.ingest(&records)?.iter().all(|outcome| *outcome == RecordOutcome::Stored));
        Ok((started, Instant::now()))
    };
    let times: Vec<_> = thread::scope(|scope| {
        let senders: Vec<_> = (0..SENDERS).map(|node| scope.spawn(move || send(node))).collect();
        senders
            .into_iter()
            .map(|sender| sender.join().expect("a sender panicked"))
            .collect::<Result<_>>()
    })?;
    let (first, last) =
        (times.iter().map(|time| time.0).min(), times.iter().map(|time| time.1).max());
    let took = first.zip(last).map_or(Duration::ZERO, |(first, last)| last - first);
    println!(
        "{} records from {SENDERS} senders, all acknowledged in {took:.2?}",
        SENDERS * RECORDS_EACH
    );
    Ok(())
}
