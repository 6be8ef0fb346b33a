//! The one thread that writes. Whatever arrives during a commit goes into the next one together.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::{self, JoinHandle};

use gpuacct_protocol::change::{
    Change, ChangeReply, ChangeRequest, CloseMonth, Done, RefreshDerived,
};
use gpuacct_record::Record;
use gpuacct_store::{Error, IngestResults, PreparedClose, Result, Site, Store};
use tokio::sync::{mpsc, oneshot};

use crate::clock;
use crate::settings::LiveSettings;
use crate::write_failure::LastFailure;

const MAX_GROUP_REQUESTS: usize = 500;

/// The records of one request, and where its reply goes.
struct Delivery {
    records: Vec<Record>,
    done: oneshot::Sender<Result<IngestResults>>,
}

/// Where the outcome of a change goes.
type ReplyTo = oneshot::Sender<Result<ChangeReply>>;

enum Work {
    Ingest(Delivery),
    Change(ChangeRequest, ReplyTo),
    /// A statement has been worked out, and can be stored.
    FinishClose(Box<PreparedClose>, ReplyTo),
    /// It is time to see whether rollups are missing.
    RefreshDerived,
    Stop,
}

/// [`Store::apply_request`], which a test can replace.
type Apply = fn(&mut Store, &Site, &ChangeRequest) -> Result<ChangeReply>;

/// Hands work to the writing thread.
pub struct WriteQueue {
    sender: mpsc::UnboundedSender<Work>,
    pub last_failure: LastFailure,
}

impl WriteQueue {
    /// Starts the thread, which ends after [`Self::stop`].
    pub fn start(store: Store, settings: LiveSettings) -> (Self, JoinHandle<Result<()>>) {
        Self::start_with(store, settings, Store::apply_request)
    }

    fn start_with(
        store: Store,
        settings: LiveSettings,
        apply: Apply,
    ) -> (Self, JoinHandle<Result<()>>) {
        let (sender, queue) = mpsc::unbounded_channel();
        let (own_queue, last_failure) = (sender.downgrade(), LastFailure::default());
        let thread =
            WriteThread { store, settings, apply, own_queue, last_failure: last_failure.clone() };
        (Self { sender, last_failure }, thread::spawn(move || thread.run(queue)))
    }

    /// Stores records, and returns after the commit.
    pub async fn ingest(&self, records: Vec<Record>) -> Result<IngestResults> {
        self.submit(|done| Work::Ingest(Delivery { records, done })).await
    }

    pub async fn change(&self, change: ChangeRequest) -> Result<ChangeReply> {
        self.submit(|done| Work::Change(change, done)).await
    }

    async fn submit<T>(&self, work: impl FnOnce(oneshot::Sender<Result<T>>) -> Work) -> Result<T> {
        let (done, result) = oneshot::channel();
        let _ = self.sender.send(work(done));
        result.await.map_err(|_| Error::Request("the collector is stopping".into()))?
    }

    /// Waits until the thread has ended.
    pub async fn died(&self) {
        self.sender.closed().await;
    }

    pub fn refresh_derived(&self) {
        let _ = self.sender.send(Work::RefreshDerived);
    }

    pub fn stop(&self) {
        let _ = self.sender.send(Work::Stop);
    }
}

/// Does some work on the store. A panic rolls it back, and fails only that work.
fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
        let why = "the collector had an internal error, and changed nothing; its log says why";
        Err(Error::Request(why.into()))
    })
}

struct WriteThread {
    store: Store,
    settings: LiveSettings,
    apply: Apply,
    own_queue: mpsc::WeakUnboundedSender<Work>,
    last_failure: LastFailure,
}

