//! What to do about one running job.

use std::collections::HashMap;

use gpuacct_record::{CLOCK_SLACK_S, JobFacts};
use gpuacct_slurm::running::LiveJob;

use super::event::{Action, Event, Evidence};
use super::idle::{has_no_utilization, idleness, quiet_since_ms};
use super::policy::{Limits, Policy};
use super::spared::Spared;
use crate::findings::Exempt;
use crate::run::RunDetail;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Decision {
    Spare(Spared),
    /// Its comment covers its idleness. `is_new` if that has not been stored for this stretch.
    Excuse {
        evidence: Evidence,
        is_new: bool,
    },
    /// `notify` tells its owner that it is idle, once in its run.
    Remind(Evidence),
    Warn(Evidence),
    /// Its owner has been warned, and still has time.
    Wait(Evidence),
    /// The time is up, but the nodes' data does not reach that far yet.
    AwaitData(Evidence),
    Cancel(Evidence),
}

impl Decision {
    pub fn evidence(&self) -> Option<&Evidence> {
        match self {
            Self::Spare(_) => None,
            Self::Excuse { evidence, .. }
            | Self::Remind(evidence)
            | Self::Warn(evidence)
            | Self::Wait(evidence)
            | Self::AwaitData(evidence)
            | Self::Cancel(evidence) => Some(evidence),
        }
    }
}

/// The jobs that one cluster's slurmctld has as running, by their raw ids.
#[derive(Clone, Debug, Default)]
pub struct Queue {
    pub cluster: String,
    pub jobs: HashMap<u32, LiveJob>,
}

/// A running job, and what is to be done about it.
#[derive(Clone, Debug)]
pub struct Judged {
    pub run: RunDetail,
    pub live: Option<LiveJob>,
    pub decision: Decision,
}

impl Judged {
    /// The record of an action on this job. None unless Slurm has the job, and it is idle.
    pub fn event(&self, action: Action, at_ms: i64) -> Option<Event> {
        let facts = &self.run.summary.job;
        let nodes = self.run.nodes.iter().map(|node| (node.node.clone(), node.span.end_ms));
        Some(Event {
            at_ms,
            action,
            cluster: facts.cluster.clone(),
            job_id_raw: facts.job_id,
            job_id: self.run.summary.id().to_string(),
            start_s: self.live.as_ref()?.start_s,
            user: facts.user.clone(),
            account: facts.account.clone(),
            evidence: *self.decision.evidence()?,
            measured_ms_by_node: nodes.collect(),
        })
    }
}

/// The command that is deciding.
#[derive(Clone, Copy, Debug)]
pub enum Role<'a> {
    /// It cancels only if `are_exemptions_known`, which says that Slurm knows all their names.
    Reclaim { are_exemptions_known: bool },
    /// It only mails, and never about a job that is `exempt` from findings.
    Notify { idle_after_ms: u64, exempt: &'a Exempt },
}

/// All that a decision depends on, apart from the job.
#[derive(Clone, Copy, Debug)]
pub struct Terms<'a> {
    pub policy: &'a Policy,
    /// From [`super::exemptions::in_effect`].
    pub exempt: &'a Exempt,
    pub role: Role<'a>,
}

impl Terms<'_> {
    /// Decides about a run as if its data were fresh. `now_ms` is this host's wall clock.
    pub fn judge(&self, run: RunDetail, queue: &Queue, now_ms: i64) -> Judged {
        let job = &run.summary.job;
        let live = queue.jobs.get(&job.job_id).filter(|_| job.cluster == queue.cluster).cloned();
        let due = self.due(&run, live.as_ref(), now_ms).unwrap_or_else(Decision::Spare);
        let decision = match (self.role, due) {
            (
                Role::Reclaim { are_exemptions_known: false },
                Decision::AwaitData(_) | Decision::Cancel(_),
            ) => Decision::Spare(Spared::WrongExemption),
            (Role::Reclaim { .. }, due) => due,
            (Role::Notify { idle_after_ms, exempt }, due) => {
                mail_due(&run, live.as_ref(), due, idle_after_ms, exempt)
                    .unwrap_or_else(Decision::Spare)
            }
        };
        Judged { run, live, decision }
    }

    /// What the policy asks for.
    fn due(
        &self,
        run: &RunDetail,
        live: Option<&LiveJob>,
        now_ms: i64,
    ) -> Result<Decision, Spared> {
        let live = same_run(run, live)?;
        let stored = &run.summary.job;
        let in_slurm = JobFacts {
            uid: Some(live.uid),
            user: Some(live.user.clone()),
            account: live.account.clone(),
            partition: Some(live.partition.clone()),
            qos: Some(live.qos.clone()),
            ..JobFacts::default()
        };
        // Slurm's word is the latest. But this host may lack the user's name, which a node knew.
        let user = stored.user.as_deref();
        if self.exempt.covers(&in_slurm) || user.is_some_and(|it| self.exempt.has_user(it, None)) {
            return Err(Spared::Exempt);
        } else if user.is_none() {
            // Nobody could be told.
            return Err(Spared::Unmeasured);
        }
        let limits = self.policy.limits(&live.partition, &live.qos);
        match idleness(run) {
            Ok(idle) => Ok(next_step(run, live, idle, limits, now_ms)),
            Err(Spared::Working) if has_no_utilization(run, limits.warn_ms) => {
                Err(Spared::OnlyByPower)
            }
            Err(why) => Err(why),
        }
    }
}

