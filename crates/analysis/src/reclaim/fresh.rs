//! Whether a job's stored data shows what the job is doing now.
//!
//! The time in a node's data does not tell, because the node's clock may differ from this host's. So
//! a pass watches the data arrive, and goes by its own steady clock. One arrival is not enough: it
//! can be a record that has waited in the spool. But a node keeps only its latest snapshot of a job,
//! so the next one was measured after the first had left.

use std::collections::BTreeMap;

use crate::run::RunDetail;

/// Data is fresh if it is known to have been measured within this time. Nodes send every 30 s, so
/// that leaves room for two sendings from each node of a job.
pub const FRESH_MS: u64 = 90_000;
/// A node that sends nothing for this long is not waited for.
pub const SILENT_MS: u64 = FRESH_MS / 2;
/// How much sooner than its time a record can seem to arrive, if the one before it was slow.
const JITTER_MS: u64 = 5_000;

/// One reading of the store, with its times on the pass's steady clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    pub began_ms: u64,
    pub ended_ms: u64,
}

/// What a pass has seen of one node. All times but `end_ms` are on the pass's steady clock.
#[derive(Clone, Copy, Debug, Default)]
struct Arrivals {
    /// The time of the latest data, by the node's clock.
    end_ms: i64,
    /// The latest data arrived between these two. The first is unknown for what was there already.
    arrived_after_ms: Option<u64>,
    arrived_by_ms: u64,
    /// The latest data was measured after this.
    measured_after_ms: Option<u64>,
}

impl Arrivals {
    fn see(self, end_ms: i64, before: Reading, reading: Reading) -> Self {
        if end_ms <= self.end_ms {
            return Self { end_ms, ..self };
        }
        // Data that comes faster than time passes is catching up, and may still be behind.
        let keeps_pace = |after_ms: &u64| {
            end_ms.abs_diff(self.end_ms) <= reading.ended_ms - after_ms + JITTER_MS
        };
        Self {
            end_ms,
            arrived_after_ms: Some(before.began_ms),
            arrived_by_ms: reading.ended_ms,
            measured_after_ms: self.arrived_after_ms.filter(keeps_pace),
        }
    }
}

/// Follows the data of one job's nodes during a pass.
#[derive(Clone, Debug, Default)]
pub struct Watch {
    nodes: BTreeMap<String, Arrivals>,
    latest: Reading,
}

impl Watch {
    /// Takes in the run as `reading` found it.
    pub fn see(&mut self, run: &RunDetail, reading: Reading) {
        let mut known = std::mem::take(&mut self.nodes);
        for node in &run.nodes {
            let end_ms = node.span.end_ms;
            let arrivals = match known.remove(&node.node) {
                Some(arrivals) => arrivals.see(end_ms, self.latest, reading),
                None => Arrivals { end_ms, arrived_by_ms: reading.ended_ms, ..Arrivals::default() },
            };
            self.nodes.insert(node.node.clone(), arrivals);
        }
        self.latest = reading;
    }

    pub fn is_fresh(&self, now_ms: u64) -> bool {
        let is_recent = |after_ms| now_ms <= after_ms + FRESH_MS;
        self.nodes.values().all(|node| node.measured_after_ms.is_some_and(is_recent))
    }

    /// A time after which every node's data arrived. None if some was there before the pass.
    pub fn arrived_after_ms(&self) -> Option<u64> {
        self.nodes.values().map(|node| node.arrived_after_ms).min().flatten()
    }

    pub fn has_silent_node(&self) -> bool {
        self.nodes.values().any(|node| self.latest.began_ms > node.arrived_by_ms + SILENT_MS)
    }
}
