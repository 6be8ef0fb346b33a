//! The first part of `gpuacct db rebuild`: replaces the ledgers, and the lines of closed months,
//! that do not follow from their records. What is damaged is left as it is, for `db check` to report.

use std::time::Instant;

use super::settle;
use crate::db::Db;
use crate::derived::refresh::STEP_TIME;
use crate::derived::verify::{self, Soundness};
use crate::error::Result;
use crate::tables::statement_lines::StatementLines;
use crate::tables::{runs, settings, statements};

/// The setting that holds a run id. The ledgers up to that run have yet to be compared.
const UNVERIFIED: &str = "unverified";

/// Repairs the closed months' lines, and has [`repair_ledgers`] go through every run.
pub fn begin(db: &Db) -> Result<()> {
    for (month, terms) in statements::closed_months(db)?.0 {
        // The cheap test goes first, since this holds the write lock.
        let lines = StatementLines::of_stored(db, month);
        if verify::if_readable(lines.and_then(|it| it.are_saved(db, month)))? != Some(true)
            && verify::closed_month(db, month, &terms)? == Soundness::Stale
        {
            StatementLines::of_stored(db, month)?.save(db, month)?;
        }
    }
    let last: Option<i64> = db.one("SELECT max(id) FROM run", [], |row| row.get(0))?;
    Ok(settings::set(db, UNVERIFIED, last.unwrap_or(0))?)
}

/// Goes on through the runs for one short step. False if none was waiting.
pub fn repair_ledgers(db: &Db) -> Result<bool> {
    let Some(mut last @ 1..) = settings::get::<i64>(db, UNVERIFIED)? else { return Ok(false) };
    let started = Instant::now();
    while last > 0 && started.elapsed() < STEP_TIME {
        let next: Option<i64> =
            db.one("SELECT max(id) FROM run WHERE id <= ?", [last], |row| row.get(0))?;
        if let Some(id) = next
            && verify::run(db, id)? == Soundness::Stale
        {
            let run = runs::by_id(db, id)?;
            settle::note_change(db, &run)?;
            settle::rederive(db, &run)?;
        }
        last = next.map_or(0, |id| id - 1);
    }
    settings::set(db, UNVERIFIED, last)?;
    Ok(true)
}
