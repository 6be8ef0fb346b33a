//! The NVIDIA driver, behind deadlines.
//!
//! Any NVML call can hang for ever, so each card has a thread of its own and the caller never
//! makes a call itself. A card that does not answer costs only its own readings.

mod counters;
mod describe;
mod gate;
mod gpm;
mod kernel_log;
mod link;
mod look;
mod nvlink;
mod power;
mod processes;
#[allow(unsafe_code)]
mod raw;
mod reader;
mod worker;
mod xids;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use gpuacct_record::doctor::Fixable;
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

pub use kernel_log::{KernelLog, LogFollower, LoggedXid, PciAddress};
use link::Link;
pub use look::look;
pub use power::note_capped_cards;
use worker::{Message, Request};

use crate::clock::Moment;
use crate::gpus::{Condition, Gpus, Patience, ReadOptions};
use crate::host::Occupant;
use crate::measure::{Card, Reading, XidEvent};
use crate::power::{Answers, Orders};

/// An attachment to NVML. While it lasts, cards cannot be reset.
pub struct Session {
    nvml: Arc<Nvml>,
    links: Vec<Link>,
    messages: Receiver<Message>,
    /// None if the driver has no events.
    xid_requests: Option<Sender<Moment>>,
    /// The time of the latest request for Xids, until it is answered.
    xids_asked_ms: Option<i64>,
    /// A caller has given up on that answer, so the next does not wait.
    are_xids_overdue: bool,
    xids: Vec<(raw::Handle, XidEvent)>,
    /// Those from before this attachment.
    logged_xids: Vec<(PciAddress, XidEvent)>,
    threads: Vec<JoinHandle<()>>,
}

