//! The caller's end of a card's thread.

use std::collections::BTreeSet;
use std::sync::mpsc::Sender;
use std::time::Instant;

use super::worker::{Answer, Identity, LastProgress, Request};
use crate::host::Occupant;
use crate::measure::{Card, Reading};
use crate::power::Limit;

/// How many requests a card may have waiting. Two, so that a job's last reading can queue behind a tick's.
const MAX_UNANSWERED: u32 = 2;

pub struct Link {
    pub requests: Sender<Request>,
    pub identity: Option<Identity>,
    /// When it first answered, if only to say that the card cannot be opened.
    pub answered_at: Option<Instant>,
    pub unanswered: u32,
    pub progress: LastProgress,
    /// A caller has given up on it, so the next does not wait.
    pub is_overdue: bool,
    pub watching: bool,
    pub readings: Vec<Reading>,
    pub jobs: Option<BTreeSet<Occupant>>,
    pub power_limit: Option<Result<Limit, String>>,
}

impl Link {
    pub fn new(requests: Sender<Request>) -> Self {
        Self {
            requests,
            identity: None,
            answered_at: None,
            unanswered: 0,
            progress: LastProgress::now(),
            is_overdue: false,
            watching: false,
            readings: vec![],
            jobs: None,
            power_limit: None,
        }
    }

    pub fn card(&self) -> Option<&Card> {
        self.identity.as_ref().map(|identity| &identity.card)
    }

    pub fn is_on(&self, uuid: &str) -> bool {
        self.card().is_some_and(|card| card.device.uuid == uuid)
    }

    pub fn is_awaited(&self) -> bool {
        self.unanswered > 0 && !self.is_overdue
    }

    pub fn ask(&mut self, request: Request) {
        if self.unanswered == 0 {
            self.progress.note();
        }
        if self.unanswered < MAX_UNANSWERED && self.requests.send(request).is_ok() {
            self.unanswered += 1;
        }
    }

    pub fn take_answer(&mut self, answer: Answer) {
        self.progress.note();
        match answer {
            Answer::Identity(identity) => self.identity = identity.or(self.identity.take()),
            Answer::Reading(reading) => self.readings.push(*reading),
            Answer::Jobs(jobs) => self.jobs = jobs,
            Answer::PowerLimit(limit) => self.power_limit = limit,
        }
        self.unanswered -= 1;
        self.answered_at.get_or_insert_with(Instant::now);
        self.is_overdue = false;
    }
}
