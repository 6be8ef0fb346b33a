//! The one thread that writes. Whatever arrives during a commit goes into the next one together.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use gpuacct_protocol::change::{Change, ChangeOutcome};
use gpuacct_record::Record;
use gpuacct_store::Site;
use gpuacct_store::{Error, IngestResults, Result, Store};
use tokio::sync::{mpsc, oneshot};

const MAX_GROUP_REQUESTS: usize = 500;

type Delivery = (Vec<Record>, oneshot::Sender<Result<IngestResults>>);

enum Work {
    Ingest(Delivery),
    Change(Change, oneshot::Sender<Result<ChangeOutcome>>),
    /// Time to see whether rollups are missing.
    Tidy,
    Stop,
}

pub struct Writer(mpsc::UnboundedSender<Work>);

impl Writer {
    pub fn start(store: Store, site: Arc<Site>) -> (Self, JoinHandle<Result<()>>) {
        let (sender, queue) = mpsc::unbounded_channel();
        (Self(sender), thread::spawn(move || write(store, &site, queue)))
    }

    /// Returns after the commit.
    pub async fn ingest(&self, records: Vec<Record>) -> Result<IngestResults> {
        self.submit(|done| Work::Ingest((records, done))).await
    }

    pub async fn change(&self, change: Change) -> Result<ChangeOutcome> {
        self.submit(|done| Work::Change(change, done)).await
    }

    async fn submit<T>(&self, work: impl FnOnce(oneshot::Sender<Result<T>>) -> Work) -> Result<T> {
        let (done, result) = oneshot::channel();
        let _ = self.0.send(work(done));
        result.await.map_err(|_| Error::Request("the collector is stopping".into()))?
    }

    pub async fn died(&self) {
        self.0.closed().await;
    }

    pub fn tidy(&self) {
        let _ = self.0.send(Work::Tidy);
    }

    pub fn stop(&self) {
        let _ = self.0.send(Work::Stop);
    }
}

fn write(mut store: Store, site: &Site, mut queue: mpsc::UnboundedReceiver<Work>) -> Result<()> {
    let (mut group, mut is_stopping, mut is_untidy) = (Vec::new(), false, false);
    while !is_stopping {
        // Only while nobody waits.
        while is_untidy && queue.is_empty() {
            is_untidy = tidy(&mut store, site);
        }
        if queue.blocking_recv_many(&mut group, MAX_GROUP_REQUESTS) == 0 {
            break;
        }
        let (mut deliveries, mut changes) = (Vec::new(), Vec::new());
        for work in group.drain(..) {
            match work {
                Work::Ingest(delivery) => deliveries.push(delivery),
                Work::Change(change, done) => changes.push((change, done)),
                Work::Tidy => is_untidy = true,
                Work::Stop => is_stopping = true,
            }
        }
        commit(&mut store, deliveries);
        for (change, done) in changes {
            let _ = done.send(store.apply(site, &change));
        }
    }
    store.close()
}

/// Returns whether more is left to do.
fn tidy(store: &mut Store, site: &Site) -> bool {
    let outcome =
        store.apply(site, &Change::Tidy { now_ms: crate::serve::now_ms(), afresh: false });
    outcome
        .inspect_err(|error| crate::serve::log(format_args!("{error}")))
        .is_ok_and(|outcome| outcome.count > 0)
}

fn commit(store: &mut Store, deliveries: Vec<Delivery>) {
    if deliveries.is_empty() {
        return;
    }
    let records = deliveries.iter().flat_map(|(records, _)| records);
    match store.ingest(records) {
        Ok(outcomes) => {
            let mut outcomes = outcomes.into_iter();
            for (records, done) in deliveries {
                let _ = done.send(Ok(outcomes.by_ref().take(records.len()).collect()));
            }
        }
        Err(error) => {
            crate::serve::log(format_args!("{error}"));
            for (_, done) in deliveries {
                let _ =
                    done.send(Err(Error::Request(format!("the collector cannot write: {error}"))));
            }
        }
    }
}
