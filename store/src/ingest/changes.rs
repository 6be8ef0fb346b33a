//! Applies an admin's change. Each is one short transaction, so that ingest goes on between them.

use gpuacct_protocol::change::{Change, ChangeOutcome, Prunable};
use gpuacct_units::millis::WallMs;

use super::credit::add_credit;
use super::import::{Origin, import};
use super::prune::{prune_jobs, prune_timelines};
use super::rebuild;
use super::settle::close_ended_runs;
use super::undo::undo;
use crate::db::Db;
use crate::derived::findings;
use crate::derived::refresh::{discard_derived, refresh_derived};
use crate::error::Result;
use crate::site::Site;
use crate::store::Store;
use crate::tables::{imports, inventory, notices, outages, reclaims};

impl Store {
    /// Makes a change, and commits it unless it is a dry run.
    pub fn apply(&mut self, site: &Site, change: &Change) -> Result<ChangeOutcome> {
        if let Some(closing) = change.closing() {
            return self.close_month(site, closing).map(Into::into);
        }
        let db = self.begin()?;
        let outcome = match *change {
            Change::Prune { what: Prunable::Timelines, before_ms } => {
                prune_timelines(&db, WallMs(before_ms))?
            }
            Change::Prune { what: Prunable::Jobs, before_ms } => {
                prune_jobs(&db, site, WallMs(before_ms), true)?
            }
            Change::PruneJobs { before_ms, is_forced, .. } => {
                prune_jobs(&db, site, WallMs(before_ms), is_forced)?
            }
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
            Change::Close { .. } | Change::CloseMonth(_) => unreachable!("closed above"),
            Change::Credit(ref request) => add_credit(&db, site, request)?,
            Change::Reclaim(ref event) => reclaims::add(&db, event).map(|()| true)?.into(),
            Change::Outages(ref found) => outages::save(&db, found).map(|()| true)?.into(),
            Change::Repair(ref repair) => {
                inventory::save_repair(&db, repair).map(|()| true)?.into()
            }
            Change::Tidy { now_ms, afresh } => tidy(&db, site, WallMs(now_ms), afresh)?.into(),
            Change::Claim { ref key, now_ms } => notices::claim(&db, key, WallMs(now_ms))?.into(),
            Change::Release { ref key } => notices::release(&db, key)?.into(),
        };
        if !change.is_dry_run() {
            db.commit()?;
        }
        Ok(outcome)
    }
}

/// Does one short step of the work on derived data. False if there was nothing to do.
fn tidy(db: &Db, site: &Site, now: WallMs, afresh: bool) -> Result<bool> {
    findings::adopt(db, &site.rules)?;
    if afresh {
        discard_derived(db, site)?;
        rebuild::begin(db)?;
        return Ok(true);
    }
    // Findings and rollups are made from the ledgers, so those come first.
    if rebuild::repair_ledgers(db)? {
        return Ok(true);
    }
    close_ended_runs(db)?;
    refresh_derived(db, site, now)
}
