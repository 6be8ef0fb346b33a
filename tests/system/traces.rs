//! Logs of real cards, against values worked out from them by the trapezoid rule.
//!
//! Those in `tests/traces` are this project's own. Two more are other people's, and are not in this
//! repository: `smi-training-5s.csv` is
//! `gpu_log.csv` of beam11221/plato, and `smi-a100-squarewave.csv` is an A100 run of
//! JimZeyuYang/GPU_Power_Benchmark. `GPUACCT_TEST_DATA` names the directory that holds them.
//! Each has a made-up twin, so that the same checks run without them.

use std::path::Path;

use gpuacct_record::{Device, Fraction, Stay};
use gpuacct_sampler::clock::Moment;
use gpuacct_sampler::measure::{
    Baselines, Binding, Card, GaugeSample, GpuMeter, Reading, StayMeter,
};
use gpuacct_units::period::Zone;
use gpuacct_units::usage::Usage;
use nvml_sim::trace::{self, Sample};

use crate::support::*;

/// Feeds a log to the sampler's own arithmetic, as a card without a counter or a ring.
fn accumulate(samples: &[Sample]) -> Usage {
    let card =
        Card { device: Device { uuid: "GPU-log".into(), ..Device::default() }, instances: vec![] };
    let device = Some(card.device.clone());
    let mut meter = StayMeter::new(Stay::default(), Moment::default(), &Zone::UTC);
    meter.gpus.push(GpuMeter::new(Binding {
        number: 0,
        gpu_type: None,
        share: Fraction::ONE,
        device,
        gpu_instance_id: None,
    }));
    let glance = |sample: &Sample| GaugeSample {
        boot_ms: sample.offset_ms,
        power_mw: Some((sample.watts * 1e3).round() as u64),
        busy_percent: Some(sample.busy_percent as u32),
        memory_bytes: sample.memory_mib.map(|mib| mib << 20),
        ..GaugeSample::default()
    };
    let mut baselines = Baselines::default();
    let ticks = samples[1..].chunk_by(|a, b| a.offset_ms / 5000 == b.offset_ms / 5000);
    for tick in [&samples[..1]].into_iter().chain(ticks) {
        let at_ms = tick[tick.len() - 1].offset_ms;
        let at = Moment { wall_ms: at_ms, boot_ms: at_ms };
        let reading =
            Reading { at, glances: tick.iter().map(glance).collect(), ..Reading::default() };
        baselines.credit(&card, &reading, &mut [&mut meter], &Zone::UTC);
    }
    Usage::of_gpu(&meter.gpus[0].total, Fraction::ONE, meter.held_ms())
}

/// Checks the figures of a log that has units and no header.
fn assert_slow_log(text: &str, seconds: f64, joules: f64, busy_percent: f64, peak_mib: u64) {
    let columns = "timestamp,utilization.gpu,utilization.memory,memory.used,memory.total,temperature.gpu,power.draw";
    let usage = accumulate(&trace::parse(text, Some(columns)).unwrap());
    assert_near(&usage.gpu_seconds().into(), seconds, 0.05);
    assert_near(&usage.energy_joules().into(), joules, 0.1);
    assert_near(&usage.efficiency_percent().into(), busy_percent, 0.005);
    assert_eq!(usage.peak_memory_bytes, Some(peak_mib << 20));
}

#[test]
fn a_mostly_idle_training_log_is_1_4_percent_and_not_24_6_or_98() {
    let text = std::fs::read_to_string(need!(outside_file("smi-training-5s.csv"))).unwrap();
    assert_slow_log(&text, 9637.0, 159_221.0, 1.43, 20_137);
}

/// Of 500 s, the card is 90% busy and draws 200 W more for two readings, which stand for 10 s.
#[test]
fn a_made_up_log_with_one_burst_has_its_mean_and_not_its_peak() {
    let line = |at_s: u32| {
        let (busy, mib, watts) =
            if (200..210).contains(&at_s) { (90, 9000, 220) } else { (0, 2, 20) };
        let time = format!("2026/03/01 10:{:02}:{:02}.000", at_s / 60, at_s % 60);
        format!("{time}, {busy} %, 0 %, {mib} MiB, 20000 MiB, 30, {watts}.00 W\n")
    };
    let text = String::from_iter((0..=500).step_by(5).map(line));
    assert_slow_log(&text, 500.0, 20.0 * 500.0 + 200.0 * 10.0, 90.0 * 10.0 / 500.0, 9000);
}

