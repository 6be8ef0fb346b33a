//! The NVIDIA driver, behind deadlines.
//!
//! Any NVML call can hang for ever, so each card has a thread of its own and the caller never
//! makes a call itself. A card that does not answer costs only its own readings.

mod counters;
mod describe;
mod gate;
mod gpm;
mod processes;
#[allow(unsafe_code)]
mod raw;
mod reader;
mod worker;

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use gpuacct_record::doctor::Fixable;
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use worker::{Answer, Identity, Request};

use crate::clock::Moment;
use crate::gpus::{Condition, Gpus, Patience, ReadOptions};
use crate::measure::{Card, Reading, XidEvent};

/// How long one wait for an Xid lasts, and so how long letting go of NVML can take.
const XID_WAIT: Duration = Duration::from_millis(200);
/// How many requests a card may have waiting. Two, so that a job's last reading can queue behind a tick's.
const MAX_UNANSWERED: u32 = 2;

/// An attachment to NVML. While it lasts, cards cannot be reset.
pub struct Session {
    nvml: Arc<Nvml>,
    links: Vec<Link>,
    answers: Receiver<(usize, Answer)>,
    xids: Receiver<(raw::Handle, XidEvent)>,
    stop: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

/// The caller's end of a card's thread.
struct Link {
    requests: Sender<Request>,
    identity: Option<Identity>,
    /// It has answered once, if only to say that the card cannot be opened.
    has_answered: bool,
    unanswered: u32,
    /// When it last got anywhere, or was given work after having none.
    heard: Instant,
    /// A caller has given up on it, so the next does not wait.
    is_overdue: bool,
    watching: bool,
    readings: Vec<Reading>,
}

impl Link {
    fn card(&self) -> Option<&Card> {
        self.identity.as_ref().map(|identity| &identity.card)
    }

    fn is_on(&self, uuid: &str) -> bool {
        self.card().is_some_and(|card| card.device.uuid == uuid)
    }

    fn ask(&mut self, request: Request) {
        if self.unanswered == 0 {
            self.heard = Instant::now();
        }
        if self.unanswered < MAX_UNANSWERED && self.requests.send(request).is_ok() {
            self.unanswered += 1;
        }
    }

    fn take_answer(&mut self, answer: Answer) {
        self.heard = Instant::now();
        match answer {
            Answer::Progress => return,
            Answer::Identity(identity) => self.identity = identity.or(self.identity.take()),
            Answer::Reading(reading) => self.readings.push(*reading),
        }
        self.unanswered -= 1;
        (self.has_answered, self.is_overdue) = (true, false);
    }
}

impl Session {
    /// Starts NVML, which can block for ever. Cards that are slow to wake are not yet among
    /// [`Gpus::cards`] when it returns.
    pub fn attach(library: &Path) -> Result<Self> {
        let nvml =
            Nvml::builder().lib_path(library.as_os_str()).init().map_err(|error| match error {
                NvmlError::LibloadingError(cause) => Fixable::new(
                    format!("cannot load NVML ({cause})"),
                    "install the NVIDIA driver, or set nvml_library under [sampler]",
                ),
                error => Fixable::new(
                    format!("cannot start NVML: {error}"),
                    "check that nvidia-smi works",
                ),
            })?;
        let nvml = Arc::new(nvml);
        let count = nvml.device_count().context("NVML cannot count the cards")?;
        let events = raw::XidSet::new(nvml.clone()).map(Arc::new);
        let (xid_sender, xids) = mpsc::channel();
        let (outbox, answers) = mpsc::channel();
        let mut session =
            Self { nvml, links: vec![], answers, xids, stop: Arc::default(), threads: vec![] };

        for index in 0..count {
            let (requests, inbox) = mpsc::channel();
            let nvml = session.nvml.clone();
            let events = events.clone();
            let outbox = outbox.clone();
            session.spawn("card", move || worker::serve(&nvml, index, events, &inbox, &outbox))?;
            session.links.push(Link {
                requests,
                identity: None,
                has_answered: false,
                unanswered: 0,
                heard: Instant::now(),
                is_overdue: false,
                watching: false,
                readings: vec![],
            });
        }
        session.identify();
        if let Some(events) = events {
            let stop = session.stop.clone();
            session.spawn("xids", move || watch_xids(&events, &stop, &xid_sender))?;
        }
        Ok(session)
    }

