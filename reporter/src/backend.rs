//! Where questions and changes go: to the collector if there is one, and else to the database file.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeSet, VecDeque};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gpuacct_analysis::run::RunSummary;
use gpuacct_config::{Config, Destination, SiteSettings};
use gpuacct_link::wire::{ADMIN_TIME, Route};
use gpuacct_link::{Client, Greeting};
use gpuacct_protocol::change::{Change, Done, RefreshDerived};
use gpuacct_protocol::query::{
    Coordinates, Cursor, Depth, Filter, JobList, LastRuns, ListedRun, Page, Question, Reply,
    Request, Topic, Viewer, WhoAsks,
};
use gpuacct_record::doctor::Fixable;
use gpuacct_slurm::account_tree::{self, AccountTree};
use gpuacct_slurm::node_state::Survey;
use gpuacct_store::{ReadOnlyFile, Site, Store};
use gpuacct_units::millis::WallMs;

use crate::direct_file;
use crate::messages::note;
use crate::output;

const SLURMDBD_TIME: Duration = Duration::from_secs(10);

/// The error for a collector that could not take its changed config file in.
pub fn stale_config() -> Fixable {
    Fixable::new(
        "the collector cannot use its changed config file, and goes by the old one",
        "correct the file on its host, or restart the collector if the file is meant to be gone or empty; its log says what is wrong",
    )
}

/// The collector or the database file, behind one interface. It finds out which on first use.
pub struct Backend {
    config: Config,
    site: Site,
    site_with_accounts: OnceCell<Site>,
    site_with_survey: OnceCell<Site>,
    destination: OnceCell<Result<Destination, Fixable>>,
    connection: OnceCell<Connection>,
    /// Why [`Self::adopt_site_settings`] failed. The next request fails with it, without a second wait.
    failure: Cell<Option<anyhow::Error>>,
    topics: RefCell<BTreeSet<Topic>>,
}

enum Connection {
    Collector(Client),
    File(Box<ReadOnlyFile>),
}

impl Connection {
    /// Only a file needs the `site`.
    fn reply(&self, site: &Site, request: &Request) -> Result<Reply> {
        match self {
            Self::Collector(client) => client.post_with(
                Route::Query,
                &serde_json::to_vec(request)?,
                request.audience().time_limit(),
                Reply::decode,
            ),
            // Whoever can read the file can see everything in it anyway.
            Self::File(file) => {
                Ok(file.read(|store| store.answer(site, &Viewer::Everything, request))?)
            }
        }
    }
}

fn answer_in<Q: Question>(reply: Reply) -> Result<Q::Answer> {
    Q::answer_in(reply).context("the reply does not match the question")
}

impl Backend {
    pub fn new(config: &Config) -> Self {
        Self {
            config: config.clone(),
            site: Site::new(config),
            site_with_accounts: OnceCell::new(),
            site_with_survey: OnceCell::new(),
            destination: OnceCell::new(),
            connection: OnceCell::new(),
            failure: Cell::new(None),
            topics: RefCell::default(),
        }
    }

    /// Where the database is.
    pub fn destination(&self) -> Result<&Destination, Fixable> {
        self.destination.get_or_init(|| self.config.destination()).as_ref().map_err(Clone::clone)
    }

    /// Whether the database is a collector's. That includes one that cannot be found.
    pub fn has_collector(&self) -> bool {
        !matches!(self.destination(), Ok(Destination::File(_)))
    }

    /// The database's file. A collector's exists only on the collector's host.
    pub fn file(&self) -> &Path {
        match self.destination() {
            Ok(Destination::File(path)) => path,
            _ => self.config.collector_database(),
        }
    }

    /// The zone, rates and rules with which a local database answers.
    pub fn site(&self) -> &Site {
        &self.site
    }

    /// Connects to the collector, if there is one, and puts its settings in `config`. A failure is
    /// kept for the first request, since some commands make none.
    pub fn adopt_site_settings(&self, config: &mut Config) {
        let mut adopt = || {
            let Some(greeting) = self.connect()?.1 else { return Ok(()) };
            let settings: SiteSettings = serde_json::from_slice(&greeting.site_settings).context(
                "the collector's settings cannot be read; install the same release of gpuacct on both hosts",
            )?;
            config.adopt(settings).map_err(anyhow::Error::msg)
        };
        self.failure.set(adopt().err());
    }

    fn connection(&self) -> Result<&Connection> {
        match (self.failure.take(), self.connection.get()) {
            (Some(error), _) => Err(error),
            (None, Some(connection)) => Ok(connection),
            (None, None) => Ok(self.connect()?.0),
        }
    }

