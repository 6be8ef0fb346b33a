//! The record of imports, and of what each one replaced.

use gpuacct_protocol::change::ImportDescription;
use gpuacct_protocol::change::Imported;
pub use gpuacct_protocol::merge::Replaced;
use gpuacct_protocol::query::ImportRecord;
use gpuacct_units::millis::WallMs;
use rusqlite::{Result, Row, named_params, params};

use super::columns::{from_json, to_json};
use crate::db::Db;

/// What one import did to one run.
pub struct Entry {
    pub run: i64,
    pub import: i64,
    /// None if it changed nothing. Empty if Slurm had not described the run before.
    pub replaced: Option<Vec<Replaced>>,
}

impl Entry {
    fn read(row: &Row) -> Result<Self> {
        let replaced = row.get::<_, Option<String>>(2)?.map(|json| from_json(&json)).transpose()?;
        Ok(Self { run: row.get(0)?, import: row.get(1)?, replaced })
    }

    pub fn save(&self, db: &Db) -> Result<()> {
        let replaced = self.replaced.as_ref().map(to_json).transpose()?;
        let values = params![self.run, self.import, replaced];
        // A statement that can do both makes SQLite copy each page that it changes.
        if db.run("INSERT OR IGNORE INTO import_run VALUES (?, ?, ?)", values)? == 0 {
            db.run("UPDATE import_run SET replaced = ?3 WHERE run = ?1 AND import = ?2", values)?;
        }
        Ok(())
    }

    pub fn delete(&self, db: &Db) -> Result<()> {
        db.run("DELETE FROM import_run WHERE run = ? AND import = ?", [self.run, self.import])
            .map(drop)
    }

    pub fn has_added(&self) -> bool {
        self.replaced.as_ref().is_some_and(Vec::is_empty)
    }
}

/// Records a new import, and returns its number.
pub fn begin(db: &Db, description: &ImportDescription) -> Result<i64> {
    db.prepare("INSERT INTO import (description) VALUES (?)")?.insert([to_json(description)?])
}

/// Records an import of another database, unless it is known, and returns its number here. None if
/// it has been undone.
pub fn adopt(db: &Db, record: &ImportRecord) -> Result<Option<i64>> {
    let ImportRecord { description, added, updated, unchanged, undone_ms, .. } = record;
    let description = to_json(description)?;
    let sql = "INSERT INTO import (description, added, updated, unchanged, undone_ms)
        SELECT ?1, ?2, ?3, ?4, ?5 WHERE NOT EXISTS (SELECT 1 FROM import WHERE description = ?1)";
    db.run(sql, params![description, added, updated, unchanged, undone_ms])?;
    let sql = "SELECT id FROM import WHERE description = ? AND undone_ms IS NULL";
    db.first(sql, [description], |row| row.get(0))
}

/// Adds a batch to an import's counts. False if there is no such import, or it is being undone.
pub fn count(db: &Db, import: i64, batch: &Imported) -> Result<bool> {
    let sql = "UPDATE import SET added = added + :added, updated = updated + :updated,
               unchanged = unchanged + :unchanged WHERE id = :id AND undone_to_run = 0 AND undone_ms IS NULL";
    let values = named_params! {
        ":id": import,
        ":added": batch.added,
        ":updated": batch.updated,
        ":unchanged": batch.unchanged,
    };
    Ok(db.run(sql, values)? > 0)
}

/// Every import, oldest first.
pub fn list(db: &Db) -> Result<Vec<ImportRecord>> {
    db.all("SELECT * FROM import ORDER BY id", [], |row| {
        Ok(ImportRecord {
            number: row.get("id")?,
            description: from_json(&row.get::<_, String>("description")?)?,
            added: row.get("added")?,
            updated: row.get("updated")?,
            unchanged: row.get("unchanged")?,
            undone_ms: row.get("undone_ms")?,
        })
    })
}

/// Whether an import has been undone. None if there is no such import.
pub fn is_undone(db: &Db, import: i64) -> Result<Option<bool>> {
    db.first("SELECT undone_ms IS NOT NULL FROM import WHERE id = ?", [import], |row| row.get(0))
}

/// Fails unless the import exists, and has not been undone.
pub fn require_undoable(db: &Db, import: i64) -> crate::error::Result<()> {
    let why = match is_undone(db, import)? {
        None => format!("there is no import {import}"),
        Some(true) => format!("import {import} has been undone already"),
        Some(false) => return Ok(()),
    };
    Err(crate::error::Error::Request(format!("{why}; see `gpuacct import --list`")))
}

/// The runs that an import has an entry for.
pub fn runs(db: &Db, import: i64) -> Result<Vec<i64>> {
    db.all("SELECT run FROM import_run WHERE import = ?", [import], |row| row.get(0))
}

/// What each import did to a run, oldest first.
pub fn of_run(db: &Db, run: Option<i64>) -> Result<Vec<Entry>> {
    let Some(run) = run else { return Ok(vec![]) };
    db.all(
        "SELECT run, import, replaced FROM import_run WHERE run = ? ORDER BY import",
        [run],
        Entry::read,
    )
}

/// Makes a run independent of every import.
pub fn forget_run(db: &Db, run: i64) -> Result<()> {
    db.run("DELETE FROM import_run WHERE run = ?", [run]).map(drop)
}

/// The next runs to undo. It notes that the undo has come that far.
pub fn take_for_undo(db: &Db, import: i64, limit: usize) -> Result<Vec<i64>> {
    let sql = "SELECT run FROM import_run WHERE import = :id
               AND run > (SELECT undone_to_run FROM import WHERE id = :id) ORDER BY run LIMIT :limit";
    let runs: Vec<i64> =
        db.all(sql, named_params! { ":id": import, ":limit": limit }, |row| row.get(0))?;
    if let Some(&run) = runs.last() {
        db.run("UPDATE import SET undone_to_run = ? WHERE id = ?", [run, import])?;
    }
    Ok(runs)
}

pub fn mark_undone(db: &Db, import: i64, now: WallMs) -> Result<()> {
    db.run("UPDATE import SET undone_ms = ? WHERE id = ?", [now.0, import]).map(drop)
}
