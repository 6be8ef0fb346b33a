//! Finds time zones.
//!
//! jiff lists the whole of the zone database before it reads one file, which would take longer than
//! all else that a hook does. So it is asked only if the file is not where its name says.

use std::fs;
use std::path::Path;

use crate::period::{Month, Window, Zone};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

const HOSTS_ZONE: &str = "/etc/localtime";
const DATABASE: &str = "/usr/share/zoneinfo";
/// The name of a host's zone whose file is no link into [`DATABASE`].
const UNNAMED: &str = "local time";

/// A zone as it passes between hosts. It has its rules, since the other host may lack the file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ZoneFile {
    name: String,
    /// Empty for UTC, and for a zone whose file is not in the usual place.
    tzif: Vec<u8>,
}

impl ZoneFile {
    pub fn of(zone: &Zone) -> Self {
        let name = zone.name();
        let path = if name == UNNAMED { HOSTS_ZONE.into() } else { Path::new(DATABASE).join(name) };
        let tzif = if name == "UTC" { Vec::new() } else { fs::read(path).unwrap_or_default() };
        Self { name: name.into(), tzif }
    }

    pub fn zone(&self) -> Result<Zone, String> {
        if self.tzif.is_empty() {
            return zone_named(&self.name);
        }
        TimeZone::tzif(&self.name, &self.tzif).map(Zone::from).map_err(|error| error.to_string())
    }
}

fn read(name: &str) -> Option<TimeZone> {
    let is_plain = name.starts_with(char::is_alphabetic) && !name.contains('.');
    TimeZone::tzif(name, &fs::read(Path::new(DATABASE).join(is_plain.then_some(name)?)).ok()?).ok()
}

pub fn zone_named(name: &str) -> Result<Zone, String> {
    // It needs no zone files, which containers often lack.
    if name == "UTC" {
        return Ok(Zone::UTC);
    }
    let advice =
        || format!("unknown time zone `{name}`; use a name from {DATABASE}, such as Europe/Oslo");
    read(name).or_else(|| TimeZone::get(name).ok()).map(Zone::from).ok_or_else(advice)
}

/// The host's zone. `TZ` does not count, since a user's environment must not move the site's months.
pub fn system() -> Zone {
    let link = fs::read_link(HOSTS_ZONE).ok();
    let named = link.and_then(|link| read(link.to_str()?.split_once("zoneinfo/")?.1));
    let unnamed = || TimeZone::tzif(UNNAMED, &fs::read(HOSTS_ZONE).ok()?).ok();
    named.or_else(unnamed).map_or(Zone::UTC, Zone::from)
}

/// A zone in which `month` has this window. `likely` is tried first.
pub fn with_window(month: Month, window: Window, likely: &Zone) -> Option<Zone> {
    let fits = |zone: &Zone| zone.month_window(month) == window;
    let any = || {
        let names = jiff::tz::db().available();
        names.filter_map(|name| zone_named(name.as_str()).ok()).find(fits)
    };
    [likely.clone(), Zone::UTC].into_iter().find(fits).or_else(any)
}