    fn connect(&self) -> Result<(&Connection, Option<Greeting>)> {
        let (connection, greeting) = match self.destination()? {
            Destination::Collector { url } => {
                let client = Client::for_command(url, &self.config.collector);
                let greeting = client.ping()?;
                if greeting.has_stale_config {
                    note(stale_config());
                }
                (Connection::Collector(client), Some(greeting))
            }
            Destination::File(path) => (Connection::File(ReadOnlyFile::new(path).into()), None),
        };
        Ok((self.connection.get_or_init(|| connection), greeting))
    }

    /// Fails if the collector runs with an old config. Call it before a change that is final.
    pub fn require_current_config(&self) -> Result<()> {
        if let Destination::Collector { url } = self.destination()? {
            let greeting = Client::new(url, &self.config.collector).ping()?;
            ensure!(!greeting.has_stale_config, stale_config());
        }
        Ok(())
    }

    /// Whose jobs the caller may see. Only a collector hides any, and never from root.
    pub fn viewer(&self) -> Result<Viewer> {
        let may_hide_jobs = self.has_collector() && uzers::get_effective_uid() != 0;
        if may_hide_jobs { self.ask(WhoAsks {}) } else { Ok(Viewer::Everything) }
    }

    /// Whether there are any `projects`, and the caller coordinates all their accounts.
    pub fn coordinates(&self, projects: &[String]) -> Result<bool> {
        Ok(!projects.is_empty() && self.ask(Coordinates { projects: projects.to_vec() })?)
    }

    /// Asks one question, and waits for its answer.
    pub fn ask<Q: Question>(&self, question: Q) -> Result<Q::Answer> {
        let request = question.into_request();
        let connection = self.connection()?;
        let site = if self.has_collector() { &self.site } else { self.site_for(&request) };
        let reply = connection.reply(site, &request)?;
        self.topics.borrow_mut().extend(request.topics(&reply));
        answer_in::<Q>(reply)
    }

    /// Gives `visit` the `first` page, and then the answer to each question that `next` makes of the page
    /// before. Each is fetched while that one is visited. It stops once nobody reads the output.
    pub fn each_page<Q: Question<Answer: Send> + Send>(
        &self,
        first: Q::Answer,
        next: impl Fn(&Q::Answer) -> Option<Q> + Send,
        mut visit: impl FnMut(Q::Answer) -> Result<()>,
    ) -> Result<()> {
        let mut question = next(&first);
        if question.is_none() {
            return visit(first);
        }
        let (connection, site) = (self.connection()?, &self.site);
        let (sender, pages) = mpsc::sync_channel(0);
        let fetch = move || {
            while let Some(asked) = question {
                let page = connection.reply(site, &asked.into_request()).and_then(answer_in::<Q>);
                question = page.as_ref().ok().and_then(&next);
                if sender.send(page).is_err() {
                    break;
                }
            }
        };
        thread::scope(|threads| {
            thread::Builder::new().spawn_scoped(threads, fetch).context("cannot start a thread")?;
            visit(first)?;
            let mut wanted = pages.into_iter().take_while(|_| !output::reader_has_left());
            wanted.try_for_each(|page| visit(page?))
        })
    }

    /// Keeps a database file open until the next change. It is for commands that soon end.
    pub fn keep_open(&self) {
        if let Some(file) = self.open_file() {
            file.keep_open(true);
        }
    }

    /// The database, if it is a file.
    pub fn open_file(&self) -> Option<&ReadOnlyFile> {
        match (!self.has_collector()).then(|| self.connection())? {
            Ok(Connection::File(file)) => Some(file),
            _ => None,
        }
    }

    /// Asks a question for admins. None for anyone else, and after any failure. A file's admins are
    /// root and its owner.
    pub fn ask_if_admin<Q: Question>(&self, question: Q) -> Option<Q::Answer> {
        let uid = uzers::get_effective_uid();
        let owns_file = || self.file().metadata().is_ok_and(|file| file.uid() == uid);
        (self.has_collector() || uid == 0 || owns_file()).then(|| self.ask(question).ok())?
    }

    /// The site's names that the answers so far depend on.
    pub fn topics(&self) -> BTreeSet<Topic> {
        self.topics.borrow().clone()
    }

    /// The site, with slurmdbd's tree of accounts or the states of the nodes if the question needs that.
    fn site_for(&self, request: &Request) -> &Site {
        if matches!(
            request,
            Request::Cards(_) | Request::Attention(_) | Request::OutsideProcesses(_)
        ) {
            let ask = || Site { survey: Survey::at_a_glance(), ..self.site.clone() };
            return self.site_with_survey.get_or_init(ask);
        }
        if !request.needs_account_tree()
            || !self.site.billing.has_awards()
            || gpuacct_slurm::conf::conf_file(None).is_none()
            || account_tree::has_slurmdbd() == Some(false)
        {
            return &self.site;
        }
        let ask = || Site { accounts: AccountTree::ask(SLURMDBD_TIME).into(), ..self.site.clone() };
        self.site_with_accounts.get_or_init(ask)
    }

