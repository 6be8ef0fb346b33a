//! Checks, from the collector's host, that each of Slurm's GPU nodes reports and runs this release.

use std::collections::BTreeMap;

use gpuacct_protocol::query::NodeStatus;
use gpuacct_record::doctor::Diagnosis;
use gpuacct_slurm::sinfo;
use gpuacct_units::name::Name;
use gpuacct_units::text;

/// A sampler sends a heartbeat about once a minute.
const SILENT_AFTER_MS: i64 = 10 * 60_000;
const THIS_RELEASE: &str = env!("CARGO_PKG_VERSION");

/// One of Slurm's GPU nodes, and what the collector has heard from it.
pub struct Node {
    pub name: String,
    pub in_slurm: sinfo::Node,
    pub status: Option<NodeStatus>,
}

impl Node {
    /// Pairs the nodes of `cluster` with their statuses. A node that Slurm no longer has is left out.
    pub fn all(
        cluster: &str,
        in_slurm: BTreeMap<String, sinfo::Node>,
        statuses: Vec<NodeStatus>,
    ) -> Vec<Self> {
        let own = statuses.into_iter().filter(|status| Name::same(&status.cluster, cluster));
        let mut statuses = BTreeMap::from_iter(own.map(|status| (status.node.clone(), status)));
        let pair = |(name, in_slurm)| Self { status: statuses.remove(&name), name, in_slurm };
        in_slurm.into_iter().map(pair).collect()
    }

    pub fn is_reporting(&self, now_ms: i64) -> bool {
        let last_ms = self.status.as_ref().and_then(|status| status.last_contact_ms);
        last_ms.is_some_and(|last_ms| now_ms - last_ms < SILENT_AFTER_MS)
    }

    fn runs_an_older_release(&self) -> bool {
        let numbers =
            |version: &str| Vec::from_iter(version.split('.').map(|it| it.parse::<u32>().ok()));
        let heartbeat = self.status.as_ref().and_then(|status| status.heartbeat.as_ref());
        // The first release did not say which it was.
        heartbeat.is_some_and(|it| it.version.as_deref().map(numbers) < Some(numbers(THIS_RELEASE)))
    }

    fn has_rejected_files(&self) -> bool {
        self.status.as_ref().and_then(|it| it.heartbeat.as_ref()).is_some_and(|it| it.rejected > 0)
    }
}

/// These are warnings, since a node without systemd starts its sampler only with its first GPU job.
pub fn check(diagnosis: &mut Diagnosis, nodes: &[Node], now_ms: i64) {
    let up = Vec::from_iter(nodes.iter().filter(|node| node.in_slurm.is_up()));
    let reporting = up.iter().filter(|node| node.is_reporting(now_ms)).count();
    let mut warn = |is_so: &dyn Fn(&Node) -> bool, what: &str, fix: &str| {
        let names = Vec::from_iter(up.iter().filter(|it| is_so(it)).map(|it| it.name.clone()));
        if !names.is_empty() {
            let count = text::count(names.len(), "GPU node");
            diagnosis.warn("nodes", format!("{count} {what}: {}", text::some_of(&names)), fix);
        }
    };
    warn(
        &|node| node.status.is_none(),
        "never reported",
        "install this release of gpuacct-node there, restart slurmd, and run `gpuacct doctor` on the node",
    );
    warn(
        &|node| node.status.is_some() && !node.is_reporting(now_ms),
        "went silent over ten minutes ago",
        "run `gpuacct doctor` on the node; `gpuacct nodes` shows its last contact",
    );
    warn(
        &Node::runs_an_older_release,
        &format!("last reported a release older than {THIS_RELEASE}"),
        "upgrade gpuacct and gpuacct-node there",
    );
    warn(&Node::has_rejected_files, "set records aside", "run `gpuacct doctor` on the node");
    if reporting == up.len() {
        let count = text::count(reporting, "GPU node");
        let off = nodes.len() - up.len();
        let rest =
            if off == 0 { String::new() } else { format!(", and {off} down or powered off") };
        diagnosis.ok("nodes", format!("{count} up and reporting{rest}"));
    }
}

#[cfg(test)]
mod tests {
    use gpuacct_record::Heartbeat;

    use super::*;

    const NOW_MS: i64 = 100 * SILENT_AFTER_MS;

    fn status(node: &str, at_ms: i64, version: Option<&str>) -> NodeStatus {
        NodeStatus {
            cluster: "Lab".into(),
            node: node.into(),
            last_contact_ms: Some(at_ms),
            heartbeat: Some(Heartbeat { version: version.map(Into::into), ..Heartbeat::default() }),
            gpus: None,
        }
    }

    fn messages(states: &[(&str, &str)], statuses: Vec<NodeStatus>) -> Vec<String> {
        let node = |&(name, state): &(&str, &str)| {
            (name.into(), sinfo::Node { state: state.into(), ..sinfo::Node::default() })
        };
        let mut diagnosis = Diagnosis::default();
        let nodes = Node::all("lab", states.iter().map(node).collect(), statuses);
        check(&mut diagnosis, &nodes, NOW_MS);
        diagnosis.checks.into_iter().map(|check| check.message).collect()
    }

    #[test]
    fn each_kind_of_trouble_names_its_nodes() {
        let states = ["first", "good", "new", "newer", "old", "silent"].map(|name| (name, "idle"));
        let statuses = vec![
            status("first", NOW_MS, None),
            status("good", NOW_MS, Some(THIS_RELEASE)),
            NodeStatus { cluster: "other".into(), ..status("new", NOW_MS, Some(THIS_RELEASE)) },
            status("newer", NOW_MS, Some("100.0.0")),
            status("old", NOW_MS, Some("0.1.9")),
            status("silent", 0, Some(THIS_RELEASE)),
        ];
        assert_eq!(
            messages(&states, statuses),
            [
                "1 GPU node never reported: new",
                "1 GPU node went silent over ten minutes ago: silent",
                &format!(
                    "2 GPU nodes last reported a release older than {THIS_RELEASE}: first, old"
                ),
            ]
        );
    }

    #[test]
    fn nodes_that_are_off_or_gone_are_not_missed() {
        let states = [("cloud", "idle~"), ("dead", "down*"), ("good", "drained")];
        let statuses = vec![status("good", NOW_MS, Some(THIS_RELEASE)), status("gone", 0, None)];
        let expected = "1 GPU node up and reporting, and 2 down or powered off";
        assert_eq!(messages(&states, statuses), [expected]);
    }
}
