//! The NVIDIA driver, behind deadlines.
//!
//! Any NVML call can hang for ever, so each card has a thread of its own and the caller never
//! makes a call itself. A card that does not answer costs only its own readings.

mod describe;
#[allow(unsafe_code)]
mod raw;
mod reader;
mod worker;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

pub use reader::Options;
use worker::{Answer, Request};

use crate::clock::Moment;
use crate::measure::{Card, Reading, XidEvent};

const PATIENCE: Duration = Duration::from_millis(700);
/// Also how long letting go of NVML can take.
const XID_WAIT: Duration = Duration::from_millis(200);

/// An attachment to NVML. While it lasts, cards cannot be reset.
pub struct Session {
    nvml: Arc<Nvml>,
    links: Vec<Link>,
    xids: Receiver<(raw::Handle, XidEvent)>,
    stop: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

/// The caller's end of a card's thread.
struct Link {
    identity: Option<(Card, raw::Handle)>,
    requests: Sender<Request>,
    answers: Receiver<Answer>,
    /// When the request that is still unanswered was made.
    asked: Option<Instant>,
    watching: bool,
    readings: Vec<Reading>,
}

impl Link {
    fn card(&self) -> Option<&Card> {
        self.identity.as_ref().map(|(card, _)| card)
    }

    fn ask(&mut self, request: Request) {
        self.collect(Duration::ZERO);
        if self.asked.is_none() && self.requests.send(request).is_ok() {
            self.asked = Some(Instant::now());
        }
    }

    /// Waits until `patience` after the request, so a hung card delays only one caller.
    fn collect(&mut self, patience: Duration) {
        let Some(asked) = self.asked else { return };
        match self.answers.recv_timeout(patience.saturating_sub(asked.elapsed())) {
            Ok(Answer::Identity(identity)) => self.identity = identity.or(self.identity.take()),
            Ok(Answer::Reading(reading)) => self.readings.push(*reading),
            Err(mpsc::RecvTimeoutError::Timeout) => return,
            Err(mpsc::RecvTimeoutError::Disconnected) => {}
        }
        self.asked = None;
    }
}

impl Session {
    /// Can block for ever in the driver.
    pub fn attach(library: &Path) -> Result<Self> {
        let nvml = Nvml::builder().lib_path(library.as_os_str()).init().map_err(|error| match error {
            NvmlError::LibloadingError(cause) => anyhow!(
                "cannot load NVML ({cause}); install the NVIDIA driver, or set nvml_library under [sampler]"
            ),
            error => anyhow!("cannot start NVML: {error}; check that nvidia-smi works"),
        })?;
        let nvml = Arc::new(nvml);
        let count = nvml.device_count().context("NVML cannot count the cards")?;
        let events = raw::XidSet::new(nvml.clone()).map(Arc::new);
        let (xid_sender, xids) = mpsc::channel();
        let mut session = Self { nvml, links: vec![], xids, stop: Arc::default(), threads: vec![] };

        for index in 0..count {
            let ((requests, inbox), (outbox, answers)) = (mpsc::channel(), mpsc::channel());
            let (nvml, events) = (session.nvml.clone(), events.clone());
            session.spawn("card", move || worker::serve(&nvml, index, events, &inbox, &outbox))?;
            let link = Link {
                identity: None,
                requests,
                answers,
                asked: None,
                watching: false,
                readings: vec![],
            };
            session.links.push(link);
        }
        session.identify();
        if let Some(events) = events {
            let stop = session.stop.clone();
            session.spawn("xids", move || watch_xids(&events, &stop, &xid_sender))?;
        }
        Ok(session)
    }

    pub fn attach_within(library: &Path, patience: Duration) -> Result<Self> {
        let ((attached, session), library) = (mpsc::channel(), library.to_owned());
        thread::spawn(move || drop(attached.send(Self::attach(&library))));
        session
            .recv_timeout(patience)
            .map_err(|_| anyhow!("NVML did not start in {} s", patience.as_secs()))?
    }

