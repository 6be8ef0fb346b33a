//! Applies an admin's change. Each is one short transaction, so that ingest goes on between them.

use gpuacct_billing::closing::ClosedMonths;
use gpuacct_protocol::change::{
    BeginImport, BegunImport, Change, ChangeReply, ChangeRequest, Claim, Done, ImportRows, Reclaim,
    RefreshDerived,
};
use gpuacct_units::millis::WallMs;

use super::credit::add_credit;
use super::import::{Origin, import};
use super::merge::merge;
use super::prune::prune;
use super::rebuild;
use super::settle::close_ended_runs;
use super::undo::undo;
use crate::db::Db;
use crate::derived::findings;
use crate::derived::refresh::{discard_derived, refresh_derived};
use crate::error::{Error, Result};
use crate::site::Site;
use crate::store::Store;
use crate::tables::{
    imports, inventory, node_states, notices, outages, reclaims, scratch, statements,
};

impl Store {
    /// Makes a change, and commits it unless it is a dry run.
    pub fn apply<C: Change>(&mut self, site: &Site, change: C) -> Result<C::Outcome> {
        C::outcome_in(self.apply_request(site, &change.into_request())?)
            .ok_or_else(|| Error::Request("the outcome is of another change".into()))
    }

    /// The same, for a change of any type.
    pub fn apply_request(&mut self, site: &Site, request: &ChangeRequest) -> Result<ChangeReply> {
        use {ChangeReply as Reply, ChangeRequest as Request};
        if let Request::CloseMonth(close) = *request {
            return self.close_month(site, close).map(Reply::CloseMonth);
        }
        let db = self.begin()?;
        let reply = match request {
            Request::CloseMonth(_) => unreachable!("closed above"),
            Request::BeginImport(BeginImport(description)) => {
                Reply::BeginImport(BegunImport { number: imports::begin(&db, description)? })
            }
            Request::ImportRows(ImportRows { import: number, rows }) => {
                let number = number.map_or_else(|| imports::begin(&db, &Default::default()), Ok)?;
                Reply::ImportRows(import(&db, site, rows, Origin::Import(number))?)
            }
            Request::Reconcile(it) => {
                Reply::Reconcile(import(&db, site, &it.rows, Origin::Reconcile)?)
            }
            Request::UndoImport(it) => Reply::UndoImport(undo(&db, it.import, it.now)?),
            Request::Prune(it) => Reply::Prune(prune(&db, site, it)?),
            Request::NewCredit(it) => Reply::NewCredit(add_credit(&db, site, it)?.into()),
            Request::Reclaim(Reclaim(event)) => Reply::Reclaim(reclaims::add(&db, event)?),
            Request::Outages(it) => Reply::Outages(outages::save(&db, it)?),
            Request::Survey(it) => Reply::Survey(node_states::save(&db, it)?),
            Request::Repair(it) => Reply::Repair(inventory::save_repair(&db, it)?),
            Request::DiscardDerived(_) => Reply::DiscardDerived(discard(&db, site)?),
            Request::RefreshDerived(it) => Reply::RefreshDerived(refresh(&db, site, it.now)?),
            Request::Claim(Claim { key, now }) => {
                Reply::Claim(Done::now_if(notices::claim(&db, key, *now)?))
            }
            Request::Merge(it) => Reply::Merge(merge(&db, site, it)?),
            Request::MergeTurn(it) => Reply::MergeTurn(Done::now_if(scratch::take_turn(&db, it)?)),
            Request::Release(it) => Reply::Release(notices::release(&db, &it.key)?),
        };
        if !request.is_dry_run() {
            db.commit()?;
        }
        Ok(reply)
    }

    /// Brings all derived data up to date.
    pub fn refresh_derived(&mut self, site: &Site, now: WallMs) -> Result<()> {
        while self.apply(site, RefreshDerived { now })? == Done::Now {}
        Ok(())
    }
}

fn discard(db: &Db, site: &Site) -> Result<()> {
    findings::adopt(db, &site.rules)?;
    discard_derived(db, site)?;
    rebuild::begin(db)?;
    Ok(())
}

/// Does one short step of the work on derived data.
fn refresh(db: &Db, site: &Site, now: WallMs) -> Result<Done> {
    findings::adopt(db, &site.rules)?;
    // Format 12 stored no fiscal year. This is the first writer after an upgrade that has the config.
    if let Some(year_starts) = site.scheme(&ClosedMonths::default()).year_starts_if_used() {
        statements::fill_in_year_starts(db, year_starts)?;
    }
    // Findings and rollups are made from the ledgers, so those come first.
    if rebuild::repair_ledgers(db)? {
        return Ok(Done::Now);
    }
    close_ended_runs(db)?;
    refresh_derived(db, site, now).map(Done::now_if)
}
