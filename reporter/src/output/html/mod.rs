//! The parts of HTML pages. A page is one file, and needs no network.
//!
//! The templates escape everything. Only other templates are ever marked as safe in them.

pub mod axis;
pub mod chart;
pub mod links;
pub mod numbers;
pub mod parts;
pub mod table;
pub mod words;

use std::path::Path;

use anyhow::{Context, Result};
use askama::Template;

use crate::clock::{self, Clock};

/// The time at which a page is made, for its footer.
pub fn made(clock: &Clock) -> String {
    format!("{} ({})", clock::to_the_minute(clock.now_ms, &clock.zone), clock.zone.name())
}

/// Writes a page to `path`, or to standard output if that is `-`.
pub fn write(page: &impl Template, path: &Path) -> Result<()> {
    save(&page.render()?, path)
}

/// Does the same as [`write`], for a page that is already rendered.
pub fn save(html: &str, path: &Path) -> Result<()> {
    if [Path::new("-"), Path::new("/dev/stdout")].contains(&path) {
        return Ok(super::stdout::print(html)?);
    }
    std::fs::write(path, html).with_context(|| format!("cannot write {}", path.display()))
}
