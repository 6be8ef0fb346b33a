//! The state of the nodes, the runs that a policy for idle jobs would have met, and what undoing
//! an import would do.

use std::collections::{BTreeMap, BTreeSet};

use gpuacct_analysis::reclaim::{last_work_ms, quiet_stretches};
use gpuacct_protocol::change::Undone;
use gpuacct_protocol::query::{NodeStatus, Page, QuietRun, QuietRuns};

use super::pages::fill_page;
use crate::db::Db;
use crate::derived::context::Context;
use crate::derived::scan::Scope;
use crate::error::Result;
use crate::store::Store;
use crate::tables::prunable::FinalMonths;
use crate::tables::{detail, imports, inventory, runs, segments, stays};

/// How many runs one page loads in full.
const PAGE_RUNS: usize = 2_000;

pub fn quiet_runs(
    context: &Context,
    &QuietRuns { ref filter, min_ms, after }: &QuietRuns,
) -> Result<Page<QuietRun>> {
    let db = context.db;
    let mut runs = Vec::new();
    let mut loaded = 0;
    let window = filter.window;
    let next =
        fill_page(context, filter, Scope { after: Some(after), ..Scope::default() }, |run| {
            if loaded == PAGE_RUNS {
                return Ok(false);
            }
            if run.at.start_ms >= window.start_ms && run.end_ms.abs_diff(run.at.start_ms) >= min_ms
            {
                loaded += 1;
                let full =
                    detail::load(db, runs::by_id(db, run.at.run)?, segments::with_timelines)?;
                let mut stretches = quiet_stretches(&full);
                stretches.iter_mut().for_each(|all| all.retain(|it| it.length_ms() >= min_ms));
                if stretches.as_ref().is_none_or(|all| !all.is_empty()) {
                    runs.push(QuietRun {
                        last_work_ms: last_work_ms(&full),
                        run: full.summary,
                        stretches,
                    });
                }
            }
            Ok(true)
        })?;
    Ok(Page { runs, next })
}

pub fn nodes(db: &Db) -> Result<Vec<NodeStatus>> {
    let sql = "SELECT cluster, node, last_seen_ms, count(number) FROM inventory AS own
        WHERE last_seen_ms = (SELECT max(last_seen_ms) FROM inventory WHERE (cluster, node) = (own.cluster, own.node))
        GROUP BY cluster, node
        UNION ALL
        SELECT cluster, node, max(end_ms), NULL FROM (SELECT * FROM stay ORDER BY id DESC LIMIT 200000)
        GROUP BY cluster, node";
    let mut nodes = BTreeMap::<_, NodeStatus>::new();
    for (cluster, node, at_ms, gpus) in
        db.all(sql, [], |row| <(_, _, i64, Option<u32>)>::try_from(row))?
    {
        let known = nodes.entry((db.text(cluster)?, db.text(node)?)).or_default();
        known.gpus = known.gpus.or(gpus);
        known.last_contact_ms = known.last_contact_ms.max(Some(at_ms));
    }
    for heartbeat in inventory::heartbeats(db)? {
        let known = nodes.entry((heartbeat.cluster.clone(), heartbeat.node.clone())).or_default();
        known.last_contact_ms = known.last_contact_ms.max(Some(heartbeat.at_ms));
        known.heartbeat = Some(heartbeat);
    }
    Ok(nodes
        .into_iter()
        .map(|((cluster, node), known)| NodeStatus { cluster, node, ..known })
        .collect())
}

impl Store {
    /// Those of `nodes` that have sent neither a list of their cards nor any job.
    pub fn never_heard_from(&self, nodes: &BTreeSet<String>) -> Result<Vec<String>> {
        let db = Db::for_reading(&self.connection)?;
        let mut missing = nodes.clone();
        // The second table is long, and is needed only for a node whose driver has never worked.
        for table in ["inventory", "stay"] {
            let labels = missing.iter().map(|node| db.find_label(node));
            if labels.collect::<Result<Vec<_>, _>>()?.iter().all(Option::is_none) {
                break;
            }
            for node in
                db.all(&format!("SELECT DISTINCT node FROM {table}"), [], |row| row.get(0))?
            {
                missing.remove(&db.text(node)?);
            }
        }
        Ok(Vec::from_iter(missing))
    }
}

/// Counts what undoing an import would do. It only reads, so a large import holds up no records.
pub fn undo_count(db: &Db, import: i64) -> Result<Undone> {
    imports::require_undoable(db, import)?;
    let mut count = Undone::default();
    let final_months = FinalMonths::read(db)?;
    for run in imports::runs(db, import)? {
        let mut entries =
            imports::of_run(db, Some(run))?.into_iter().skip_while(|it| it.import != import);
        let Some(entry) = entries.next().filter(|entry| entry.replaced.is_some()) else { continue };
        if entries.next().is_some() {
            count.kept += 1;
            continue;
        }
        let span = runs::by_id(db, run)?.span;
        count.uncorrected += u64::from(final_months.uncorrected(span.start_ms, span).is_some());
        if entry.has_added() && stays::some_of_run(db, Some(run), 1)?.is_empty() {
            count.removed += 1;
        } else {
            count.restored += 1;
        }
    }
    Ok(count)
}
