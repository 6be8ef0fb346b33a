//! Work done, by the job's own word: throughput, and what each unit took.

use std::collections::BTreeMap;

use crate::run::RunDetail;

#[derive(Clone, Debug, PartialEq)]
pub struct Output {
    pub unit: String,
    /// Over all ranks.
    pub count: f64,
    /// Over the whole run, waiting included.
    pub per_second: Option<f64>,
    /// These two are unknown unless they are known for the whole run.
    pub per_kwh: Option<f64>,
    pub cost_per_unit: Option<f64>,
    pub ranks: Vec<Rank>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rank {
    pub node: String,
    pub rank: u32,
    pub count: u64,
    /// From the run's start to this rank's last count.
    pub per_second: Option<f64>,
}

fn ratio(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| part / whole)
}

/// One for each unit.
pub fn outputs(run: &RunDetail) -> Vec<Output> {
    let mut by_unit: BTreeMap<&str, Vec<Rank>> = BTreeMap::new();
    for node in &run.nodes {
        for progress in &node.progress {
            let seconds = (progress.at_ms - node.span.start_ms) as f64 / 1e3;
            by_unit.entry(&progress.unit).or_default().push(Rank {
                node: node.node.clone(),
                rank: progress.rank,
                count: progress.count,
                per_second: ratio(progress.count as f64, seconds),
            });
        }
    }
    let output = |(unit, mut ranks): (&str, Vec<Rank>)| {
        ranks.sort_by_key(|rank| rank.rank);
        let count: f64 = ranks.iter().map(|rank| rank.count as f64).sum();
        Output { ranks, ..Output::new(run, unit.into(), count) }
    };
    by_unit.into_iter().map(output).collect()
}

impl Output {
    /// Sets `count` units of work against the whole run's time, energy and cost.
    pub fn new(run: &RunDetail, unit: String, count: f64) -> Self {
        let usage =
            run.summary.usage.filter(|usage| usage.energy_missing_ms() <= usage.expected_ms / 100);
        Self {
            unit,
            count,
            per_second: ratio(count, run.summary.elapsed_seconds()),
            per_kwh: usage.and_then(|usage| ratio(count, usage.energy_joules()? / 3.6e6)),
            cost_per_unit: run.summary.cost.and_then(|cost| ratio(cost.as_f64(), count)),
            ranks: vec![],
        }
    }

    /// The slowest, the median and the fastest of several ranks.
    pub fn spread(&self) -> Option<[&Rank; 3]> {
        let mut ranks: Vec<&Rank> =
            self.ranks.iter().filter(|rank| rank.per_second.is_some()).collect();
        ranks.sort_by(|a, b| a.per_second.unwrap_or(0.0).total_cmp(&b.per_second.unwrap_or(0.0)));
        (ranks.len() > 1).then(|| [ranks[0], ranks[ranks.len() / 2], ranks[ranks.len() - 1]])
    }
}
