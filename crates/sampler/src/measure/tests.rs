use gpuacct_record::{
    Device, EnergyMethod, Fraction, IdleStretches, Metrics, Segment, Status, Stay,
};
use gpuacct_units::millis::DAY_MS;
use gpuacct_units::period::Zone;
use proptest::prelude::*;

use super::*;
use crate::clock::Moment;

fn card() -> Card {
    let device = Device {
        uuid: "GPU-a".into(),
        memory_bytes: Some(100 << 30),
        power_limit_mw: Some(400_000),
        ..Device::default()
    };
    Card { device, instances: vec![] }
}

fn moment(ms: i64) -> Moment {
    Moment { wall_ms: ms, boot_ms: ms }
}

fn job(job_id: u32, share: Fraction, start_ms: i64) -> StayMeter {
    let mut meter =
        StayMeter::new(Stay { job_id, ..Stay::default() }, moment(start_ms), &Zone::UTC);
    let device = Some(card().device);
    meter.gpus.push(GpuMeter::new(Binding {
        number: 0,
        gpu_type: None,
        share,
        device,
        gpu_instance_id: None,
    }));
    meter
}

/// A card that has always drawn 100 W.
fn reading(at_ms: i64, busy_percent: u32) -> Reading {
    let glance = GaugeSample {
        boot_ms: at_ms,
        power_mw: Some(100_000),
        busy_percent: Some(busy_percent),
        memory_bytes: Some(1 << 30),
        ..GaugeSample::default()
    };
    let counters = Counters { energy_mj: Some(100 * at_ms as u64), ..Counters::default() };
    Reading { at: moment(at_ms), counters, glances: vec![glance], ..Reading::default() }
}

/// One job with the whole card, from the first reading to the last.
fn alone(readings: impl IntoIterator<Item = Reading>) -> Vec<Segment> {
    let mut readings = readings.into_iter().peekable();
    let mut meter = job(1, Fraction::ONE, readings.peek().unwrap().at.boot_ms);
    let (card, mut baselines) = (card(), Baselines::default());
    readings.for_each(|reading| baselines.credit(&card, &reading, &mut [&mut meter], &Zone::UTC));
    meter.take_segments(Status::Ended)
}

fn total(segments: &[Segment]) -> Metrics {
    let mut total = Metrics::default();
    segments.iter().for_each(|segment| total.absorb(&segment.gpus[0].metrics));
    total
}

#[test]
fn a_burst_between_two_readings_is_found_in_the_ring() {
    let with_ring = |at_ms: i64| {
        let sample = |age: i64| {
            let ms = at_ms - 200 * age;
            RingSample { wall_us: ms as u64 * 1000, percent: if ms == 22_000 { 100 } else { 0 } }
        };
        Reading { ring: (0..71).map(sample).collect(), ..reading(at_ms, 0) }
    };
    let segments = alone([20_000, 25_000, 30_000].map(with_ring));
    assert_eq!((total(&segments).busy_ms, total(&segments).util_ms), (Some(200), Some(10_000)));
    let idle = IdleStretches { leading_ms: 1800, trailing_ms: 8000, longest_ms: 8000 };
    assert_eq!(segments[0].gpus[0].idle, Some(idle));
}

#[test]
fn a_ring_on_another_clock_gives_way_to_the_spot_reading() {
    let ring =
        vec![RingSample { wall_us: 5, percent: 0 }, RingSample { wall_us: u64::MAX, percent: 0 }];
    let segments =
        alone([20_000, 25_000].map(|ms| Reading { ring: ring.clone(), ..reading(ms, 80) }));
    assert_eq!(total(&segments).busy_ms, Some(4000));
}

#[test]
fn a_counter_that_resets_or_leaps_or_freezes_gives_way_to_power() {
    for wrong_mj in [7, u64::MAX, 1_000_000] {
        let mut readings = [5000, 10_000, 15_000].map(|ms| reading(ms, 50));
        readings[2].counters.energy_mj = Some(wrong_mj);
        let segments = alone(readings);
        assert_eq!(total(&segments).energy_mj, Some(1_000_000), "{wrong_mj}");
        assert_eq!(segments[0].gpus[0].energy_method, Some(EnergyMethod::Mixed));
    }
}

