//! Single values that the database keeps by name.

use rusqlite::types::FromSql;
use rusqlite::{Result, ToSql, params};

use crate::db::Db;

pub fn get<T: FromSql>(db: &Db, name: &str) -> Result<Option<T>> {
    db.first("SELECT value FROM setting WHERE name = ?", [name], |row| row.get(0))
}

pub fn set(db: &Db, name: &str, value: impl ToSql) -> Result<()> {
    db.run("INSERT OR REPLACE INTO setting VALUES (?, ?)", params![name, value]).map(drop)
}
