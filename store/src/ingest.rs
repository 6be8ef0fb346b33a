//! Records go in: in any order, any number of times, with the same result.

use std::collections::BTreeMap;

use gpuacct_record::{NodeReport, Record};
use rusqlite::{ErrorCode, TransactionBehavior, params};

use crate::names::{Db, LabelId};
use crate::settle::{News, place_array_task, settle};
use crate::{Result, Store, stays};

/// For each record: that it is stored, or why it never can be.
pub type Verdicts = Vec<std::result::Result<(), String>>;

impl Store {
    /// Commits the records together, and gives a verdict on each.
    /// On an error the caller keeps its records, and sends them again.
    pub fn ingest<'a>(
        &mut self,
        records: impl IntoIterator<Item = &'a Record>,
    ) -> Result<Verdicts> {
        let records: Vec<&Record> = records.into_iter().collect();
        match (self.ingest_together(&records), &records[..]) {
            (Err(error), [_]) if is_records_fault(&error) => Ok(vec![Err(error.to_string())]),
            // One record must not block the others.
            (Err(error), [_, _, ..]) if is_records_fault(&error) => {
                let (first, second) = records.split_at(records.len() / 2);
                Ok([self.ingest(first.to_vec())?, self.ingest(second.to_vec())?].concat())
            }
            (outcome, _) => Ok(outcome?),
        }
    }

    fn ingest_together(&mut self, records: &[&Record]) -> rusqlite::Result<Verdicts> {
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
                    let cluster = db.label(&facts.cluster)?;
                    let facts = place_array_task(&db, cluster, facts.clone())?;
                    news.entry((cluster, facts.job_id)).or_default().facts.push(facts);
                }
                Record::Node(report) => save_inventory(&db, report)?,
            }
            verdicts.push(verdict.map_err(|why| why.to_string()));
        }
        for ((cluster, job_id), news) in news {
            settle(&db, cluster, job_id, news)?;
        }
        transaction.commit()?;
        Ok(verdicts)
    }
}

/// As against a full disk or a lock, which pass.
fn is_records_fault(error: &rusqlite::Error) -> bool {
    matches!(error, rusqlite::Error::ToSqlConversionFailure(_))
        || matches!(
            error.sqlite_error_code(),
            Some(ErrorCode::ConstraintViolation | ErrorCode::TooBig)
        )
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
