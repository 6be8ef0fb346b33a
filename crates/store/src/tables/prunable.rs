//! Finds the rows that a prune removes: those that are over, and ended before a given time.

use gpuacct_protocol::change::Prunable;
use gpuacct_units::millis::{DAY_MS, WallMs};
use gpuacct_units::period::{Month, Window};
use rusqlite::{Result, named_params};

use super::statements;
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

/// Whether a run that would be removed has usage in `window`.
pub fn has_usage_in(db: &Db, window: Window, before: WallMs) -> Result<bool> {
    // Runs that are longer than a day have an index of their own.
    let sql = format!(
        "SELECT EXISTS ({jobs} AND start_ms >= :from - 2 * {DAY_MS} AND start_ms < :to AND {touches})
            OR EXISTS ({jobs} AND {touches} AND id IN
                (SELECT id FROM run WHERE end_ms - start_ms > {DAY_MS} AND end_ms >= :from - {DAY_MS} AND end_ms < :before))",
        jobs = select(Prunable::Jobs),
        touches = "EXISTS (SELECT 1 FROM ledger WHERE ledger.run = run.id AND ledger.start_ms < :to
            AND (ledger.start_ms >= :from OR ledger.start_ms + length_ms > :from))",
    );
    let values =
        named_params! { ":from": window.start_ms, ":to": window.end_ms, ":before": before.0 };
    db.one(&sql, values, |row| row.get(0))
}

/// Notes that the jobs which ended before `before` are being removed.
pub fn note_pruned(db: &Db, before: WallMs) -> Result<()> {
    db.run("DELETE FROM pruned WHERE before_ms <= ?", [before.0])?;
    db.run("INSERT INTO pruned (before_ms) VALUES (?)", [before.0]).map(drop)
}

/// The time before which some jobs may have been removed.
pub fn pruned_before(db: &Db) -> Result<WallMs> {
    db.one("SELECT coalesce(max(before_ms), 0) FROM pruned", [], |row| row.get(0).map(WallMs))
}

/// The closed months that jobs were pruned from. They get no corrections for runs that began before
/// the prune's time.
pub struct FinalMonths {
    months: Vec<(Month, Window)>,
    pruned_before: WallMs,
}

impl FinalMonths {
    pub fn read(db: &Db) -> crate::Result<Self> {
        let months = statements::closed_months(db)?.0.into_iter().filter(|(_, it)| it.is_final);
        let months = months.map(|(month, terms)| (month, terms.window)).collect();
        Ok(Self { months, pruned_before: pruned_before(db)? })
    }

    /// The first month that is not corrected if a run which began at `start_ms` changes during `span`.
    pub fn uncorrected(&self, start_ms: i64, span: Window) -> Option<Month> {
        let (month, _) = self.months.iter().find(|(_, window)| window.overlap_ms(span) > 0)?;
        (start_ms / 1000 * 1000 < self.pruned_before.0).then_some(*month)
    }
}