#[test]
fn a_gap_has_energy_but_neither_coverage_nor_idleness() {
    let segments = alone([0, 5000, 65_000].map(|ms| reading(ms, 0)));
    let metrics = total(&segments);
    assert_eq!(
        (metrics.energy_mj, metrics.energy_estimated_mj),
        (Some(6_500_000), Some(6_000_000))
    );
    assert_eq!((metrics.measured_ms, metrics.util_ms), (Some(5000), Some(5000)));
    assert_eq!(segments[0].gpus[0].idle.unwrap().trailing_ms, 0);
}

#[test]
fn what_the_previous_job_left_in_memory_is_not_this_jobs_peak() {
    let mut readings = [0, 5000].map(|ms| reading(ms, 0));
    readings[0].glances[0].memory_bytes = Some(90 << 30);
    assert_eq!(total(&alone(readings)).peak_memory_bytes, Some(1 << 30));
}

#[test]
fn a_late_answer_from_before_the_job_is_not_its_first_reading() {
    let (mut meter, mut baselines) = (job(1, Fraction::ONE, 9000), Baselines::default());
    for ms in [1000, 10_000, 15_000] {
        baselines.credit(&card(), &reading(ms, 50), &mut [&mut meter], &Zone::UTC);
    }
    assert_eq!(meter.gpus[0].total.energy_mj, Some(500_000));
}

#[test]
fn a_month_long_job_has_a_small_timeline_that_keeps_its_one_peak() {
    let readings = (0..=30 * DAY_MS).step_by(15_000).map(|ms| {
        let mut reading = reading(ms, if ms == 3 * DAY_MS { 100 } else { 10 });
        reading.glances[0].memory_bytes = Some(if ms == 20 * DAY_MS { 97 << 30 } else { 1 << 30 });
        reading
    });
    let segments = alone(readings);
    assert_eq!((segments.len(), total(&segments).energy_mj), (30, Some(3000 * DAY_MS as u64)));
    let timeline = segments[29].gpus[0].timeline.as_ref().unwrap();
    assert!(timeline.to_bytes().len() < 1000);
    let at_day = |day: u32| timeline.points[(day * 86_400 / timeline.step_s) as usize];
    assert_eq!((at_day(3).peak_busy_percent, at_day(3).busy_percent), (Some(100), Some(10)));
    assert_eq!(
        (at_day(20).peak_memory_percent, at_day(10).peak_memory_percent),
        (Some(97), Some(1))
    );
}

/// Jobs 1, 2, … hold these eighths of a card for five seconds.
fn shared(eighths: &[u32], processes: Option<Vec<(Owner, u32)>>, energy_mj: u64) -> Vec<Metrics> {
    let mut meters: Vec<_> =
        (1..).zip(eighths).map(|(id, &parts)| job(id, Fraction { parts, of: 8 }, 0)).collect();
    let mut last = reading(5000, 90);
    (last.counters.energy_mj, last.glances[0].process_busy_percent) = (Some(energy_mj), processes);
    let mut baselines = Baselines::default();
    for reading in [reading(0, 0), last] {
        baselines.credit(&card(), &reading, &mut meters.iter_mut().collect::<Vec<_>>(), &Zone::UTC);
    }
    meters.into_iter().map(|meter| meter.gpus[0].total.clone()).collect()
}

#[test]
fn where_the_driver_hides_who_is_busy_utilisation_is_unknown_and_energy_goes_by_fraction() {
    // As under MPS, where the work can be the server's.
    for processes in [None, Some(vec![(None, 90)])] {
        let parts = shared(&[1, 3], processes, 8000);
        let told: Vec<_> = parts.iter().map(|part| (part.busy_ms, part.energy_mj)).collect();
        assert_eq!(told, [(None, Some(1000)), (None, Some(3000))]);
    }
}

