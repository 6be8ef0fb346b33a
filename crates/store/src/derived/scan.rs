//! Streams the runs that a filter selects, each with its ledger rows, in the order that they started.
//!
//! A scan has three parts. [`Search`] picks the index that finds the runs, and makes the SQL.
//! [`stream`] puts each run together from its joined rows. [`complete`] adds what no column holds.
//!
//! Sums are made by the callers: SQLite sorts in order to group, which is several times slower.

use std::ops::ControlFlow;

use gpuacct_analysis::findings::{Id, Ids, StoredFindings};
use gpuacct_billing::mapping::JobNames;
use gpuacct_billing::tres::{self, BillingTres};
use gpuacct_protocol::query::{Cursor, Filter, Selection};
use gpuacct_record::{Member, Tres};
use gpuacct_slurm::job_id::JobId;
use gpuacct_units::millis::DAY_MS;
use gpuacct_units::period::{Window, Zone};
use gpuacct_units::usage::Usage;
use rusqlite::params_from_iter;

use super::blocks::ids_within_blocks;
use super::context::Context;
use super::findings;
use super::projects::ProjectTest;
use crate::db::Db;
use crate::error::Result;
use crate::tables::columns::{Columns, from_json};
use crate::tables::condition::Bindings;
use crate::tables::labels::{LabelId, RUNNING, SUSPENDED};
use crate::tables::ledger::{self, LedgerRow, NO_NODE};
use crate::tables::{detail, runs, segments, steps};

/// Runs longer than this are in the index `long_run_by_end`.
const LONG_RUN_MS: i64 = DAY_MS;
/// What the index `run_by_leader` holds.
const LEADER: &str = "coalesce(array_job_id, het_job_id)";
/// The bits of the findings in the index `notable_run`.
const NOTABLE: u32 = 1 << Id::HardwareFault as u32 | Ids::STRANDS.0;
const RUN_COLUMN_COUNT: usize = 19;

/// The columns of a run that [`stream`] reads, after its start and id.
fn run_columns() -> String {
    format!(
        "run.end_ms, cluster, uid, user, account, partition, qos, wckey,
        coalesce(state, CASE status WHEN 1 THEN {RUNNING} WHEN 2 THEN {SUSPENDED} END),
        run.start_ms / 1000 - coalesce(eligible_s, submit_s), is_open, billing, earlier,
        CASE WHEN source = 1 OR suspended_s NOT NULL
            THEN max(0, slurm_end_s - run.start_ms / 1000 - coalesce(suspended_s, 0)) * 1000 END,
        cpus, run.host_memory_bytes, other_tres, findings, wasted"
    )
}

/// Narrows a scan further than its filter does.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scope {
    pub after: Option<Cursor>,
    pub among: Among,
    /// Fills in each run's findings, and skips the runs that have none.
    pub is_judged: bool,
    /// Fills in each run's [`Identity`].
    pub with_identity: bool,
    /// With `is_judged`, the ids are those of all findings, and not only of those that are stored.
    pub with_all_findings: bool,
    /// Numbers each run's program.
    pub with_program: bool,
    /// With `with_identity`, numbers each run's name.
    pub with_job_name: bool,
}

