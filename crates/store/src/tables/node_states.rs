//! The rows that say what surveys of Slurm found of each node.

use std::collections::BTreeMap;

use gpuacct_analysis::fleet::StateSpan;
use gpuacct_slurm::node_state::Survey;
use gpuacct_units::period::Window;
use rusqlite::{Result, Row, named_params, params};

use super::columns::Code;
use super::labels::LabelId;
use crate::db::Db;

/// The columns that [`read`] takes.
const COLUMNS: &str = "node, state, start_ms, end_ms, gpus";

/// A node's name, and one of its spans.
pub fn read(db: &Db, row: &Row) -> Result<(String, StateSpan)> {
    let span = Window { start_ms: row.get(2)?, end_ms: row.get(3)? };
    let Code(state) = row.get(1)?;
    Ok((db.text(row.get(0)?)?, StateSpan { state, span, gpus: row.get(4)? }))
}

pub fn save(db: &Db, survey: &Survey) -> Result<()> {
    for (node, span) in changes(db, survey)? {
        add(db, &survey.cluster, &node, &span)?;
    }
    Ok(())
}

/// The spans that a survey extends or begins. There are none if a later survey has been stored.
pub fn changes(db: &Db, survey: &Survey) -> Result<Vec<(String, StateSpan)>> {
    let last = db.find_label(&survey.cluster)?.map(|it| latest(db, it)).transpose()?;
    let last = last.unwrap_or_default();
    if last.values().any(|it| it.span.end_ms >= survey.at_ms) {
        return Ok(vec![]);
    }
    let mut changes = Vec::new();
    for node in &survey.nodes {
        let spans = StateSpan::after_survey(last.get(&node.name).copied(), node, survey.at_ms);
        changes.extend(spans.into_iter().map(|span| (node.name.clone(), span)));
    }
    Ok(changes)
}

/// Adds a span, unless a longer one with the same start is there.
pub fn add(db: &Db, cluster: &str, node: &str, it: &StateSpan) -> Result<()> {
    db.run(
        "INSERT INTO node_state (cluster, node, start_ms, end_ms, state, gpus)
         VALUES (:cluster, :node, :from, :to, :state, :gpus)
         ON CONFLICT DO UPDATE SET end_ms = :to, state = :state, gpus = :gpus WHERE :to > end_ms",
        named_params! {
            ":cluster": db.label(cluster)?,
            ":node": db.label(node)?,
            ":from": it.span.start_ms,
            ":to": it.span.end_ms,
            ":state": Code(it.state),
            ":gpus": it.gpus,
        },
    )
    .map(drop)
}

/// The clusters that have been surveyed.
pub fn clusters(db: &Db) -> Result<Vec<LabelId>> {
    let mut found = Vec::new();
    let sql = "SELECT min(cluster) FROM node_state WHERE cluster > ?";
    while let Some(next) = db.one(sql, [found.last().copied().unwrap_or(0)], |row| row.get(0))? {
        found.push(next);
    }
    Ok(found)
}

/// What a cluster's latest survey found of each node.
pub fn latest(db: &Db, cluster: LabelId) -> Result<BTreeMap<String, StateSpan>> {
    let sql = format!(
        "SELECT {COLUMNS} FROM node_state INDEXED BY node_state_by_end
         WHERE cluster = ?1 AND end_ms = (SELECT max(end_ms) FROM node_state WHERE cluster = ?1)
         ORDER BY start_ms"
    );
    let mut latest = BTreeMap::new();
    latest.extend(db.all(&sql, [cluster], |row| read(db, row))?);
    Ok(latest)
}

/// When any cluster was last surveyed.
pub fn last_survey_ms(db: &Db) -> Result<Option<i64>> {
    let mut last_ms = None;
    for cluster in clusters(db)? {
        let sql = "SELECT max(end_ms) FROM node_state WHERE cluster = ?";
        last_ms = last_ms.max(db.one(sql, [cluster], |row| row.get(0))?);
    }
    Ok(last_ms)
}

/// When a survey last found a node.
pub fn last_found_ms(db: &Db, cluster: &str, node: &str) -> Result<Option<i64>> {
    let sql = "SELECT end_ms FROM node_state WHERE cluster = ? AND node = ? ORDER BY start_ms DESC";
    db.first(sql, [db.find_label(cluster)?, db.find_label(node)?], |row| row.get(0))
}

/// A cluster's spans that touch `window`.
pub fn during(db: &Db, cluster: LabelId, window: Window) -> Result<Vec<(String, StateSpan)>> {
    let sql = format!(
        "SELECT {COLUMNS} FROM node_state INDEXED BY node_state_by_end
         WHERE cluster = ? AND end_ms > ? AND start_ms < ?"
    );
    db.all(&sql, params![cluster, window.start_ms, window.end_ms], |row| read(db, row))
}

pub fn prune(db: &Db, before_ms: i64) -> Result<()> {
    for cluster in clusters(db)? {
        db.run("DELETE FROM node_state WHERE cluster = ? AND end_ms < ?", [cluster, before_ms])?;
    }
    Ok(())
}
