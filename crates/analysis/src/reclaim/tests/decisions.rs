//! The decisions, minute by minute, with a warning after an hour and a cancellation after two.

use gpuacct_record::*;
use gpuacct_slurm::running::LiveJob;
use gpuacct_units::period::Window;

use super::{MINUTE_MS, policy};
use crate::findings::Exempt;
use crate::reclaim::*;
use crate::run::{NodeDetail, RunDetail, RunSummary};

const RECLAIM: Role = Role::Reclaim { are_exemptions_known: true };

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
            let segment = Segment::made_up(0, &format!("n{at}"), 0, end_ms).with_gpus(2, |gpu| {
                let minutes = self.minute - self.worked[2 * at + gpu.number as usize];
                let quiet_ms = Some((minutes * MINUTE_MS) as u64);
                gpu.gauges = Some(Gauges { quiet_ms, ..Gauges::default() });
            });
            let segment = segment.with(|it| it.status = Status::Running);
            NodeDetail::new(&[segment], None).unwrap()
        };
        let job = JobFacts {
            user: Some("al".into()),
            node_list: Some("n[0-1]".into()),
            restart_count: Some(0),
            ..JobFacts::default()
        };
        let span = Window { start_ms: 0, end_ms };
        let summary = RunSummary {
            job,
            span,
            status: Status::Running,
            usage: None,
            cost: None,
            program: None,
        };
        RunDetail {
            summary,
            nodes: vec![node(0), node(1)],
            unreported: vec![],
            findings: vec![],
            reclaims: self.events.clone(),
            credits: vec![],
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

    fn judge(&self, role: Role, run: RunDetail, live: LiveJob) -> Judged {
        let parents = [("sub", "lab"), ("lab", "root")].map(|(a, b)| (a.into(), Some(b.into())));
        let exempt = exemptions::in_effect(&self.policy, &Exempt::default(), &parents.into());
        let queue = Queue { jobs: [(0, live)].into(), ..Queue::default() };
        let terms = Terms { policy: &self.policy, exempt: &exempt, role };
        terms.judge(run, &queue, self.minute * MINUTE_MS)
    }

    /// Makes a pass each minute up to `until`, and says what was done when.
    fn passes(&mut self, until: i64) -> String {
        let mut done = Vec::new();
        while self.minute < until
            && done.last().is_none_or(|it: &String| !it.starts_with("cancelled"))
        {
            self.minute += 1;
            let judged = self.judge(RECLAIM, self.run(), self.live());
            let action = match judged.decision {
                Decision::Excuse { is_new: true, .. } => Action::Excused,
                Decision::Warn(_) => Action::Warned,
                Decision::Cancel(_) => Action::Cancelled,
                _ => continue,
            };
            self.events.extend(judged.event(action, self.minute * MINUTE_MS));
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
fn whatever_is_in_doubt_spares_a_job_that_is_due() {
    type Change = fn(&mut RunDetail, &mut LiveJob);
    let cases: [(Change, Spared); 16] = [
        (|run, _| drop(run.nodes.pop()), Spared::Unmeasured),
        (|run, _| run.nodes[1].gpus.clear(), Spared::Unmeasured),
        (|run, _| run.nodes[1].gpus[1].whole.gauges = None, Spared::Unmeasured),
        (|run, _| run.nodes[1].gpus[1].whole.gauges = Some(Gauges::default()), Spared::Unmeasured),
        (|run, _| run.nodes[1].status = Status::Suspended, Spared::NotRunning),
        (|run, _| run.nodes[1].gpus[0].whole.lost = true, Spared::HardwareFault),
        (|_, live| live.is_running = false, Spared::NotRunning),
        (|_, live| live.restart_count = Some(1), Spared::OtherRun),
        (|_, live| live.start_s = 7000, Spared::OtherRun),
        (|_, live| live.is_heterogeneous = true, Spared::Heterogeneous),
        (|_, live| live.qos = "VIP".into(), Spared::Exempt),
        (|_, live| live.qos = "debug".into(), Spared::Exempt),
        (|_, live| live.uid = 1234, Spared::Exempt),
        (|run, _| run.summary.job.user = Some("bo".into()), Spared::Exempt),
        (|_, live| live.account = Some("sub".into()), Spared::Exempt),
        (|_, live| live.is_cron = true, Spared::Scrontab),
    ];
    let mut job = Job::new();
    job.policy = policy(
        r#"{"cancel_after": "2h", "exempt": {"qos": ["vip, debug"], "users": ["1234", "Bo"], "accounts": ["Lab"]}}"#,
    );
    job.passes(119);
    job.minute = 130;
    assert!(matches!(job.judge(RECLAIM, job.run(), job.live()).decision, Decision::Cancel(_)));
    let doubtful = job.judge(Role::Reclaim { are_exemptions_known: false }, job.run(), job.live());
    assert_eq!(doubtful.decision, Decision::Spare(Spared::WrongExemption));
    for (change, why) in cases {
        let (mut run, mut live) = (job.run(), job.live());
        change(&mut run, &mut live);
        assert_eq!(job.judge(RECLAIM, run, live).decision, Decision::Spare(why));
    }
}

#[test]
fn a_job_that_only_its_power_spares_is_told_from_one_that_works() {
    let job = Job { minute: 90, ..Job::new() };
    let decision = |busy_percent, idle_minutes: u64| {
        let mut run = job.run();
        for gpu in run.nodes.iter_mut().flat_map(|node| &mut node.gpus) {
            let busy_percent = Some(busy_percent);
            gpu.whole.gauges =
                Some(Gauges { busy_percent, quiet_ms: Some(0), ..Gauges::default() });
            let trailing_ms = idle_minutes * 60_000;
            gpu.whole.idle =
                Some(IdleStretches { leading_ms: 0, trailing_ms, longest_ms: trailing_ms });
        }
        job.judge(RECLAIM, run, job.live()).decision
    };
    assert_eq!(
        [decision(0, 60), decision(0, 59), decision(1, 60)],
        [Spared::OnlyByPower, Spared::Working, Spared::Working].map(Decision::Spare)
    );
}

#[test]
fn notify_sends_the_warning_that_is_due_or_else_a_reminder_and_never_both() {
    let exempt = Exempt::default();
    let mail = |job: &Job| {
        let role = Role::Notify { idle_after_ms: 30 * 60_000, exempt: &exempt };
        match job.judge(role, job.run(), job.live()).decision {
            Decision::Remind(_) => "reminder",
            Decision::Warn(_) => "warning",
            Decision::Spare(_) => "",
            other => panic!("{other:?}"),
        }
    };
    let at = |minute| Job { minute, ..Job::new() };
    assert_eq!([29, 30, 60].map(|minute| mail(&at(minute))), ["", "reminder", "warning"]);
    assert_eq!(mail(&Job { policy: Policy::default(), ..at(60) }), "reminder");
    assert_eq!(mail(&Job { comment: "gpuacct:idle=3h", ..at(60) }), "");
    for policy in [Job::new().policy, Policy::default()] {
        let mut job = Job { policy, ..Job::new() };
        job.passes(60);
        job.minute = 200;
        assert_eq!(mail(&job), "");
    }
}

#[test]
fn a_job_whose_time_is_up_waits_for_data_that_shows_it() {
    let mut job = Job::new();
    job.passes(119);
    let old = job.run();
    job.minute = 121;
    assert!(matches!(job.judge(RECLAIM, old, job.live()).decision, Decision::AwaitData(_)));
}

#[test]
fn a_preview_calls_only_very_old_data_stale() {
    let job = Job { minute: 90, ..Job::new() };
    let is_stale = |minute: i64| {
        let mut jobs = [job.judge(RECLAIM, job.run(), job.live())];
        preview(&mut jobs, 5, minute * MINUTE_MS);
        jobs[0].decision == Decision::Spare(Spared::Stale)
    };
    assert_eq!([85, 95, 100].map(is_stale), [false, false, true]);
}

#[test]
fn the_year_that_slurm_gives_a_job_without_a_limit_is_not_won_back() {
    let remaining = |days: u64| {
        let time_limit_s = Some(days * 86_400);
        Evidence { gpus: 2.0, time_limit_s, ..Evidence::default() }.remaining_gpu_ms()
    };
    assert_eq!([1, 365].map(remaining), [Some(2 * 86_400_000), None]);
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
