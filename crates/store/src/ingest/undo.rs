//! Takes an import back. Measurements, and what nodes and `reconcile` have said, stay.

use gpuacct_protocol::change::Undone;
use gpuacct_record::JobFacts;
use gpuacct_units::millis::WallMs;

use super::settle::Draft;
use crate::db::Db;
use crate::error::Result;
use crate::tables::imports::{self, Entry, Replaced};
use crate::tables::prunable::FinalMonths;
use crate::tables::run_search::{self, JobKey};
use crate::tables::{known_names, runs, stays};

const BATCH_RUNS: usize = 2_000;

/// Undoes one batch of an import, and counts its runs. None once nothing is left to do.
pub fn undo(db: &Db, import: i64, now: WallMs) -> Result<Option<Undone>> {
    imports::require_undoable(db, import)?;
    let runs = imports::take_for_undo(db, import, BATCH_RUNS)?;
    let mut undone = Undone::default();
    if runs.is_empty() {
        // A name that only this import had must not go on passing for a right one.
        if known_names::forget_unused(db)? {
            return Ok(Some(undone));
        }
        imports::mark_undone(db, import, now)?;
        return Ok(None);
    }
    known_names::restart_forgetting(db)?;
    let final_months = FinalMonths::read(db)?;
    for &run in &runs {
        let mut entries =
            imports::of_run(db, Some(run))?.into_iter().skip_while(|it| it.import != import);
        let Some(entry) = entries.next() else { continue };
        entry.delete(db)?;
        match (entry.replaced, entries.next()) {
            (None, _) => {}
            (replaced @ Some(_), Some(later)) => {
                // Undoing that one too must lead back to before both.
                Entry { replaced, ..later }.save(db)?;
                undone.kept += 1;
            }
            (Some(replaced), None) => {
                let span = runs::by_id(db, run)?.span;
                undone.uncorrected +=
                    u64::from(final_months.uncorrected(span.start_ms, span).is_some());
                restore(db, run, import, replaced, &mut undone)?;
            }
        }
    }
    Ok(Some(undone))
}

fn draft_near(db: &Db, facts: &JobFacts) -> Result<Draft> {
    Ok(Draft::new(run_search::near(db, JobKey::of(db, facts)?, [facts.start_s * 1000])?))
}

fn restore(
    db: &Db,
    id: i64,
    import: i64,
    replaced: Vec<Replaced>,
    undone: &mut Undone,
) -> Result<()> {
    let run = runs::by_id(db, id)?;
    let is_measured = !stays::some_of_run(db, run.id, 1)?.is_empty();
    if replaced.is_empty() && !is_measured {
        undone.removed += 1;
    } else {
        undone.restored += 1;
    }
    // The first is the run's own. The others are runs that the import joined to it.
    let (own, joined): (Vec<_>, Vec<_>) =
        replaced.into_iter().enumerate().partition(|(at, it)| *at == 0 && it.added_by.is_none());
    match own.into_iter().next() {
        Some((_, Replaced { mut facts, .. })) => {
            if is_measured {
                facts = JobFacts { cluster: run.cluster().into(), job_id: run.job_id(), ..facts };
            }
            let mut draft = draft_near(db, &facts)?;
            match draft.described.iter_mut().find(|it| it.run == run.id) {
                Some(described) => described.set(facts),
                None => drop(draft.add(Some(run), facts)),
            }
            draft.settle(db)?;
        }
        None => {
            let mut draft = draft_near(db, run.job())?;
            draft.described.retain(|it| it.run != run.id);
            draft.settle(db)?;
        }
    }
    for (_, Replaced { facts, added_by }) in joined {
        if let Some(number) = added_by
            && (number == import || imports::is_undone(db, number)? == Some(true))
        {
            continue;
        }
        let mut draft = draft_near(db, &facts)?;
        let at = draft.add(None, facts);
        draft.settle(db)?;
        if let (Some(run), Some(import)) = (draft.described[at].run, added_by) {
            Entry { run, import, replaced: Some(vec![]) }.save(db)?;
        }
    }
    Ok(())
}
