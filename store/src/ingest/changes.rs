//! Applies an admin's change. Each is one short transaction, so that ingest goes on between them.

use gpuacct_protocol::change::{Change, ChangeOutcome};
use gpuacct_units::millis::WallMs;

use super::close::close;
use super::import::{Origin, import};
use super::prune::prune;
use super::settle::close_ended_runs;
use super::undo::undo;
use crate::derived::findings;
use crate::derived::refresh::refresh_derived;
use crate::error::Result;
use crate::site::Site;
use crate::store::Store;
use crate::tables::{imports, notices};

impl Store {
    /// Makes a change, and commits it unless it is a dry run.
    pub fn apply(&mut self, site: &Site, change: &Change) -> Result<ChangeOutcome> {
        let db = self.begin()?;
        let outcome = match *change {
            Change::Prune { what, before_ms } => prune(&db, what, WallMs(before_ms))?,
            Change::Import { ref rows, wants_differences, .. } => {
                findings::adopt(&db, &site.rules)?;
                let origin = if wants_differences { Origin::Reconcile } else { Origin::Unrecorded };
                import(&db, site, rows, origin)?
            }
            Change::BeginImport(ref description) => {
                let count = imports::begin(&db, description)?.unsigned_abs();
                ChangeOutcome { count, ..ChangeOutcome::default() }
            }
            Change::ImportRows { import: number, ref rows } => {
                findings::adopt(&db, &site.rules)?;
                let number = number.map_or_else(|| imports::begin(&db, &Default::default()), Ok)?;
                import(&db, site, rows, Origin::Import(number))?
            }
            Change::UndoImport { import, now_ms } => undo(&db, import, WallMs(now_ms))?,
            Change::Close { month, now_ms } => close(&db, site, month, WallMs(now_ms))?.into(),
            Change::Tidy { now_ms, afresh } => {
                findings::adopt(&db, &site.rules)?;
                close_ended_runs(&db)?;
                refresh_derived(&db, site, WallMs(now_ms), afresh)?.into()
            }
            Change::Claim { ref key, now_ms } => notices::claim(&db, key, WallMs(now_ms))?.into(),
            Change::Release { ref key } => notices::release(&db, key)?.into(),
        };
        if !matches!(
            change,
            Change::Import { dry_run: true, .. } | Change::ImportRows { import: None, .. }
        ) {
            db.commit()?;
        }
        Ok(outcome)
    }
}
