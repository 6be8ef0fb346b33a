//! When to ask slurmctld about a job.
//!
//! Questions stay off the job's start path and do not multiply with its nodes. The first node asks
//! as a matter of course, and the second stands in for it. Others ask only when they cannot tell
//! what the job holds, or have reason to think that it is suspended or gone, and then take turns.

use gpuacct_units::millis::BootMs;
use serde::{Deserialize, Serialize};

/// How many of a job's nodes pass on what Slurm says. Two, so that one dead node does not cost the job its name and state.
pub const REPORTING_NODES: usize = 2;
/// The second node is in no hurry, and most jobs have ended before it asks about their start.
const STAND_IN_START_MS: i64 = 60_000;
const STAND_IN_END_MS: i64 = 8_000;
/// Time for the kernel to answer first.
const FIRST_TURN_MS: i64 = 1_000;
/// The time between two nodes' turns. A job then asks at most four questions a second, up to 1,200 nodes.
const TURN_MS: i64 = 250;
const ROUND_MS: i64 = 300_000;
/// Time for slurmctld to hear that the job is over.
const AFTER_END_MS: i64 = 300;
const FIRST_RETRY_MS: i64 = 2_000;
const LAST_RETRY_MS: i64 = 60_000;
const MAX_DETAIL_FAILURES: u32 = 10;
const REFRESH_MS: i64 = 3_600_000;
/// slurmctld forgets a job five minutes after its end, by default.
const GIVE_UP_MS: i64 = 900_000;

/// The schedule of one job's questions.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Inquiry {
    /// This node passes what Slurm says on to the database.
    pub reports: bool,
    /// How long this node waits before each question, by its position in the job.
    #[serde(default)]
    pub turn_ms: i64,
    /// Stays set until the answer comes, so that a new sampler asks again.
    due_ms: Option<BootMs>,
    asked_ms: BootMs,
    /// The pause before the next try. Zero unless the last one failed.
    retry_ms: i64,
    give_up_ms: Option<BootMs>,
    /// How many times in a row the question for the GPUs' detail has failed.
    pub detail_failures: u32,
    /// Slurm no longer knows this run, so [`Self::hurry`] does nothing.
    #[serde(default)]
    is_futile: bool,
    #[serde(skip)]
    in_flight: bool,
    /// Something happened that the answer on its way may not know of.
    #[serde(skip)]
    ask_again_ms: Option<BootMs>,
}

impl Inquiry {
    /// Schedules the first question. `position` is this node's among the job's nodes.
    pub fn open(position: usize, now_ms: BootMs) -> Self {
        let (turn_ms, due_ms) = match position {
            0 => (0, Some(now_ms)),
            1 => (FIRST_TURN_MS, Some(now_ms + STAND_IN_START_MS)),
            _ => (FIRST_TURN_MS + (position as i64 - 1) * TURN_MS % ROUND_MS, None),
        };
        Self {
            reports: position < REPORTING_NODES,
            turn_ms,
            due_ms,
            asked_ms: now_ms,
            ..Self::default()
        }
    }

    /// Asks once an hour: to pass on a changed time limit, or to make sure of a job that has no step
    /// whose end would show.
    pub fn keep_up(&mut self, has_anchor: bool, now_ms: BootMs) {
        if (self.reports || !has_anchor) && now_ms - self.asked_ms >= REFRESH_MS {
            self.hurry(now_ms);
        }
    }

    /// Asks when it is this node's turn, counted from `time_ms`.
    pub fn ask_by(&mut self, time_ms: BootMs) {
        let due_ms = if self.in_flight { &mut self.ask_again_ms } else { &mut self.due_ms };
        *due_ms = Some(due_ms.unwrap_or(BootMs::NEVER).min(time_ms + self.turn_ms));
    }

    /// The same, unless a question is on its way or waiting for a retry.
    pub fn hurry(&mut self, now_ms: BootMs) {
        if !self.in_flight && !self.is_retrying() && !self.is_futile {
            self.ask_by(now_ms);
        }
    }