impl Scope {
    /// The scope that finds the runs which `selection` may want.
    pub fn for_selection(among: Among, selection: &Selection) -> Self {
        Self {
            among,
            is_judged: true,
            with_all_findings: selection.is_any_finding,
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
    Started(Window),
    /// The open runs, and those with a hardware fault or stranded GPUs.
    Notable,
    /// The runs with shares that neither a node nor an import has given a size.
    UnknownShares,
}

/// A ledger row of a scanned run.
#[derive(Clone)]
pub struct ScannedRow {
    pub ledger: LedgerRow,
    /// Whether a node reported it.
    pub is_reported: bool,
    /// The number of its allocation. It is zero unless the site has a price for any TRES but `billing`.
    pub tres: u32,
}

impl tres::Row for ScannedRow {
    fn span(&self) -> Window {
        self.ledger.span
    }

    fn usage(&self) -> &Usage {
        &self.ledger.usage
    }

    fn usage_mut(&mut self) -> &mut Usage {
        &mut self.ledger.usage
    }
}

/// What names a run on a statement.
#[derive(Clone, Default)]
pub struct Identity {
    pub job_id_raw: u32,
    array: Option<Member>,
    het: Option<Member>,
    pub name: Option<String>,
}

impl Identity {
    const COLUMNS: &[&str] =
        &["job_id", "array_job_id", "array_task_id", "het_job_id", "het_offset", "name"];

    fn read(row: &mut Columns) -> rusqlite::Result<Self> {
        let job_id_raw = row.take()?;
        let mut member = || -> rusqlite::Result<_> {
            let (leader_id, index): (Option<u32>, Option<u32>) = (row.take()?, row.take()?);
            Ok(leader_id.zip(index).map(|(leader_id, index)| Member { leader_id, index }))
        };
        Ok(Self { job_id_raw, array: member()?, het: member()?, name: row.take()? })
    }

    pub fn id(&self) -> JobId {
        JobId::new(self.job_id_raw, self.array, self.het)
    }
}

/// A run, with what sums need to know about it.
#[derive(Clone, Default)]
pub struct ScannedRun {
    pub at: Cursor,
    pub end_ms: i64,
    pub cluster: LabelId,
    pub uid: Option<u32>,
    pub user: Option<LabelId>,
    pub account: Option<LabelId>,
    pub partition: Option<LabelId>,
    pub qos: Option<LabelId>,
    pub wckey: Option<LabelId>,
    pub state: Option<LabelId>,
    pub wait_s: Option<u64>,
    pub is_open: bool,
    billing: BillingTres,
    cpus: Option<u32>,
    host_memory_bytes: Option<u64>,
    other_tres: Option<LabelId>,
    pub findings: StoredFindings,
    pub identity: Identity,
    /// Numbers of [`Db::own_names`]. Each is zero if it is unknown, or not in the scope.
    pub program: u32,
    pub job_name: u32,
    /// All of its rows, not clipped to the window.
    pub rows: Vec<ScannedRow>,
    /// Its ledger before the parts that other projects pay for were taken out of `rows`, if any were.
    uncut_ledger: Option<Vec<LedgerRow>>,
}

impl ScannedRun {
    pub fn ledger(&self) -> impl Iterator<Item = &LedgerRow> + Clone {
        self.rows.iter().map(|row| &row.ledger)
    }

    /// All of its ledger, whoever pays. Its waste is spread over this.
    pub fn whole_ledger(&self) -> impl Iterator<Item = &LedgerRow> + Clone {
        let own = self.ledger().filter(|_| self.uncut_ledger.is_none());
        self.uncut_ledger.iter().flatten().chain(own)
    }

    /// Replaces each row by the parts of it that `parts_of` gives for its span.
    fn cut_rows(&mut self, parts_of: impl Fn(Window) -> Vec<Window>) {
        for row in std::mem::take(&mut self.rows) {
            let LedgerRow { span, usage, .. } = row.ledger;
            for part in parts_of(span) {
                let usage = usage.clip(span, part).unwrap_or(usage);
                self.rows.push(ScannedRow {
                    ledger: LedgerRow { span: part, usage, ..row.ledger },
                    ..row
                });
            }
        }
    }

    /// Cuts the rows so that each lies within one allocation.
    fn cut_at_resizes(&mut self) {
        for time_ms in Vec::from_iter(self.billing.earlier.iter().map(|held| held.until_s * 1000)) {
            self.cut_rows(|span| match span.start_ms < time_ms && time_ms < span.end_ms {
                true => {
                    vec![Window { end_ms: time_ms, ..span }, Window { start_ms: time_ms, ..span }]
                }
                false => vec![span],
            });
        }
    }

    /// What [`JobNames::of`] takes.
    pub fn names_for_mapping(&self, db: &Db) -> Result<[Option<String>; 4]> {
        let [account, user, wckey, cluster] =
            [self.account, self.user, self.wckey, Some(self.cluster)].map(|id| db.maybe_text(id));
        Ok([account?, user?, wckey?, cluster?])
    }

    /// Drops the days that other projects pay for. Returns whether any of the run is left in `window`.
    fn keep_what_is_paid(
        &mut self,
        context: &Context,
        projects: &ProjectTest,
        window: Window,
    ) -> Result<bool> {
        let names = self.payer_names(context.db)?;
        let life = Window { start_ms: self.at.start_ms, end_ms: self.end_ms };
        let all = self.ledger().map(|row| row.span).fold(life, Window::hull);
        let paid = projects.paid_parts(context, JobNames::of(&names), all)?;
        let parts_of = |span: Window| {
            Vec::from_iter(
                paid.iter()
                    .filter(|&&part| part == all || span.touches(part))
                    .map(|&part| span.clamp(part)),
            )
        };
        self.uncut_ledger = Some(self.ledger().cloned().collect());
        self.cut_rows(parts_of);
        let mut spans = parts_of(life).into_iter().chain(self.ledger().map(|row| row.span));
        Ok(spans.any(|span| span.touches(window)))
    }

    /// The names for [`JobNames::of`].
    pub fn payer_names(&self, db: &Db) -> Result<[Option<String>; 4]> {
        let labels = [self.account, self.user, self.wckey, Some(self.cluster)];
        let [account, user, wckey, cluster] = labels.map(|id| db.maybe_text(id));
        Ok([account?, user?, wckey?, cluster?])
    }

    fn number_allocations(&mut self, db: &Db) -> Result<()> {
        let other_tres = db.maybe_text(self.other_tres)?;
        let mut allocations = db.allocations.borrow_mut();
        let last = allocations.number(Tres {
            cpus: self.cpus,
            host_memory_bytes: self.host_memory_bytes,
            other_tres,
        });
        for row in &mut self.rows {
            let start_ms = row.ledger.span.start_ms;
            let earlier = self.billing.earlier.iter().find(|held| start_ms < held.until_s * 1000);
            row.tres = earlier
                .map_or(last, |held| allocations.number(held.tres.clone().unwrap_or_default()));
        }
        Ok(())
    }

    /// Whether it wasted time in the way that `selection` asks for.
    pub fn is_in(&self, selection: &Selection, window: Window) -> bool {
        let efficiency = || self.usage_in(window)?.efficiency_percent();
        let ids = if selection.is_any_finding { self.findings.ids } else { self.findings.causes() };
        ids.meets(selection.causes)
            && self.findings.wasted_ms.iter().sum::<u64>() >= selection.min_wasted_ms
            && selection
                .below_percent
                .is_none_or(|limit| efficiency().is_some_and(|percent| percent < limit))
    }

    pub fn usage_in(&self, window: Window) -> Option<Usage> {
        let parts = self.ledger().filter_map(|row| row.usage.clip(row.span, window));
        (!self.rows.is_empty()).then(|| parts.sum())
    }
}

/// The time from the first run's start to the latest data. None if there is no run.
pub fn first_to_last(db: &Db) -> Result<Option<Window>> {
    let sql = format!(
        "SELECT (SELECT min(start_ms) FROM run),
            (SELECT max(end_ms) FROM run WHERE start_ms >= (SELECT max(start_ms) FROM run) - {LONG_RUN_MS}),
            (SELECT max(end_ms) FROM run WHERE end_ms - start_ms > {LONG_RUN_MS})"
    );
    let (first_ms, recent_ms, longest_ms): (Option<i64>, Option<i64>, Option<i64>) =
        db.one(&sql, [], |row| row.try_into())?;
    Ok(first_ms
        .zip(recent_ms.max(longest_ms))
        .map(|(start_ms, end_ms)| Window { start_ms, end_ms }))
}

/// The whole months that hold every run. None if there is no run.
pub fn months_with_runs(db: &Db, zone: &Zone) -> Result<Option<Window>> {
    let sql = format!(
        "SELECT (SELECT min(start_ms) FROM run), (SELECT max(start_ms) FROM run) + {LONG_RUN_MS},
            (SELECT max(end_ms) FROM run WHERE end_ms - start_ms > {LONG_RUN_MS})"
    );
    let (first_ms, last_ms, longest_ms): (Option<i64>, Option<i64>, Option<i64>) =
        db.one(&sql, [], |row| row.try_into())?;
    let ends = first_ms.zip(last_ms.max(longest_ms));
    Ok(ends.map(|(first_ms, last_ms)| zone.month_around(first_ms).hull(zone.month_around(last_ms))))
}

/// The filter's job id, if it has one only, and that names nothing but the members that it leads.
/// An index has those in order, so a page of a large array needs no sorting of all its tasks.
fn sole_leader(db: &Db, filter: &Filter) -> Result<Option<u32>> {
    let [JobId::Plain(id)] = filter.job_ids[..] else { return Ok(None) };
    let sql = format!("SELECT 1 FROM run WHERE job_id = ?1 AND {LEADER} IS NOT ?1");
    Ok(db.first(&sql, [id], |_| Ok(()))?.is_none().then_some(id))
}

/// The queries that find a scan's runs. One after another, they give the runs in order.
struct Search {
    queries: Vec<String>,
    /// The values of all the queries.
    bindings: Bindings,
}

impl Search {
    /// `trusts_stored` leaves out the finished runs that are stored without a finding.
    fn new(context: &Context, filter: &Filter, scope: Scope, trusts_stored: bool) -> Result<Self> {
        let mut bindings = Bindings::default();
        let leader =
            if scope.among == Among::All { sole_leader(context.db, filter)? } else { None };
        let predicate = match leader {
            Some(_) => context.predicate(&Filter { job_ids: vec![], ..filter.clone() })?,
            None => context.predicate(filter)?,
        };
        let after = scope.after.unwrap_or(Cursor::START);

        // These tests make the result exact. The unary plus keeps SQLite from choosing an index by them.
        let mut wanted = bindings.condition(&predicate);
        if scope.among == Among::Finished {
            wanted.insert_str(0, "NOT is_open AND ");
        }
        if trusts_stored {
            wanted.insert_str(0, "(findings > 0 OR is_open) AND ");
        }
        // Few runs have findings, so those of one user or account are quicker to find and then sort.
        let is_wide =
            matches!(scope.among, Among::All | Among::Finished) && filter.job_ids.is_empty();
        let few = match is_wide && trusts_stored && scope.after.is_none() {
            true => {
                ids_within_blocks(context.db, &predicate, filter.window, &wanted, &mut bindings)?
            }
            false => None,
        };
        let ranges = match few {
            Some(ids) => vec![format!("run.id IN ({ids})")],
            None => index_ranges(&mut bindings, filter, scope.among, leader, after),
        };
        let [from, to, after_start, after_run] =
            [filter.window.start_ms, filter.window.end_ms, after.start_ms, after.run]
                .map(|value| bindings.bind(value));
        let identity = if scope.with_identity { Identity::COLUMNS } else { &[] };
        let identity: String = identity.iter().map(|name| format!("run.{name}, ")).collect();
        let query = |range| {
            format!(
                "SELECT run.start_ms, run.id, {}, {identity} reporter, {}
                 FROM run LEFT JOIN ledger ON ledger.run = run.id
                 WHERE {range} AND +run.end_ms >= {from} AND +run.start_ms < {to} AND {wanted}
                    AND (+run.start_ms, +run.id) > ({after_start}, {after_run})
                 ORDER BY run.start_ms, run.id",
                run_columns(),
                *ledger::COLUMNS,
            )
        };
        Ok(Self { queries: ranges.into_iter().map(query).collect(), bindings })
    }
}

/// For each query, a condition that an index can answer. It may let too many runs through.
fn index_ranges(
    bindings: &mut Bindings,
    filter: &Filter,
    among: Among,
    leader: Option<u32>,
    after: Cursor,
) -> Vec<String> {
    let mut bind = |value: i64| bindings.bind(value);
    let started = |from, to| format!("run.start_ms >= {from} AND run.start_ms < {to}");
    let window = filter.window;
    let range = match (among, leader) {
        (Among::One(id), _) => format!("run.id = {}", bind(id)),
        (Among::Started(span), _) => started(bind(span.start_ms), bind(span.end_ms)),
        (Among::Open, _) => "run.id IN (SELECT id FROM run WHERE is_open)".into(),
        (Among::Notable, _) => format!(
            "run.id IN (SELECT id FROM run WHERE is_open UNION ALL
                SELECT id FROM run INDEXED BY notable_run WHERE findings & {NOTABLE} AND end_ms >= {})",
            bind(window.start_ms)
        ),
        (Among::UnknownShares, _) => format!(
            "run.id IN (SELECT id FROM run AS r INDEXED BY run_with_shares
                WHERE shares IS NOT NULL AND gpus IS NULL AND end_ms >= {} AND end_ms > start_ms
                AND NOT EXISTS (SELECT 1 FROM ledger WHERE run = r.id))",
            bind(window.start_ms)
        ),
        (_, Some(id)) => {
            format!("{LEADER} = {} AND run.start_ms >= {}", bind(id.into()), bind(after.start_ms))
        }
        // The filter's own test of the ids uses their indexes.
        _ if !filter.job_ids.is_empty() => "1".into(),
        (Among::All | Among::Finished, None) => {
            // No one index finds the runs that overlap a window. But such a run is either one of the
            // few long ones, or it started no earlier than a day before the window.
            let recent_ms = window.start_ms.saturating_sub(LONG_RUN_MS);
            let long_and_earlier = format!(
                "run.id IN (SELECT id FROM run
                    WHERE end_ms - start_ms > {LONG_RUN_MS} AND end_ms >= {} AND start_ms < {})",
                bind(window.start_ms),
                bind(recent_ms)
            );
            let recent = started(bind(recent_ms.max(after.start_ms)), bind(window.end_ms));
            return vec![long_and_earlier, recent];
        }
    };
    vec![range]
}

