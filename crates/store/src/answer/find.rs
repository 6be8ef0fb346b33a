//! Answers [`FindJobs`]: makes rows of the runs that a search of the blocks brings.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::ControlFlow;

use gpuacct_analysis::findings::{Id, Ids};
use gpuacct_protocol::query::{
    Cursor, Depth, Filter, FindJobs, FoundJob, FoundJobs, Group, JobList, Position, Tasks,
};
use gpuacct_slurm::job_id::JobId;
use gpuacct_units::period::Window;

use super::lists::listed;
use crate::derived::blocks::{Candidate, Search};
use crate::derived::context::Context;
use crate::derived::pricer::Pricer;
use crate::derived::scan::{Among, ScannedRun, Scope, scan};
use crate::error::Result;
use crate::tables::labels::LabelId;
use crate::tables::run_search;

const PAGE_ROWS: usize = 50;
/// A page pauses after this much work. Adding up one task of an array is 1.
const MAX_WORK: usize = 30_000;
/// The work of looking at a run that turns out not to match.
const SCAN_WORK: usize = 10;
/// The same if it had to be judged. A page of one array's tasks may judge 2,000, as its summary does.
const JUDGING_WORK: usize = 60;
const JUDGING_WORK_IN_ARRAY: usize = MAX_WORK / 2_000;

const END: Position = Position { start_ms: i64::MAX, job_id: 0 };

/// An array's cluster, user and id.
type ArrayKey = (LabelId, Option<LabelId>, u32);

/// A page that is being filled.
struct Filling<'a> {
    context: &'a Context<'a>,
    question: &'a FindJobs,
    /// The question's finding, if it is of a kind that is stored.
    lasting_finding: Option<Id>,
    /// The question about each single run.
    list: JobList,
    pricer: Pricer<'a>,
    /// The arrays that have their row, on this page or an earlier one.
    arrays: HashSet<ArrayKey>,
    /// For each array that has been met, whether its tasks make one row.
    folds: HashMap<ArrayKey, bool>,
    work: usize,
    /// The last candidate that has been dealt with.
    last: Option<Position>,
    page: FoundJobs,
}

pub fn find(context: &Context, question: &FindJobs) -> Result<FoundJobs> {
    let FindJobs { filter, finding, before } = question;
    let lasting_finding = finding.filter(|id| id.is_stored());
    let only = finding.filter(|id| !id.is_stored()).map(|id| Ids::from_iter([id]));
    let mut filling = Filling {
        context,
        question,
        lasting_finding,
        list: JobList { only, ..JobList::new(filter.clone(), Depth::Findings) },
        pricer: Pricer::new(context)?,
        arrays: HashSet::new(),
        folds: HashMap::new(),
        work: 0,
        last: None,
        page: FoundJobs::default(),
    };
    let stored_finding = if context.has_current_findings()? { *finding } else { None };
    let search = Search { context, filter, stored_finding, before: before.unwrap_or(END) };
    let pause = search.latest_first(|candidate| filling.offer(candidate))?;
    let FoundJobs { rows, next, .. } = filling.page;
    let next = next.or(pause);
    Ok(FoundJobs { is_paused: next.is_some() && rows.len() < PAGE_ROWS, rows, next })
}

