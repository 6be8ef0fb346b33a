//! One job's row from squeue. Fields end in a delimiter that no user can know.

use crate::{hostlist, tres};
use gpuacct_record::{FactsSource, Fraction, GpuCount, JobFacts, Member};

const FIELDS: [&str; 26] = [
    "JobID",
    "Cluster",
    "State",
    "StartTime",
    "EndTime",
    "SubmitTime",
    "EligibleTime",
    "TimeUsed",
    "TimeLimit",
    "RestartCnt",
    "ArrayJobID",
    "ArrayTaskID",
    "HetJobID",
    "HetJobOffset",
    "tres-alloc",
    "tres-per-node",
    "tres-per-job",
    "NodeList",
    "QOS",
    "Account",
    "WCKey",
    "UserID",
    "UserName",
    "exit_code",
    "Partition",
    "Name",
];

const FINAL_STATES: [&str; 9] = [
    "COMPLETED",
    "CANCELLED",
    "FAILED",
    "TIMEOUT",
    "NODE_FAIL",
    "PREEMPTED",
    "BOOT_FAIL",
    "DEADLINE",
    "OUT_OF_MEMORY",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Not started, which for a job that a node has seen means requeued.
    Waiting,
    Running,
    Suspended,
    /// Ended, but some node's epilog is outstanding and the final state is hidden.
    Completing,
    Done,
}

/// What squeue says of one job.
#[derive(Clone, Debug)]
pub struct JobRow {
    pub phase: Phase,
    pub facts: JobFacts,
    pub nodes: Vec<String>,
    allocated: String,
    per_node: String,
    per_job: String,
}

/// The output of squeue is not the fields that were asked for.
#[derive(Debug, thiserror::Error)]
#[error("squeue printed something other than the fields asked for")]
pub struct Unreadable;

/// The value of `SQUEUE_FORMAT2` for [`parse`].
pub fn format(delimiter: &str) -> String {
    FIELDS.map(|field| format!("{field}:{delimiter}")).join(",")
}

/// Finds the job's own row. The id of an array or a heterogeneous job brings its other members' rows too.
pub fn parse(
    output: &str,
    delimiter: &str,
    job_id: u32,
    observed_ms: i64,
) -> Result<Option<JobRow>, Unreadable> {
    let values: Vec<&str> = output.split(delimiter).collect();
    if values.len() % FIELDS.len() != 1 || !values[values.len() - 1].trim().is_empty() {
        return Err(Unreadable);
    }
    let own = values.chunks_exact(FIELDS.len()).find(|row| row[0].trim().parse() == Ok(job_id));
    Ok(own.map(|values| JobRow::new(Fields(values), job_id, observed_ms)))
}

/// A user's name, unless it is what Slurm prints on a host that cannot look the user up: `nobody`,
/// or from 23.11 the uid.
pub fn real_name(name: Option<String>, uid: Option<u32>) -> Option<String> {
    const NOBODY_UID: u32 = 65_534;
    name.filter(|name| match name.as_str() {
        "nobody" => uid == Some(NOBODY_UID),
        name => uid.is_none_or(|uid| name != uid.to_string()),
    })
}

struct Fields<'a>(&'a [&'a str]);

impl Fields<'_> {
    fn raw(&self, name: &str) -> &str {
        FIELDS.iter().position(|&field| field == name).map_or("", |position| self.0[position])
    }

    fn text(&self, name: &str) -> Option<String> {
        Some(self.raw(name)).filter(|text| !["", "(null)", "N/A"].contains(text)).map(Into::into)
    }

    fn parsed<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.raw(name).parse().ok()
    }

    fn member(&self, leader: &str, index: &str) -> Option<Member> {
        Some(Member { leader_id: self.parsed(leader)?, index: self.parsed(index)? })
    }
}

impl JobRow {
    fn new(fields: Fields, job_id: u32, observed_ms: i64) -> Self {
        let phase = match fields.raw("State") {
            "RUNNING" | "CONFIGURING" | "RESIZING" | "SIGNALING" | "STOPPED" => Phase::Running,
            "SUSPENDED" => Phase::Suspended,
            "COMPLETING" | "STAGE_OUT" => Phase::Completing,
            state if FINAL_STATES.contains(&state) => Phase::Done,
            _ => Phase::Waiting,
        };
        let is_done = phase == Phase::Done;
        let start_s = fields.parsed("StartTime").unwrap_or(0);
        // Until then, EndTime is the time limit.
        let end_s = fields.parsed("EndTime").filter(|&end_s: &i64| is_done && end_s >= start_s);
        let used_s = tres::duration_s(fields.raw("TimeUsed"));
        let allocated = fields.raw("tres-alloc");
        let facts = JobFacts {
            cluster: fields.text("Cluster").unwrap_or_default(),
            job_id,
            start_s,
            source: FactsSource::Squeue,
            observed_ms,
            restart_count: fields.parsed("RestartCnt"),
            name: Some(fields.raw("Name").to_owned()),
            uid: fields.parsed("UserID"),
            user: real_name(fields.text("UserName"), fields.parsed("UserID")),
            account: fields.text("Account"),
            partition: fields.text("Partition"),
            qos: fields.text("QOS"),
            wckey: fields
                .text("WCKey")
                .map(|key| key.trim_start_matches('*').to_owned())
                .filter(|key| !key.is_empty()),
            array: fields.member("ArrayJobID", "ArrayTaskID"),
            het: fields.member("HetJobID", "HetJobOffset"),
            submit_s: fields.parsed("SubmitTime"),
            eligible_s: fields.parsed("EligibleTime").filter(|&time_s| time_s <= start_s),
            end_s,
            suspended_s: end_s
                .zip(used_s)
                .map(|(end_s, used_s)| end_s.abs_diff(start_s).saturating_sub(used_s)),
            time_limit_s: tres::duration_s(fields.raw("TimeLimit")),
            state: fields.text("State").filter(|_| is_done),
            exit_code: fields.parsed("exit_code").filter(|_| is_done),
            node_list: fields.text("NodeList"),
            cpus: tres::value(allocated, "cpu").and_then(|cpus| cpus.parse().ok()),
            billing: tres::value(allocated, "billing").and_then(|units| units.parse().ok()),
            other_tres: tres::others(allocated),
            host_memory_bytes: tres::value(allocated, "mem").and_then(tres::memory_bytes),
            gpus: Vec::new(),
            ..JobFacts::default()
        };
        let mut row = Self {
            phase,
            nodes: hostlist::expand(fields.raw("NodeList")).unwrap_or_default(),
            facts,
            allocated: allocated.into(),
            per_node: fields.raw("tres-per-node").into(),
            per_job: fields.raw("tres-per-job").into(),
        };
        row.facts.gpus = row.counts("gpu");
        row
    }

