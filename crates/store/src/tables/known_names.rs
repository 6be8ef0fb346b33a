//! The names of each kind that stored runs have had. They are kept apart, so that checking a name
//! reads no run.

use std::ops::RangeInclusive;

use foldhash::HashSet;
use gpuacct_units::known::{Kind, Known};
use rusqlite::Result;

use super::labels::LabelId;
use super::{prunable, runs};
use crate::db::Db;

/// How many run ids one step of [`forget_unused`] goes through.
const STEP_RUNS: i64 = if cfg!(test) { 2 } else { 50_000 };

/// Notes a name that a run has. The label of a TRES is a whole list, such as `gres/gpu=1,node=1`.
pub fn note(db: &Db, kind: Kind, label: Option<LabelId>) -> Result<()> {
    let Some(label) = label.filter(|&id| db.noted_names.borrow_mut().insert((kind, id))) else {
        return Ok(());
    };
    each_in_label(kind, &db.text(label)?, &mut |kind, name| add(db, kind, name))
}

/// Takes a name, with its kind.
type Sink<'a> = &'a mut dyn FnMut(Kind, &str) -> Result<()>;

fn each_in_label(kind: Kind, text: &str, sink: Sink) -> Result<()> {
    match kind {
        Kind::Tres => text
            .split(',')
            .filter_map(|item| item.split_once('='))
            .try_for_each(|(name, _)| sink(kind, name)),
        _ => sink(kind, text),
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

/// Gives `sink` the names of the runs with these ids.
fn each_of_runs(db: &Db, ids: RangeInclusive<i64>, sink: Sink) -> Result<()> {
    use Kind::*;
    let of_runs = "SELECT user, account, partition, qos, cluster, wckey, other_tres, uid FROM run
        WHERE id BETWEEN ? AND ?";
    let of_ledger = "SELECT gpu_type, node, NULL FROM ledger WHERE run BETWEEN ? AND ?";
    let (mut labels, mut uids) = (HashSet::default(), HashSet::default());
    for (sql, kinds) in [
        (of_runs, &[User, Account, Partition, Qos, Cluster, Wckey, Tres][..]),
        (of_ledger, &[GpuType, Node]),
    ] {
        db.all(sql, [ids.start(), ids.end()], |row| {
            for (column, &kind) in kinds.iter().enumerate() {
                labels.extend(row.get::<_, Option<LabelId>>(column)?.map(|label| (kind, label)));
            }
            uids.extend(row.get::<_, Option<u32>>(kinds.len())?);
            Ok(())
        })?;
    }
    labels.into_iter().try_for_each(|(kind, id)| each_in_label(kind, &db.text(id)?, sink))?;
    uids.into_iter().try_for_each(|uid| sink(User, &uid.to_string()))
}

fn each_of_closed_months(db: &Db, sink: Sink) -> Result<()> {
    let sql = "SELECT DISTINCT user, account, gpu_type FROM statement_line WHERE gpu_ms != 0";
    db.all(sql, [], |row| {
        (0..).zip([Kind::User, Kind::Account, Kind::GpuType]).try_for_each(|(column, kind)| {
            row.get::<_, Option<String>>(column)?.map_or(Ok(()), |name| sink(kind, &name))
        })
    })?;
    Ok(())
}

/// Adds the names of all runs and closed months.
pub fn fill(db: &Db) -> Result<()> {
    each_of_runs(db, 0..=i64::MAX, &mut |kind, name| add(db, kind, name))?;
    each_of_closed_months(db, &mut |kind, name| add(db, kind, name))
}

/// Makes [`forget_unused`] start from the first run.
pub fn restart_forgetting(db: &Db) -> Result<()> {
    db.run_script("DROP TABLE IF EXISTS temp.unseen_name; DROP TABLE IF EXISTS temp.names_read")
}

/// Takes one short step towards removing the names that no run and no closed month has. False once
/// they are gone. It removes nothing if runs were pruned.
///
/// The names that it has not met yet wait in a temporary table, so a new writer starts over.
pub fn forget_unused(db: &Db) -> Result<bool> {
    if prunable::pruned_before(db)?.0 != 0 {
        return Ok(false);
    }
    db.run_script(
        "CREATE TEMP TABLE IF NOT EXISTS unseen_name AS SELECT kind, name FROM known_name;
         CREATE INDEX IF NOT EXISTS temp.unseen_by_name ON unseen_name (kind, name);
         CREATE TEMP TABLE IF NOT EXISTS names_read (last_run)",
    )?;
    let mut keep = |kind: Kind, name: &str| {
        let sql = "DELETE FROM temp.unseen_name WHERE kind = ? AND name = ?";
        db.run(sql, (kind as i64, name)).map(drop)
    };
    let sql = "SELECT min(id) FROM run
        WHERE id > (SELECT coalesce(max(last_run), 0) FROM temp.names_read)";
    if let Some(first) = db.one(sql, [], |row| row.get::<_, Option<i64>>(0))? {
        let last = first + STEP_RUNS - 1;
        each_of_runs(db, first..=last, &mut keep)?;
        let is_any_unseen = db.first("SELECT 1 FROM temp.unseen_name", [], |_| Ok(()))?.is_some();
        if is_any_unseen && last < runs::last_id(db)? {
            return db.run("INSERT INTO temp.names_read VALUES (?)", [last]).map(|_| true);
        }
    }
    each_of_closed_months(db, &mut keep)?;
    db.run("DELETE FROM known_name WHERE (kind, name) IN (SELECT * FROM temp.unseen_name)", [])?;
    db.noted_names.borrow_mut().clear();
    restart_forgetting(db).map(|()| false)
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

/// Whether a run has had this name, in this spelling.
pub fn has(db: &Db, kind: Kind, name: &str) -> Result<bool> {
    let sql = "SELECT EXISTS (SELECT 1 FROM known_name WHERE kind = ? AND name = ? AND name != '')";
    db.one(sql, (kind as i64, name), |row| row.get(0))
}

/// Whether any run has ever been stored.
pub fn has_any(db: &Db) -> Result<bool> {
    db.one("SELECT EXISTS (SELECT 1 FROM known_name)", [], |row| row.get(0))
}
