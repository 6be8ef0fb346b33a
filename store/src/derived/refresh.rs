//! Brings verdicts and rollups up to date, a little at a time, so that ingest can go on between.

use std::time::{Duration, Instant};

use gpuacct_units::period::{Window, Zone};

use crate::answer::{self, Site};
use crate::names::Db;
use crate::rollup::{self, Basis};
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
    let Some(extent) = answer::extent(db, &site.zone)? else { return Ok(has_worked) };
    let mut months: Vec<_> =
        periods(Window { end_ms: extent.end_ms.min(now_ms), ..extent }, |ms| {
            site.zone.month_around(ms)
        })
        .collect();
    // The latest are asked for most.
    while let Some(month) = months.pop() {
        for basis in Basis::ALL {
            for window in missing(db, &site.zone, basis, month, now_ms)? {
                if has_worked && started.elapsed() >= STEP_TIME {
                    return Ok(true);
                }
                for (sheet, cells) in answer::roll_up(db, site, basis, window, window == month)? {
                    rollup::save(db, sheet, window, &cells)?;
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
fn missing(db: &Db, zone: &Zone, basis: Basis, month: Window, now_ms: i64) -> Result<Vec<Window>> {
    let mut known = Vec::new();
    for &sheet in basis.sheets() {
        known.extend(rollup::starting_in(db, sheet, month)?);
    }
    let is_whole = |window: &Window| {
        known.iter().filter(|part| part.window == *window).count() == basis.sheets().len()
    };
    if is_whole(&month) {
        return Ok(vec![]);
    }
    let mut wanted: Vec<_> = periods(month, |ms| zone.day_window(ms)).chain([month]).collect();
    // The others are from another time zone. A month's own would stand in for its days.
    for part in known.iter().filter(|part| part.window == month || !wanted.contains(&part.window)) {
        db.run("DELETE FROM rollup WHERE rowid = ?", [part.row])?;
    }
    wanted.retain(|window| window.end_ms <= now_ms && !is_whole(window));
    Ok(wanted)
}
