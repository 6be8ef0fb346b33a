//! GPU jobs that cannot have happened. One of them would swamp a bill, and since sums are kept for
//! each node and day, it would also take minutes to store.

use gpuacct_record::JobFacts;

use crate::hostlist;

const DAY_S: i64 = 86_400;
/// The start of 2010, the year in which Slurm began to allocate GPUs.
const FIRST_START_S: i64 = 1_262_304_000;
const MAX_DAYS: i64 = 3_653;
const MAX_NODE_DAYS: i64 = 250_000;

/// Why a run is past belief, if it is.
pub fn fault(facts: &JobFacts) -> Option<String> {
    if facts.gpus.is_empty() {
        return None;
    }
    if facts.start_s < FIRST_START_S {
        return Some("it starts before 2010, when Slurm had no GPUs; correct its Start".into());
    }
    let days = (facts.last_s() - facts.start_s) / DAY_S;
    let advice = match facts.end_s {
        Some(_) => "correct its Start or End",
        None => "if it is a runaway job, end it with `sacctmgr show runawayjobs`",
    };
    if days > MAX_DAYS {
        return Some(format!(
            "it lasts {days} days, which is over the limit of 10 years; {advice}"
        ));
    }
    if days * hostlist::MAX_NAMES as i64 <= MAX_NODE_DAYS {
        return None;
    }
    let nodes = hostlist::expand(facts.node_list.as_deref()?).ok()?.len() as i64;
    (nodes * days > MAX_NODE_DAYS).then(|| {
        format!(
            "it holds {nodes} nodes for {days} days, which is over the limit of {MAX_NODE_DAYS} node-days; {advice}"
        )
    })
}
