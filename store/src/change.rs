//! What admins can change, besides records. Each change is one short transaction, so that ingest
//! goes on between them.

use gpuacct_analysis::period::Month;
use gpuacct_record::JobFacts;
use rusqlite::{TransactionBehavior, params};
use serde::{Deserialize, Serialize};

use crate::import::import;
use crate::names::Db;
use crate::query::{Site, close};
use crate::{Result, Store};

const PRUNE_BATCH: usize = 2_000;

/// Changes are only ever added, so that releases one apart understand each other.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// Removes a batch of what ended before `before_ms`. Repeat it until nothing is left.
    Prune {
        what: Prunable,
        before_ms: i64,
    },
    /// Rows of sacct.
    Import {
        rows: Vec<JobFacts>,
        wants_differences: bool,
        dry_run: bool,
    },
    Close {
        month: Month,
        now_ms: i64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Prunable {
    Timelines,
    Jobs,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    /// How many things were changed.
    pub count: u64,
    /// The rest is about imported rows.
    pub added: u64,
    pub unchanged: u64,
    pub without_gpus: u64,
    /// By position in the batch, with the reason.
    pub refused: Vec<(usize, String)>,
    pub differences: Vec<Difference>,
}

/// Where a stored run and sacct disagreed. Times are Unix seconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Difference {
    pub cluster: String,
    pub job_id: String,
    pub field: String,
    pub stored: Option<String>,
    pub sacct: Option<String>,
}

impl Prunable {
    /// Selects the row ids of what is over and ended before `?1`.
    pub(crate) fn select(self) -> &'static str {
        match self {
            Self::Timelines => {
                "SELECT timeline.rowid FROM timeline JOIN stay ON stay.id = timeline.stay
                 WHERE stay.end_ms < ?1 AND stay.status IN (0, 3)"
            }
            Self::Jobs => {
                "SELECT id FROM run WHERE start_ms < ?1 AND end_ms < ?1 AND status IN (0, 3)"
            }
        }
    }
}

impl Store {
    pub fn apply(&mut self, site: &Site, change: &Change) -> Result<Outcome> {
        let transaction =
            self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let db = Db::new(&transaction);
        let outcome = match *change {
            Change::Prune { what, before_ms } => prune(&db, what, before_ms)?,
            Change::Import { ref rows, wants_differences, .. } => {
                import(&db, rows, wants_differences)?
            }
            Change::Close { month, now_ms } => {
                Outcome { count: close(db, site, month, now_ms)?.into(), ..Outcome::default() }
            }
        };
        if !matches!(change, Change::Import { dry_run: true, .. }) {
            transaction.commit()?;
        }
        Ok(outcome)
    }
}

fn prune(db: &Db, what: Prunable, before_ms: i64) -> Result<Outcome> {
    let select = format!("{} LIMIT ?2", what.select());
    let ids: Vec<i64> = db.all(&select, params![before_ms, PRUNE_BATCH], |row| row.get(0))?;
    let deletes: &[&str] = match what {
        Prunable::Timelines => &["DELETE FROM timeline WHERE rowid = ?1"],
        Prunable::Jobs => &[
            "DELETE FROM stay WHERE job_id = (SELECT job_id FROM run WHERE id = ?1) AND run = ?1",
            "DELETE FROM run WHERE id = ?1",
        ],
    };
    for id in &ids {
        deletes.iter().try_for_each(|delete| db.run(delete, [id]).map(drop))?;
    }
    if what == Prunable::Jobs && !ids.is_empty() {
        // Or the missing jobs would come back as refunds.
        db.run("UPDATE statement SET is_final = 1 WHERE start_ms < ?", [before_ms])?;
    }
    // Gives the space back. The pragma frees a page for each row that is asked for.
    db.all("PRAGMA incremental_vacuum", [], |_| Ok(()))?;
    Ok(Outcome { count: ids.len() as u64, ..Outcome::default() })
}
