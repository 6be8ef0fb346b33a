//! The rows that say when nodes were drained, down or powered down, by slurmdbd's events.

use foldhash::HashMap;
use gpuacct_protocol::change::Outages;
use gpuacct_slurm::node_state::NodeState;
use gpuacct_units::name::Name;
use gpuacct_units::period::Window;
use rusqlite::{Result, named_params};

use super::columns::Code;
use crate::db::Db;

/// A cluster, and one of its nodes. Without a node, it stands for all of them.
type Place = (String, Option<String>);
pub type Spans = HashMap<Place, Vec<(NodeState, Window)>>;

/// Adds the outages of a window. Rows may overlap, so those that it covers only go to save space.
pub fn save(db: &Db, Outages { clusters, window, outages }: &Outages) -> Result<()> {
    let insert = |cluster: &str, node: Option<String>, span: Window, state: Option<NodeState>| {
        let sql = "INSERT INTO outage (cluster, node, start_ms, end_ms, state) VALUES (:cluster, :node, :from, :to, :state)";
        let (cluster, node) = (db.label(&Name::new(cluster))?, db.maybe_label(&node)?);
        db.run(sql, named_params! { ":cluster": cluster, ":node": node, ":from": span.start_ms, ":to": span.end_ms, ":state": state.map(Code) })
    };
    for cluster in clusters {
        let sql =
            "DELETE FROM outage WHERE cluster = :cluster AND start_ms >= :from AND end_ms <= :to";
        let label = db.label(&Name::new(cluster))?;
        db.run(
            sql,
            named_params! { ":cluster": label, ":from": window.start_ms, ":to": window.end_ms },
        )?;
        insert(cluster, None, *window, None)?;
    }
    for outage in outages {
        let end_ms = outage.end_s.map_or(window.end_ms, |end_s| end_s.saturating_mul(1000));
        let span = Window { start_ms: outage.start_s.saturating_mul(1000), end_ms };
        insert(
            &outage.cluster,
            Some(outage.node.clone()),
            span.clamp(*window),
            Some(outage.state),
        )?;
    }
    Ok(())
}

/// The spans that touch `window`, for each place. Where a cluster's outages are known, its nodes were
/// up unless they have a span that says otherwise.
pub fn during(db: &Db, window: Window) -> Result<Spans> {
    let mut found = HashMap::<_, Vec<_>>::default();
    let sql = "SELECT cluster, node, start_ms, end_ms, state FROM outage WHERE end_ms > ? AND start_ms < ?";
    db.all(sql, [window.start_ms, window.end_ms], |row| {
        let (cluster, node, start_ms, end_ms, state) = row.try_into()?;
        let node = db.maybe_text(node)?;
        let state = match state {
            Some(Code(state)) => state,
            None if node.is_none() => NodeState::Up,
            None => NodeState::Drained,
        };
        found
            .entry((db.text(cluster)?, node))
            .or_default()
            .push((state, Window { start_ms, end_ms }));
        Ok(())
    })?;
    Ok(found)
}
