//! Applies an admin's change. Each is one short transaction, so that ingest goes on between them.

use gpuacct_protocol::change::{Change, ChangeOutcome};
use gpuacct_units::millis::WallMs;

use super::close::close;
use super::import::import;
use super::prune::prune;
use crate::derived::findings;
use crate::derived::refresh::refresh_derived;
use crate::error::Result;
use crate::site::Site;
use crate::store::Store;
use crate::tables::notices;

impl Store {
    /// Makes a change, and commits it unless it is a dry run.
    pub fn apply(&mut self, site: &Site, change: &Change) -> Result<ChangeOutcome> {
        let db = self.begin()?;
        let outcome = match *change {
            Change::Prune { what, before_ms } => prune(&db, what, WallMs(before_ms))?,
            Change::Import { ref rows, wants_differences, .. } => {
                findings::adopt(&db, &site.rules)?;
                import(&db, rows, wants_differences)?
            }
            Change::Close { month, now_ms } => close(&db, site, month, WallMs(now_ms))?.into(),
            Change::Tidy { now_ms, afresh } => {
                refresh_derived(&db, site, WallMs(now_ms), afresh)?.into()
            }
            Change::Claim { ref key, now_ms } => notices::claim(&db, key, WallMs(now_ms))?.into(),
            Change::Release { ref key } => notices::release(&db, key)?.into(),
        };
        if !matches!(change, Change::Import { dry_run: true, .. }) {
            db.commit()?;
        }
        Ok(outcome)
    }
}
