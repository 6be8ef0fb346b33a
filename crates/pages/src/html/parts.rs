//! The small parts from which the templates build a page.

use gpuacct_analysis::findings::Finding;
use gpuacct_units::text;
use gpuacct_view::findings;
use gpuacct_view::pricing::Pricing;

use super::table::HtmlTable;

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

/// A box that shows a finding.
pub struct Callout {
    pub id: &'static str,
    pub severity: &'static str,
    pub actor: &'static str,
    pub extent: String,
    pub message: String,
    pub advice: String,
    pub sbatch: Option<String>,
    pub url: Option<String>,
}

impl Callout {
    pub fn of(finding: &Finding, pricing: &Pricing) -> Self {
        Self {
            id: finding.id.name(),
            severity: finding.severity.name(),
            actor: finding.actor.name(),
            extent: findings::extent(finding, pricing).unwrap_or_default(),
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

/// A table, with the heading above it.
pub struct TitledTable {
    pub heading: &'static str,
    /// Says which rows come first. It may be empty.
    pub hint: &'static str,
    pub table: HtmlTable,
}