/// Gives `visit` each run that the filter selects and the viewer may see, until it breaks.
pub fn scan(
    context: &Context,
    filter: &Filter,
    scope: Scope,
    mut visit: impl FnMut(&ScannedRun) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let trusts_stored =
        scope.is_judged && !scope.with_all_findings && context.has_current_findings()?;
    let dated_projects = context.project_test(filter)?.filter(|test| !test.is_exact());
    let prices_tres = context.site.billing.prices_other_tres();
    let mut visit = |run: &mut ScannedRun| {
        run.cut_at_resizes();
        if prices_tres {
            run.number_allocations(context.db)?;
        }
        complete(context, run, scope, trusts_stored)?;
        let mut is_skipped = scope.is_judged && run.findings.ids.0 == 0;
        if let Some(test) = &dated_projects {
            is_skipped |= !run.keep_what_is_paid(context, test, filter.window)?;
        }
        if is_skipped { Ok(ControlFlow::Continue(())) } else { visit(run) }
    };
    let Search { queries, bindings } = Search::new(context, filter, scope, trusts_stored)?;
    for sql in queries {
        let mut statement = context.db.prepare(&sql)?;
        let rows = statement.query(params_from_iter(&bindings.values))?;
        if stream(rows, filter.window, scope, &mut visit)?.is_break() {
            break;
        }
    }
    Ok(())
}

