//! Whether Slurm can give a node jobs, and surveys of that for a whole cluster.

use std::time::Duration;

use gpuacct_units::clock;
use serde::{Deserialize, Serialize};

use crate::child::Error;
use crate::conf::{self, Conf};
use crate::{node_lines, sinfo};

/// Slurm's many states of a node, as far as they matter to its cards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NodeState {
    Up,
    /// It gets no new jobs: it is drained, draining, failing or in maintenance.
    Drained,
    /// It is down, does not respond, or is rebooting.
    Down,
    /// Slurm has turned it off to save power, and turns it on when a job needs it.
    PoweredDown,
}

impl NodeState {
    pub const ALL: [Self; 4] = [Self::Up, Self::Drained, Self::Down, Self::PoweredDown];

    /// Reads the state that sinfo or sacctmgr prints, such as `idle~`, `DRNG` or `IDLE+DRAIN`. None
    /// for a node that is only planned. `unknown` counts as up, since it turns into that or into
    /// `unknown*` as soon as slurmctld has tried the node.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.to_ascii_lowercase();
        let has = |words: &[&str]| {
            text.split('+').any(|part| words.iter().any(|word| part.starts_with(word)))
        };
        if has(&["futr", "future"]) {
            return None;
        }
        Some(if has(&["down"]) || text.ends_with(['*', '^']) {
            Self::Down
        } else if has(&["drain", "drng", "fail", "inval", "maint", "reboot", "boot"])
            || text.ends_with('$')
        {
            Self::Drained
        } else if has(&["powered", "powering", "powring"]) || text.ends_with(['~', '%', '#']) {
            Self::PoweredDown
        } else {
            Self::Up
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Up => "up",
            Self::Drained => "drained",
            Self::Down => "down",
            Self::PoweredDown => "powered-down",
        }
    }
}

/// The states of all of a cluster's GPU nodes at one time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Survey {
    pub cluster: String,
    pub at_ms: i64,
    pub nodes: Vec<SurveyedNode>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SurveyedNode {
    pub name: String,
    pub state: NodeState,
    /// When it was drained or went down, if Slurm says.
    pub since_ms: Option<i64>,
    pub gpus: Option<u32>,
}

impl Survey {
    /// How often a cluster is surveyed.
    pub const EVERY: Duration = Duration::from_secs(30);

    /// Surveys this host's cluster, whose config is `conf`. None if that names no cluster.
    pub fn of_own_cluster(conf: &Conf, timeout: Duration) -> Result<Option<Self>, Error> {
        let Some(cluster) = conf.value("ClusterName") else { return Ok(None) };
        let listed = sinfo::ask_within(None, timeout)?;
        // Older releases of Slurm hide a cloud node while it is powered down.
        let mut hidden = node_lines::cloud_gpu_nodes(conf);
        hidden.retain(|name| !listed.contains_key(name));
        let mut survey = Self::of(cluster, listed);
        survey.nodes.extend(hidden.into_iter().map(|name| SurveyedNode {
            name,
            state: NodeState::PoweredDown,
            since_ms: None,
            gpus: None,
        }));
        Ok(Some(survey))
    }

    /// The same for a command that must not wait long. None after any failure.
    pub fn at_a_glance() -> Option<Self> {
        let conf = Conf::read(&conf::conf_file(None)?).ok()?;
        Self::of_own_cluster(&conf, Duration::from_secs(2)).ok()?
    }

    /// Surveys another cluster of this host's slurmdbd.
    pub fn of_cluster(cluster: &str, timeout: Duration) -> Result<Self, Error> {
        Ok(Self::of(cluster, sinfo::ask_within(Some(cluster), timeout)?))
    }

    fn of(cluster: &str, listed: impl IntoIterator<Item = (String, sinfo::Node)>) -> Self {
        let surveyed = |(name, node): (String, sinfo::Node)| {
            let state = NodeState::parse(&node.state)?;
            let is_out = matches!(state, NodeState::Drained | NodeState::Down);
            let since_ms = node.reason_s.filter(|_| is_out).map(|at_s| at_s.saturating_mul(1000));
            Some(SurveyedNode { name, state, since_ms, gpus: Some(node.gpus) })
        };
        let nodes = listed.into_iter().filter_map(surveyed).collect();
        Self { cluster: cluster.to_lowercase(), at_ms: clock::now_ms(), nodes }
    }
}

#[cfg(test)]
mod tests {
    use super::NodeState::{self, *};

    #[test]
    fn the_states_of_sinfo_and_of_sacctmgr_are_read() {
        for (state, texts) in [
            (
                Some(Up),
                "idle mixed- allocated+ completing reserved planned idle! mixed@ MIX unknown",
            ),
            (Some(Drained), "drained draining DRNG drained~ IDLE+DRAIN fail inval maint mixed$"),
            (Some(Down), "down DOWN* down~ idle* drained* reboot^ BOOT^ unknown*"),
            (Some(PoweredDown), "idle~ IDLE~ idle% allocated# POWERED_DN IDLE+POWERED_DOWN"),
            (None, "future FUTR"),
        ] {
            for text in texts.split(' ') {
                assert_eq!(NodeState::parse(text), state, "{text}");
            }
        }
    }
}