    fn spawn(&mut self, name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
        self.threads.push(thread::Builder::new().name(name.into()).spawn(work)?);
        Ok(())
    }

    /// Looks at every card again, since MIG instances can change.
    pub fn identify(&mut self) {
        self.links.iter_mut().for_each(|link| link.ask(Request::Identify));
        self.links.iter_mut().for_each(|link| link.collect(PATIENCE));
    }

    /// In NVML's order, without the cards that have not answered.
    pub fn cards(&mut self) -> Vec<Card> {
        self.links.iter_mut().for_each(|link| link.collect(Duration::ZERO));
        self.links.iter().filter_map(Link::card).cloned().collect()
    }

    /// Whether [`Self::cards`] is all of them.
    pub fn is_complete(&self) -> bool {
        self.links.iter().all(|link| link.identity.is_some())
    }

    /// Reads, at once, the cards for which `wanted` has options. They are then watched until
    /// [`Self::rest`]. Readings that missed an earlier deadline come along, oldest first.
    pub fn read(
        &mut self,
        at: Moment,
        wanted: impl Fn(&str) -> Option<Options>,
    ) -> Vec<(Card, Reading)> {
        for link in &mut self.links {
            if let Some(options) = link.card().and_then(|card| wanted(&card.device.uuid)) {
                link.watching = true;
                link.ask(Request::Read(at, options));
            }
        }
        let mut readings = Vec::new();
        for link in &mut self.links {
            link.collect(PATIENCE);
            let taken = std::mem::take(&mut link.readings);
            readings.extend(taken.into_iter().filter_map(|r| Some((link.card()?.clone(), r))));
        }
        readings
    }

    /// Stops watching the cards that are not `in_use`.
    pub fn rest(&mut self, in_use: impl Fn(&str) -> bool) {
        for link in self.links.iter_mut().filter(|link| link.watching) {
            if link.card().is_some_and(|card| !in_use(&card.device.uuid)) {
                link.watching = false;
                let _ = link.requests.send(Request::Rest);
            }
        }
    }

    /// With the UUID of each one's card.
    pub fn take_xids(&self) -> Vec<(String, XidEvent)> {
        let identities = || self.links.iter().filter_map(|link| link.identity.as_ref());
        let named = |(handle, event)| {
            let (card, _) = identities().find(|(_, known)| *known == handle)?;
            Some((card.device.uuid.clone(), event))
        };
        self.xids.try_iter().filter_map(named).collect()
    }

    /// Whether some thread is inside a call that has overrun its deadline.
    pub fn is_stuck(&mut self) -> bool {
        self.links.iter_mut().for_each(|link| link.collect(PATIENCE));
        self.links.iter().any(|link| link.asked.is_some())
    }

    /// Returns whether NVML was let go of in time. If not, that goes on in the background.
    pub fn detach(self) -> bool {
        let Self { nvml, links, stop, threads, .. } = self;
        stop.store(true, Ordering::Relaxed);
        drop(links);
        let (done, finished) = mpsc::channel::<()>();
        thread::spawn(move || {
            for thread in threads {
                thread.thread().unpark();
                let _ = thread.join();
            }
            drop((nvml, done));
        });
        finished.recv_timeout(PATIENCE) == Err(mpsc::RecvTimeoutError::Disconnected)
    }
}

/// On its own thread, because the worst Xids come just when their card stops answering.
fn watch_xids(events: &raw::XidSet, stop: &AtomicBool, xids: &Sender<(raw::Handle, XidEvent)>) {
    while !stop.load(Ordering::Relaxed) {
        let started = Instant::now();
        match events.wait(XID_WAIT) {
            Some((handle, code, gpu_instance_id)) => {
                let event = XidEvent { boot_ms: Moment::now().boot_ms, code, gpu_instance_id };
                let _ = xids.send((handle, event));
                // Bounds the work that a card in a storm of Xids can cause.
                thread::park_timeout(Duration::from_millis(1));
            }
            None => thread::park_timeout(XID_WAIT.saturating_sub(started.elapsed())),
        }
    }
}
