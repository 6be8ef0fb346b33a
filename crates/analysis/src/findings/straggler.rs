//! A GPU or node that is out of line with its peers.
//!
//! In lock-step work the slow one often reads as busy as the rest or busier, so its clock and its
//! throttling count as much as its activity.

use gpuacct_record::Metrics;

use super::case::{Case, details, metrics_of};
use super::finding::{Actor, Finding};
use super::id::Id;
use super::margins::Threshold;
use crate::run::GpuDetail;
use gpuacct_units::text;
use gpuacct_units::usage::percent;

#[derive(Clone, Copy, PartialEq)]
enum Sign {
    Heat,
    PowerCap,
    Clock,
    Busy,
    Sm,
    Temperature,
    LinkErrors,
}

impl Sign {
    /// The first five mark a straggler, and the rest only help to explain one.
    const ALL: [Self; 7] = [
        Self::Heat,
        Self::PowerCap,
        Self::Clock,
        Self::Busy,
        Self::Sm,
        Self::Temperature,
        Self::LinkErrors,
    ];

    fn of(self, m: &Metrics) -> Option<f64> {
        match self {
            Self::Heat => percent(m.throttled_thermal_ms()?, m.measured_ms?),
            Self::PowerCap => percent(m.throttled_power_ms()?, m.measured_ms?),
            Self::Clock => m.mean_sm_clock_mhz(),
            Self::Busy => percent(m.busy_ms?, m.util_ms?),
            Self::Sm => m.sm_activity_percent().filter(|_| m.knows_sm_activity()),
            Self::Temperature => m.peak_temperature_c.map(|celsius| celsius as f64),
            Self::LinkErrors => {
                Some(m.pcie_replays?.saturating_add(m.nvlink_errors.unwrap_or(0)) as f64)
            }
        }
    }

    /// An idle card clocks down by itself, so a clock tells nothing of one that had less work.
    fn tells(self, own_busy: Option<f64>, usual_busy: Option<f64>) -> bool {
        self != Self::Clock
            || own_busy.zip(usual_busy).is_none_or(|(own, usual)| own >= usual - 5.0)
    }

    fn is_apart(self, own: f64, usual: f64, case: &Case) -> bool {
        let is_wide = |gap_percent: f64| case.reaches(gap_percent, Threshold::StragglerGap);
        match self {
            Self::Heat | Self::PowerCap => is_wide(own - usual),
            Self::Clock => is_wide(200.0 * (usual - own) / usual),
            Self::Busy | Self::Sm => is_wide((own - usual).abs()),
            Self::Temperature => own - usual >= 10.0,
            Self::LinkErrors => own >= 10.0 * usual.max(1.0),
        }
    }

    /// Its name in the evidence, its words, and its unit.
    fn names(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Heat => ("throttled_thermal_percent", "slowed by heat", "% of the time"),
            Self::PowerCap => ("throttled_power_percent", "power-capped", "% of the time"),
            Self::Clock => ("mean_sm_clock_mhz", "SM clock", " MHz"),
            Self::Busy => ("gpu_util_percent", "busy", "%"),
            Self::Sm => ("sm_activity_percent", "SM activity", "%"),
            Self::Temperature => ("peak_temperature_celsius", "peak temperature", " C"),
            Self::LinkErrors => ("link_errors", "link errors", ""),
        }
    }

    fn median(self, gpus: &[&GpuDetail]) -> Option<f64> {
        let mut values: Vec<f64> =
            gpus.iter().filter_map(|gpu| self.of(&gpu.whole.metrics)).collect();
        values.sort_by(f64::total_cmp);
        // Of two, the one that did more is taken as the usual one.
        let is_good_when_high = matches!(self, Self::Clock | Self::Busy | Self::Sm);
        values.get(values.len().checked_sub(usize::from(!is_good_when_high))? / 2).copied()
    }
}

