//! Light readings, and gaps, against what reading everything all the time would have given.

use gpuacct_record::{Device, Fraction, Metrics, Stay};
use gpuacct_units::period::Zone;
use proptest::prelude::*;

use super::*;
use crate::clock::Moment;

const BOOT_TIME_MS: i64 = 1_800_000_000_000;
const START_S: i64 = 100;

/// A card that is so many percent busy in each second from [`START_S`] on, and idle otherwise.
struct Truth(Vec<u32>);

impl Truth {
    /// Of the second that ends at `at_s`.
    fn percent(&self, at_s: i64) -> u32 {
        usize::try_from(at_s - START_S - 1).ok().and_then(|at| self.0.get(at)).map_or(0, |&it| it)
    }

    fn watts(&self, at_s: i64) -> u64 {
        60 + 3 * u64::from(self.percent(at_s))
    }

    /// A full reading, after sampling from `since_s`. The sensor of power reads a tenth too high.
    fn read(&self, since_s: i64, at_s: i64) -> Reading {
        let glance = |s: i64| GaugeSample {
            boot_ms: 1000 * s,
            power_mw: Some(1100 * self.watts(s)),
            busy_percent: Some(self.percent(s)),
            ..GaugeSample::default()
        };
        let sample = |s: i64| RingSample {
            wall_us: 1000 * (BOOT_TIME_MS + 1000 * s) as u64,
            percent: self.percent(s),
        };
        let energy_mj = Some((1..=at_s).map(|s| 1000 * self.watts(s)).sum());
        Reading {
            at: moment(at_s),
            counters: Counters {
                energy_mj,
                ecc_corrected: Some(at_s as u64),
                ..Counters::default()
            },
            glances: (since_s + 1..=at_s).map(glance).collect(),
            ring: (at_s - 12..=at_s).map(sample).collect(),
            ..Reading::default()
        }
    }

    /// The first reading after NVML has been started.
    fn read_afresh(&self, at_s: i64) -> Reading {
        self.read(at_s - 1, at_s)
    }
}

fn moment(at_s: i64) -> Moment {
    Moment { wall_ms: BOOT_TIME_MS + 1000 * at_s, boot_ms: 1000 * at_s }
}

fn card() -> Card {
    let device =
        Device { uuid: "GPU-a".into(), power_limit_mw: Some(400_000), ..Device::default() };
    Card { device, instances: vec![] }
}

fn job(start_s: i64) -> StayMeter {
    let mut meter = StayMeter::new(Stay::default(), moment(start_s), &Zone::UTC);
    let device = Some(card().device);
    let share = Fraction::ONE;
    let binding = Binding { number: 0, gpu_type: None, share, device, gpu_instance_id: None };
    meter.gpus.push(GpuMeter::new(binding));
    meter
}

fn measure(mut meter: StayMeter, readings: impl IntoIterator<Item = Reading>) -> Metrics {
    let mut baselines = Baselines::default();
    for reading in readings {
        baselines.take(&card(), reading, &mut [&mut meter], &Zone::UTC);
    }
    baselines.settle("GPU-a", &mut [&mut meter], &Zone::UTC);
    meter.gpus[0].total.clone()
}

/// Every other one has the ring.
fn lighten(reading: Reading) -> Reading {
    let ring = if reading.at.boot_ms % 10_000 == 0 { reading.ring.clone() } else { vec![] };
    Reading { is_light: true, counters: Counters::default(), ring, ..reading }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        cases: 64,
        ..Default::default()
    })]

    #[test]
    fn light_readings_change_no_figure(percents in prop::collection::vec(prop_oneof![Just(0u32), 0..=100u32], 60)) {
        let truth = Truth(percents);
        let full = || (START_S..=START_S + 60).step_by(5).map(|at_s| truth.read(at_s - 5, at_s));
        let is_snapshot = |reading: &Reading| (reading.at.boot_ms / 1000 - START_S) % 30 == 0;
        let mixed = full().map(|it| if is_snapshot(&it) { it } else { lighten(it) });
        prop_assert_eq!(measure(job(START_S), mixed), measure(job(START_S), full()));
    }
}

