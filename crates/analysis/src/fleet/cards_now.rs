//! Each card just now: who holds it, what it does, and whether anything is wrong with it.
//!
//! Two sources tell of a card. Its node's heartbeat has every card, but reaches only a collector. The
//! records of a running job have its own GPUs, and come more often.

use std::collections::BTreeSet;

use gpuacct_record::{CardFigures, CardState, FaultCause, Fraction, Gauges};
use gpuacct_slurm::job_id::JobId;
use gpuacct_slurm::node_state::NodeState;
use serde::{Deserialize, Serialize};

use super::present::{NodeStanding, Trouble};
use super::totals::HOT_MARGIN_C;

/// A node, with its cards in the order of their numbers. It has none if it has never listed any.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeNow {
    pub standing: NodeStanding,
    pub cards: Vec<CardNow>,
}

/// A whole card.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CardNow {
    pub uuid: String,
    /// Slurm's number for the card, or for its first MIG instance.
    pub number: Option<u32>,
    pub gpu_type: Option<String>,
    pub occupancy: Occupancy,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub holders: Vec<Holder>,
    /// None if nothing recent is known.
    pub reading: Option<Reading>,
    /// The worst comes first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub concerns: Vec<Concern>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Occupancy {
    /// A job holds some of it. One that is starting or ending may be missing from the holders.
    InJob,
    Free,
    /// No job holds it, and Slurm would give it to none just now.
    Unavailable,
    /// Its node has stopped reporting.
    #[default]
    Unknown,
}

/// A job that holds a card, or a part of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    pub id: JobId,
    pub name: Option<String>,
    pub user: Option<String>,
    pub account: Option<String>,
    pub is_suspended: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reading {
    pub at_ms: i64,
    pub busy_percent: Option<u32>,
    pub memory_bytes: Option<u64>,
    pub power_mw: Option<u32>,
    pub temperature_c: Option<u32>,
}

/// Why an admin should look at a card.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Concern {
    Fault(FaultCause),
    Node(Trouble),
    Hot,
    PowerBrake,
    OutsideProcess,
}

/// What a job's latest record says of one of its GPUs.
#[derive(Clone, Debug)]
pub struct Holding {
    pub holder: Holder,
    pub at_ms: i64,
    pub gauges: Gauges,
    /// For a MIG instance, its part of the card. Its gauges are those of that part.
    pub instance: Option<Fraction>,
    pub is_whole_card: bool,
}

/// All that the database has of one card.
#[derive(Clone, Debug, Default)]
pub struct CardNews {
    pub number: Option<u32>,
    pub gpu_type: Option<String>,
    pub slowdown_temperature_c: Option<u32>,
    /// From its node's latest heartbeat.
    pub state: Option<CardState>,
    pub holdings: Vec<Holding>,
    pub faults: BTreeSet<FaultCause>,
    /// By its node's records. A heartbeat says so sooner.
    pub has_outside_process: bool,
}

impl CardNews {
    pub fn at(mut self, now_ms: i64, uuid: String, node: &NodeStanding) -> CardNow {
        let is_fresh = |at_ms: i64| now_ms - at_ms <= CardState::FRESH_MS;
        let is_node_stale = node.last_heartbeat_ms.is_some_and(|at_ms| !is_fresh(at_ms));
        let mut faults = std::mem::take(&mut self.faults);
        let state = self.state.take().filter(|_| node.last_heartbeat_ms.is_some_and(is_fresh));
        faults.extend(state.iter().flat_map(|state| &state.faults));
        // A node that was reinstalled never reports the end of the jobs that it had.
        if state.as_ref().is_some_and(|state| !state.is_in_job) {
            self.holdings.retain(|holding| is_fresh(holding.at_ms));
        }

        let figures = state.as_ref().and_then(|state| state.figures_at(now_ms));
        let of_jobs = of_jobs(&self.holdings).filter(|reading| is_fresh(reading.at_ms));
        let is_one_jobs = matches!(&self.holdings[..], [only] if only.is_whole_card);
        let reading = match (figures.map(of_card), of_jobs) {
            (Some(card), Some(job)) if is_one_jobs && job.at_ms > card.at_ms => Some(job),
            // The driver does not say how busy a card is that has MIG instances.
            (Some(card), Some(jobs)) => {
                Some(Reading { busy_percent: card.busy_percent.or(jobs.busy_percent), ..card })
            }
            (card, jobs) => card.or(jobs),
        };

        let throttling = figures.and_then(|it| it.throttling).unwrap_or_default();
        let limit_c =
            figures.and_then(|it| it.slowdown_temperature_c).or(self.slowdown_temperature_c);
        let is_near_limit = (reading.and_then(|it| it.temperature_c).zip(limit_c))
            .is_some_and(|(now_c, limit_c)| u64::from(now_c) + HOT_MARGIN_C >= limit_c.into());
        let signs = [
            (throttling.thermal || is_near_limit, Concern::Hot),
            (throttling.power_brake, Concern::PowerBrake),
            (
                state.as_ref().map_or(self.has_outside_process, |it| it.outside_processes > 0),
                Concern::OutsideProcess,
            ),
        ];
        let mut concerns = Vec::from_iter(faults.into_iter().map(Concern::Fault));
        concerns.extend(node.trouble.map(Concern::Node));
        concerns.extend(signs.into_iter().filter_map(|(holds, concern)| holds.then_some(concern)));

        let is_in_service =
            self.number.is_some() && node.state().is_none_or(|it| it == NodeState::Up);
        let occupancy = if !self.holdings.is_empty() || state.is_some_and(|it| it.is_in_job) {
            Occupancy::InJob
        } else if matches!(node.state(), Some(NodeState::Down | NodeState::PoweredDown)) {
            Occupancy::Unavailable
        } else if is_node_stale {
            Occupancy::Unknown
        } else if is_in_service {
            Occupancy::Free
        } else {
            Occupancy::Unavailable
        };
        let mut holders = Vec::from_iter(self.holdings.into_iter().map(|holding| holding.holder));
        holders.dedup();
        let Self { number, gpu_type, .. } = self;
        CardNow { uuid, number, gpu_type, occupancy, holders, reading, concerns }
    }
}

