//! Takes another database's runs in. Segments are stored as a node's are, and Slurm's facts are
//! joined with those that are here, so a job that several files have becomes one run.

use std::collections::{BTreeMap, BTreeSet};

use gpuacct_analysis::revise::{Joining, joining};
use gpuacct_billing::closing::ClosedMonths;
use gpuacct_protocol::merge::{Merged, RunPart};
use gpuacct_record::{JobFacts, Segment};
use gpuacct_units::name::Name;
use gpuacct_units::period::Month;

use crate::db::Db;
use crate::error::Result;
use crate::ingest::settle::Draft;
use crate::ingest::{alias, news};
use crate::site::Site;
use crate::tables::imports::{self, Entry};
use crate::tables::prunable::FinalMonths;
use crate::tables::run_search::{self, JobKey};
use crate::tables::{books, runs, segments, statements, stays};

pub fn take(
    db: &Db,
    site: &Site,
    checksums: &BTreeMap<Month, String>,
    runs: &[RunPart],
    dry_run: bool,
) -> Result<Merged> {
    let mut batch = Batch {
        db,
        site,
        dry_run,
        has_same_statements: books::checksums(db)? == *checksums,
        closed: statements::closed_months(db)?,
        final_months: FinalMonths::read(db)?,
        outcome: Merged::default(),
    };
    for run in runs {
        let mut checks = run.segments.iter().map(Segment::check);
        let facts = run.facts.as_ref().map_or(Ok(()), JobFacts::check_with_cluster);
        match checks.try_for_each(|check| check).and(facts) {
            Ok(()) => batch.take(run)?,
            Err(why) => batch.outcome.refuse(format!("job {} is damaged: {why}", run.job_id)),
        }
    }
    Ok(batch.outcome)
}

struct Batch<'a> {
    db: &'a Db<'a>,
    site: &'a Site,
    dry_run: bool,
    /// Whether both databases have closed the same months, with the same statements.
    has_same_statements: bool,
    closed: ClosedMonths,
    final_months: FinalMonths,
    outcome: Merged,
}

/// What a run's facts did to a draft.
#[derive(Default)]
struct Described {
    has_changed: bool,
    /// The run's position in the draft, if Slurm had not described it here.
    new_at: Option<usize>,
}

