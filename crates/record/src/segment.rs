//! What one node measured of one job during one day.

use serde::{Deserialize, Serialize};

use crate::{Device, ExitCode, Fraction, HostUsage, JobFacts, Metrics, Progress, Steps, Timeline};

const NVLINK_XIDS: std::ops::RangeInclusive<u32> = 144..=150;
const RECOVERY_ACTION_XID: u32 = 154;

/// One run of a job on one node, keyed by cluster, job id, node and `seen_ms`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stay {
    pub cluster: String,
    pub job_id: u32,
    pub node: String,
    /// When the node first heard of the job, by its own clock.
    pub seen_ms: i64,
    pub restart_count: Option<u32>,
    pub slurm_start_s: Option<i64>,
    pub uid: Option<u32>,
    pub user: Option<String>,
    pub account: Option<String>,
    pub partition: Option<String>,
    pub node_list: Option<String>,
}

/// A stay is cut into segments at the site's midnight. The open one is sent again as it grows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Segment {
    pub stay: Stay,
    pub index: u32,
    /// Rises with every record of the stay; the highest copy of a segment counts.
    pub revision: u32,
    pub start_ms: i64,
    pub end_ms: i64,
    pub suspended_ms: u64,
    pub status: Status,
    pub exit_code: Option<ExitCode>,
    /// Since the stay began.
    pub host: HostUsage,
    /// Why something could not be measured.
    pub problem: Option<String>,
    pub gpus: Vec<GpuSegment>,
    /// Since the stay began.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub progress: Vec<Progress>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_size: Option<NodeSize>,
    /// Since the stay began.
    #[serde(default, skip_serializing_if = "Steps::is_empty")]
    pub steps: Steps,
}

/// All that one node knows of a run that is just ending. The sampler hands it to `gpuacct job-summary`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OwnPart {
    /// The whole stay.
    pub whole: Segment,
    /// The latest that Slurm has said.
    pub facts: Option<JobFacts>,
}

/// All that Slurm can hand out on a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeSize {
    pub gpus: u32,
    /// None if that is unknown, or if running out of them keeps no job from starting.
    pub cpus: Option<u32>,
    /// The same holds for this.
    pub memory_bytes: Option<u64>,
}

/// A GPU in the last few seconds before a record of a running job was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gauges {
    pub busy_percent: Option<u8>,
    pub memory_bytes: Option<u64>,
    pub power_mw: Option<u32>,
    pub temperature_c: Option<u8>,
    /// For how long, without a break, it has had no work at all and its card has drawn idle power.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quiet_ms: Option<u64>,
}

/// The state of the stay at the segment's end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Running,
    Suspended,
    /// Slurm told the node that the job had ended.
    Ended,
    /// The end was never seen, as after a reboot. The stay stops at its last sign of life.
    Lost,
}

impl Status {
    pub fn is_over(self) -> bool {
        matches!(self, Self::Ended | Self::Lost)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuSegment {
    /// Slurm's number for the GPU on this node.
    pub number: u32,
    pub gpu_type: Option<String>,
    /// One, unless the job holds shards or an MPS share.
    pub share: Fraction,
    /// None if the number could not be resolved to a card.
    pub device: Option<Device>,
    /// Of this segment alone, as are `xids`. The fields below them cover the stay so far.
    pub metrics: Metrics,
    pub xids: Vec<Xid>,
    pub energy_method: Option<EnergyMethod>,
    pub idle: Option<IdleStretches>,
    /// The card fell off the bus.
    pub lost: bool,
    pub timeline: Option<Timeline>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gauges: Option<Gauges>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub busy_sources: Option<BusySources>,
}

/// Where a whole card's utilisation came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BusySources {
    /// Time that is known from one reading a second, where the driver's own history had gaps.
    pub spot_ms: u64,
    /// Time with the video encoder or decoder running.
    pub video_ms: Option<u64>,
}

impl GpuSegment {
    /// Whether it is part of a card: shards, an MPS share or a MIG instance.
    pub fn is_shared(&self) -> bool {
        self.share != Fraction::ONE
            || self.device.as_ref().is_some_and(|device| device.card_uuid.is_some())
    }

