//! Brings verdicts and rollups up to date, a little at a time, so that ingest can go on between.

use std::time::{Duration, Instant};

use gpuacct_analysis::period::{Window, Zone};

use crate::names::Db;
use crate::query::{self, Site};
use crate::rollup::{self, Sheet};
use crate::{Result, verdicts};

const STEP_TIME: Duration = Duration::from_millis(100);

/// False if there was nothing to do.
pub fn step(db: &Db, site: &Site, now_ms: i64, afresh: bool) -> Result<bool> {
    if afresh {
        db.run("DELETE FROM rollup", [])?;
        verdicts::start_over(db, &site.rules)?;
    }
    verdicts::adopt(db, &site.rules)?;
    let (started, mut has_worked) = (Instant::now(), afresh);
    while verdicts::catch_up(db)? {
        has_worked = true;
        if started.elapsed() >= STEP_TIME {
            return Ok(true);
        }
    }
    let Some(extent) = query::extent(db, &site.zone)? else { return Ok(has_worked) };
    let mut months: Vec<_> =
        periods(Window { end_ms: extent.end_ms.min(now_ms), ..extent }, |ms| {
            site.zone.month_around(ms)
        })
        .collect();
    // The latest are asked for most.
    while let Some(month) = months.pop() {
        for sheet in Sheet::ALL {
            for window in missing(db, &site.zone, sheet, month, now_ms)? {
                if has_worked && started.elapsed() >= STEP_TIME {
                    return Ok(true);
                }
                rollup::save(db, sheet, window, &query::roll_up(db, site, sheet, window, true)?)?;
                has_worked = true;
            }
        }
    }
    Ok(has_worked)
}

fn periods(window: Window, around: impl Fn(i64) -> Window) -> impl Iterator<Item = Window> {
    std::iter::successors(Some(around(window.start_ms)), move |last| Some(around(last.end_ms)))
        .take_while(move |period| period.start_ms < window.end_ms)
}

/// The days of a month that are over and lack a rollup, and then the month itself.
fn missing(db: &Db, zone: &Zone, sheet: Sheet, month: Window, now_ms: i64) -> Result<Vec<Window>> {
    let known: Vec<Window> =
        rollup::within(db, sheet, month)?.iter().map(|part| part.window).collect();
    if known.contains(&month) {
        return Ok(vec![]);
    }
    let mut wanted: Vec<_> = periods(month, |ms| zone.day_window(ms)).chain([month]).collect();
    // Any others that start in this month are from another time zone.
    let sql = "SELECT start_ms, end_ms, rowid FROM rollup WHERE sheet = ?1 AND end_ms > ?2 AND start_ms >= ?2 AND start_ms < ?3";
    for (start_ms, end_ms, row) in
        db.all(sql, [sheet as i64, month.start_ms, month.end_ms], |row| {
            <(i64, i64, i64)>::try_from(row)
        })?
    {
        if !wanted.contains(&Window { start_ms, end_ms }) {
            db.run("DELETE FROM rollup WHERE rowid = ?", [row])?;
        }
    }
    wanted.retain(|window| window.end_ms <= now_ms && !known.contains(window));
    Ok(wanted)
}
