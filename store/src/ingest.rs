//! Records go in: in any order, any number of times, with the same result.

use std::collections::BTreeMap;

use gpuacct_record::{Implausible, NodeReport, Record};
use rusqlite::{TransactionBehavior, params};

use crate::names::{Db, LabelId};
use crate::settle::{News, settle};
use crate::{Result, Store, stays};

impl Store {
    /// Commits the records in one transaction, and gives a verdict on each.
    /// On an error nothing was stored, and the caller keeps its records.
    pub fn ingest<'a>(
        &mut self,
        records: impl IntoIterator<Item = &'a Record>,
    ) -> Result<Vec<std::result::Result<(), Implausible>>> {
        let transaction =
            self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let db = Db::new(&transaction);
        let mut news: BTreeMap<(LabelId, u32), News> = BTreeMap::new();
        let mut verdicts = Vec::new();
        for record in records {
            let verdict = record.check();
            match record {
                _ if verdict.is_err() => {}
                Record::Segment(segment) => {
                    if let Some(stay) = stays::save(&db, segment)? {
                        let job = (db.label(&segment.stay.cluster)?, segment.stay.job_id);
                        news.entry(job).or_default().stays.insert(stay);
                    }
                }
                Record::Job(facts) => {
                    let job = (db.label(&facts.cluster)?, facts.job_id);
                    news.entry(job).or_default().facts.push(facts.clone());
                }
                Record::Node(report) => save_inventory(&db, report)?,
            }
            verdicts.push(verdict);
        }
        for ((cluster, job_id), news) in news {
            settle(&db, cluster, job_id, news)?;
        }
        transaction.commit()?;
        Ok(verdicts)
    }
}

fn save_inventory(db: &Db, report: &NodeReport) -> rusqlite::Result<()> {
    for item in &report.gpus {
        db.run(
            "INSERT INTO inventory
                 (cluster, node, uuid, first_seen_ms, last_seen_ms, number, gpu_type, device)
             VALUES (?1, ?2, ?3, ?4, ?4, ?5, ?6, ?7)
             ON CONFLICT DO UPDATE SET
                 first_seen_ms = min(first_seen_ms, ?4),
                 last_seen_ms = max(last_seen_ms, ?4),
                 number = iif(?4 > last_seen_ms, ?5, number),
                 gpu_type = iif(?4 > last_seen_ms, ?6, gpu_type),
                 device = iif(?4 > last_seen_ms, ?7, device)",
            params![
                db.label(&report.cluster)?,
                db.label(&report.node)?,
                item.device.uuid,
                report.observed_ms,
                item.number,
                db.maybe_label(&item.gpu_type)?,
                db.device_id(&item.device)?,
            ],
        )?;
    }
    Ok(())
}
