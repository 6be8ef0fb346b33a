//! Streams the runs that a filter selects, each with its ledger rows, in the order that they started.
//!
//! Sums are made by the callers: SQLite sorts in order to group, which is several times slower.

use std::ops::ControlFlow;

use gpuacct_analysis::period::Window;
use gpuacct_analysis::usage::Usage;
use rusqlite::params_from_iter;
use serde::{Deserialize, Serialize};

use super::filter::Condition;
use super::{Context, Filter};
use crate::Result;
use crate::columns::Columns;
use crate::ledger::{self, LedgerRow};
use crate::names::LabelId;

/// Runs longer than this are in the index `long_run_by_end`.
const DAY_MS: i64 = 86_400_000;

/// A place in the order of runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    pub start_ms: i64,
    pub run: i64,
}

#[derive(Default)]
pub struct ScannedRun {
    pub at: Cursor,
    pub cluster: LabelId,
    pub user: Option<LabelId>,
    pub account: Option<LabelId>,
    pub partition: Option<LabelId>,
    pub qos: Option<LabelId>,
    pub wckey: Option<LabelId>,
    pub state: Option<LabelId>,
    /// All of them, not clipped to the window.
    pub rows: Vec<LedgerRow>,
}

impl ScannedRun {
    pub fn usage_in(&self, window: Window) -> Option<Usage> {
        let parts = self.rows.iter().filter_map(|row| row.usage.clip(row.span, window));
        (!self.rows.is_empty()).then(|| parts.sum())
    }
}

pub fn scan(
    context: &Context,
    filter: &Filter,
    after: Option<Cursor>,
    mut visit: impl FnMut(&ScannedRun) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let mut condition = Condition::new(filter, context.viewer);
    let after = after.unwrap_or(Cursor { start_ms: -1, run: 0 });
    let (from_ms, to_ms) = (filter.window.start_ms, filter.window.end_ms);
    let recent_ms = from_ms.saturating_sub(DAY_MS);
    let [from, to, recent, first, after_start, after_run] =
        [from_ms, to_ms, recent_ms, recent_ms.max(after.start_ms), after.start_ms, after.run]
            .map(|value| condition.bind(value));

    let long_runs = format!(
        "run.id IN (SELECT id FROM run WHERE end_ms - start_ms > {DAY_MS}
                    AND end_ms >= {from} AND start_ms < {recent})"
    );
    let recent_runs = format!("run.start_ms >= {first} AND run.start_ms < {to}");
    for tier in [long_runs, recent_runs] {
        // The unary plus keeps SQLite from choosing an index by these terms.
        let sql = format!(
            "SELECT run.start_ms, run.id, run.end_ms, cluster, user, account, partition, qos,
                 wckey, state, {}
             FROM run LEFT JOIN ledger ON ledger.run = run.id
             WHERE {tier} AND +run.end_ms >= {from} AND {}
                 AND (+run.start_ms, +run.id) > ({after_start}, {after_run})
             ORDER BY run.start_ms, run.id",
            ledger::COLUMNS,
            condition.sql()
        );
        let mut statement = context.db.prepare_cached(&sql)?;
        let rows = statement.query(params_from_iter(&condition.values))?;
        if stream(rows, filter.window, &mut visit)?.is_break() {
            break;
        }
    }
    Ok(())
}

fn stream(
    mut rows: rusqlite::Rows,
    window: Window,
    visit: &mut impl FnMut(&ScannedRun) -> Result<ControlFlow<()>>,
) -> Result<ControlFlow<()>> {
    let mut run = ScannedRun::default();
    let mut in_window = false;
    while let Some(row) = rows.next()? {
        let mut row = Columns::new(row);
        let at = Cursor { start_ms: row.take()?, run: row.take()? };
        if at == run.at {
            row.skip(8);
        } else {
            if in_window && visit(&run)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
            in_window = Window { start_ms: at.start_ms, end_ms: row.take()? }.touches(window);
            run.rows.clear();
            run = ScannedRun {
                at,
                cluster: row.take()?,
                user: row.take()?,
                account: row.take()?,
                partition: row.take()?,
                qos: row.take()?,
                wckey: row.take()?,
                state: row.take()?,
                rows: run.rows,
            };
        }
        if let Some(entry) = LedgerRow::read(&mut row)? {
            // The epilog can carry a last measurement over the window's start.
            in_window |= entry.span.touches(window);
            run.rows.push(entry);
        }
    }
    if in_window { visit(&run) } else { Ok(ControlFlow::Continue(())) }
}
