//! Answers about the database itself, for admins.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use gpuacct_analysis::ledger::settle_node;
use gpuacct_record::Heartbeat;
use gpuacct_units::period::Window;

use super::{Check, ClusterNames, Context, Health, Heartbeats, Notices, PruneCount};
use crate::columns::Columns;
use crate::ledger::{self, LedgerRow};
use crate::names::Db;
use crate::rollup::{self, Basis, Part};
use crate::runs::{self, RunRow};
use crate::settle::unreported;
use crate::stays::StayRow;
use crate::verdicts::{self, Stored};
use crate::{Result, detail, inventory};

const MAX_PROBLEMS: usize = 100;

pub(super) fn prune_count(context: &Context, question: &PruneCount) -> Result<u64> {
    let sql = format!("SELECT count(*) FROM ({})", crate::apply::select_prunable(question.what));
    Ok(context.db.query_row(&sql, [question.before_ms], |row| row.get(0))?)
}

pub(super) fn cluster_names(context: &Context, _: &ClusterNames) -> Result<Vec<String>> {
    let sql = "SELECT text FROM label WHERE id IN (SELECT cluster FROM run UNION SELECT cluster FROM inventory)";
    Ok(context.db.all(sql, [], |row| row.get(0))?)
}

pub(super) fn unsent(context: &Context, Notices { keys }: &Notices) -> Result<BTreeSet<String>> {
    let sql = "SELECT value FROM json_each(?) WHERE value NOT IN (SELECT key FROM notice)";
    Ok(context
        .db
        .all(sql, [crate::columns::to_json(keys)?], |row| row.get(0))?
        .into_iter()
        .collect())
}

pub(super) fn pulses(context: &Context, _: &Heartbeats) -> Result<Vec<Heartbeat>> {
    Ok(inventory::pulses(context.db)?)
}

pub(super) fn check(context @ Context { db, .. }: &Context, _: &Check) -> Result<Health> {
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
    let (mut count, is_judged) = (0, context.has_current_verdicts()?);
    for run in select.query_map([], |row| RunRow::read(db, row))? {
        let run = run?;
        count += 1;
        if problems.len() < MAX_PROBLEMS
            && !(has_true_ledger(db, &run)? && (!is_judged || has_true_verdict(db, &run)?))
        {
            let (cluster, job_id) = run.cluster_and_job_id();
            problems
                .push(format!("the totals of job {job_id} on {cluster} differ from its records"));
        }
    }
    problems.extend(false_rollups(context)?.into_iter().take(MAX_PROBLEMS));
    Ok(Health { runs: count, problems })
}

fn has_true_verdict(db: &Db, run: &RunRow) -> rusqlite::Result<bool> {
    let stored =
        db.first("SELECT findings, wasted, rank_ms FROM run WHERE id = ?", [run.id], |row| {
            let (findings, wasted, rank_ms) = row.try_into()?;
            Ok(Stored { findings, wasted, rank_ms })
        })?;
    Ok(stored == Some(verdicts::again(db, run.clone())?))
}

/// Works each rollup out again from the ledger alone.
fn false_rollups(Context { db, site, .. }: &Context) -> Result<Vec<String>> {
    let mut problems = Vec::new();
    let sql = "SELECT cells FROM rollup WHERE sheet = ? AND start_ms = ? AND end_ms = ?";
    for basis in Basis::ALL {
        for Part { window, .. } in rollup::starting_in(db, basis.sheets()[0], Window::ALL_TIME)? {
            for (sheet, cells) in super::roll_up(db, site, basis, window, false)? {
                if db
                    .first(sql, [sheet as i64, window.start_ms, window.end_ms], |row| row.get(0))?
                    != Some(cells)
                {
                    let day = site.zone.local(window.start_ms).date();
                    problems.push(format!(
                        "a rollup from {day} differs from the ledger; run `gpuacct db rebuild`"
                    ));
                }
            }
        }
    }
    Ok(problems)
}

/// Works the run's ledger out again from its segments and facts.
fn has_true_ledger(db: &Db, run: &RunRow) -> rusqlite::Result<bool> {
    static SELECT: LazyLock<String> = LazyLock::new(|| {
        format!("SELECT {} FROM ledger WHERE run = ? ORDER BY reporter, position", ledger::COLUMNS)
    });
    let (own, facts) = (detail::stays_of(db, run)?, run.facts());
    let stays: Vec<_> = own.iter().collect();
    let mut expected = ledger::condense(db, &unreported(db, facts.as_ref(), &stays)?)?;
    let mut nodes = detail::by_node(db, &stays, |_| true, StayRow::segments)?;
    nodes.sort_by_key(|(node, _)| *node);
    for (_, segments) in nodes {
        expected.extend(ledger::condense(db, &settle_node(&segments, facts.as_ref()))?);
    }
    let stored = db.all(&SELECT, [run.id], |row| LedgerRow::read(&mut Columns::new(row)))?;
    Ok(stored.into_iter().flatten().eq(expected))
}
