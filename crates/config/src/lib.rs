//! The site's one TOML file, parsed and checked once.
//!
//! [`Config::load`] is strict, for the reporter. [`Config::load_for_node`] forgives whatever a
//! node does not need, so that a typo under `[billing]` never stops the measuring.
//! [`Config::load_for_wrapper`] never fails, for commands that have someone else's work to do.

#![forbid(unsafe_code)]

mod billing;
mod loopback;
mod notify;
mod parse;
mod prices;

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use gpuacct_analysis::findings::Rules;
use gpuacct_analysis::reclaim::Policy;
use gpuacct_units::period::Zone;
use gpuacct_units::zone_files;
use serde::Deserialize;

pub use billing::Billing;
pub use loopback::LoopbackUrl;
pub use notify::{JobMail, Notify};

pub const DEFAULT_PATH: &str = "/etc/gpuacct/gpuacct.toml";
const MAX_FILE_BYTES: u64 = 1 << 20;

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
    /// A key that was left out may have said where records go, so they must wait.
    #[serde(skip)]
    pub destination_is_unclear: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sampler {
    state_dir: PathBuf,
    pub nvml_library: PathBuf,
    /// Whether GPU batch jobs end their output with a few lines of summary.
    pub job_summary: bool,
    /// Whether the summary goes to any regular file, and not only to one that is plainly a log.
    pub summary_in_any_file: bool,
    /// Whether an `srun` or `salloc` that made an allocation of GPUs ends with the summary.
    pub session_summary: bool,
    /// Whether NVML is let go of during every Prolog and Epilog, even while other jobs run.
    pub release_for_scripts: bool,
    /// The node's dcgm-exporter, which is asked for what NVML lacks on cards older than Hopper.
    pub dcgm_exporter: Option<LoopbackUrl>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Collector {
    #[serde(deserialize_with = "url")]
    pub url: Option<String>,
    pub listen: String,
    pub munge_socket: Option<PathBuf>,
    pub private: bool,
    /// The service user, by name or uid, as are the users below.
    pub user: String,
    pub admins: Vec<String>,
    /// The accounts that each user coordinates.
    pub coordinators: BTreeMap<String, Vec<String>>,
    /// The accounts that each user belongs to.
    pub members: BTreeMap<String, Vec<String>>,
    /// Whether coordinators and members also come from slurmdbd.
    pub ask_slurmdbd: bool,
    /// Whether anyone who can reach the collector can read `/metrics`.
    pub metrics: bool,
    pub metrics_accounts: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            database: "/var/lib/gpuacct/gpuacct.db".into(),
            named_zone: None,
            sampler: Sampler::default(),
            collector: Collector::default(),
            billing: Billing::default(),
            findings: Rules::default(),
            notify: Notify::default(),
            job_mail: JobMail::default(),
            reclaim: Policy::default(),
            destination_is_unclear: false,
        }
    }
}

impl Default for Sampler {
    fn default() -> Self {
        Self {
            state_dir: "/var/lib/gpuacct/%n".into(),
            nvml_library: "libnvidia-ml.so.1".into(),
            job_summary: true,
            summary_in_any_file: false,
            session_summary: false,
            release_for_scripts: true,
            dcgm_exporter: None,
        }
    }
}

impl Default for Collector {
    fn default() -> Self {
        Self {
            url: None,
            listen: "127.0.0.1:6840".into(),
            munge_socket: None,
            private: true,
            user: "gpuacct".into(),
            admins: Vec::new(),
            coordinators: BTreeMap::new(),
            members: BTreeMap::new(),
            ask_slurmdbd: true,
            metrics: false,
            metrics_accounts: false,
        }
    }
}

impl Sampler {
    pub fn state_dir(&self, node: &str) -> PathBuf {
        self.state_dir.to_string_lossy().replace("%n", node).into()
    }
}

fn named_zone<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Option<Zone>, D::Error> {
    zone_files::zone_named(&String::deserialize(input)?).map(Some).map_err(serde::de::Error::custom)
}

fn url<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    let url = String::deserialize(input)?;
    match url.trim_end_matches('/').strip_prefix("http://") {
        Some(place) if !place.contains(char::is_whitespace) => Ok(Some(format!("http://{place}"))),
        _ => Err(serde::de::Error::custom("write the collector's URL as http://HOST:PORT")),
    }
}

/// Never quotes the file, which root may be reading on a user's behalf.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("{}, line {line}: {message}", path.display())]
    Invalid { path: PathBuf, line: usize, message: String },
}

/// `--config`, else `$GPUACCT_CONFIG`, else the default if that file exists.
pub fn locate(flag: Option<&Path>) -> Option<PathBuf> {
    let variable = || std::env::var_os("GPUACCT_CONFIG").filter(|path| !path.is_empty());
    // An unreadable default must be reported, not replaced by built-in values.
    let default = || Some(PathBuf::from(DEFAULT_PATH)).filter(|p| p.try_exists().unwrap_or(true));
    flag.map(Path::to_owned).or_else(|| variable().map(PathBuf::from)).or_else(default)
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

    /// Loads a node's config, and leaves out the keys that are wrong. It returns what was wrong with them.
    pub fn load_for_node(path: Option<&Path>) -> Result<(Self, Vec<Error>), Error> {
        let Some(path) = path else { return Ok((Self::default(), vec![])) };
        let (config, skipped) = parse::lenient(&read_text(path)?).map_err(|p| p.in_file(path))?;
        Ok((config.relative_to(path), skipped.into_iter().map(|p| p.in_file(path)).collect()))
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

    /// Hooks, daemons and users all run in different directories.
    fn relative_to(mut self, file: &Path) -> Self {
        let file = std::path::absolute(file).unwrap_or_else(|_| file.to_owned());
        for path in [&mut self.database, &mut self.sampler.state_dir]
            .into_iter()
            .chain(&mut self.billing.mapping)
            .chain(&mut self.billing.budgets)
        {
            *path = file.with_file_name("").join(&path);
        }
        self
    }
}

/// The text of a config file.
pub fn read_text(path: &Path) -> Result<String, Error> {
    read(path, MAX_FILE_BYTES).map(|bytes| gpuacct_units::decode::text(&bytes))
}

fn read(path: &Path, limit_bytes: u64) -> Result<Vec<u8>, Error> {
    let read = || {
        let mut bytes = Vec::new();
        std::fs::File::open(path)?.take(limit_bytes + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > limit_bytes {
            return Err(io::Error::other(format!(
                "it is larger than the limit of {} MiB",
                limit_bytes >> 20
            )));
        }
        Ok(bytes)
    };
    read().map_err(|cause| Error::Read { path: path.to_owned(), cause })
}
