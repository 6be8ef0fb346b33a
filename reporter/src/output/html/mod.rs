//! Pages that are one file each and need no network.
//!
//! The templates escape everything. Only other templates are ever marked as safe in them.

pub mod chart;
pub mod table;

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use askama::Template;
use gpuacct_analysis::findings::Finding;
use gpuacct_billing::price::Cost;
use gpuacct_units::text;

use crate::output::clock_time;
use crate::source::Source;

/// A headline figure.
pub struct Figure {
    pub label: &'static str,
    pub value: String,
    pub detail: String,
}

impl Figure {
    pub fn new(
        label: &'static str,
        value: Option<String>,
        detail: impl Into<Option<String>>,
    ) -> Self {
        Self {
            label,
            value: value.unwrap_or(text::UNKNOWN.into()),
            detail: detail.into().unwrap_or_default(),
        }
    }
}

/// A finding, or a remark on the fleet.
#[derive(Default)]
pub struct Callout {
    pub id: &'static str,
    pub severity: &'static str,
    pub actor: &'static str,
    pub stake: String,
    pub message: String,
    pub advice: String,
    pub sbatch: Option<String>,
    pub url: Option<String>,
}

impl Callout {
    pub fn of(finding: &Finding, source: &Source) -> Self {
        Self {
            id: finding.id.name(),
            severity: finding.severity.name(),
            actor: finding.actor.name(),
            stake: crate::output::findings::stake(finding, source).unwrap_or_default(),
            message: text::printable(&finding.message).into(),
            advice: finding.advice.clone(),
            sbatch: finding.sbatch.clone(),
            url: finding
                .url
                .clone()
                .filter(|url| url.starts_with("https://") || url.starts_with("http://")),
        }
    }
}

/// Puts a comma between thousands, in text that starts with a number.
pub fn grouped(number: &str) -> String {
    let (whole, rest) =
        number.split_at(number.find(|c: char| !c.is_ascii_digit()).unwrap_or(number.len()));
    let groups: Vec<_> = whole.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",") + rest
}

/// Without decimals once they say little.
pub fn amount(value: f64) -> String {
    if value < 1000.0 { text::amount(value) } else { grouped(&format!("{value:.0}")) }
}

pub fn hours(gpu_ms: u64) -> String {
    amount(gpu_ms as f64 / 3.6e6)
}

pub fn money(cost: Cost, source: &Source) -> String {
    if cost.as_f64() < 1000.0 {
        source.money(cost)
    } else {
        format!("{} {}", amount(cost.as_f64()), source.currency())
    }
}

pub fn made(source: &Source) -> String {
    format!("{} ({})", &clock_time(source.now_ms, source.zone())[..16], source.zone().name())
}

/// `-` is standard output.
pub fn write(page: &impl Template, path: &Path) -> Result<()> {
    let html = page.render()?;
    if path == Path::new("-") {
        return Ok(std::io::stdout().write_all(html.as_bytes())?);
    }
    std::fs::write(path, html).with_context(|| format!("cannot write {}", path.display()))
}
