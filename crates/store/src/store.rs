//! An open database.

use rusqlite::Connection;
use rusqlite::config::DbConfig;

use crate::db::{Db, NameCache};
use crate::error::Result;
use crate::exports::Exports;
use crate::tables::{condition, labels};

/// One connection to the database.
#[derive(Debug)]
pub struct Store {
    pub(crate) connection: Connection,
    names: NameCache,
    pub(crate) exports: Exports,
}

impl Store {
    pub(crate) fn new(connection: Connection) -> Result<Self> {
        labels::add_name_function(&connection)?;
        condition::add_pattern_function(&connection)?;
        // Without this, SQLite plans a statement again whenever a value that is bound to it changes.
        let _ = connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true);
        connection.set_prepared_statement_cache_capacity(64);
        Ok(Self { connection, names: NameCache::default(), exports: Exports::default() })
    }

    /// Makes it keep its unfinished statements where other connections find them.
    pub(crate) fn sharing(self, exports: &Exports) -> Self {
        Self { exports: exports.clone(), ..self }
    }

    /// Begins a transaction that can write.
    pub(crate) fn begin(&mut self) -> rusqlite::Result<Db<'_>> {
        Db::for_writing(&mut self.connection, &mut self.names)
    }
}
