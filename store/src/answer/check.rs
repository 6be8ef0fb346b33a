//! `gpuacct db check`: works out again all that is derived, and compares it with what is stored.

use gpuacct_analysis::ledger::settle_node;
use gpuacct_billing::closing::{Level, Terms};
use gpuacct_protocol::query::Health;
use gpuacct_units::period::{Month, Window};

use crate::db::Db;
use crate::derived::context::Context;
use crate::derived::{findings, roll_up};
use crate::error::Result;
use crate::rollup_kind::Basis;
use crate::tables::rollups::{self, Part};
use crate::tables::runs::{self, RunRow};
use crate::tables::statement_lines::StatementLines;
use crate::tables::statements::{self, Checksum};
use crate::tables::{detail, ledger, segments};

const MAX_PROBLEMS: usize = 100;

pub fn check(context @ Context { db, .. }: &Context) -> Result<Health> {
    let text = |row: &rusqlite::Row| row.get::<_, String>(0);
    let mut problems =
        db.all("SELECT * FROM pragma_integrity_check WHERE integrity_check != 'ok'", [], text)?;
    if !problems.is_empty() {
        return Ok(Health { runs: 0, problems });
    }
    for sql in [
        "SELECT DISTINCT 'a row of ' || \"table\" || ' lacks its ' || parent FROM pragma_foreign_key_check",
        "SELECT 'job ' || job_id || ' has measurements that belong to no run' FROM stay
         WHERE NOT EXISTS (SELECT 1 FROM run WHERE run.id = stay.run) LIMIT 100",
    ] {
        problems.extend(db.all(sql, [], text)?);
    }

    problems.extend(damaged_months(db));

    let has_findings = context.has_current_findings()?;
    let mut count = 0;
    runs::for_each(db, |run| {
        count += 1;
        if problems.len() < MAX_PROBLEMS
            && !(has_right_ledger(db, &run)? && (!has_findings || has_right_findings(db, &run)?))
        {
            problems.push(format!(
                "the totals of job {} on {} differ from its records",
                run.job_id(),
                run.cluster()
            ));
        }
        Ok(())
    })?;
    problems.extend(wrong_rollups(context)?.into_iter().take(MAX_PROBLEMS));
    Ok(Health { runs: count, problems })
}

/// Describes the closed months that are no longer as they were closed.
fn damaged_months(db: &Db) -> Vec<String> {
    let is_intact = |month: Month, terms: &Terms| -> Result<bool> {
        // A month may have been damaged before an upgrade gave it its checksum.
        for level in Level::ALL {
            statements::issued_in(db, month, level, &mut |_| Ok(()))?;
        }
        statements::classes(db, month)?;
        Ok(Checksum::of_stored(db, month, terms)?.verify(db, month)?
            && StatementLines::of_stored(db, month)?.are_saved(db, month)?)
    };
    match statements::closed_months(db) {
        Ok(closed) => (closed.0.iter())
            .filter(|(month, terms)| !is_intact(**month, terms).unwrap_or(false))
            .map(|(month, _)| format!("the statement of {month} is not as it was closed"))
            .collect(),
        Err(error) => vec![error.to_string()],
    }
}

/// Works the run's ledger out again from its segments and facts.
fn has_right_ledger(db: &Db, run: &RunRow) -> rusqlite::Result<bool> {
    let facts = run.facts();
    let stays = detail::stays_of(db, run)?;
    let stays: Vec<_> = stays.iter().collect();
    let mut expected = ledger::condense(db, &detail::unreported(db, facts.as_ref(), &stays)?)?;
    let mut nodes = detail::by_node(db, &stays, |_| true, segments::of_stay)?;
    nodes.sort_by_key(|measured| measured.node);
    for measured in nodes {
        expected.extend(ledger::condense(db, &settle_node(&measured.segments, facts.as_ref()))?);
    }
    Ok(ledger::of_run(db, run.id)? == expected)
}

fn has_right_findings(db: &Db, run: &RunRow) -> rusqlite::Result<bool> {
    Ok(runs::findings(db, run.id)? == findings::of_stored_run(db, run.clone())?)
}

/// Works each rollup out again without the help of others, and describes those that differ.
fn wrong_rollups(Context { db, site, .. }: &Context) -> Result<Vec<String>> {
    let mut problems = Vec::new();
    for basis in Basis::ALL {
        for Part { window, .. } in rollups::starting_in(db, basis.kinds()[0], Window::ALL_TIME)? {
            for expected in roll_up::from_tables(db, site, basis, window)? {
                if rollups::packed(db, expected.kind, window)? != Some(expected.cells) {
                    let day = site.zone.local(window.start_ms).date();
                    problems.push(format!(
                        "a rollup from {day} differs from the ledger; run `gpuacct db rebuild`"
                    ));
                }
            }
        }
    }
    Ok(problems)
}
