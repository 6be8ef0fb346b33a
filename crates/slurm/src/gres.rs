//! The node's GRES list, from `slurmd -G`. A GPU's number is its position in that list: not the
//! `Index=` that is printed, not the device's minor, and not NVML's index.

use gpuacct_record::NodeSize;
use gpuacct_record::SharesPerCard;
use serde::{Deserialize, Serialize};

use crate::hostlist;

/// The device files of one GPU.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Files {
    pub minor: Option<u32>,
    /// The numbers of a MIG instance's `nvidia-cap` files.
    pub caps: Vec<u32>,
}

/// One GPU, or the shares of one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GresRow {
    pub gpu_type: Option<String>,
    pub count: u32,
    pub files: Files,
    /// The device files as Slurm prints them, with commas between.
    pub path: String,
}

/// The node's GRES list.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Table {
    pub gpus: Vec<GresRow>,
    pub shards: Vec<GresRow>,
    pub mps: Vec<GresRow>,
    /// This comes from slurm.conf, and is kept here because it holds for as long as the list does.
    pub node_size: Option<NodeSize>,
}

/// The number that ends a file's name, as 3 for `/dev/nvidia3` after `nvidia`.
pub fn number_after(path: &str, prefix: &str) -> Option<u32> {
    path.rsplit('/').next()?.strip_prefix(prefix)?.parse().ok()
}

/// A kind of GRES that stands for a GPU, or for part of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Resource {
    Gpu,
    Shard,
    Mps,
}

impl Resource {
    pub const SHARES: [(Self, &str); 2] = [(Self::Shard, "shard"), (Self::Mps, "mps")];

    pub fn named(name: &str) -> Option<Self> {
        let mut all = [(Self::Gpu, "gpu")].into_iter().chain(Self::SHARES);
        all.find(|(_, known)| *known == name).map(|(resource, _)| resource)
    }

    pub fn rows(self, table: &Table) -> &[GresRow] {
        match self {
            Self::Gpu => &table.gpus,
            Self::Shard => &table.shards,
            Self::Mps => &table.mps,
        }
    }
}

/// `count` of a resource, on the device at position `number` of that resource's rows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub resource: Resource,
    pub number: u32,
    pub count: u32,
    /// How many the device has, where slurmctld says so. It can differ from gres.conf.
    pub of: Option<u32>,
    /// Where Slurm itself knows the device by UUID.
    pub uuid: Option<String>,
}

impl Claim {
    pub fn whole(number: u32) -> Self {
        Self { resource: Resource::Gpu, number, count: 1, of: None, uuid: None }
    }

    /// From the prolog's `SLURM_JOB_GPUS` and `CUDA_VISIBLE_DEVICES`, which list the same GPUs.
    pub fn from_prolog(job_gpus: &str, visible: &str) -> Vec<Self> {
        let is_uuid = |text: &&str| text.starts_with("GPU-") || text.starts_with("MIG-");
        let (items, visible): (Vec<_>, Vec<_>) =
            (job_gpus.split(',').collect(), visible.split(',').collect());
        let claim = |(position, item): (usize, &&str)| {
            let beside = visible.get(position).filter(|_| visible.len() == items.len());
            let uuid = [Some(item), beside].into_iter().flatten().copied().find(is_uuid);
            let number = item.parse().ok().or(uuid.map(|_| position as u32))?;
            Some(Self { uuid: uuid.map(Into::into), ..Self::whole(number) })
        };
        items.iter().enumerate().filter_map(claim).collect()
    }
}

impl Table {
    pub fn parse(output: &str, minor_of: impl Fn(&str) -> Option<u32>) -> Self {
        let mut table = Self::default();
        for line in output.lines().filter_map(|line| line.find("Gres Name=").map(|at| &line[at..]))
        {
            let field = |key| line.split_whitespace().find_map(|word| word.strip_prefix(key));
            let rows = match field("Name=") {
                Some("gpu") => &mut table.gpus,
                Some("shard") => &mut table.shards,
                Some("mps") => &mut table.mps,
                _ => continue,
            };
            let Some(paths) = field("File=").and_then(|list| hostlist::expand(list).ok()) else {
                continue;
            };
            let gpu_type = field("Type=").filter(|&name| name != "(null)").map(str::to_owned);
            let count: u32 = field("Count=").and_then(|count| count.parse().ok()).unwrap_or(0);
            // Several files are several GPUs, or the parts of one.
            let is_one_gpu = count == 1 || paths.iter().any(|path| path.contains("nvidia-cap"));
            let groups: Vec<_> =
                paths.chunks(if is_one_gpu { paths.len().max(1) } else { 1 }).collect();
            rows.extend(groups.iter().map(|paths| GresRow {
                gpu_type: gpu_type.clone(),
                count: count / groups.len() as u32,
                path: paths.join(","),
                files: Files {
                    minor: paths.iter().find_map(|path| minor_of(path)),
                    caps:
                        paths.iter().filter_map(|path| number_after(path, "nvidia-cap")).collect(),
                },
            }));
        }
        table
    }

    /// The device file that is each GPU's alone, in order. For a MIG instance that is the last of
    /// its files, which belongs to its compute instance.
    pub fn own_files(&self) -> Vec<String> {
        self.gpus.iter().filter_map(|row| row.path.rsplit(',').next()).map(Into::into).collect()
    }

    /// Into how many shares the GPU with this number is divided.
    pub fn shares_of(&self, number: u32) -> SharesPerCard {
        let files = self.gpus.get(number as usize).map(|gpu| &gpu.files);
        let count = |rows: &[GresRow]| {
            rows.iter().find(|row| Some(&row.files) == files && row.count > 0).map(|row| row.count)
        };
        SharesPerCard { shards: count(&self.shards), mps: count(&self.mps) }
    }

    pub fn has_shares(&self) -> bool {
        self.shards.iter().chain(&self.mps).any(|row| row.count > 0)
    }

    /// Whether the node has more than one type of GPU. The prolog then names only one of a job's types.
    pub fn has_several_types(&self) -> bool {
        self.gpus.windows(2).any(|pair| pair[0].gpu_type != pair[1].gpu_type)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(output: &str) -> Table {
        Table::parse(output, |path| number_after(path, "nvidia"))
    }

    #[test]
    fn rows_count_in_order_whatever_index_they_print() {
        let table = parse(
            "slurmd: Gres Name=mps Type=b Count=0 Index=3 ID=7 File=/dev/nvidia3 (null)\n\
             slurmd: Gres Name=gpu Type=b Count=1 Index=3 ID=7 File=/dev/nvidia3 (null)\n\
             slurmd: Gres Name=nic Type=(null) Count=1 Index=0 ID=9 File=/dev/uverbs0\n\
             [2026-01-01T00:00:00] Gres Name=gpu Type=(null) Count=2 ID=7 File=/dev/nvidia[0-1]",
        );
        let minors: Vec<_> = table.gpus.iter().map(|row| row.files.minor).collect();
        assert_eq!(minors, [Some(3), Some(0), Some(1)]);
        assert!(table.has_several_types() && !table.has_shares());
    }

    #[test]
    fn a_mig_instance_is_one_row_of_three_files() {
        let table = parse(
            "Gres Name=gpu Type=h100_1g.10gb Count=1 Index=13 ID=7 \
             File=/dev/nvidia1,/dev/nvidia-caps/nvidia-cap147,/dev/nvidia-caps/nvidia-cap148",
        );
        assert_eq!(table.gpus.len(), 1);
        assert_eq!(table.gpus[0].files, Files { minor: Some(1), caps: vec![147, 148] });
    }
}
