//! From readings to findings, with the default rules. Each finding has a scenario that raises it,
//! and a near miss that does not.

use gpuacct_analysis::findings::{self, Finding, Rules, Severity};
use gpuacct_analysis::run::RunDetail;
use gpuacct_record::{Device, Fraction, Stay};
use gpuacct_units::period::Zone;

use super::*;
use crate::clock::Moment;

const IDLE_WATTS: f64 = 70.0;
const LIMIT_WATTS: f64 = 500.0;

/// What a card does for some minutes. Activities are in percent.
#[derive(Clone, Copy, Default)]
struct Phase {
    seconds: i64,
    busy: u32,
    /// SM, tensor and memory-bandwidth activity. None on a card without GPM.
    gpm: Option<[f64; 3]>,
    memory_busy: u32,
    memory_gib: u64,
    /// By default, in proportion to busy.
    watts: Option<f64>,
    pcie_gb_per_s: f64,
    nvlink_gb_per_s: f64,
    throttle: Option<Throttle>,
    uncorrected_errors: u64,
    is_lost: bool,
}

fn busy(minutes: i64, busy: u32) -> Phase {
    Phase { seconds: 60 * minutes, busy, memory_busy: busy / 2, ..Phase::default() }
}

fn hopper(sm: f64, tensor: f64, bandwidth: f64) -> Phase {
    Phase { gpm: Some([sm, tensor, bandwidth]), ..busy(20, 98) }
}

fn reading(at_ms: i64, phase: &Phase, counters: Counters) -> Reading {
    let traffic =
        |gb_per_s: f64| Some(Traffic { tx_bytes_per_s: gb_per_s * 1e9, rx_bytes_per_s: 0.0 });
    let gpm = |[sm, tensor, bandwidth]: [f64; 3]| Gpm {
        sm_active_percent: Some(sm),
        tensor_active_percent: Some(tensor),
        dram_active_percent: Some(bandwidth),
        pcie: traffic(phase.pcie_gb_per_s),
        nvlink: traffic(phase.nvlink_gb_per_s),
        ..Gpm::default()
    };
    let sample = GaugeSample {
        boot_ms: at_ms,
        power_mw: Some((1e3 * watts(phase)) as u64),
        busy_percent: Some(phase.busy),
        memory_busy_percent: Some(phase.memory_busy),
        memory_bytes: Some(phase.memory_gib << 30),
        ..GaugeSample::default()
    };
    Reading {
        at: Moment { wall_ms: at_ms, boot_ms: at_ms },
        lost: phase.is_lost,
        counters,
        glances: vec![sample],
        gpm: phase.gpm.map(gpm).unwrap_or_default(),
        throttle_bits: Some(phase.throttle.map_or(0, |reason| reason as u64)),
        ..Reading::default()
    }
}

fn watts(phase: &Phase) -> f64 {
    phase.watts.unwrap_or(IDLE_WATTS + (LIMIT_WATTS - IDLE_WATTS) * f64::from(phase.busy) / 100.0)
}

/// Measures a job with one card for each list of phases.
fn measure(cards: &[&[Phase]]) -> RunDetail {
    let mut meter = StayMeter::new(Stay::default(), Moment::default(), &Zone::UTC);
    let mut baselines = Baselines::default();
    for (number, phases) in (0..).zip(cards) {
        let device = Device {
            uuid: format!("GPU-{number}"),
            memory_bytes: Some(80 << 30),
            power_limit_mw: Some(1000 * LIMIT_WATTS as u32),
            ..Device::default()
        };
        let card = Card { device: device.clone(), instances: vec![] };
        let binding = Binding {
            number,
            gpu_type: None,
            share: Fraction::ONE,
            device: Some(device),
            gpu_instance_id: None,
        };
        meter.gpus.push(GpuMeter::new(binding));

        let ticks =
            phases.iter().flat_map(|phase| vec![phase; (phase.seconds * 1000 / TICK_MS) as usize]);
        let mut energy_mj = 0;
        for (tick, phase) in (0..).zip([&Phase::default()].into_iter().chain(ticks)) {
            energy_mj += (watts(phase) * TICK_MS as f64) as u64;
            let counters = Counters {
                energy_mj: Some(energy_mj),
                ecc_uncorrected: Some(phase.uncorrected_errors),
                ..Counters::default()
            };
            baselines.credit(
                &card,
                &reading(tick * TICK_MS, phase, counters),
                &mut [&mut meter],
                &Zone::UTC,
            );
        }
    }
    as_run(&meter)
}

fn judge(cards: &[&[Phase]]) -> Vec<Finding> {
    let run = measure(cards);
    let found = findings::judge(&run, &Rules::default(), &findings::Site::default());
    let wasted_ms: u64 =
        found.iter().filter(|finding| finding.id.is_waste()).map(|finding| finding.gpu_ms).sum();
    assert!(wasted_ms <= run.summary.usage.unwrap().allocated_ms, "{found:#?}");
    found
}

