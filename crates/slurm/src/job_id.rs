//! Job ids as users type them.

use std::fmt;
use std::str::FromStr;

use gpuacct_record::{JobFacts, Member};
use serde::{Deserialize, Serialize};

use crate::hostlist;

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

    /// Whether it is the id of this job, or of the array or heterogeneous job that it is part of.
    pub fn names(self, job: &JobFacts) -> bool {
        match self {
            Self::Plain(id) => {
                job.job_id == id || job.array.or(job.het).is_some_and(|it| it.leader_id == id)
            }
            Self::ArrayTask(task) => job.array == Some(task),
            Self::HetComponent(component) => job.het == Some(component),
        }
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

    /// Reads some tasks of an array as squeue prints them: `6_[1-3,7]`, `6_[0-8:2]` or `6_[1-9%2]`.
    pub fn tasks(text: &str) -> Option<Vec<Self>> {
        let (leader, ranges) = text.strip_suffix(']')?.split_once("_[")?;
        let mut tasks = Vec::new();
        for range in ranges.split('%').next()?.split(',') {
            let (range, step) = range.split_once(':').unwrap_or((range, "1"));
            let step = step.parse().ok().filter(|&step| step > 0)?;
            for index in hostlist::numbers(range).ok()?.iter().step_by(step) {
                tasks.push(Self::exact(&format!("{leader}_{index}"))?);
            }
            if tasks.len() > hostlist::MAX_NAMES {
                return None;
            }
        }
        Some(tasks)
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
    fn ranges_of_tasks_are_read_as_squeue_prints_them() {
        let tasks = |text| Some(Vec::from_iter(JobId::tasks(text)?.iter().map(JobId::to_string)));
        assert_eq!(tasks("6_[1-2,7]").unwrap(), ["6_1", "6_2", "6_7"]);
        assert_eq!(tasks("6_[0-4:2%2]").unwrap(), ["6_0", "6_2", "6_4"]);
        for text in ["6_[]", "6_[3-1]", "6_[1-3", "x_[1]", "6_[1-3:0]", "6_[0-4000000000]"] {
            assert_eq!(tasks(text), None, "{text}");
        }
    }

    #[test]
    fn other_text_is_refused() {
        for typed in ["", "train", "-1", "+1", "12x", "1_2_3", "99999999999", "notes.out", "a-1"] {
            assert!(typed.parse::<JobId>().is_err(), "{typed}");
        }
    }
}
