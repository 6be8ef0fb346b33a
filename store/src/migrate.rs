//! Brings a database to this release's format. A released migration is never edited.

use std::path::Path;

use rusqlite::{Connection, TransactionBehavior};

use crate::file::beside;
use crate::{Error, Result, backup};

/// "GPUA".
pub const APP_ID: u32 = 0x4750_5541;

const MIGRATIONS: &[&str] = &[
    include_str!("../../sql/001_tables.sql"),
    include_str!("../../sql/002_views.sql"),
    include_str!("../../sql/003_statements.sql"),
];
const CURRENT: u32 = MIGRATIONS.len() as u32;

fn version(connection: &Connection, path: &Path) -> Result<u32> {
    let version = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    refuse_newer(version, path).map(|()| version)
}

pub fn refuse_newer(version: u32, path: &Path) -> Result<()> {
    if version > CURRENT { Err(Error::Newer { path: path.to_owned(), version }) } else { Ok(()) }
}

pub fn require_current(connection: &Connection, path: &Path) -> Result<()> {
    match version(connection, path)? {
        CURRENT => Ok(()),
        0 => Err(Error::Missing(path.to_owned())),
        _ => Err(Error::Older(path.to_owned())),
    }
}

/// An existing database is copied first, and is left as it was if that fails.
pub fn upgrade(connection: &mut Connection, path: &Path) -> Result<()> {
    match version(connection, path)? {
        CURRENT => return Ok(()),
        // The id goes first: a file that a crash left without it would be refused as foreign.
        0 => connection.execute_batch(&format!(
            "PRAGMA application_id = {APP_ID}; PRAGMA auto_vacuum = INCREMENTAL; VACUUM"
        ))?,
        old => backup::copy(connection, &beside(path, &format!(".format{old}.backup")))?,
    }
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    // Read again, since another writer may have got the lock first.
    for migration in &MIGRATIONS[version(&transaction, path)? as usize..] {
        transaction.execute_batch(migration)?;
    }
    transaction.pragma_update(None, "user_version", CURRENT)?;
    Ok(transaction.commit()?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Access, Store};

    #[test]
    fn a_database_whose_making_was_cut_short_is_finished_by_the_next_writer() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("new.db");
        let mut on_full_disk = Connection::open(&path).unwrap();
        on_full_disk.pragma_update(None, "max_page_count", 2).unwrap();
        assert!(upgrade(&mut on_full_disk, &path).is_err());
        drop(on_full_disk);
        assert_ne!(path.metadata().unwrap().len(), 0);

        let store = Store::open_for_writing(&path, Access::Everyone).unwrap();
        let mode = store.connection.pragma_query_value(None, "auto_vacuum", |row| row.get(0));
        assert_eq!((version(&store.connection, &path).unwrap(), mode.unwrap()), (CURRENT, 2));
    }

    #[test]
    fn an_older_database_is_backed_up_and_then_upgraded_whole() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("old.db");
        let setup = format!(
            "PRAGMA application_id = {APP_ID}; PRAGMA user_version = 1; INSERT INTO label VALUES (1, 'kept')"
        );
        Connection::open(&path)
            .unwrap()
            .execute_batch(&format!("{} {setup}", MIGRATIONS[0]))
            .unwrap();
        assert!(matches!(Store::read(&path, |_| Ok(())), Err(Error::Older(_))));

        Store::open_for_writing(&path, Access::Everyone).unwrap().close().unwrap();
        for (name, expected) in [("old.db", CURRENT), ("old.db.format1.backup", 1)] {
            let file = Connection::open(dir.path().join(name)).unwrap();
            let label: String =
                file.query_row("SELECT text FROM label", [], |row| row.get(0)).unwrap();
            assert_eq!((version(&file, &path).unwrap(), label.as_str()), (expected, "kept"));
        }
    }
}
