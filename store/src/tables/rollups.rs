//! Sums over whole days and months, each packed into one row.
//!
//! A rollup is only the saved result of a scan. Whatever could change it deletes it in the same
//! transaction, and [`crate::tidy`] makes it again. So a report is right with any of them missing,
//! and with any left from another time zone.

use gpuacct_units::period::Window;
use rusqlite::types::Type;
use rusqlite::{Error, Result, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::names::Db;

/// The numbers are stored. A sheet whose cells change in form or meaning gets a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sheet {
    Owners = 1,
    Nodes = 2,
    Waste = 3,
    Cards = 4,
    /// Far smaller than `Owners`, and enough for most reports.
    Payers = 5,
}

/// What a sheet is made from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Basis {
    /// Those that are not open. Open runs change all the time, and are always scanned.
    Runs,
    Segments,
}

impl Basis {
    pub const ALL: [Self; 2] = [Self::Runs, Self::Segments];

    /// Their rollups are made together, and deleted together.
    pub fn sheets(self) -> &'static [Sheet] {
        match self {
            Self::Runs => &[Sheet::Payers, Sheet::Owners, Sheet::Nodes, Sheet::Waste],
            Self::Segments => &[Sheet::Cards],
        }
    }
}

/// A stretch of a window, with the row that holds its sums if there is one.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    pub window: Window,
    pub row: Option<i64>,
}

pub fn drop_stale(db: &Db) -> Result<()> {
    let mut stale = db.stale.take();
    stale.sort_unstable_by_key(|&(basis, span)| (basis, span.start_ms));
    // No rollup fits between spans that are less than an hour apart.
    stale.dedup_by(|(basis, span), (kept_basis, kept)| {
        let joins = basis == kept_basis && span.start_ms <= kept.end_ms + 3_600_000;
        if joins {
            *kept = kept.hull(*span);
        }
        joins
    });
    for (basis, span) in stale {
        for &sheet in basis.sheets() {
            let sql = "DELETE FROM rollup WHERE sheet = ? AND end_ms > ? AND start_ms <= ?";
            db.run(sql, [sheet as i64, span.start_ms, span.end_ms])?;
        }
    }
    Ok(())
}

pub fn clear(db: &Db, basis: Basis) -> Result<()> {
    basis.sheets().iter().try_for_each(|&sheet| {
        db.run("DELETE FROM rollup WHERE sheet = ?", [sheet as i64]).map(drop)
    })
}

/// By their start, and then the longest first.
pub fn starting_in(db: &Db, sheet: Sheet, window: Window) -> Result<Vec<Part>> {
    let sql = "SELECT start_ms, end_ms, rowid FROM rollup
        WHERE sheet = ?1 AND end_ms > ?2 AND end_ms < ?3 + 32 * 86400000 AND start_ms >= ?2 AND start_ms < ?3
        ORDER BY start_ms, end_ms DESC";
    db.all(sql, [sheet as i64, window.start_ms, window.end_ms], |row| {
        let (start_ms, end_ms, row) = row.try_into()?;
        Ok(Part { window: Window { start_ms, end_ms }, row })
    })
}

/// Covers `window` exactly and in order, with rollups where `sheet` has them.
pub fn cover(db: &Db, sheet: Option<Sheet>, window: Window) -> Result<Vec<Part>> {
    let (mut parts, mut start_ms) = (Vec::new(), window.start_ms);
    let gap = |start_ms, end_ms| {
        (start_ms < end_ms).then_some(Part { window: Window { start_ms, end_ms }, row: None })
    };
    for part in sheet.map_or(Ok(vec![]), |sheet| starting_in(db, sheet, window))? {
        if part.window.start_ms >= start_ms && part.window.end_ms <= window.end_ms {
            parts.extend(gap(start_ms, part.window.start_ms).into_iter().chain([part]));
            start_ms = part.window.end_ms;
        }
    }
    parts.extend(gap(start_ms, window.end_ms));
    Ok(parts)
}

pub fn read<T: DeserializeOwned>(db: &Db, row: i64, mut visit: impl FnMut(T)) -> Result<()> {
    db.prepare_cached("SELECT cells FROM rollup WHERE rowid = ?")?.query_row([row], |row| {
        let mut bytes = row.get_ref(0)?.as_blob()?;
        while !bytes.is_empty() {
            let (cell, rest) = postcard::take_from_bytes(bytes).map_err(|_| {
                let why = "a rollup is damaged; run `gpuacct db rebuild`";
                Error::FromSqlConversionFailure(0, Type::Blob, why.into())
            })?;
            visit(cell);
            bytes = rest;
        }
        Ok(())
    })
}

/// In the order of their keys, so that equal sums give equal bytes.
pub fn pack<K: Ord + Serialize, V: Serialize>(
    cells: impl IntoIterator<Item = (K, V)>,
) -> Result<Vec<u8>> {
    let mut cells: Vec<_> = cells.into_iter().collect();
    cells.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    let packed = cells.iter().try_fold(Vec::new(), |bytes, cell| postcard::to_extend(cell, bytes));
    packed.map_err(|error| Error::ToSqlConversionFailure(error.into()))
}

pub fn save(db: &Db, sheet: Sheet, window: Window, cells: &[u8]) -> Result<()> {
    let values = params![sheet as i64, window.end_ms, window.start_ms, cells];
    db.run(
        "INSERT OR REPLACE INTO rollup (sheet, end_ms, start_ms, cells) VALUES (?, ?, ?, ?)",
        values,
    )
    .map(drop)
}
