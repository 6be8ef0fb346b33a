//! What most commands need to start: the config, the backend, the clock and the pricing.

use std::path::PathBuf;

use gpuacct_config::Config;
use gpuacct_pages::{Context, Links};
use gpuacct_record::doctor::Fixable;
use gpuacct_units::clock::Clock;
use gpuacct_view::pricing::Pricing;

use crate::backend::Backend;
use crate::direct_file;
use crate::names::{self, Mistakes};

/// The parts that a command is given. A function that needs only one or two of them takes those.
pub struct App {
    pub config: Config,
    pub backend: Backend,
    pub clock: Clock,
    pub pricing: Pricing,
    pub mistakes: Mistakes,
    /// Whether `--db` named the file. It may then be a copy, or another site's.
    pub is_file_from_flag: bool,
}

impl App {
    /// Builds the parts from `config`, and from the collector's settings if there is a collector. A
    /// `database` replaces the config's database and collector.
    pub fn new(config: Config, database: Option<PathBuf>) -> Self {
        let Self { mut config, backend, is_file_from_flag, .. } = Self::local(config, database);
        backend.adopt_site_settings(&mut config);
        Self::of(config, backend, is_file_from_flag)
    }

    /// The same with this host's own settings, for a command that must not wait for the collector.
    pub fn local(mut config: Config, database: Option<PathBuf>) -> Self {
        let is_file_from_flag = database.is_some();
        if is_file_from_flag {
            config.database = database;
            config.collector.url = None;
        }
        let backend = Backend::new(&config);
        Self::of(config, backend, is_file_from_flag)
    }

    fn of(config: Config, backend: Backend, is_file_from_flag: bool) -> Self {
        let clock = Clock::start(config.zone());
        let pricing = Pricing::new(&config.billing);
        Self { config, backend, clock, pricing, mistakes: Mistakes::default(), is_file_from_flag }
    }

    /// Says that the site's database is a file which some of Slurm's GPU nodes never wrote to, if so.
    pub fn missing_nodes(&self) -> Option<Fixable> {
        direct_file::missing_nodes(self.backend.open_file().filter(|_| !self.is_file_from_flag)?)
    }

    /// What a page needs to know of the site. Call it once the page's questions have been asked.
    pub fn page_context(&self, links: Links) -> Context<'_> {
        let Self { clock, pricing, config, .. } = self;
        let mut warnings = self.mistakes.typed.borrow().clone();
        warnings.extend(self.missing_nodes().map(|missing| missing.problem));
        let warnings_of_today = names::warnings_for_page(self);
        Context { clock, pricing, rules: &config.findings, links, warnings, warnings_of_today }
    }
}
