//! The rows of closed months.

use std::collections::BTreeMap;
use std::io::Read;
use std::ops::Range;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use gpuacct_billing::bill::{Billed, Item, ItemKey};
use gpuacct_units::period::{Month, Window};
use rusqlite::params;

use crate::answer::Site;
use crate::columns::to_json;
use crate::names::Db;
use crate::{Error, Result};

const BATCH_ITEMS: usize = 250;

/// How far a month's items are added up. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grain {
    Runs = 0,
    /// By all that a filter can ask for.
    Owners = 1,
    /// By account, payer and GPU type.
    Payers = 2,
}

impl Grain {
    /// The item without its figures, and without all that this grain does not tell apart.
    fn lot_of(self, item: &Item) -> Item {
        let key = ItemKey {
            account: item.key.account.clone(),
            gpu_type: item.key.gpu_type.clone(),
            ..ItemKey::default()
        };
        let lot =
            Item { key, payer: item.payer.clone(), corrects: item.corrects, ..Item::default() };
        if self == Self::Payers {
            return lot;
        }
        let key = ItemKey { cluster: item.key.cluster.clone(), ..lot.key };
        Item { key, job_id: String::new(), billed: Billed::default(), ..item.clone() }
    }
}

/// What a month was closed with.
#[derive(Clone, Debug)]
pub struct Closed {
    pub window: Window,
    pub currency: Option<String>,
    pub provider: String,
    pub tariff: String,
    pub is_final: bool,
}

impl Closed {
    /// What `month` would be closed with today. It meets its closed neighbours exactly, even if
    /// the site's time zone has changed.
    pub fn now(site: &Site, month: Month, closed: &BTreeMap<Month, Self>) -> Self {
        let own = site.zone.month_window(month);
        let window = Window {
            start_ms: closed
                .get(&month.previous())
                .map_or(own.start_ms, |before| before.window.end_ms),
            end_ms: closed.get(&month.next()).map_or(own.end_ms, |after| after.window.start_ms),
        };
        let (currency, provider) = (site.billing.currency.clone(), site.billing.provider.clone());
        Self { window, currency, provider, tariff: site.tariff(), is_final: false }
    }
}

fn damaged(error: impl std::fmt::Display) -> Error {
    Error::Request(format!("a closed month cannot be read ({error}); restore a backup"))
}

pub fn all(db: &Db) -> Result<BTreeMap<Month, Closed>> {
    let sql =
        "SELECT period, start_ms, end_ms, currency, provider, tariff, is_final FROM statement";
    let rows = db.all(sql, [], |row| {
        let (period, start_ms, end_ms, currency, provider, tariff, is_final): (
            String,
            _,
            _,
            _,
            _,
            _,
            _,
        ) = row.try_into()?;
        Ok((
            period,
            Closed { window: Window { start_ms, end_ms }, currency, provider, tariff, is_final },
        ))
    })?;
    rows.into_iter()
        .map(|(period, closed)| Ok((period.parse().map_err(damaged)?, closed)))
        .collect()
}

type Sink<'a> = &'a mut dyn FnMut(Item) -> Result<()>;

/// The items on a month's statement.
pub fn issued_in(db: &Db, month: Month, grain: Grain, sink: Sink) -> Result<()> {
    let sql = "SELECT rowid FROM statement_item WHERE period = ? AND grain = ? ORDER BY rowid";
    db.all(sql, params![month.to_string(), grain as i64], |row| row.get(0))?
        .into_iter()
        .try_for_each(|row| unpack(db, row, sink))
}

/// The items for a month's usage, on its own statement and on later ones, oldest first.
/// `starts_s` are in order, and choose runs by their start.
pub fn billed_for(
    db: &Db,
    month: Month,
    grain: Grain,
    starts_s: Option<&[Range<i64>]>,
    sink: Sink,
) -> Result<()> {
    let is_wanted = |first_s: i64, last_s: i64| {
        starts_s.is_none_or(|all| {
            all.get(all.partition_point(|range| range.end <= first_s))
                .is_some_and(|range| range.start <= last_s)
        })
    };
    let sql = "SELECT rowid, first_start_s, last_start_s FROM statement_item WHERE usage_period = ? AND grain = ? ORDER BY rowid";
    for (row, first_s, last_s) in
        db.all(sql, params![month.to_string(), grain as i64], |row| row.try_into())?
    {
        if is_wanted(first_s, last_s) {
            unpack(db, row, &mut |item| {
                if is_wanted(item.key.start_s, item.key.start_s) { sink(item) } else { Ok(()) }
            })?;
        }
    }
    Ok(())
}

fn unpack(db: &Db, row: i64, sink: Sink) -> Result<()> {
    let packed: Option<Vec<u8>> =
        db.first("SELECT items FROM statement_item WHERE rowid = ?", [row], |row| row.get(0))?;
    let mut json = Vec::new();
    GzDecoder::new(&packed.unwrap_or_default()[..]).read_to_end(&mut json).map_err(damaged)?;
    serde_json::from_slice::<Vec<Item>>(&json).map_err(damaged)?.into_iter().try_for_each(sink)
}