/// Checks a fast log of an A100 through the arithmetic, and then in real time.
fn assert_fast_log(path: &Path, joules: f64, busy_percent: f64) {
    let samples = trace::parse(&std::fs::read_to_string(path).unwrap(), None).unwrap();
    let usage = accumulate(&samples);
    assert_near(&usage.energy_joules().into(), joules, 0.05);
    assert_near(&usage.efficiency_percent().into(), busy_percent, 0.05);

    // The card idles at 67 W for the moments around the replay.
    let run = Machine::new("a100").measure(&format!("gpusim trace {} --on 0", path.display()));
    let (seconds, played_s) = (number(&run["gpu_seconds"]), usage.gpu_seconds());
    assert_near(&run["energy_joules"], joules + 67.0 * (seconds - played_s), 20.0);
    assert_near(&run["gpu_util_percent"], busy_percent * played_s / seconds, 1.0);
}

#[test]
fn a_pulsed_log_gives_its_values_through_the_arithmetic_and_in_real_time() {
    assert_fast_log(&need!(outside_file("smi-a100-squarewave.csv")), 1308.8, 31.42);
}

/// For 10 s, the card takes turns between 67 W and 137 W, every 100 ms. It reads 50% busy, but for
/// the first and the last second.
#[test]
fn a_made_up_pulsed_log_gives_its_values_through_the_arithmetic_and_in_real_time() {
    let line = |at_ms: u32| {
        let busy = if (1000..9000).contains(&at_ms) { 50 } else { 0 };
        let watts = if at_ms / 100 % 2 == 1 { 137 } else { 67 };
        format!("2026/03/01 10:00:{:02}.{:03}, {busy}, {watts}\n", at_ms / 1000, at_ms % 1000)
    };
    let lines = String::from_iter((0..=10_000).step_by(20).map(line));
    let dir = scratch_dir();
    let path = dir.path().join("pulses.csv");
    std::fs::write(&path, format!("timestamp, utilization.gpu [%], power.draw [W]\n{lines}"))
        .unwrap();
    assert_fast_log(&path, 5.0 * 67.0 + 5.0 * 137.0, 40.0);
}

/// Replays a log of PyTorch on an H200, and checks its busy seconds, its joules and its findings.
fn assert_replays(name: &str, busy_s: f64, joules: f64, findings: &[&str]) {
    let machine = Machine::new("h200");
    std::fs::write(machine.path("gpuacct.toml"), "[findings]\nmin_runtime = '5s'").unwrap();
    let path = format!("{}/traces/h200-{name}.csv", env!("CARGO_MANIFEST_DIR"));
    let log = trace::parse(&std::fs::read_to_string(&path).unwrap(), None).unwrap();
    let run = machine.measure(&format!("gpusim trace {path} --on 0"));

    let seconds = number(&run["gpu_seconds"]);
    let around_s = seconds - accumulate(&log).gpu_seconds();
    assert_near(&run["energy_joules"], joules + 77.0 * around_s, 100.0);
    assert_near(&run["gpu_util_percent"], 100.0 * busy_s / seconds, 2.0);
    // The log has no SM activity or memory traffic, so only the findings of waste are compared.
    let waste = run["findings"].as_array().unwrap().iter().filter(|it| it["is_waste"] == true);
    assert_eq!(Vec::from_iter(waste.map(|it| it["id"].as_str().unwrap())), findings, "{run:#}");
}

#[test]
fn real_training_wastes_nothing() {
    assert_replays("training", 13.0, 8952.0, &[]);
}

#[test]
fn a_real_idle_start_is_found_between_the_blips_of_its_context() {
    assert_replays("idle-start", 5.2, 5889.0, &["idle-start"]);
}

#[test]
fn a_real_starved_loader_is_input_bound() {
    assert_replays("starved", 2.0, 3064.0, &["input-bound", "low-utilization"]);
}
