//! What `reclaim` needs to know about running jobs, from squeue.

use gpuacct_record::Member;

use crate::job_id::JobId;
use crate::squeue::Unreadable;
use crate::{job_log, tres};

const FIELDS: [&str; 18] = [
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
    "UserID",
    "UserName",
    "Account",
    "BatchFlag",
    "STDOUT",
    "STDERR",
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
    pub uid: u32,
    pub user: String,
    pub account: Option<String>,
    pub is_batch: bool,
    /// Whether `scontrol notify` would write to a log. Slurm does not know where the stderr of an
    /// `srun` or `salloc` goes, so that may be data.
    pub has_log: bool,
    /// Whether it comes from a scrontab. [`parse`] cannot tell; see [`shows_cron_job`].
    pub is_cron: bool,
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
        uid,
        user,
        account,
        batch,
        output,
        error,
    ]: &[&str; 18]| {
        let is_batch = batch.parse::<u32>().ok()? != 0;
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
            uid: uid.parse().ok()?,
            user: user.into(),
            account: if_set(account).map(Into::into),
            is_batch,
            has_log: is_batch && job_log::is_stderr_a_log(if_set(output), if_set(error)),
            is_cron: false,
        })
    };
    // A row that cannot be read is left out, which spares its job.
    rest.trim().is_empty().then(|| rows.iter().filter_map(job).collect()).ok_or(Unreadable)
}

fn if_set(value: &str) -> Option<&str> {
    Some(value).filter(|value| !["", "(null)", "N/A"].contains(value))
}

/// Whether the output of `scontrol show job ID` is that of a scrontab job. squeue tells this only
/// from Slurm 25.05. A job's name can forge the line, which only spares that job.
pub fn shows_cron_job(output: &str) -> bool {
    output.lines().any(|line| line.trim_start().starts_with("CronJob=Yes"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(batch_and_files: &str) -> LiveJob {
        let start = "7#7#3#N/A#RUNNING#100#0#1:02#UNLIMITED#main#low#a|b\n8|8#1000#al#(null)";
        let [job] =
            parse(&format!("{start}#{batch_and_files}#\n"), "#").unwrap().try_into().unwrap();
        job
    }

    #[test]
    fn the_last_task_of_an_array_is_named_as_a_task_and_a_comment_forges_nothing() {
        let job = job("1#a.out#");
        assert_eq!((job.id().to_string(), job.used_s, job.time_limit_s), ("7_3".into(), 62, None));
        assert_eq!((job.uid, job.account), (1000, None));
        assert!(parse("7#7#", "#").is_err() && parse("", "#").unwrap().is_empty());
    }

    #[test]
    fn only_a_batch_job_is_known_to_have_a_log() {
        let files =
            ["1#a.out#(null)", "2#a.gz#errors", "1#a.gz#a.gz", "1#a.gz#", "0#slurm-7.out#N/A"];
        assert_eq!(files.map(|it| job(it).has_log), [true, true, false, false, false]);
    }

    #[test]
    fn a_scrontab_job_is_told_by_a_line_of_its_own() {
        assert!(shows_cron_job("JobId=1\n   CronJob=Yes CrontabSpec=\"* * * * *\"\n"));
        assert!(!shows_cron_job("JobId=1 JobName=CronJob=Yes\n"));
    }

    #[test]
    fn any_text_is_read_or_refused() {
        let mut rng = fastrand::Rng::with_seed(1);
        let parts = ["7", "1", "1:02", "", "%", "%9", "é", "/", "\n", "RUNNING", "-"];
        for _ in 0..2000 {
            let mut value =
                || String::from_iter((0..rng.usize(1..3)).filter_map(|_| rng.choice(parts)));
            let row = Vec::from_iter(FIELDS.map(|_| value())).join("#");
            assert!(parse(&format!("{row}#"), "#").unwrap().len() <= 1);
            job(&format!("1#{}#{}", value(), value()));
        }
    }
}
