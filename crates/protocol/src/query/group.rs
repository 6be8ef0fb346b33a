//! Usage, cost and waste, added up over runs.

use std::cmp::Reverse;
use std::sync::Arc;

use gpuacct_analysis::findings::Id;
use gpuacct_billing::price::Cost;
use gpuacct_units::usage::Usage;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// A value for each dimension asked for. A report's rows share their names.
pub type Keys = SmallVec<[Option<Arc<str>>; 3]>;

/// The rows of a report, and their total.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Groups {
    pub groups: Vec<Group>,
    pub total: Group,
}

/// One row of a report.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub keys: Keys,
    pub runs: u64,
    pub usage: Usage,
    /// None unless all of the usage has a rate.
    pub cost: Option<Cost>,
    /// Filled in only for waste, in the causes' own order.
    pub losses: Vec<Loss>,
}

/// What one cause wasted.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loss {
    pub id: Id,
    pub gpu_ms: u64,
    pub cost: Option<Cost>,
}

impl Group {
    /// Its value for the dimension at this position.
    pub fn key(&self, position: usize) -> Option<&str> {
        self.keys.get(position)?.as_deref()
    }

    #[inline]
    pub fn absorb(&mut self, other: &Self) {
        self.runs += other.runs;
        self.usage += other.usage;
        self.cost = Cost::sum(self.cost, other.cost);
        for loss in &other.losses {
            match self.losses.binary_search_by_key(&loss.id, |known| known.id) {
                Ok(at) => {
                    let known = &mut self.losses[at];
                    known.gpu_ms += loss.gpu_ms;
                    known.cost = Cost::sum(known.cost, loss.cost);
                }
                Err(at) => self.losses.insert(at, *loss),
            }
        }
    }

    pub fn wasted_ms(&self) -> u64 {
        self.losses.iter().map(|loss| loss.gpu_ms).sum()
    }

    pub fn wasted_cost(&self) -> Option<Cost> {
        self.losses
            .iter()
            .map(|loss| loss.cost)
            .reduce(Cost::sum)
            .unwrap_or(self.cost.map(|_| Cost::default()))
    }

    /// The GPU time by which it ranks among the wasteful. See [`super::Rank::Time`].
    pub fn rank_ms(&self) -> u64 {
        self.usage.idle_ms.max(self.wasted_ms())
    }

    /// The causes that wasted anything, the one with the most GPU time first.
    pub fn causes(&self) -> Vec<Loss> {
        let mut losses: Vec<Loss> =
            self.losses.iter().copied().filter(|loss| loss.gpu_ms > 0).collect();
        losses.sort_by_key(|loss| Reverse(loss.gpu_ms));
        losses
    }

    /// The cause that cost most, or without a cost, the one that took most GPU time.
    pub fn main_cause(&self) -> Option<Loss> {
        let is_priced = self.wasted_cost().is_some();
        self.causes().into_iter().min_by_key(|loss| Reverse(loss.cost.filter(|_| is_priced)))
    }

    /// Adds one run.
    pub fn add(&mut self, usage: Usage, cost: Option<Cost>) {
        self.cost = if self.runs == 0 { cost } else { Cost::sum(self.cost, cost) };
        self.runs += 1;
        self.usage += usage;
    }
}
