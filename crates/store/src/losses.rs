//! Finds what an earlier copy of a database has, and the database has lost.
//!
//! The two files can be of any released format, and are compared as they are. A run's times can be
//! corrected, and two runs can become one, so a job counts as there if its id is, at about that time.

use std::collections::HashSet;

use gpuacct_record::CLOCK_SLACK_S;
use gpuacct_units::millis::DAY_MS;
use rusqlite::{Connection, Result};

/// What is gone, other than by a prune or the undoing of an import.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Losses {
    /// The jobs that are gone, or whose measurements are.
    pub jobs: usize,
    pub closed_months: usize,
    pub credits: usize,
}

/// With `last_rows`, only so many of the runs and stays that the copy stored last are looked for.
pub fn between(copy: &Connection, database: &Connection, last_rows: Option<u32>) -> Result<Losses> {
    // One snapshot, so that a prune meanwhile is seen together with its note.
    let _snapshot = database.unchecked_transaction()?;
    let pruned = values(database, "pruned", "before_ms")?;
    let pruned_ms = pruned.iter().filter_map(|it| it.parse::<i64>().ok()).max();
    let kept_from_ms = pruned_ms.map_or(i64::MIN, |ms| ms + CLOCK_SLACK_S * 1000);

    // The runs of an import that the database knows may have been undone, or corrected by another.
    let imports = |file| values(file, "import", "id || ' ' || description");
    let (before, now) = (imports(copy)?, imports(database)?);
    let shared = Vec::from_iter(before.intersection(&now).filter_map(|it| it.split(' ').next()));
    let not_imported = match shared.join(",") {
        ids if ids.is_empty() => ids,
        ids => format!(
            "AND NOT EXISTS (SELECT 1 FROM import_run WHERE import_run.run = run.id AND import IN ({ids}))"
        ),
    };

    let mut jobs = HashSet::new();
    for (table, start, condition) in [("run", "start_ms", &*not_imported), ("stay", "seen_ms", "")]
    {
        let mut stored = copy.prepare(&format!(
            "SELECT job_id, {start}, end_ms FROM {table} WHERE +{start} >= ? {condition}
             ORDER BY id DESC LIMIT ?"
        ))?;
        let mut find = database.prepare(&format!(
            "SELECT 1 FROM {table} WHERE job_id = ?1
             AND +end_ms >= ?2 - {DAY_MS} AND +{start} <= ?3 + {DAY_MS}"
        ))?;
        let mut rows = stored.query([kept_from_ms, last_rows.map_or(-1, i64::from)])?;
        while let Some(row) = rows.next()? {
            let job: (i64, i64, i64) = row.try_into()?;
            if !find.exists(job)? {
                jobs.insert(job.0);
            }
        }
    }
    let missing = |table, key| -> Result<usize> {
        Ok(values(copy, table, key)?.difference(&values(database, table, key)?).count())
    };
    Ok(Losses {
        jobs: jobs.len(),
        closed_months: missing("statement", "period")?,
        // A merge gives credits new numbers.
        credits: missing("credit", "at_ms || ' ' || amount")?,
    })
}

/// An expression's values in a table, as text. There are none if the file's format lacks the table.
fn values(file: &Connection, table: &str, expression: &str) -> Result<HashSet<String>> {
    if !file.prepare("SELECT 1 FROM sqlite_schema WHERE name = ?")?.exists([table])? {
        return Ok(HashSet::new());
    }
    let mut select = file.prepare(&format!("SELECT CAST({expression} AS TEXT) FROM {table}"))?;
    select.query_map([], |row| row.get(0))?.collect()
}