impl Session {
    /// Starts NVML, which can block for ever. Cards that are slow to wake are not yet among
    /// [`Gpus::cards`] when it returns.
    pub fn attach(library: &Path) -> Result<Self> {
        let nvml = start(library)?;
        raw::keep_loaded(library);
        let nvml = Arc::new(nvml);
        let count = nvml.device_count().context("NVML cannot count the cards")?;
        let events = raw::XidSet::new(nvml.clone()).map(Arc::new);
        let (outbox, messages) = mpsc::channel();
        let mut session = Self {
            nvml,
            links: vec![],
            messages,
            xid_requests: None,
            xids_asked_ms: None,
            are_xids_overdue: false,
            xids: vec![],
            logged_xids: vec![],
            threads: vec![],
        };

        for index in 0..count {
            let (requests, inbox) = mpsc::channel();
            let link = Link::new(requests);
            let nvml = session.nvml.clone();
            let events = events.clone();
            let outbox = outbox.clone();
            let progress = link.progress.clone();
            session.spawn("card", move || {
                worker::serve(&nvml, index, events, &inbox, &outbox, &progress)
            })?;
            session.links.push(link);
        }
        if let Some(events) = events {
            let (requests, inbox) = mpsc::channel();
            session.spawn("xids", move || xids::serve(&events, &inbox, &outbox))?;
            session.xid_requests = Some(requests);
        }
        session.identify();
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

    /// Adds the Xids that came while NVML was let go of.
    pub fn add_xids_from(&mut self, log: KernelLog) {
        self.logged_xids = log.xids();
    }

    fn spawn(&mut self, name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
        self.threads.push(thread::Builder::new().name(name.into()).spawn(work)?);
        Ok(())
    }

    fn take(&mut self, message: Message) {
        match message {
            Message::Card(index, answer) => self.links[index].take_answer(answer),
            Message::Xid(handle, event) => self.xids.push((handle, event)),
            Message::XidsFetched(at) => {
                self.xids_asked_ms.take_if(|asked_ms| *asked_ms <= at.boot_ms);
                self.are_xids_overdue = false;
            }
        }
    }

    /// Takes in the answers that have come.
    fn collect(&mut self) {
        while let Ok(message) = self.messages.try_recv() {
            self.take(message);
        }
    }

    fn ask_for_xids(&mut self, at: Moment) {
        if self.xid_requests.as_ref().is_some_and(|requests| requests.send(at).is_ok()) {
            self.xids_asked_ms = Some(at.boot_ms);
        }
    }

    fn wait(&mut self, patience: Patience) {
        let started = Instant::now();
        while self.links.iter().any(Link::is_awaited)
            || self.xids_asked_ms.is_some() && !self.are_xids_overdue
        {
            let progress =
                self.links.iter().map(|link| link.progress.time()).fold(started, Ord::max);
            let deadline = (progress + patience.silence).min(started + patience.total);
            let Some(left) = deadline.checked_duration_since(Instant::now()) else {
                self.collect();
                self.links.iter_mut().for_each(|link| link.is_overdue = link.unanswered > 0);
                self.are_xids_overdue = self.xids_asked_ms.is_some();
                return;
            };
            match self.messages.recv_timeout(left) {
                Ok(message) => self.take(message),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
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
        let silent_cards = links().filter(|link| link.answered_at.is_none()).count();
        // While a card has yet to wake, only the waking of others is progress, and not their later work.
        let latest = match silent_cards {
            0 => involved.map(|link| link.progress.time()).max(),
            _ => links().map(|link| link.answered_at.unwrap_or(link.progress.time())).max(),
        };
        Condition {
            silent_cards,
            failed_cards: links()
                .filter(|link| link.answered_at.is_some() && link.identity.is_none())
                .count(),
            lacks_persistence: links()
                .flat_map(|link| &link.identity)
                .any(|card| card.is_persistent == Some(false)),
            silence: latest.map(|at| at.elapsed()).filter(|_| is_waiting),
        }
    }

    fn read(
        &mut self,
        at: Moment,
        patience: Patience,
        wanted: &dyn Fn(&str) -> Option<ReadOptions>,
    ) -> Vec<(Card, Reading)> {
        self.collect();
        let mut has_asked = false;
        for link in &mut self.links {
            if let Some(options) = link.card().and_then(|card| wanted(&card.device.uuid)) {
                link.watching = true;
                link.ask(Request::Read(at, options));
                has_asked = true;
            }
        }
        if has_asked {
            self.ask_for_xids(at);
        }
        self.wait(patience);
        let mut readings = Vec::new();
        for link in &mut self.links {
            let taken = std::mem::take(&mut link.readings);
            readings.extend(taken.into_iter().filter_map(|r| Some((link.card()?.clone(), r))));
        }
        readings
    }

    fn jobs_by_card(&mut self) -> BTreeMap<String, BTreeSet<Occupant>> {
        self.collect();
        for link in self.links.iter_mut().filter(|link| link.unanswered == 0) {
            link.ask(Request::ListJobs);
        }
        self.wait(Patience::SHORT);
        let jobs = |link: &mut Link| Some((link.card()?.device.uuid.clone(), link.jobs.take()?));
        self.links.iter_mut().filter_map(jobs).collect()
    }

    fn power_limits(&mut self, orders: &Orders, patience: Patience) -> Answers {
        self.ask_for_limits(orders, patience)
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
        let logged = self.logged_xids.drain(..).filter_map(|(address, event)| {
            let known = identities().find(|known| known.address == Some(address))?;
            Some((known.card.device.uuid.clone(), event))
        });
        logged.chain(self.xids.drain(..).filter_map(named)).collect()
    }

    fn detach(self: Box<Self>) {
        let Self { nvml, links, messages, xid_requests, threads, .. } = *self;
        drop((links, messages, xid_requests));
        for thread in threads {
            let _ = thread.join();
        }
        drop(nvml);
    }
}

fn start(library: &Path) -> Result<Nvml, Fixable> {
    Nvml::builder().lib_path(library.as_os_str()).init().map_err(|error| match error {
        NvmlError::LibloadingError(cause) => Fixable::new(
            format!("cannot load NVML ({cause})"),
            "install the NVIDIA driver, or set nvml_library under [sampler]",
        ),
        error => Fixable::new(format!("cannot start NVML: {error}"), "check that nvidia-smi works"),
    })
}

/// Keeps standard output for the caller alone. The library may print there, as NVIDIA's stub does.
pub fn take_stdout() -> io::Result<File> {
    let own = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdout(File::options().write(true).open("/dev/null")?)?;
    Ok(own)
}
