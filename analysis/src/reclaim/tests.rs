//! The decisions, minute by minute, with a warning after an hour and a cancellation after two.

use gpuacct_record::*;
use gpuacct_slurm::running::LiveJob;
use gpuacct_units::period::Window;

use super::*;
use crate::findings::Exempt;
use crate::run::{NodeDetail, RunDetail, RunSummary};

const MINUTE_MS: i64 = 60_000;

fn policy(json: &str) -> Policy {
    serde_json::from_str(json).unwrap()
}

/// A job on two nodes with two GPUs each, which began at minute 0.
struct Job {
    minute: i64,
    /// When each GPU last worked.
    worked: [i64; 4],
    suspended_minutes: i64,
    comment: &'static str,
    policy: Policy,
    events: Vec<Event>,
}

impl Job {
    fn new() -> Self {
        let policy = policy(r#"{"warn_after": "1h", "cancel_after": "2h"}"#);
        Self {
            minute: 0,
            worked: [0; 4],
            suspended_minutes: 0,
            comment: "",
            policy,
            events: vec![],
        }
    }

    fn run(&self) -> RunDetail {
        let end_ms = self.minute * MINUTE_MS;
        let node = |at: usize| {
            let gpu = |number: usize| {
                let quiet_ms =
                    Some(((self.minute - self.worked[2 * at + number]) * MINUTE_MS) as u64);
                let gauges = Some(Gauges { quiet_ms, ..Gauges::default() });
                GpuSegment { gauges, ..GpuSegment::unmeasured(number as u32, None, Fraction::ONE) }
            };
            let stay = Stay { node: format!("n{at}"), ..Stay::default() };
            let segment =
                Segment { stay, end_ms, gpus: vec![gpu(0), gpu(1)], ..Segment::default() };
            NodeDetail::new(&[segment], None).unwrap()
        };
        let job = JobFacts {
            user: Some("al".into()),
            node_list: Some("n[0-1]".into()),
            restart_count: Some(0),
            ..JobFacts::default()
        };
        let span = Window { start_ms: 0, end_ms };
        let summary = RunSummary { job, span, status: Status::Running, usage: None, cost: None };
        RunDetail {
            summary,
            nodes: vec![node(0), node(1)],
            unreported: vec![],
            findings: vec![],
            reclaims: self.events.clone(),
        }
    }

    fn live(&self) -> LiveJob {
        let used_s = 60 * (self.minute - self.suspended_minutes) as u64;
        LiveJob {
            is_running: true,
            used_s,
            comment: self.comment.into(),
            restart_count: Some(0),
            ..LiveJob::default()
        }
    }

    fn decide(&self, run: &RunDetail, live: &LiveJob) -> Decision {
        decide(run, Some(live), &self.policy, &Exempt::default(), self.minute * MINUTE_MS)
    }

    /// Makes a pass each minute up to `until`, and says what was done when.
    fn passes(&mut self, until: i64) -> String {
        let mut done = Vec::new();
        while self.minute < until
            && done.last().is_none_or(|it: &String| !it.starts_with("cancelled"))
        {
            self.minute += 1;
            let (action, evidence) = match self.decide(&self.run(), &self.live()) {
                Decision::Excuse { evidence, is_new: true } => (Action::Excused, evidence),
                Decision::Warn(evidence) => (Action::Warned, evidence),
                Decision::Cancel(evidence) => (Action::Cancelled, evidence),
                _ => continue,
            };
            let (cluster, job_id, user, account) = Default::default();
            let at_ms = self.minute * MINUTE_MS;
            self.events.push(Event {
                at_ms,
                action,
                cluster,
                job_id_raw: 0,
                job_id,
                start_s: 0,
                user,
                account,
                evidence,
            });
            done.push(format!("{} {}", action.name(), self.minute));
        }
        done.join(", ")
    }
}

#[test]
fn an_idle_job_is_warned_once_and_then_cancelled() {
    assert_eq!(Job::new().passes(999), "warned 60, cancelled 120");
    assert_eq!(Job { policy: Policy::default(), ..Job::new() }.passes(999), "warned 60");
}

#[test]
fn the_owner_gets_the_whole_time_however_late_the_warning() {
    assert_eq!(Job { minute: 500, ..Job::new() }.passes(999), "warned 501, cancelled 561");

    let mut job = Job::new();
    job.passes(70);
    job.policy = policy(r#"{"warn_after": "1m", "cancel_after": "2m"}"#);
    assert_eq!(job.passes(999), "cancelled 120");

    let mut job = Job { policy: Policy::default(), ..Job::new() };
    job.passes(300);
    job.policy = Job::new().policy;
    assert_eq!(job.passes(999), "warned 301, cancelled 361");
}

#[test]
fn work_on_any_gpu_starts_it_all_again_and_a_suspension_stops_the_clock() {
    let mut job = Job::new();
    job.passes(119);
    job.worked[3] = 119;
    assert_eq!(job.passes(200), "warned 179");
    (job.minute, job.suspended_minutes) = (230, 30);
    assert_eq!(job.passes(999), "cancelled 269");
}

#[test]
fn an_excuse_puts_the_warning_off_up_to_the_cap_even_after_a_warning() {
    let excused = |comment| Job { comment, ..Job::new() }.passes(999);
    assert_eq!(excused("x=1;gpuacct:idle=3h, loading"), "excused 60, warned 180, cancelled 240");
    assert_eq!(excused("gpuacct:idle=9d"), "excused 60, warned 240, cancelled 300");
    assert_eq!(excused("gpuacct:idle=long"), excused("gpuacct:idle=9d"));

    let mut job = Job::new();
    job.passes(100);
    job.comment = "gpuacct:idle=3h";
    assert_eq!(job.passes(999), "excused 101, warned 180, cancelled 240");
}

#[test]
fn raised_limits_hold_at_once_and_an_excuse_voids_the_warning_before_it() {
    let mut job = Job::new();
    job.passes(70);
    job.policy = policy(r#"{"warn_after": "3h", "cancel_after": "4h"}"#);
    assert_eq!(job.passes(999), "cancelled 240");

    let mut job = Job::new();
    job.passes(70);
    for (until, comment, done) in [
        (130, "gpuacct:idle=4h", "excused 71"),
        (140, "", "warned 131"),
        (210, "gpuacct:idle=4h", "excused 141"),
        (999, "", "warned 211, cancelled 271"),
    ] {
        job.comment = comment;
        assert_eq!(job.passes(until), done);
    }
}

#[test]
fn a_limit_for_a_qos_leaves_the_other_keys_of_the_partition() {
    let policy = policy(
        r#"{"cancel_after": "2h", "limit": [{"partition": "p", "cancel_after": "never"}, {"qos": "q", "max_excuse": "8h"}]}"#,
    );
    let limits = policy.limits("p", "q");
    assert_eq!((limits.grace_ms, limits.max_excuse_ms()), (None, 8 * 3_600_000));
}

#[test]
fn whatever_is_in_doubt_spares_a_job_that_is_due() {
    type Change = fn(&mut RunDetail, &mut LiveJob);
    let cases: [(Change, Spared); 12] = [
        (|run, _| drop(run.nodes.pop()), Spared::Unmeasured),
        (|run, _| run.nodes[1].gpus.clear(), Spared::Unmeasured),
        (|run, _| run.nodes[1].gpus[1].whole.gauges = None, Spared::Unmeasured),
        (|run, _| run.nodes[1].gpus[1].whole.gauges = Some(Gauges::default()), Spared::Unmeasured),
        (|run, _| run.nodes[1].span.end_ms -= 2 * MINUTE_MS, Spared::Stale),
        (|run, _| run.nodes[1].status = Status::Suspended, Spared::NotRunning),
        (|run, _| run.nodes[1].gpus[0].whole.lost = true, Spared::HardwareFault),
        (|_, live| live.is_running = false, Spared::NotRunning),
        (|_, live| live.restart_count = Some(1), Spared::OtherRun),
        (|_, live| live.start_s = 7000, Spared::OtherRun),
        (|_, live| live.is_heterogeneous = true, Spared::Heterogeneous),
        (|_, live| live.qos = "VIP".into(), Spared::Exempt),
    ];
    let mut job = Job::new();
    job.policy = policy(r#"{"cancel_after": "2h", "exempt": {"qos": ["vip"]}}"#);
    job.passes(119);
    job.minute = 130;
    assert!(matches!(job.decide(&job.run(), &job.live()), Decision::Cancel(_)));
    for (change, why) in cases {
        let (mut run, mut live) = (job.run(), job.live());
        change(&mut run, &mut live);
        assert_eq!(job.decide(&run, &live), Decision::Spare(why));
    }
}

#[test]
fn limits_differ_by_partition_and_qos_and_must_leave_time_after_the_warning() {
    let policy = policy(
        r#"{"cancel_after": "2h", "limit": [{"qos": "long", "cancel_after": "never"},
            {"partition": "debug", "warn_after": "10m", "cancel_after": "15m"}]}"#,
    );
    let minutes = |partition, qos| {
        let limits = policy.limits(partition, qos);
        (limits.warn_ms / 60_000, limits.grace_ms.map(|ms| ms / 60_000))
    };
    assert_eq!(
        [minutes("a", "b"), minutes("Debug", "b"), minutes("debug", "long")],
        [(60, Some(60)), (10, Some(5)), (10, None)]
    );
    for wrong in [
        r#"{"cancel_after": "1h"}"#,
        r#"{"cancel_after": "2h", "limit": [{"warn_after": "3h"}]}"#,
        r#"{"limit": [{"qos": "a", "warn_after": "3h"}, {"partition": "b", "cancel_after": "2h"}]}"#,
        r#"{"limit": [{"partition": "a,b"}]}"#,
    ] {
        assert!(serde_json::from_str::<Policy>(wrong).is_err());
    }
}

#[test]
fn a_replay_finds_what_all_gpus_had_in_common_and_tells_of_later_work() {
    let mut run = Job { minute: 600, ..Job::new() }.run();
    let replayed = |run: &RunDetail| {
        replay(&quiet_stretches(run).unwrap(), last_work_ms(run), Job::new().policy.limits("", ""))
    };
    let timeline = |hours: &str| {
        let point = |c| Point {
            peak_busy_percent: (c != '?').then_some((c == '#').into()),
            peak_power_percent: Some(9),
            ..Point::default()
        };
        Some(Timeline { step_s: 3600, points: hours.chars().map(point).collect() })
    };
    assert_eq!(quiet_stretches(&run), None);
    for gpu in run.nodes.iter_mut().flat_map(|node| &mut node.gpus) {
        gpu.whole.timeline = timeline("#.#.......");
    }
    assert_eq!(
        replayed(&run),
        Replayed { warnings: 2, cancelled_ms: Some(300 * MINUTE_MS), worked_again: false }
    );
    run.nodes[1].gpus[0].whole.timeline = timeline("####...#..");
    assert_eq!(
        replayed(&run),
        Replayed { warnings: 1, cancelled_ms: Some(360 * MINUTE_MS), worked_again: true }
    );
    run.nodes[1].gpus[0].whole.timeline = timeline("####...?..");
    assert!(!replayed(&run).worked_again);
    run.nodes[1].gpus[0].whole.timeline = timeline("??????????");
    assert_eq!(quiet_stretches(&run), None);
}
