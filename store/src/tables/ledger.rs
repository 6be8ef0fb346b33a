//! The rows that reports add up.

use std::sync::LazyLock;

use gpuacct_analysis::ledger::Entry;
use gpuacct_units::period::Window;
use gpuacct_units::usage::Usage;
use rusqlite::{Result, params};

use crate::columns::{Columns, placeholders};
use crate::names::{Db, LabelId};

/// Stands in the `reporter` column for GPUs that no node reported.
pub const NOBODY: LabelId = 0;

pub const COLUMNS: &str = "ledger.start_ms, length_ms, node, gpu_type, is_mig, allocated_ms,
    expected_ms, measured_ms, util_ms, busy_ms, idle_ms, energy_ms, energy_mj,
    energy_estimated_mj, peak_memory_bytes";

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
    /// Reads [`COLUMNS`]; none where an outer join found no row.
    pub fn read(row: &mut Columns) -> Result<Option<Self>> {
        let Some(start_ms) = row.take()? else { return Ok(None) };
        Ok(Some(Self {
            span: Window { start_ms, end_ms: start_ms + row.take::<i64>()? },
            node: row.take()?,
            gpu_type: row.take()?,
            is_mig: row.take()?,
            usage: Usage {
                allocated_ms: row.take()?,
                expected_ms: row.take()?,
                measured_ms: row.take()?,
                util_ms: row.take()?,
                busy_ms: row.take()?,
                idle_ms: row.take()?,
                energy_ms: row.take()?,
                energy_mj: row.take()?,
                energy_estimated_mj: row.take()?,
                peak_memory_bytes: row.take()?,
            },
        }))
    }
}

/// Adds up the entries that differ only in their GPU.
pub fn condense(db: &Db, entries: &[Entry]) -> Result<Vec<LedgerRow>> {
    let mut rows: Vec<LedgerRow> = Vec::new();
    for &Entry { span, ref node, ref gpu_type, is_mig, usage, .. } in entries {
        let (node, gpu_type) = (db.maybe_label(node)?, db.maybe_label(gpu_type)?);
        let mut same_place = rows.iter_mut().rev().take_while(|r| (r.span, r.node) == (span, node));
        match same_place.find(|row| (row.gpu_type, row.is_mig) == (gpu_type, is_mig)) {
            Some(row) => row.usage += usage,
            None => rows.push(LedgerRow { span, node, gpu_type, is_mig, usage }),
        }
    }
    Ok(rows)
}

/// Removes what one node has contributed to a run.
pub fn remove(db: &Db, run: i64, reporter: LabelId) -> Result<()> {
    db.run("DELETE FROM ledger WHERE run = ? AND reporter = ?", [run, reporter]).map(drop)
}

pub fn add(db: &Db, run: i64, reporter: LabelId, entries: &[Entry]) -> Result<()> {
    static INSERT: LazyLock<String> = LazyLock::new(|| {
        let (columns, values) = (COLUMNS.replace("ledger.", ""), placeholders(COLUMNS));
        format!(
            "INSERT INTO ledger (run, reporter, position, {columns}) VALUES (?, ?, ?, {values})"
        )
    });
    for (position, row) in condense(db, entries)?.into_iter().enumerate() {
        let LedgerRow { span, node, gpu_type, is_mig, usage } = row;
        let values = params![
            run,
            reporter,
            position,
            span.start_ms,
            span.length_ms(),
            node,
            gpu_type,
            is_mig,
            usage.allocated_ms,
            usage.expected_ms,
            usage.measured_ms,
            usage.util_ms,
            usage.busy_ms,
            usage.idle_ms,
            usage.energy_ms,
            usage.energy_mj,
            usage.energy_estimated_mj,
            usage.peak_memory_bytes,
        ];
        db.run(&INSERT, values)?;
    }
    Ok(())
}
