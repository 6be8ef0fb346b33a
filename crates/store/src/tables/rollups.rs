//! Sums over whole days and months, and the sheets of days' packs, each in one row.
//!
//! A rollup is only the saved result of a scan. Whatever could change it deletes it in the same
//! transaction, and `derived::refresh` makes it again. So a report is right with any of them
//! missing, and with any left from another time zone.

use std::rc::Rc;

use gpuacct_units::millis::DAY_MS;
use gpuacct_units::period::Window;
use rusqlite::types::Type;
use rusqlite::{Error, ErrorCode, Result, named_params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::db::Db;
use crate::rollup_kind::RollupKind;

/// A stretch of a window, with the row that holds its sums if there is one.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    pub window: Window,
    pub row: Option<i64>,
}

pub fn damaged() -> Error {
    let why = "a rollup is damaged; run `gpuacct db rebuild`";
    Error::FromSqlConversionFailure(0, Type::Blob, why.into())
}

pub fn unpackable(error: postcard::Error) -> Error {
    Error::ToSqlConversionFailure(error.into())
}

pub fn clear(db: &Db, kinds: &[RollupKind]) -> Result<()> {
    for &kind in kinds {
        db.run("DELETE FROM rollup WHERE sheet = ?", [kind as i64])?;
    }
    Ok(())
}

/// The rollups that start in `window`, by their start and then the longest first.
pub fn starting_in(db: &Db, kind: RollupKind, window: Window) -> Result<Vec<Part>> {
    let sql = "SELECT start_ms, end_ms, rowid AS row FROM rollup
        WHERE sheet = :kind AND end_ms > :from AND end_ms < :to + 32 * 86400000
            AND start_ms >= :from AND start_ms < :to
        ORDER BY start_ms, end_ms DESC";
    let values =
        named_params! { ":kind": kind as i64, ":from": window.start_ms, ":to": window.end_ms };
    db.all(sql, values, |row| {
        let window = Window { start_ms: row.get("start_ms")?, end_ms: row.get("end_ms")? };
        Ok(Part { window, row: row.get("row")? })
    })
}

/// Covers `window` exactly and in order, with rollups where there are some of `kind`.
pub fn cover(db: &Db, kind: Option<RollupKind>, window: Window) -> Result<Vec<Part>> {
    Ok(cover_with(kind.map_or(Ok(vec![]), |kind| starting_in(db, kind, window))?, window))
}

/// The same without the window's own rollup.
pub fn cover_by_parts(db: &Db, kind: RollupKind, window: Window) -> Result<Vec<Part>> {
    let stored = starting_in(db, kind, window)?.into_iter();
    Ok(cover_with(stored.filter(|part| part.window != window), window))
}

fn cover_with(stored: impl IntoIterator<Item = Part>, window: Window) -> Vec<Part> {
    let mut parts = Vec::new();
    let mut start_ms = window.start_ms;
    let gap = |start_ms, end_ms| {
        (start_ms < end_ms).then_some(Part { window: Window { start_ms, end_ms }, row: None })
    };
    for part in stored {
        if part.window.start_ms >= start_ms && part.window.end_ms <= window.end_ms {
            parts.extend(gap(start_ms, part.window.start_ms).into_iter().chain([part]));
            start_ms = part.window.end_ms;
        }
    }
    parts.extend(gap(start_ms, window.end_ms));
    parts
}

/// Cuts `window` into stretches, in order, each with the day of the pack that has all of it, if one does.
pub fn overlay(
    db: &Db,
    kind: Option<RollupKind>,
    window: Window,
) -> Result<Vec<(Window, Option<Window>)>> {
    let near = Window { start_ms: window.start_ms - 2 * DAY_MS, ..window };
    let mut stretches = Vec::new();
    let mut rest = window;
    for Part { window: day, .. } in kind.map_or(Ok(vec![]), |kind| starting_in(db, kind, near))? {
        let within = day.clamp(rest);
        if within.length_ms() > 0 {
            stretches.push((Window { end_ms: within.start_ms, ..rest }, None));
            stretches.push((within, Some(day)));
            rest.start_ms = within.end_ms;
        }
    }
    stretches.push((rest, None));
    stretches.retain(|(stretch, _)| stretch.length_ms() > 0);
    Ok(stretches)
}

/// Reads them straight into their own memory, where a query would copy them once more.
pub fn bytes(db: &Db, row: i64) -> Result<Rc<[u8]>> {
    let blob = db.blob(c"rollup", c"cells", row).map_err(|error| {
        let is_no_blob = error.sqlite_error_code() == Some(ErrorCode::Unknown);
        if is_no_blob { damaged() } else { error }
    })?;
    let mut bytes = Rc::from_iter(std::iter::repeat_n(0, blob.len()));
    blob.read_at_exact(Rc::make_mut(&mut bytes), 0)?;
    Ok(bytes)
}

/// Gives each cell of a rollup that [`pack`] has made to `visit`.
pub fn read<T: DeserializeOwned>(db: &Db, row: i64, mut visit: impl FnMut(T)) -> Result<()> {
    db.one("SELECT cells FROM rollup WHERE rowid = ?", [row], |row| {
        let mut bytes = row.get_ref(0)?.as_blob()?;
        while !bytes.is_empty() {
            let (cell, rest) = postcard::take_from_bytes(bytes).map_err(|_| damaged())?;
            visit(cell);
            bytes = rest;
        }
        Ok(())
    })
}

/// Packs cells in the order of their keys, so that equal sums give equal bytes.
pub fn pack<K: Ord + Serialize, V: Serialize>(
    cells: impl IntoIterator<Item = (K, V)>,
) -> Result<Vec<u8>> {
    let mut cells: Vec<_> = cells.into_iter().collect();
    cells.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    let packed = cells.iter().try_fold(Vec::new(), |bytes, cell| postcard::to_extend(cell, bytes));
    packed.map_err(unpackable)
}

pub fn save(db: &Db, kind: RollupKind, window: Window, cells: &[u8]) -> Result<()> {
    db.run(
        "INSERT OR REPLACE INTO rollup (sheet, start_ms, end_ms, cells) VALUES (:kind, :from, :to, :cells)",
        named_params! { ":kind": kind as i64, ":from": window.start_ms, ":to": window.end_ms, ":cells": cells },
    )?;
    Ok(())
}

/// The packed cells of the rollup that has exactly this window.
pub fn packed(db: &Db, kind: RollupKind, window: Window) -> Result<Option<Rc<[u8]>>> {
    let row = db.first(
        "SELECT rowid FROM rollup WHERE sheet = :kind AND start_ms = :from AND end_ms = :to",
        named_params! { ":kind": kind as i64, ":from": window.start_ms, ":to": window.end_ms },
        |row| row.get(0),
    )?;
    row.map(|row| bytes(db, row)).transpose()
}