#[track_caller]
fn assert_finds(cards: &[&[Phase]], expected: &[&str]) {
    let mut ids: Vec<_> = judge(cards).iter().map(|finding| finding.id.name()).collect();
    ids.sort_unstable();
    assert_eq!(ids, expected);
}

#[test]
fn gpus_that_are_never_used() {
    assert_finds(&[&[Phase { memory_gib: 40, ..busy(20, 90) }]], &[]);
    assert_finds(&[&[busy(20, 0)], &[busy(20, 0)]], &["never-used"]);
    assert_finds(&[&[busy(4, 0)]], &[]);
    assert_finds(&[&[busy(20, 90)], &[busy(20, 0)]], &["unused-gpus"]);
    assert_finds(&[&[busy(20, 40)], &[busy(20, 30)]], &[]);
}

#[test]
fn gpus_that_do_little() {
    assert_finds(&[&[Phase { memory_gib: 30, ..busy(20, 1) }]], &["idle-loaded"]);
    assert_finds(&[&[Phase { memory_gib: 30, ..busy(20, 6) }]], &["low-utilization"]);
    assert_finds(&[&[busy(20, 20)]], &["low-utilization"]);
    assert_finds(&[&[busy(20, 33)]], &[]);
}

#[test]
fn gpus_that_wait_at_either_end() {
    let context = Phase { seconds: 5, ..busy(0, 2) };
    assert_finds(&[&[busy(8, 0), busy(12, 90)]], &["idle-start"]);
    assert_finds(&[&[context, busy(8, 0), busy(12, 90)]], &["idle-start"]);
    assert_finds(&[&[busy(12, 90), busy(8, 0), context]], &["idle-tail"]);
    assert_finds(&[&[busy(1, 0), busy(12, 90), busy(1, 0)]], &[]);
}

#[test]
fn gpus_that_are_starved() {
    let batch = [Phase { seconds: 5, ..busy(0, 95) }, Phase { seconds: 5, ..busy(0, 0) }];
    assert_finds(&[&batch.repeat(60)], &["input-bound"]);
    assert_finds(&[&[busy(20, 45)]], &[]);
    assert_finds(
        &[&[Phase { busy: 15, ..hopper(13.0, 0.0, 5.0) }]],
        &["input-bound", "low-utilization"],
    );
}

#[test]
fn busy_gpus_that_use_few_sms() {
    assert_finds(&[&[Phase { nvlink_gb_per_s: 90.0, ..hopper(85.0, 50.0, 70.0) }]], &[]);
    assert_finds(&[&[hopper(12.0, 0.0, 10.0)]], &["shallow"]);
    assert_finds(&[&[hopper(45.0, 1.0, 10.0)]], &[]);
    assert_finds(&[&[hopper(45.0, 30.0, 10.0)]], &[]);
    assert_finds(&[&[hopper(25.0, 0.0, 85.0)]], &["memory-bound"]);
    assert_finds(&[&[hopper(60.0, 0.0, 55.0)]], &[]);
    let exchanging = hopper(15.0, 0.0, 8.0);
    assert_finds(&[&[Phase { nvlink_gb_per_s: 100.0, ..exchanging }]], &["communication-bound"]);
    assert_finds(&[&[Phase { pcie_gb_per_s: 15.0, ..exchanging }]], &["communication-bound"]);
    assert_finds(&[&[Phase { pcie_gb_per_s: 1.5, ..exchanging }]], &["shallow"]);
}

#[test]
fn gpus_that_spin() {
    let spinning = Phase { memory_busy: 0, watts: Some(85.0), ..busy(20, 100) };
    let severity = |phase| judge(&[&[phase]])[0].severity;
    assert_finds(&[&[spinning]], &["possibly-stuck"]);
    assert_finds(&[&[busy(15, 95), spinning]], &["possibly-stuck"]);
    assert_finds(&[&[Phase { memory_busy: 20, ..spinning }]], &[]);
    assert_finds(&[&[Phase { watts: Some(320.0), ..spinning }]], &[]);
    assert_finds(&[&[Phase { gpm: Some([70.0, 0.0, 1.0]), ..spinning }]], &[]);
    let on_hopper = Phase { gpm: Some([2.0, 0.0, 0.0]), ..spinning };
    assert_eq!([spinning, on_hopper].map(severity), [Severity::Warning, Severity::Severe]);
}

#[test]
fn a_gpu_that_lags() {
    let usual = [busy(20, 92)];
    assert_finds(&[&usual, &usual, &[busy(20, 50)], &usual], &["straggler"]);
    assert_finds(&[&usual, &usual, &[busy(20, 80)], &usual], &[]);
}

