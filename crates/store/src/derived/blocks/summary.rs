//! Makes the summaries of blocks. Triggers delete one when any of its finished runs changes.

use std::time::Instant;

use foldhash::HashSet;
use rusqlite::types::Value;
use rusqlite::{Result, params_from_iter};

use super::BLOCK_RUNS;
use super::bloom::{Key, Keys, Tag};
use crate::cores;
use crate::db::Db;
use crate::tables::runs;

/// The blocks that have no summary, the latest first. The first is the one that is being filled.
pub fn without_summary(db: &Db) -> Result<Vec<i64>> {
    let last = runs::last_id(db)? / BLOCK_RUNS;
    let mut is_missing = vec![true; last as usize + 1];
    let sql = "SELECT block FROM run_block INDEXED BY block_by_start WHERE +block < ?";
    db.all(sql, [last], |row| row.get(0).map(|block: usize| is_missing[block] = false))?;
    Ok((0..=last).rev().filter(|&block| is_missing[block as usize]).collect())
}

/// Summarises full blocks, at least one, and more until `deadline`. False if none was waiting.
pub fn summarise_some(db: &Db, deadline: Instant) -> crate::Result<bool> {
    // Rows that are added in order fill their pages, and so take half the room.
    let waiting = Vec::from_iter(without_summary(db)?.into_iter().skip(1).rev());
    for row in cores::map_until(db, &waiting, deadline, |db, &block| Ok(summary_of(db, block)?))? {
        db.run("INSERT INTO run_block VALUES (?, ?, ?, ?, ?, ?, ?, ?)", params_from_iter(row))?;
    }
    Ok(!waiting.is_empty())
}

/// A block's row of `run_block`.
fn summary_of(db: &Db, block: i64) -> Result<Vec<Value>> {
    const FINISHED: &str = "run.id BETWEEN ?1 AND ?2 AND NOT run.is_open";
    let ids = [block * BLOCK_RUNS, (block + 1) * BLOCK_RUNS - 1];
    let mut keys = Keys::default();
    let mut add_numbers = |row: &rusqlite::Row, tags: &[Tag]| {
        tags.iter().enumerate().try_for_each(|(column, &tag)| {
            if let Some(value) = row.get(column)? {
                keys.add(Key::new(tag, value));
            }
            Ok(())
        })
    };

    // A block without runs starts after every window and ends before it.
    let (mut first_start_ms, mut last_start_ms, mut last_end_ms) = (i64::MAX, -1, -1);
    let mut findings = 0;
    let mut names = HashSet::<Option<String>>::default();
    let sql = format!(
        "SELECT uid, user, account, partition, cluster, state, start_ms, end_ms, findings, name
         FROM run WHERE {FINISHED}"
    );
    db.all(&sql, ids, |row| {
        use Tag::*;
        first_start_ms = first_start_ms.min(row.get(6)?);
        last_start_ms = last_start_ms.max(row.get::<_, i64>(6)?);
        last_end_ms = last_end_ms.max(row.get::<_, i64>(7)?);
        findings |= row.get::<_, u32>(8)?;
        names.insert(row.get(9)?);
        add_numbers(row, &[Uid, User, Account, Partition, Cluster, State])
    })?;
    let sql = "SELECT node FROM ledger WHERE run BETWEEN ?1 AND ?2";
    db.all(sql, ids, |row| add_numbers(row, &[Tag::Node]))?;
    let sql = "SELECT node, device FROM stay CROSS JOIN gpu_segment ON gpu_segment.stay = stay.id
               WHERE run BETWEEN ?1 AND ?2";
    db.all(sql, ids, |row| add_numbers(row, &[Tag::Node, Tag::Device]))?;
    let sql = "SELECT DISTINCT program FROM stay WHERE run BETWEEN ?1 AND ?2";
    let programs = HashSet::from_iter(db.all(sql, ids, |row| row.get(0))?);
    for (tag, names) in [(Tag::JobName, names), (Tag::Program, programs)] {
        let letters = names.iter().flatten().flat_map(|name| Key::of_letters(tag, name));
        letters.for_each(|key| keys.add(key));
    }

    let numbers = [block, first_start_ms, last_start_ms, last_end_ms, findings.into()];
    Ok(numbers.map(Value::from).into_iter().chain(keys.filters().map(Value::from)).collect())
}
