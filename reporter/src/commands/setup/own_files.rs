//! Tells which of the files that setup wrote for systemd and cron are out of date.
//!
//! Each has the checksum of the text that setup gave it. That shows whether an admin has edited it,
//! and whether setup would now write something else.

use std::path::PathBuf;

use super::host::Host;
use super::services::{self, Service};
use crate::commands::db::backups::NIGHTLY_DIR;

/// It starts each of setup's own files, and tells them from those that an admin has written.
pub const HEADER: &str =
    "# Written by `gpuacct setup`, which keeps your changes. Delete it to have it written again.\n";

pub struct Outdated {
    pub path: PathBuf,
    /// What setup would write now. None if the file should go.
    pub text: Option<String>,
    pub is_edited: bool,
    /// Whether it has the right paths and user all the same.
    pub fits: bool,
}

impl Outdated {
    pub fn problem(&self) -> String {
        let why = if self.fits { "is out of date" } else { "no longer fits this host" };
        format!("{} {why}", self.path.display())
    }
}

/// The whole text of a file with this `body`.
pub fn signed(body: &str) -> String {
    format!("{HEADER}# Checksum: {:08x}\n{body}", crc32fast::hash(body.as_bytes()))
}

/// The outdated files of a service. An edited one counts only if it no longer fits.
pub fn outdated(service: Service, user: &str, host: &Host) -> Vec<Outdated> {
    // Where Slurm's commands are not found, the files know more than setup does.
    if host.slurm.as_ref().is_some_and(|slurm| slurm.commands.is_none()) {
        return vec![];
    }
    let unit = |(name, packaged): &(&str, &str)| {
        (services::unit_file(name), Some(services::unit_text(packaged, host)))
    };
    let files = service.units().iter().map(unit).chain([
        (service.drop_in(), services::drop_in_text(service, user, host)),
        (service.cron_file(), Some(services::cron_text(service, user, host))),
    ]);
    let review = |(path, text): (PathBuf, Option<String>)| {
        let old = String::from_utf8_lossy(host.file(&path)?);
        let (checksum, body) = old.strip_prefix(HEADER)?.split_once('\n')?;
        let wanted = text.as_deref().unwrap_or_default();
        let is_current = wanted.lines().nth(1) == Some(checksum);
        let (is_edited, fits) = (signed(body) != old, fits(&old, wanted));
        (!(is_current || is_edited && fits)).then_some(Outdated { path, text, is_edited, fits })
    };
    files.filter_map(review).collect()
}

/// Whether `old` has the paths and the user of `wanted`, and names no other config.
fn fits(old: &str, wanted: &str) -> bool {
    let (old, wanted) = (words_of_the_host(old), words_of_the_host(wanted));
    let is_config = |word: &&&str| word.contains("SLURM_CONF=") || word.contains("GPUACCT_CONFIG=");
    wanted.iter().all(|word| old.contains(word))
        && old.iter().filter(is_config).all(|word| wanted.contains(word))
}

fn words_of_the_host(text: &str) -> Vec<&str> {
    let mut found = Vec::new();
    for line in text.lines().filter(|line| !line.starts_with('#')) {
        let is_crons = line.starts_with(|c: char| c == '*' || c.is_ascii_digit());
        found.extend(line.split_whitespace().nth(5).filter(|_| is_crons));
        // Where the backups and the output go is the admin's choice.
        let is_chosen = |word: &str| word == NIGHTLY_DIR || word.starts_with('>');
        let counts =
            |word: &&str| word.contains('/') && !is_chosen(word) || word.starts_with("User=");
        found.extend(line.split_whitespace().filter(counts));
    }
    found
}