fn of_card(figures: &CardFigures) -> Reading {
    let CardFigures { at_ms, busy_percent, power_mw, temperature_c, .. } = *figures;
    Reading {
        at_ms,
        busy_percent,
        memory_bytes: figures.memory_used_bytes,
        power_mw,
        temperature_c,
    }
}

/// The jobs' parts of a card, added up. A sum is unknown if any part of it is.
fn of_jobs(holdings: &[Holding]) -> Option<Reading> {
    let busy_percent = |it: &Holding| {
        Some(f64::from(it.gauges.busy_percent?) * it.instance.map_or(1.0, Fraction::as_f64))
    };
    let busy_percent: Option<f64> = holdings.iter().map(busy_percent).sum();
    Some(Reading {
        at_ms: holdings.iter().map(|it| it.at_ms).min()?,
        busy_percent: busy_percent.map(|percent| percent.min(100.0).round() as u32),
        memory_bytes: holdings.iter().map(|it| it.gauges.memory_bytes).sum(),
        power_mw: holdings.iter().find(|it| it.is_whole_card).and_then(|it| it.gauges.power_mw),
        temperature_c: holdings
            .iter()
            .filter_map(|it| it.gauges.temperature_c)
            .max()
            .map(u32::from),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW_MS: i64 = 10_000_000;
    const LONG_AGO_MS: i64 = 0;

    fn holding(job_id: u32, at_ms: i64, busy_percent: u8) -> Holding {
        let id = JobId::Plain(job_id);
        Holding {
            holder: Holder { id, name: None, user: None, account: None, is_suspended: false },
            at_ms,
            gauges: Gauges { busy_percent: Some(busy_percent), ..Gauges::default() },
            instance: None,
            is_whole_card: true,
        }
    }

    /// A card whose node last said at `heard_ms` that it was 7% busy, at 87 °C of 89, and in no job.
    fn card(heard_ms: Option<i64>, holdings: Vec<Holding>) -> CardNow {
        let state = heard_ms.map(|at_ms| {
            let (busy_percent, temperature_c) = (Some(7), Some(87));
            let figures = CardFigures { at_ms, busy_percent, temperature_c, ..Default::default() };
            CardState { figures: Some(figures), ..CardState::default() }
        });
        let (number, slowdown_temperature_c) = (Some(0), Some(89));
        let news =
            CardNews { number, slowdown_temperature_c, state, holdings, ..Default::default() };
        let node = NodeStanding { last_heartbeat_ms: heard_ms, ..NodeStanding::default() };
        news.at(NOW_MS, "GPU-1".into(), &node)
    }

    fn seen(card: &CardNow) -> (Occupancy, Option<u32>) {
        (card.occupancy, card.reading.and_then(|it| it.busy_percent))
    }

    #[test]
    fn the_newer_source_counts_and_an_old_one_never_does() {
        let [earlier, now] = [NOW_MS - 60_000, NOW_MS];
        let job = |at_ms| vec![holding(1, at_ms, 90)];
        assert_eq!(seen(&card(Some(earlier), job(now))), (Occupancy::InJob, Some(90)));
        assert_eq!(seen(&card(Some(now), job(earlier))), (Occupancy::InJob, Some(7)));
        assert_eq!(seen(&card(Some(now), job(LONG_AGO_MS))), (Occupancy::Free, Some(7)));
        assert_eq!(seen(&card(Some(LONG_AGO_MS), job(LONG_AGO_MS))), (Occupancy::InJob, None));
        assert_eq!(seen(&card(Some(LONG_AGO_MS), vec![])), (Occupancy::Unknown, None));
        assert_eq!(card(Some(now), vec![]).concerns, [Concern::Hot]);
        assert_eq!(card(Some(LONG_AGO_MS), vec![]).concerns, []);
    }

    #[test]
    fn without_heartbeats_a_card_has_the_sum_of_its_jobs_parts() {
        assert_eq!(seen(&card(None, vec![])), (Occupancy::Free, None));
        let instance = |job_id, parts, busy_percent| Holding {
            instance: Some(Fraction { parts, of: 4 }),
            is_whole_card: false,
            ..holding(job_id, NOW_MS, busy_percent)
        };
        let split = card(None, vec![instance(1, 1, 100), instance(1, 1, 20), instance(2, 2, 40)]);
        assert_eq!((seen(&split), split.holders.len()), ((Occupancy::InJob, Some(50)), 2));
    }
}
