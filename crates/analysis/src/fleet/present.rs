//! How the nodes and cards stand now. No window and no filter on jobs changes that.

use std::collections::{BTreeMap, BTreeSet};

use gpuacct_record::FaultCause;
use gpuacct_slurm::node_state::NodeState;
use serde::{Deserialize, Serialize};

use super::service::StateSpan;

/// A sampler sends a heartbeat about once a minute.
pub const SILENT_AFTER_MS: i64 = 10 * 60_000;

/// It tells of everyone's jobs, so only those who see all jobs get its lists.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Present {
    /// Whether the site has several clusters, so that a node's name alone does not say where it is.
    pub has_clusters: bool,
    /// Every node that has reported or that Slurm has, without those that have been removed.
    pub nodes: Vec<NodeStanding>,
    pub failing: Vec<FailingCard>,
}

impl Present {
    /// Finds a node's trouble by its cluster and its name.
    pub fn troubles(&self) -> BTreeMap<(&str, &str), Trouble> {
        self.nodes.iter().filter_map(|it| Some(((&*it.cluster, &*it.node), it.trouble?))).collect()
    }
}

/// The latest news of a node, from itself and from Slurm.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeStanding {
    pub cluster: String,
    pub node: String,
    /// What the latest survey found. None if there is none, or if it lacks the node.
    pub in_slurm: Option<StateSpan>,
    /// Only a collector gets heartbeats.
    pub last_heartbeat_ms: Option<i64>,
    pub has_listed_cards: bool,
    pub trouble: Option<Trouble>,
}

/// Why a node needs an admin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Trouble {
    Down,
    Silent,
    Drained,
    NeverReported,
}

impl Trouble {
    pub fn words(self) -> &'static str {
        match self {
            Self::Down => "down",
            Self::Silent => "silent",
            Self::Drained => "drained",
            Self::NeverReported => "never reported",
        }
    }
}

impl NodeStanding {
    pub fn state(&self) -> Option<NodeState> {
        self.in_slurm.map(|it| it.state)
    }

    /// `heard_ms` is when the database last got any heartbeat or survey. Silence is measured up to
    /// then, so that a stopped collector or a backup does not make every node look dead.
    pub fn judge(&self, heard_ms: i64) -> Option<Trouble> {
        // A node that has just come up needs time to say so.
        let up_since_ms = self.in_slurm.map(|it| it.span.start_ms);
        let is_silent = self.last_heartbeat_ms.is_some_and(|last_ms| {
            heard_ms - last_ms.max(up_since_ms.unwrap_or(0)) > SILENT_AFTER_MS
        });
        match self.state() {
            Some(NodeState::PoweredDown) => None,
            Some(NodeState::Down) => Some(Trouble::Down),
            Some(NodeState::Drained) => Some(Trouble::Drained),
            _ if is_silent => Some(Trouble::Silent),
            Some(NodeState::Up) if !self.has_listed_cards => Some(Trouble::NeverReported),
            _ => None,
        }
    }
}

/// A fault that a job met, or that a node saw by itself.
#[derive(Clone, Copy, Debug)]
pub struct FaultEvent {
    pub at_ms: i64,
    /// The raw id of the job that held the card.
    pub job_id: Option<u32>,
    pub cause: FaultCause,
}

/// A card that has had a hardware fault since it was last repaired.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FailingCard {
    pub cluster: String,
    pub node: String,
    pub number: Option<u32>,
    pub uuid: String,
    pub causes: BTreeSet<FaultCause>,
    pub first_ms: i64,
    pub last_ms: i64,
    /// The last job that one of the faults struck, and when.
    pub last_job: Option<(i64, u32)>,
    /// How many jobs they struck.
    pub jobs: usize,
}

impl FailingCard {
    /// Adds up a card's faults. The caller says which card it is. None if there are none.
    pub fn of(events: &[FaultEvent]) -> Option<Self> {
        let times_ms = events.iter().map(|event| event.at_ms);
        let struck = events.iter().filter_map(|event| Some((event.at_ms, event.job_id?)));
        Some(Self {
            causes: events.iter().map(|event| event.cause).collect(),
            first_ms: times_ms.clone().min()?,
            last_ms: times_ms.max()?,
            last_job: struck.clone().max(),
            jobs: BTreeSet::from_iter(struck.map(|(_, job_id)| job_id)).len(),
            ..Self::default()
        })
    }

    pub fn causes_text(&self) -> String {
        causes_text(self.causes.iter().copied())
    }

    pub fn place(&self) -> String {
        super::totals::place(&self.node, self.number, Some(&self.uuid))
    }
}

pub(super) fn causes_text(causes: impl IntoIterator<Item = FaultCause>) -> String {
    let words = |cause| match cause {
        FaultCause::Lost => "fell off the bus".into(),
        FaultCause::Missing => "went missing".into(),
        _ => cause.to_string(),
    };
    Vec::from_iter(causes.into_iter().map(words)).join(", ")
}

#[cfg(test)]
mod tests {
    use gpuacct_units::period::Window;

    use super::*;

    const NOW_MS: i64 = 100 * SILENT_AFTER_MS;

    fn trouble(state: Option<(NodeState, i64)>, last_heartbeat_ms: Option<i64>) -> Option<Trouble> {
        let in_slurm = state.map(|(state, start_ms)| StateSpan {
            state,
            span: Window { start_ms, end_ms: NOW_MS },
            gpus: None,
        });
        let has_listed_cards = last_heartbeat_ms.is_some();
        NodeStanding { in_slurm, last_heartbeat_ms, has_listed_cards, ..NodeStanding::default() }
            .judge(NOW_MS)
    }

    #[test]
    fn a_node_that_slurm_powered_down_or_has_just_woken_is_not_missed() {
        assert_eq!(trouble(Some((NodeState::PoweredDown, 0)), Some(0)), None);
        assert_eq!(trouble(Some((NodeState::PoweredDown, 0)), None), None);
        assert_eq!(trouble(Some((NodeState::Up, NOW_MS - 60_000)), Some(0)), None);
    }

    #[test]
    fn a_node_that_should_report_and_does_not_is_missed() {
        assert_eq!(trouble(Some((NodeState::Up, 0)), Some(0)), Some(Trouble::Silent));
        assert_eq!(trouble(None, Some(0)), Some(Trouble::Silent));
        assert_eq!(trouble(Some((NodeState::Up, NOW_MS)), None), Some(Trouble::NeverReported));
        assert_eq!(trouble(Some((NodeState::Up, 0)), Some(NOW_MS)), None);
    }
}
