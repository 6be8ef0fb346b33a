//! Slurm's nodes that have GPUs, as sinfo prints them.

use std::collections::BTreeMap;

/// The arguments of sinfo for [`gpu_nodes`].
pub const ARGUMENTS: [&str; 4] = ["--all", "--noheader", "--Node", "--format=%N|%T|%G"];

/// The state of each node with a GRES called `gpu`. sinfo lists a node once for each partition.
pub fn gpu_nodes(output: &str) -> BTreeMap<String, String> {
    let node = |line: &str| {
        let [name, state, gres] = line.splitn(3, '|').collect::<Vec<_>>()[..] else { return None };
        let has_gpus = gres.split(',').any(|item| item == "gpu" || item.starts_with("gpu:"));
        has_gpus.then(|| (name.into(), state.into()))
    };
    output.lines().filter_map(node).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_nodes_with_gpus_are_listed_and_each_once() {
        let output = "c1|idle|(null)\ng1|drained|shard:8,gpu:a100:4(S:0,1)\ng1|drained|gpu:4\nx|idle|gpumem:4\n";
        assert_eq!(Vec::from_iter(super::gpu_nodes(output)), [("g1".into(), "drained".into())]);
    }
}
