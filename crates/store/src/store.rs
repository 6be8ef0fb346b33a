//! An open database.

use std::cell::Cell;

use rusqlite::Connection;
use rusqlite::config::DbConfig;

use crate::db::{Db, NameCache};
use crate::error::Result;
use crate::exports::Exports;
use crate::tables::{condition, labels};

/// One connection to the database.
pub struct Store {
    pub(crate) connection: Connection,
    names: NameCache,
    /// The names that the last question has looked up, and SQLite's `data_version` at that time.
    names_read: Cell<(i64, NameCache)>,
    pub(crate) exports: Exports,
}

impl Store {
    pub(crate) fn new(connection: Connection) -> Result<Self> {
        labels::add_name_function(&connection)?;
        condition::add_pattern_function(&connection)?;
        // Without this, SQLite plans a statement again whenever a value that is bound to it changes.
        let _ = connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true);
        connection.set_prepared_statement_cache_capacity(64);
        let (names, names_read, exports) = Default::default();
        Ok(Self { connection, names, names_read, exports })
    }

    /// Makes it keep its unfinished statements where other connections find them.
    pub(crate) fn sharing(self, exports: &Exports) -> Self {
        Self { exports: exports.clone(), ..self }
    }

    /// Runs `work` on one snapshot. Names are not looked up again while nobody else has written.
    pub(crate) fn read<T>(&self, work: impl FnOnce(&Db) -> Result<T>) -> Result<T> {
        let mut db = Db::for_reading(&self.connection)?;
        let version = db.one("PRAGMA data_version", [], |row| row.get(0))?;
        let (version_then, names) = self.names_read.take();
        if version == version_then {
            db.names = names;
        }
        let outcome = work(&db);
        self.names_read.set((version, std::mem::take(&mut db.names).unless_large()));
        outcome
    }

    /// Begins a transaction that can write.
    pub(crate) fn begin(&mut self) -> rusqlite::Result<Db<'_>> {
        Db::for_writing(&mut self.connection, &mut self.names)
    }
}

impl std::fmt::Debug for Store {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Store").field(&self.connection).finish()
    }
}
