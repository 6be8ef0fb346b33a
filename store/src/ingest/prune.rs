//! Removes old timelines and jobs.

use gpuacct_protocol::change::{ChangeOutcome, Prunable};
use gpuacct_units::millis::WallMs;
use gpuacct_units::period::Window;
use rusqlite::named_params;

use super::settle;
use crate::db::Db;
use crate::error::Result;
use crate::rollup_kind::Basis;
use crate::tables::{prunable, runs, statements};

const BATCH_ROWS: usize = 2_000;

/// Removes one batch of what ended before `before`.
pub fn prune(db: &Db, what: Prunable, before: WallMs) -> Result<ChangeOutcome> {
    let ids = prunable::row_ids(db, what, before, BATCH_ROWS)?;
    for &id in &ids {
        match what {
            Prunable::Timelines => drop(db.run("DELETE FROM timeline WHERE rowid = ?", [id])?),
            Prunable::Jobs => delete_run(db, id)?,
        }
    }
    if what == Prunable::Jobs && !ids.is_empty() {
        // Without this, the missing jobs would come back as refunds.
        statements::mark_final(db, before)?;
    }
    // Gives the space back. The pragma frees a page for each row that is asked for.
    db.all("PRAGMA incremental_vacuum", [], |_| Ok(()))?;
    Ok(ChangeOutcome { count: ids.len() as u64, ..ChangeOutcome::default() })
}

fn delete_run(db: &Db, id: i64) -> Result<()> {
    let run = runs::by_id(db, id)?;
    let sql = "DELETE FROM stay WHERE job_id = :job_id AND run = :run RETURNING seen_ms, end_ms";
    let values = named_params! { ":job_id": run.job_id(), ":run": id };
    for (start_ms, end_ms) in db.all(sql, values, |row| row.try_into())? {
        db.mark_stale(Basis::Segments, Window { start_ms, end_ms });
    }
    Ok(settle::delete(db, &run)?)
}
