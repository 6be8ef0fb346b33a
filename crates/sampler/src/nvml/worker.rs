//! The thread that owns one card.

use std::collections::BTreeSet;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use gpuacct_units::millis::BootMs;
use nvml_wrapper::Nvml;

use super::kernel_log::PciAddress;
use super::power;
use super::raw::{Handle, XidSet};
use super::reader::Reader;
use crate::clock::{self, Moment};
use crate::gpus::ReadOptions;
use crate::host::Occupant;
use crate::measure::{Card, Reading, XidEvent};
use crate::power::{Change, Limit};

const GLANCE_PERIOD_MS: i64 = 1_000;
/// Just after a job starts, so that a one-second job has a memory peak too.
const EARLY_GLANCE_PERIOD_MS: i64 = 200;
const EARLY_PHASE_MS: i64 = 3_000;
/// Puts the glance that is due with the next tick after it, so that the tick's reading replaces it.
const GLANCE_DELAY_MS: i64 = 20;

pub enum Request {
    Identify,
    Read(Moment, ReadOptions),
    ListJobs,
    PowerLimit(Option<Change>),
    Rest,
}

/// A card that has said what it is.
pub struct Identity {
    pub card: Card,
    pub handle: Handle,
    pub address: Option<PciAddress>,
    pub is_persistent: Option<bool>,
}

pub enum Answer {
    Identity(Box<Option<Identity>>),
    Reading(Box<Reading>),
    Jobs(Option<BTreeSet<Occupant>>),
    PowerLimit(Option<Result<Limit, String>>),
}

/// What the session's threads send to its owner.
pub enum Message {
    /// From the card with this index.
    Card(usize, Answer),
    Xid(Handle, XidEvent),
    /// The request for Xids with this time has been answered.
    XidsFetched(Moment),
}

/// When a card's thread last got anywhere, or was given work after having none. It is shared and not
/// sent as a message, which would wake the caller several times for each reading.
#[derive(Clone)]
pub struct LastProgress(Arc<Mutex<Instant>>);

impl LastProgress {
    pub fn now() -> Self {
        Self(Arc::new(Mutex::new(Instant::now())))
    }

    pub fn note(&self) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
    }

    pub fn time(&self) -> Instant {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Every card answers on the same channel, with its index.
pub fn serve(
    nvml: &Nvml,
    index: u32,
    mut unregistered: Option<Arc<XidSet>>,
    requests: &Receiver<Request>,
    messages: &Sender<Message>,
    progress: &LastProgress,
) {
    let send = |answer| drop(messages.send(Message::Card(index as usize, answer)));
    let mut reader: Option<Reader> = None;
    let mut schedule: Option<Schedule> = None;
    loop {
        let next_ms = schedule.map(|schedule| schedule.next_ms(Moment::now().boot_ms));
        let wait = next_ms.map_or(Duration::MAX, |ms| clock::time_until(BootMs(ms)));
        match (requests.recv_timeout(wait), &mut reader) {
            (Err(RecvTimeoutError::Disconnected), _) => return,
            (Ok(Request::Identify), _) => {
                reader = Reader::new(nvml, index, reader.take());
                if let Some((reader, events)) = reader.as_ref().zip(unregistered.take()) {
                    events.register(reader.device());
                }
                let identity = reader.as_ref().map(|reader| Identity {
                    card: reader.card().clone(),
                    handle: Handle::of(reader.device()),
                    address: reader.address(),
                    is_persistent: reader.is_persistent(),
                });
                send(Answer::Identity(Box::new(identity)));
            }
            (Ok(Request::ListJobs), reader) => {
                send(Answer::Jobs(reader.as_ref().and_then(Reader::jobs)));
            }
            (Ok(Request::PowerLimit(change)), reader) => {
                let limit = reader.as_mut().map(|it| power::carry_out(it.device_mut(), change));
                send(Answer::PowerLimit(limit.map(|it| it.map_err(|error| error.to_string()))));
            }
            (Ok(Request::Read(at, _)), None) => {
                let reading = Reading { at, ..Reading::default() };
                send(Answer::Reading(Box::new(reading)));
            }
            (Ok(Request::Rest), _) | (_, None) => {
                reader.iter_mut().for_each(Reader::rest);
                schedule = None;
            }
            (Ok(Request::Read(at, options)), Some(reader)) => {
                let early_until_ms = match schedule {
                    _ if options.job_starts => at.boot_ms + EARLY_PHASE_MS,
                    Some(earlier) => earlier.early_until_ms,
                    None => at.boot_ms,
                };
                schedule = Some(Schedule { read_ms: at.boot_ms, early_until_ms });
                let reading = reader.read(at, options, &|| progress.note());
                send(Answer::Reading(Box::new(reading)));
            }
            (Err(RecvTimeoutError::Timeout), Some(reader)) => reader.watch(),
        }
    }
}

/// When to glance at a card between readings. Cards that are read together are also glanced at
/// together, because waking a core costs more than a glance does.
#[derive(Clone, Copy)]
struct Schedule {
    read_ms: i64,
    early_until_ms: i64,
}

impl Schedule {
    /// When the next glance is due. That is at least half a period away, so a slow driver gets a rest.
    fn next_ms(self, now_ms: i64) -> i64 {
        let is_early = now_ms < self.early_until_ms;
        let period_ms = if is_early { EARLY_GLANCE_PERIOD_MS } else { GLANCE_PERIOD_MS };
        let left_ms = period_ms - (now_ms - self.read_ms - GLANCE_DELAY_MS).rem_euclid(period_ms);
        now_ms + if left_ms < period_ms / 2 { left_ms + period_ms } else { left_ms }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cards_that_took_different_times_to_read_are_glanced_at_together() {
        let schedule = Schedule { read_ms: 10_000, early_until_ms: 0 };
        let next_ms = |now_ms| schedule.next_ms(now_ms);
        assert_eq!([10_001, 10_045, 11_020, 11_700].map(next_ms), [11_020, 11_020, 12_020, 13_020]);
        let young = Schedule { early_until_ms: 13_000, ..schedule };
        assert_eq!(young.next_ms(10_001), 10_220);
    }
}
