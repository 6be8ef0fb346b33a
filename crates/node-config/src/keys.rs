//! The tables `[sampler]` and `[collector]`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use gpuacct_units::period::Zone;
use gpuacct_units::zone_files;
use serde::Deserialize;

use crate::LoopbackUrl;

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
    /// Whether steps and programs are named. The collector's `false` holds for every node.
    pub name_programs: bool,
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
    pub listen: Option<String>,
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

impl Default for Sampler {
    fn default() -> Self {
        Self {
            state_dir: "/var/lib/gpuacct/%n".into(),
            nvml_library: "libnvidia-ml.so.1".into(),
            job_summary: true,
            summary_in_any_file: false,
            session_summary: false,
            name_programs: true,
            release_for_scripts: true,
            dcgm_exporter: None,
        }
    }
}

impl Default for Collector {
    fn default() -> Self {
        Self {
            url: None,
            listen: None,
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
    /// Makes a relative `state_dir` start at `directory`.
    pub fn anchor_at(&mut self, directory: &Path) {
        self.state_dir = directory.join(&self.state_dir);
    }

    pub fn state_dir(&self, node: &str) -> PathBuf {
        self.state_dir.to_string_lossy().replace("%n", node).into()
    }
}

/// Reads the key `timezone`.
pub fn named_zone<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Option<Zone>, D::Error> {
    zone_files::zone_named(&String::deserialize(input)?).map(Some).map_err(serde::de::Error::custom)
}

fn url<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    let url = String::deserialize(input)?;
    match url.trim_end_matches('/').strip_prefix("http://") {
        Some(place) if !place.contains(char::is_whitespace) => Ok(Some(format!("http://{place}"))),
        _ => Err(serde::de::Error::custom("write the collector's URL as http://HOST:PORT")),
    }
}
