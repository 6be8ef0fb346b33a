//! Cards that failed, or that slowed themselves down.

use gpuacct_record::GpuSegment;

use super::case::{Case, metrics_of, seconds};
use super::finding::{Actor, Finding, Severity};
use super::id::Id;
use super::margins::Threshold;
use crate::run::GpuDetail;
use gpuacct_units::text::{self, or_unknown};
use gpuacct_units::usage::percent;

const NEAR_LIMIT_PERCENT: u64 = 75;

pub fn fault(case: &Case) -> Option<Finding> {
    let is_faulty = |gpu: &&GpuDetail| gpu.whole.has_fault();
    let faulty: Vec<_> = case.run.gpus().filter(is_faulty).collect();
    if faulty.is_empty() {
        return None;
    }
    let ecc_errors = metrics_of(faulty.iter().copied()).ecc_uncorrected_errors;
    let lost = faulty.iter().filter(|gpu| gpu.whole.lost).count();
    let mut codes: Vec<u32> =
        faulty.iter().flat_map(|gpu| gpu.whole.hardware_xids()).map(|xid| xid.code).collect();
    let xid_count = codes.len();
    codes.sort_unstable();
    codes.dedup();

    let mut signs = Vec::from_iter((lost > 0).then(|| "fell off the bus".to_owned()));
    signs.extend(
        ecc_errors.filter(|&n| n > 0).map(|n| text::count(n as usize, "uncorrectable ECC error")),
    );
    signs.extend(codes.iter().map(|code| format!("Xid {code}")));
    let places: Vec<_> = faulty.iter().map(|gpu| gpu.place()).collect();
    let message = format!("{}: {}.", text::some_of(&places), signs.join(", "));
    let advice = "Drain the node and test the card. The job's results may be wrong, so it should be run again.";
    let finding = Finding::new(Id::HardwareFault, case.allocated_ms(), message, advice).with([
        ("ecc_uncorrected_errors", ecc_errors.map(|count| count as f64)),
        ("hardware_xids", Some(xid_count as f64)),
        ("lost_gpus", Some(lost as f64)),
    ]);
    Some(Finding { severity: Severity::Severe, actor: Actor::Platform, places, ..finding })
}

pub fn throttling(case: &Case) -> impl Iterator<Item = Finding> {
    [thermal(case), power_capped(case)].into_iter().flatten()
}

struct Slowed<'a> {
    worst: &'a GpuDetail,
    worst_ms: u64,
    worst_percent: f64,
    places: Vec<String>,
    gpu_ms: u64,
}

impl<'a> Slowed<'a> {
    fn find(
        case: &Case<'a>,
        time_ms: fn(&GpuSegment) -> Option<u64>,
        limit: Threshold,
    ) -> Option<Self> {
        let slowed = |gpu: &'a GpuDetail| {
            let ms = time_ms(&gpu.whole).filter(|&ms| ms > 0)?;
            let share = percent(ms, gpu.whole.metrics.measured_ms?)?;
            case.reaches(share, limit).then_some((gpu, ms, share))
        };
        let all: Vec<_> = case.run.gpus().filter_map(slowed).collect();
        let &(worst, worst_ms, worst_percent) = all.iter().max_by(|a, b| a.2.total_cmp(&b.2))?;
        let gpu_ms =
            all.iter().map(|&(gpu, ms, _)| gpu.whole.share.scale(ms).min(gpu.usage.allocated_ms));
        let places = case.places(all.iter().map(|&(gpu, ..)| gpu));
        Some(Self { worst, worst_ms, worst_percent, places, gpu_ms: gpu_ms.sum() })
    }

    fn finding(self, id: Id, actor: Actor, how: &str, detail: String, advice: &str) -> Finding {
        let places = text::some_of(&self.places);
        let share = text::percent(self.worst_percent);
        let message = format!("{places}: {how} for up to {share} of the time{detail}.");
        Finding { actor, places: self.places, ..Finding::new(id, self.gpu_ms, message, advice) }
            .with([
                ("throttled_seconds", seconds(self.worst_ms)),
                ("throttled_percent", Some(self.worst_percent)),
            ])
    }
}

fn thermal(case: &Case) -> Option<Finding> {
    let slowed = Slowed::find(case, |gpu| gpu.metrics.throttled_thermal_ms(), Threshold::Thermal)?;
    let gpu = &slowed.worst.whole;
    let peak_c = gpu.metrics.peak_temperature_c.map(|celsius| celsius as f64);
    let limit_c =
        gpu.device.as_ref().and_then(|device| device.slowdown_temperature_c).map(f64::from);
    let detail = peak_c.map_or(String::new(), |peak_c| {
        format!(
            ", at up to {peak_c} C (this card's limit is {})",
            or_unknown(limit_c, |c| format!("{c} C"))
        )
    });
    let advice = "Check the airflow or coolant, and the inlet temperature.";
    let finding = slowed.finding(Id::Thermal, Actor::Facilities, "slowed by heat", detail, advice);
    Some(
        finding.with([
            ("peak_temperature_celsius", peak_c),
            ("slowdown_temperature_celsius", limit_c),
        ]),
    )
}

/// The driver's count of capped time also rises on a light load, so the card must have come near
/// its limit. The power brake is a signal from the node, and acts at any load.
fn power_limited_ms(gpu: &GpuSegment) -> Option<u64> {
    let m = &gpu.metrics;
    let limit_mw = gpu.device.as_ref().and_then(|device| device.power_limit_mw);
    let is_near_limit = || {
        let near_mw = u64::from(limit_mw?) * NEAR_LIMIT_PERCENT / 100;
        // A card that was near the limit for so long has used at least this much.
        let least_mj = near_mw.saturating_mul(m.throttled_power_cap_ms?) / 1000;
        Some(m.peak_power_mw? >= near_mw && (gpu.is_shared() || m.energy_mj? >= least_mj))
    };
    // A cap that the job or the site asked for does what it should.
    let is_asked_for = gpu.device.as_ref().is_some_and(|device| device.is_capped());
    m.throttled_power_cap_ms
        .filter(|_| !is_asked_for && is_near_limit() == Some(true))
        .max(m.throttled_power_brake_ms)
}

fn power_capped(case: &Case) -> Option<Finding> {
    let slowed = Slowed::find(case, power_limited_ms, Threshold::PowerCapped)?;
    let gpu = &slowed.worst.whole;
    let limit_w =
        gpu.device.as_ref().and_then(|device| device.power_limit_mw).map(|mw| f64::from(mw / 1000));
    let finding = if gpu.metrics.throttled_power_brake_ms > gpu.metrics.throttled_power_cap_ms {
        let advice = "Check the node's power supplies and the rack's feed.";
        slowed.finding(
            Id::PowerCapped,
            Actor::Facilities,
            "held back by the power brake",
            String::new(),
            advice,
        )
    } else {
        let detail = limit_w.map_or(String::new(), |watts| format!(", at {watts} W"));
        let advice = "This is usual for heavy work. If the limit has been lowered, weigh that against the lost speed.";
        let finding = slowed.finding(
            Id::PowerCapped,
            Actor::Platform,
            "held at the power limit",
            detail,
            advice,
        );
        Finding { severity: Severity::Note, ..finding }
    };
    Some(finding.with([
        ("power_limit_watts", limit_w),
        ("mean_power_watts", gpu.metrics.mean_power_watts()),
    ]))
}
