//! The `NodeName` lines of slurm.conf.

use std::collections::BTreeSet;

use crate::conf::{Conf, last_value};
use crate::{hostlist, sinfo};

/// The keys that begin a line of their own kind.
const LINE_STARTS: [&str; 5] =
    ["NodeName", "PartitionName", "NodeSet", "DownNodes", "FrontendName"];

/// Each line's nodes, and its words after those of the `DEFAULT` lines before it.
pub(crate) fn all(words: &[String]) -> impl Iterator<Item = (Vec<String>, Vec<String>)> {
    let begins_line = |word: &String| {
        LINE_STARTS.iter().any(|key| last_value(std::slice::from_ref(word), key).is_some())
    };
    let mut defaults = Vec::new();
    words.chunk_by(move |_, next| !begins_line(next)).filter_map(move |line| {
        let names = last_value(&line[..1], "NodeName")?;
        if names.eq_ignore_ascii_case("DEFAULT") {
            defaults.extend_from_slice(line);
            return None;
        }
        Some((hostlist::expand(names).ok()?, [&defaults, line].concat()))
    })
}

/// The nodes that have GPUs, without those that are only planned.
pub fn gpu_nodes(conf: &Conf) -> BTreeSet<String> {
    with_gpus(conf, |state| !state.eq_ignore_ascii_case("FUTURE"))
}

/// Those of them that exist only while they are powered up.
pub fn cloud_gpu_nodes(conf: &Conf) -> BTreeSet<String> {
    with_gpus(conf, |state| state.eq_ignore_ascii_case("CLOUD"))
}

fn with_gpus(conf: &Conf, is_wanted_state: fn(&str) -> bool) -> BTreeSet<String> {
    let counts = |words: &[String]| {
        last_value(words, "Gres").is_some_and(sinfo::has_gpus)
            && is_wanted_state(last_value(words, "State").unwrap_or_default())
    };
    all(&conf.words).filter(|(_, words)| counts(words)).flat_map(|(names, _)| names).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn gpus_come_from_a_nodes_line_or_from_the_default() {
        let words = "NodeName=c1 NodeName=DEFAULT Gres=gpu:a100:4 NodeName=g[1-2] DownNodes=g2 \
                     State=FUTURE NodeName=x Gres=nvme:1 NodeName=later State=Future";
        let conf = words.split_whitespace().map(String::from).collect();
        assert_eq!(Vec::from_iter(super::gpu_nodes(&conf)), ["g1", "g2"]);
    }
}
