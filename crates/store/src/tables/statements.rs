//! The rows of closed months.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::ops::Range;
use std::sync::mpsc;
use std::thread;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use gpuacct_billing::bill::Item;
use gpuacct_billing::classes::Classes;
use gpuacct_billing::closing::{ClosedMonths, Level, Terms};
use gpuacct_units::millis::WallMs;
use gpuacct_units::period::{Month, Window};
use gpuacct_units::{parallel, zone_files};
use rusqlite::named_params;
use sha2::{Digest, Sha256};

use super::closing;
use super::columns::to_json;
use crate::db::Db;
use crate::error::{Error, Result};

const BATCHES_AT_ONCE: usize = 200;

/// Takes the items of a statement, one at a time.
pub type ItemSink<'a> = &'a mut dyn FnMut(Item) -> Result<()>;

fn damaged(error: impl std::fmt::Display) -> Error {
    Error::DamagedMonth(error.to_string())
}

pub fn closed_months(db: &Db) -> Result<ClosedMonths> {
    let sql = "SELECT * FROM statement";
    let mut zones = HashMap::new();
    let mut zone_named = |name: String| {
        zones.entry(name).or_insert_with_key(|name| zone_files::zone_named(name).ok()).clone()
    };
    let rows = db.all(sql, [], |row| {
        let terms = Terms {
            window: Window { start_ms: row.get("start_ms")?, end_ms: row.get("end_ms")? },
            currency: row.get("currency")?,
            provider: row.get("provider")?,
            tariff: row.get("tariff")?,
            zone: row.get::<_, Option<String>>("zone")?.and_then(&mut zone_named),
            year_starts: row.get("year_starts")?,
            is_final: row.get("is_final")?,
            is_explained: row.get("is_explained")?,
            prints_reasons: row.get("prints_reasons")?,
        };
        Ok((row.get::<_, String>("period")?, terms))
    })?;
    let months =
        rows.into_iter().map(|(month, terms)| Ok((month.parse().map_err(damaged)?, terms)));
    Ok(ClosedMonths(months.collect::<Result<_>>()?))
}

pub fn save_terms(db: &Db, month: Month, terms: &Terms) -> Result<()> {
    db.run(
        "INSERT INTO statement (period, start_ms, end_ms, currency, provider, tariff, zone, year_starts, is_explained, prints_reasons)
         VALUES (:month, :start_ms, :end_ms, :currency, :provider, :tariff, :zone, :year_starts, 1, 1)",
        named_params! {
            ":month": month.to_string(),
            ":start_ms": terms.window.start_ms,
            ":end_ms": terms.window.end_ms,
            ":currency": terms.currency,
            ":provider": terms.provider,
            ":tariff": terms.tariff,
            ":zone": terms.zone.as_ref().map(|zone| zone.name()),
            ":year_starts": terms.year_starts,
        },
    )?;
    Ok(())
}

/// Gives a fiscal year to the closed months that have none yet.
pub fn fill_in_year_starts(db: &Db, year_starts: u8) -> Result<()> {
    db.run("UPDATE statement SET year_starts = ? WHERE year_starts IS NULL", [year_starts])?;
    Ok(())
}

/// The classes that a month was closed with.
pub fn classes(db: &Db, month: Month) -> Result<Classes> {
    let sql = "SELECT classes FROM statement WHERE period = ?";
    let json: Option<String> = db.one(sql, [month.to_string()], |row| row.get(0))?;
    json.map_or(Ok(Classes::default()), |json| serde_json::from_str(&json).map_err(damaged))
}

/// The closed months whose classes may have dates.
pub fn months_with_dated_classes(db: &Db) -> Result<Vec<Month>> {
    let sql = "SELECT period FROM statement WHERE instr(classes, '\"days\":')";
    let months: Vec<String> = db.all(sql, [], |row| row.get(0))?;
    months.iter().map(|month| month.parse().map_err(damaged)).collect()
}

pub fn save_classes(db: &Db, month: Month, classes: &Classes) -> Result<()> {
    let sql = "UPDATE statement SET classes = :classes WHERE period = :month";
    db.run(sql, named_params! { ":classes": to_json(classes)?, ":month": month.to_string() })?;
    Ok(())
}

/// Some items of one statement, packed into a row of `statement_item`.
pub struct Batch {
    /// The month that the usage was in. For corrections it is before the statement's own.
    usage_month: Month,
    level: Level,
    first_start_s: i64,
    last_start_s: i64,
    packed: Vec<u8>,
}

impl Batch {
    pub fn pack(usage_month: Month, level: Level, items: &[Item]) -> Result<Self> {
        let mut packer = GzEncoder::new(Vec::new(), Compression::new(3));
        packer.write_all(to_json(&items)?.as_bytes()).map_err(damaged)?;
        let starts_s = items.iter().map(|item| item.key.start_s);
        Ok(Self {
            usage_month,
            level,
            first_start_s: starts_s.clone().min().unwrap_or(0),
            last_start_s: starts_s.max().unwrap_or(0),
            packed: packer.finish().map_err(damaged)?,
        })
    }

