//! Answers about the database itself, for admins.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use gpuacct_analysis::ledger::settle_node;

use super::{Check, ClusterNames, Context, Health, PruneCount};
use crate::columns::Columns;
use crate::ledger::{self, LedgerRow};
use crate::names::Db;
use crate::runs::{self, RunRow};
use crate::settle::{node_segments, unreported};
use crate::{Result, stays};

const MAX_PROBLEMS: usize = 100;

pub(super) fn prune_count(context: &Context, question: &PruneCount) -> Result<u64> {
    let sql = format!("SELECT count(*) FROM ({})", question.what.select());
    Ok(context.db.query_row(&sql, [question.before_ms], |row| row.get(0))?)
}

pub(super) fn cluster_names(context: &Context, _: &ClusterNames) -> Result<Vec<String>> {
    let sql = "SELECT text FROM label WHERE id IN (SELECT cluster FROM run UNION SELECT cluster FROM inventory)";
    Ok(context.db.all(sql, [], |row| row.get(0))?)
}

pub(super) fn check(Context { db, .. }: &Context, _: &Check) -> Result<Health> {
    let text = |row: &rusqlite::Row| row.get::<_, String>(0);
    let mut problems =
        db.all("SELECT * FROM pragma_integrity_check WHERE integrity_check != 'ok'", [], text)?;
    if !problems.is_empty() {
        return Ok(Health { runs: 0, problems });
    }
    for sql in [
        "SELECT DISTINCT 'a row of ' || \"table\" || ' lacks its ' || parent FROM pragma_foreign_key_check",
        "SELECT 'job ' || job_id || ' has measurements that belong to no run' FROM stay
         WHERE NOT EXISTS (SELECT 1 FROM run WHERE run.id = stay.run) LIMIT 100",
    ] {
        problems.extend(db.all(sql, [], text)?);
    }

    let mut select = db.prepare(&format!("SELECT {} FROM run", runs::COLUMNS))?;
    let mut count = 0;
    for run in select.query_map([], |row| RunRow::read(db, row))? {
        let run = run?;
        count += 1;
        if problems.len() < MAX_PROBLEMS && !has_true_ledger(db, &run)? {
            let (cluster, job_id) = run.cluster_and_job_id();
            problems
                .push(format!("the totals of job {job_id} on {cluster} differ from its records"));
        }
    }
    Ok(Health { runs: count, problems })
}

/// Works the run's ledger out again from its segments and facts.
fn has_true_ledger(db: &Db, run: &RunRow) -> rusqlite::Result<bool> {
    static SELECT: LazyLock<String> = LazyLock::new(|| {
        format!("SELECT {} FROM ledger WHERE run = ? ORDER BY reporter, position", ledger::COLUMNS)
    });
    let ((cluster, job_id), facts) = (run.cluster_and_job_id(), run.facts());
    let all_stays = stays::of_job(db, db.label(cluster)?, job_id)?;
    let stays: Vec<_> = all_stays.iter().filter(|row| row.run == run.id).collect();

    let mut expected = ledger::condense(db, &unreported(db, facts.as_ref(), &stays)?)?;
    for node in stays.iter().map(|row| row.node).collect::<BTreeSet<_>>() {
        let segments = node_segments(&stays, node, |row| row.segments(db))?;
        expected.extend(ledger::condense(db, &settle_node(&segments, facts.as_ref()))?);
    }
    let stored = db.all(&SELECT, [run.id], |row| LedgerRow::read(&mut Columns::new(row)))?;
    Ok(stored.into_iter().flatten().eq(expected))
}
