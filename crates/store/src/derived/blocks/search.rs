//! Goes through the runs that a filter may select, the latest first.

use std::collections::BinaryHeap;
use std::ops::ControlFlow;

use gpuacct_analysis::findings::Id;
use gpuacct_protocol::query::{Filter, Position, Predicate};
use gpuacct_units::millis::HOUR_MS;
use rusqlite::types::Value;
use rusqlite::{Row, named_params, params_from_iter};

use super::BLOCK_RUNS;
use super::sieve::Sieve;
use super::summary::without_summary;
use crate::derived::context::Context;
use crate::error::Result;
use crate::tables::condition::Bindings;
use crate::tables::labels::LabelId;

/// A search pauses after about so many blocks.
const MAX_BLOCKS: usize = 1_200;
/// The same where each run's name must be compared, or another table read.
const MAX_SLOW_BLOCKS: usize = 250;
/// Blocks share a query, whose subqueries are then run only once. A batch has so many, or a third
/// of those so far, if that is more.
const MIN_BATCH_BLOCKS: usize = 8;

const SUMMARIES: &str =
    "SELECT block, last_start_ms, owners, places, letters FROM run_block INDEXED BY block_by_start
     WHERE first_start_ms <= :until AND last_end_ms >= :from AND +block < :unfinished
        AND findings & :findings = :findings
     ORDER BY last_start_ms DESC";

/// A run that passes the filter's predicate, and is near its window. A scan of it says for certain.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Candidate {
    pub at: Position,
    pub run: i64,
    pub cluster: LabelId,
    pub user: Option<LabelId>,
    pub array_id: Option<u32>,
}

pub struct Search<'a> {
    pub context: &'a Context<'a>,
    pub filter: &'a Filter,
    /// Leaves out the finished runs that are stored without this finding.
    pub stored_finding: Option<Id>,
    pub before: Position,
}

/// The candidates that have been read, and not yet handed on.
struct Pool<'a> {
    context: &'a Context<'a>,
    condition: String,
    bindings: Bindings,
    heap: BinaryHeap<Candidate>,
}