impl Filling<'_> {
    fn offer(&mut self, candidate: Candidate) -> Result<ControlFlow<()>> {
        // Two clusters can have a run at the same position, and a page cannot end between those.
        let end = self.last.replace(candidate.at).filter(|&last| last != candidate.at);
        let key = self.folded_array_of(candidate)?;
        let array = key.map(|(.., id)| id);
        if key.is_some_and(|key| self.arrays.contains(&key)) {
            return Ok(ControlFlow::Continue(()));
        }
        if self.work >= MAX_WORK && end.is_some() {
            self.page.next = end;
            return Ok(ControlFlow::Break(()));
        }
        let Some(mut row) = self.row_of(candidate)? else {
            self.work += match (self.question.finding, &self.question.filter.job_ids[..]) {
                (None, _) => SCAN_WORK,
                (_, []) => JUDGING_WORK,
                _ => JUDGING_WORK_IN_ARRAY,
            };
            return Ok(ControlFlow::Continue(()));
        };
        self.arrays.extend(key);
        if array.map_or(Ok(false), |id| self.was_on_earlier_page(id, candidate))? {
            return Ok(ControlFlow::Continue(()));
        }
        if self.page.rows.len() >= PAGE_ROWS && end.is_some() {
            self.page.next = end;
            return Ok(ControlFlow::Break(()));
        }
        if let Some(id) = array {
            self.add_up(id, candidate, &mut row)?;
        }
        self.page.rows.push(row);
        Ok(ControlFlow::Continue(()))
    }

    /// The array whose row a run goes into. Two arrays with one id have their tasks listed singly.
    fn folded_array_of(&mut self, run: Candidate) -> Result<Option<ArrayKey>> {
        let may_fold = self.question.filter.job_ids.is_empty() && self.list.only.is_none();
        let Some(id) = run.array_id.filter(|_| may_fold) else { return Ok(None) };
        let key = (run.cluster, run.user, id);
        if !self.folds.contains_key(&key) {
            let is_reused =
                run_search::is_array_id_reused(self.context.db, run.cluster, run.user, id)?;
            self.folds.insert(key, !is_reused);
        }
        Ok(self.folds[&key].then_some(key))
    }

    fn scope(&self) -> Scope {
        let wanted = self.lasting_finding.map(|id| Ids::from_iter([id]));
        Scope { is_judged: wanted.is_some(), wanted, ..Scope::default() }
    }

    fn has_finding(&self, run: &ScannedRun) -> bool {
        self.lasting_finding.is_none_or(|id| run.findings.ids.has(id))
    }

    /// None if the run does not match after all.
    fn row_of(&mut self, Candidate { at, run, .. }: Candidate) -> Result<Option<FoundJob>> {
        // The search has tested the rest, some of which is slow to prepare for each run.
        let Filter { window, projects, departments, .. } = self.question.filter.clone();
        let filter = Filter { window, projects, departments, ..Filter::default() };
        let mut found = None;
        scan(self.context, &filter, Scope { among: Among::One(run), ..self.scope() }, |run| {
            if self.has_finding(run) {
                found = listed(self.context, &mut self.pricer, run, &self.list)?;
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(found.map(|listed| FoundJob { listed, start_ms: at.start_ms, tasks: None }))
    }

    /// Visits the matching runs of the array that `latest` is a task of, with each task's index.
    fn scan_array(
        &self,
        leader_id: u32,
        latest: Candidate,
        scope: Scope,
        mut visit: impl FnMut(&ScannedRun, u32) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let job_ids = vec![JobId::Plain(leader_id)];
        let filter = Filter { job_ids, ..self.question.filter.clone() };
        scan(self.context, &filter, Scope { with_identity: true, ..scope }, |run| {
            match run.identity.id() {
                JobId::ArrayTask(task)
                    if task.leader_id == leader_id
                        && (run.cluster, run.user) == (latest.cluster, latest.user)
                        && self.has_finding(run) =>
                {
                    visit(run, task.index)
                }
                _ => Ok(ControlFlow::Continue(())),
            }
        })
    }

    fn was_on_earlier_page(&self, leader_id: u32, latest: Candidate) -> Result<bool> {
        let Some(before) = self.question.before else { return Ok(false) };
        let after = Some(Cursor { start_ms: before.start_ms, run: 0 });
        let mut was = false;
        self.scan_array(leader_id, latest, Scope { after, ..self.scope() }, |run, _| {
            was = Position { start_ms: run.at.start_ms, job_id: run.identity.job_id_raw } >= before;
            Ok(if was { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        Ok(was)
    }

    /// Turns the row of an array's latest task into that of all its tasks, unless it is the only run.
    fn add_up(&mut self, leader_id: u32, latest: Candidate, row: &mut FoundJob) -> Result<()> {
        let window = self.question.filter.window;
        let mut pricer = Pricer::new(self.context)?;
        let mut total = Group::default();
        let mut span = row.listed.run.span;
        let mut state_of_task = BTreeMap::new();
        let mut runs_without_usage = 0;
        self.scan_array(leader_id, latest, self.scope(), |run, index| {
            let usage = pricer.run_usage(run, window)?.unwrap_or_default();
            total.add(usage, pricer.run_cost(run, window)?);
            span = span.hull(Window { start_ms: run.at.start_ms, end_ms: run.end_ms });
            runs_without_usage += usize::from(run.rows.is_empty());
            state_of_task.insert(index, run.state);
            Ok(ControlFlow::Continue(()))
        })?;
        self.work += total.runs as usize;
        if total.runs < 2 {
            return Ok(());
        }
        let mut findings = Ids::default();
        let judged = Scope { is_judged: true, ..Scope::default() };
        self.scan_array(leader_id, latest, judged, |run, _| {
            findings.0 |= run.findings.ids.0 & !Ids::STRANDS.0;
            Ok(ControlFlow::Continue(()))
        })?;
        let mut states = BTreeMap::new();
        for state in state_of_task.into_values() {
            *states
                .entry(self.context.db.maybe_text(state)?.unwrap_or("unknown".into()))
                .or_default() += 1;
        }
        let run = &mut row.listed.run;
        run.usage = (runs_without_usage < total.runs as usize).then_some(total.usage);
        (run.cost, run.span) = (total.cost, span);
        row.listed.findings = Some(findings);
        row.tasks = Some(Tasks { leader_id, states, runs_without_usage });
        Ok(())
    }
}
