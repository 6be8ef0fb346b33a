//! `gpuacct db check`: tells damage to the records from derived data that is merely wrong.

use gpuacct_protocol::query::Health;
use gpuacct_units::period::Window;

use crate::db::Db;
use crate::derived::context::Context;
use crate::derived::roll_up;
use crate::derived::verify::{self, Soundness, Verdict, if_readable};
use crate::error::Result;
use crate::rollup_kind::{Basis, RollupKind};
use crate::tables::rollups::{self, Part};
use crate::tables::statements;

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

fn check_runs(context @ Context { db, .. }: &Context, health: &mut Health) -> Result<()> {
    let has_findings = context.has_current_findings()?;
    let mut last = i64::MAX;
    while let verdicts @ [.., oldest] = &verify::runs_down_from(db, last)?[..] {
        last = oldest.run - 1;
        health.runs += verdicts.len() as u64;
        for Verdict { run, ledger, better_findings } in verdicts {
            if *ledger == Soundness::Damaged {
                let job = job_of(db, *run)?;
                add_line(
                    &mut health.problems,
                    format!("the records of {job} are missing or unreadable"),
                );
            } else if *ledger == Soundness::Stale || has_findings && better_findings.is_some() {
                let job = job_of(db, *run)?;
                add_line(&mut health.stale, format!("the totals of {job} differ from its records"));
            }
        }
    }
    Ok(())
}

/// Names a run's job, whatever the state of its row.
fn job_of(db: &Db, run: i64) -> Result<String> {
    let sql = "SELECT format('job %s on %s', job_id, coalesce(text, 'a cluster'))
        FROM run LEFT JOIN label ON label.id = cluster WHERE run.id = ?";
    Ok(db.one(sql, [run], |row| row.get(0))?)
}

/// Works each rollup out again without the help of others.
fn check_rollups(Context { db, site, .. }: &Context, health: &mut Health) -> Result<()> {
    for basis in Basis::ALL {
        for Part { window, .. } in rollups::starting_in(db, basis.kinds()[0], Window::ALL_TIME)? {
            for expected in roll_up::from_tables(db, site, basis, window)? {
                let stored = if_readable(rollups::packed(db, expected.kind, window))?;
                // An edit of the rules takes some kinds away, until the runs have been judged again.
                if stored == Some(None) && RollupKind::OF_FINDINGS.contains(&expected.kind) {
                    continue;
                }
                let stored = stored.flatten();
                if stored.as_deref() != Some(&expected.cells) {
                    let day = site.zone.local(window.start_ms).date();
                    add_line(
                        &mut health.stale,
                        format!("a rollup from {day} differs from the ledger"),
                    );
                }
            }
        }
    }
    Ok(())
}
