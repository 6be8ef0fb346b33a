//! Closes a month: stores its statement, in detail and as subtotals.

use std::collections::BTreeMap;

use gpuacct_billing::bill::Item;
use gpuacct_billing::closing::Level;
use gpuacct_protocol::query::{Filter, Viewer};
use gpuacct_units::millis::WallMs;
use gpuacct_units::period::Month;

use crate::db::Db;
use crate::derived::context::Context;
use crate::derived::open_month;
use crate::error::{Error, Result};
use crate::site::Site;
use crate::tables::columns::to_json;
use crate::tables::statements::{self, Batch};

const BATCH_ITEMS: usize = 250;

/// Closes `month`. False if it was closed already.
pub fn close(db: &Db, site: &Site, month: Month, now: WallMs) -> Result<bool> {
    let closed = statements::closed_months(db)?;
    if closed.terms(month).is_some() {
        return Ok(false);
    }
    let terms = site.terms(month, &closed);
    if now < WallMs(terms.window.end_ms) {
        return Err(Error::Request(format!("{month} is not over, so it cannot be closed yet")));
    }
    let context = Context::new(db, site, &Viewer::Everything);
    let mut packer = StatementPacker::new(month);
    open_month::items(&context, &Filter::default(), month, &closed, Level::Runs, &mut |item| {
        packer.add(item)
    })?;

    // Nothing is saved before here, because working out the corrections reads these tables.
    statements::save_terms(db, month, &terms)?;
    for batch in packer.finish()? {
        batch.save(db, month)?;
    }
    for (earlier, _) in closed.corrected_in(month) {
        statements::mark_corrected(db, earlier, &terms.tariff)?;
    }
    Ok(true)
}

/// What the items of one batch have in common.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct BatchKey {
    level: Level,
    corrects: Option<Month>,
}

/// Packs a month's items, and adds them up into subtotals as they go by.
struct StatementPacker {
    month: Month,
    batches: Vec<Batch>,
    /// The items that wait for the next batch, and their key.
    waiting: Vec<Item>,
    waiting_key: BatchKey,
    /// The subtotals, by their batch and their names.
    subtotals: BTreeMap<(BatchKey, String), Item>,
}

impl StatementPacker {
    fn new(month: Month) -> Self {
        Self {
            month,
            batches: Vec::new(),
            waiting: Vec::new(),
            waiting_key: BatchKey { level: Level::Runs, corrects: None },
            subtotals: BTreeMap::new(),
        }
    }

    fn add(&mut self, item: Item) -> Result<()> {
        let corrects = item.corrects;
        for level in [Level::Owners, Level::Payers] {
            let empty = level.subtotal_for(&item);
            let Item { key, uid, user, partition, qos, payer, .. } = &empty;
            let names = to_json(&(key, uid, user, partition, qos, payer))?;
            let subtotal =
                self.subtotals.entry((BatchKey { level, corrects }, names)).or_insert(empty);
            subtotal.billed.add(&item.billed);
        }
        self.push(BatchKey { level: Level::Runs, corrects }, item)
    }

    fn push(&mut self, key: BatchKey, item: Item) -> Result<()> {
        if self.waiting.len() == BATCH_ITEMS || key != self.waiting_key {
            self.pack_waiting()?;
        }
        self.waiting_key = key;
        self.waiting.push(item);
        Ok(())
    }

    fn pack_waiting(&mut self) -> Result<()> {
        if !self.waiting.is_empty() {
            let BatchKey { level, corrects } = self.waiting_key;
            self.batches.push(Batch::pack(corrects.unwrap_or(self.month), level, &self.waiting)?);
            self.waiting.clear();
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Vec<Batch>> {
        for ((key, _), subtotal) in std::mem::take(&mut self.subtotals) {
            self.push(key, subtotal)?;
        }
        self.pack_waiting()?;
        Ok(self.batches)
    }
}
