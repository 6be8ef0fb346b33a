//! Where answers come from and changes go: the collector if there is one, and else the file.

use std::cell::OnceCell;
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use gpuacct_analysis::run::RunSummary;
use gpuacct_billing::price::Cost;
use gpuacct_collector::Client;
use gpuacct_config::Config;
use gpuacct_store::change::{Change, Outcome};
use gpuacct_store::query::{Filter, JobList, Question, Site, Viewer};
use gpuacct_store::{Access, Store};
use gpuacct_units::period::Zone;

pub fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64
}

pub const STALE_CONFIG: &str = "the collector still runs with its config file as it was before a change; restart the collector";

pub struct Source {
    pub config: Config,
    pub site: Site,
    pub now_ms: i64,
    client: OnceCell<Option<Client>>,
}

impl Source {
    /// `database` overrides the config, and its collector.
    pub fn new(mut config: Config, database: Option<PathBuf>) -> Self {
        if let Some(path) = database {
            (config.database, config.collector.url) = (path, None);
        }
        let site = Site::new(&config);
        Self { config, site, now_ms: now_ms(), client: OnceCell::new() }
    }

    pub fn zone(&self) -> &Zone {
        &self.site.zone
    }

    pub fn currency(&self) -> &str {
        self.site.billing.currency.as_deref().unwrap_or("")
    }

    pub fn money(&self, cost: Cost) -> String {
        format!("{} {}", cost.rounded(), self.currency()).trim_end().into()
    }

    /// Made on first use, since not every command needs the collector.
    fn client(&self) -> Result<Option<&Client>> {
        if self.client.get().is_none() {
            let client = Client::new(&self.config.collector)?;
            if has_stale_config(client.as_ref())? {
                crate::note(STALE_CONFIG);
            }
            let _ = self.client.set(client);
        }
        Ok(self.client.get().and_then(Option::as_ref))
    }

    /// For what cannot be undone.
    pub fn require_current_config(&self) -> Result<()> {
        let client = Client::new(&self.config.collector)?;
        anyhow::ensure!(!has_stale_config(client.as_ref())?, STALE_CONFIG);
        Ok(())
    }

    /// Only the collector knows for sure.
    pub fn may_hide_jobs(&self) -> bool {
        self.config.collector.url.is_some() && uzers::get_effective_uid() != 0
    }

    pub fn ask<Q: Question>(&self, question: Q) -> Result<Q::Answer> {
        let request = question.into_request();
        let reply = match self.client()? {
            Some(client) => client.ask(&request)?,
            // Whoever can read the file can see everything in it anyway.
            None => Store::read(&self.config.database, |store| {
                store.answer(&self.site, &Viewer::Everything, &request)
            })?,
        };
        Q::answer_in(reply).context("the answer is to another question")
    }

    /// In the order that they started, with only a page in memory at a time.
    pub fn each_run(
        &self,
        filter: &Filter,
        mut visit: impl FnMut(RunSummary) -> Result<()>,
    ) -> Result<()> {
        let mut after = None;
        loop {
            let page = self.ask(JobList { filter: filter.clone(), after })?;
            page.runs.into_iter().try_for_each(&mut visit)?;
            after = page.next;
            if after.is_none() {
                return Ok(());
            }
        }
    }

    pub fn has_database(&self) -> bool {
        self.config.collector.url.is_some()
            || self.config.database.metadata().is_ok_and(|file| file.len() > 0)
    }

    /// For a change that must not create a database at a mistyped path.
    pub fn require_database(&self) -> Result<()> {
        let missing = || gpuacct_store::Error::Missing(self.config.database.clone());
        Ok(self.has_database().then_some(()).ok_or_else(missing)?)
    }

    /// Creates the file if there is none.
    pub fn writer(&self) -> Result<Writer<'_>> {
        Ok(match self.client()? {
            Some(client) => Writer::Collector(client),
            None => Writer::File(
                Box::new(Store::open_for_writing(&self.config.database, Access::Everyone)?),
                &self.site,
            ),
        })
    }
}

fn has_stale_config(client: Option<&Client>) -> Result<bool> {
    Ok(client.map(Client::ping).transpose()?.is_some_and(|greeting| greeting.has_stale_config))
}

pub enum Writer<'a> {
    Collector(&'a Client),
    File(Box<Store>, &'a Site),
}

impl Writer<'_> {
    pub fn apply(&mut self, change: &Change) -> Result<Outcome> {
        match self {
            Self::Collector(client) => client.change(change),
            Self::File(store, site) => Ok(store.apply(site, change)?),
        }
    }

    /// Brings verdicts and rollups up to date, and with `afresh` makes them all anew.
    pub fn tidy(&mut self, now_ms: i64, mut afresh: bool) -> Result<()> {
        while self.apply(&Change::Tidy { now_ms, afresh: std::mem::take(&mut afresh) })?.count > 0 {
        }
        Ok(())
    }

    pub fn close(self) -> Result<()> {
        match self {
            Self::Collector(_) => Ok(()),
            Self::File(store, _) => Ok(store.close()?),
        }
    }
}
