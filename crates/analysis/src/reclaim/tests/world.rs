//! A made-up cluster, second by second: its jobs, their nodes' samplers, the store and the mail.
//!
//! Times are true seconds, unless a name says otherwise. Every host's clock is off by its own amount.

use std::collections::BTreeSet;
use std::ops::Range;

use gpuacct_record::{Fraction, Gauges, GpuSegment, HostUsage, JobFacts, Status};
use gpuacct_slurm::running::LiveJob;
use gpuacct_units::period::Window;

use crate::reclaim::{Event, Queue};
use crate::run::{GpuDetail, NodeDetail, RunDetail, RunSummary};

const SNAPSHOT_S: i64 = 30;
pub const EXEMPT_UID: u32 = 7;
pub const EXCUSE_S: i64 = 1200;

#[derive(Clone, Copy, Debug)]
pub struct Snapshot {
    at_s: i64,
    quiet_s: i64,
}

/// One node's part of a run.
#[derive(Clone, Debug, Default)]
pub struct Node {
    pub skew_s: i64,
    pub working: Range<i64>,
    /// Its sampler neither measures nor sends.
    pub stopped: Range<i64>,
    /// It measures, but cannot deliver.
    pub cut_off: Range<i64>,
    quiet_s: i64,
    last_snapshot_s: i64,
    spooled: Option<Snapshot>,
    stored: Option<Snapshot>,
}

impl Node {
    pub fn with_skew(skew_s: i64) -> Self {
        Self { skew_s, ..Self::default() }
    }

    fn tick(&mut self, now_s: i64, can_deliver: bool) {
        let was_shown_idle = self.quiet_s > 0;
        // A gap in the measuring ends the quiet stretch, as work does.
        let is_quiet = !self.working.contains(&now_s) && !self.stopped.contains(&now_s);
        self.quiet_s = if is_quiet { self.quiet_s + 1 } else { 0 };
        if self.stopped.contains(&now_s) {
            return;
        }
        // What was spooled goes first, so after a stop the first thing to arrive can be old.
        if can_deliver && !self.cut_off.contains(&now_s) {
            self.stored = self.spooled.take().or(self.stored);
        }
        if now_s >= self.last_snapshot_s + SNAPSHOT_S || was_shown_idle && !is_quiet {
            self.last_snapshot_s = now_s;
            self.spooled = Some(Snapshot { at_s: now_s, quiet_s: self.quiet_s });
        }
    }
}

/// One run of a job.
#[derive(Clone, Debug, Default)]
pub struct Run {
    pub job_id: u32,
    pub restarts: u32,
    pub start_s: i64,
    pub end_s: Option<i64>,
    pub uid: u32,
    pub is_cron: bool,
    pub has_log: bool,
    pub excused_at_s: Option<i64>,
    pub nodes: Vec<Node>,
    /// The seconds in which any of its GPUs worked.
    pub worked_s: Vec<i64>,
    /// When its owner got a warning of cancelling.
    pub warned_s: Vec<i64>,
    /// How many mails its owner got that only say that it is idle.
    pub reminders: u32,
    pub is_cancelled: bool,
    pub events: Vec<Event>,
}

impl Run {
    pub fn is_running(&self, now_s: i64) -> bool {
        self.start_s <= now_s && self.end_s.is_none()
    }

    /// What the store has of it. It goes on as running until its nodes have told of its end.
    fn detail(&self, now_s: i64) -> Option<RunDetail> {
        let is_heard = |node: &Node| now_s >= node.stopped.end.max(node.cut_off.end);
        if self.end_s.is_some_and(|end_s| now_s > end_s + 5) && self.nodes.iter().all(is_heard) {
            return None;
        }
        let node = |(number, node): (usize, &Node)| {
            let Snapshot { at_s, quiet_s } = node.stored?;
            let gauges =
                Some(Gauges { quiet_ms: Some(quiet_s as u64 * 1000), ..Gauges::default() });
            let whole = GpuSegment { gauges, ..GpuSegment::unmeasured(0, None, Fraction::ONE) };
            let [start_ms, end_ms] = [self.start_s, at_s].map(|s| (s + node.skew_s) * 1000);
            Some(NodeDetail {
                node: format!("n{number}"),
                status: Status::Running,
                host: HostUsage::default(),
                problem: None,
                gpus: vec![GpuDetail { node: String::new(), whole, usage: Default::default() }],
                progress: vec![],
                span: Window { start_ms, end_ms },
                node_size: None,
                steps: Default::default(),
            })
        };
        let nodes = Vec::from_iter(self.nodes.iter().enumerate().filter_map(node));
        let job = JobFacts {
            job_id: self.job_id,
            start_s: self.start_s,
            restart_count: Some(self.restarts),
            user: Some("al".into()),
            node_list: Some(format!("n[0-{}]", self.nodes.len() - 1)),
            ..JobFacts::default()
        };
        let span = nodes.first()?.span;
        let summary = RunSummary {
            job,
            span,
            status: Status::Running,
            usage: None,
            cost: None,
            program: None,
        };
        let reclaims = self.events.clone();
        Some(RunDetail {
            summary,
            nodes,
            unreported: vec![],
            findings: vec![],
            reclaims,
            credits: vec![],
        })
    }
}

#[derive(Debug, Default)]
pub struct World {
    pub now_s: i64,
    pub runs: Vec<Run>,
    pub claims: BTreeSet<String>,
    pub store_down_until_s: i64,
    pub slurm_down_until_s: i64,
    pub mail_down_until_s: i64,
}

impl World {
    pub fn tick(&mut self) {
        self.now_s += 1;
        let (now_s, has_store) = (self.now_s, self.has_store());
        for run in self.runs.iter_mut().filter(|run| run.is_running(now_s)) {
            for node in &mut run.nodes {
                node.tick(now_s, has_store);
            }
            if run.nodes.iter().any(|node| node.working.contains(&now_s)) {
                run.worked_s.push(now_s);
            }
        }
    }

    pub fn has_store(&self) -> bool {
        self.now_s >= self.store_down_until_s
    }

    pub fn has_slurm(&self) -> bool {
        self.now_s >= self.slurm_down_until_s
    }

    /// The running jobs in the store. None if it does not answer.
    pub fn stored_runs(&self) -> Option<Vec<RunDetail>> {
        self.has_store().then(|| self.runs.iter().filter_map(|it| it.detail(self.now_s)).collect())
    }

    /// What squeue gives on a host whose clock is off by `skew_s`. It works the run time out by that clock.
    pub fn queue(&self, skew_s: i64) -> Option<Queue> {
        let live = |run: &Run| {
            let excuse = run.excused_at_s.map(|_| format!("gpuacct:idle={EXCUSE_S}s"));
            let job = LiveJob {
                job_id: run.job_id,
                is_running: true,
                start_s: run.start_s,
                restart_count: Some(run.restarts),
                used_s: (self.now_s + skew_s - run.start_s).try_into().ok()?,
                comment: excuse.unwrap_or_default(),
                uid: run.uid,
                has_log: run.has_log,
                is_cron: run.is_cron,
                ..LiveJob::default()
            };
            Some((run.job_id, job))
        };
        let jobs = self.runs.iter().filter(|run| run.is_running(self.now_s)).filter_map(live);
        self.has_slurm().then(|| Queue { cluster: String::new(), jobs: jobs.collect() })
    }
}
