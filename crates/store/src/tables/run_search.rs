//! Finds the stored runs that a new record could belong to, without reading all the runs of a job.

use std::collections::BTreeMap;

use gpuacct_record::{JobFacts, Member};
use rusqlite::{Result, named_params};

use super::columns::to_json;
use super::labels::LabelId;
use super::runs::{Query, RunRow};
use crate::db::Db;

/// How many runs on each side of a time count as near it. Runs of one job do not overlap, so a
/// record can belong only to the nearest, give or take a node's clock.
const NEAR_RUNS: usize = 6;

/// A job id on one cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobKey {
    pub cluster: LabelId,
    pub job_id: u32,
}

impl JobKey {
    pub fn of(db: &Db, facts: &JobFacts) -> Result<Self> {
        Ok(Self { cluster: db.label(&facts.cluster)?, job_id: facts.job_id })
    }
}

/// A job's latest runs, and those that start near any of `times_ms`. For most jobs that is all.
pub fn near(db: &Db, job: JobKey, times_ms: impl IntoIterator<Item = i64>) -> Result<Vec<RunRow>> {
    static BEFORE: Query = Query::new(
        "job_id = :job_id AND cluster = :cluster AND start_ms <= :time ORDER BY start_ms DESC LIMIT :limit",
    );
    static AFTER: Query = Query::new(
        "job_id = :job_id AND cluster = :cluster AND start_ms > :time ORDER BY start_ms LIMIT :limit",
    );
    let find = |query: &Query, time_ms: i64| {
        let values = named_params! {
            ":job_id": job.job_id,
            ":cluster": job.cluster,
            ":time": time_ms,
            ":limit": NEAR_RUNS,
        };
        query.all(db, values)
    };
    let mut runs = find(&BEFORE, i64::MAX)?;
    if runs.len() == NEAR_RUNS {
        for time_ms in times_ms {
            runs.extend(find(&BEFORE, time_ms)?);
            runs.extend(find(&AFTER, time_ms)?);
        }
    }
    let by_id: BTreeMap<_, _> = runs.into_iter().map(|run| (run.id, run)).collect();
    Ok(by_id.into_values().collect())
}

/// The runs of an array task, under any job id, that start up to a day after `facts` or before it.
pub fn of_task(db: &Db, task: Member, facts: &JobFacts) -> Result<Vec<RunRow>> {
    static QUERY: Query = Query::new(
        "array_job_id = :leader AND array_task_id = :index AND cluster = :cluster
         AND start_ms <= :until ORDER BY start_ms DESC LIMIT :limit",
    );
    let values = named_params! {
        ":leader": task.leader_id,
        ":index": task.index,
        ":cluster": db.label(&facts.cluster)?,
        ":until": (facts.last_s() + 86_400) * 1000,
        ":limit": 2 * NEAR_RUNS,
    };
    QUERY.all(db, values)
}

/// Some runs that came with only JobIDRaw, and have the start, end and user of `facts`.
pub fn without_array_index(db: &Db, facts: &JobFacts) -> Result<Vec<RunRow>> {
    static QUERY: Query = Query::new(
        "id IN (SELECT id FROM run INDEXED BY run_without_index WHERE provenance & 4
                AND start_ms = :start AND user IS :user AND end_ms = :end AND cluster = :cluster
                AND (name = :name) IS NOT 0 AND (node_list = :nodes) IS NOT 0 LIMIT :limit)",
    );
    alike(db, &QUERY, facts)
}

/// Some array tasks that came without JobIDRaw, and have the start, end and user of `facts`.
pub fn without_raw_id(db: &Db, facts: &JobFacts) -> Result<Vec<RunRow>> {
    static QUERY: Query = Query::new(
        "id IN (SELECT id FROM run INDEXED BY run_without_raw_id WHERE job_id >= 0xf0000000
                AND start_ms = :start AND user IS :user AND end_ms = :end AND cluster = :cluster
                AND (name = :name) IS NOT 0 AND (node_list = :nodes) IS NOT 0 LIMIT :limit)",
    );
    alike(db, &QUERY, facts)
}

fn alike(db: &Db, query: &Query, facts: &JobFacts) -> Result<Vec<RunRow>> {
    let values = named_params! {
        ":start": facts.start_s * 1000,
        ":end": facts.last_s() * 1000,
        ":user": db.maybe_label(&facts.user)?,
        ":cluster": db.label(&facts.cluster)?,
        ":name": facts.name,
        ":nodes": db.maybe_label(&facts.node_list)?,
        ":limit": 2 * NEAR_RUNS,
    };
    query.all(db, values)
}

/// The runs with the job id and start of `facts`, on other clusters.
pub fn on_other_clusters(db: &Db, facts: &JobFacts) -> Result<Vec<RunRow>> {
    static QUERY: Query =
        Query::new("job_id = :job_id AND start_ms = :start AND cluster != :cluster");
    let values = named_params! {
        ":job_id": facts.job_id,
        ":start": facts.start_s * 1000,
        ":cluster": db.label(&facts.cluster)?,
    };
    QUERY.all(db, values)
}

/// Those of `job_ids` that no run has, on any cluster.
pub fn unused_ids(db: &Db, job_ids: &[u32]) -> Result<Vec<u32>> {
    let sql =
        "SELECT value FROM json_each(?) WHERE NOT EXISTS (SELECT 1 FROM run WHERE job_id = value)";
    db.all(sql, [to_json(&job_ids)?], |row| row.get(0))
}

/// Whether one user has had two arrays with this id, as after Slurm's ids began anew. Some task then
/// has two first attempts.
pub fn is_array_id_reused(
    db: &Db,
    cluster: LabelId,
    user: Option<LabelId>,
    id: u32,
) -> Result<bool> {
    let sql = "SELECT 1 FROM run WHERE array_job_id = :id AND array_task_id IN (
            SELECT array_task_id FROM run WHERE array_job_id = :id GROUP BY 1 HAVING count(*) > 1)
        AND cluster = :cluster AND user IS :user AND restart_count = 0
        GROUP BY array_task_id HAVING count(*) > 1";
    let values = named_params! { ":id": id, ":cluster": cluster, ":user": user };
    Ok(db.first(sql, values, |_| Ok(()))?.is_some())
}
