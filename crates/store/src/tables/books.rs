//! Closed months as they are stored, to be copied into another database byte for byte.

use std::collections::BTreeMap;

use gpuacct_billing::credit::Credit;
use gpuacct_billing::merge::{Books, Closed};
use gpuacct_protocol::merge::Leftover;
use gpuacct_units::millis::WallMs;
use gpuacct_units::period::{Month, Window};
use rusqlite::{named_params, params, params_from_iter};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use super::columns::{Columns, columns, from_json, insert_sql, to_json};
use super::{prunable, statements};
use crate::db::Db;
use crate::error::Result;

/// Begins the name of each setting that holds a [`Leftover`].
const LEFTOVER: &str = "left behind ";

columns! {
    /// The columns of `statement` after `period`.
    #[derive(Serialize, Deserialize)]
    struct StatementColumns {
        start_ms: i64,
        end_ms: i64,
        currency: Option<String>,
        provider: String,
        tariff: String,
        is_final: bool,
        checksum: Option<Vec<u8>>,
        classes: Option<String>,
        is_explained: bool,
        zone: Option<String>,
        year_starts: Option<u8>,
        prints_reasons: bool,
    }
}

/// A closed month, without its items.
#[derive(Serialize, Deserialize)]
pub struct MonthRow {
    columns: StatementColumns,
    /// The starts of its runs that wait for a correction.
    pub changed_starts_s: Vec<i64>,
    /// The statement's total, if it has amounts.
    pub total: Option<String>,
    pub is_damaged: bool,
}

/// All that a database has billed and credited, without the items of its statements.
#[derive(Serialize, Deserialize)]
pub struct StoredBooks {
    /// Names the database for admins.
    pub origin: String,
    /// Keeps apart the pieces of two programs that send the same file at once.
    pub sender_pid: u32,
    pub months: BTreeMap<Month, MonthRow>,
    pub credits: Vec<Credit>,
    pub pruned_before: WallMs,
}

impl MonthRow {
    pub fn read(db: &Db, month: Month) -> Result<Self> {
        let names = StatementColumns::NAMES.join(", ");
        let sql = format!("SELECT {names} FROM statement WHERE period = ?");
        let period = month.to_string();
        let columns =
            db.one(&sql, [&period], |row| StatementColumns::read(&mut Columns::new(row)))?;
        let sql = "SELECT amount FROM statement_line WHERE period = ? AND amount IS NOT NULL";
        let amounts: Vec<String> = db.all(sql, [&period], |row| row.get(0))?;
        let sum = amounts.iter().filter_map(|it| it.parse::<Decimal>().ok()).reduce(|a, b| a + b);
        let currency = columns.currency.as_deref().unwrap_or_default();
        let total = sum.map(|sum| format!("{sum} {currency}").trim_end().into());
        let changed_starts_s = statements::changed_starts_s(db, month)?;
        Ok(Self { columns, changed_starts_s, total, is_damaged: false })
    }

    pub fn window(&self) -> Window {
        Window { start_ms: self.columns.start_ms, end_ms: self.columns.end_ms }
    }

    pub fn is_final(&self) -> bool {
        self.columns.is_final
    }

    /// Stores it. A month that is closed here already takes what later statements have changed.
    pub fn save(&self, db: &Db, month: Month) -> Result<()> {
        let insert = insert_sql("statement", &[&["period"], StatementColumns::NAMES].concat());
        let sql = format!(
            "{insert} ON CONFLICT DO UPDATE SET tariff = excluded.tariff, classes = excluded.classes,
                is_final = max(is_final, excluded.is_final)"
        );
        let period = month.to_string();
        db.run(&sql, params_from_iter(params![period].iter().chain(&self.columns.values())))?;
        Ok(())
    }
}