    /// Starts NVML and waits for every card to wake. None if NVML itself has not started in time.
    pub fn attach_within(library: &Path, patience: Duration) -> Option<Result<Self>> {
        let ((attached, session), library) = (mpsc::channel(), library.to_owned());
        let started = Instant::now();
        thread::spawn(move || drop(attached.send(Self::attach(&library))));
        Some(session.recv_timeout(patience).ok()?.map(|mut session| {
            for link in &mut session.links {
                link.is_overdue = false;
            }
            session.wait(Patience::until_awake(patience.saturating_sub(started.elapsed())));
            session
        }))
    }

    fn spawn(&mut self, name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
        self.threads.push(thread::Builder::new().name(name.into()).spawn(work)?);
        Ok(())
    }

    /// Takes in the answers that have come.
    fn collect(&mut self) {
        for (index, answer) in self.answers.try_iter() {
            self.links[index].take_answer(answer);
        }
    }

    fn wait(&mut self, patience: Patience) {
        let deadline = Instant::now() + patience.total;
        while self.links.iter().any(|link| link.unanswered > 0 && !link.is_overdue) {
            let left = patience.silence.min(deadline.saturating_duration_since(Instant::now()));
            match self.answers.recv_timeout(left) {
                Ok((index, answer)) => self.links[index].take_answer(answer),
                Err(_) => {
                    self.links.iter_mut().for_each(|link| link.is_overdue = link.unanswered > 0)
                }
            }
        }
    }
}

impl Gpus for Session {
    fn identify(&mut self) {
        self.collect();
        for link in &mut self.links {
            link.ask(Request::Identify);
        }
        self.wait(Patience::SHORT);
    }

    fn cards(&mut self) -> Vec<Card> {
        self.collect();
        self.links.iter().filter_map(Link::card).cloned().collect()
    }

    fn condition(&mut self) -> Condition {
        self.collect();
        let links = || self.links.iter();
        // A card that is being sampled gets somewhere every second, which says nothing of the others.
        let involved = links().filter(|link| link.unanswered > 0 || !link.watching);
        let is_waiting = links().any(|link| link.unanswered > 0);
        Condition {
            silent_cards: links().filter(|link| !link.has_answered).count(),
            failed_cards: links()
                .filter(|link| link.has_answered && link.identity.is_none())
                .count(),
            lacks_persistence: links()
                .flat_map(|link| &link.identity)
                .any(|card| card.is_persistent == Some(false)),
            silence: involved.map(|link| link.heard.elapsed()).min().filter(|_| is_waiting),
        }
    }

    fn read(
        &mut self,
        at: Moment,
        patience: Patience,
        wanted: &dyn Fn(&str) -> Option<ReadOptions>,
    ) -> Vec<(Card, Reading)> {
        self.collect();
        for link in &mut self.links {
            if let Some(options) = link.card().and_then(|card| wanted(&card.device.uuid)) {
                link.watching = true;
                link.ask(Request::Read(at, options));
            }
        }
        self.wait(patience);
        let mut readings = Vec::new();
        for link in &mut self.links {
            let taken = std::mem::take(&mut link.readings);
            readings.extend(taken.into_iter().filter_map(|r| Some((link.card()?.clone(), r))));
        }
        readings
    }

    fn awaits(&self, uuid: &str) -> bool {
        self.links.iter().any(|link| link.is_on(uuid) && link.unanswered > 0)
    }

    fn rest(&mut self, in_use: &dyn Fn(&str) -> bool) {
        for link in self.links.iter_mut().filter(|link| link.watching) {
            if link.card().is_some_and(|card| !in_use(&card.device.uuid)) {
                link.watching = false;
                let _ = link.requests.send(Request::Rest);
            }
        }
    }

    fn take_xids(&mut self) -> Vec<(String, XidEvent)> {
        let identities = || self.links.iter().flat_map(|link| &link.identity);
        let named = |(handle, event)| {
            let known = identities().find(|known| known.handle == handle)?;
            Some((known.card.device.uuid.clone(), event))
        };
        self.xids.try_iter().filter_map(named).collect()
    }

    fn detach(self: Box<Self>) {
        let Self { nvml, links, stop, threads, .. } = *self;
        stop.store(true, Ordering::Relaxed);
        drop(links);
        for thread in threads {
            thread.thread().unpark();
            let _ = thread.join();
        }
        drop(nvml);
    }
}

/// Keeps standard output for the caller alone. The library may print there, as NVIDIA's stub does.
pub fn take_stdout() -> io::Result<File> {
    let own = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdout(File::options().write(true).open("/dev/null")?)?;
    Ok(own)
}

/// Passes Xids on. It has its own thread, because the worst Xids come just when their card stops answering.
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
