//! Chooses the findings of running jobs that their owners are told of, while that can still help.

use std::collections::BTreeMap;

use gpuacct_record::Status;
use gpuacct_units::millis::WallMs;

use crate::findings::{Actor, Finding, Id, Severity, covers};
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
    run.gpus()
        .filter(|gpu| covers(places, &gpu.node, gpu.whole.number))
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

#[cfg(test)]
mod tests {
    use gpuacct_record::{GpuSegment, Member};

    use super::*;
    use crate::findings::{Rules, Site, judge, tests};

    const HOUR_MS: u64 = 3_600_000;
    const NOW: WallMs = WallMs(HOUR_MS as i64);

    /// A job of alice's that has run for an hour, with a GPU for each of these busy percentages.
    fn running(job_id: u32, busy_percents: &[u64]) -> RunDetail {
        let mut run = tests::run("n1", |segment| {
            let gpu = |(number, percent): (u32, &u64)| {
                let mut gpu = GpuSegment { number, ..segment.gpus[0].clone() };
                gpu.metrics.busy_ms = Some(HOUR_MS / 100 * percent);
                gpu
            };
            segment.gpus = (0..).zip(busy_percents).map(gpu).collect();
        });
        (run.summary.job.job_id, run.summary.job.user) = (job_id, Some("alice".into()));
        run.summary.status = Status::Running;
        run.findings = judge(&run, &Rules::default(), &Site::default());
        run
    }

    #[test]
    fn only_a_severe_finding_that_the_owner_can_act_on_is_worth_a_mail() {
        let count = |run| of(&[run], NOW).len();
        // Healthy, only a warning, left to the mail about idle jobs, and severe.
        assert_eq!([90, 20, 0, 5].map(|percent| count(running(1, &[percent]))), [0, 0, 0, 1]);
        let mut faulty = running(1, &[5]);
        faulty.findings[0].actor = Actor::Platform;
        assert_eq!(count(faulty), 0);
    }

    #[test]
    fn a_job_that_may_have_ended_gets_no_mail() {
        let mut runs = [running(1, &[5])];
        assert_eq!(of(&runs, WallMs(NOW.0 + MAX_AGE_MS)).len(), 1);
        assert_eq!(of(&runs, WallMs(NOW.0 + MAX_AGE_MS + 1)).len(), 0);
        runs[0].summary.status = Status::Ended;
        assert_eq!(of(&runs, NOW).len(), 0);
    }

    #[test]
    fn an_arrays_tasks_share_an_alert_and_the_most_wasted_gpus_come_first() {
        let task = |index| {
            let mut run = running(10 + index, &[90, 0]);
            run.summary.job.array = Some(Member { leader_id: 10, index });
            run
        };
        let runs = [running(1, &[90, 90, 90, 0]), task(0), task(1), task(2)];
        let alerts = of(&runs, NOW);
        let sizes = alerts.iter().map(|it| (it.runs.len(), it.wasted_gpus(), it.held_gpus()));
        assert_eq!(Vec::from_iter(sizes), [(3, 3.0, 6.0), (1, 1.0, 4.0)]);
        // So the tasks that start later bring no second mail.
        assert_eq!(of(&[task(7)], NOW)[0].key, alerts[0].key);
    }
}
