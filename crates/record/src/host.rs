//! What a job used of one node, apart from its GPUs.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostUsage {
    pub cpu_ms: Option<u64>,
    /// With the page cache.
    pub peak_memory_bytes: Option<u64>,
    /// Anonymous and shared memory alone, which the kernel cannot take back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peak_without_cache_bytes: Option<u64>,
    #[serde(default, skip_serializing_if = "InputUsage::is_unknown")]
    pub input: InputUsage,
}

impl HostUsage {
    /// The memory that was enough for the job. Where the page cache is not known apart, it counts.
    pub fn needed_memory_bytes(&self) -> Option<u64> {
        self.peak_without_cache_bytes.or(self.peak_memory_bytes)
    }
}

/// Means over the time in which the job's GPUs had some work, but too little.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct InputUsage {
    /// 1,000 is one busy CPU.
    pub cpu_ms_per_s: Option<u64>,
    /// Time in which at least one of its threads waited for storage.
    pub storage_wait_ms_per_s: Option<u64>,
    /// What the kernel fetched from disks, and from the network file systems that tell it.
    pub storage_bytes_per_s: Option<u64>,
    /// What `read` returned, from any file system, the page cache or a pipe.
    pub read_bytes_per_s: Option<u64>,
}

impl InputUsage {
    pub fn values(&self) -> [Option<u64>; 4] {
        [
            self.cpu_ms_per_s,
            self.storage_wait_ms_per_s,
            self.storage_bytes_per_s,
            self.read_bytes_per_s,
        ]
    }

    fn is_unknown(&self) -> bool {
        *self == Self::default()
    }
}