#[test]
fn light_readings_that_no_full_one_follows_count_with_their_energy_as_an_estimate() {
    let truth = Truth(vec![100; 10]);
    let light = [105, 110].map(|at_s| lighten(truth.read(at_s - 5, at_s)));
    let m = measure(job(START_S), [truth.read_afresh(START_S)].into_iter().chain(light));
    assert_eq!((m.busy_ms, m.energy_mj), (Some(10_000), Some(3_960_000)));
    assert_eq!(m.energy_estimated_mj, m.energy_mj);
}

#[test]
fn a_long_gap_keeps_its_energy_and_as_much_utilisation_as_the_ring_has() {
    let truth = Truth(vec![50; 60]);
    let m = measure(job(START_S), [START_S, 160].map(|at_s| truth.read_afresh(at_s)));
    assert_eq!((m.util_ms, m.busy_ms), (Some(12_000), Some(6_000)));
    assert_eq!((m.energy_mj, m.ecc_corrected_errors), (Some(60 * 210_000), Some(60)));
}

#[test]
fn a_job_that_ends_in_a_gap_is_not_diluted_by_the_idle_time_after_it() {
    let truth = Truth(vec![100; 8]);
    let mut meter = job(START_S);
    meter.end_ms = Some(108_000);
    let readings = [truth.read_afresh(START_S), truth.read(100, 105), truth.read_afresh(115)];
    let m = measure(meter, readings);
    assert_eq!((m.util_ms, m.busy_ms, m.energy_mj), (Some(8000), Some(8000), Some(8 * 360_000)));
    assert_eq!(m.energy_estimated_mj, Some(3 * 360_000));
}

#[test]
fn a_job_that_starts_in_a_gap_gets_its_utilisation_and_no_made_up_energy() {
    let truth = Truth(vec![80; 20]);
    let m = measure(job(START_S), [truth.read_afresh(106), truth.read(106, 111)]);
    assert_eq!((m.util_ms, m.busy_ms), (Some(11_000), Some(8800)));
    assert_eq!((m.energy_ms, m.energy_mj), (Some(5000), Some(5 * 300_000)));
    assert_eq!(m.measured_ms, Some(5000));
}

#[test]
fn a_job_that_lives_in_a_gap_has_no_energy_and_no_coverage() {
    let mut meter = job(START_S);
    meter.end_ms = Some(104_000);
    let m = measure(meter, [Truth(vec![80; 4]).read_afresh(108)]);
    assert_eq!((m.util_ms, m.energy_mj, m.measured_ms), (Some(4000), None, Some(0)));
}

#[test]
fn a_counter_that_was_reset_in_a_gap_and_has_passed_its_old_value_is_not_believed() {
    let truth = Truth(vec![100; 8]);
    let mut meter = job(START_S);
    meter.end_ms = Some(108_000);
    let mut readings = [truth.read_afresh(START_S), truth.read(100, 105), truth.read_afresh(115)];
    readings[2].counters.energy_mj = readings[1].counters.energy_mj.map(|mj| mj + 50_000);
    let m = measure(meter, readings);
    assert_eq!((m.energy_ms, m.energy_mj), (Some(5000), Some(5 * 360_000)));
    assert_eq!(m.measured_ms, Some(5000));
}

#[test]
fn a_gap_that_is_a_little_longer_than_the_ring_ends_a_quiet_stretch() {
    let truth = Truth(vec![]);
    let quiet_ms = |gap_s: i64| {
        let (mut meter, mut baselines) = (job(START_S), Baselines::default());
        let mut after = truth.read_afresh(105 + gap_s);
        let end_us = after.ring[12].wall_us;
        after.ring = (0..=60)
            .map(|back| RingSample { wall_us: end_us - back * 200_000, percent: 0 })
            .collect();
        for reading in [truth.read_afresh(START_S), truth.read(100, 105), after] {
            baselines.take(&card(), reading, &mut [&mut meter], &Zone::UTC);
        }
        meter.gpus[0].quiet_ms()
    };
    assert_eq!([10, 13].map(quiet_ms), [15_000, 0]);
}
