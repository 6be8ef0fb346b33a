//! What `reclaim` needs to know about running jobs, from squeue.

use gpuacct_record::Member;

use crate::job_id::JobId;
use crate::squeue::Unreadable;
use crate::tres;

const FIELDS: [&str; 12] = [
    "JobID",
    "ArrayJobID",
    "ArrayTaskID",
    "HetJobID",
    "State",
    "StartTime",
    "RestartCnt",
    "TimeUsed",
    "TimeLimit",
    "Partition",
    "QOS",
    "Comment",
];

/// A job as slurmctld has it now.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LiveJob {
    pub job_id: u32,
    pub array: Option<Member>,
    pub is_heterogeneous: bool,
    pub is_running: bool,
    pub start_s: i64,
    pub restart_count: Option<u32>,
    /// Its run time, without suspension.
    pub used_s: u64,
    pub time_limit_s: Option<u64>,
    pub partition: String,
    pub qos: String,
    pub comment: String,
}

impl LiveJob {
    /// The id that names this job alone. To scancel, the plain id of an array's last task is the whole array.
    pub fn id(&self) -> JobId {
        JobId::new(self.job_id, self.array, None)
    }
}

/// The value of `SQUEUE_FORMAT2` for [`parse`]. No user may know the delimiter.
pub fn format(delimiter: &str) -> String {
    FIELDS.map(|field| format!("{field}:{delimiter}")).join(",")
}

pub fn parse(output: &str, delimiter: &str) -> Result<Vec<LiveJob>, Unreadable> {
    let values: Vec<&str> = output.split(delimiter).collect();
    let (rows, [rest]) = values.as_chunks::<{ FIELDS.len() }>() else { return Err(Unreadable) };
    let job = |&[
        id,
        leader,
        task,
        het,
        state,
        start,
        restarts,
        used,
        limit,
        partition,
        qos,
        comment,
    ]: &[&str; 12]| {
        Some(LiveJob {
            job_id: id.trim().parse().ok()?,
            array: leader
                .parse()
                .ok()
                .zip(task.parse().ok())
                .map(|(leader_id, index)| Member { leader_id, index }),
            is_heterogeneous: het.parse::<u32>().is_ok_and(|id| id != 0),
            is_running: state == "RUNNING",
            start_s: start.parse().ok()?,
            restart_count: restarts.parse().ok(),
            used_s: tres::duration_s(used)?,
            time_limit_s: tres::duration_s(limit),
            partition: partition.into(),
            qos: qos.into(),
            comment: comment.into(),
        })
    };
    // A row that cannot be read is left out, which spares its job.
    rest.trim().is_empty().then(|| rows.iter().filter_map(job).collect()).ok_or(Unreadable)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_task_of_an_array_is_named_as_a_task_and_a_comment_forges_nothing() {
        let output = "7#7#3#N/A#RUNNING#100#0#1:02#UNLIMITED#main#low#a|b\n8|8#\n";
        let [job] = &parse(output, "#").unwrap()[..] else { panic!("not one job") };
        assert_eq!((job.id().to_string(), job.used_s, job.time_limit_s), ("7_3".into(), 62, None));
        assert!(parse("7#7#", "#").is_err() && parse("", "#").unwrap().is_empty());
    }
}
