//! Streams the runs that a filter selects, each with its ledger rows, in the order that they started.
//!
//! The finished runs of a day come from its pack, if it has one, and all others from the tables. Either
//! way a run is the same, and [`Scanner::complete`] then adds what depends on the site's settings.

mod extent;
mod query;
mod run;

use std::ops::ControlFlow;
use std::rc::Rc;

use gpuacct_analysis::findings::{Ids, StoredFindings};
use gpuacct_protocol::query::{Cursor, Filter, Selection};
use gpuacct_units::period::Window;

use super::context::Context;
use super::doubt::Doubt;
use super::packed::{DayPack, Sieve};
use super::projects::ProjectTest;
use super::{findings, offers};
use crate::error::Result;
use crate::rollup_kind::RollupKind;
use crate::tables::{detail, inventory, rollups, runs, segments};
pub use extent::{first_to_last, months_with_runs};
use query::{LONG_RUN_MS, Query, Route};
pub use run::{Identity, ScannedRow, ScannedRun};

/// Narrows a scan further than its filter does.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scope {
    pub after: Option<Cursor>,
    pub among: Among,
    /// Fills in each run's findings, and skips the runs that have none.
    pub is_judged: bool,
    /// Fills in each run's [`Identity`].
    pub with_identity: bool,
    /// With `with_identity`, it brings all that [`ScannedRun::row`] needs. A list also needs `with_program`.
    pub with_row: bool,
    /// With `is_judged`, it skips the runs that can have none of these findings.
    pub wanted: Option<Ids>,
    /// With `is_judged`, it finds out about [`Ids::UNSETTLED`] too, which can be slow. Otherwise it leaves them out.
    pub with_all_findings: bool,
    /// Fills in the margins of each run's stored findings.
    pub with_margins: bool,
    /// Numbers each run's program.
    pub with_program: bool,
    /// With `with_identity`, numbers each run's name.
    pub with_job_name: bool,
    /// Reads no pack, as for making or checking one.
    pub is_from_tables: bool,
}

impl Scope {
    fn wanted(self) -> Ids {
        self.wanted.unwrap_or(Ids(u32::MAX))
    }

    /// The scope that finds the runs which `selection` may want.
    pub fn for_selection(among: Among, selection: &Selection) -> Self {
        Self {
            among,
            is_judged: true,
            wanted: Some(selection.causes),
            with_all_findings: selection.wants_any_of(Ids::UNSETTLED),
            ..Self::default()
        }
    }
}

/// The runs that a scan looks at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Among {
    #[default]
    All,
    Open,
    Finished,
    One(i64),
    /// Those that started in this time.
    Started(Window),
    /// The open runs, and those with a hardware fault or stranded GPUs.
    Notable,
    /// The runs with shares that neither a node nor an import has given a size.
    UnknownShares,
}

/// What a run is handed to. It may change the run, whose memory is then used for the next.
pub trait Visit: FnMut(&mut ScannedRun) -> Result<ControlFlow<()>> {}
impl<F: FnMut(&mut ScannedRun) -> Result<ControlFlow<()>>> Visit for F {}

/// Gets the rows of a pack that a scan has selected. Those that it takes out, run by run, are not visited.
pub type Shortcut<'a> = &'a mut dyn FnMut(&DayPack, &mut Vec<u32>) -> Result<()>;

/// Gives `visit` each run that the filter selects and the viewer may see, until it breaks.
pub fn scan(
    context: &Context,
    filter: &Filter,
    scope: Scope,
    visit: impl FnMut(&ScannedRun) -> Result<ControlFlow<()>>,
) -> Result<()> {
    Scanner::new(context, filter, scope)?.scan(Window::ALL_TIME, filter.window, None, visit)
}

/// A filter and a scope, made ready for any number of scans.
pub struct Scanner<'a> {
    context: &'a Context<'a>,
    scope: Scope,
    query: Query,
    has_job_ids: bool,
    /// None if no pack is to be read.
    sieve: Option<Sieve>,
    /// The scope is judged, and the findings that are stored will do, but for the runs in doubt.
    trusts_stored: bool,
    doubt: Option<Doubt>,
    /// It also wants all findings, and those that packs have settled will do.
    trusts_packs_verdicts: bool,
    prices_tres: bool,
    /// The test of the filter's projects, if it depends on the day.
    dated_projects: Option<Rc<ProjectTest>>,
}

