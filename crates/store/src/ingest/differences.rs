//! Says what an import or `reconcile` has changed about a run.

use gpuacct_analysis::run::RunSummary;
use gpuacct_protocol::change::Difference;
use gpuacct_units::millis::GpuMs;
use rusqlite::Result;

use crate::db::Db;
use crate::tables::runs::RunRow;

/// What is compared of a run.
pub struct Description {
    run: RunSummary,
    allocated: Option<GpuMs>,
}

impl Description {
    /// Describes one run, or several that are about to become one.
    pub fn of(db: &Db, runs: &[&RunRow]) -> Result<Option<Self>> {
        let Some(&first) = runs.first() else { return Ok(None) };
        let mut allocated = None;
        for run in runs {
            let sql = "SELECT sum(allocated_ms) FROM ledger WHERE run = ?";
            if let Some(gpu_ms) = db.one(sql, [run.id], |row| row.get(0))? {
                allocated = Some(allocated.unwrap_or_default() + GpuMs(gpu_ms));
            }
        }
        Ok(Some(Self { run: first.clone().into_summary(None, None), allocated }))
    }

    fn values(&self) -> [(&'static str, Option<String>); 12] {
        let Self { run, allocated } = self;
        let seconds = |ms: i64| (ms as f64 / 1e3).to_string();
        let mut types = Vec::from_iter(run.job.gpus.iter().filter_map(|it| it.gpu_type.as_deref()));
        types.sort_unstable();
        [
            ("cluster", Some(run.job.cluster.clone())),
            ("state", run.state().map(str::to_owned)),
            ("start", Some(seconds(run.span.start_ms))),
            ("end", run.end_ms().map(seconds)),
            ("gpu_seconds", allocated.map(|time: GpuMs| seconds(time.0 as i64))),
            ("gpu_type", (!types.is_empty()).then(|| types.join(","))),
            ("user", run.job.user.clone()),
            ("account", run.job.account.clone()),
            ("partition", run.job.partition.clone()),
            ("qos", run.job.qos.clone()),
            ("wckey", run.job.wckey.clone()),
            ("billing", run.job.billing.map(|units| units.to_string())),
        ]
    }

    pub fn difference(
        &self,
        field: &str,
        stored: Option<String>,
        sacct: Option<String>,
    ) -> Difference {
        let cluster = self.run.job.cluster.clone();
        Difference {
            cluster,
            job_id: self.run.id().to_string(),
            field: field.into(),
            stored,
            sacct,
        }
    }

    /// How this differs from what was stored `before`.
    pub fn differences(&self, before: &Self) -> Vec<Difference> {
        (before.values().into_iter().zip(self.values()))
            .filter(|(stored, sacct)| stored != sacct)
            // No run that the first release stored has its billing TRES.
            .filter(|(stored, _)| *stored != ("billing", None))
            // The nodes can know a type that Slurm's facts lacked.
            .filter(|(stored, _)| *stored != ("gpu_type", None))
            .map(|((field, stored), (_, sacct))| self.difference(field, stored, sacct))
            .collect()
    }
}