#[test]
fn idle_power_goes_by_fraction_and_only_the_rest_by_activity() {
    // 100 W of idling and 120 W of work, for five seconds.
    let parts = shared(&[1, 3], Some(vec![(Some(1), 30), (Some(99), 60)]), 1_100_000);
    assert_eq!([parts[0].energy_mj, parts[1].energy_mj], [Some(62_500 + 200_000), Some(187_500)]);
    assert_eq!([parts[0].busy_ms, parts[1].busy_ms], [Some(1500), Some(0)]);
}

#[test]
fn a_lone_shard_pays_little_more_for_a_little_work() {
    let joules = |busy_percent| {
        let (mut meter, mut baselines) =
            (job(1, Fraction { parts: 1, of: 8 }, 0), Baselines::default());
        // Its context has raised the card from 100 W to 160 W.
        let mut last = reading(5000, busy_percent);
        (last.counters.energy_mj, last.glances[0].power_mw) = (Some(800_000), Some(160_000));
        last.glances[0].process_busy_percent = Some(vec![(Some(1), busy_percent)]);
        for reading in [reading(0, 0), last] {
            baselines.credit(&card(), &reading, &mut [&mut meter], &Zone::UTC);
        }
        meter.gpus[0].total.energy_mj.unwrap() / 1000
    };
    assert_eq!([0, 1, 100].map(joules), [100, 117, 362]);
}

#[test]
fn a_gpu_that_slurm_confirms_late_loses_nothing() {
    let (mut meter, mut baselines) = (job(1, Fraction::ONE, 0), Baselines::default());
    meter.gpus[0].provisional = true;
    for ms in (0..=60_000).step_by(5000) {
        baselines.credit(&card(), &reading(ms, 50), &mut [&mut meter], &Zone::UTC);
    }
    assert_eq!(meter.gpus[0].total, Metrics::default());
    meter.gpus[0].provisional = false;
    meter.catch_up();
    assert_eq!(
        (meter.gpus[0].total.busy_ms, meter.gpus[0].total.energy_mj),
        (Some(30_000), Some(6_000_000))
    );
}

#[test]
fn a_card_is_stalled_only_with_few_sms_at_work_and_by_its_default_limit() {
    let stalled_ms = |sm_percent, default_power_limit_mw| {
        let gpm = Gpm {
            sm_active_percent: Some(sm_percent),
            dram_active_percent: Some(1.0),
            ..Gpm::default()
        };
        let readings =
            [0, 5000].map(|ms| Reading { gpm, default_power_limit_mw, ..reading(ms, 99) });
        total(&alone(readings)).stalled_ms.unwrap()
    };
    assert_eq!([stalled_ms(3.0, None), stalled_ms(70.0, None)], [4950, 0]);
    assert_eq!(stalled_ms(3.0, Some(200_000)), 0);
}

#[test]
fn an_nvlink_counter_that_stands_still_does_not_hide_gpms_traffic() {
    let readings = [0, 5000].map(|ms| {
        let mut reading = reading(ms, 50);
        reading.gpm.nvlink = Some(Traffic { tx_bytes_per_s: 100.0, rx_bytes_per_s: 0.0 });
        (reading.counters.nvlink_tx_bytes, reading.counters.nvlink_rx_bytes) = (Some(0), Some(0));
        reading
    });
    assert_eq!(total(&alone(readings)).nvlink_tx_bytes, Some(500));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        ..Default::default()
    })]

    #[test]
    fn shares_add_up_to_the_card(
        jobs in prop::collection::vec((1..=2u32, 1..=100u32), 2..=4),
        energy_mj in 1..2_000_000u64,
    ) {
        let (mut eighths, busy): (Vec<u32>, Vec<u32>) = jobs.into_iter().unzip();
        eighths[0] += 8 - eighths.iter().sum::<u32>();
        let parts = shared(&eighths, Some((1..).map(Some).zip(busy).collect()), energy_mj);
        // Each part is rounded down, and energy has two of them.
        let shortfall = |of: fn(&Metrics) -> Option<u64>, whole: u64| whole.checked_sub(parts.iter().filter_map(of).sum());
        prop_assert!(matches!(shortfall(|part| part.energy_mj, energy_mj), Some(0..8)));
        prop_assert!(matches!(shortfall(|part| part.busy_ms, 4500), Some(0..4)));
    }

    #[test]
    fn segments_tile_the_stay_and_conserve_its_energy(
        steps_ms in prop::collection::vec(prop_oneof![0..15_000i64, 0..3 * DAY_MS], 1..12),
        before_midnight_ms in 0..20_000i64,
    ) {
        let start_ms = DAY_MS - before_midnight_ms;
        let times_ms = [0].iter().chain(&steps_ms).scan(start_ms, |at_ms, step_ms| {
            *at_ms += step_ms;
            Some(*at_ms)
        });
        let segments = alone(times_ms.map(|ms| reading(ms, 50)));
        let length_ms: i64 = steps_ms.iter().sum();
        prop_assert_eq!(segments[segments.len() - 1].end_ms, start_ms + length_ms);
        prop_assert_eq!(total(&segments).energy_mj, Some(100 * length_ms as u64));
        for pair in segments.windows(2) {
            prop_assert!(pair[0].end_ms == pair[1].start_ms && pair[0].end_ms % DAY_MS == 0);
        }
    }
}

