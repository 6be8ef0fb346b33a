//! `gpuacct db check`: tells damage to the records from derived data that is merely wrong.

use std::ops::RangeInclusive;

use gpuacct_protocol::query::Health;
use gpuacct_units::period::Window;

use crate::cores;
use crate::db::Db;
use crate::derived::context::Context;
use crate::derived::findings;
use crate::derived::roll_up::{self, PackedRollup};
use crate::derived::verify::{self, Soundness, Verdict, if_readable};
use crate::error::Result;
use crate::rollup_kind::{Basis, RollupKind};
use crate::site::Site;
use crate::tables::{rollups, runs, statements};

/// The most lines about damage, and the most about derived data.
const MAX_PROBLEMS: usize = 100;

pub fn check(context @ Context { db, .. }: &Context) -> Result<Health> {
    let text = |row: &rusqlite::Row| row.get::<_, String>(0);
    let problems =
        db.all("SELECT * FROM pragma_integrity_check WHERE integrity_check != 'ok'", [], text)?;
    let mut health = Health { runs: 0, problems, stale: vec![] };
    if !health.problems.is_empty() {
        return Ok(health);
    }
    for sql in [
        "SELECT DISTINCT 'a row of ' || \"table\" || ' lacks its ' || parent FROM pragma_foreign_key_check",
        "SELECT 'job ' || job_id || ' has measurements that belong to no run' FROM stay
         WHERE NOT EXISTS (SELECT 1 FROM run WHERE run.id = stay.run) LIMIT 100",
    ] {
        health.problems.extend(db.all(sql, [], text)?);
    }
    check_months(db, &mut health)?;
    check_runs(context, &mut health)?;
    // Rollups are compared with the runs' totals, which must be right for that.
    if health.problems.is_empty() && health.stale.is_empty() {
        check_rollups(context, &mut health)?;
    }
    Ok(health)
}

fn add_line(lines: &mut Vec<String>, line: String) {
    if lines.len() < MAX_PROBLEMS {
        lines.push(line);
    }
}

fn check_months(db: &Db, health: &mut Health) -> Result<()> {
    let Some(closed) = if_readable(statements::closed_months(db))? else {
        health.problems.push("the list of closed months cannot be read".into());
        return Ok(());
    };
    for (&month, terms) in &closed.0 {
        match verify::closed_month(db, month, terms)? {
            Soundness::Sound => {}
            Soundness::Stale => health
                .stale
                .push(format!("the view `billed` differs from the statement of {month}")),
            Soundness::Damaged => {
                health.problems.push(format!("the statement of {month} is not as it was closed"))
            }
        }
    }
    Ok(())
}

fn check_runs(Context { db, site, .. }: &Context, health: &mut Health) -> Result<()> {
    let mut last = i64::MAX;
    while let batches @ [.., oldest] = &runs::batches_down_from(db, last)?[..] {
        last = oldest.start() - 1;
        for found in cores::map(db, batches, |db, ids| check_batch(db, site, ids))? {
            health.runs += found.runs;
            found.problems.into_iter().for_each(|line| add_line(&mut health.problems, line));
            found.stale.into_iter().for_each(|line| add_line(&mut health.stale, line));
        }
    }
    Ok(())
}

fn check_batch(db: &Db, site: &Site, ids: &RangeInclusive<i64>) -> Result<Health> {
    let mut health = Health { runs: 0, problems: vec![], stale: vec![] };
    for Verdict { run, ledger, better_findings } in verify::runs_among(db, ids)? {
        health.runs += 1;
        if ledger == Soundness::Damaged {
            let job = job_of(db, run)?;
            health.problems.push(format!("the records of {job} are missing or unreadable"));
        } else if ledger == Soundness::Stale
            || better_findings.is_some() && findings::are_current(db, &site.rules)?
        {
            let job = job_of(db, run)?;
            health.stale.push(format!("the totals of {job} differ from its records"));
        }
    }
    Ok(health)
}

/// Names a run's job, whatever the state of its row.
fn job_of(db: &Db, run: i64) -> Result<String> {
    let sql = "SELECT format('job %s on %s', job_id, coalesce(text, 'a cluster'))
        FROM run LEFT JOIN label ON label.id = cluster WHERE run.id = ?";
    Ok(db.one(sql, [run], |row| row.get(0))?)
}

fn check_rollups(Context { db, site, .. }: &Context, health: &mut Health) -> Result<()> {
    let mut stored = Vec::new();
    for basis in Basis::ALL {
        let parts = rollups::starting_in(db, basis.kinds()[0], Window::ALL_TIME)?;
        stored.extend(parts.into_iter().map(|part| (basis, part.window)));
    }
    let verdicts =
        cores::map(db, &stored, |db, &(basis, window)| is_right(db, site, basis, window))?;
    for ((_, window), _) in stored.iter().zip(verdicts).filter(|(_, is_right)| !is_right) {
        let day = site.zone.local(window.start_ms).date();
        add_line(&mut health.stale, format!("a rollup from {day} differs from the ledger"));
    }
    Ok(())
}

/// Works a day's rollups out again from the tables, and a month's from those of its days.
fn is_right(db: &Db, site: &Site, basis: Basis, window: Window) -> Result<bool> {
    // A writer may have deleted them since they were listed.
    if if_readable(rollups::packed(db, basis.kinds()[0], window))? == Some(None) {
        return Ok(true);
    }
    let of_days = roll_up::has_days(db, basis, window)?
        .then(|| if_readable(roll_up::from_days(db, basis, window)));
    let expected = match of_days.transpose()?.flatten() {
        Some(expected) => expected,
        None => roll_up::from_tables(db, site, basis, window)?,
    };
    for PackedRollup { kind, cells } in expected {
        let stored = if_readable(rollups::packed(db, kind, window))?;
        // After an edit of the rules, some kinds stay until the runs have been judged again, and then go.
        let is_awaited = RollupKind::OF_FINDINGS.contains(&kind)
            && (stored == Some(None) || findings::are_being_renewed(db)?);
        if !is_awaited && stored.flatten().as_deref() != Some(&cells) {
            return Ok(false);
        }
    }
    Ok(true)
}