pub fn find(case: &Case) -> Option<Finding> {
    let worked: Vec<_> = case.rated.iter().copied().filter(|gpu| !gpu.never_worked()).collect();
    let gpus: Vec<&GpuDetail> = details(&worked).collect();
    let kind = |gpu: &&GpuDetail| (gpu.whole.gpu_type.clone(), gpu.whole.share);
    if gpus.len() < 2 || gpus.windows(2).any(|pair| kind(&pair[0]) != kind(&pair[1])) {
        return None;
    }
    let usual: Vec<_> = Sign::ALL[..5].iter().filter_map(|s| Some((s, s.median(&gpus)?))).collect();
    let usual_busy = Sign::Busy.median(&gpus);
    let (odd, peers): (Vec<&GpuDetail>, Vec<&GpuDetail>) = gpus.iter().partition(|gpu| {
        let own = |sign: &Sign| sign.of(&gpu.whole.metrics);
        usual
            .iter()
            .filter(|(sign, _)| sign.tells(own(&Sign::Busy), usual_busy))
            .any(|&(s, usual)| own(s).is_some_and(|own| s.is_apart(own, usual, case)))
    });
    let places = case.places(odd.iter().copied());
    // Where many differ, the job is uneven by design.
    if odd.is_empty() || odd.len() > peers.len() || places.len() > 1 && 3 * odd.len() > peers.len()
    {
        return None;
    }

    let differs = |sign: Sign| {
        let own = sign.median(&odd)?;
        let usual = sign.median(&peers)?;
        let tells = sign.tells(Sign::Busy.median(&odd), Sign::Busy.median(&peers));
        (tells && sign.is_apart(own, usual, case)).then_some((sign, own, usual))
    };
    let differences: Vec<_> = Sign::ALL.into_iter().filter_map(differs).collect();
    let words = differences.iter().map(|(sign, own, usual)| {
        let (_, words, unit) = sign.names();
        format!("{words} {own:.0}{unit} against {usual:.0}")
    });
    let message = format!(
        "{} {} out of line with the job's other {}: {}.",
        text::some_of(&places),
        if places.len() == 1 { "was" } else { "were" },
        if peers.len() == 1 { "GPU".into() } else { text::count(peers.len(), "GPU") },
        words.collect::<Vec<_>>().join("; ")
    );
    let has = |wanted| differences.iter().any(|&(sign, ..)| sign == wanted);
    let (actor, advice) = match differences.first()?.0 {
        Sign::Heat => {
            (Actor::Facilities, "Check the cooling there. Until then, keep jobs off that node.")
        }
        Sign::PowerCap | Sign::Clock => (
            Actor::Platform,
            "Compare the power limit and clock settings there with the other cards'.",
        ),
        _ if has(Sign::LinkErrors) => {
            (Actor::Platform, "Check the PCIe and NVLink connections there.")
        }
        _ => (Actor::User, "Check that the work and the input are shared evenly among the ranks."),
    };
    let mut nodes: Vec<&str> = odd.iter().map(|gpu| &*gpu.node).collect();
    nodes.dedup();
    let sbatch = (actor != Actor::User).then(|| format!("--exclude={}", nodes.join(",")));

    let gpu_ms = (case.allocated_ms() as f64 * lag(&odd, &peers)) as u64;
    let mut finding =
        Finding { actor, places, sbatch, ..Finding::new(Id::Straggler, gpu_ms, message, advice) };
    for (sign, own, usual) in differences {
        let name = sign.names().0;
        finding = finding.with([(name, Some(own)), (&format!("peers_{name}"), Some(usual))]);
    }
    Some(finding)
}

/// The part of the job's time that is lost if all must keep step: the widest gap in clock or work.
fn lag(odd: &[&GpuDetail], peers: &[&GpuDetail]) -> f64 {
    let odd = metrics_of(odd.iter().copied());
    let peers = metrics_of(peers.iter().copied());
    let gap = |sign: Sign| {
        let a = sign.of(&odd)?;
        let b = sign.of(&peers)?;
        Some(1.0 - a.min(b) / a.max(b))
    };
    [Sign::Clock, Sign::Busy, Sign::Sm].into_iter().filter_map(gap).fold(0.0, f64::max)
}
