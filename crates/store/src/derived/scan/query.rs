//! Finds runs in the tables, and puts each together from its joined rows.
//!
//! Sums are made by the callers: SQLite sorts in order to group, which is several times slower.

use std::ops::ControlFlow;

use gpuacct_analysis::findings::{Id, Ids};
use gpuacct_billing::tres::BillingTres;
use gpuacct_protocol::query::{Cursor, Filter};
use gpuacct_slurm::job_id::JobId;
use gpuacct_units::millis::DAY_MS;
use gpuacct_units::period::Window;
use rusqlite::params_from_iter;
use rusqlite::types::Value;

use super::run::{Identity, ScannedRow, ScannedRun};
use super::{Scope, Visit};
use crate::db::Db;
use crate::derived::context::Context;
use crate::derived::findings;
use crate::error::Result;
use crate::tables::columns::{Columns, from_json};
use crate::tables::condition::Bindings;
use crate::tables::labels::{LabelId, RUNNING, SUSPENDED};
use crate::tables::ledger::{self, LedgerRow, NO_NODE};
use crate::tables::runs::FurtherColumns;
use crate::tables::steps::PROGRAM_OF_RUN;

/// Runs longer than this are in the indexes `long_run_by_end` and `long_run_by_days`.
pub const LONG_RUN_MS: i64 = DAY_MS;
/// `long_run_by_days` has the runs of this many days or more together.
const MOST_DAYS: i64 = 32;
/// What the index `run_by_leader` holds.
const LEADER: &str = "coalesce(array_job_id, het_job_id)";
/// The bits of the findings in the index `notable_run`.
const NOTABLE: u32 = 1 << Id::HardwareFault as u32 | Ids::STRANDS.0;
const RUN_COLUMN_COUNT: usize = 20;

/// The columns of a run that [`stream`] reads, after its start and id.
fn run_columns() -> String {
    format!(
        "run.end_ms, cluster, uid, user, account, partition, qos, wckey,
        coalesce(state, CASE status WHEN 1 THEN {RUNNING} WHEN 2 THEN {SUSPENDED} END),
        run.start_ms / 1000 - coalesce(eligible_s, submit_s), suspended_s, is_open, billing, earlier,
        CASE WHEN source = 1 OR suspended_s NOT NULL
            THEN max(0, slurm_end_s - run.start_ms / 1000 - coalesce(suspended_s, 0)) * 1000 END,
        cpus, run.host_memory_bytes, other_tres, findings, wasted"
    )
}

/// The filter's job id, if it has one only, and that names nothing but the members that it leads.
/// An index has those in order, so a page of a large array needs no sorting of all its tasks.
fn sole_leader(db: &Db, filter: &Filter) -> Result<Option<u32>> {
    let [JobId::Plain(id)] = filter.job_ids[..] else { return Ok(None) };
    let sql = format!("SELECT 1 FROM run WHERE job_id = ?1 AND {LEADER} IS NOT ?1");
    Ok(db.first(&sql, [id], |_| Ok(()))?.is_none().then_some(id))
}

/// The index through which a query finds its runs. It may let too many through.
#[derive(Clone, Copy)]
pub enum Route {
    ByStart,
    OpenByStart,
    Long,
    /// By the filter's job ids.
    ByJobId,
    One(i64),
    Notable,
    UnknownShares,
}

/// The SQL for a filter's runs.
pub struct Query {
    /// The statement, before and after the condition of its [`Route`].
    head: String,
    tail: String,
    /// The first [`OWN_VALUES`] are left for [`Self::run`] to fill in.
    values: Vec<Value>,
    leader_id: Option<u32>,
    scope: Scope,
}

/// They are the earliest end, the first start and the one after the last, and a run's id.
const OWN_VALUES: usize = 4;

impl Query {
    /// `needs_finding` leaves out the finished runs that are stored without one that the scope wants.
    pub fn new(
        context: &Context,
        filter: &Filter,
        scope: Scope,
        needs_finding: bool,
    ) -> Result<Self> {
        let mut bindings = Bindings { values: vec![Value::Null; OWN_VALUES] };
        let is_of_all = scope.among == super::Among::All;
        let leader_id = if is_of_all { sole_leader(context.db, filter)? } else { None };
        let predicate = match leader_id {
            Some(_) => context.predicate(&Filter { job_ids: vec![], ..filter.clone() })?,
            None => context.predicate(filter)?,
        };
        // These tests make the result exact. The unary plus keeps SQLite from choosing an index by them.
        let mut wanted = bindings.condition(&predicate);
        if scope.among == super::Among::Finished {
            wanted.insert_str(0, "NOT is_open AND ");
        }
        if needs_finding {
            wanted.insert_str(0, &format!("(findings & {} OR is_open) AND ", scope.wanted().0));
        }
        let after = scope.after.unwrap_or(Cursor::START);
        let [after_start, after_run] = [after.start_ms, after.run].map(|it| bindings.bind(it));
        let identity = if scope.with_identity { Identity::COLUMNS } else { &[] };
        let further = if scope.with_row { FurtherColumns::NAMES } else { &[] };
        let mut more: String =
            identity.iter().chain(further).map(|name| format!("run.{name}, ")).collect();
        more.extend(scope.with_margins.then_some("margins, "));
        more.extend(scope.with_program.then(|| format!("({PROGRAM_OF_RUN}), ")));
        let head = format!(
            "SELECT run.start_ms, run.id, {}, {more} reporter, {}
             FROM run LEFT JOIN ledger ON ledger.run = run.id WHERE",
            run_columns(),
            *ledger::COLUMNS,
        );
        let tail = format!(
            "AND +run.end_ms >= ?1 AND +run.start_ms >= ?2 AND +run.start_ms < ?3 AND {wanted}
                AND (+run.start_ms, +run.id) > ({after_start}, {after_run})
             ORDER BY run.start_ms, run.id"
        );
        Ok(Self { head, tail, values: bindings.values, leader_id, scope })
    }

