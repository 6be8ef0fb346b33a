//! Chooses the findings of running jobs that their owners are told of, while that can still help.

use std::collections::BTreeMap;

use gpuacct_record::Status;
use gpuacct_units::millis::WallMs;

use crate::findings::{Actor, Finding, Id, Severity};
use crate::reclaim::idleness;
use crate::run::RunDetail;

/// A run without news for this long may have ended.
const MAX_AGE_MS: i64 = 15 * 60_000;

/// One finding of one run, or of some tasks of one array.
pub struct Alert<'a> {
    /// It is the same at every pass, so that the owner is told only once.
    pub key: String,
    pub user: &'a str,
    /// Never empty.
    pub runs: Vec<(&'a RunDetail, &'a Finding)>,
}

impl Alert<'_> {
    /// The GPUs that its runs hold.
    pub fn held_gpus(&self) -> f64 {
        self.runs.iter().map(|(run, _)| gpus_among(run, &[])).sum()
    }

    /// Those of them that the finding is about.
    pub fn wasted_gpus(&self) -> f64 {
        self.runs.iter().map(|(run, finding)| gpus_among(run, &finding.places)).sum()
    }
}

/// How many of a run's GPUs are in these places. No places stand for all.
pub fn gpus_among(run: &RunDetail, places: &[String]) -> f64 {
    let is_meant = |node: &String, place| {
        places.is_empty() || places.contains(node) || places.contains(&place)
    };
    run.gpus()
        .filter(|gpu| is_meant(&gpu.node, gpu.place()))
        .map(|gpu| gpu.whole.share.as_f64())
        .sum()
}

/// The alerts of these runs, with the one that wastes the most GPUs first.
pub fn of(runs: &[RunDetail], now: WallMs) -> Vec<Alert<'_>> {
    let mut alerts = BTreeMap::new();
    for run in runs {
        let summary = &run.summary;
        let is_live =
            summary.status == Status::Running && now.0 - summary.span.end_ms <= MAX_AGE_MS;
        let Some(user) = summary.job.user.as_deref().filter(|_| is_live) else { continue };
        for finding in run.findings.iter().filter(|finding| is_worth_a_mail(run, finding)) {
            let key = format!("finding {} {user} {}", finding.id, subject(run));
            let alert = alerts.entry(key.clone()).or_insert(Alert { key, user, runs: vec![] });
            alert.runs.push((run, finding));
        }
    }
    let mut alerts = Vec::from_iter(alerts.into_values());
    alerts.sort_by(|a, b| b.wasted_gpus().total_cmp(&a.wasted_gpus()));
    alerts
}

/// The run, or its array. A requeued task is submitted again, so an array's key has no time.
fn subject(run: &RunDetail) -> String {
    let job = &run.summary.job;
    match job.array {
        Some(task) => format!("{} array {}", job.cluster, task.leader_id),
        None => run.stay_id(run.nodes.first().map_or("", |first| &first.node)),
    }
}

fn is_worth_a_mail(run: &RunDetail, finding: &Finding) -> bool {
    // A job that does nothing at all gets the mail about idle jobs, after the time that the site allows.
    let is_mostly_idle =
        idleness(run).is_ok_and(|it| 2 * it.idle_ms() >= run.summary.span.length_ms());
    // On older cards a stall is only a warning, but waiting for the time limit costs as much.
    let is_grave = finding.severity == Severity::Severe || finding.id == Id::PossiblyStuck;
    is_grave && finding.actor == Actor::User && finding.id != Id::NeverUsed && !is_mostly_idle
}