#[test]
fn memory_that_grows_is_a_warning_and_memory_taken_at_once_is_no_risk() {
    let holding = |minutes, memory_gib| Phase { memory_gib, ..busy(minutes, 90) };
    assert_finds(&[&[holding(20, 76)]], &[]);
    assert_finds(&[&[holding(18, 40), holding(2, 60)]], &[]);
    assert_eq!(judge(&[&[holding(18, 40), holding(2, 76)]])[0].severity, Severity::Warning);
}

#[test]
fn cards_that_are_slowed_or_broken() {
    let slowed = |minutes, reason| Phase { throttle: Some(reason), ..busy(minutes, 90) };
    assert_finds(&[&[slowed(20, Throttle::SoftwareThermal)]], &["thermal"]);
    assert_finds(&[&[slowed(20, Throttle::PowerCap)]], &["power-capped"]);
    assert_finds(&[&[slowed(1, Throttle::PowerCap), busy(19, 90)]], &[]);
    assert_finds(&[&[Phase { watts: Some(170.0), ..slowed(20, Throttle::PowerCap) }]], &[]);
    assert_finds(&[&[Phase { uncorrected_errors: 1, ..busy(20, 90) }]], &["hardware-fault"]);
    assert_finds(&[&[busy(19, 90), Phase { is_lost: true, ..busy(1, 90) }]], &["hardware-fault"]);
}

/// Each row has the published figures of one workload, with their source. Where those lack a
/// figure, the row has a plain one. `cpus` is how many of the job's four CPUs are busy.
#[test]
fn real_workloads_get_the_findings_that_their_users_would_accept() {
    let gpm = |busy, sm, tensor, bandwidth| Phase { busy, ..hopper(sm, tensor, bandwidth) };
    let served = |seconds, percent| Phase { seconds, memory_gib: 73, ..busy(0, percent) };
    let context = Phase { seconds: 5, ..busy(0, 2) };
    let workloads: [(&str, Vec<Phase>, u64, &[&str]); 9] = [
        ("LLM training (guilbaults/slurm-job-exporter)", vec![gpm(98, 92.0, 28.0, 20.0)], 4, &[]),
        ("vLLM under load (chuyishang/inference-energy)", vec![served(1200, 91)], 1, &[]),
        (
            "vLLM with light traffic (powertrace-sim)",
            [served(20, 90), served(30, 0)].repeat(24),
            0,
            &[],
        ),
        (
            "decoding (sgl-project/sglang-omni)",
            vec![gpm(92, 64.0, 12.0, 63.0)],
            1,
            &["memory-bound"],
        ),
        (
            "small-batch decoding (wtdcode/vllm-backport)",
            vec![gpm(95, 28.0, 5.0, 25.0)],
            1,
            &["shallow"],
        ),
        ("quantised decoding (turboderp/exllama)", vec![gpm(95, 42.0, 2.0, 30.0)], 1, &[]),
        ("molecular dynamics (openmm/openmm)", vec![busy(20, 30)], 4, &[]),
        ("an FP64 code, with made-up figures", vec![gpm(95, 46.0, 0.0, 30.0)], 4, &[]),
        ("AlphaFold (CINECA's guide)", vec![context, busy(14, 0), busy(6, 95)], 4, &["idle-start"]),
    ];
    for (name, phases, cpus, expected) in workloads {
        let mut run = measure(&[&phases]);
        run.summary.job.cpus = Some(4);
        run.nodes[0].host.cpu_ms = Some(cpus * run.summary.span.length_ms());
        let found = findings::judge(&run, &Rules::default(), &findings::Site::default());
        assert_eq!(Vec::from_iter(found.iter().map(|it| it.id.name())), expected, "{name}");
        assert!(
            found.iter().all(|it| it.id.is_waste() == (it.id.name() == "idle-start")),
            "{name}"
        );
    }
}

#[test]
fn no_waste_is_charged_after_a_hardware_fault() {
    assert_finds(
        &[&[busy(5, 90), Phase { uncorrected_errors: 1, ..busy(20, 0) }]],
        &["hardware-fault"],
    );
}

#[test]
fn the_quiet_stretch_ends_with_the_least_work_or_with_more_than_idle_power() {
    let quiet_s = |phases: &[Phase]| {
        measure(&[phases]).nodes[0].gpus[0].whole.gauges?.quiet_ms.map(|ms| ms / 1000)
    };
    assert_eq!(
        quiet_s(&[busy(5, 0), Phase { seconds: 5, ..busy(0, 1) }, busy(2, 0)])
            .map(|s| s.div_ceil(60)),
        Some(2)
    );
    assert_eq!(quiet_s(&[Phase { watts: Some(300.0), ..busy(5, 0) }]), Some(0));
}
