//! Finds the rows that a prune removes: those that are over, and ended before a given time.

use gpuacct_protocol::change::Prunable;
use gpuacct_units::millis::WallMs;
use rusqlite::{Result, named_params};

use crate::db::Db;

fn select(what: Prunable) -> &'static str {
    match what {
        Prunable::Timelines => {
            "SELECT timeline.rowid FROM timeline JOIN stay ON stay.id = timeline.stay
             WHERE stay.end_ms < :before AND stay.status IN (0, 3)"
        }
        Prunable::Jobs => {
            "SELECT id FROM run WHERE start_ms < :before AND end_ms < :before AND status IN (0, 3)"
        }
    }
}

pub fn count(db: &Db, what: Prunable, before: WallMs) -> Result<u64> {
    let sql = format!("SELECT count(*) FROM ({})", select(what));
    db.one(&sql, named_params! { ":before": before.0 }, |row| row.get(0))
}

pub fn row_ids(db: &Db, what: Prunable, before: WallMs, limit: usize) -> Result<Vec<i64>> {
    let sql = format!("{} LIMIT :limit", select(what));
    db.all(&sql, named_params! { ":before": before.0, ":limit": limit }, |row| row.get(0))
}
