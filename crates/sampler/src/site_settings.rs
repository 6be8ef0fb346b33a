//! The collector's settings, as this node last got them. They are kept in the state directory, so
//! that they hold while the collector is down.
//!
//! The sampler reads only the time zone, for its midnights, and whether to name programs.
//! `gpuacct job-summary` reads the rest.

use std::io;
use std::path::PathBuf;

use gpuacct_node_config::NodeConfig;
use gpuacct_units::period::Zone;
use gpuacct_units::zone_files::ZoneFile;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::state_dir::{SITE_SETTINGS, StateDir};

/// Stores the body of a ping's reply, and returns whether it is new.
pub fn keep(state: &StateDir, body: &[u8]) -> io::Result<bool> {
    let is_new = !state.read(SITE_SETTINGS).is_ok_and(|kept| kept == body);
    if is_new {
        state.draft(SITE_SETTINGS, body)?.commit()?;
    }
    Ok(is_new)
}

/// Their file. None if there is none yet, or if the node now has a database and no collector.
pub fn file(state: &StateDir, config: &NodeConfig) -> Option<PathBuf> {
    let has_collector = config.collector.url.is_some() || config.database.is_none();
    Some(state.shown(SITE_SETTINGS)).filter(|path| has_collector && path.exists())
}

/// The collector's time zone, or else this node's own.
pub fn zone(state: &StateDir, config: &NodeConfig) -> Zone {
    #[derive(Deserialize)]
    struct Settings {
        zone: ZoneFile,
    }
    let collectors = read(state, config).and_then(|it: Settings| it.zone.zone().ok());
    collectors.unwrap_or_else(|| config.zone())
}

/// False if either this node or the collector has turned the names off.
pub fn name_programs(state: &StateDir, config: &NodeConfig) -> bool {
    #[derive(Deserialize)]
    struct Settings {
        hides_programs: bool,
    }
    config.sampler.name_programs
        && read(state, config).is_none_or(|it: Settings| !it.hides_programs)
}

fn read<T: DeserializeOwned>(state: &StateDir, config: &NodeConfig) -> Option<T> {
    file(state, config)?;
    serde_json::from_slice(&state.read(SITE_SETTINGS).ok()?).ok()
}
