//! What admins can change, besides records. Each change is one short transaction, so that ingest
//! goes on between them.

use gpuacct_protocol::change::{Change, ChangeOutcome, Prunable};
use gpuacct_units::period::Window;
use rusqlite::{TransactionBehavior, params};

use crate::answer::{Site, close};
use crate::import::import;
use crate::names::Db;
use crate::rollup::{self, Basis};
use crate::{Result, Store, runs, settle, tidy, verdicts};

const PRUNE_BATCH: usize = 2_000;

/// Selects the row ids of what is over and ended before `?1`.
pub(crate) fn select_prunable(what: Prunable) -> &'static str {
    match what {
        Prunable::Timelines => {
            "SELECT timeline.rowid FROM timeline JOIN stay ON stay.id = timeline.stay
             WHERE stay.end_ms < ?1 AND stay.status IN (0, 3)"
        }
        Prunable::Jobs => {
            "SELECT id FROM run WHERE start_ms < ?1 AND end_ms < ?1 AND status IN (0, 3)"
        }
    }
}

impl Store {
    pub fn apply(&mut self, site: &Site, change: &Change) -> Result<ChangeOutcome> {
        let transaction =
            self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let db = Db::new(&transaction, std::mem::take(&mut self.names));
        let outcome = match *change {
            Change::Prune { what, before_ms } => prune(&db, what, before_ms)?,
            Change::Import { ref rows, wants_differences, .. } => {
                verdicts::adopt(&db, &site.rules)?;
                import(&db, rows, wants_differences)?
            }
            Change::Close { month, now_ms } => close(&db, site, month, now_ms)?.into(),
            Change::Tidy { now_ms, afresh } => tidy::step(&db, site, now_ms, afresh)?.into(),
            Change::Claim { ref key, now_ms } => {
                (db.run("INSERT OR IGNORE INTO notice VALUES (?, ?)", params![key, now_ms])? > 0)
                    .into()
            }
            Change::Release { ref key } => {
                (db.run("DELETE FROM notice WHERE key = ?", [key])? > 0).into()
            }
        };
        rollup::drop_stale(&db)?;
        if !matches!(change, Change::Import { dry_run: true, .. }) {
            let names = db.into_names();
            transaction.commit()?;
            self.names = names;
        }
        Ok(outcome)
    }
}

fn prune(db: &Db, what: Prunable, before_ms: i64) -> Result<ChangeOutcome> {
    let select = format!("{} LIMIT ?2", select_prunable(what));
    let ids: Vec<i64> = db.all(&select, params![before_ms, PRUNE_BATCH], |row| row.get(0))?;
    for &id in &ids {
        if what == Prunable::Timelines {
            db.run("DELETE FROM timeline WHERE rowid = ?", [id])?;
            continue;
        }
        let run = runs::by_id(db, id)?;
        let sql = "DELETE FROM stay WHERE job_id = ? AND run = ? RETURNING seen_ms, end_ms";
        for (start_ms, end_ms) in
            db.all(sql, params![run.cluster_and_job_id().1, id], |row| row.try_into())?
        {
            db.stale.borrow_mut().push((Basis::Segments, Window { start_ms, end_ms }));
        }
        settle::delete(db, &run)?;
    }
    if what == Prunable::Jobs && !ids.is_empty() {
        // Or the missing jobs would come back as refunds.
        db.run("UPDATE statement SET is_final = 1 WHERE start_ms < ?", [before_ms])?;
    }
    // Gives the space back. The pragma frees a page for each row that is asked for.
    db.all("PRAGMA incremental_vacuum", [], |_| Ok(()))?;
    Ok(ChangeOutcome { count: ids.len() as u64, ..ChangeOutcome::default() })
}
