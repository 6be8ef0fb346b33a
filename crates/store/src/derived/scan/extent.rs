//! The time that the stored runs cover.

use gpuacct_units::period::{Window, Zone};

use super::query::LONG_RUN_MS;
use crate::db::Db;
use crate::error::Result;

/// The time from the first run's start to the latest data. None if there is no run.
pub fn first_to_last(db: &Db) -> Result<Option<Window>> {
    let sql = format!(
        "SELECT (SELECT min(start_ms) FROM run),
            (SELECT max(end_ms) FROM run WHERE start_ms >= (SELECT max(start_ms) FROM run) - {LONG_RUN_MS}),
            (SELECT max(end_ms) FROM run WHERE end_ms - start_ms > {LONG_RUN_MS})"
    );
    let (first_ms, recent_ms, longest_ms): (Option<i64>, Option<i64>, Option<i64>) =
        db.one(&sql, [], |row| row.try_into())?;
    Ok(first_ms
        .zip(recent_ms.max(longest_ms))
        .map(|(start_ms, end_ms)| Window { start_ms, end_ms }))
}

/// The whole months that hold every run. None if there is no run.
pub fn months_with_runs(db: &Db, zone: &Zone) -> Result<Option<Window>> {
    let sql = format!(
        "SELECT (SELECT min(start_ms) FROM run), (SELECT max(start_ms) FROM run) + {LONG_RUN_MS},
            (SELECT max(end_ms) FROM run WHERE end_ms - start_ms > {LONG_RUN_MS})"
    );
    let (first_ms, last_ms, longest_ms): (Option<i64>, Option<i64>, Option<i64>) =
        db.one(&sql, [], |row| row.try_into())?;
    let ends = first_ms.zip(last_ms.max(longest_ms));
    Ok(ends.map(|(first_ms, last_ms)| zone.month_around(first_ms).hull(zone.month_around(last_ms))))
}