    /// The same row, for a job that is known to have had these nodes.
    pub fn on(self, nodes: Vec<String>) -> Self {
        Self { nodes, ..self }
    }

    /// The job's GPUs or shares over all nodes. Where the site does not track the resource in TRES, the request stands in:
    /// an allocation is never smaller.
    pub fn counts(&self, resource: &str) -> Vec<GpuCount> {
        let mut per_node = tres::counts(&self.per_node, resource);
        for count in &mut per_node {
            count.amount =
                Fraction::whole(count.amount.parts.saturating_mul(self.nodes.len() as u32));
        }
        let lists = [
            tres::counts(&self.allocated, resource),
            tres::counts(&self.per_job, resource),
            per_node,
        ];
        lists.into_iter().find(|counts| !counts.is_empty()).unwrap_or_default()
    }

    pub fn count_per_node(&self, resource: &str) -> Option<u32> {
        let total: u32 = self.counts(resource).iter().map(|count| count.amount.parts).sum();
        total.checked_div(self.nodes.len() as u32).filter(|&count| count > 0)
    }

    /// Whether Slurm's own count says that the job has this many whole GPUs and no more.
    pub fn holds_exactly(&self, gpus: usize) -> bool {
        self.nodes.len() == 1 && tres::value(&self.allocated, "gres/gpu") == Some(&gpus.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DELIMITER: &str = "|x|";

    fn line(changes: &[(&str, &str)]) -> String {
        let usual = [
            ("JobID", "7"),
            ("Cluster", "lab"),
            ("State", "RUNNING"),
            ("StartTime", "1000"),
            ("EndTime", "1100"),
            ("TimeUsed", "1:40"),
            ("RestartCnt", "0"),
            ("NodeList", "n1"),
        ];
        let value = |field| changes.iter().chain(&usual).find(|(name, _)| *name == field);
        FIELDS.map(|f| format!("{}{DELIMITER}", value(f).map_or("N/A", |(_, v)| v))).concat() + "\n"
    }

    fn row(changes: &[(&str, &str)]) -> JobRow {
        parse(&line(changes), DELIMITER, 7, 0).unwrap().unwrap()
    }

    #[test]
    fn a_name_that_forges_a_row_stays_a_name() {
        let name = "x|\n7|lab|COMPLETED|\n   Nodes=n1 GRES=gpu:1(IDX:3)";
        let output = line(&[("JobID", "6"), ("Name", name)]) + &line(&[("Name", name)]);
        let row = parse(&output, DELIMITER, 7, 0).unwrap().unwrap();
        assert_eq!((row.phase, row.facts.name.as_deref()), (Phase::Running, Some(name)));
    }

    #[test]
    fn only_a_job_that_is_done_has_an_end_and_a_state() {
        for state in ["RUNNING", "COMPLETING"] {
            let facts = row(&[("State", state)]).facts;
            assert_eq!((facts.end_s, facts.state), (None, None));
        }
        let facts = row(&[("State", "TIMEOUT"), ("TimeUsed", "1:10")]).facts;
        assert_eq!((facts.end_s, facts.suspended_s), (Some(1100), Some(30)));
    }

    #[test]
    fn a_user_whom_the_node_cannot_look_up_is_unknown() {
        let user = |name| row(&[("UserID", "61001"), ("UserName", name)]).facts.user;
        assert_eq!(["nobody", "61001", "1234"].map(user), [None, None, Some("1234".into())]);
    }

    #[test]
    fn gpus_are_counted_where_tres_does_not_track_them() {
        let count = |changes| row(changes).facts.gpus[0].amount.parts;
        assert_eq!(count(&[("tres-per-node", "gres:gpu:2"), ("NodeList", "n[1-3]")]), 6);
        assert_eq!(count(&[("tres-per-job", "gres/gpu:5")]), 5);
        assert_eq!(count(&[("tres-per-node", "gres:gpu:1"), ("tres-alloc", "gres/gpu=4")]), 4);
    }
}
