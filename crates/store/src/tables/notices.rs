//! The keys of the messages that have been sent, so that none is sent twice.

use std::collections::BTreeSet;

use gpuacct_units::millis::WallMs;
use rusqlite::{Result, named_params};

use super::columns::to_json;
use crate::db::Db;

/// Notes a message as sent. False if it was already.
pub fn claim(db: &Db, key: &str, now: WallMs) -> Result<bool> {
    let sql = "INSERT OR IGNORE INTO notice (key, sent_ms) VALUES (:key, :sent_ms)";
    Ok(db.run(sql, named_params! { ":key": key, ":sent_ms": now.0 })? > 0)
}

/// Takes a claim back.
pub fn release(db: &Db, key: &str) -> Result<()> {
    db.run("DELETE FROM notice WHERE key = ?", [key]).map(drop)
}

/// Those of `keys` that have not been claimed.
pub fn unsent(db: &Db, keys: &[String]) -> Result<BTreeSet<String>> {
    let sql = "SELECT value FROM json_each(?) WHERE value NOT IN (SELECT key FROM notice)";
    Ok(db.all(sql, [to_json(&keys)?], |row| row.get(0))?.into_iter().collect())
}