/// Shares the run's billing units among its rows, judges it if its stored findings will not do, and
/// numbers its names.
fn complete(
    context: &Context,
    run: &mut ScannedRun,
    scope: Scope,
    trusts_stored: bool,
) -> Result<()> {
    let Context { db, site, .. } = context;
    run.billing.share(&mut run.rows);
    if scope.is_judged && (run.is_open || !trusts_stored) {
        let detail = detail::load(db, runs::by_id(db, run.at.run)?, segments::of_stay)?;
        run.findings = StoredFindings::of(&detail, &site.rules);
    }
    if scope.with_all_findings {
        run.findings.ids = findings::all_ids(db, run.at.run, run.cluster, &site.rules)?;
    }
    let number = |name: Option<String>| name.map_or(0, |it| db.own_names.borrow_mut().number(it));
    if scope.with_program {
        run.program = number(steps::program_of(db, run.at.run)?);
    }
    if scope.with_job_name {
        run.job_name = number(run.identity.name.clone());
    }
    Ok(())
}

/// Puts the joined rows of each run together, and visits the runs that touch `window`.
fn stream(
    mut rows: rusqlite::Rows,
    window: Window,
    scope: Scope,
    visit: &mut impl FnMut(&mut ScannedRun) -> Result<ControlFlow<()>>,
) -> Result<ControlFlow<()>> {
    let mut run = ScannedRun::default();
    let mut in_window = false;
    while let Some(row) = rows.next()? {
        let mut row = Columns::new(row);
        let at = Cursor { start_ms: row.take()?, run: row.take()? };
        if at == run.at {
            row.skip(RUN_COLUMN_COUNT + usize::from(scope.with_identity) * Identity::COLUMNS.len());
        } else {
            if in_window && visit(&mut run)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
            let end_ms = row.take()?;
            in_window = Window { start_ms: at.start_ms, end_ms }.touches(window);
            run.rows.clear();
            run = ScannedRun {
                at,
                end_ms,
                cluster: row.take()?,
                uid: row.take()?,
                user: row.take()?,
                account: row.take()?,
                partition: row.take()?,
                qos: row.take()?,
                wckey: row.take()?,
                state: row.take()?,
                wait_s: row.take::<Option<i64>>()?.and_then(|wait_s| wait_s.try_into().ok()),
                is_open: row.take()?,
                billing: BillingTres {
                    start_ms: at.start_ms,
                    units: row.take()?,
                    earlier: row
                        .take::<Option<String>>()?
                        .map_or(Ok(vec![]), |it| from_json(&it))?,
                    elapsed_ms: row.take()?,
                },
                cpus: row.take()?,
                host_memory_bytes: row.take()?,
                other_tres: row.take()?,
                findings: run.findings,
                identity: Identity::default(),
                program: 0,
                job_name: 0,
                rows: run.rows,
                uncut_ledger: None,
            };
            findings::unpack(row.take()?, row.take_blob()?, &mut run.findings);
            if scope.with_identity {
                run.identity = Identity::read(&mut row)?;
            }
        }
        let is_reported = row.take::<Option<LabelId>>()? != Some(NO_NODE);
        if let Some(entry) = LedgerRow::read(&mut row)? {
            // The epilog can carry a last measurement over the window's start.
            in_window |= entry.span.touches(window);
            run.rows.push(ScannedRow { ledger: entry, is_reported, tres: 0 });
        }
    }
    if in_window { visit(&mut run) } else { Ok(ControlFlow::Continue(())) }
}
