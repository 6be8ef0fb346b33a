//! What squeue and sacct say about a job that a user asks for: its owner, state and GPUs.

use gpuacct_record::Member;

use crate::job_id::JobId;
use crate::{state, tres};

/// The value of squeue's `--Format` for [`from_squeue`].
pub const SQUEUE_FORMAT: &str = "HetJobID:|,HetJobOffset:|,State:|,UserID:|,StartTime:|,NodeList:|,\
    tres-alloc:|,tres-per-node:|,tres-per-job:|,tres-per-task:|,tres-per-socket:|,Account:";
/// The value of sacct's `--format` for [`from_sacct`].
pub const SACCT_FORMAT: &str = "JobID,State,UID,Start,NodeList,AllocTRES,ReqTRES,Account";

/// The resources that are a GPU, or a share of one.
const GPU_RESOURCES: [&str; 3] = ["gpu", "shard", "mps"];

/// A job, a task or a component, as Slurm has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SlurmJob {
    pub het: Option<Member>,
    pub state: String,
    pub uid: u32,
    pub account: String,
    /// None unless it has been given nodes.
    pub start_s: Option<i64>,
    /// Whether it has or asks for GPUs. None if Slurm does not show that.
    pub has_gpus: Option<bool>,
}

impl SlurmJob {
    /// Whether it will not run, or run again.
    pub fn is_over(&self) -> bool {
        let is_final = |name: String| {
            !["RUNNING", "SUSPENDED", "REQUEUED", "RESIZING"].contains(&name.as_str())
        };
        state::named(&self.state).is_ok_and(is_final)
    }

    /// Whether `id` names it. Asked for one component, Slurm may print them all.
    pub fn is_named_by(&self, id: JobId) -> bool {
        !matches!(id, JobId::HetComponent(component) if self.het != Some(component))
    }
}

pub(crate) fn names_gpus(lists: &[&str]) -> bool {
    let mut resources = lists.iter().flat_map(|list| list.split(',')).filter_map(tres::gres);
    resources.any(|gres| gres.count > 0 && GPU_RESOURCES.contains(&gres.name))
}

fn start_s(start: &str, nodes: &str) -> Option<i64> {
    start.parse().ok().filter(|_| !["", "(null)", "None assigned"].contains(&nodes))
}

/// Reads squeue's rows, with times as Unix seconds. A row that cannot be read is left out.
pub fn from_squeue(output: &str) -> Vec<SlurmJob> {
    let job = |line: &str| {
        let values = Vec::from_iter(line.splitn(12, '|').map(str::trim));
        let [leader, offset, state, uid, start, nodes, ref lists @ .., account] = values[..] else {
            return None;
        };
        let het = leader.parse().ok().zip(offset.parse().ok());
        Some(SlurmJob {
            het: het.map(|(leader_id, index)| Member { leader_id, index }),
            state: state.into(),
            uid: uid.parse().ok()?,
            account: account.into(),
            start_s: start_s(start, nodes),
            has_gpus: Some(names_gpus(lists)),
        })
    };
    output.lines().filter_map(job).collect()
}

/// The same for `sacct --parsable2`. It shows GPUs only if the site tracks them as a TRES, so a row
/// without any proves nothing unless `tracks_gpus`.
pub fn from_sacct(output: &str, tracks_gpus: bool) -> Vec<SlurmJob> {
    let job = |line: &str| {
        let values = Vec::from_iter(line.splitn(8, '|'));
        let [id, state, uid, start, nodes, allocated, requested, account] = values[..] else {
            return None;
        };
        let has_gpus = names_gpus(&[allocated, requested]);
        Some(SlurmJob {
            het: match JobId::exact(id) {
                Some(JobId::HetComponent(component)) => Some(component),
                _ => None,
            },
            state: state.split(' ').next()?.into(),
            uid: uid.parse().ok()?,
            account: account.into(),
            start_s: start_s(start, nodes),
            has_gpus: (has_gpus || tracks_gpus).then_some(has_gpus),
        })
    };
    output.lines().filter_map(job).collect()
}

/// Whether the output of `scontrol show config` lists GPUs among the tracked TRES.
pub fn tracks_gpus(config: &str) -> bool {
    let list = config.lines().find_map(|line| line.strip_prefix("AccountingStorageTRES"));
    list.is_some_and(|list| list.split([',', '=']).any(|name| name.trim() == "gres/gpu"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn squeue_shows_gpus_in_any_of_its_lists() {
        let output = "N/A|N/A|PENDING|7|N/A||cpu=1|N/A|N/A|gres:gpu:1|N/A|lab\n\
                      N/A|N/A|COMPLETING|7|100|n1|cpu=1,gres/shard=2|N/A|N/A|N/A|N/A|lab\n\
                      4|1|FAILED|7|100|n1|cpu=1,gres/gpumem=1|N/A|N/A|N/A|N/A|a|b\n";
        let jobs = from_squeue(output);
        let seen = Vec::from_iter(jobs.iter().map(|it| (it.has_gpus, it.start_s, it.is_over())));
        let expected = [
            (Some(true), None, false),
            (Some(true), Some(100), false),
            (Some(false), Some(100), true),
        ];
        assert_eq!(seen, expected);
        let is_named = |id: &str| jobs[2].is_named_by(id.parse().unwrap());
        assert_eq!(["4", "4+1", "4+0"].map(is_named), [true, true, false]);
    }

    #[test]
    fn sacct_proves_that_there_were_no_gpus_only_where_it_tracks_them() {
        let output = "5|CANCELLED by 0|7|100|None assigned||cpu=1|lab\n";
        let job = from_sacct(output, false).remove(0);
        assert_eq!((job.has_gpus, job.start_s, job.is_over()), (None, None, true));
        assert_eq!(from_sacct(output, true)[0].has_gpus, Some(false));
        assert!(tracks_gpus("A = b\nAccountingStorageTRES   = cpu,gres/gpu,mem\n"));
        assert!(!tracks_gpus("AccountingStorageTRES   = cpu,gres/gpumem\n"));
    }
}
