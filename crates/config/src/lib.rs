//! The site's one TOML file, parsed and checked once.
//!
//! [`Config::load`] is strict, for the reporter. [`Config::load_for_node`] forgives whatever a
//! node does not need, so that a typo under `[billing]` never stops the measuring.
//! [`Config::load_for_wrapper`] never fails, for commands that have someone else's work to do.

#![forbid(unsafe_code)]

mod billing;
mod notify;
mod parse;
mod prices;

use std::path::{Path, PathBuf};

use gpuacct_analysis::findings::Rules;
use gpuacct_analysis::reclaim::Policy;
use gpuacct_node_config::file;
use gpuacct_node_config::{NodeConfig, named_zone};
use gpuacct_units::period::Zone;
use gpuacct_units::zone_files;
use serde::Deserialize;

pub use billing::Billing;
pub use gpuacct_node_config::file::{DEFAULT_PATH, Error, locate, read_text};
pub use gpuacct_node_config::{Collector, Sampler};
pub use notify::{JobMail, Notify};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub database: PathBuf,
    #[serde(rename = "timezone", deserialize_with = "named_zone")]
    named_zone: Option<Zone>,
    pub sampler: Sampler,
    pub collector: Collector,
    pub billing: Billing,
    pub findings: Rules,
    pub notify: Notify,
    pub job_mail: JobMail,
    pub reclaim: Policy,
}

impl Default for Config {
    fn default() -> Self {
        NodeConfig::default().into()
    }
}

impl From<NodeConfig> for Config {
    fn from(node: NodeConfig) -> Self {
        Self {
            database: node.database,
            named_zone: node.named_zone,
            sampler: node.sampler,
            collector: node.collector,
            billing: Billing::default(),
            findings: Rules::default(),
            notify: Notify::default(),
            job_mail: JobMail::default(),
            reclaim: Policy::default(),
        }
    }
}

impl Config {
    /// With no file, every key has its default.
    pub fn load(path: Option<&Path>) -> Result<Self, Error> {
        let Some(path) = path else { return Ok(Self::default()) };
        Self::parse(&read_text(path)?, path)
    }

    /// The config in `text`, which [`read_text`] has read from `path`.
    pub fn parse(text: &str, path: &Path) -> Result<Self, Error> {
        let config = parse::strict(text).map_err(|problem| problem.in_file(path))?;
        Ok(config.relative_to(path))
    }

    /// Loads the config, or after a mistake as much of it as a node would go by.
    pub fn load_for_node(path: Option<&Path>) -> Result<Self, Error> {
        let Some(path) = path else { return Ok(Self::default()) };
        let text = read_text(path)?;
        let config = parse::strict(&text).or_else(|_| parse::lenient(&text));
        Ok(config.map_err(|problem| problem.in_file(path))?.relative_to(path))
    }

    /// Loads what can be used of the config, and returns its first mistake. After any mistake there
    /// are no prices, since half a price list would give wrong costs.
    pub fn load_for_wrapper(path: Option<&Path>) -> (Self, Option<Error>) {
        let Some(path) = path else { return (Self::default(), None) };
        match read_text(path).map(|text| parse::salvaged(&text)) {
            Ok((config, problem)) => (config.relative_to(path), problem.map(|p| p.in_file(path))),
            Err(error) => (Self::default(), Some(error)),
        }
    }

    pub fn zone(&self) -> Zone {
        self.named_zone.clone().unwrap_or_else(zone_files::system)
    }

    fn relative_to(mut self, file: &Path) -> Self {
        let directory = file::directory_of(file);
        self.sampler.anchor_at(&directory);
        let files = [&mut self.billing.mapping, &mut self.billing.budgets].into_iter().flatten();
        for path in files.chain([&mut self.database]) {
            *path = directory.join(&path);
        }
        self
    }
}
