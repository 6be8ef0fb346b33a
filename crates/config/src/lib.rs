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
mod site_settings;

use std::path::{Path, PathBuf};

use gpuacct_analysis::findings::Rules;
use gpuacct_analysis::reclaim::Policy;
use gpuacct_node_config::{NodeConfig, named_zone};
use gpuacct_record::doctor::Fixable;
use gpuacct_slurm::conf::Conf;
use gpuacct_units::period::Zone;
use gpuacct_units::zone_files;
use serde::Deserialize;

pub use billing::{Billing, PriceOutline};
pub use gpuacct_node_config::file::{DEFAULT_PATH, Error, locate, read_text};
pub use gpuacct_node_config::{Collector, Destination, Power, Sampler, destination, old_database};
pub use notify::{JobMail, Notify};
pub use site_settings::SiteSettings;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// As the file has it. [`Self::destination`] says where the database is.
    pub database: Option<PathBuf>,
    #[serde(rename = "timezone", deserialize_with = "named_zone")]
    named_zone: Option<Zone>,
    pub sampler: Sampler,
    pub collector: Collector,
    pub power: Power,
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
            power: node.power,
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
    /// Where this host's questions and changes go. Unless the file says, Slurm's config is read.
    pub fn destination(&self) -> Result<Destination, Fixable> {
        let (url, database) = (self.collector.url.as_deref(), self.database.as_deref());
        Destination::find(url, database, Conf::of_this_host)
    }

    /// Whether the file leaves it to Slurm's config to say where the database is.
    pub fn follows_slurm(&self) -> bool {
        self.collector.url.is_none() && self.database.is_none()
    }

    /// The database of a collector on this host.
    pub fn collector_database(&self) -> &Path {
        self.database.as_deref().unwrap_or(Path::new(destination::COLLECTOR_DATABASE))
    }

    pub fn zone(&self) -> Zone {
        self.named_zone.clone().unwrap_or_else(zone_files::system)
    }
}