impl StoredBooks {
    pub fn outline(&self) -> Books<'_> {
        let closed = |row: &MonthRow| Closed {
            window: row.window(),
            checksum: hex(row.columns.checksum.as_deref().unwrap_or_default()),
            is_damaged: row.is_damaged,
        };
        let months = self.months.iter().map(|(&month, row)| (month, closed(row))).collect();
        Books { months, credits: &self.credits }
    }
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The window and the checksum of each closed month.
pub fn closed(db: &Db) -> Result<BTreeMap<Month, Closed>> {
    let mut months = BTreeMap::new();
    for (month, terms) in statements::closed_months(db)?.0 {
        let sql = "SELECT lower(hex(checksum)) FROM statement WHERE period = ?";
        let checksum = db.one(sql, [month.to_string()], |row| row.get(0))?;
        months.insert(month, Closed { window: terms.window, checksum, is_damaged: false });
    }
    Ok(months)
}

pub fn checksums(db: &Db) -> Result<BTreeMap<Month, String>> {
    Ok(closed(db)?.into_iter().map(|(month, closed)| (month, closed.checksum)).collect())
}

/// The first row of `statement_item` after the row id `after`, with its own id, as a piece's text.
pub fn next_items(db: &Db, after: i64) -> Result<Option<(i64, String)>> {
    let sql = "SELECT rowid, json_array(period, usage_period, grain, first_start_s, last_start_s, hex(items))
        FROM statement_item WHERE rowid > ? ORDER BY rowid LIMIT 1";
    Ok(db.first(sql, [after], |row| row.try_into())?)
}

/// Stores the items of `months`, from the pieces that wait under `digest`.
pub fn save_items(db: &Db, digest: &str, months: &impl Serialize) -> Result<()> {
    db.run(
        "INSERT INTO statement_item (period, usage_period, grain, first_start_s, last_start_s, items)
         SELECT text ->> 0, text ->> 1, text ->> 2, text ->> 3, text ->> 4, unhex(text ->> 5) FROM temp.piece
         WHERE digest = :digest AND holds_items AND text ->> 0 IN (SELECT value FROM json_each(:months))
         ORDER BY position",
        named_params! { ":digest": digest, ":months": to_json(months)? },
    )?;
    Ok(())
}

/// The earliest start of a run that a closed month can still be corrected for.
fn first_corrected_ms(db: &Db, month: Month) -> Result<i64> {
    let sql = "SELECT is_final FROM statement WHERE period = ?";
    let is_final = db.one(sql, [month.to_string()], |row| row.get(0))?;
    Ok(if is_final { prunable::pruned_before(db)?.0 } else { 0 })
}

/// Has the runs with these starts compared with what a closed month billed, as far as it still can.
/// It returns for how many it can.
pub fn restate(db: &Db, month: Month, starts_s: &[i64]) -> Result<usize> {
    let first_ms = first_corrected_ms(db, month)?;
    let starts_s = Vec::from_iter(starts_s.iter().filter(|&&start_s| start_s * 1000 >= first_ms));
    let sql = "INSERT OR IGNORE INTO restated SELECT ?, value FROM json_each(?)";
    db.run(sql, [month.to_string(), to_json(&starts_s)?])?;
    Ok(starts_s.len())
}

/// The start of each run that touches `window`.
pub fn starts_s_in(db: &Db, window: Window) -> Result<Vec<i64>> {
    let sql = "SELECT start_ms / 1000 FROM run WHERE end_ms >= ? AND start_ms < ?";
    Ok(db.all(sql, [window.start_ms, window.end_ms], |row| row.get(0))?)
}

/// Notes what was left behind, unless that has been done before. `key` says what it is.
pub fn note_leftover(db: &Db, key: &str, leftover: &Leftover) -> Result<()> {
    let sql = "INSERT OR IGNORE INTO setting VALUES (?, ?)";
    Ok(db.run(sql, [format!("{LEFTOVER}{key}"), to_json(leftover)?]).map(drop)?)
}

pub fn forget_leftover(db: &Db, key: &str) -> Result<()> {
    Ok(db.run("DELETE FROM setting WHERE name = ?", [format!("{LEFTOVER}{key}")]).map(drop)?)
}

/// What was left behind, and concerns a month that is still open.
pub fn leftovers(db: &Db) -> Result<Vec<Leftover>> {
    let sql = "SELECT value FROM setting WHERE name GLOB ? || '*'
        AND value ->> 'due' NOT IN (SELECT period FROM statement) ORDER BY value";
    Ok(db.all(sql, [LEFTOVER], |row| from_json(&row.get::<_, String>(0)?))?)
}
