//! Brings stored findings and rollups up to date, a little at a time, so that ingest can go on.

use std::time::{Duration, Instant};

use gpuacct_units::millis::WallMs;
use gpuacct_units::period::{Window, Zone};

use super::{blocks, findings, offers, roll_up, scan};
use crate::cores;
use crate::db::Db;
use crate::error::Result;
use crate::rollup_kind::Basis;
use crate::site::Site;
use crate::tables::rollups;

/// How long one step may hold the write lock.
pub const STEP_TIME: Duration = Duration::from_millis(100);

const ENOUGH_FOR_A_STEP: usize = 100;

/// Throws all stored findings, rollups and summaries of blocks away.
pub fn discard_derived(db: &Db, site: &Site) -> Result<()> {
    db.run("DELETE FROM rollup", [])?;
    db.run("DELETE FROM run_block", [])?;
    Ok(findings::start_over(db, &site.rules)?)
}

/// Works for about a tenth of a second. False if there was nothing to do.
pub fn refresh_derived(db: &Db, site: &Site, now: WallMs) -> Result<bool> {
    findings::adopt(db, &site.rules)?;
    offers::adopt(db, now)?;
    let deadline = Instant::now() + STEP_TIME;
    let mut has_worked = false;
    while findings::catch_up(db, deadline)?
        || blocks::summarise_some(db, deadline)?
        || roll_up_some(db, site, now, deadline)?
    {
        has_worked = true;
        if Instant::now() >= deadline {
            break;
        }
    }
    Ok(has_worked)
}

/// The rollups of one basis, for a day or a month.
struct Wanted {
    basis: Basis,
    window: Window,
    is_month: bool,
}

/// Makes some of the rollups that are missing, until `deadline`. False if none is.
fn roll_up_some(db: &Db, site: &Site, now: WallMs, deadline: Instant) -> Result<bool> {
    let Some(extent) = scan::months_with_runs(db, &site.zone)? else { return Ok(false) };
    let past = Window { end_ms: extent.end_ms.min(now.0), ..extent };
    let months: Vec<_> = periods(past, |ms| site.zone.month_around(ms)).collect();
    let mut wanted = Vec::new();
    // The latest months are asked for most.
    for month in months.into_iter().rev() {
        for basis in Basis::ALL {
            let windows = missing(db, &site.zone, basis, month, now)?;
            let is_month = windows == [month];
            // A month is added up from its days, and so waits for them.
            let ready = windows.into_iter().filter(|&window| is_month || window != month);
            wanted.extend(ready.map(|window| Wanted { basis, window, is_month }));
        }
        if wanted.len() >= ENOUGH_FOR_A_STEP {
            break;
        }
    }
    let made = cores::map_until(db, &wanted, deadline, |db, it| match it.is_month {
        true => roll_up::from_days(db, it.basis, it.window),
        false => roll_up::from_tables(db, site, it.basis, it.window),
    })?;
    for (Wanted { window, .. }, packed) in wanted.iter().zip(made) {
        packed.iter().try_for_each(|it| rollups::save(db, it.kind, *window, &it.cells))?;
    }
    Ok(!wanted.is_empty())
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