#[test]
fn a_prompt_last_reading_keeps_every_error_and_a_late_one_adds_no_time() {
    let ended = |end_ms: i64| {
        let mut meter = job(1, Fraction::ONE, 0);
        let mut baselines = Baselines::default();
        for (at_ms, errors) in [(0, 0), (4000, 4)] {
            let mut reading = reading(at_ms, 100);
            reading.counters.nvlink_errors = Some(errors);
            if at_ms > 0 {
                meter.end_ms = Some(end_ms);
                meter.before_last_reading(at_ms);
            }
            baselines.credit(&card(), &reading, &mut [&mut meter], &Zone::UTC);
        }
        let segments = meter.take_segments(Status::Ended);
        (segments[0].end_ms, total(&segments).nvlink_errors)
    };
    assert_eq!(ended(3999), (4000, Some(4)));
    assert_eq!(ended(2000), (2000, Some(2)));
}

/// For how long a card with this limit counts as quiet, after two idle ticks that `change` has altered.
fn quiet_ms(limit_watts: u32, watts: u64, change: impl Fn(&mut Reading)) -> u64 {
    let mut card = card();
    card.device.power_limit_mw = Some(1000 * limit_watts);
    let (mut meter, mut baselines) = (job(1, Fraction::ONE, 0), Baselines::default());
    for at_ms in [0, 5000, 10_000] {
        let mut reading = reading(at_ms, 0);
        reading.counters.energy_mj = Some(watts * at_ms as u64);
        change(&mut reading);
        baselines.credit(&card, &reading, &mut [&mut meter], &Zone::UTC);
    }
    meter.gpus[0].quiet_ms()
}

#[test]
fn a_warm_t4_or_l4_is_quiet_and_a_working_one_is_not() {
    let quiet_ms = |limit_watts, watts| quiet_ms(limit_watts, watts, |_| ());
    assert_eq!([quiet_ms(70, 33), quiet_ms(72, 33), quiet_ms(70, 50)], [10_000, 10_000, 0]);
}

#[test]
fn any_sign_of_work_ends_a_quiet_stretch() {
    let traffic = |mb: f64| Some(Traffic { tx_bytes_per_s: mb * 1e6, rx_bytes_per_s: 0.0 });
    let signs: [&dyn Fn(&mut Reading); 6] = [
        &|it| it.pcie = traffic(100.0),
        &|it| it.gpm.nvlink = traffic(100.0),
        &|it| it.gpm.dram_active_percent = Some(2.0),
        &|it| it.glances[0].memory_busy_percent = Some(1),
        &|it| it.glances[0].video_busy_percent = Some(1),
        &|it| it.glances[0].memory_bytes = Some(it.at.boot_ms as u64 * 10_000),
    ];
    assert_eq!(signs.map(|sign| quiet_ms(400, 70, sign)), [0; 6]);
    assert_eq!(
        quiet_ms(400, 70, |it| it.pcie = traffic(28.0)),
        10_000,
        "as an idle card was seen to"
    );
}
