//! Checks that the nodes go by the `[power]` of the collector's host. Each reads only its own config,
//! so a table that is only here would cap nothing.

use gpuacct_config::Power;
use gpuacct_record::doctor::Diagnosis;
use gpuacct_units::text;

use super::nodes::Node;

/// For a host that is no node, and cannot see what the nodes have.
pub fn warn_if_unchecked(diagnosis: &mut Diagnosis, power: &Power) {
    if power.is_on() && diagnosis.checks.iter().all(|check| check.topic != "power") {
        diagnosis.warn(
            "power",
            "[power] holds only on the nodes that have it in their own config, and those were not checked",
            "run `gpuacct doctor` as root on the collector's host, or on each GPU node",
        );
    }
}

/// Goes by the last heartbeat of each node, even of one that is down, since it will come back.
pub fn check(diagnosis: &mut Diagnosis, power: &Power, nodes: &[Node]) {
    let own = power.checksum();
    let checksum = |node: &Node| Some(node.status.as_ref()?.heartbeat.as_ref()?.power_checksum);
    let those = |is_so: &dyn Fn(Option<Option<u32>>) -> bool| {
        let names =
            Vec::from_iter(nodes.iter().filter(|it| is_so(checksum(it))).map(|it| it.name.clone()));
        let count = text::count(names.len(), "GPU node");
        (!names.is_empty()).then(|| format!("{count}: {}", text::some_of(&names)))
    };
    let fix = "put the same [power] in the config here and on every GPU node, and run this again after a minute";
    if own.is_none() {
        if let Some(nodes) = those(&|it| it.flatten().is_some()) {
            let message = format!("this host has no [power], but limits can be set on {nodes}");
            diagnosis.warn("power", message, fix);
        }
        return;
    }
    if let Some(nodes) = those(&|it| it == Some(None)) {
        let message =
            format!("no power limit is in force, for want of a correct [power], on {nodes}");
        diagnosis.fail("power", message, fix);
    }
    if let Some(nodes) = those(&|it| it.flatten().is_some_and(|theirs| Some(theirs) != own)) {
        diagnosis.fail(
            "power",
            format!("another [power] than this host's is in force on {nodes}"),
            fix,
        );
    }
    if let Some(nodes) = those(&|it| it.is_none()) {
        let message = format!("it is not known whether [power] is in force on {nodes}");
        diagnosis.warn("power", message, "run `gpuacct doctor` on the node");
    }
    if let Some(nodes) = those(&|it| it == Some(own)) {
        diagnosis.ok("power", format!("this host's [power] is in force on {nodes}"));
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use gpuacct_config::Config;
    use gpuacct_protocol::query::NodeStatus;
    use gpuacct_record::Heartbeat;
    use gpuacct_record::doctor::Grade;
    use gpuacct_slurm::sinfo;

    use super::*;

    #[test]
    fn a_table_that_only_the_collector_has_is_a_problem() {
        let power = Config::parse("power.users_may_set = true", Path::new("/a")).unwrap().power;
        let status = NodeStatus { heartbeat: Some(Heartbeat::default()), ..NodeStatus::default() };
        let node =
            Node { name: "n1".into(), in_slurm: sinfo::Node::default(), status: Some(status) };
        let grades = |power: &Power| {
            let mut diagnosis = Diagnosis::default();
            check(&mut diagnosis, power, std::slice::from_ref(&node));
            Vec::from_iter(diagnosis.checks.iter().map(|check| check.grade))
        };
        assert_eq!((grades(&power), grades(&Power::default())), (vec![Grade::Problem], vec![]));
    }
}
