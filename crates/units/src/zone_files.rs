//! Finds time zones.
//!
//! jiff lists the whole of the zone database before it reads one file, which would take longer than
//! all else that a hook does. So it is asked only if the file is not where its name says.

use std::path::Path;
use std::{env, fs};

use crate::period::Zone;
use jiff::tz::TimeZone;

const DATABASE: &str = "/usr/share/zoneinfo";

fn read(name: &str) -> Option<TimeZone> {
    let is_plain = name.starts_with(char::is_alphabetic)
        && !name.contains('.')
        && env::var_os("TZDIR").is_none();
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

pub fn system() -> Zone {
    let link = fs::read_link("/etc/localtime").ok().filter(|_| env::var_os("TZ").is_none());
    let named = link.and_then(|link| read(link.to_str()?.split_once("zoneinfo/")?.1));
    named.unwrap_or_else(TimeZone::system).into()
}