/// What `notify` sends. If a warning of cancelling is `due`, that is its mail, so that the owner
/// does not get two.
fn mail_due(
    run: &RunDetail,
    live: Option<&LiveJob>,
    due: Decision,
    idle_after_ms: u64,
    exempt: &Exempt,
) -> Result<Decision, Spared> {
    let idle = idleness(run)?;
    let idle_ms = idle.idle_ms().min(live.map_or(u64::MAX, |live| live.used_s * 1000));
    match due {
        _ if exempt.covers(&run.summary.job) => Err(Spared::Exempt),
        _ if run.summary.job.user.is_none() => Err(Spared::Unmeasured),
        _ if idle_ms < idle_after_ms => Err(Spared::NotYet),
        Decision::Excuse { .. } => Err(Spared::Exempt),
        Decision::Warn(warning) if warning.grace_ms.is_some() => Ok(due),
        _ if run.reclaims.iter().any(|it| it.action == Action::Warned) => Err(Spared::Told),
        _ => Ok(Decision::Remind(idle)),
    }
}

fn same_run<'a>(run: &RunDetail, live: Option<&'a LiveJob>) -> Result<&'a LiveJob, Spared> {
    let job = &run.summary.job;
    let live = live.filter(|live| live.is_running).ok_or(Spared::NotRunning)?;
    let has_other_count = job.restart_count.zip(live.restart_count).is_some_and(|(a, b)| a != b);
    if has_other_count || (live.start_s - job.start_s).abs() > CLOCK_SLACK_S {
        Err(Spared::OtherRun)
    } else if live.is_heterogeneous {
        // Its other components may be at work, and would end with it.
        Err(Spared::Heterogeneous)
    } else if live.is_cron {
        Err(Spared::Scrontab)
    } else {
        Ok(live)
    }
}

fn next_step(
    run: &RunDetail,
    live: &LiveJob,
    idle: Evidence,
    limits: Limits,
    now_ms: i64,
) -> Decision {
    let excuse_ms = limits.excuse_ms(&live.comment);
    let evidence = Evidence {
        used_s: live.used_s,
        time_limit_s: live.time_limit_s,
        excuse_ms,
        grace_ms: limits.grace_ms,
        ..idle
    };
    // Work since an event has begun a new stretch, for which that event does not count.
    let is_of_stretch =
        |event: &&Event| event.start_s == live.start_s && quiet_since_ms(run, event).is_some();
    let events = run.reclaims.iter().filter(is_of_stretch).rev();
    let idle_ms = evidence.idle_ms().min(live.used_s * 1000);
    if idle_ms < limits.warn_ms {
        return Decision::Spare(Spared::NotYet);
    } else if idle_ms < excuse_ms {
        return Decision::Excuse {
            evidence,
            is_new: events.map(|it| it.action).next() != Some(Action::Excused),
        };
    }
    // A warning counts only if it came after any excuse, and spoke of cancelling if that is now possible.
    let is_valid = |it: &&Event| {
        it.action == Action::Warned
            && it.evidence.excuse_ms >= excuse_ms
            && (it.evidence.grace_ms.is_some() || limits.grace_ms.is_none())
    };
    let mut since_excuse = events.take_while(|it| it.action != Action::Excused);
    let Some(warning) = since_excuse.find(is_valid) else { return Decision::Warn(evidence) };
    let Some(grace_ms) = limits.grace_ms.map(|ms| ms.max(warning.evidence.grace_ms.unwrap_or(0)))
    else {
        return Decision::Wait(evidence);
    };
    // The time must have passed by this host's clock, by Slurm's run time, and by each node's clock.
    let passed_ms = u64::try_from(now_ms - warning.at_ms).unwrap_or(0);
    let run_ms = live.used_s.saturating_sub(warning.evidence.used_s) * 1000;
    let is_measured = quiet_since_ms(run, warning) >= Some(grace_ms + warning.evidence.delay_ms);
    // The limits may have been raised since the warning.
    let cancel_ms = limits.warn_ms + limits.grace_ms.unwrap_or(0);
    if passed_ms.min(run_ms) < grace_ms {
        Decision::Wait(evidence)
    } else if is_measured && idle_ms >= cancel_ms {
        Decision::Cancel(evidence)
    } else if warning.evidence.idle_ms() + passed_ms >= cancel_ms {
        Decision::AwaitData(evidence)
    } else {
        Decision::Wait(evidence)
    }
}
