//! How many CPUs and how much memory Slurm hands out on a node, from slurm.conf.

use gpuacct_record::NodeSize;

use crate::conf::last_value;
use crate::{hostlist, node_lines};

fn key_of(word: &str) -> &str {
    word.split('=').next().unwrap_or(word)
}

/// `words` are those of slurm.conf. `dynamic` is the `--conf` of a node that registers by itself.
pub fn of(words: &[String], node: &str, dynamic: Option<&str>, gpus: u32) -> NodeSize {
    let own = dynamic.map_or_else(
        || node_words(words, node),
        |it| it.split_whitespace().map(Into::into).collect(),
    );
    let lower = |word: &String| word.to_ascii_lowercase();
    // Where jobs can share CPUs or memory, a full node keeps no one out.
    let is_shared = |word: &String| {
        lower(word).starts_with("oversubscribe=force")
            || lower(word).starts_with("oversubscribe=yes")
    };
    if own.is_empty() || words.iter().any(is_shared) {
        return NodeSize { gpus, ..NodeSize::default() };
    }
    let number = |key| last_value(&own, key).and_then(|value| value.parse::<u64>().ok());
    let threads = number("ThreadsPerCore").unwrap_or(1);
    let sockets = number("Sockets")
        .or_else(|| Some(number("SocketsPerBoard")? * number("Boards").unwrap_or(1)));
    let all_threads = number("CoresPerSocket").map(|cores| sockets.unwrap_or(1) * cores * threads);
    let cpus = number("CPUs").or(number("Procs")).or(all_threads);
    let cpus_per_core = if cpus < all_threads { 1 } else { threads };
    let listed = last_value(&own, "CpuSpecList")
        .and_then(|list| hostlist::expand(&format!("c[{list}]")).ok());
    let kept_cpus =
        listed.map_or(number("CoreSpecCount").unwrap_or(0) * cpus_per_core, |it| it.len() as u64);

    // Without this, a job is given the node's whole memory on paper, and others still start.
    let parameters =
        words.iter().filter(|word| key_of(word).eq_ignore_ascii_case("SelectTypeParameters"));
    let counts_memory =
        parameters.map(lower).map(|it| it.contains("memory")).reduce(|a, b| a && b) == Some(true);
    let memory_mib =
        number("RealMemory").and_then(|mib| mib.checked_sub(number("MemSpecLimit").unwrap_or(0)));
    NodeSize {
        gpus,
        cpus: cpus.and_then(|cpus| cpus.checked_sub(kept_cpus)?.try_into().ok()),
        memory_bytes: memory_mib.filter(|_| counts_memory).map(|mib| mib << 20),
    }
}

/// The words of the node's own line, after those of the `DEFAULT` lines before it.
fn node_words(words: &[String], node: &str) -> Vec<String> {
    let own = node_lines::all(words).find(|(names, _)| names.iter().any(|name| name == node));
    own.map(|(_, words)| words).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn size(conf: &str, node: &str) -> (Option<u32>, Option<u64>) {
        let words: Vec<_> = conf.split_whitespace().map(String::from).collect();
        let found = of(&words, node, None, 4);
        (found.cpus, found.memory_bytes.map(|bytes| bytes >> 20))
    }

    const CONF: &str = "SelectTypeParameters=CR_Core_Memory
        NodeName=DEFAULT Sockets=2 CoresPerSocket=8 ThreadsPerCore=2 RealMemory=9000
        NodeName=g[1-2] CoreSpecCount=1 MemSpecLimit=1000
        NodeName=g3 CPUs=16 CpuSpecList=0-1,5
        PartitionName=all Nodes=ALL";

    #[test]
    fn defaults_threads_and_what_the_system_keeps_are_counted_as_slurm_does() {
        assert_eq!(
            [size(CONF, "g2"), size(CONF, "g3")],
            [(Some(30), Some(8000)), (Some(13), Some(9000))]
        );
        assert_eq!(size(CONF, "g4"), (None, None));
    }

    #[test]
    fn what_keeps_no_job_out_is_not_counted() {
        assert_eq!(size(&CONF.replace("_Memory", ""), "g1"), (Some(30), None));
        assert_eq!(size(&format!("{CONF} OverSubscribe=FORCE:2"), "g1"), (None, None));
    }
}
