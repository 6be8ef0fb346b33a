//! The GPU jobs that wait in the queue, from squeue.

use std::collections::BTreeMap;

use gpuacct_record::Member;

use crate::job_id::JobId;
use crate::lookup::names_gpus;
use crate::squeue::{Unreadable, real_name};

/// The last five say whether it asks for GPUs.
const FIELDS: [&str; 19] = [
    "JobID",
    "ArrayJobID",
    "ArrayTaskID",
    "HetJobID",
    "HetJobOffset",
    "State",
    "Reason",
    "SubmitTime",
    "StartTime",
    "UserID",
    "UserName",
    "Account",
    "Partition",
    "Name",
    "tres-alloc",
    "tres-per-node",
    "tres-per-job",
    "tres-per-task",
    "tres-per-socket",
];

/// Without this, squeue cuts a long list of an array's tasks.
pub const WHOLE_TASK_LISTS: (&str, &str) = ("SLURM_BITSTR_LEN", "0");

/// A job as slurmctld has it, or those tasks of an array that are in the same state.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueuedJob {
    pub id: JobId,
    /// Its id, or that of its array.
    pub number: u32,
    /// How many tasks it stands for. None if their list cannot be read.
    pub tasks: Option<usize>,
    pub is_array: bool,
    pub state: String,
    /// Slurm's word for why it waits.
    pub reason: Option<String>,
    pub submit_s: i64,
    /// When Slurm expects to start it.
    pub start_s: Option<i64>,
    pub uid: u32,
    pub user: Option<String>,
    pub account: Option<String>,
    /// It can be several, with commas.
    pub partitions: String,
    pub name: String,
}

impl QueuedJob {
    pub fn is_waiting(&self) -> bool {
        self.state == "PENDING"
    }
}

/// The value of `SQUEUE_FORMAT2` for [`parse`]. No user may know the delimiter.
pub fn format(delimiter: &str) -> String {
    FIELDS.map(|field| format!("{field}:{delimiter}")).join(",")
}

/// The jobs that ask for GPUs, the one that was submitted last first.
pub fn parse(output: &str, delimiter: &str) -> Result<Vec<QueuedJob>, Unreadable> {
    let values: Vec<&str> = output.split(delimiter).collect();
    let (rows, [rest]) = values.as_chunks::<{ FIELDS.len() }>() else { return Err(Unreadable) };
    if !rest.trim().is_empty() {
        return Err(Unreadable);
    }
    let mut jobs = BTreeMap::<_, QueuedJob>::new();
    for row in rows.iter().filter(|row| names_gpus(&row[FIELDS.len() - 5..])) {
        let job = read(row).ok_or(Unreadable)?;
        jobs.entry((job.number, job.state.clone()))
            .and_modify(|known| known.tasks = known.tasks.zip(job.tasks).map(|(a, b)| a + b))
            .or_insert(job);
    }
    let mut jobs = Vec::from_iter(jobs.into_values());
    jobs.sort_by_key(|job| std::cmp::Reverse((job.submit_s, job.number)));
    Ok(jobs)
}

fn read(row: &[&str; FIELDS.len()]) -> Option<QueuedJob> {
    let &[
        id,
        array,
        tasks,
        het,
        offset,
        state,
        reason,
        submit,
        start,
        uid,
        user,
        account,
        partitions,
        name,
        ..,
    ] = row;
    let text =
        |text: &str| (!["", "(null)", "N/A", "None"].contains(&text)).then(|| text.to_owned());
    let is_array = text(tasks).is_some();
    let number = if is_array { array } else { id }.trim().parse().ok()?;
    let het = het.parse().ok().zip(offset.parse().ok());
    let uid = uid.parse().ok()?;
    Some(QueuedJob {
        id: JobId::new(number, None, het.map(|(leader_id, index)| Member { leader_id, index })),
        number,
        tasks: match is_array {
            true => JobId::tasks(&format!("{number}_[{tasks}]")).map(|tasks| tasks.len()),
            false => Some(1),
        },
        is_array,
        state: state.into(),
        reason: text(reason),
        submit_s: submit.parse().ok()?,
        start_s: start.parse().ok(),
        uid,
        user: real_name(text(user), Some(uid)),
        account: text(account),
        partitions: partitions.into(),
        name: name.into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROWS: &str = "\
        9|7|2-99%2|N/A|N/A|PENDING|JobArrayTaskLimit|100|N/A|1|al|lab|a,b|two\nlines|cpu=1|gres:gpu:1|N/A|N/A|N/A|\n\
        8|7|0|N/A|N/A|PENDING|BeginTime|100|300|1|al|lab|a|x|cpu=1|gres:gpu:1|N/A|N/A|N/A|\n\
        10|10|N/A|N/A|N/A|PENDING|None|200|N/A|1|al|(null)|a|cpu|cpu=1|N/A|N/A|N/A|N/A|\n\
        12|12|N/A|11|1|PENDING|None|200|300|1|al|(null)|a|het|gres/gpu=2|N/A|N/A|N/A|N/A|\n";

    #[test]
    fn an_array_is_one_job_and_jobs_without_gpus_are_left_out() {
        let jobs = parse(ROWS, "|").unwrap();
        let seen = Vec::from_iter(jobs.iter().map(|it| (it.id.to_string(), it.tasks, &*it.name)));
        assert_eq!(seen, [("11+1".into(), Some(1), "het"), ("7".into(), Some(99), "two\nlines")]);
        assert_eq!((&jobs[0].reason, &jobs[0].account, jobs[0].start_s), (&None, &None, Some(300)));
        assert!(parse("1|2|\n", "|").is_err());
    }

    #[test]
    fn no_damage_to_the_output_causes_a_panic() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2_000 {
            let mut bytes = ROWS.as_bytes().to_vec();
            for _ in 0..rng.u8(1..5) {
                bytes[rng.usize(..ROWS.len())] = rng.u8(..);
            }
            assert!(parse(&String::from_utf8_lossy(&bytes), "|").map_or(0, |it| it.len()) <= 4);
        }
    }
}
