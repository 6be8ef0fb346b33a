//! Brings a database to this release's format. A released migration is never edited.

use std::path::Path;

use rusqlite::Connection;

use crate::backup::Backup;
use crate::connect::{beside, connect_for_reading, switch_to_wal};
use crate::db::{Db, NameCache};
use crate::error::{Error, Result};
use crate::ingest::rederive_shares;
use crate::tables::{known_names, statement_lines, statements};

/// Marks a SQLite file as ours. It spells "GPUA".
pub const APP_ID: u32 = 0x4750_5541;

const MIGRATIONS: &[&str] = &[
    include_str!("../../../sql/001_tables.sql"),
    include_str!("../../../sql/002_views.sql"),
    include_str!("../../../sql/003_statements.sql"),
    include_str!("../../../sql/004_shares.sql"),
    include_str!("../../../sql/005_imports.sql"),
    include_str!("../../../sql/006_closed_months.sql"),
    include_str!("../../../sql/007_names.sql"),
    include_str!("../../../sql/008_prices.sql"),
    include_str!("../../../sql/009_reclaim.sql"),
    include_str!("../../../sql/010_dcgm.sql"),
    include_str!("../../../sql/011_node_totals.sql"),
    include_str!("../../../sql/012_silent_nodes.sql"),
    include_str!("../../../sql/013_unknown_activity.sql"),
    include_str!("../../../sql/014_closed_terms.sql"),
    include_str!("../../../sql/015_payers.sql"),
    include_str!("../../../sql/016_tres.sql"),
    include_str!("../../../sql/017_coverage.sql"),
    include_str!("../../../sql/018_known_names.sql"),
    include_str!("../../../sql/019_card_states.sql"),
    include_str!("../../../sql/020_steps.sql"),
    include_str!("../../../sql/021_host.sql"),
    include_str!("../../../sql/022_run_blocks.sql"),
    include_str!("../../../sql/023_nodes_and_faults.sql"),
    include_str!("../../../sql/024_packs.sql"),
    include_str!("../../../sql/025_power.sql"),
    include_str!("../../../sql/026_margins.sql"),
    include_str!("../../../sql/027_long_runs.sql"),
];
const CURRENT: u32 = MIGRATIONS.len() as u32;

fn version(connection: &Connection, path: &Path) -> Result<u32> {
    let version = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    refuse_newer(version, path).map(|()| version)
}

pub fn refuse_newer(version: u32, path: &Path) -> Result<()> {
    if version > CURRENT { Err(Error::Newer { path: path.to_owned(), version }) } else { Ok(()) }
}

/// How a database's format compares with this release's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Current,
    Older,
}

/// It fails for a newer database, and for one that has no tables yet.
pub fn format(connection: &Connection, path: &Path) -> Result<Format> {
    match version(connection, path)? {
        CURRENT => Ok(Format::Current),
        0 => Err(Error::Missing(path.to_owned())),
        _ => Ok(Format::Older),
    }
}

/// Runs the missing migrations on the file at `path`. An existing database is copied first, and is
/// left as it was if that fails.
pub fn upgrade(connection: &mut Connection, path: &Path) -> Result<()> {
    match version(connection, path)? {
        CURRENT => return Ok(()),
        // The id goes first: a file that a crash left without it would be refused as foreign.
        0 => connection.execute_batch(&format!(
            "PRAGMA application_id = {APP_ID}; PRAGMA auto_vacuum = INCREMENTAL; VACUUM"
        ))?,
        // In any other mode, a kill would leave half a migration in the file that readers see.
        _ => switch_to_wal(connection)?,
    }
    let mut names = NameCache::default();
    let db = Db::for_writing(connection, &mut names)?;
    // Read again, since another writer may have got the lock first.
    let old = version_in(&db)?;
    refuse_newer(old, path)?;
    if (1..CURRENT).contains(&old) {
        // Under the write lock, so that the copy is of the very data that is then migrated.
        let target = beside(path, &backup_suffix(old));
        Backup::of(&connect_for_reading(path, "")?, &target)?.keep()?;
    }
    migrate(db, old)
}

fn backup_suffix(format: u32) -> String {
    format!(".format{format}.backup")
}

/// What follows the database's name in the name of each copy that an upgrade may have made.
pub fn backup_suffixes() -> impl Iterator<Item = String> {
    (1..CURRENT).map(backup_suffix)
}

/// Runs the missing migrations on a database in memory, or on a private copy.
pub fn upgrade_unnamed(connection: &mut Connection) -> Result<()> {
    let mut names = NameCache::default();
    let db = Db::for_writing(connection, &mut names)?;
    let old = version_in(&db)?;
    migrate(db, old)
}

fn version_in(db: &Db) -> Result<u32> {
    Ok(db.one("PRAGMA user_version", [], |row| row.get(0))?)
}