    fn load(db: &Db, row: i64) -> Result<Self> {
        let sql = "SELECT usage_period, grain, first_start_s, last_start_s, items
            FROM statement_item WHERE rowid = ?";
        let (usage_month, level, first_start_s, last_start_s, packed): (String, usize, _, _, _) =
            db.one(sql, [row], |row| row.try_into())?;
        let level = *Level::ALL.get(level).ok_or_else(|| damaged("a row has no valid grain"))?;
        let usage_month = usage_month.parse().map_err(damaged)?;
        Ok(Self { usage_month, level, first_start_s, last_start_s, packed })
    }

    fn items(&self) -> Result<Vec<Item>> {
        let mut json = String::new();
        GzDecoder::new(&self.packed[..]).read_to_string(&mut json).map_err(damaged)?;
        serde_json::from_str(&json).map_err(damaged)
    }

    /// Stores it as part of the statement of `month`.
    pub fn save(&self, db: &Db, month: Month) -> Result<()> {
        db.run(
            "INSERT INTO statement_item (period, usage_period, grain, first_start_s, last_start_s, items)
             VALUES (:month, :usage_month, :level, :first_start_s, :last_start_s, :items)",
            named_params! {
                ":month": month.to_string(),
                ":usage_month": self.usage_month.to_string(),
                ":level": self.level as i64,
                ":first_start_s": self.first_start_s,
                ":last_start_s": self.last_start_s,
                ":items": self.packed,
            },
        )?;
        Ok(())
    }
}

/// Gives `sink` the items of these rows of `statement_item`.
fn unpack(db: &Db, rows: &[i64], sink: ItemSink) -> Result<()> {
    for rows in rows.chunks(BATCHES_AT_ONCE) {
        let batches: Vec<_> =
            rows.iter().map(|&row| Batch::load(db, row)).collect::<Result<_>>()?;
        let (first, rest) = batches.split_at(1);
        // Unpacking takes at least as long as all that follows it, so other threads take the rest in turns.
        let count = parallel::thread_count().min(rest.len());
        thread::scope(|scope| {
            let start = |turn| {
                let (sender, unpacked) = mpsc::sync_channel(2);
                let mut own = rest.iter().skip(turn).step_by(count);
                scope.spawn(move || own.all(|batch| sender.send(batch.items()).is_ok()));
                unpacked
            };
            let threads = Vec::from_iter((0..count).map(start));
            let later = threads.iter().cycle().map_while(|unpacked| unpacked.recv().ok());
            let mut all = first.iter().map(Batch::items).chain(later);
            all.try_for_each(|items| items?.into_iter().try_for_each(&mut *sink))
        })?;
    }
    Ok(())
}

/// Gives `sink` the items on a month's statement.
pub fn issued_in(db: &Db, month: Month, level: Level, sink: ItemSink) -> Result<()> {
    let sql =
        "SELECT rowid FROM statement_item WHERE period = :month AND grain = :level ORDER BY rowid";
    let values = named_params! { ":month": month.to_string(), ":level": level as i64 };
    unpack(db, &db.all(sql, values, |row| row.get(0))?, sink)
}

/// Gives `sink` the items for a month's usage, on its own statement and on later ones, oldest first.
/// With `starts_s`, which must be in order, it gives only those of runs that started then.
pub fn billed_for(
    db: &Db,
    month: Month,
    level: Level,
    starts_s: Option<&[Range<i64>]>,
    sink: ItemSink,
) -> Result<()> {
    let is_wanted = |first_s: i64, last_s: i64| {
        starts_s.is_none_or(|all| {
            all.get(all.partition_point(|range| range.end <= first_s))
                .is_some_and(|range| range.start <= last_s)
        })
    };
    let sql = "SELECT rowid, first_start_s, last_start_s FROM statement_item
        WHERE usage_period = :month AND grain = :level ORDER BY rowid";
    let values = named_params! { ":month": month.to_string(), ":level": level as i64 };
    let batches = db.all(sql, values, |row| row.try_into())?.into_iter();
    let rows =
        batches.filter_map(|(row, first_s, last_s)| is_wanted(first_s, last_s).then_some(row));
    unpack(db, &Vec::from_iter(rows), &mut |item| {
        if is_wanted(item.key.start_s, item.key.start_s) { sink(item) } else { Ok(()) }
    })
}

/// The first start time of each stored batch of a month's runs, in order.
pub fn batch_starts_s(db: &Db, month: Month) -> Result<Vec<i64>> {
    let sql = "SELECT first_start_s FROM statement_item WHERE usage_period = ? AND grain = ?
        ORDER BY first_start_s";
    Ok(db.all(sql, (month.to_string(), Level::Runs as i64), |row| row.get(0))?)
}

