//! What to do about one running job.

use gpuacct_record::{CLOCK_SLACK_S, Status};
use gpuacct_slurm::running::LiveJob;

use super::event::{Action, Event, Evidence};
use super::policy::Policy;
use crate::findings::Exempt;
use crate::run::RunDetail;

/// Older data does not show what a job is doing. Nodes send every half minute.
const FRESH_MS: u64 = 90_000;

/// Why a job is left alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spared {
    Working,
    /// It is idle, but not yet for long enough.
    NotYet,
    Exempt,
    NotRunning,
    OtherRun,
    Heterogeneous,
    Unmeasured,
    Stale,
    HardwareFault,
    /// The pass has cancelled as many jobs as it may.
    PassIsFull,
    HasChanged,
    ActionFailed,
}

impl Spared {
    pub fn why(self) -> &'static str {
        match self {
            Self::Working => "a GPU has work, or draws more than idle power",
            Self::NotYet => "it has not been idle for long",
            Self::Exempt => "it is exempt",
            Self::NotRunning => "Slurm does not have it as running",
            Self::OtherRun => "Slurm has another run under its id",
            Self::Heterogeneous => "it is part of a heterogeneous job",
            Self::Unmeasured => "the utilisation or power of a GPU is unknown",
            Self::Stale => "a node's data is not fresh",
            Self::HardwareFault => "a GPU has a hardware fault",
            Self::PassIsFull => "this pass has reached `max_cancels`",
            Self::HasChanged => "it changed during the pass",
            Self::ActionFailed => "the action failed",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Decision {
    Spare(Spared),
    /// Its comment covers its idleness. `is_new` if that has not been stored for this stretch.
    Excuse {
        evidence: Evidence,
        is_new: bool,
    },
    Warn(Evidence),
    /// Its owner has been warned, and still has time.
    Wait(Evidence),
    Cancel(Evidence),
}

impl Decision {
    pub fn evidence(&self) -> Option<&Evidence> {
        match self {
            Self::Spare(_) => None,
            Self::Excuse { evidence, .. } => Some(evidence),
            Self::Warn(evidence) | Self::Wait(evidence) | Self::Cancel(evidence) => Some(evidence),
        }
    }
}

/// Decides about a run, given what slurmctld says of its job id. `exempt` is that of the findings.
pub fn decide(
    run: &RunDetail,
    live: Option<&LiveJob>,
    policy: &Policy,
    exempt: &Exempt,
    now_ms: i64,
) -> Decision {
    let decided = same_run(run, live).and_then(|live| {
        let job = gpuacct_record::JobFacts {
            partition: Some(live.partition.clone()),
            qos: Some(live.qos.clone()),
            ..run.summary.job.clone()
        };
        if exempt.covers(&job) || policy.table().exempt.covers(&job) {
            return Err(Spared::Exempt);
        }
        // Without these, an exemption could not be seen, and nobody could be told.
        let names_accounts =
            !exempt.accounts.is_empty() || !policy.table().exempt.accounts.is_empty();
        if job.user.is_none() || job.account.is_none() && names_accounts {
            return Err(Spared::Unmeasured);
        }
        Ok(next_step(run, live, idleness(run, now_ms)?, policy, now_ms))
    });
    decided.unwrap_or_else(Decision::Spare)
}

fn same_run<'a>(run: &RunDetail, live: Option<&'a LiveJob>) -> Result<&'a LiveJob, Spared> {
    let job = &run.summary.job;
    let live = live
        .filter(|live| live.is_running && run.summary.status == Status::Running)
        .ok_or(Spared::NotRunning)?;
    let has_other_count = job.restart_count.zip(live.restart_count).is_some_and(|(a, b)| a != b);
    if live.job_id != job.job_id
        || has_other_count
        || (live.start_s - job.start_s).abs() > CLOCK_SLACK_S
    {
        Err(Spared::OtherRun)
    } else if live.is_heterogeneous {
        // Its other components may be at work, and would end with it.
        Err(Spared::Heterogeneous)
    } else {
        Ok(live)
    }
}

/// Since when every GPU on every node has been idle.
fn idleness(run: &RunDetail, now_ms: i64) -> Result<Evidence, Spared> {
    let job = &run.summary.job;
    let listed =
        job.node_list.as_deref().and_then(|list| gpuacct_slurm::hostlist::expand(list).ok());
    let has_data =
        |name: &String| run.nodes.iter().any(|node| node.node == *name && !node.gpus.is_empty());
    if !run.is_complete()
        || !listed.is_some_and(|names| !names.is_empty() && names.iter().all(has_data))
    {
        return Err(Spared::Unmeasured);
    } else if run.gpus().any(|gpu| gpu.whole.has_fault()) {
        return Err(Spared::HardwareFault);
    }
    let mut evidence = Evidence { measured_ms: i64::MAX, ..Evidence::default() };
    for node in &run.nodes {
        if node.status != Status::Running {
            return Err(Spared::NotRunning);
        } else if node.span.end_ms.abs_diff(now_ms) > FRESH_MS {
            return Err(Spared::Stale);
        }
        evidence.measured_ms = evidence.measured_ms.min(node.span.end_ms);
        for gpu in &node.gpus {
            let gauges = gpu.whole.gauges.ok_or(Spared::Unmeasured)?;
            let quiet_ms = Some(gauges.quiet_ms.ok_or(Spared::Unmeasured)?).filter(|&ms| ms > 0);
            let since_ms =
                node.span.end_ms.saturating_sub_unsigned(quiet_ms.ok_or(Spared::Working)?);
            evidence.idle_since_ms = evidence.idle_since_ms.max(since_ms);
            evidence.power_mw = evidence.power_mw.max(gauges.power_mw);
            evidence.gpus += gpu.whole.share.as_f64();
        }
    }
    Ok(evidence)
}

fn next_step(
    run: &RunDetail,
    live: &LiveJob,
    idle: Evidence,
    policy: &Policy,
    now_ms: i64,
) -> Decision {
    let limits = policy.limits(&live.partition, &live.qos);
    let excuse_ms = limits.excuse_ms(&live.comment);
    let evidence = Evidence {
        used_s: live.used_s,
        time_limit_s: live.time_limit_s,
        excuse_ms,
        grace_ms: limits.grace_ms,
        ..idle
    };
    // Work since an event has begun a new stretch, for which that event does not count.
    let is_of_stretch = |event: &&Event| {
        event.start_s == live.start_s && evidence.idle_since_ms < event.evidence.measured_ms
    };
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
    // The time must have passed by this host's clock, by the nodes' data, and by Slurm's run time.
    let has_had_time = now_ms.min(evidence.measured_ms)
        >= warning.at_ms.saturating_add_unsigned(grace_ms)
        && live.used_s.saturating_sub(warning.evidence.used_s) * 1000 >= grace_ms;
    // The limits may have been raised since the warning.
    let is_due = has_had_time && Some(idle_ms - limits.warn_ms) >= limits.grace_ms;
    if is_due { Decision::Cancel(evidence) } else { Decision::Wait(evidence) }
}