fn migrate(db: Db, old: u32) -> Result<()> {
    for migration in &MIGRATIONS[old as usize..] {
        db.run_script(migration)?;
    }
    if old < 4 {
        rederive_shares(&db)?;
    }
    if old < 6 {
        statements::add_checksums(&db)?;
    }
    if old < 8 {
        statement_lines::add_classes(&db)?;
    }
    if old < 17 {
        statement_lines::derive_all(&db)?;
    }
    if old < 18 {
        known_names::fill(&db)?;
    }
    db.run_script(&format!("PRAGMA user_version = {CURRENT}"))?;
    Ok(db.commit()?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Access, ReadOnlyFile, Store};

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

    /// Copies a store's runs to a new file that has the tables of format 3.
    fn save_in_format_3(store: &Store, path: &Path) {
        let pragmas = format!("PRAGMA application_id = {APP_ID}; PRAGMA user_version = 3");
        Connection::open(path)
            .unwrap()
            .execute_batch(&(MIGRATIONS[..3].concat() + &pragmas))
            .unwrap();
        store.connection.execute("ATTACH ? AS old", [path.to_str()]).unwrap();
        for table in ["label", "run", "ledger", "stay", "segment", "gpu_segment"] {
            let sql = "SELECT group_concat(name) FROM pragma_table_info(?, 'old')";
            let columns: String =
                store.connection.query_row(sql, [table], |row| row.get(0)).unwrap();
            let copy = format!("INSERT INTO old.{table} SELECT {columns} FROM main.{table}");
            store.connection.execute_batch(&copy).unwrap();
        }
    }

    #[test]
    fn shards_stored_in_format_3_get_their_busy_time_back() {
        use gpuacct_record::{Record, Segment};
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("old.db");
        let shard = Segment::made_up(0, "n1", 0, 8000).with_gpus(1, |gpu| gpu.share.of = 8);
        let segment = shard.watched(1000, None);
        let mut store = Store::in_memory().unwrap();
        store.ingest([&Record::Segment(segment)]).unwrap();
        store.connection.execute_batch("UPDATE ledger SET busy_ms = 125, idle_ms = 875").unwrap();
        save_in_format_3(&store, &path);

        let store = Store::open_for_writing(&path, Access::Everyone).unwrap();
        let sql = "SELECT j.gpu_util_percent, g.gpu_util_percent, idle_gpu_seconds FROM jobs AS j, job_gpus AS g";
        let found: (f64, f64, f64) =
            store.connection.query_row(sql, [], |row| row.try_into()).unwrap();
        assert_eq!(found, (100.0, 100.0, 0.0));
    }

    /// A database of format 1 with one label, in a directory of its own.
    fn format_1() -> (tempfile::TempDir, std::path::PathBuf) {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("old.db");
        let setup = format!(
            "{} PRAGMA application_id = {APP_ID}; PRAGMA user_version = 1;
             INSERT INTO label VALUES (1, 'kept'); PRAGMA journal_mode = WAL",
            MIGRATIONS[0]
        );
        Connection::open(&path).unwrap().execute_batch(&setup).unwrap();
        (dir, path)
    }

    fn label(connection: &Connection) -> Result<String> {
        Ok(connection.query_row("SELECT text FROM label", [], |row| row.get(0))?)
    }

    #[test]
    fn an_older_database_is_backed_up_and_then_upgraded_whole() {
        let (dir, path) = format_1();
        Store::open_for_writing(&path, Access::Everyone).unwrap().close().unwrap();
        for (name, expected) in [("old.db", CURRENT), ("old.db.format1.backup", 1)] {
            let file = Connection::open(dir.path().join(name)).unwrap();
            assert_eq!(version(&file, &path).unwrap(), expected);
            assert_eq!(label(&file).unwrap(), "kept");
        }
    }

    #[test]
    fn an_upgrade_removes_the_partial_copies_of_killed_ones_and_nothing_else() {
        let (_dir, path) = format_1();
        let files = ["77", "77-journal", "ly-repaired"]
            .map(|end| beside(&path, &format!(".format1.backup.partial{end}")));
        for file in &files {
            std::fs::write(file, "half").unwrap();
        }
        Store::open_for_writing(&path, Access::Everyone).unwrap();
        assert_eq!(files.map(|file| file.exists()), [false, false, true]);
    }

    #[test]
    fn a_reader_of_an_older_database_sees_what_is_written_between_its_questions() {
        let (_dir, path) = format_1();
        let file = ReadOnlyFile::new(&path);
        let ask = || file.read(|store| label(&store.connection)).unwrap();
        assert_eq!(ask(), "kept");

        let older_release = Connection::open(&path).unwrap();
        older_release.execute("UPDATE label SET text = 'changed'", []).unwrap();
        assert_eq!(ask(), "changed");
        assert_eq!(version(&older_release, &path).unwrap(), 1);
    }
}
