//! The rows of what `gpuacct reclaim` has done.

use gpuacct_analysis::reclaim::Event;
use gpuacct_analysis::run::RunSummary;
use gpuacct_record::CLOCK_SLACK_S;
use gpuacct_units::period::Window;
use rusqlite::{Params, Result, named_params};

use super::columns::{from_json, to_json};
use crate::db::Db;

pub fn add(db: &Db, event: &Event) -> Result<()> {
    let sql = "INSERT INTO reclaim (at_ms, job_id, event) VALUES (:at_ms, :job_id, :event)";
    let values = named_params! { ":at_ms": event.at_ms, ":job_id": event.job_id_raw, ":event": to_json(event)? };
    db.run(sql, values).map(drop)
}

/// By time, since a merge adds old events late. Those of one job stay in the order in which they were
/// stored, which no host's clock can upset.
fn select(db: &Db, condition: &str, values: impl Params) -> Result<Vec<Event>> {
    let sql = format!(
        "SELECT event FROM reclaim WHERE {condition}
         ORDER BY max(at_ms) OVER (PARTITION BY job_id ORDER BY rowid), rowid"
    );
    db.all(&sql, values, |row| from_json(&row.get::<_, String>(0)?))
}

pub fn during(db: &Db, window: Window) -> Result<Vec<Event>> {
    select(db, "at_ms >= ? AND at_ms < ?", [window.start_ms, window.end_ms])
}

pub fn of_run(db: &Db, run: &RunSummary) -> Result<Vec<Event>> {
    let mut events = select(db, "job_id = ?", [run.job.job_id])?;
    events.retain(|event| {
        // A start that a node has estimated is only near Slurm's. Then the node's own times decide.
        let is_near = (event.start_s - run.job.start_s).abs() <= CLOCK_SLACK_S
            && (run.span.start_ms..=run.span.end_ms + 1000).contains(&event.evidence.measured_ms);
        event.cluster == run.job.cluster && (event.start_s == run.job.start_s || is_near)
    });
    Ok(events)
}
