//! The runs that a job's page lists. An array can have far more than a table has room for.

use std::cmp::Reverse;

use gpuacct_analysis::run::RunSummary;
use gpuacct_slurm::job_id::JobId;
use gpuacct_view::common_fields;

use crate::context::Context;
use crate::html::table::HtmlTable;

pub const MAX_TABLE_ROWS: usize = 1024;

const RUN_TABLE: [&str; 10] = [
    "job_id",
    "idle_gpu_hours",
    "gpu_util_percent",
    "state",
    "attempt",
    "name",
    "elapsed_seconds",
    "peak_memory_bytes",
    "energy_joules",
    "coverage_percent",
];

/// As many runs as a table has room for. Those with the most idle GPU time come first.
pub struct MostIdle<T> {
    pub(super) runs: Vec<T>,
    /// The number of runs that they were chosen from.
    pub(super) count: usize,
    summary_of: fn(&T) -> &RunSummary,
}

impl<T: 'static> MostIdle<T> {
    /// Goes through `all` in bounded memory, and stops at the first error.
    pub fn of<E>(
        all: impl Iterator<Item = Result<T, E>>,
        summary_of: fn(&T) -> &RunSummary,
    ) -> Result<Self, E> {
        let mut kept = Self { runs: Vec::new(), count: 0, summary_of };
        for run in all {
            kept.runs.push(run?);
            kept.count += 1;
            if kept.runs.len() == 2 * MAX_TABLE_ROWS {
                kept.trim();
            }
        }
        kept.trim();
        Ok(kept)
    }

    /// The run with the most idle GPU time. None if no run was measured to have any.
    pub fn worst(&self) -> Option<&T> {
        let is_idle = |run: &&T| (self.summary_of)(run).usage.is_some_and(|it| it.idle_ms > 0);
        self.runs.first().filter(is_idle)
    }

    pub fn are_all_over(&self) -> bool {
        self.runs.iter().all(|run| (self.summary_of)(run).end_ms().is_some())
    }

    /// Whether they are runs of an array's tasks. Its id names a single run until a second task starts.
    pub fn is_of_array(&self) -> bool {
        self.runs.iter().any(|run| matches!((self.summary_of)(run).id(), JobId::ArrayTask(_)))
    }

    fn trim(&mut self) {
        self.runs.sort_by_key(|run| Reverse((self.summary_of)(run).usage.map(|it| it.idle_ms)));
        self.runs.truncate(MAX_TABLE_ROWS);
    }

    pub(super) fn table(&self, context: &Context) -> HtmlTable {
        let summary_of = self.summary_of;
        let fields: Vec<_> = common_fields::run(context.pricing)
            .into_iter()
            .map(|field| field.within(move |run| Some(summary_of(run))))
            .collect();
        let link = |run: &RunSummary| context.links.attempt(run.id(), run.span.start_ms);
        HtmlTable::new(&fields, &RUN_TABLE, &self.runs, MAX_TABLE_ROWS, context)
            .with_links("job_id", self.runs.iter().map(|run| link(summary_of(run))))
            .out_of(self.count)
    }
}
