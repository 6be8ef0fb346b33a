//! Takes sacct's rows in. They add Slurm's facts to runs, and never touch a measurement.
//!
//! Each row goes through three steps. `Batch::plan` finds the stored runs that the row describes,
//! and works out what their facts become. `Batch::take` adds remarks on what looks wrong.
//! `Batch::store` writes the facts, keeps what an undo needs, and counts the row by its [`Effect`].

use foldhash::{HashMap, HashSet};
use gpuacct_analysis::gather::slurm_span;
use gpuacct_analysis::revise::{
    Relation, Shape, combine, fit_to_stays, relate, running_shift, with_own_allocation,
    without_wrong_resizes,
};
use gpuacct_protocol::change::Imported;
use gpuacct_protocol::query::UnknownShare;
use gpuacct_record::{FactsSource, JobFacts, Provenance};
use gpuacct_slurm::job_id::JobId;

use super::differences::Description;
use super::remarks::{Doubt, ShownTimes};
use super::settle::Draft;
use super::{alias, shares};
use crate::db::Db;
use crate::derived::findings;
use crate::error::{Error, Result};
use crate::site::Site;
use crate::tables::imports::{self, Entry, Replaced};
use crate::tables::prunable::FinalMonths;
use crate::tables::run_search::{self, JobKey};
use crate::tables::runs::{self, RunRow};
use crate::tables::stays;

/// How far apart a node's times and Slurm's can be for a very short run.
const NODE_SLACK_MS: i64 = 2_000;

/// Where rows come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Reconcile,
    /// The import with this number.
    Import(i64),
}

pub fn import(db: &Db, site: &Site, rows: &[JobFacts], origin: Origin) -> Result<Imported> {
    findings::adopt(db, &site.rules)?;
    let shown = ShownTimes::by_job(rows);
    let job_ids = Vec::from_iter(rows.iter().map(|row| row.job_id));
    let mut batch = Batch {
        db,
        site,
        origin,
        repeating: repeating_jobs(rows),
        unused_ids: run_search::unused_ids(db, &job_ids)?.into_iter().collect(),
        final_months: FinalMonths::read(db)?,
        outcome: Imported::default(),
    };
    for (position, row) in rows.iter().enumerate() {
        match row.check_with_cluster() {
            Ok(()) => batch.take(position, row.clone(), &shown[&row.job_id])?,
            Err(why) => batch.outcome.refused.push((position, why.to_string())),
        }
    }
    if let Origin::Import(number) = origin
        && !imports::count(db, number, &batch.outcome)?
    {
        return Err(Error::Request(format!("import {number} has been undone meanwhile")));
    }
    Ok(batch.outcome)
}

/// The job ids that have several runs of one shape, as a job of scrontab has. One more such run is
/// then no sign of a wrong time zone.
fn repeating_jobs<'a>(rows: impl IntoIterator<Item = &'a JobFacts>) -> HashSet<u32> {
    let mut starts_s = HashMap::default();
    let mut repeats = |row: &&JobFacts| {
        let first_s = |shape| *starts_s.entry((row.job_id, shape)).or_insert(row.start_s);
        Shape::of(row).map(first_s).is_some_and(|first_s| first_s != row.start_s)
    };
    rows.into_iter().filter(|row| repeats(row)).map(|row| row.job_id).collect()
}

struct Batch<'a> {
    db: &'a Db<'a>,
    site: &'a Site,
    origin: Origin,
    repeating: HashSet<u32>,
    /// The job ids that no run has yet, so that there is nothing to search for under them.
    unused_ids: HashSet<u32>,
    final_months: FinalMonths,
    outcome: Imported,
}

/// What becomes of a row.
enum Plan {
    /// It is stored with these facts, in place of the draft's runs at these positions.
    Store(Box<JobFacts>, Vec<usize>),
    Refuse(String),
}

/// What a row does to its run.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Effect {
    Added,
    Updated,
    Unchanged,
}

