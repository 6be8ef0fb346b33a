//! Applies what a batch of nodes' records brought for one job id.

use std::collections::BTreeMap;

use gpuacct_analysis::ledger::Reported;
use gpuacct_analysis::revise::{Relation, combine, relate};
use gpuacct_record::{FactsSource, JobFacts};
use rusqlite::Result;

use super::settle::Draft;
use super::{alias, one_node};
use crate::db::Db;
use crate::tables::imports::{self, Replaced};
use crate::tables::run_search::{self, JobKey};
use crate::tables::runs;
use crate::tables::stays::{self, StayRow};

/// A backlog is settled in parts of about this many records, since gathering pairs each with each.
const PART_RECORDS: usize = 32;
/// Records that are this close stay in one part. They are probably of one run.
const SAME_START_MS: i64 = 5_000;

#[derive(Default)]
pub struct News {
    /// The stays that have changed, each with the GPUs that it had reported before.
    pub stays: BTreeMap<i64, Vec<Reported>>,
    pub facts: Vec<JobFacts>,
}

enum Item {
    Stay(StayRow),
    Facts(JobFacts),
}

impl Item {
    fn start_ms(&self) -> i64 {
        match self {
            Self::Stay(row) => {
                let stay = &row.sighting.stay;
                stay.slurm_start_s.map_or(stay.seen_ms, |start_s| start_s * 1000)
            }
            Self::Facts(facts) => facts.start_s * 1000,
        }
    }
}

impl News {
    pub fn apply(self, db: &Db, job: JobKey) -> Result<()> {
        let mut items = Vec::new();
        for (id, gpus_before) in self.stays {
            let stay = stays::by_id(db, id)?;
            // Once the runs must be gathered anyway, that takes in the other stays too.
            let is_alone = items.is_empty() && self.facts.is_empty();
            if !(is_alone && one_node::apply(db, job, &stay, &gpus_before)?) {
                items.push(Item::Stay(stay));
            }
        }
        items.extend(self.facts.into_iter().map(Item::Facts));
        items.sort_by_key(Item::start_ms);

        let mut part: Vec<Item> = Vec::new();
        for item in items {
            let is_apart = |last: &Item| item.start_ms() - last.start_ms() > SAME_START_MS;
            if part.len() >= PART_RECORDS && part.last().is_some_and(is_apart) {
                settle(db, job, std::mem::take(&mut part))?;
            }
            part.push(item);
        }
        if part.is_empty() { Ok(()) } else { settle(db, job, part) }
    }
}

fn settle(db: &Db, job: JobKey, items: Vec<Item>) -> Result<()> {
    let mut times_ms: Vec<_> = items.iter().map(Item::start_ms).collect();
    times_ms.dedup_by(|next, kept| *next - *kept <= SAME_START_MS);
    let mut old_runs = run_search::near(db, job, times_ms)?;
    let mut news = Vec::new();
    let mut reports = Vec::new();
    for item in items {
        match item {
            Item::Facts(facts) => reports.push(facts),
            // Read again, since an earlier part may have given it another run.
            Item::Stay(row) => news.push(stays::by_id(db, row.id)?),
        }
    }
    runs::add_those_of(db, &news, &mut old_runs)?;
    let mut draft = Draft { news, ..Draft::new(old_runs) };
    for facts in reports {
        take_report(db, &mut draft, facts)?;
    }
    draft.settle(db)
}

/// Joins a node's report to the run that it describes, or adds that run.
fn take_report(db: &Db, draft: &mut Draft, report: JobFacts) -> Result<()> {
    alias::bring_stand_ins(db, draft, &report)?;
    let stored = || draft.described.iter().map(|run| &run.facts);
    // A dump may have had only a part of the run.
    let is_part = |row: &JobFacts| {
        (report.source, row.source) == (FactsSource::Squeue, FactsSource::Sacct)
            && relate(&report, row, false, 0) == Relation::SameRun
    };
    let position = (stored().position(|facts| facts.start_s == report.start_s))
        .or_else(|| stored().position(is_part));
    let Some(position) = position else {
        draft.add(None, report);
        return Ok(());
    };
    let run = &mut draft.described[position];
    run.set(joined(&run.facts, &report));
    keep_through_undo(db, run.run, &report)
}

/// Sees to it that undoing an import of the run does not take this report with it.
pub fn keep_through_undo(db: &Db, run: Option<i64>, report: &JobFacts) -> Result<()> {
    for mut entry in imports::of_run(db, run)? {
        match entry.replaced.as_deref_mut() {
            None => continue,
            Some([first, ..]) => first.facts = joined(&first.facts, report),
            Some([]) => {
                entry.replaced = Some(vec![Replaced { facts: report.clone(), added_by: None }])
            }
        }
        entry.save(db)?;
    }
    Ok(())
}

fn joined(stored: &JobFacts, report: &JobFacts) -> JobFacts {
    let mut facts = if stored.start_s == report.start_s {
        stored.clone().merge(report.clone())
    } else {
        combine(report, stored, 0)
    };
    facts.cluster.clone_from(&report.cluster);
    facts.job_id = report.job_id;
    facts.provenance.may_be_array_task = false;
    facts.provenance.is_cluster_guessed = false;
    facts
}
