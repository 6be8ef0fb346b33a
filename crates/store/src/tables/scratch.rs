//! What a writer remembers between the parts of a merge. These tables are temporary: they are no
//! part of the database, and go when the writer does.

use gpuacct_protocol::merge::{MergeTurn, Piece};
use rusqlite::{Result, params};

use crate::db::Db;

fn create(db: &Db) -> Result<()> {
    db.run_script(
        "CREATE TEMP TABLE IF NOT EXISTS piece (digest, holds_items, position, text,
            PRIMARY KEY (digest, holds_items, position));
         CREATE TEMP TABLE IF NOT EXISTS turn (holder PRIMARY KEY, until_s)",
    )
}

pub fn save_pieces(db: &Db, digest: &str, pieces: &[Piece]) -> Result<()> {
    create(db)?;
    for Piece { holds_items, position, text } in pieces {
        let sql = "INSERT OR REPLACE INTO temp.piece VALUES (?, ?, ?, ?)";
        db.run(sql, params![digest, holds_items, position, text])?;
    }
    Ok(())
}

/// The text of the pieces that hold no items.
pub fn joined_text(db: &Db, digest: &str) -> Result<String> {
    create(db)?;
    let sql = "SELECT text FROM temp.piece WHERE digest = ? AND NOT holds_items ORDER BY position";
    Ok(db.all(sql, [digest], |row| row.get::<_, String>(0))?.concat())
}

pub fn remove_pieces(db: &Db, digest: &str) -> Result<()> {
    db.run("DELETE FROM temp.piece WHERE digest = ?", [digest]).map(drop)
}

/// Gives the holder the turn, unless another has it. It goes by the writer's own clock.
pub fn take_turn(db: &Db, MergeTurn { holder, seconds }: &MergeTurn) -> Result<bool> {
    create(db)?;
    db.run("DELETE FROM temp.turn WHERE holder = ? OR until_s <= unixepoch()", [holder])?;
    let sql = "INSERT INTO temp.turn SELECT ?, unixepoch() + ? WHERE NOT EXISTS (SELECT 1 FROM temp.turn)";
    Ok(db.run(sql, params![holder, seconds])? > 0)
}
