//! Keeps track of what changes while a month's statement is worked out for closing.

use gpuacct_units::millis::WallMs;
use gpuacct_units::period::Window;
use rusqlite::{Result, named_params};

use crate::db::Db;

/// Begins to note the changes to runs that started before `end`, and returns a number for
/// [`finish`]. Any close that was under way is cancelled.
pub fn begin(db: &Db, end: WallMs) -> Result<i64> {
    cancel(db)?;
    db.prepare("INSERT INTO closing (end_ms) VALUES (?)")?.insert([end.0])
}

/// Makes a close that is under way fail, because its statement is out of date.
pub fn cancel(db: &Db) -> Result<()> {
    db.run_script("DELETE FROM closing; DELETE FROM changed_while_closing")
}

/// Notes that the run with this span has changed, if a close is under way.
pub fn note_change(db: &Db, span: Window) -> Result<()> {
    let sql =
        "INSERT INTO changed_while_closing SELECT :from, :to FROM closing WHERE end_ms > :from
        ON CONFLICT DO UPDATE SET end_ms = max(end_ms, :to)";
    db.run(sql, named_params! { ":from": span.start_ms, ":to": span.end_ms }).map(drop)
}

/// The spans of the runs that have changed since [`begin`]. None if that close was cancelled.
pub fn finish(db: &Db, number: i64) -> Result<Option<Vec<Window>>> {
    if db.run("DELETE FROM closing WHERE id = ?", [number])? == 0 {
        return Ok(None);
    }
    let span = |row: &rusqlite::Row| Ok(Window { start_ms: row.get(0)?, end_ms: row.get(1)? });
    db.all("DELETE FROM changed_while_closing RETURNING start_ms, end_ms", [], span).map(Some)
}