impl Effect {
    /// The effect of storing `facts` in place of the `old` runs.
    fn of(facts: &JobFacts, old: &[RunRow]) -> Self {
        match old {
            [] => Self::Added,
            [only] if only.facts().is_some_and(|it| says_the_same(&it, facts)) => Self::Unchanged,
            _ => Self::Updated,
        }
    }

    /// The effect that an import's rows have had on a run so far.
    fn so_far(entry: &Entry) -> Self {
        match entry.replaced.as_deref() {
            None => Self::Unchanged,
            Some([]) => Self::Added,
            Some(_) => Self::Updated,
        }
    }
}

impl Batch<'_> {
    fn take(&mut self, position: usize, mut row: JobFacts, shown: &ShownTimes) -> Result<()> {
        let db = self.db;
        row.cluster = alias::cluster_name(db, &row.cluster)?;
        row.provenance.is_reconciled = self.origin == Origin::Reconcile;
        row.provenance.has_exact_times |= row.provenance.is_reconciled;
        let mut row = alias::with_raw_id(db, with_own_allocation(row))?;
        let times_ms = [row.start_s * 1000, row.last_s() * 1000];
        let is_id_used = !self.unused_ids.remove(&row.job_id);
        let near = match is_id_used {
            true => run_search::near(db, JobKey::of(db, &row)?, times_ms)?,
            false => vec![],
        };
        let mut draft = Draft::new(near);
        alias::bring_stand_ins(db, &mut draft, &row)?;
        let lookalike = match is_id_used {
            true => alias::bring_from_other_clusters(db, &mut draft, &row)?,
            false => None,
        };
        shares::size(db, &draft.old_runs, &mut row)?;

        let (mut facts, replaced) = match self.plan(position, &draft, &row, shown)? {
            Plan::Store(facts, replaced) => (*facts, replaced),
            Plan::Refuse(why) => {
                self.outcome.refused.push((position, why));
                return Ok(());
            }
        };
        let run_at =
            |at: &usize| draft.old_runs.iter().find(|run| run.id == draft.described[*at].run);
        let mut old: Vec<RunRow> = replaced.iter().filter_map(run_at).cloned().collect();
        if old.is_empty()
            && let Some(run) = measured_run(&draft, &facts)
        {
            let stays = stays::of_run(db, run.id)?;
            facts = fit_to_stays(facts, &Vec::from_iter(stays.into_iter().map(|row| row.sighting)));
            old.push(run.clone());
        }
        if old.is_empty() && !facts.holds_gpus() {
            self.outcome.without_gpus += 1;
            return Ok(());
        }
        if let Some(run) = lookalike.filter(|_| old.is_empty()) {
            let remark = format!(
                "job {} is also stored under the cluster `{}`, and now counts twice if that is the same job{}",
                run.job_id(),
                run.cluster(),
                self.undo_advice(&run)?
            );
            self.outcome.remarks.push((position, remark));
        }
        let doubt = self.doubt(&old, &row, &facts, shown)?;
        let job = job_name(&facts);
        if let Some(shares) = facts.shares.as_ref().filter(|_| facts.gpus.is_empty())
            && stays::some_of_run(db, old.first().and_then(|run| run.id), 1)?.is_empty()
        {
            let remark = format!(
                "job {job} held {shares}, whose part of a card is unknown, so it has no GPU time and is not billed; {}",
                UnknownShare::FIX
            );
            self.outcome.remarks.push((position, remark));
        }
        let stored = old.first().and_then(RunRow::facts);
        if stored.as_ref().is_none_or(|stored| !says_the_same(stored, &facts))
            && let Some(remark) = self.final_months.remark(job, stored.as_ref(), &facts)
        {
            self.outcome.remarks.push((position, remark));
        }
        let run = self.store(draft, facts, &replaced, &old, &row, doubt.is_some())?;
        if let Some(doubt) = doubt {
            let imports = Vec::from_iter(imports::of_run(db, run)?.iter().map(|it| it.import));
            self.outcome.remarks.push((position, doubt.remark(job, &imports)));
        }
        Ok(())
    }

    /// What the row and an earlier dump disagree on. Nodes and `reconcile` leave no doubt.
    fn doubt(
        &self,
        old: &[RunRow],
        row: &JobFacts,
        facts: &JobFacts,
        shown: &ShownTimes,
    ) -> Result<Option<Doubt>> {
        let Some(run) = old.first() else { return Ok(None) };
        let stored = run.job();
        let doubt = Doubt::find(stored, row, facts, shown);
        if doubt.is_none() || stored.source != FactsSource::Sacct || stored.provenance.is_reconciled
        {
            return Ok(None);
        }
        let is_own = self.own_entry(run.id)?.is_some_and(|entry| entry.has_added());
        let is_measured = !stays::some_of_run(self.db, run.id, 1)?.is_empty();
        Ok(doubt.filter(|_| !is_own && !is_measured))
    }

    /// Decides which stored runs the row describes, and what their facts become.
    fn plan(
        &mut self,
        position: usize,
        draft: &Draft,
        row: &JobFacts,
        shown: &ShownTimes,
    ) -> Result<Plan> {
        let offset_s = self.site.zone.local(row.start_s * 1000).offset().whole_seconds().into();
        let stored = || draft.described.iter().map(|run| &run.facts);
        let may_be_shifted = !self.repeating.contains(&row.job_id)
            && repeating_jobs(stored()).is_empty()
            && stored().all(|facts| facts.start_s != row.start_s);
        let mut same = Vec::new();
        let mut mistaken = Vec::new();
        for (at, run) in draft.described.iter().enumerate() {
            // The rows of one import are all in one zone.
            let may_be_shifted = may_be_shifted && self.own_entry(run.run)?.is_none();
            let is_imported =
                run.facts.source == FactsSource::Sacct && !run.facts.provenance.is_reconciled;
            let old = draft.old_runs.iter().find(|old| old.id == run.run);
            // A dump that has the stored start too is in the same zone.
            let shift = running_shift(&run.facts, row)
                .filter(|_| may_be_shifted && !shown.starts_s.contains(&run.facts.start_s));
            let may_be_other_attempt = shift.is_some_and(|shift| shift.may_be_other_attempt);
            let relation = match shift {
                Some(shift) => Relation::Shifted(shift.gap_s),
                None => relate(&run.facts, row, may_be_shifted, offset_s),
            };
            let why = match relation {
                Relation::OtherRun => continue,
                Relation::SameRun => {
                    same.push(at);
                    continue;
                }
                Relation::Shifted(gap_s) if may_be_other_attempt && row.provenance.has_exact_times => {
                    let advice = old.map(|old| self.undo_advice(old)).transpose()?;
                    let remark = format!(
                        "job {} is also stored {} h apart from here, and now counts twice if that is the same run in a wrong time zone{}",
                        job_name(row),
                        gap_s as f64 / 3600.0,
                        advice.unwrap_or_default()
                    );
                    self.outcome.remarks.push((position, remark));
                    continue;
                }
                Relation::Shifted(_) if is_imported && row.provenance.has_exact_times => None,
                Relation::Conflict if row.provenance.is_reconciled => None,
                Relation::Shifted(gap_s) => Some(format!(
                    "this run is stored {} h apart from here; is the time zone right?",
                    gap_s as f64 / 3600.0
                )),
                Relation::Conflict => Some(
                    "it overlaps another run of the same job, which cannot be; is the time zone right?".into(),
                ),
            };
            match (why, old) {
                (Some(why), Some(old)) => return Ok(Plan::Refuse(why + &self.undo_advice(old)?)),
                _ => mistaken.push(at),
            }
        }
        same.sort_by_key(|&at| {
            let start_s = draft.described[at].facts.start_s;
            (start_s != row.start_s, start_s)
        });
        let mut parts = same.iter().map(|&at| &draft.described[at]);
        let mut facts = match parts.next() {
            Some(run) if self.is_step_of(row, run.run, &run.facts)? => run.facts.clone(),
            Some(run) => {
                combine(&without_wrong_resizes(&run.facts, row, &shown.resizes_s), row, offset_s)
            }
            None => row.clone(),
        };
        for run in parts {
            facts = combine(&run.facts, &facts, offset_s);
        }
        same.extend(mistaken);
        Ok(Plan::Store(Box::new(facts), same))
    }

    /// Whether a row is a step that has lost its suffix, as when a spreadsheet turns `12.0` into
    /// `12`. sacct gives steps no user.
    fn is_step_of(&self, row: &JobFacts, run: Option<i64>, stored: &JobFacts) -> Result<bool> {
        Ok(row.user.is_none() && stored.user.is_some() && self.own_entry(run)?.is_some())
    }

    /// What this same import has done to a run so far.
    fn own_entry(&self, run: Option<i64>) -> Result<Option<Entry>> {
        let Origin::Import(number) = self.origin else { return Ok(None) };
        Ok(imports::of_run(self.db, run)?.into_iter().find(|entry| entry.import == number))
    }

    fn added_by(&self, run: &RunRow) -> Result<Option<i64>> {
        Ok(imports::of_run(self.db, run.id)?.into_iter().find(Entry::has_added).map(|it| it.import))
    }

    fn undo_advice(&self, run: &RunRow) -> Result<String> {
        let advice = |number| {
            format!(" (if import {number} was the mistake, run `gpuacct import --undo {number}`)")
        };
        let earlier = self.added_by(run)?.filter(|&number| self.origin != Origin::Import(number));
        Ok(earlier.map(advice).unwrap_or_default())
    }

    /// Stores `facts` in place of the `old` runs, notes that for an undo, and counts the row.
    /// `replaced` are their positions in the draft. It returns the run's id.
    fn store(
        &mut self,
        draft: Draft,
        facts: JobFacts,
        replaced: &[usize],
        old: &[RunRow],
        row: &JobFacts,
        is_in_doubt: bool,
    ) -> Result<Option<i64>> {
        let db = self.db;
        let old_id = old.first().and_then(|run| run.id);
        let effect = Effect::of(&facts, old);
        if is_in_doubt && effect == Effect::Unchanged {
            // The import gets no entry for the run, so that it cannot keep the run from an undo.
            self.outcome.in_doubt += 1;
            return Ok(old_id);
        }

        // All of this is about the state before the write.
        let stored = old.first().and_then(RunRow::facts);
        let own_entry = self.own_entry(old_id)?;
        // sacct gives a resized job a row for each size. This is set for the later rows of a run.
        let has_parts = row.start_s != facts.start_s || !facts.earlier.is_empty();
        let earlier_parts = own_entry.as_ref().map(Effect::so_far).filter(|_| has_parts);
        let lists_differences = self.lists_differences(effect, earlier_parts, stored.as_ref());
        let before =
            if lists_differences { Description::of(db, &Vec::from_iter(old))? } else { None };
        let previous = self.previous(old)?;
        let is_confirmed = facts.provenance.is_reconciled && facts.end_s.is_some() && !is_in_doubt;

        // What is known about the facts can improve while they stay the same.
        let needs_writing = effect != Effect::Unchanged
            || stored.is_some_and(|it| is_better(facts.provenance, it.provenance));
        let run = if needs_writing { write(db, draft, facts, replaced, old)? } else { old_id };
        let Some(run) = run else { return Ok(None) };

        match self.origin {
            // No undo may take back what Slurm itself has confirmed.
            Origin::Reconcile if is_confirmed && !old.is_empty() => imports::forget_run(db, run)?,
            Origin::Import(import) => {
                let replaced = match own_entry.and_then(|entry| entry.replaced) {
                    // An undo goes back to before the import's first row for the run.
                    Some(first) => {
                        Some(first.into_iter().chain(previous.into_iter().skip(1)).collect())
                    }
                    None => (effect != Effect::Unchanged).then_some(previous),
                };
                Entry { run, import, replaced }.save(db)?;
            }
            _ => {}
        }
        self.count(effect, earlier_parts);
        if lists_differences {
            self.note_differences(run, before)?;
        }
        Ok(Some(run))
    }

    /// Counts a row. `earlier_parts` is the effect of the import's rows for other parts of its run.
    fn count(&mut self, effect: Effect, earlier_parts: Option<Effect>) {
        let outcome = &mut self.outcome;
        *match (earlier_parts, effect) {
            (None, Effect::Unchanged) => &mut outcome.unchanged,
            (None | Some(Effect::Unchanged), Effect::Added) => &mut outcome.added,
            (None | Some(Effect::Unchanged), Effect::Updated) => &mut outcome.updated,
            // The run has been counted already.
            (Some(_), _) => &mut outcome.joined,
        } += 1;
    }

    /// Whether the admin is told what a row changes. `stored` is what Slurm had said of the run.
    fn lists_differences(
        &self,
        effect: Effect,
        earlier_parts: Option<Effect>,
        stored: Option<&JobFacts>,
    ) -> bool {
        effect != Effect::Unchanged
            && match self.origin {
                Origin::Reconcile => true,
                // An import lists only its corrections of what was known before it.
                Origin::Import(_) => stored.is_some() && earlier_parts != Some(Effect::Added),
            }
    }

    /// What an undo would have to put back.
    fn previous(&self, old: &[RunRow]) -> Result<Vec<Replaced>> {
        let mut previous = Vec::new();
        for (at, run) in old.iter().enumerate() {
            let added_by = if at == 0 { None } else { self.added_by(run)? };
            previous.extend(run.facts().map(|facts| Replaced { facts, added_by }));
        }
        Ok(previous)
    }

    fn note_differences(&mut self, run: i64, before: Option<Description>) -> Result<()> {
        if let Some(after) = Description::of(self.db, &[&runs::by_id(self.db, run)?])? {
            self.outcome.differences.extend(match before {
                Some(before) => after.differences(&before),
                None => vec![after.difference("run", None, Some("no node reported it".into()))],
            });
        }
        Ok(())
    }
}