    fn condition(&self, route: Route) -> String {
        let among = |ids: &str| format!("run.id IN ({ids})");
        match route {
            Route::ByStart => "run.start_ms >= ?2 AND run.start_ms < ?3".into(),
            Route::OpenByStart => {
                among("SELECT id FROM run INDEXED BY open_run WHERE is_open AND start_ms >= ?2 AND start_ms < ?3")
            }
            Route::Long => among(&format!(
                "WITH RECURSIVE length (days) AS (
                    VALUES (1) UNION ALL SELECT days + 1 FROM length WHERE days < {MOST_DAYS})
                 SELECT id FROM length CROSS JOIN run INDEXED BY long_run_by_days
                 WHERE end_ms - start_ms > {LONG_RUN_MS} AND min((end_ms - start_ms) / {DAY_MS}, {MOST_DAYS}) = days
                    AND start_ms < ?3 AND end_ms >= ?1
                    AND end_ms < iif(days < {MOST_DAYS}, ?3 + (days + 1) * {DAY_MS}, {})",
                i64::MAX
            )),
            Route::ByJobId if self.leader_id.is_some() => format!("{LEADER} = ?4 AND run.start_ms >= ?2"),
            // The filter's own test of the ids uses their indexes.
            Route::ByJobId => "1".into(),
            Route::One(_) => "run.id = ?4".into(),
            Route::Notable => among(&format!(
                "SELECT id FROM run WHERE is_open UNION ALL
                 SELECT id FROM run INDEXED BY notable_run WHERE findings & {NOTABLE} AND end_ms >= ?1"
            )),
            Route::UnknownShares => among(
                "SELECT id FROM run AS r INDEXED BY run_with_shares
                 WHERE shares IS NOT NULL AND gpus IS NULL AND end_ms >= ?1 AND end_ms > start_ms
                    AND NOT EXISTS (SELECT 1 FROM ledger WHERE run = r.id)",
            ),
        }
    }

    /// Visits the runs that started in `starts`, and had not ended before `from_ms`.
    pub fn run(
        &self,
        db: &Db,
        route: Route,
        starts: Window,
        from_ms: i64,
        visit: &mut impl Visit,
    ) -> Result<ControlFlow<()>> {
        let id = if let Route::One(id) = route { id } else { self.leader_id.unwrap_or(0).into() };
        let own = [from_ms, starts.start_ms, starts.end_ms, id].map(Value::from);
        let sql = [&self.head, " ", &self.condition(route), " ", &self.tail].concat();
        let mut statement = db.prepare(&sql)?;
        let values = params_from_iter(own.iter().chain(&self.values[OWN_VALUES..]));
        stream(db, statement.query(values)?, self.scope, visit)
    }
}

/// Puts the joined rows of each run together, and visits it.
fn stream(
    db: &Db,
    mut rows: rusqlite::Rows,
    scope: Scope,
    visit: &mut impl Visit,
) -> Result<ControlFlow<()>> {
    let mut run = ScannedRun::default();
    let mut visit = |run: &mut ScannedRun| {
        if run.at == Cursor::default() {
            return Ok(ControlFlow::Continue(()));
        }
        run.order_rows(db)?;
        run.share_allocations();
        visit(run)
    };
    let more = usize::from(scope.with_identity) * Identity::COLUMNS.len()
        + usize::from(scope.with_row) * FurtherColumns::NAMES.len()
        + usize::from(scope.with_margins)
        + usize::from(scope.with_program);
    while let Some(row) = rows.next()? {
        let mut row = Columns::new(row);
        let at = Cursor { start_ms: row.take()?, run: row.take()? };
        if at == run.at {
            row.skip(RUN_COLUMN_COUNT + more);
        } else {
            if visit(&mut run)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
            run.rows.clear();
            run = ScannedRun {
                at,
                end_ms: row.take()?,
                cluster: row.take()?,
                uid: row.take()?,
                user: row.take()?,
                account: row.take()?,
                partition: row.take()?,
                qos: row.take()?,
                wckey: row.take()?,
                state: row.take()?,
                wait_s: row.take::<Option<i64>>()?.and_then(|wait_s| wait_s.try_into().ok()),
                suspended_s: row.take()?,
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
                has_all_findings: false,
                identity: Identity::default(),
                further: None,
                program: 0,
                job_name: 0,
                rows: run.rows,
                uncut_ledger: None,
            };
            findings::unpack(row.take()?, row.take_blob()?, &mut run.findings);
            if scope.with_identity {
                run.identity = Identity::read(&mut row)?;
            }
            if scope.with_row {
                run.further = Some(FurtherColumns::read(&mut row)?);
            }
            if scope.with_margins {
                run.findings.margins = findings::unpack_margins(row.take_blob()?);
            }
            if scope.with_program {
                let name: Option<String> = row.take()?;
                run.program = name.map_or(0, |it| db.own_names.borrow_mut().number(&it));
            }
        }
        let is_reported = row.take::<Option<LabelId>>()? != Some(NO_NODE);
        if let Some(entry) = LedgerRow::read(&mut row)? {
            run.rows.push(ScannedRow { ledger: entry, is_reported, tres: 0 });
        }
    }
    visit(&mut run)
}
