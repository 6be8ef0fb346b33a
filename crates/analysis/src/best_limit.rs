//! Says which power limit served some runs best, and what that cost in time.

use std::collections::{BTreeMap, BTreeSet};

use gpuacct_record::CapTrouble::{Lapsed, LeftCapped, Overridden, SharedCard};
use gpuacct_units::text;
use serde::Serialize;

use crate::progress::{self, Output};
use crate::run::RunDetail;

/// The best limit, set against the highest one. If that is itself the best, it is set against the
/// next best.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct BestLimit {
    pub watts: u32,
    pub against_watts: u32,
    /// None if the runs count no work, and each is taken to have done the same.
    pub work_unit: Option<String>,
    pub work_per_kwh_change_percent: f64,
    /// Of the time that the same work takes.
    pub time_change_percent: f64,
}

/// What [`find`] has made of some runs. It is empty if they all had one limit.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Verdict {
    pub best: Option<BestLimit>,
    /// The verdict in words, or why there is none, and which runs were left out.
    pub sentences: Vec<String>,
}

/// The sums of the runs at one limit.
#[derive(Clone, Copy, Default)]
struct Sums {
    work: f64,
    kwh: f64,
    seconds: f64,
}

impl Sums {
    fn per_kwh(&self) -> f64 {
        self.work / self.kwh
    }
}

/// The limits of a run's cards. A card whose limit is unknown has none.
fn limits_watts(run: &RunDetail) -> BTreeSet<Option<u32>> {
    run.gpus().map(|gpu| Some(gpu.whole.device.as_ref()?.power_limit_mw? / 1000)).collect()
}

/// The one limit that all its cards had all the time.
fn steady_watts(run: &RunDetail) -> Option<u32> {
    let caps = run.gpus().filter_map(|gpu| gpu.whole.device.as_ref()?.power_cap.as_ref());
    let mut troubles = caps.flat_map(|cap| &cap.troubles);
    let has_changed =
        troubles.any(|it| matches!(it, Lapsed | LeftCapped | Overridden | SharedCard));
    let mut limits = limits_watts(run);
    limits.pop_first()?.filter(|_| limits.is_empty() && !has_changed)
}

/// The unit with the largest count, among those that all the runs count in.
fn common_unit(runs: &[RunDetail]) -> Option<String> {
    let all = Vec::from_iter(runs.iter().map(progress::outputs));
    let is_common = |it: &&Output| all.iter().all(|own| own.iter().any(|own| own.unit == it.unit));
    let largest = all.first()?.iter().filter(is_common).max_by(|a, b| a.count.total_cmp(&b.count));
    largest.map(|it| it.unit.clone())
}

/// A run's limit and its part of the sums, or why it is left out.
fn part_of(run: &RunDetail, unit: Option<&str>) -> Result<(u32, Sums), &'static str> {
    let watts = steady_watts(run).ok_or("its cards did not have one limit throughout")?;
    let output = match unit {
        Some(unit) => progress::outputs(run).into_iter().find(|it| it.unit == unit),
        None => {
            (run.summary.state() == Some("COMPLETED")).then(|| Output::new(run, "".into(), 1.0))
        }
    };
    let Output { count, per_kwh, per_second, .. } = output.ok_or("it has not completed")?;
    let (per_kwh, per_second) = per_kwh.zip(per_second).ok_or("its energy is not known in full")?;
    if count <= 0.0 {
        return Err("it has counted no work");
    }
    Ok((watts, Sums { work: count, kwh: count / per_kwh, seconds: count / per_second }))
}

pub fn find(runs: &[RunDetail]) -> Verdict {
    let lowest = runs.iter().filter_map(|run| limits_watts(run).into_iter().flatten().next());
    if BTreeSet::from_iter(lowest).len() < 2 {
        return Verdict::default();
    }
    let cards = |run: &RunDetail| {
        let model = |gpu: &crate::run::GpuDetail| gpu.whole.device.as_ref()?.model.clone();
        let mut cards = Vec::from_iter(
            run.gpus().map(|gpu| (gpu.whole.gpu_type.clone(), model(gpu), gpu.whole.is_shared())),
        );
        cards.sort();
        cards
    };
    let kinds = BTreeSet::from_iter(runs.iter().map(cards).filter(|cards| !cards.is_empty()));
    if kinds.len() > 1 {
        // Different types of card have different limits as a matter of course.
        let mut devices = runs.iter().flat_map(|run| run.gpus()).flat_map(|gpu| &gpu.whole.device);
        let why = "The power limits are not ranked, because the runs had different GPUs.";
        let sentences = Vec::from_iter(devices.any(|it| it.is_capped()).then(|| why.into()));
        return Verdict { best: None, sentences };
    }
    let work_unit = common_unit(runs);
    let mut by_watts = BTreeMap::<u32, Sums>::new();
    let mut left_out = Vec::new();
    for run in runs {
        match part_of(run, work_unit.as_deref()) {
            Ok((watts, part)) => {
                let sums = by_watts.entry(watts).or_default();
                sums.work += part.work;
                sums.kwh += part.kwh;
                sums.seconds += part.seconds;
            }
            Err(why) => {
                let id = run.summary.id();
                left_out.push(format!("Job {id} is not ranked by its power limit, because {why}."));
            }
        }
    }
    let best = rank(&by_watts, work_unit);
    Verdict { sentences: best.iter().map(BestLimit::sentence).chain(left_out).collect(), best }
}

fn rank(by_watts: &BTreeMap<u32, Sums>, work_unit: Option<String>) -> Option<BestLimit> {
    let best_without = |left_out: Option<u32>| {
        let others = by_watts.iter().filter(|(watts, _)| Some(**watts) != left_out);
        others.max_by(|a, b| a.1.per_kwh().total_cmp(&b.1.per_kwh()))
    };
    let (&watts, best) = best_without(None)?;
    let highest = by_watts.last_key_value().filter(|(highest, _)| **highest != watts);
    let (&against_watts, other) = highest.or_else(|| best_without(Some(watts)))?;
    let change = |own: f64, others: f64| 100.0 * (own / others - 1.0);
    Some(BestLimit {
        watts,
        against_watts,
        work_unit,
        work_per_kwh_change_percent: change(best.per_kwh(), other.per_kwh()),
        time_change_percent: change(best.seconds / best.work, other.seconds / other.work),
    })
}

impl BestLimit {
    fn sentence(&self) -> String {
        let Self { watts, against_watts, .. } = self;
        let more = text::percent(self.work_per_kwh_change_percent);
        let time = text::percent(self.time_change_percent.abs());
        let longer = if self.time_change_percent < 0.0 { "less time" } else { "longer" };
        let (condition, unit) = match &self.work_unit {
            Some(unit) => ("", format!(" {unit}")),
            None => ("If every run did the same work, ", String::new()),
        };
        format!(
            "{condition}{watts} W gave the most work per kWh: {more} more{unit} than {against_watts} W, \
             and the same work took {time} {longer}."
        )
    }
}
