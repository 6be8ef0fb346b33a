//! The rows of closed months.

use std::collections::BTreeMap;
use std::io::BufReader;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use gpuacct_analysis::bill::Item;
use gpuacct_analysis::period::{Month, Window};
use rusqlite::params;

use crate::names::Db;
use crate::query::Site;
use crate::{Error, Result};

const BATCH_ITEMS: usize = 2_000;

/// What a month was closed with.
#[derive(Clone, Debug)]
pub struct Closed {
    pub window: Window,
    pub currency: Option<String>,
    pub provider: String,
    pub tariff: Option<String>,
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
        Self { window, currency, provider, tariff: Some(site.tariff()), is_final: false }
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

/// The items whose `column`, which is `period` or `usage_period`, is `month`.
pub fn read(
    db: &Db,
    column: &str,
    month: Month,
    sink: &mut dyn FnMut(Item) -> Result<()>,
) -> Result<()> {
    let mut select = db.prepare(&format!(
        "SELECT items FROM statement_item WHERE {column} = ? ORDER BY period, usage_period, batch"
    ))?;
    for packed in select.query_map([month.to_string()], |row| row.get::<_, Vec<u8>>(0))? {
        let items: Vec<Item> =
            serde_json::from_reader(BufReader::new(GzDecoder::new(&packed?[..])))
                .map_err(damaged)?;
        items.into_iter().try_for_each(&mut *sink)?;
    }
    Ok(())
}

/// Closes a month, within the caller's transaction.
pub struct Writer<'a> {
    db: &'a Db<'a>,
    month: Month,
    /// By the month of their usage. They are saved at the end, since corrections read this table.
    packed: Vec<(Month, Vec<u8>)>,
    items: Vec<Item>,
}

impl<'a> Writer<'a> {
    pub fn begin(db: &'a Db, month: Month, terms: &Closed) -> Result<Self> {
        db.run(
            "INSERT INTO statement (period, start_ms, end_ms, currency, provider, tariff) VALUES (?, ?, ?, ?, ?, ?)",
            params![month.to_string(), terms.window.start_ms, terms.window.end_ms, terms.currency, terms.provider, terms.tariff],
        )?;
        Ok(Self { db, month, packed: Vec::new(), items: Vec::new() })
    }

    pub fn add(&mut self, item: Item) -> Result<()> {
        if self.items.len() == BATCH_ITEMS
            || self.items.last().is_some_and(|last| last.corrects != item.corrects)
        {
            self.pack()?;
        }
        self.items.push(item);
        Ok(())
    }

    fn pack(&mut self) -> Result<()> {
        let items = std::mem::take(&mut self.items);
        let Some(first) = items.first() else { return Ok(()) };
        let mut packer = GzEncoder::new(Vec::new(), Compression::default());
        std::io::Write::write_all(&mut packer, &serde_json::to_vec(&items).map_err(damaged)?)
            .map_err(damaged)?;
        self.packed.push((first.corrects.unwrap_or(self.month), packer.finish().map_err(damaged)?));
        Ok(())
    }

    /// The `corrected` months have now been billed in full at `tariff`.
    pub fn finish(mut self, corrected: impl Iterator<Item = Month>, tariff: &str) -> Result<()> {
        self.pack()?;
        for (batch, (usage_month, items)) in self.packed.iter().enumerate() {
            self.db.run(
                "INSERT INTO statement_item (period, usage_period, batch, items) VALUES (?, ?, ?, ?)",
                params![self.month.to_string(), usage_month.to_string(), batch, items],
            )?;
        }
        for month in corrected {
            self.db.run(
                "UPDATE statement SET tariff = ? WHERE period = ?",
                [tariff, &month.to_string()],
            )?;
        }
        Ok(())
    }
}