    /// The runs of a list, oldest first. Only one page is in memory at a time.
    pub fn list(&self, list: JobList) -> impl Iterator<Item = Result<ListedRun>> + use<'_> {
        in_pages(list.after, move |after| self.ask(JobList { after, ..list.clone() }))
    }

    /// The same, with only the summary of each run that matches `filter`.
    pub fn runs(&self, filter: &Filter) -> impl Iterator<Item = Result<RunSummary>> + use<'_> {
        self.list(JobList::new(filter.clone(), Depth::Summary)).map(|listed| Ok(listed?.run))
    }

    /// The runs of a list that started last, oldest first. It looks further back for as long as too
    /// few have the findings that the list asks for.
    pub fn last_of(&self, list: JobList, wanted: u32) -> Result<Vec<ListedRun>> {
        let mut count = wanted;
        loop {
            let after = self.ask(LastRuns { filter: list.filter.clone(), count })?;
            let mut last = VecDeque::new();
            for run in self.list(JobList { after, ..list.clone() }) {
                if last.len() == wanted as usize {
                    last.pop_front();
                }
                last.push_back(run?);
            }
            if last.len() == wanted as usize || after == Cursor::START {
                return Ok(last.into());
            }
            count = count.saturating_mul(8);
        }
    }

    /// Makes one change in a session of its own, or tries it if it is a dry run.
    pub fn apply<C: Change + Clone>(&self, change: C) -> Result<C::Outcome> {
        if change.clone().into_request().is_dry_run() {
            return self.open_for_dry_run()?.apply(change);
        }
        let mut session = self.open_for_changes()?;
        let outcome = session.apply(change)?;
        session.close().map(|()| outcome)
    }

    /// Whether there is a collector, or a database file that is not empty.
    pub fn has_database(&self) -> bool {
        self.has_collector() || self.file().metadata().is_ok_and(|file| file.len() > 0)
    }

    /// Fails if there is no database, so that a change does not create one at a mistyped path.
    pub fn require_database(&self) -> Result<()> {
        ensure!(self.has_database(), gpuacct_store::Error::Missing(self.file().into()));
        Ok(())
    }

    /// Opens the backend for changes that will not be kept. A collector rolls them back. In place of
    /// a file they go to a private copy, so the file is never written, upgraded or created.
    pub fn open_for_dry_run(&self) -> Result<WriteSession<'_>> {
        let file = match self.connection()? {
            Connection::Collector(client) => return Ok(WriteSession::Collector(client)),
            Connection::File(file) => file,
        };
        file.keep_open(false);
        let copy = match file.private_copy() {
            Err(gpuacct_store::Error::Missing(_)) => Store::in_memory()?,
            copy => copy?,
        };
        Ok(WriteSession::File { store: Box::new(copy), site: &self.site })
    }

    /// Opens the backend for changes. A missing database file is created.
    pub fn open_for_changes(&self) -> Result<WriteSession<'_>> {
        Ok(match self.connection()? {
            Connection::Collector(client) => WriteSession::Collector(client),
            Connection::File(file) => {
                file.keep_open(false);
                let store = Store::open_for_writing(self.file(), direct_file::access(self.file()))?;
                WriteSession::File { store: Box::new(store), site: &self.site }
            }
        })
    }
}

/// The runs of one page after another, from `start` on.
pub fn in_pages<T>(
    start: Cursor,
    mut fetch: impl FnMut(Cursor) -> Result<Page<T>>,
) -> impl Iterator<Item = Result<T>> {
    let mut runs = Vec::new().into_iter();
    let mut next = Some(start);
    std::iter::from_fn(move || {
        while runs.len() == 0 {
            match fetch(next.take()?) {
                Ok(page) => (runs, next) = (page.runs.into_iter(), page.next),
                Err(error) => return Some(Err(error)),
            }
        }
        runs.next().map(Ok)
    })
}

/// A backend that is open for changes.
pub enum WriteSession<'a> {
    Collector(&'a Client),
    File { store: Box<Store>, site: &'a Site },
}

impl WriteSession<'_> {
    pub fn apply<C: Change>(&mut self, change: C) -> Result<C::Outcome> {
        match self {
            Self::Collector(client) => {
                let body = serde_json::to_vec(&change.into_request())?;
                C::outcome_in(client.post(Route::Change, &body, ADMIN_TIME)?)
                    .context("the reply does not match the change")
            }
            Self::File { store, site } => Ok(store.apply(site, change)?),
        }
    }

    /// Brings the stored findings and the rollups up to date.
    pub fn refresh_derived(&mut self, now: WallMs) -> Result<()> {
        while self.apply(RefreshDerived { now })? == Done::Now {}
        Ok(())
    }

    pub fn close(self) -> Result<()> {
        match self {
            Self::Collector(_) => Ok(()),
            Self::File { store, .. } => Ok(store.close()?),
        }
    }
}
