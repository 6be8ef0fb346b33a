//! What a low power limit does to findings and to quiet time.

use gpuacct_analysis::findings::{self, Rules};
use gpuacct_record::{Device, Fraction, Stay};
use gpuacct_units::period::Zone;

use super::*;
use crate::clock::Moment;

/// Who has lowered the card's limit from 400 W to 100 W.
#[derive(Clone, Copy, PartialEq)]
enum By {
    Nobody,
    Gpuacct,
    Admin,
}

/// The findings and the quiet time of twenty minutes at this power, without memory traffic.
fn judge(by: By, busy_percent: u32, watts: u64) -> (Vec<&'static str>, u64) {
    let power_limit_mw = Some(if by == By::Admin { 100_000 } else { 400_000 });
    let device = Device { uuid: "GPU-0".into(), power_limit_mw, ..Device::default() };
    let card = Card { device: device.clone(), instances: vec![] };
    let (share, device) = (Fraction::ONE, Some(device));
    let mut gpu =
        GpuMeter::new(Binding { number: 0, gpu_type: None, share, device, gpu_instance_id: None });
    if by == By::Gpuacct {
        gpu.cap.record.job_mw = Some(100_000);
        gpu.cap.holds(100_000, 400_000, true, 0..0);
    }
    let mut meter = StayMeter::new(Stay::default(), Moment::default(), &Zone::UTC);
    meter.gpus.push(gpu);
    let mut baselines = Baselines::default();
    for at_ms in (0..=1_200_000).step_by(TICK_MS as usize) {
        let is_throttled = by != By::Nobody && watts > 90;
        let reading = Reading {
            at: Moment { wall_ms: at_ms, boot_ms: at_ms },
            counters: Counters { energy_mj: Some(watts * at_ms as u64), ..Counters::default() },
            glances: vec![GaugeSample {
                boot_ms: at_ms,
                power_mw: Some(1000 * watts),
                busy_percent: Some(busy_percent),
                memory_busy_percent: Some(0),
                ..GaugeSample::default()
            }],
            default_power_limit_mw: Some(400_000),
            throttle_bits: Some(if is_throttled { Throttle::PowerCap as u64 } else { 0 }),
            ..Reading::default()
        };
        baselines.credit(&card, &reading, &mut [&mut meter], &Zone::UTC);
    }
    let found = findings::judge(&as_run(&meter), &Rules::default(), &findings::Site::default());
    (found.iter().map(|finding| finding.id.name()).collect(), meter.gpus[0].quiet_ms())
}

#[test]
fn a_card_that_works_at_a_low_limit_is_not_stalled() {
    assert_eq!(judge(By::Nobody, 100, 98).0, ["possibly-stuck"]);
    assert_eq!(judge(By::Gpuacct, 100, 98).0, [""; 0]);
    assert_eq!(judge(By::Admin, 100, 98).0, ["power-capped"]);
    assert_eq!(judge(By::Gpuacct, 100, 70).0, ["possibly-stuck"], "the cap does not explain this");
}

#[test]
fn work_that_shows_only_as_power_is_not_quiet_under_a_cap() {
    let quiet_ms = |by, watts| judge(by, 0, watts).1;
    assert_eq!([By::Nobody, By::Gpuacct, By::Admin].map(|by| quiet_ms(by, 98)), [1_200_000, 0, 0]);
    assert_eq!(quiet_ms(By::Gpuacct, 60), 1_200_000);
}