/// Notes that the run with this span has changed, in each closed month that it touches. A pruned
/// month leaves out a run that began before the prune's time: runs that were removed may have begun
/// in the same second, and would be refunded.
pub fn mark_changed(db: &Db, span: Window) -> rusqlite::Result<()> {
    if db.closed_until.get().is_none() {
        let sql =
            "SELECT max(coalesce(max(end_ms), 0), (SELECT coalesce(max(end_ms), 0) FROM closing))
            FROM statement";
        let _ = db.closed_until.set(WallMs(db.one(sql, [], |row| row.get(0))?));
    }
    if db.closed_until.get() > Some(&WallMs(span.start_ms)) {
        closing::note_change(db, span)?;
        if db.is_billed_already.get() {
            return Ok(());
        }
        db.run(
            "INSERT OR IGNORE INTO restated SELECT period, :from / 1000 FROM statement
             WHERE end_ms > :from AND start_ms <= :to
                AND (NOT is_final OR :from / 1000 * 1000 >= (SELECT max(before_ms) FROM pruned))",
            named_params! { ":from": span.start_ms, ":to": span.end_ms },
        )?;
    }
    Ok(())
}

/// The start times, in order, of the runs of a closed month that have changed since it was billed.
pub fn changed_starts_s(db: &Db, month: Month) -> Result<Vec<i64>> {
    let sql = "SELECT start_s FROM restated WHERE period = ? ORDER BY start_s";
    Ok(db.all(sql, [month.to_string()], |row| row.get(0))?)
}

/// Whether there are any of those.
pub fn has_changed_runs(db: &Db, month: Month) -> Result<bool> {
    let sql = "SELECT EXISTS (SELECT 1 FROM restated WHERE period = ?)";
    Ok(db.one(sql, [month.to_string()], |row| row.get(0))?)
}

/// Notes that a closed month has now been corrected in full, at `tariff`.
pub fn mark_corrected(db: &Db, month: Month, tariff: &str) -> Result<()> {
    let month = month.to_string();
    let sql = "UPDATE statement SET tariff = :tariff WHERE period = :month";
    db.run(sql, named_params! { ":tariff": tariff, ":month": month })?;
    db.run("DELETE FROM restated WHERE period = ?", [&month])?;
    Ok(())
}

/// Ends the correcting of a month for the runs that began before a prune's time.
pub fn mark_final(db: &Db, month: Month, before: WallMs) -> Result<()> {
    let month = month.to_string();
    db.run("UPDATE statement SET is_final = 1 WHERE period = ?", [&month])?;
    db.run("DELETE FROM restated WHERE period = ? AND start_s * 1000 < ?", (&month, before.0))?;
    Ok(())
}

/// The checksum of all that a statement prints.
pub struct Checksum(Sha256);

impl Checksum {
    pub fn new(month: Month, terms: &Terms) -> Result<Self> {
        let Terms { window, currency, provider, .. } = terms;
        Ok(Self(Sha256::new_with_prefix(to_json(&(month, window, currency, provider))?)))
    }

    /// Adds the statement's next batch.
    pub fn add(&mut self, batch: &Batch) {
        let Batch { usage_month, level, first_start_s, last_start_s, packed } = batch;
        let (level, bytes) = (*level as i64, packed.len());
        self.0.update(format!("{usage_month} {level} {first_start_s} {last_start_s} {bytes} "));
        self.0.update(packed);
    }

    /// Works it out from the stored rows.
    pub fn of_stored(db: &Db, month: Month, terms: &Terms) -> Result<Self> {
        let mut checksum = Self::new(month, terms)?;
        let sql = "SELECT rowid FROM statement_item WHERE period = ? ORDER BY rowid";
        for row in db.all(sql, [month.to_string()], |row| row.get(0))? {
            checksum.add(&Batch::load(db, row)?);
        }
        Ok(checksum)
    }

    pub fn save(self, db: &Db, month: Month) -> Result<()> {
        let sql = "UPDATE statement SET checksum = :checksum WHERE period = :month";
        let checksum = self.0.finalize().to_vec();
        db.run(sql, named_params! { ":checksum": checksum, ":month": month.to_string() })?;
        Ok(())
    }

    /// Whether it is the one that was saved when the month was closed.
    pub fn verify(self, db: &Db, month: Month) -> Result<bool> {
        let sql = "SELECT checksum FROM statement WHERE period = ?";
        let saved: Option<Vec<u8>> = db.one(sql, [month.to_string()], |row| row.get(0))?;
        Ok(saved == Some(self.0.finalize().to_vec()))
    }
}

/// Gives a checksum to the months that were closed before there were any.
pub fn add_checksums(db: &Db) -> Result<()> {
    for (month, terms) in closed_months(db)?.0 {
        Checksum::of_stored(db, month, &terms)?.save(db, month)?;
    }
    Ok(())
}
