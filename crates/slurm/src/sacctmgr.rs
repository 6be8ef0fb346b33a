//! What sacctmgr prints: who belongs to each account, who coordinates it, and when nodes were out.

use std::collections::{BTreeSet, HashMap};

use gpuacct_units::name::Name;
use serde::{Deserialize, Serialize};

use crate::node_state::NodeState;

/// The arguments of sacctmgr that list an account and its coordinators on each line.
pub const COORDINATORS: [&str; 6] =
    ["-n", "-P", "show", "account", "withcoord", "format=Account,Coordinators"];
/// Those that list an account and one of its users on each line.
pub const MEMBERS: [&str; 5] = ["-n", "-P", "show", "association", "format=Account,User"];

/// The accounts of each user.
pub type AccountsByUser = HashMap<String, BTreeSet<String>>;

/// Reads either list.
pub fn parse(output: &str) -> AccountsByUser {
    let mut found = AccountsByUser::new();
    for (account, users) in output.lines().filter_map(|line| line.rsplit_once('|')) {
        for user in users.split(',').filter(|user| !user.is_empty()) {
            found.entry(user.into()).or_default().insert(account.into());
        }
    }
    found
}

/// The fields that [`parents`] reads, from `sacctmgr -n -P show association`.
pub const PARENT_FORMAT: &str = "format=Account,User,ParentName";

/// Each account and its parent. The root has none.
pub fn parents(output: &str) -> HashMap<Name, Option<Name>> {
    let of_account = |line: &str| {
        let [account, "", parent] = line.split('|').collect::<Vec<_>>()[..] else { return None };
        let parent = Some(Name::new(parent.trim())).filter(|name| !name.is_empty());
        Some((Name::new(account.trim()), parent))
    };
    output.lines().filter_map(of_account).collect()
}

/// The fields that [`outages`] reads, from `sacctmgr -n -P show event` with Unix times.
pub const EVENT_FORMAT: &str = "format=Cluster,NodeName,TimeStart,TimeEnd,State";

/// A time during which a node was drained, down or powered down.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outage {
    pub cluster: String,
    pub node: String,
    pub state: NodeState,
    pub start_s: i64,
    /// None if it still is.
    pub end_s: Option<i64>,
}

/// The events in which a node was not up.
pub fn outages(output: &str) -> Vec<Outage> {
    let outage = |line: &str| {
        let [cluster, node, start, end, state] = line.split('|').collect::<Vec<_>>()[..] else {
            return None;
        };
        let state = NodeState::parse(state).filter(|&state| state != NodeState::Up)?;
        let start_s = start.parse().ok().filter(|_| !node.is_empty())?;
        let end_s = end.parse().ok().filter(|&end_s| end_s > 0);
        Some(Outage { cluster: cluster.to_lowercase(), node: node.into(), state, start_s, end_s })
    };
    output.lines().filter_map(outage).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drained_down_and_powered_down_nodes_are_told_apart() {
        let found = outages(
            "c||1|2|\nc|a|1|2|IDLE+DRAIN\nc|b|3|Unknown|DOWN*\nc|d|1|2|IDLE+POWERED_DOWN\n",
        );
        assert_eq!(
            Vec::from_iter(found.iter().map(|it| (it.state.name(), it.end_s))),
            [("drained", Some(2)), ("down", None), ("powered-down", Some(2))]
        );
    }

    #[test]
    fn an_account_s_parent_comes_from_its_own_row() {
        let found = parents("root||\nroot|root|\nlab||root\nlab|al|\n");
        assert_eq!(found, [("root".into(), None), ("lab".into(), Some("root".into()))].into());
    }

    #[test]
    fn an_account_can_have_any_number_of_users() {
        let found = parse("root|\nlab|al,bo\nsub|al\nsub|al\n");
        assert_eq!((found.len(), Vec::from_iter(&found["al"]).len(), found["bo"].len()), (2, 2, 1));
    }
}