impl<'a> Scanner<'a> {
    pub fn new(context: &'a Context<'a>, filter: &Filter, scope: Scope) -> Result<Self> {
        let edit = if scope.is_judged { context.edit_of_rules()?.cloned() } else { None };
        let trusts_stored = edit.is_some();
        let is_of_waste = !scope.with_all_findings && !scope.wanted().meets(Ids(!Ids::waste().0));
        let edit = edit.map(|it| if is_of_waste { it.of_waste() } else { it });
        let doubt =
            edit.filter(|it| !it.is_nothing()).map(|it| Doubt::new(context.db, it)).transpose()?;
        let scope = Scope { with_margins: scope.with_margins || doubt.is_some(), ..scope };
        let is_broad = matches!(scope.among, Among::All | Among::Finished | Among::Started(_));
        let sieve = match is_broad && !scope.is_from_tables && filter.job_ids.is_empty() {
            true => Sieve::of(context.db, &context.predicate(filter)?)?,
            false => None,
        };
        let trusts_packs_verdicts = trusts_stored
            && scope.with_all_findings
            && sieve.is_some()
            && offers::are_current(context.db)?;
        Ok(Self {
            context,
            scope,
            query: Query::new(context, filter, scope, trusts_stored && doubt.is_none())?,
            has_job_ids: !filter.job_ids.is_empty(),
            sieve,
            trusts_stored,
            doubt,
            trusts_packs_verdicts,
            prices_tres: context.site.billing.prices_other_tres(),
            dated_projects: context.project_test(filter)?.filter(|test| !test.is_exact()),
        })
    }

    /// Whether a pack's rows are all that there is to their runs, so that a [`Shortcut`] can go by them.
    fn takes_packs_as_they_are(&self) -> bool {
        self.dated_projects.is_none() && (self.trusts_stored || !self.scope.is_judged)
    }

    /// Visits the runs that started in `starts`, and are seen in `window`, until `visit` breaks.
    pub fn scan(
        &self,
        starts: Window,
        window: Window,
        shortcut: Option<Shortcut>,
        mut visit: impl FnMut(&ScannedRun) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let visit = &mut |run: &mut ScannedRun| match run.is_seen_in(window)
            && self.complete(run, window)?
        {
            true => visit(run),
            false => Ok(ControlFlow::Continue(())),
        };
        let first_ms = self.scope.after.unwrap_or(Cursor::START).start_ms;
        let mut starts = starts.clamp(Window { start_ms: first_ms, end_ms: window.end_ms });
        let route = match self.scope.among {
            Among::One(id) => Route::One(id),
            Among::Open => Route::OpenByStart,
            Among::Notable => Route::Notable,
            Among::UnknownShares => Route::UnknownShares,
            Among::Started(span) => {
                starts = starts.clamp(span);
                Route::ByStart
            }
            Among::All | Among::Finished if self.has_job_ids => Route::ByJobId,
            Among::All | Among::Finished => Route::ByStart,
        };
        let (db, from_ms) = (self.context.db, window.start_ms);
        if !matches!(route, Route::ByStart) {
            return self.query.run(db, route, starts, from_ms, visit).map(drop);
        }
        // No one index finds the runs that overlap a window. But such a run is either one of the few
        // long ones, or it started no earlier than a day before the window.
        let recent_ms = from_ms.saturating_sub(LONG_RUN_MS).min(starts.end_ms).max(starts.start_ms);
        let earlier = Window { end_ms: recent_ms, ..starts };
        if earlier.length_ms() > 0
            && self.query.run(db, Route::Long, earlier, from_ms, visit)?.is_break()
        {
            return Ok(());
        }
        let shortcut = shortcut.filter(|_| self.takes_packs_as_they_are());
        self.by_start(Window { start_ms: recent_ms, ..starts }, from_ms, shortcut, visit)
    }

