//! Closes a month: stores its statement, in detail and as subtotals.
//!
//! Working the statement out takes seconds, so that is done on a snapshot, between two short
//! transactions. Records that arrive meanwhile become corrections.

use std::collections::BTreeMap;

use gpuacct_billing::bill::Item;
use gpuacct_billing::classes::Classes;
use gpuacct_billing::closing::{Level, Subtotals, Terms};
use gpuacct_protocol::change::{CloseMonth, Done};
use gpuacct_protocol::query::{Filter, Review, Viewer};
use gpuacct_units::millis::WallMs;
use gpuacct_units::period::Month;

use crate::db::Db;
use crate::derived::close_review::{Reviewer, unknown_names};
use crate::derived::context::Context;
use crate::derived::open_month;
use crate::error::{Error, Result};
use crate::site::Site;
use crate::store::Store;
use crate::tables::closing;
use crate::tables::statement_lines::StatementLines;
use crate::tables::statements::{self, Batch, Checksum};

const BATCH_ITEMS: usize = 250;

/// A close that has begun.
#[derive(Clone, Copy)]
pub struct BegunClose {
    number: i64,
    request: CloseMonth,
}

/// A statement that is ready to be stored.
pub struct PreparedClose {
    begun: BegunClose,
    terms: Terms,
    batches: Vec<Batch>,
    checksum: Checksum,
    /// The earlier months whose corrections it has, each with its tariff.
    corrected: BTreeMap<Month, String>,
    /// The classes of those months, and its own.
    classes: BTreeMap<Month, Classes>,
    lines: StatementLines,
}

impl Store {
    /// The first step of closing a month. None if it is closed already.
    pub fn begin_close(&mut self, site: &Site, request: CloseMonth) -> Result<Option<BegunClose>> {
        let CloseMonth { month, now, .. } = request;
        let db = self.begin()?;
        let closed = statements::closed_months(&db)?;
        if closed.terms(month).is_some() {
            return Ok(None);
        }
        let end = WallMs(closed.open_window(month, &site.zone).end_ms);
        if now < end {
            return Err(Error::Request(format!("{month} is not over, so it cannot be closed yet")));
        }
        let number = closing::begin(&db, end)?;
        if !request.dry_run {
            db.commit()?;
        }
        Ok(Some(BegunClose { number, request }))
    }

    /// The second step, which only reads. Any connection can take it.
    pub fn prepare_close(&self, site: &Site, begun: BegunClose) -> Result<PreparedClose> {
        let CloseMonth { month, is_forced, .. } = begun.request;
        let db = Db::for_reading(&self.connection)?;
        let context = Context::new(&db, site, &Viewer::Everything);
        let closed = context.closed()?;
        let mapping = site.mapping()?;
        let todays_classes = mapping.classes();
        let mut classes = BTreeMap::from([(month, todays_classes.clone())]);
        for (earlier, _) in closed.corrected_in(month) {
            classes.insert(earlier, statements::classes(&db, earlier)?);
        }
        let mut packer = StatementPacker::new(month);
        let mut reviewer = Reviewer::new(month, context.scheme()?, &mapping);
        open_month::items(
            &context,
            &Filter::default(),
            month,
            Level::Runs,
            &mapping,
            &mut |item| {
                reviewer.add(&item);
                if let Some(of_month) = classes.get_mut(&item.corrects.unwrap_or(month)) {
                    of_month.pin(item.key.account.as_deref(), &todays_classes);
                }
                packer.add(item)
            },
        )?;
        let doubts = match is_forced {
            true => vec![],
            false => reviewer.doubts(&context, &unknown_names(&context, month)?)?,
        };
        if !doubts.is_empty() {
            return Err(Error::Request(Review::refusal(month, &doubts)));
        }

        let scheme = site.scheme(closed);
        let terms = scheme.terms_today(month);
        let lines = packer.lines();
        let batches = packer.finish()?;
        let mut checksum = Checksum::new(month, &terms)?;
        batches.iter().for_each(|batch| checksum.add(batch));
        let tariff = |(earlier, _)| (earlier, scheme.tariff_today(earlier).to_stored());
        let corrected = closed.corrected_in(month).map(tariff).collect();
        Ok(PreparedClose { begun, terms, batches, checksum, corrected, classes, lines })
    }

    /// The last step, which stores the statement, unless it is a dry run.
    pub fn finish_close(&mut self, prepared: PreparedClose) -> Result<()> {
        let PreparedClose { begun, terms, batches, checksum, corrected, classes, lines } = prepared;
        if begun.request.dry_run {
            return Ok(());
        }
        let month = begun.request.month;
        let db = self.begin()?;
        let Some(changed) = closing::finish(&db, begun.number)? else {
            return Err(Error::Request(format!(
                "{month} was not closed, because another admin changed the bills meanwhile; try again"
            )));
        };
        statements::save_terms(&db, month, &terms)?;
        for batch in batches {
            batch.save(&db, month)?;
        }
        checksum.save(&db, month)?;
        lines.save(&db, month)?;
        for (month, classes) in classes {
            statements::save_classes(&db, month, &classes)?;
        }
        for (earlier, tariff) in corrected {
            statements::mark_corrected(&db, earlier, &tariff)?;
        }
        if let Some(year_starts) = terms.year_starts {
            statements::fill_in_year_starts(&db, year_starts)?;
        }
        for span in changed {
            statements::mark_changed(&db, span)?;
        }
        Ok(db.commit()?)
    }

    /// All three steps.
    pub(super) fn close_month(&mut self, site: &Site, request: CloseMonth) -> Result<Done> {
        let Some(begun) = self.begin_close(site, request)? else { return Ok(Done::Already) };
        let prepared = self.prepare_close(site, begun)?;
        self.finish_close(prepared).map(|()| Done::Now)
    }
}

/// What the items of one batch have in common.
#[derive(Clone, Copy, PartialEq, Eq)]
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
    subtotals: Subtotals,
}

impl StatementPacker {
    fn new(month: Month) -> Self {
        Self {
            month,
            batches: Vec::new(),
            waiting: Vec::new(),
            waiting_key: BatchKey { level: Level::Runs, corrects: None },
            subtotals: Subtotals::default(),
        }
    }

    fn add(&mut self, item: Item) -> Result<()> {
        self.subtotals.add(&item);
        self.push(Level::Runs, item)
    }

    fn push(&mut self, level: Level, item: Item) -> Result<()> {
        let key = BatchKey { level, corrects: item.corrects };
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

    fn lines(&self) -> StatementLines {
        let mut lines = StatementLines::default();
        let by_owner = self.subtotals.iter().filter(|(level, _)| *level == Level::Owners);
        by_owner.for_each(|(_, subtotal)| lines.add(subtotal.clone()));
        lines
    }

    fn finish(mut self) -> Result<Vec<Batch>> {
        for (level, subtotal) in std::mem::take(&mut self.subtotals).iter() {
            self.push(level, subtotal.clone())?;
        }
        self.pack_waiting()?;
        Ok(self.batches)
    }
}