/// Writes `facts` over the first of the `old` runs, drops the others, and returns the run's id.
fn write(
    db: &Db,
    mut draft: Draft,
    facts: JobFacts,
    replaced: &[usize],
    old: &[RunRow],
) -> Result<Option<i64>> {
    let start_s = facts.start_s;
    match replaced.first() {
        Some(&at) => draft.described[at].set(facts),
        None => drop(draft.add(None, facts)),
    }
    draft.described.retain(|it| old.iter().skip(1).all(|gone| gone.id != it.run));
    draft.settle(db)?;
    Ok(draft.described.iter().find(|it| it.facts.start_s == start_s).and_then(|it| it.run))
}

fn job_name(facts: &JobFacts) -> JobId {
    JobId::new(facts.job_id, facts.array, facts.het)
}

/// The run that nodes have measured at the time of `facts`, and that Slurm has not described.
fn measured_run<'a>(draft: &'a Draft, facts: &JobFacts) -> Option<&'a RunRow> {
    let overlap_ms = |run: &&RunRow| run.span.overlap_ms(slurm_span(facts));
    let undescribed = draft.old_runs.iter().filter(|run| run.facts().is_none());
    undescribed.max_by_key(overlap_ms).filter(|run| overlap_ms(run) > -NODE_SLACK_MS)
}

/// Whether two facts differ only in when and how they were learnt.
fn says_the_same(stored: &JobFacts, new: &JobFacts) -> bool {
    let observed_ms = if stored.end_s.is_some() { stored.observed_ms } else { new.observed_ms };
    *stored == JobFacts { observed_ms, provenance: stored.provenance, ..new.clone() }
}

fn is_better(new: Provenance, stored: Provenance) -> bool {
    new.is_reconciled && !stored.is_reconciled
        || stored.may_be_array_task && !new.may_be_array_task
        || stored.is_cluster_guessed && !new.is_cluster_guessed
}
