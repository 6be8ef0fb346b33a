//! Works derived rows out again from the records, and compares them with what is stored.
//!
//! `db check` reports what this finds, and `db rebuild` replaces what is stale.

use gpuacct_analysis::ledger::settle_node;
use gpuacct_billing::closing::{Level, Terms};
use gpuacct_units::period::Month;

use crate::db::Db;
use crate::error::{Error, Result};
use crate::tables::ledger::{self, LedgerRow};
use crate::tables::statement_lines::StatementLines;
use crate::tables::statements::{self, Checksum};
use crate::tables::{detail, runs, segments};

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

/// Compares a run's ledger with its segments and Slurm's facts.
pub fn run(db: &Db, id: i64) -> Result<Soundness> {
    let Some(expected) = if_readable(expected_ledger(db, id))? else {
        return Ok(Soundness::Damaged);
    };
    Ok(if if_readable(ledger::of_run(db, Some(id)))? == Some(expected) {
        Soundness::Sound
    } else if has_lost_measurements(db, id)? {
        Soundness::Damaged
    } else {
        Soundness::Stale
    })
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

fn expected_ledger(db: &Db, id: i64) -> rusqlite::Result<Vec<LedgerRow>> {
    let run = runs::by_id(db, id)?;
    let facts = run.facts();
    let stays = detail::stays_of(db, &run)?;
    let stays: Vec<_> = stays.iter().collect();
    let mut expected = ledger::condense(db, &detail::unreported(db, facts.as_ref(), &stays)?)?;
    let mut nodes = detail::by_node(db, &stays, |_| true, segments::of_stay)?;
    nodes.sort_by_key(|measured| measured.node);
    for measured in nodes {
        expected.extend(ledger::condense(db, &settle_node(&measured.segments, facts.as_ref()))?);
    }
    Ok(expected)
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
