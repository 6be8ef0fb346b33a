//! The caller's end of a card's thread.

use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use super::worker::{Answer, Identity, Request};
use crate::measure::{Card, Reading};

/// How many requests a card may have waiting. Two, so that a job's last reading can queue behind a tick's.
const MAX_UNANSWERED: u32 = 2;

/// When a card's thread last got anywhere, or was given work after having none. It is shared and not
/// sent as a message, which would wake the caller several times for each reading.
#[derive(Clone)]
pub struct LastProgress(Arc<Mutex<Instant>>);

impl LastProgress {
    pub fn note(&self) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
    }

    pub fn time(&self) -> Instant {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Link {
    pub requests: Sender<Request>,
    pub identity: Option<Identity>,
    /// It has answered once, if only to say that the card cannot be opened.
    pub has_answered: bool,
    pub unanswered: u32,
    pub progress: LastProgress,
    /// A caller has given up on it, so the next does not wait.
    pub is_overdue: bool,
    pub watching: bool,
    pub readings: Vec<Reading>,
}

impl Link {
    pub fn new(requests: Sender<Request>) -> Self {
        Self {
            requests,
            identity: None,
            has_answered: false,
            unanswered: 0,
            progress: LastProgress(Arc::new(Mutex::new(Instant::now()))),
            is_overdue: false,
            watching: false,
            readings: vec![],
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
        }
        self.unanswered -= 1;
        (self.has_answered, self.is_overdue) = (true, false);
    }
}
