//! Finds the imported usage that no statement will ever have.

use gpuacct_analysis::gather::slurm_span;
use gpuacct_record::JobFacts;
use gpuacct_units::period::{Month, Window};

use crate::db::Db;
use crate::error::Result;
use crate::tables::statements;

/// The closed months that get no more corrections, because jobs were pruned from them.
pub struct FinalMonths(Vec<(Month, Window)>);

impl FinalMonths {
    pub fn read(db: &Db) -> Result<Self> {
        let months = statements::closed_months(db)?.0.into_iter().filter(|(_, it)| it.is_final);
        Ok(Self(months.map(|(month, terms)| (month, terms.window)).collect()))
    }

    /// The remark for a job whose facts change from `stored` to `facts`, if such a month has it.
    pub fn remark(&self, job: &str, stored: Option<&JobFacts>, facts: &JobFacts) -> Option<String> {
        let mut span = slurm_span(facts);
        match stored {
            // A running job only adds the time since it was last seen.
            Some(stored) if stored.end_s.is_none() => span.start_ms = stored.last_s() * 1000,
            Some(stored) => span = span.hull(slurm_span(stored)),
            None => {}
        }
        let (month, _) = self.0.iter().find(|(_, window)| window.overlap_ms(span) > 0)?;
        Some(format!(
            "job {job} is new or has changed in {month}, and that is never billed, because the month is closed \
             and its jobs were pruned; if its statement is wrong about the job, settle that outside gpuacct"
        ))
    }
}
