//! What admins can change, besides records. Each change is one short transaction, so that ingest
//! goes on between them.

use gpuacct_record::JobFacts;
use gpuacct_units::period::{Month, Window};
use rusqlite::{TransactionBehavior, params};
use serde::{Deserialize, Serialize};

use crate::import::import;
use crate::names::Db;
use crate::query::{Site, close};
use crate::rollup::{self, Basis};
use crate::{Result, Store, runs, settle, tidy, verdicts};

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
    /// Brings a little more of the verdicts and rollups up to date. Repeat it until it counts
    /// nothing. With `afresh`, it first throws them all away.
    Tidy {
        now_ms: i64,
        afresh: bool,
    },
    /// Notes that a message is about to be sent. It counts nothing if it has been before.
    Claim {
        key: String,
        now_ms: i64,
    },
    /// The message could not be sent after all.
    Release {
        key: String,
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

impl From<bool> for Outcome {
    fn from(has_changed: bool) -> Self {
        Self { count: has_changed.into(), ..Self::default() }
    }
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
        let db = Db::new(&transaction, std::mem::take(&mut self.names));
        let outcome = match *change {
            Change::Prune { what, before_ms } => prune(&db, what, before_ms)?,
            Change::Import { ref rows, wants_differences, .. } => {
                verdicts::adopt(&db, &site.rules)?;
                import(&db, rows, wants_differences)?
            }
            Change::Close { month, now_ms } => close(&db, site, month, now_ms)?.into(),
            Change::Tidy { now_ms, afresh } => tidy::step(&db, site, now_ms, afresh)?.into(),
            Change::Claim { ref key, now_ms } => {
                (db.run("INSERT OR IGNORE INTO notice VALUES (?, ?)", params![key, now_ms])? > 0)
                    .into()
            }
            Change::Release { ref key } => {
                (db.run("DELETE FROM notice WHERE key = ?", [key])? > 0).into()
            }
        };
        rollup::drop_stale(&db)?;
        if !matches!(change, Change::Import { dry_run: true, .. }) {
            let names = db.into_names();
            transaction.commit()?;
            self.names = names;
        }
        Ok(outcome)
    }
}

fn prune(db: &Db, what: Prunable, before_ms: i64) -> Result<Outcome> {
    let select = format!("{} LIMIT ?2", what.select());
    let ids: Vec<i64> = db.all(&select, params![before_ms, PRUNE_BATCH], |row| row.get(0))?;
    for &id in &ids {
        if what == Prunable::Timelines {
            db.run("DELETE FROM timeline WHERE rowid = ?", [id])?;
            continue;
        }
        let run = runs::by_id(db, id)?;
        let sql = "DELETE FROM stay WHERE job_id = ? AND run = ? RETURNING seen_ms, end_ms";
        for (start_ms, end_ms) in
            db.all(sql, params![run.cluster_and_job_id().1, id], |row| row.try_into())?
        {
            db.stale.borrow_mut().push((Basis::Segments, Window { start_ms, end_ms }));
        }
        settle::delete(db, &run)?;
    }
    if what == Prunable::Jobs && !ids.is_empty() {
        // Or the missing jobs would come back as refunds.
        db.run("UPDATE statement SET is_final = 1 WHERE start_ms < ?", [before_ms])?;
    }
    // Gives the space back. The pragma frees a page for each row that is asked for.
    db.all("PRAGMA incremental_vacuum", [], |_| Ok(()))?;
    Ok(Outcome { count: ids.len() as u64, ..Outcome::default() })
}