impl Batch<'_> {
    fn take(&mut self, part: &RunPart) -> Result<()> {
        let db = self.db;
        let facts = part.facts.clone().map(|facts| as_named_here(db, facts, part)).transpose()?;
        let job = match &facts {
            Some(facts) => JobKey::of(db, facts)?,
            None => JobKey { cluster: db.label(&part.cluster)?, job_id: part.job_id },
        };
        let mut draft = draft_with_segments(db, job, part)?;
        let described = match facts {
            Some(facts) => self.describe(&mut draft, facts, part)?,
            None => Described::default(),
        };
        let has_changed = described.has_changed || !draft.news.is_empty();

        // A run that only the other database has is on its statements, or among its corrections.
        let mut starts_s = draft.old_runs.iter().map(|run| run.span.start_ms / 1000);
        let is_billed =
            self.has_same_statements && starts_s.all(|it| part.other_starts_s.contains(&it));
        let last_id = runs::last_id(db)?;
        if has_changed {
            db.is_billed_already.set(is_billed);
            draft.settle(db)?;
            db.is_billed_already.set(false);
        }
        // In a dry run, the imports have been rolled back.
        if let Some(run) = described.new_at.and_then(|at| draft.described[at].run)
            && !self.dry_run
        {
            for (import, replaced) in part.imports.clone() {
                Entry { run, import, replaced }.save(db)?;
            }
        }
        // A statement that was taken over may have billed the run under the start that it had there.
        if !is_billed && !self.closed.0.is_empty() {
            let here = run_search::near(db, job, [part.span.start_ms])?;
            if here.iter().all(|run| run.span.start_ms / 1000 != part.span.start_ms / 1000) {
                statements::mark_changed(db, part.span)?;
            }
        }
        if !part.is_continued {
            self.count(part, has_changed, runs::last_id(db)? > last_id, is_billed);
        }
        Ok(())
    }

    fn count(&mut self, part: &RunPart, has_changed: bool, is_new: bool, is_billed: bool) {
        let outcome = &mut self.outcome;
        *match (has_changed, is_new) {
            (false, _) => &mut outcome.unchanged,
            (true, true) => &mut outcome.added,
            (true, false) => &mut outcome.updated,
        } += 1;
        if !has_changed || is_billed {
            return;
        }
        if self.final_months.uncorrected(part.span.start_ms, part.span).is_some() {
            outcome.uncorrected += 1;
        } else if self.closed.0.values().any(|terms| terms.window.overlap_ms(part.span) > 0) {
            outcome.corrected += 1;
        }
    }

    /// Joins `facts` with those of the same run in the draft, or adds them.
    fn describe(
        &mut self,
        draft: &mut Draft,
        facts: JobFacts,
        part: &RunPart,
    ) -> Result<Described> {
        let db = self.db;
        let count_before = draft.described.len();
        alias::bring_stand_ins(db, draft, &facts)?;
        if !facts.provenance.is_cluster_guessed {
            alias::bring_from_other_clusters(db, draft, &facts)?;
        }
        let was_renamed = draft.described.len() > count_before;

        let stored = Vec::from_iter(draft.described.iter().map(|run| &run.facts));
        let offset_s = self.site.zone.local(facts.start_s * 1000).offset().whole_seconds().into();
        match joining(&stored, &facts, &part.other_starts_s, offset_s) {
            Joining::NewRun => {
                Ok(Described { has_changed: true, new_at: Some(draft.add(None, facts)) })
            }
            Joining::Contradiction => {
                self.outcome.refuse(format!(
                    "job {} is stored here with other times, which were kept; was one of the two imported in a wrong time zone?",
                    facts.job_id
                ));
                Ok(Described { has_changed: was_renamed, new_at: None })
            }
            Joining::SameRun { positions, facts: joined } => {
                let run = &mut draft.described[positions[0]];
                let has_changed = was_renamed || positions.len() > 1 || run.facts != *joined;
                run.set(*joined);
                // Undoing an import here must not take back what no import had said there.
                if let Some(id) = run.run.filter(|_| part.imports.is_empty()) {
                    match facts.provenance.is_reconciled && facts.end_s.is_some() {
                        true => imports::forget_run(db, id)?,
                        false => news::keep_through_undo(db, run.run, &facts)?,
                    }
                }
                let gone = Vec::from_iter(positions[1..].iter().map(|&at| draft.described[at].run));
                draft.described.retain(|it| !gone.contains(&it.run));
                Ok(Described { has_changed, new_at: None })
            }
        }
    }
}

/// Gives imported facts the job id and the cluster under which this database has their run.
fn as_named_here(db: &Db, mut facts: JobFacts, part: &RunPart) -> Result<JobFacts> {
    if !part.segments.is_empty() {
        return Ok(facts);
    }
    for run in run_search::on_other_clusters(db, &facts)? {
        if Name::same(run.cluster(), &facts.cluster)
            || facts.provenance.is_cluster_guessed && run.job().user == facts.user
        {
            facts.cluster = run.cluster().into();
            break;
        }
    }
    Ok(alias::with_raw_id(db, facts)?)
}

/// Stores the segments, and loads the runs that they or the run's facts could affect.
fn draft_with_segments(db: &Db, job: JobKey, part: &RunPart) -> Result<Draft> {
    let mut changed = BTreeSet::new();
    for segment in &part.segments {
        match segments::save(db, segment)? {
            Some(stay) => drop(changed.insert(stay)),
            None => segments::restore_timelines(db, segment)?,
        }
    }
    let news: Vec<_> =
        changed.into_iter().map(|id| stays::by_id(db, id)).collect::<Result<_, _>>()?;
    let mut old_runs = run_search::near(db, job, [part.span.start_ms, part.span.end_ms])?;
    runs::add_those_of(db, &news, &mut old_runs)?;
    Ok(Draft { news, ..Draft::new(old_runs) })
}
