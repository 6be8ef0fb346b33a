//! The rows that say when nodes were drained or down.

use foldhash::HashMap;
use gpuacct_protocol::change::Outages;
use gpuacct_units::name::Name;
use gpuacct_units::period::Window;
use rusqlite::{Result, named_params};

use super::labels::LabelId;
use crate::db::Db;

/// A cluster, and one of its nodes. The spans without a node are those for which outages are known.
pub type Place = (LabelId, Option<LabelId>);

/// Adds the outages of a window. Rows may overlap, so those that it covers only go to save space.
pub fn save(db: &Db, Outages { clusters, window, outages }: &Outages) -> Result<()> {
    let insert = |cluster: &str, node: Option<String>, span: Window| {
        let sql = "INSERT INTO outage (cluster, node, start_ms, end_ms) VALUES (:cluster, :node, :from, :to)";
        let (cluster, node) = (db.label(&Name::new(cluster))?, db.maybe_label(&node)?);
        db.run(sql, named_params! { ":cluster": cluster, ":node": node, ":from": span.start_ms, ":to": span.end_ms })
    };
    for cluster in clusters {
        let sql =
            "DELETE FROM outage WHERE cluster = :cluster AND start_ms >= :from AND end_ms <= :to";
        let label = db.label(&Name::new(cluster))?;
        db.run(
            sql,
            named_params! { ":cluster": label, ":from": window.start_ms, ":to": window.end_ms },
        )?;
        insert(cluster, None, *window)?;
    }
    for outage in outages {
        let end_ms = outage.end_s.map_or(window.end_ms, |end_s| end_s.saturating_mul(1000));
        let span = Window { start_ms: outage.start_s.saturating_mul(1000), end_ms };
        insert(&outage.cluster, Some(outage.node.clone()), span.clamp(*window))?;
    }
    Ok(())
}

/// The spans that touch `window`, for each place.
pub fn during(db: &Db, window: Window) -> Result<HashMap<Place, Vec<Window>>> {
    let mut found = HashMap::<_, Vec<_>>::default();
    let sql =
        "SELECT cluster, node, start_ms, end_ms FROM outage WHERE end_ms > ? AND start_ms < ?";
    for (cluster, node, start_ms, end_ms) in
        db.all(sql, [window.start_ms, window.end_ms], |row| row.try_into())?
    {
        found.entry((cluster, node)).or_default().push(Window { start_ms, end_ms });
    }
    Ok(found)
}
