//! The deeds that carry one decision out, in their order, and what follows if one of them fails.

use std::collections::VecDeque;

use super::decide::{Decision, Judged};
use super::event::Action;
use super::spared::Spared;
use crate::run::RunDetail;

/// A pass claims the slot of time that it is in, and the next one. So a pass that is killed keeps
/// others from the job for two slots at most, and passes on both sides of a slot's end still meet.
const SLOT_MS: i64 = 15 * 60_000;

/// One thing for the reporter to do about a job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Deed {
    /// Claim a key in the store. If another pass has it, the act is left to that pass.
    Claim(String),
    /// The same for a run's one reminder. If that has been sent, only the mail is left out.
    ClaimReminder(String),
    Release(String),
    /// Mail the owner.
    Mail,
    /// Write the warning to the job's log.
    Tell,
    Store(Action),
    Cancel,
}

/// How a deed went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// The key had been claimed before.
    Taken,
    Failed,
    /// The mail command was killed, and may or may not have sent the mail.
    Unsure,
}

/// What is claimed when a run's owner is first told that it is idle, by `notify` or by `reclaim`.
pub fn reminder_key(run: &RunDetail) -> String {
    format!("idle {}", run.stay_id(run.nodes.first().map_or("", |first| &first.node)))
}

/// What is left to do about one job.
#[derive(Debug, Default)]
pub struct Act {
    deeds: VecDeque<Deed>,
    /// The keys to release if the act fails, so that the next pass tries again.
    held: Vec<String>,
    /// Why the decision was not carried out.
    pub failure: Option<Spared>,
}

impl Act {
    /// `now_ms` is this host's wall clock.
    pub fn new(job: &Judged, now_ms: i64) -> Self {
        let reminder = Deed::ClaimReminder(reminder_key(&job.run));
        let mut deeds = Vec::new();
        match job.decision {
            Decision::Remind(_) => deeds.extend([reminder, Deed::Mail]),
            Decision::Excuse { is_new: true, .. } => {
                deeds.extend(claims("excuse", job, now_ms));
                deeds.push(Deed::Store(Action::Excused));
            }
            Decision::Warn(evidence) => {
                deeds.extend(claims("warning", job, now_ms));
                // A first warning that threatens nothing says no more than the reminder.
                let is_first = job.run.reclaims.iter().all(|it| it.action != Action::Warned);
                deeds.extend((is_first && evidence.grace_ms.is_none()).then_some(reminder));
                // The warning is stored, and its time begins to run, only once the mail has gone.
                deeds.extend([Deed::Mail, Deed::Store(Action::Warned)]);
                deeds.extend(job.live.as_ref().is_some_and(|it| it.has_log).then_some(Deed::Tell));
            }
            Decision::Cancel(_) => {
                deeds.extend(claims("cancel", job, now_ms));
                // It is stored first, so that no job is ever cancelled without a record.
                deeds.extend([Deed::Store(Action::Cancelled), Deed::Cancel]);
            }
            Decision::Spare(_)
            | Decision::Excuse { .. }
            | Decision::Wait(_)
            | Decision::AwaitData(_) => {}
        }
        Self { deeds: deeds.into(), ..Self::default() }
    }

    /// None when the act is over.
    pub fn deed(&self) -> Option<&Deed> {
        self.deeds.front()
    }

    /// Takes in how [`Self::deed`] went.
    pub fn after(&mut self, outcome: Outcome) {
        let Some(deed) = self.deeds.pop_front() else { return };
        match (deed, outcome) {
            (Deed::Claim(key) | Deed::ClaimReminder(key), Outcome::Done) => self.held.push(key),
            (Deed::Claim(_), Outcome::Taken) => self.deeds.clear(),
            (Deed::ClaimReminder(_), Outcome::Taken) => self.deeds.retain(|it| *it != Deed::Mail),
            // From here on the keys are kept, so that a failure does not repeat the mail at once.
            (Deed::Mail, Outcome::Done) => self.held.clear(),
            (Deed::Mail, Outcome::Unsure) => self.fail(vec![]),
            (Deed::Tell | Deed::Release(_), _) | (_, Outcome::Done) => {}
            (Deed::Cancel, _) => self.fail(vec![Deed::Store(Action::CancelFailed)]),
            _ => {
                let releases = self.held.drain(..).map(Deed::Release).collect();
                self.fail(releases);
            }
        }
    }

    /// Leaves [`Self::deed`] undone, and the rest as if it had failed.
    pub fn give_up(&mut self, why: Spared) {
        self.after(Outcome::Failed);
        self.failure = Some(why);
    }

    fn fail(&mut self, last_deeds: Vec<Deed>) {
        self.deeds = last_deeds.into();
        self.failure = Some(Spared::ActionFailed);
    }
}

/// The claims that keep two passes from doing the same step. The count of events tells the step from
/// the run's earlier ones. A cancellation is not counted, since it is stored while it is under way.
fn claims(step: &str, job: &Judged, now_ms: i64) -> [Deed; 2] {
    let facts = &job.run.summary.job;
    let start_s = job.live.as_ref().map_or(facts.start_s, |live| live.start_s);
    let events = job.run.reclaims.iter().filter(|it| it.action != Action::Cancelled).count();
    let name = format!("reclaim {step} {} {} {start_s} {events}", facts.cluster, facts.job_id);
    [0, 1].map(|later| Deed::Claim(format!("{name} {}", now_ms / SLOT_MS + later)))
}