    pub fn refresh(&mut self, now_ms: BootMs) {
        if self.reports {
            self.ask_by(now_ms);
        }
    }

    /// Calls off the question that was due only to learn which GPUs the job holds.
    pub fn detail_is_known(&mut self, still_needs_row: bool) {
        self.detail_failures = 0;
        if !self.reports && !still_needs_row {
            self.due_ms = None;
        }
    }

    /// Schedules the question for the final state. Slurm shows that only once every epilog has returned.
    pub fn job_closed(&mut self, now_ms: BootMs) {
        self.due_ms = None;
        self.retry_ms = 0;
        self.give_up_ms = Some(now_ms + GIVE_UP_MS);
        self.refresh(now_ms + if self.turn_ms == 0 { AFTER_END_MS } else { STAND_IN_END_MS });
    }

    /// Schedules that question anew, after a reboot or when the Epilog has finished.
    pub fn start_over_if_closed(&mut self, now_ms: BootMs) {
        if self.give_up_ms.is_some() {
            self.job_closed(now_ms);
        }
    }

    pub fn wake_ms(&self) -> BootMs {
        self.due_ms.filter(|_| !self.in_flight).unwrap_or(BootMs::NEVER)
    }

    pub fn sent(&mut self, now_ms: BootMs) {
        self.in_flight = true;
        self.asked_ms = now_ms;
    }

    /// The question has come back, with or without an answer.
    pub fn returned(&mut self) {
        self.in_flight = false;
        self.due_ms = self.ask_again_ms.take();
    }

    /// The answer was the one hoped for.
    pub fn succeeded(&mut self) {
        self.retry_ms = 0;
    }

    /// Whether an answer is on its way or soon asked for, and no try has failed.
    pub fn is_hopeful(&self) -> bool {
        !self.is_idle() && !self.is_retrying()
    }

    pub fn is_retrying(&self) -> bool {
        self.retry_ms > 0
    }

    pub fn retry(&mut self, now_ms: BootMs) {
        self.retry_ms = (self.retry_ms * 4).clamp(FIRST_RETRY_MS, LAST_RETRY_MS);
        let is_hopeless = self.give_up_ms.is_some_and(|give_up_ms| now_ms >= give_up_ms);
        self.due_ms = (!is_hopeless).then_some(now_ms + self.retry_ms + self.turn_ms);
    }

    /// Notes that asking again would not help.
    pub fn stop_hurrying(&mut self) {
        self.is_futile = true;
    }

    /// Stops asking, since nothing is left to learn, or to pass on.
    pub fn finish(&mut self) {
        self.reports = false;
        self.due_ms = None;
    }

    pub fn retries_detail(&self) -> bool {
        (1..MAX_DETAIL_FAILURES).contains(&self.detail_failures)
    }

    pub fn is_idle(&self) -> bool {
        self.due_ms.is_none() && !self.in_flight
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thousand_nodes_that_must_all_ask_send_four_questions_a_second() {
        let mut by_second = [0; 300];
        for position in 0..1000 {
            let mut inquiry = Inquiry::open(position, BootMs(0));
            inquiry.hurry(BootMs(0));
            by_second[inquiry.wake_ms().0 as usize / 1000] += 1;
        }
        assert_eq!(by_second.into_iter().max(), Some(4));
    }

    #[test]
    fn a_job_that_completes_for_ten_seconds_is_asked_about_three_times() {
        let mut inquiry = Inquiry::open(0, BootMs(0));
        inquiry.job_closed(BootMs(0));
        let asked_ms = [(); 3].map(|()| {
            let now_ms = inquiry.wake_ms();
            inquiry.sent(now_ms);
            inquiry.returned();
            inquiry.retry(now_ms);
            now_ms.0
        });
        assert_eq!(asked_ms, [300, 2300, 10_300]);
    }
}