    fn by_start(
        &self,
        starts: Window,
        from_ms: i64,
        mut shortcut: Option<Shortcut>,
        visit: &mut impl Visit,
    ) -> Result<()> {
        let db = self.context.db;
        // An edit of the rules takes only this sheet away.
        let kind = if self.trusts_stored { RollupKind::RunWaste } else { RollupKind::RunKeys };
        let first_open_ms = match self.scope.among {
            Among::Finished => None,
            _ => runs::first_open_start_ms(db, starts.start_ms)?,
        };
        for (starts, day) in rollups::overlay(db, self.sieve.as_ref().map(|_| kind), starts)? {
            let flow = match day.zip(self.sieve.as_ref()) {
                None => self.query.run(db, Route::ByStart, starts, from_ms, visit)?,
                Some((day, sieve)) => {
                    let pack = DayPack::open(db, day, self.trusts_packs_verdicts)?;
                    let mut rows = sieve.rows_of(&pack)?;
                    pack.retain_by_time(&mut rows, starts, from_ms)?;
                    let doubt = self.doubt.as_ref().filter(|_| !rows.is_empty());
                    let in_doubt = doubt.map(|it| it.take_from(&pack, &mut rows)).transpose()?;
                    if self.trusts_stored && !rows.is_empty() {
                        pack.findings()?
                            .retain(&mut rows, |ids| Ids(ids as u32).meets(self.scope.wanted()));
                    }
                    if let Some(shortcut) = shortcut.as_mut().filter(|_| !rows.is_empty()) {
                        shortcut(&pack, &mut rows)?;
                    }
                    if let Some(in_doubt) = in_doubt {
                        rows.extend(in_doubt);
                        rows.sort();
                    }
                    let open = match first_open_ms.is_some_and(|ms| ms < starts.end_ms) {
                        true => self.open_runs(starts, from_ms)?,
                        false => vec![],
                    };
                    self.with_open_runs(&pack, &rows, open, visit)?
                }
            };
            if flow.is_break() {
                break;
            }
        }
        Ok(())
    }

    fn open_runs(&self, starts: Window, from_ms: i64) -> Result<Vec<ScannedRun>> {
        let mut open = Vec::new();
        let keep = &mut |run: &mut ScannedRun| {
            open.push(run.clone());
            Ok(ControlFlow::Continue(()))
        };
        let _ = self.query.run(self.context.db, Route::OpenByStart, starts, from_ms, keep)?;
        Ok(open)
    }

    /// Visits the runs of a pack's `rows`, and among them the `open` runs of that time, which no pack has.
    fn with_open_runs(
        &self,
        pack: &DayPack,
        rows: &[u32],
        open: Vec<ScannedRun>,
        visit: &mut impl Visit,
    ) -> Result<ControlFlow<()>> {
        let mut open = open.into_iter().peekable();
        let after = self.scope.after.unwrap_or(Cursor::START);
        let scope = Scope { is_judged: self.trusts_stored, ..self.scope };
        let flow = pack.visit_runs(rows, scope, &mut |run| {
            while let Some(mut earlier) = open.next_if(|open| open.at < run.at) {
                if visit(&mut earlier)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
            if run.at > after { visit(run) } else { Ok(ControlFlow::Continue(())) }
        })?;
        for mut run in open.take_while(|_| flow.is_continue()) {
            if visit(&mut run)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(flow)
    }

    /// Numbers the run's allocations and name, judges it if its stored findings will not do, and drops
    /// what other projects pay for. False if it turns out not to be wanted.
    fn complete(&self, run: &mut ScannedRun, window: Window) -> Result<bool> {
        let Self { context: context @ Context { db, site, .. }, scope, .. } = self;
        if self.prices_tres {
            run.number_allocations(db)?;
        }
        if let Some(name) = run.identity.name.as_ref().filter(|_| scope.with_job_name) {
            run.job_name = db.own_names.borrow_mut().number(name);
        }
        let is_in_doubt = self.doubt.as_ref().is_some_and(|doubt| doubt.covers(run));
        if scope.is_judged && (run.is_open || !self.trusts_stored || is_in_doubt) {
            run.has_all_findings = false;
            let detail = detail::load(db, runs::by_id(db, run.at.run)?, segments::of_stay)?;
            run.findings = StoredFindings::of(&detail, &site.rules);
        }
        if scope.is_judged && !run.has_all_findings {
            let ids = run.findings.ids;
            if !ids.meets(scope.wanted()) {
                return Ok(false);
            }
            run.findings.ids = match scope.with_all_findings && ids.meets(Ids::UNSETTLED) {
                true => {
                    let offers = inventory::offers(db, run.cluster)?;
                    findings::judge_in_full(db, run.at.run, offers, &site.rules)?
                }
                false => ids.settled(),
            };
            run.has_all_findings = scope.with_all_findings;
        }
        match &self.dated_projects {
            Some(test) => run.keep_what_is_paid(context, test, window),
            None => Ok(true),
        }
    }
}
