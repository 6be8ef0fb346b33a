//! Brings stored findings and rollups up to date, a little at a time, so that ingest can go on.

use std::time::{Duration, Instant};

use gpuacct_units::millis::WallMs;
use gpuacct_units::period::{Window, Zone};

use super::{blocks, findings, roll_up, scan};
use crate::db::Db;
use crate::error::Result;
use crate::rollup_kind::Basis;
use crate::site::Site;
use crate::tables::rollups;

/// How long one step may hold the write lock.
pub const STEP_TIME: Duration = Duration::from_millis(100);

/// Throws all stored findings, rollups and summaries of blocks away.
pub fn discard_derived(db: &Db, site: &Site) -> Result<()> {
    db.run("DELETE FROM rollup", [])?;
    db.run("DELETE FROM run_block", [])?;
    Ok(findings::start_over(db, &site.rules)?)
}

/// Works for about a tenth of a second. False if there was nothing to do.
pub fn refresh_derived(db: &Db, site: &Site, now: WallMs) -> Result<bool> {
    findings::adopt(db, &site.rules)?;
    let started = Instant::now();
    let mut has_worked = false;
    while findings::catch_up(db)? {
        has_worked = true;
        if started.elapsed() >= STEP_TIME {
            return Ok(true);
        }
    }
    has_worked |= blocks::summarise_some(db, started + STEP_TIME)?;
    let Some(extent) = scan::months_with_runs(db, &site.zone)? else { return Ok(has_worked) };
    let past = Window { end_ms: extent.end_ms.min(now.0), ..extent };
    let months: Vec<_> = periods(past, |ms| site.zone.month_around(ms)).collect();
    // The latest months are asked for most.
    for month in months.into_iter().rev() {
        for basis in Basis::ALL {
            for window in missing(db, &site.zone, basis, month, now)? {
                if has_worked && started.elapsed() >= STEP_TIME {
                    return Ok(true);
                }
                let make = if window == month { roll_up::from_days } else { roll_up::from_tables };
                for rollup in make(db, site, basis, window)? {
                    rollups::save(db, rollup.kind, window, &rollup.cells)?;
                }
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
fn missing(db: &Db, zone: &Zone, basis: Basis, month: Window, now: WallMs) -> Result<Vec<Window>> {
    let mut known = Vec::new();
    for &kind in basis.kinds() {
        known.extend(rollups::starting_in(db, kind, month)?);
    }
    let is_complete = |window: &Window| {
        let count =
            if *window == month { basis.kinds_of_months().count() } else { basis.kinds().len() };
        known.iter().filter(|part| part.window == *window).count() == count
    };
    if is_complete(&month) {
        return Ok(vec![]);
    }
    let mut wanted: Vec<_> = periods(month, |ms| zone.day_window(ms)).chain([month]).collect();
    // A rollup that is not wanted was made in another time zone. The month's own rollups go too,
    // since the month must be added up from its days and not from itself.
    for part in known.iter().filter(|part| part.window == month || !wanted.contains(&part.window)) {
        db.run("DELETE FROM rollup WHERE rowid = ?", [part.row])?;
    }
    wanted.retain(|window| window.end_ms <= now.0 && !is_complete(window));
    Ok(wanted)
}
