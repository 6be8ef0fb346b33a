//! Works derived rows out again from the records, and compares them with what is stored.
//!
//! `db check` reports what this finds, and `db rebuild` replaces what is stale.

use std::ops::RangeInclusive;

use gpuacct_analysis::ledger::settle_node;
use gpuacct_billing::closing::{Level, Terms};
use gpuacct_units::period::Month;

use super::findings;
use crate::db::Db;
use crate::error::{Error, Result};
use crate::tables::ledger::{self, LedgerRow};
use crate::tables::runs::{self, PackedFindings, RunRow, UncheckedRun};
use crate::tables::statement_lines::StatementLines;
use crate::tables::statements::{self, Checksum};
use crate::tables::{detail, segments};

/// The state of some records, and of what is derived from them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Soundness {
    Sound,
    /// Only what is derived is wrong, so it can be made again.
    Stale,
    /// The records themselves are wrong. Only a backup has them.
    Damaged,
}

/// None if the stored values make no sense. A failure of SQLite, such as a query that is stopped,
/// says nothing about them, and stays an error.
pub fn if_readable<T>(read: Result<T, impl Into<Error>>) -> Result<Option<T>> {
    match read.map_err(Into::into) {
        Ok(value) => Ok(Some(value)),
        Err(error @ Error::Sqlite(rusqlite::Error::SqliteFailure(..))) => Err(error),
        Err(_) => Ok(None),
    }
}

/// What comparing a run's ledger and findings with its records has found.
pub struct Verdict {
    pub run: i64,
    pub ledger: Soundness,
    /// The findings that it should have, if others are stored.
    pub better_findings: Option<PackedFindings>,
}

/// Compares the runs with these ids, the last first.
pub fn runs_among(db: &Db, ids: &RangeInclusive<i64>) -> Result<Vec<Verdict>> {
    runs::among(db, ids)?.into_iter().map(|stored| run(db, stored)).collect()
}

fn run(db: &Db, UncheckedRun { id, run, findings }: UncheckedRun) -> Result<Verdict> {
    let Some(expected) = if_readable(run.and_then(|run| expected(db, &run)))? else {
        return Ok(Verdict { run: id, ledger: Soundness::Damaged, better_findings: None });
    };
    let ledger = if if_readable(ledger::of_run(db, Some(id)))? == Some(expected.ledger) {
        Soundness::Sound
    } else if has_lost_measurements(db, id)? {
        Soundness::Damaged
    } else {
        Soundness::Stale
    };
    let better_findings = Some(expected.findings).filter(|it| findings.as_ref().ok() != Some(it));
    Ok(Verdict { run: id, ledger, better_findings })
}

/// Whether the ledger has rows from a node whose latest measurements are gone. It is then the better
/// of the two, and must not be made again.
fn has_lost_measurements(db: &Db, id: i64) -> rusqlite::Result<bool> {
    let sql = "SELECT EXISTS (
        SELECT 1 FROM stay JOIN ledger ON (ledger.run, reporter) = (stay.run, stay.node)
        WHERE stay.run = ? AND NOT EXISTS (
            SELECT 1 FROM gpu_segment AS g WHERE (g.stay, g.position) = (stay.id, last_segment)))";
    db.one(sql, [id], |row| row.get(0))
}

/// What follows from a run's segments and Slurm's facts.
struct Expected {
    ledger: Vec<LedgerRow>,
    findings: PackedFindings,
}

fn expected(db: &Db, run: &RunRow) -> rusqlite::Result<Expected> {
    let facts = run.facts();
    let stays = detail::stays_of(db, run)?;
    let stays: Vec<_> = stays.iter().collect();
    let unreported = detail::unreported(db, facts.as_ref(), &stays)?;
    let mut nodes = detail::by_node(db, &stays, |_| true, segments::of_stay)?;
    let findings = findings::of_parts(db, run, &nodes, &unreported)?;
    let mut ledger = ledger::condense(db, &unreported)?;
    nodes.sort_by_key(|measured| measured.node);
    for measured in nodes {
        ledger.extend(ledger::condense(db, &settle_node(&measured.segments, facts.as_ref()))?);
    }
    Ok(Expected { ledger, findings })
}

/// Compares a closed month's items with its checksum, and the view `billed` with the items.
pub fn closed_month(db: &Db, month: Month, terms: &Terms) -> Result<Soundness> {
    if if_readable(is_as_closed(db, month, terms))? != Some(true) {
        return Ok(Soundness::Damaged);
    }
    let is_right = if_readable(StatementLines::of_stored(db, month)?.are_saved(db, month))?;
    Ok(if is_right == Some(true) { Soundness::Sound } else { Soundness::Stale })
}

fn is_as_closed(db: &Db, month: Month, terms: &Terms) -> Result<bool> {
    // A month may have been damaged before an upgrade gave it its checksum.
    for level in Level::ALL {
        statements::issued_in(db, month, level, &mut |_| Ok(()))?;
    }
    statements::classes(db, month)?;
    Checksum::of_stored(db, month, terms)?.verify(db, month)
}
