//! Where answers come from.

use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use gpuacct_analysis::period::Zone;
use gpuacct_config::Config;
use gpuacct_store::Store;
use gpuacct_store::query::{Question, Site, Viewer};

pub struct Source {
    pub config: Config,
    pub site: Site,
    pub now_ms: i64,
}

impl Source {
    /// `database` overrides the config.
    pub fn new(mut config: Config, database: Option<PathBuf>) -> Self {
        if let Some(path) = database {
            (config.database, config.collector.url) = (path, None);
        }
        let billing = config.billing.clone();
        let site = Site { zone: config.zone(), rates: billing.rates, currency: billing.currency };
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self { config, site, now_ms: now.as_millis() as i64 }
    }

    pub fn zone(&self) -> &Zone {
        &self.site.zone
    }

    pub fn ask<Q: Question>(&self, question: Q) -> Result<Q::Answer> {
        let request = question.into_request();
        // Whoever can read the file can see everything in it anyway.
        let reply = Store::read(&self.config.database, |store| {
            store.answer(&self.site, &Viewer::Admin, &request)
        })?;
        Q::answer_in(reply).context("the answer is to another question")
    }
}
