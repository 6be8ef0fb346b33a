//! Records go in: in any order, any number of times, with the same result.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use gpuacct_record::Record;
use rusqlite::ErrorCode;

use super::alias;
use super::news::News;
use crate::db::Db;
use crate::error::Result;
use crate::store::Store;
use crate::tables::run_search::JobKey;
use crate::tables::{card_faults, inventory, outside_jobs, segments, stays};

/// For each record: that it is stored, or why it never can be.
pub type IngestResults = Vec<std::result::Result<(), String>>;

/// Writes some records within a transaction.
type WriteRecords = fn(&Db, &[&Record]) -> rusqlite::Result<IngestResults>;

impl Store {
    /// Commits the records together, and says what became of each.
    /// On an error the caller keeps its records, and sends them again.
    pub fn ingest<'a>(
        &mut self,
        records: impl IntoIterator<Item = &'a Record>,
    ) -> Result<IngestResults> {
        self.commit_or_split(&records.into_iter().collect::<Vec<_>>(), write_records)
    }

    /// Commits the records together if it can. If one of them makes that fail or panic, it halves
    /// the batch until it has found the record, and rejects only that one.
    fn commit_or_split(
        &mut self,
        records: &[&Record],
        write: WriteRecords,
    ) -> Result<IngestResults> {
        // A panic rolls the transaction back and empties the cache of names, so the store stays sound.
        let attempt = catch_unwind(AssertUnwindSafe(|| {
            let db = self.begin()?;
            let results = write(&db, records)?;
            db.commit().map(|()| results)
        }));
        let why = match attempt {
            Ok(Ok(results)) => return Ok(results),
            Ok(Err(error)) if is_caused_by_record(&error) => error.to_string(),
            Ok(Err(error)) => return Err(error.into()),
            Err(_) => "storing it caused an internal error; please report this as a bug".into(),
        };
        if records.len() <= 1 {
            return Ok(vec![Err(why); records.len()]);
        }
        let (first, second) = records.split_at(records.len() / 2);
        Ok([self.commit_or_split(first, write)?, self.commit_or_split(second, write)?].concat())
    }
}

fn write_records(db: &Db, records: &[&Record]) -> rusqlite::Result<IngestResults> {
    let mut news: BTreeMap<JobKey, News> = BTreeMap::new();
    let mut results = Vec::new();
    for record in records {
        if let Err(why) = record.check() {
            results.push(Err(why.to_string()));
            continue;
        }
        match record {
            Record::Segment(segment) => {
                let known = stays::find(db, &segment.stay)?;
                let gpus_before =
                    known.map_or(Ok(vec![]), |row| segments::reported_gpus(db, &row))?;
                if let Some(stay) = segments::save(db, segment)? {
                    let job = JobKey {
                        cluster: db.label(&segment.stay.cluster)?,
                        job_id: segment.stay.job_id,
                    };
                    news.entry(job).or_default().stays.entry(stay).or_insert(gpus_before);
                }
            }
            Record::Job(facts) => {
                let facts = alias::with_raw_id(db, facts.clone())?;
                news.entry(JobKey::of(db, &facts)?).or_default().facts.push(facts);
            }
            Record::Node(report) => inventory::save(db, report)?,
            Record::Heartbeat(heartbeat) => inventory::save_heartbeat(db, heartbeat)?,
            Record::Fault(fault) => card_faults::save(db, fault)?,
            Record::OutsideProcess(process) => outside_jobs::save_process(db, process)?,
            Record::OutsideEnergy(energy) => outside_jobs::save_energy(db, energy)?,
        }
        results.push(Ok(()));
    }
    for (job, news) in news {
        news.apply(db, job)?;
    }
    Ok(results)
}

/// Whether the same record would cause the error again. A full disk or a lock can pass.
fn is_caused_by_record(error: &rusqlite::Error) -> bool {
    matches!(error, rusqlite::Error::ToSqlConversionFailure(_))
        || matches!(
            error.sqlite_error_code(),
            Some(ErrorCode::ConstraintViolation | ErrorCode::TooBig)
        )
}

#[cfg(test)]
mod tests {
    use gpuacct_record::JobFacts;

    use super::*;

    fn job(job_id: u32) -> Record {
        let user = Some(format!("user{job_id}"));
        Record::Job(JobFacts {
            cluster: "lab".into(),
            job_id,
            user,
            start_s: 100,
            ..JobFacts::default()
        })
    }

    #[test]
    fn a_record_that_causes_a_panic_is_rejected_and_leaves_nothing_behind() {
        let panics_after_job_3: WriteRecords = |db, records| {
            let results = write_records(db, records);
            assert!(!records.contains(&&job(3)), "a bug");
            results
        };
        let mut store = Store::in_memory().unwrap();
        let records = [1, 2, 3, 4, 5].map(job);
        let results = store.commit_or_split(&records.each_ref(), panics_after_job_3).unwrap();
        assert_eq!(
            Vec::from_iter(results.iter().map(|result| result.is_ok())),
            [true, true, false, true, true]
        );
        assert!(results[2].as_ref().unwrap_err().contains("internal error"));

        store.ingest(&[job(6)]).unwrap();
        let sql = "SELECT group_concat(user ORDER BY user) FROM jobs";
        let users: String = store.connection.query_row(sql, [], |row| row.get(0)).unwrap();
        assert_eq!(users, "user1,user2,user4,user5,user6");
    }
}