impl WriteThread {
    fn run(mut self, mut queue: mpsc::UnboundedReceiver<Work>) -> Result<()> {
        let mut group = Vec::new();
        let mut is_stopping = false;
        let mut needs_refresh = false;
        while !is_stopping {
            // Refreshing goes on only while nobody waits.
            while needs_refresh && queue.is_empty() {
                needs_refresh = self.refresh_derived();
            }
            if queue.blocking_recv_many(&mut group, MAX_GROUP_REQUESTS) == 0 {
                break;
            }
            let mut deliveries = Vec::new();
            let mut changes = Vec::new();
            for work in group.drain(..) {
                match work {
                    Work::Ingest(delivery) => deliveries.push(delivery),
                    Work::Change(change, done) => changes.push((change, done)),
                    Work::FinishClose(prepared, done) => {
                        let finished = guarded(|| self.store.finish_close(*prepared));
                        let _ = done.send(finished.map(|()| ChangeReply::CloseMonth(Done::Now)));
                    }
                    Work::RefreshDerived => needs_refresh = true,
                    Work::Stop => is_stopping = true,
                }
            }
            self.commit(deliveries);
            for (change, done) in changes {
                match change {
                    ChangeRequest::CloseMonth(closing) => self.begin_close(closing, done),
                    _ => drop(done.send(self.change(&change))),
                }
            }
        }
        self.store.close()
    }

    fn change(&mut self, change: &ChangeRequest) -> Result<ChangeReply> {
        let reply =
            guarded(|| (self.apply)(&mut self.store, &self.settings.current().site, change));
        if let Some(error) = reply.as_ref().err().filter(|error| !error.is_for_asker()) {
            self.last_failure.note_failure(error, clock::now().0);
        }
        reply
    }

    /// Has another thread work the statement out, so that ingest goes on meanwhile.
    fn begin_close(&mut self, closing: CloseMonth, done: ReplyTo) {
        let site = self.settings.current().site;
        let begun = guarded(|| {
            let begun = self.store.begin_close(&site, closing)?;
            begun.map(|begun| Ok((begun, self.store.reader()?))).transpose()
        });
        let (begun, reader) = match begun {
            Ok(Some(both)) => both,
            Ok(None) => return drop(done.send(Ok(ChangeReply::CloseMonth(Done::Already)))),
            Err(error) => return drop(done.send(Err(error))),
        };
        let queue = self.own_queue.clone();
        thread::spawn(move || match guarded(|| reader.prepare_close(&site, begun)) {
            Ok(prepared) => {
                if let Some(queue) = queue.upgrade() {
                    let _ = queue.send(Work::FinishClose(prepared.into(), done));
                }
            }
            Err(error) => drop(done.send(Err(error))),
        });
    }

    /// Does one step, and returns whether more is left to do.
    fn refresh_derived(&mut self) -> bool {
        self.change(&RefreshDerived { now: clock::now() }.into_request())
            .inspect_err(|error| log::error!("{error}"))
            .is_ok_and(|reply| RefreshDerived::outcome_in(reply) == Some(Done::Now))
    }

    /// Stores the deliveries together. The store itself rejects a record that causes a panic.
    fn commit(&mut self, deliveries: Vec<Delivery>) {
        if deliveries.is_empty() {
            return;
        }
        match self.store.ingest(deliveries.iter().flat_map(|delivery| &delivery.records)) {
            Ok(results) => {
                self.last_failure.note_commit(clock::now().0);
                let mut results = results.into_iter();
                for Delivery { records, done } in deliveries {
                    let _ = done.send(Ok(results.by_ref().take(records.len()).collect()));
                }
            }
            Err(error) => {
                log::error!("{error}");
                self.last_failure.note_failure(&error, clock::now().0);
                for Delivery { done, .. } in deliveries {
                    let _ = done
                        .send(Err(Error::Request(format!("the collector cannot write: {error}"))));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use gpuacct_protocol::change::Release;
    use gpuacct_record::JobFacts;

    use super::*;

    #[tokio::test]
    async fn ingest_goes_on_after_a_change_has_panicked() {
        let store = Store::in_memory().unwrap();
        let (queue, thread) = WriteQueue::start_with(
            store,
            LiveSettings::start(&Default::default(), None),
            |_, _, _| panic!("a bug"),
        );

        queue.refresh_derived();
        let error = queue.change(Release { key: "x".into() }.into_request()).await.unwrap_err();
        assert!(error.to_string().contains("internal error"), "{error}");
        let job =
            JobFacts { cluster: "lab".into(), job_id: 1, start_s: 100, ..JobFacts::default() };
        assert_eq!(queue.ingest(vec![Record::Job(job)]).await.unwrap(), [Ok(())]);
        queue.stop();
        thread.join().unwrap().unwrap();
    }
}
