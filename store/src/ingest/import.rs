//! Takes sacct's rows in. They add Slurm's facts to runs, and never touch a measurement.

use gpuacct_analysis::gather::slurm_span;
use gpuacct_analysis::run::RunSummary;
use gpuacct_protocol::change::{ChangeOutcome, Difference};
use gpuacct_record::JobFacts;
use gpuacct_units::millis::GpuMs;
use rusqlite::Result;

use super::settle::{News, place_array_task, settle};
use crate::db::Db;
use crate::tables::labels::LabelId;
use crate::tables::runs::{self, RunRow};

const QUARTER_HOUR_S: i64 = 900;
/// The widest that two time zones can be apart.
const MAX_ZONE_GAP_S: i64 = 26 * 3600;

pub fn import(db: &Db, rows: &[JobFacts], wants_differences: bool) -> Result<ChangeOutcome> {
    let mut outcome = ChangeOutcome::default();
    for (position, facts) in rows.iter().enumerate() {
        if let Err(why) = facts.check_with_cluster() {
            outcome.refused.push((position, why.to_string()));
            continue;
        }
        let cluster = db.label(&facts.cluster)?;
        let facts = place_array_task(db, cluster, facts.clone())?;
        let known = runs::of_job(db, cluster, facts.job_id)?;
        let same_run = |run: &&RunRow| match run.facts() {
            Some(stored) => stored.start_s == facts.start_s,
            None => run.span.overlap_ms(slurm_span(&facts)) > -2000,
        };
        let same_run = known.iter().find(same_run);
        let stored = same_run.and_then(RunRow::facts);
        if same_run.is_none() && facts.gpus.is_empty() {
            outcome.without_gpus += 1;
        } else if let Some(hours) =
            known.iter().find_map(|run| zone_gap_hours(&run.facts()?, &facts))
        {
            outcome.refused.push((
                position,
                format!("this run is stored {hours} h apart from here; is the time zone right?"),
            ));
        } else if stored.is_some_and(|stored| adds_nothing(stored, &facts)) {
            outcome.unchanged += 1;
        } else {
            let before =
                same_run.filter(|_| wants_differences).map(|run| describe(db, run)).transpose()?;
            let JobFacts { job_id, start_s, .. } = facts;
            settle(db, cluster, job_id, &known, News { facts: vec![facts], ..News::default() })?;
            match same_run {
                Some(_) => outcome.count += 1,
                None => outcome.added += 1,
            }
            if wants_differences {
                outcome.differences.extend(differences(db, cluster, job_id, start_s, before)?);
            }
        }
    }
    Ok(outcome)
}

fn adds_nothing(stored: JobFacts, facts: &JobFacts) -> bool {
    let merged = stored.clone().merge(facts.clone());
    let observed_ms = if stored.end_s.is_some() { stored.observed_ms } else { merged.observed_ms };
    stored == JobFacts { observed_ms, ..merged }
}

/// How many hours apart two runs are, if they look like one run in two time zones. A dump that is
/// read in the wrong zone would otherwise double every run that is already known.
fn zone_gap_hours(stored: &JobFacts, facts: &JobFacts) -> Option<f64> {
    let gap_s = (facts.start_s - stored.start_s).abs();
    let length_s = |job: &JobFacts| Some(job.end_s? - job.start_s);
    let wait_s = |job: &JobFacts| Some(job.start_s - job.submit_s?);
    // Attempts of a requeued job can be just as alike, but never have the same final state.
    let is_twin = length_s(stored)? == length_s(facts)?
        && wait_s(stored).zip(wait_s(facts)).is_none_or(|(a, b)| a == b)
        && stored.user == facts.user
        && stored.state == facts.state
        && !matches!(
            facts.state.as_deref(),
            Some("REQUEUED" | "PREEMPTED" | "NODE_FAIL" | "RESIZING")
        );
    (is_twin && (1..=MAX_ZONE_GAP_S).contains(&gap_s) && gap_s % QUARTER_HOUR_S == 0)
        .then_some(gap_s as f64 / 3600.0)
}

/// What `reconcile` compares of a run.
struct Description {
    run: RunSummary,
    allocated: Option<GpuMs>,
}

fn describe(db: &Db, run: &RunRow) -> Result<Description> {
    let gpu_ms =
        db.first("SELECT sum(allocated_ms) FROM ledger WHERE run = ?", [run.id], |row| row.get(0))?;
    Ok(Description {
        run: run.clone().into_summary(None, None),
        allocated: gpu_ms.flatten().map(GpuMs),
    })
}

fn differences(
    db: &Db,
    cluster: LabelId,
    job_id: u32,
    start_s: i64,
    before: Option<Description>,
) -> Result<Vec<Difference>> {
    let runs = runs::of_job(db, cluster, job_id)?;
    let Some(run) =
        runs.iter().find(|run| run.facts().is_some_and(|facts| facts.start_s == start_s))
    else {
        return Ok(vec![]);
    };
    let after = describe(db, run)?;
    let values = |Description { run, allocated }: &Description| {
        let seconds = |ms: i64| (ms as f64 / 1e3).to_string();
        [
            ("state", run.state().map(str::to_owned)),
            ("start", Some(seconds(run.span.start_ms))),
            ("end", run.end_ms().map(seconds)),
            ("gpu_seconds", allocated.map(|time| seconds(time.0 as i64))),
            ("user", run.job.user.clone()),
            ("account", run.job.account.clone()),
            ("partition", run.job.partition.clone()),
            ("qos", run.job.qos.clone()),
        ]
    };
    let difference = |field: &str, stored, sacct| Difference {
        cluster: after.run.job.cluster.clone(),
        job_id: after.run.id().to_string(),
        field: field.into(),
        stored,
        sacct,
    };
    Ok(match before {
        None => vec![difference("run", None, Some("no node reported it".into()))],
        Some(before) => (values(&before).into_iter().zip(values(&after)))
            .filter(|(stored, sacct)| stored != sacct)
            .map(|((field, stored), (_, sacct))| difference(field, stored, sacct))
            .collect(),
    })
}