impl Pool<'_> {
    fn read(&mut self, from: &str, more_values: &[Value]) -> Result<()> {
        let sql = format!(
            "SELECT run.start_ms, run.job_id, run.id, run.cluster, run.user, run.array_job_id
             FROM {from} AND {}",
            self.condition
        );
        let values = params_from_iter(self.bindings.values.iter().chain(more_values));
        self.heap.extend(self.context.db.all(&sql, values, |row| {
            let (start_ms, job_id, run, cluster, user, array_id) = row.try_into()?;
            Ok(Candidate { at: Position { start_ms, job_id }, run, cluster, user, array_id })
        })?);
        Ok(())
    }

    /// Reads the finished runs of `blocks`, and empties that list.
    fn read_blocks(&mut self, blocks: &mut Vec<i64>) -> Result<()> {
        let list = serde_json::Value::from(std::mem::take(blocks)).to_string();
        let parameter = format!("?{}", self.bindings.values.len() + 1);
        self.read(&finished_runs_in(&parameter), &[list.into()])
    }

    /// Hands on the candidates that started at `from_ms` or later.
    fn hand_on(&mut self, from_ms: i64, visit: &mut impl Visit) -> Result<ControlFlow<()>> {
        while let Some(&latest) = self.heap.peek().filter(|it| it.at.start_ms >= from_ms) {
            self.heap.pop();
            if visit(latest)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}

/// The tables and the first condition of a query. `list` is the parameter for the blocks, as JSON.
fn finished_runs_in(list: &str) -> String {
    format!(
        "(SELECT value * {BLOCK_RUNS} AS first_id FROM json_each({list})) CROSS JOIN run NOT INDEXED
         WHERE run.id BETWEEN first_id AND first_id + {BLOCK_RUNS} - 1 AND NOT +run.is_open"
    )
}

/// Whether a block passes, given its row of [`SUMMARIES`].
fn passes(sieve: &Sieve, row: &Row) -> rusqlite::Result<bool> {
    let filter = |column| row.get_ref(column).and_then(|it| Ok(it.as_blob()?));
    Ok(sieve.passes([filter(2)?, filter(3)?, filter(4)?]))
}

pub trait Visit: FnMut(Candidate) -> Result<ControlFlow<()>> {}
impl<F: FnMut(Candidate) -> Result<ControlFlow<()>>> Visit for F {}

impl Search<'_> {
    /// Gives `visit` each candidate until it breaks. If the search pauses first, it returns where to
    /// go on. That is a whole hour, so that it tells nothing of when anyone's job started.
    pub fn latest_first(&self, mut visit: impl Visit) -> Result<Option<Position>> {
        let db = self.context.db;
        let predicate = self.context.predicate(self.filter)?;
        let mut pool = self.pool(&predicate);
        if !self.filter.job_ids.is_empty() {
            // The test of the ids uses their indexes.
            pool.read("run WHERE 1", &[])?;
            return pool.hand_on(i64::MIN, &mut visit).map(|_| None);
        }
        pool.read("run INDEXED BY open_run WHERE run.is_open", &[])?;
        let mut blocks = without_summary(db)?;
        let unfinished_block = blocks[0];
        pool.read_blocks(&mut blocks)?;

        let sieve = Sieve::of(db, &predicate)?;
        let max_blocks =
            if predicate.attributes().is_some() { MAX_BLOCKS } else { MAX_SLOW_BLOCKS };
        let mut select = db.prepare(SUMMARIES)?;
        let until_ms = self.before.start_ms.min(self.filter.window.end_ms);
        let mut rows = select.query(named_params! {
            ":until": until_ms,
            ":from": self.filter.window.start_ms,
            ":unfinished": unfinished_block,
            ":findings": self.finding_bit(),
        })?;
        let mut counted = 0;
        let mut pause_ms = None;
        while let Some(row) = rows.next()? {
            let last_start_ms: i64 = row.get(1)?;
            if let Some(start_ms) = pause_ms.filter(|&pause_ms| last_start_ms < pause_ms) {
                pool.read_blocks(&mut blocks)?;
                let goes_on = pool.hand_on(start_ms, &mut visit)?.is_continue();
                return Ok(goes_on.then_some(Position { start_ms, job_id: 0 }));
            }
            if !passes(&sieve, row)? {
                continue;
            }
            if blocks.len() >= MIN_BATCH_BLOCKS.max(counted / 3) {
                pool.read_blocks(&mut blocks)?;
                // No block that is still to be read has a later run than this one.
                let from_ms = pause_ms.unwrap_or(i64::MIN).max(last_start_ms + 1);
                if pool.hand_on(from_ms, &mut visit)?.is_break() {
                    return Ok(None);
                }
            }
            blocks.push(row.get(0)?);
            // Blocks that reach into the previous page do not count, so that each page gets further.
            counted += usize::from(last_start_ms < until_ms);
            if counted == max_blocks {
                pause_ms = Some(last_start_ms - last_start_ms.rem_euclid(HOUR_MS));
            }
        }
        pool.read_blocks(&mut blocks)?;
        pool.hand_on(i64::MIN, &mut visit).map(|_| None)
    }

    fn finding_bit(&self) -> u32 {
        self.stored_finding.map_or(0, |id| 1 << id as u32)
    }

    fn pool(&self, predicate: &Predicate) -> Pool<'_> {
        let mut bindings = Bindings::default();
        let wanted = bindings.condition(predicate);
        let (window, before) = (self.filter.window, self.before);
        let [from, to, start, job_id, bit] = [
            window.start_ms,
            window.end_ms,
            before.start_ms,
            before.job_id.into(),
            self.finding_bit().into(),
        ]
        .map(|value| bindings.bind(value));
        let condition = format!(
            "{wanted} AND +run.end_ms >= {from} AND +run.start_ms < {to}
             AND (+run.start_ms, +run.job_id) < ({start}, {job_id})
             AND (run.findings & {bit} = {bit} OR +run.is_open)"
        );
        Pool { context: self.context, condition, bindings, heap: BinaryHeap::new() }
    }
}