    /// Whether the peak memory is a sum over processes, so that managed memory is missing from it.
    pub fn is_memory_a_lower_bound(&self) -> bool {
        self.share != Fraction::ONE
            || self.device.as_ref().is_some_and(|device| device.counts_memory_by_process)
    }

    /// Lost, an uncorrectable ECC error, or a hardware Xid.
    pub fn has_fault(&self) -> bool {
        self.lost
            || self.metrics.ecc_uncorrected_errors > Some(0)
            || self.hardware_xids().next().is_some()
    }

    /// The Xids that show a fault of the card.
    ///
    /// NVLink's have a harmless form and a fatal one, and the event does not say which it was. They
    /// count if the driver also announced that the card needs a reset.
    pub fn hardware_xids(&self) -> impl Iterator<Item = &Xid> {
        let needs_recovery = self.xids.iter().any(|xid| xid.code == RECOVERY_ACTION_XID);
        self.xids.iter().filter(move |xid| {
            xid.class() == XidClass::Hardware || needs_recovery && NVLINK_XIDS.contains(&xid.code)
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EnergyMethod {
    Counter,
    /// Sampled power, integrated.
    Power,
    /// The counter, with integrated power where it failed.
    Mixed,
}

impl EnergyMethod {
    pub fn and(self, other: Self) -> Self {
        if self == other { self } else { Self::Mixed }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Counter => "counter",
            Self::Power => "power",
            Self::Mixed => "mixed",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct IdleStretches {
    pub leading_ms: u64,
    pub trailing_ms: u64,
    pub longest_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Xid {
    pub at_ms: i64,
    pub code: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum XidClass {
    Application,
    Hardware,
    Unclassified,
    /// The driver reports something that it has dealt with, and that needs no action by itself.
    Notice,
}

impl Xid {
    /// Whether it is of the card's firmware, or another for which NVIDIA's remedy is only a reset.
    pub fn is_of_firmware(self) -> bool {
        matches!(self.code, 61 | 62 | 110 | 119 | 120 | 143 | 156 | 158)
    }

    pub fn is_of_nvlink(self) -> bool {
        NVLINK_XIDS.contains(&self.code)
    }

    /// Whether the driver announces with it that the card needs a reset.
    pub fn calls_for_recovery(self) -> bool {
        self.code == RECOVERY_ACTION_XID
    }

    pub fn class(self) -> XidClass {
        match self.code {
            13 | 31 | 43 | 45 | 68 | 109 => XidClass::Application,
            // Memory.
            48 | 64 | 94 | 95 | 140 | 171 | 172 => XidClass::Hardware,
            // The bus and links.
            74 | 79 | 136 | 155 => XidClass::Hardware,
            _ if self.is_of_firmware() => XidClass::Hardware,
            // A remapped row, many corrected errors, and a corrected error of the link to the CPU.
            63 | 92 | 121 | RECOVERY_ACTION_XID => XidClass::Notice,
            code if NVLINK_XIDS.contains(&code) => XidClass::Notice,
            _ => XidClass::Unclassified,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn has_fault(codes: &[u32]) -> bool {
        let xids = codes.iter().map(|&code| Xid { at_ms: 0, code }).collect();
        GpuSegment { xids, ..GpuSegment::unmeasured(0, None, Fraction::ONE) }.has_fault()
    }

    #[test]
    fn only_xids_that_call_for_a_reset_are_faults() {
        for code in [13, 63, 92, 121, 144, 150, 154] {
            assert!(!has_fault(&[code]), "{code}");
        }
        for code in [48, 79, 110, 136, 143, 155, 156, 158] {
            assert!(has_fault(&[code]), "{code}");
        }
        assert!(has_fault(&[149, 154]) && !has_fault(&[63, 154]));
    }
}
