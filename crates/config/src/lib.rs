//! The site's one TOML file, parsed and checked once.
//!
//! [`Config::load`] is strict, for the reporter. [`Config::load_for_node`] forgives whatever a
//! node does not need, so that a typo under `[billing]` never stops the measuring.
//! [`Config::load_for_wrapper`] never fails, for commands that have someone else's work to do.

#![forbid(unsafe_code)]

mod billing;
mod load;
mod notify;
mod prices;

use std::path::PathBuf;

use gpuacct_analysis::findings::Rules;
use gpuacct_analysis::reclaim::Policy;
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
    /// False if no file was found, so that every key has its default.
    #[serde(skip)]
    pub is_from_file: bool,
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
            is_from_file: false,
        }
    }
}

impl Config {
    pub fn zone(&self) -> Zone {
        self.named_zone.clone().unwrap_or_else(zone_files::system)
    }
}
