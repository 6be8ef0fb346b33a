//! What most commands need to start: the config, the backend, the clock and the pricing.

use std::path::PathBuf;

use gpuacct_config::Config;
use gpuacct_pages::{Context, Links};
use gpuacct_units::clock::Clock;
use gpuacct_view::pricing::Pricing;

use crate::backend::Backend;

/// The parts that a command is given. A function that needs only one or two of them takes those.
pub struct App {
    pub config: Config,
    pub backend: Backend,
    pub clock: Clock,
    pub pricing: Pricing,
}

impl App {
    /// Builds the parts from `config`. A `database` replaces the config's database and collector.
    pub fn new(mut config: Config, database: Option<PathBuf>) -> Self {
        if let Some(path) = database {
            config.database = Some(path);
            config.collector.url = None;
        }
        let backend = Backend::new(&config);
        let clock = Clock::start(backend.site().zone.clone());
        let pricing = Pricing::new(&config.billing);
        Self { config, backend, clock, pricing }
    }

    /// What a page needs to know of the site.
    pub fn page_context(&self, links: Links) -> Context<'_> {
        Context { clock: &self.clock, pricing: &self.pricing, rules: &self.config.findings, links }
    }
}
