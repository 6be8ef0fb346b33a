//! The first part of `gpuacct db rebuild`: replaces the ledgers, and the lines of closed months,
//! that do not follow from their records. What is damaged is left as it is, for `db check` to report.

use std::time::Instant;

use super::settle;
use crate::cores;
use crate::db::Db;
use crate::derived::findings;
use crate::derived::refresh::STEP_TIME;
use crate::derived::verify::{self, Soundness, Verdict};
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

/// Goes on through the runs for one short step, and judges them on the way. False if none was waiting.
pub fn repair_ledgers(db: &Db) -> Result<bool> {
    let Some(first @ 1..) = settings::get::<i64>(db, UNVERIFIED)? else { return Ok(false) };
    let batches = runs::batches_down_from(db, first)?;
    let verdicts = cores::map_until(db, &batches, Instant::now() + STEP_TIME, verify::runs_among)?;
    let last = batches[..verdicts.len()].last().map_or(0, |oldest| oldest.start() - 1);
    for Verdict { run: id, ledger, better_findings } in verdicts.into_iter().flatten() {
        if ledger == Soundness::Stale {
            let run = runs::by_id(db, id)?;
            settle::note_change(db, &run)?;
            settle::rederive(db, &run)?;
        } else if let Some(findings) = better_findings {
            runs::save_findings(db, id, &findings)?;
        }
    }
    settings::set(db, UNVERIFIED, last)?;
    findings::note_judged(db, last + 1..=first)?;
    Ok(true)
}