/// Notes that the closed months which `span` touches may now bill something else for its run.
pub fn restate(db: &Db, span: Window) -> rusqlite::Result<()> {
    if db.closed_until_ms.get().is_none() {
        let _ = db.closed_until_ms.set(db.query_row(
            "SELECT coalesce(max(end_ms), 0) FROM statement",
            [],
            |row| row.get(0),
        )?);
    }
    if db.closed_until_ms.get() <= Some(&span.start_ms) {
        return Ok(());
    }
    let sql = "INSERT OR IGNORE INTO restated SELECT period, ?1 / 1000 FROM statement WHERE end_ms > ?1 AND start_ms <= ?2 AND NOT is_final";
    db.run(sql, [span.start_ms, span.end_ms]).map(drop)
}

pub fn restated(db: &Db, month: Month) -> Result<Vec<i64>> {
    Ok(db.all(
        "SELECT start_s FROM restated WHERE period = ? ORDER BY start_s",
        [month.to_string()],
        |row| row.get(0),
    )?)
}

/// A row of `statement_item`, but for its period.
struct Batch {
    usage_month: Month,
    grain: Grain,
    starts_s: (i64, i64),
    packed: Vec<u8>,
}

/// Closes a month, within the caller's transaction.
pub struct Writer<'a> {
    db: &'a Db<'a>,
    month: Month,
    /// They are saved at the end, since corrections read that table.
    batches: Vec<Batch>,
    items: Vec<Item>,
    /// By grain, the month that they correct, and the rest of what names them.
    lots: BTreeMap<(Grain, Option<Month>, String), Item>,
}

impl<'a> Writer<'a> {
    pub fn begin(db: &'a Db, month: Month, terms: &Closed) -> Result<Self> {
        db.run(
            "INSERT INTO statement (period, start_ms, end_ms, currency, provider, tariff) VALUES (?, ?, ?, ?, ?, ?)",
            params![month.to_string(), terms.window.start_ms, terms.window.end_ms, terms.currency, terms.provider, terms.tariff],
        )?;
        Ok(Self { db, month, batches: Vec::new(), items: Vec::new(), lots: BTreeMap::new() })
    }

    pub fn add(&mut self, item: Item) -> Result<()> {
        for grain in [Grain::Owners, Grain::Payers] {
            let lot = grain.lot_of(&item);
            let name =
                to_json(&(&lot.key, lot.uid, &lot.user, &lot.partition, &lot.qos, &lot.payer))?;
            self.lots.entry((grain, lot.corrects, name)).or_insert(lot).billed.add(&item.billed);
        }
        self.push(Grain::Runs, item)
    }

    fn push(&mut self, grain: Grain, item: Item) -> Result<()> {
        if self.items.len() == BATCH_ITEMS
            || self.items.last().is_some_and(|last| last.corrects != item.corrects)
        {
            self.pack(grain)?;
        }
        self.items.push(item);
        Ok(())
    }

    fn pack(&mut self, grain: Grain) -> Result<()> {
        let items = std::mem::take(&mut self.items);
        let Some(first) = items.first() else { return Ok(()) };
        let mut packer = GzEncoder::new(Vec::new(), Compression::default());
        std::io::Write::write_all(&mut packer, to_json(&items)?.as_bytes()).map_err(damaged)?;
        let widen = |(low, high): (i64, i64), item: &Item| {
            (low.min(item.key.start_s), high.max(item.key.start_s))
        };
        self.batches.push(Batch {
            usage_month: first.corrects.unwrap_or(self.month),
            grain,
            starts_s: items.iter().fold((i64::MAX, i64::MIN), widen),
            packed: packer.finish().map_err(damaged)?,
        });
        Ok(())
    }

    /// The `corrected` months have now been billed in full at `tariff`.
    pub fn finish(mut self, corrected: impl Iterator<Item = Month>, tariff: &str) -> Result<()> {
        let mut current = Grain::Runs;
        for ((grain, ..), lot) in std::mem::take(&mut self.lots) {
            if grain != current {
                self.pack(std::mem::replace(&mut current, grain))?;
            }
            self.push(grain, lot)?;
        }
        self.pack(current)?;
        for Batch { usage_month, grain, starts_s, packed } in &self.batches {
            self.db.run(
                "INSERT INTO statement_item VALUES (?, ?, ?, ?, ?, ?)",
                params![
                    self.month.to_string(),
                    usage_month.to_string(),
                    *grain as i64,
                    starts_s.0,
                    starts_s.1,
                    packed
                ],
            )?;
        }
        for month in corrected.map(|month| month.to_string()) {
            self.db.run("UPDATE statement SET tariff = ? WHERE period = ?", [tariff, &month])?;
            self.db.run("DELETE FROM restated WHERE period = ?", [&month])?;
        }
        Ok(())
    }
}
