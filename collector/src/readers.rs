//! The threads that answer queries, each on its own connection and at a low priority.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};

use gpuacct_protocol::query::{Question, Reply, Request, Viewer};
use gpuacct_store::Site;
use gpuacct_store::{Error, Result, Store};
use tokio::sync::oneshot;

use gpuacct_protocol::wire::QUERY_TIME;

const THREADS: usize = 4;
const NICENESS: i32 = 10;

struct Task {
    queued: Instant,
    work: Box<dyn FnOnce(&mut Reader) + Send>,
}

/// Hands work to the reading threads.
pub struct Readers(mpsc::Sender<Task>);

/// One reading thread's connection.
pub struct Reader {
    store: Store,
    site: Arc<Site>,
    asked: Instant,
}

impl Reader {
    pub fn site(&self) -> &Site {
        &self.site
    }

    /// Answers a question of the collector's own.
    pub fn ask<Q: Question>(&mut self, question: Q) -> Result<Q::Answer> {
        let reply = self.answer(&Viewer::Everything, &question.into_request(), 10 * QUERY_TIME)?;
        Q::answer_in(reply)
            .ok_or_else(|| Error::Request("the answer is to another question".into()))
    }

    /// Answers a request within `time`, which counts from when the request was queued.
    pub fn answer(&mut self, viewer: &Viewer, request: &Request, time: Duration) -> Result<Reply> {
        self.store.answer_by(self.asked + time, &self.site, viewer, request)
    }
}

impl Readers {
    pub fn start(store: &Store, site: &Arc<Site>) -> Result<Self> {
        let (sender, queue) = mpsc::channel::<Task>();
        let queue = Arc::new(Mutex::new(queue));
        for _ in 0..THREADS {
            let mut reader =
                Reader { store: store.reader()?, site: site.clone(), asked: Instant::now() };
            let queue = queue.clone();
            std::thread::spawn(move || {
                // On Linux this is the thread's own priority.
                let _ = rustix::process::nice(NICENESS);
                let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).recv();
                while let Ok(Task { queued, work }) = next() {
                    reader.asked = queued;
                    let _ = catch_unwind(AssertUnwindSafe(|| work(&mut reader)));
                }
            });
        }
        Ok(Self(sender))
    }

    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Reader) -> T + Send + 'static,
    ) -> Result<T> {
        let (sender, result) = oneshot::channel();
        let work = move |reader: &mut Reader| {
            // Its client may have hung up while it waited.
            if !sender.is_closed() {
                let _ = sender.send(work(reader));
            }
        };
        let _ = self.0.send(Task { queued: Instant::now(), work: Box::new(work) });
        result.await.map_err(|_| {
            Error::Request("the collector failed on this request; its log says why".into())
        })
    }
}
