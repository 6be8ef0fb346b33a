//! The thread that owns one card.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use nvml_wrapper::Nvml;

use super::raw::{Handle, XidSet};
use super::reader::Reader;
use crate::clock::Moment;
use crate::gpus::ReadOptions;
use crate::measure::{Card, Reading};

const GLANCE_PERIOD: Duration = Duration::from_secs(1);
/// Just after a job starts, so that a one-second job has a memory peak too.
const EARLY_GLANCE_PERIOD: Duration = Duration::from_millis(200);
const EARLY_PHASE: Duration = Duration::from_secs(3);

pub enum Request {
    Identify,
    Read(Moment, ReadOptions),
    Rest,
}

/// A card that has said what it is.
pub struct Identity {
    pub card: Card,
    pub handle: Handle,
    pub is_persistent: Option<bool>,
}

pub enum Answer {
    Identity(Box<Option<Identity>>),
    Reading(Box<Reading>),
    /// The answer is on its way.
    Progress,
}

/// Every card answers on the same channel, with its index.
pub fn serve(
    nvml: &Nvml,
    index: u32,
    mut unregistered: Option<Arc<XidSet>>,
    requests: &Receiver<Request>,
    answers: &Sender<(usize, Answer)>,
) {
    let send = |answer| drop(answers.send((index as usize, answer)));
    let mut reader: Option<Reader> = None;
    let mut next_glance: Option<Instant> = None;
    let mut early_until = Instant::now();
    loop {
        let wait =
            next_glance.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()));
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
                    is_persistent: reader.is_persistent(),
                });
                send(Answer::Identity(Box::new(identity)));
                continue;
            }
            (Ok(Request::Read(at, _)), None) => {
                let reading = Reading { at, ..Reading::default() };
                send(Answer::Reading(Box::new(reading)));
                continue;
            }
            (Ok(Request::Rest), _) | (_, None) => {
                reader.iter_mut().for_each(Reader::rest);
                next_glance = None;
                continue;
            }
            (Ok(Request::Read(at, options)), Some(reader)) => {
                if options.job_starts {
                    early_until = Instant::now() + EARLY_PHASE;
                }
                let reading = reader.read(at, options, &|| send(Answer::Progress));
                send(Answer::Reading(Box::new(reading)));
            }
            (Err(RecvTimeoutError::Timeout), Some(reader)) => reader.glance(),
        }
        let now = Instant::now();
        next_glance =
            Some(now + if now < early_until { EARLY_GLANCE_PERIOD } else { GLANCE_PERIOD });
    }
}
