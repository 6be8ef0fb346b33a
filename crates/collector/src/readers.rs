//! The threads that answer queries, each on its own connection and at a low priority.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::Instant;

use gpuacct_link::wire::{MAX_REPLY_BYTES, QUERY_TIME, QUERY_TOO_LONG};
use gpuacct_protocol::query::{Question, Reply, Request, Viewer};
use gpuacct_slurm::account_tree::AccountTree;
use gpuacct_store::Site;
use gpuacct_store::{Error, Result, Store};
use tokio::sync::oneshot;

use crate::settings::LiveSettings;
use crate::turns::{ALL_TURNS, Turns};

/// One for each turn, and one for the page of metrics.
const THREADS: usize = ALL_TURNS + 1;
const NICENESS: i32 = 10;

type Task = Box<dyn FnOnce(&mut Reader) + Send>;

/// Hands work to the reading threads.
pub struct Readers {
    tasks: mpsc::Sender<Task>,
    /// Work for a user must hold one of these while it runs.
    pub turns: Turns,
}

/// One reading thread's connection.
pub struct Reader {
    store: Store,
    site: Arc<Site>,
}

impl Reader {
    pub fn site(&self) -> &Site {
        &self.site
    }

    /// Gives the site its tree of accounts, until this piece of work is done.
    pub fn use_accounts(&mut self, accounts: Arc<AccountTree>) {
        Arc::make_mut(&mut self.site).accounts = accounts;
    }

    /// Answers a question of the collector's own.
    pub fn ask<Q: Question>(&mut self, question: Q) -> Result<Q::Answer> {
        let deadline = Instant::now() + 10 * QUERY_TIME;
        let is_late = move || Instant::now() >= deadline;
        let request = question.into_request();
        let reply = self.store.answer_unless(
            is_late,
            usize::MAX,
            &self.site,
            &Viewer::Everything,
            &request,
        )?;
        reply.and_then(Q::answer_in).ok_or_else(|| Error::Request(QUERY_TOO_LONG.into()))
    }

    /// Answers a user's request. None if `must_stop` returned true first.
    pub fn answer_unless(
        &mut self,
        must_stop: impl FnMut() -> bool + Send + 'static,
        viewer: &Viewer,
        request: &Request,
    ) -> Result<Option<Reply>> {
        self.store.answer_unless(must_stop, MAX_REPLY_BYTES, &self.site, viewer, request)
    }
}

impl Readers {
    pub fn start(store: &Store, settings: &LiveSettings) -> Result<Self> {
        let (sender, queue) = mpsc::channel::<Task>();
        let queue = Arc::new(Mutex::new(queue));
        for _ in 0..THREADS {
            let mut reader = Reader { store: store.reader()?, site: settings.current().site };
            let settings = settings.clone();
            let queue = queue.clone();
            std::thread::spawn(move || {
                // On Linux this is the thread's own priority.
                let _ = rustix::process::nice(NICENESS);
                let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).recv();
                while let Ok(work) = next() {
                    reader.site = settings.current().site;
                    let _ = catch_unwind(AssertUnwindSafe(|| work(&mut reader)));
                }
            });
        }
        Ok(Self { tasks: sender, turns: Turns::default() })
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
        let _ = self.tasks.send(Box::new(work));
        result.await.map_err(|_| {
            Error::Request("the collector failed on this request; its log says why".into())
        })
    }
}
