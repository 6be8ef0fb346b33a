//! The names of each kind that stored runs have had. They are kept apart, so that checking a name
//! reads no run.

use gpuacct_units::known::{Kind, Known};
use rusqlite::Result;

use super::labels::LabelId;
use super::prunable;
use crate::db::Db;

/// Notes a name that a run has. The label of a TRES is a whole list, such as `gres/gpu=1,node=1`.
pub fn note(db: &Db, kind: Kind, label: Option<LabelId>) -> Result<()> {
    let Some(label) = label.filter(|&id| db.noted_names.borrow_mut().insert((kind, id))) else {
        return Ok(());
    };
    let text = db.text(label)?;
    match kind {
        Kind::Tres => text
            .split(',')
            .filter_map(|item| item.split_once('='))
            .try_for_each(|(name, _)| add(db, kind, name)),
        _ => add(db, kind, &text),
    }
}

/// Notes a run's uid, which can be typed in place of a user's name.
pub fn note_uid(db: &Db, uid: Option<u32>) -> Result<()> {
    // No label's id is negative.
    let is_new = |&uid: &u32| db.noted_names.borrow_mut().insert((Kind::User, -1 - i64::from(uid)));
    uid.filter(is_new).map_or(Ok(()), |uid| add(db, Kind::User, &uid.to_string()))
}

fn add(db: &Db, kind: Kind, name: &str) -> Result<()> {
    db.run("INSERT OR IGNORE INTO known_name VALUES (?, ?)", (kind as i64, name)).map(drop)
}

/// Makes the table again from the runs and the closed months. It forgets nothing if runs were pruned.
pub fn rebuild(db: &Db) -> Result<()> {
    if prunable::pruned_before(db)?.0 == 0 {
        db.run("DELETE FROM known_name", [])?;
    }
    db.noted_names.borrow_mut().clear();
    use Kind::*;
    let of_runs = "SELECT DISTINCT user, account, partition, qos, cluster, wckey, uid FROM run";
    let of_allocations = "SELECT DISTINCT other_tres FROM run";
    let of_ledger = "SELECT DISTINCT gpu_type, node FROM ledger";
    for (sql, kinds) in [
        (of_runs, &[User, Account, Partition, Qos, Cluster, Wckey][..]),
        (of_allocations, &[Tres]),
        (of_ledger, &[GpuType, Node]),
    ] {
        db.all(sql, [], |row| {
            (0..).zip(kinds).try_for_each(|(column, &kind)| note(db, kind, row.get(column)?))?;
            if sql == of_runs { note_uid(db, row.get("uid")?) } else { Ok(()) }
        })?;
    }
    let sql = "SELECT DISTINCT user, account, gpu_type FROM statement_line WHERE gpu_ms != 0";
    db.all(sql, [], |row| {
        (0..).zip([User, Account, GpuType]).try_for_each(|(column, kind)| {
            row.get::<_, Option<String>>(column)?.map_or(Ok(()), |name| add(db, kind, &name))
        })
    })?;
    Ok(())
}

/// The names of one kind that runs have had, or that nodes have listed.
pub fn of_runs_and_cards(db: &Db, kind: Kind) -> Result<Known> {
    let mut known = of_cards(db, kind)?;
    let sql = "SELECT name FROM known_name WHERE kind = ?";
    known.extend(db.all(sql, [kind as i64], |row| row.get::<_, String>(0))?);
    Ok(known)
}

/// The clusters, nodes or GPU types that nodes have listed. Anyone may see those.
pub fn of_cards(db: &Db, kind: Kind) -> Result<Known> {
    let column = match kind {
        Kind::Cluster => "cluster",
        Kind::Node => "node",
        Kind::GpuType => "gpu_type",
        _ => return Ok(Known::default()),
    };
    let sql = format!("SELECT text FROM label WHERE id IN (SELECT {column} FROM inventory)");
    Ok(db.all(&sql, [], |row| row.get::<_, String>(0))?.into_iter().collect())
}

/// Whether any run has ever been stored.
pub fn has_any(db: &Db) -> Result<bool> {
    db.one("SELECT EXISTS (SELECT 1 FROM known_name)", [], |row| row.get(0))
}
