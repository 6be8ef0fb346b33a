//! Records go in: in any order, any number of times, with the same result.

use std::collections::BTreeMap;

use gpuacct_record::Record;
use rusqlite::{ErrorCode, TransactionBehavior};

use crate::names::{Db, LabelId};
use crate::settle::{News, place_array_task, settle};
use crate::{Result, Store, inventory, rollup, runs, stays};

/// For each record: that it is stored, or why it never can be.
pub type IngestResults = Vec<std::result::Result<(), String>>;

impl Store {
    /// Commits the records together, and gives a verdict on each.
    /// On an error the caller keeps its records, and sends them again.
    pub fn ingest<'a>(
        &mut self,
        records: impl IntoIterator<Item = &'a Record>,
    ) -> Result<IngestResults> {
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

    fn ingest_together(&mut self, records: &[&Record]) -> rusqlite::Result<IngestResults> {
        let transaction =
            self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let db = Db::new(&transaction, std::mem::take(&mut self.names));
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
                Record::Node(report) => inventory::save(&db, report)?,
                Record::Pulse(pulse) => inventory::save_pulse(&db, pulse)?,
            }
            verdicts.push(verdict.map_err(|why| why.to_string()));
        }
        for ((cluster, job_id), news) in news {
            settle(&db, cluster, job_id, &runs::of_job(&db, cluster, job_id)?, news)?;
        }
        rollup::drop_stale(&db)?;
        let names = db.into_names();
        transaction.commit()?;
        self.names = names;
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
