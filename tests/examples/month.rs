//! Feeds thirty days of readings of eight GPUs to the sampler's own arithmetic, as fast as it takes
//! them, to show that neither its work nor its state grows with a job's age.

use std::time::Instant;

use gpuacct_record::{Device, Fraction, Record, Status, Stay};
use gpuacct_sampler::clock::Moment;
use gpuacct_sampler::measure::*;
use gpuacct_units::period::Zone;

const TICKS_PER_DAY: i64 = 86_400_000 / TICK_MS;

fn reading(tick: i64) -> Reading {
    let at_ms = tick * TICK_MS;
    let glance = |second: i64| GaugeSample {
        boot_ms: at_ms - 4000 + second * 1000,
        power_mw: Some(fastrand::u64(100_000..400_000)),
        busy_percent: Some(fastrand::u32(..=100)),
        memory_bytes: Some(fastrand::u64(..1 << 36)),
        ..GaugeSample::default()
    };
    Reading {
        at: Moment { wall_ms: at_ms, boot_ms: at_ms },
        counters: Counters { energy_mj: Some(at_ms as u64 * 250), ..Counters::default() },
        glances: (0..5).map(glance).collect(),
        temperature_c: Some(fastrand::u64(40..80)),
        ..Reading::default()
    }
}

fn main() {
    let mut baselines = Baselines::default();
    let job = |number: u32| {
        let (uuid, memory_bytes, power_limit_mw) =
            (format!("GPU-{number}"), Some(80 << 30), Some(500_000));
        let device = Device { uuid, memory_bytes, power_limit_mw, ..Device::default() };
        let mut meter = StayMeter::new(Stay::default(), Moment::default(), &Zone::UTC);
        let binding = Binding {
            number,
            gpu_type: None,
            share: Fraction::ONE,
            device: Some(device.clone()),
            gpu_instance_id: None,
        };
        meter.gpus.push(GpuMeter::new(binding));
        (Card { device, instances: vec![] }, meter)
    };
    let mut jobs: Vec<_> = (0..8).map(job).collect();
    for day in 1..=30 {
        let (started, mut record_bytes) = (Instant::now(), 0);
        for tick in (day - 1) * TICKS_PER_DAY..day * TICKS_PER_DAY {
            for (card, meter) in &mut jobs {
                baselines.credit(card, &reading(tick), &mut [meter], &Zone::UTC);
                for segment in
                    if tick % 6 == 5 { meter.take_segments(Status::Running) } else { vec![] }
                {
                    record_bytes = Record::Segment(segment).encode().len().max(record_bytes);
                }
            }
        }
        if [1, 2, 10, 30].contains(&day) {
            let state_bytes: usize =
                jobs.iter().map(|(_, meter)| serde_json::to_vec(meter).unwrap().len()).sum();
            let status = std::fs::read_to_string("/proc/self/status").unwrap();
            let heap =
                status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap().trim();
            let seconds = started.elapsed().as_secs_f64();
            println!(
                "day {day} of 8 jobs: {seconds:.2} s of arithmetic, {state_bytes} bytes of state, records of {record_bytes} bytes, {heap} of own memory"
            );
        }
    }
}
