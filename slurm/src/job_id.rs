//! Job ids as users type them.

use std::fmt;
use std::str::FromStr;

use gpuacct_record::Member;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JobId {
    /// A job, or all the tasks or components that it leads.
    Plain(u32),
    ArrayTask(Member),
    HetComponent(Member),
}

impl JobId {
    pub fn new(job_id: u32, array: Option<Member>, het: Option<Member>) -> Self {
        array.map(Self::ArrayTask).or(het.map(Self::HetComponent)).unwrap_or(Self::Plain(job_id))
    }

    /// `123`, `123_4` or `123+1`, and nothing else.
    pub fn exact(text: &str) -> Option<Self> {
        let number = |text: &str| text.parse().ok().filter(|_| !text.starts_with('+'));
        let member =
            |(leader, index)| Some(Member { leader_id: number(leader)?, index: number(index)? });
        if let Some(pair) = text.split_once('_') {
            member(pair).map(Self::ArrayTask)
        } else if let Some(pair) = text.split_once('+') {
            member(pair).map(Self::HetComponent)
        } else {
            number(text).map(Self::Plain)
        }
    }

    /// The id that ends a name such as `slurm-123`, `train_123_4` or `v2.123`.
    fn ending(stem: &str) -> Option<Self> {
        let starts = stem.match_indices(['-', '_', '.']).map(|(at, _)| at + 1);
        std::iter::once(0).chain(starts).find_map(|start| Self::exact(&stem[start..]))
    }
}

impl FromStr for JobId {
    type Err = String;

    /// Reads a job id, a step (`123.batch`), which means its job, or an output file (`slurm-123.out`).
    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim().rsplit('/').next().unwrap_or_default();
        let job_of_step = name.split_once('.').map_or(name, |(job, _step)| job);
        let output_stem = || [".out", ".err", ".log"].iter().find_map(|end| name.strip_suffix(end));
        Self::exact(job_of_step).or_else(|| Self::ending(output_stem()?)).ok_or_else(|| {
            "a job id looks like 123, 123_4, 123+1, 123.batch or slurm-123.out".to_owned()
        })
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain(id) => write!(f, "{id}"),
            Self::ArrayTask(task) => write!(f, "{}_{}", task.leader_id, task.index),
            Self::HetComponent(part) => write!(f, "{}+{}", part.leader_id, part.index),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_names_its_job() {
        for (typed, meant) in [
            ("123", "123"),
            ("123_4", "123_4"),
            ("123+1", "123+1"),
            ("123.batch", "123"),
            ("123_4.0", "123_4"),
            ("slurm-123.out", "123"),
            ("logs/run.2/slurm-123_4.out", "123_4"),
            ("resnet50_123_4.err", "123_4"),
            ("v1.5-123.out", "123"),
        ] {
            assert_eq!(typed.parse::<JobId>().unwrap().to_string(), meant);
        }
    }

    #[test]
    fn other_text_is_refused() {
        for typed in ["", "train", "-1", "+1", "12x", "1_2_3", "99999999999", "notes.out", "a-1"] {
            assert!(typed.parse::<JobId>().is_err(), "{typed}");
        }
    }
}
