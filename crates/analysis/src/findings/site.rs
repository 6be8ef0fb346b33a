//! What advice must know of a cluster, so that Slurm will accept it.

use gpuacct_record::JobFacts;

/// The default knows nothing, as on a node.
#[derive(Clone, Debug, Default)]
pub struct Site {
    pub offers: Vec<Offer>,
    pub precedents: Vec<Precedent>,
}

/// A kind of GPU that the site hands out.
#[derive(Clone, Debug, PartialEq)]
pub struct Offer {
    pub gpu_type: String,
    pub memory_bytes: u64,
    /// Of its card, for a MIG instance.
    pub fraction: Option<f64>,
}

/// What Slurm has lately allowed jobs of one kind. Its own limits are not stored.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Precedent {
    pub partition: Option<String>,
    pub qos: Option<String>,
    pub gpu_type: Option<String>,
    pub longest_time_limit_s: Option<u64>,
    pub accounts: u64,
}

impl Site {
    /// A partition that has this type: the job's own, or else the one that most accounts use.
    pub(super) fn partition_with(&self, gpu_type: &str, job: &JobFacts) -> Option<&str> {
        let with_type =
            self.precedents.iter().filter(|it| it.gpu_type.as_deref() == Some(gpu_type));
        let rank = |it: &&Precedent| (it.partition == job.partition, it.accounts);
        with_type.filter(|it| it.partition.is_some()).max_by_key(rank)?.partition.as_deref()
    }

    /// The longest time limit that is known to be allowed in the job's partition and QOS.
    pub(super) fn longest_time_limit_s(&self, job: &JobFacts) -> Option<u64> {
        let alike = |it: &&Precedent| it.partition == job.partition && it.qos == job.qos;
        self.precedents.iter().filter(alike).filter_map(|it| it.longest_time_limit_s).max()
    }
}
