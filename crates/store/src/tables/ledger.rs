//! The rows that reports add up.

use std::sync::LazyLock;

use gpuacct_analysis::ledger::Entry;
use gpuacct_units::known::Kind;
use gpuacct_units::period::Window;
use gpuacct_units::usage::Usage;
use rusqlite::{Result, named_params, params, params_from_iter};

use super::columns::{Columns, columns, insert_sql};
use super::known_names;
use super::labels::LabelId;
use crate::db::Db;

/// The column `reporter` holds the node that reported a row, or this if no node did.
pub const NO_NODE: LabelId = 0;

columns! {
    struct LedgerColumns {
        start_ms: i64,
        length_ms: u64,
        node: Option<LabelId>,
        gpu_type: Option<LabelId>,
        is_mig: bool,
        allocated_ms: u64,
        expected_ms: u64,
        measured_ms: u64,
        util_ms: u64,
        busy_ms: u64,
        idle_ms: u64,
        energy_ms: u64,
        energy_mj: Option<u64>,
        energy_estimated_mj: u64,
        peak_memory_bytes: Option<u64>,
    }
}

/// What to select for [`LedgerRow::read`].
pub static COLUMNS: LazyLock<String> =
    LazyLock::new(|| format!("ledger.{}", LedgerColumns::NAMES.join(", ledger.")));

/// The GPUs of one type on one node, over one span.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LedgerRow {
    pub span: Window,
    pub node: Option<LabelId>,
    pub gpu_type: Option<LabelId>,
    pub is_mig: bool,
    pub usage: Usage,
}

impl LedgerRow {
    /// Reads [`COLUMNS`]. None where an outer join found no row.
    pub fn read(row: &mut Columns) -> Result<Option<Self>> {
        if row.is_null()? {
            return Ok(None);
        }
        let row = LedgerColumns::read(row)?;
        Ok(Some(Self {
            span: Window { start_ms: row.start_ms, end_ms: row.start_ms + row.length_ms as i64 },
            node: row.node,
            gpu_type: row.gpu_type,
            is_mig: row.is_mig,
            usage: Usage {
                allocated_ms: row.allocated_ms,
                expected_ms: row.expected_ms,
                measured_ms: row.measured_ms,
                util_ms: row.util_ms,
                busy_ms: row.busy_ms,
                idle_ms: row.idle_ms,
                energy_ms: row.energy_ms,
                energy_mj: row.energy_mj,
                energy_estimated_mj: row.energy_estimated_mj,
                peak_memory_bytes: row.peak_memory_bytes,
                ..Usage::default()
            },
        }))
    }

    fn columns(self) -> LedgerColumns {
        let Self { span, node, gpu_type, is_mig, usage } = self;
        LedgerColumns {
            start_ms: span.start_ms,
            length_ms: span.length_ms(),
            node,
            gpu_type,
            is_mig,
            allocated_ms: usage.allocated_ms,
            expected_ms: usage.expected_ms,
            measured_ms: usage.measured_ms,
            util_ms: usage.util_ms,
            busy_ms: usage.busy_ms,
            idle_ms: usage.idle_ms,
            energy_ms: usage.energy_ms,
            energy_mj: usage.energy_mj,
            energy_estimated_mj: usage.energy_estimated_mj,
            peak_memory_bytes: usage.peak_memory_bytes,
        }
    }
}

/// Adds up the entries that differ only in their GPU.
pub fn condense(db: &Db, entries: &[Entry]) -> Result<Vec<LedgerRow>> {
    let mut rows: Vec<LedgerRow> = Vec::new();
    for &Entry { span, ref node, ref gpu_type, is_mig, usage, .. } in entries {
        let node = db.maybe_label(node)?;
        let gpu_type = db.maybe_label(gpu_type)?;
        let mut same_place = rows.iter_mut().rev().take_while(|r| (r.span, r.node) == (span, node));
        match same_place.find(|row| (row.gpu_type, row.is_mig) == (gpu_type, is_mig)) {
            Some(row) => row.usage += usage,
            None => rows.push(LedgerRow { span, node, gpu_type, is_mig, usage }),
        }
    }
    Ok(rows)
}

/// Removes what one node has reported for a run.
pub fn remove(db: &Db, run: i64, reported_by: LabelId) -> Result<()> {
    db.run("DELETE FROM ledger WHERE run = ? AND reporter = ?", [run, reported_by]).map(drop)
}

/// A row that stands in for a node that has not reported a run.
pub struct SilentRow {
    pub position: u64,
    pub allocated_ms: u64,
}

/// The first and the last of a run's silent rows, which may be the same one.
pub fn outer_silent_rows(db: &Db, run: i64) -> Result<Option<(SilentRow, SilentRow)>> {
    let find = |order: &str| {
        let sql = format!(
            "SELECT position, allocated_ms FROM ledger WHERE run = ? AND reporter = ?
             ORDER BY position {order} LIMIT 1"
        );
        db.first(&sql, [run, NO_NODE], |row| {
            Ok(SilentRow { position: row.get(0)?, allocated_ms: row.get(1)? })
        })
    };
    Ok(find("ASC")?.zip(find("DESC")?))
}

/// Removes the row that stands in for one silent node. False if there is none.
pub fn remove_silent(db: &Db, run: i64, node: LabelId) -> Result<bool> {
    let sql = "DELETE FROM ledger WHERE run = :run AND reporter = 0 AND position IN (
                   SELECT position FROM ledger
                   WHERE run = :run AND node = :node AND reporter = 0 AND position < 8
                   UNION ALL SELECT position FROM ledger INDEXED BY ledger_silent
                   WHERE run = :run AND node = :node AND reporter = 0 AND position >= 8)";
    Ok(db.run(sql, named_params! { ":run": run, ":node": node })? > 0)
}

/// Adds what one node has reported for a run.
pub fn add(db: &Db, run: i64, reported_by: LabelId, entries: &[Entry]) -> Result<()> {
    static INSERT: LazyLock<String> = LazyLock::new(|| {
        insert_sql("ledger", &[&["run", "reporter", "position"], LedgerColumns::NAMES].concat())
    });
    for (position, row) in condense(db, entries)?.into_iter().enumerate() {
        known_names::note(db, Kind::GpuType, row.gpu_type)?;
        known_names::note(db, Kind::Node, row.node)?;
        let key = params![run, reported_by, position];
        db.run(&INSERT, params_from_iter(key.iter().chain(&row.columns().values())))?;
    }
    Ok(())
}

/// The rows of a run, by the node that reported them.
pub fn of_run(db: &Db, run: Option<i64>) -> Result<Vec<LedgerRow>> {
    static SELECT: LazyLock<String> = LazyLock::new(|| {
        format!("SELECT {} FROM ledger WHERE run = ? ORDER BY reporter, position", *COLUMNS)
    });
    let rows = db.all(&SELECT, [run], |row| LedgerRow::read(&mut Columns::new(row)))?;
    Ok(rows.into_iter().flatten().collect())
}
