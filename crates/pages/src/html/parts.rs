//! The small parts from which the templates build a page.

use gpuacct_billing::price::Cost;
use gpuacct_units::text;
use gpuacct_units::usage::Usage;
use gpuacct_view::numbers;
use gpuacct_view::pricing::Pricing;

use super::table::HtmlTable;

/// A headline figure.
pub struct Figure {
    pub label: &'static str,
    pub value: String,
    pub detail: String,
    /// Where its value leads.
    pub href: Option<String>,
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
            href: None,
        }
    }

    pub fn leading_to(self, href: Option<String>) -> Self {
        Self { href, ..self }
    }

    pub fn efficiency(usage: &Usage) -> Self {
        let detail = match usage.activity_coverage() {
            coverage if coverage.is_nothing() => "not measured".into(),
            coverage if coverage.is_partial() => {
                format!("of the {} that was measured", coverage.text())
            }
            _ => "of allocated time was busy".into(),
        };
        Self::new("Efficiency", usage.efficiency_percent().map(text::percent), detail)
    }

    /// The energy, with its emissions.
    pub fn energy(usage: &Usage, pricing: &Pricing) -> Self {
        let coverage = usage.energy_coverage();
        let details = [
            pricing.co2e_text(usage).map(|kg| format!("{kg} CO2e")),
            coverage
                .is_partial()
                .then(|| format!("measured for {} of the GPU-hours", coverage.text())),
            coverage.is_nothing().then(|| "not measured".into()),
        ];
        Self::new(
            "Energy",
            usage.energy_text(),
            Vec::from_iter(details.into_iter().flatten()).join("; "),
        )
    }

    /// The cost of `usage`. None at a site without rates.
    pub fn cost(cost: Option<Cost>, usage: &Usage, pricing: &Pricing) -> Option<Self> {
        let detail = match cost {
            Some(_) => pricing.cost_label(usage),
            None => "unknown: some usage has no price".into(),
        };
        pricing
            .has_rates
            .then(|| Self::new("Cost", cost.map(|it| numbers::money(it, pricing)), detail))
    }

    /// None if all of the time was measured.
    pub fn coverage(usage: &Usage) -> Option<Self> {
        let partial = usage.coverage_percent().filter(|&it| it < text::FULL_COVERAGE_PERCENT)?;
        Some(Self::new("Coverage", Some(text::percent(partial)), "was measured".to_owned()))
    }

    /// The same figure, with more said under it.
    pub fn and(self, more: Option<String>) -> Self {
        let details = [Some(self.detail).filter(|it| !it.is_empty()), more];
        Self { detail: Vec::from_iter(details.into_iter().flatten()).join("; "), ..self }
    }
}

/// A table, with the heading above it.
pub struct TitledTable {
    pub heading: &'static str,
    /// Says which rows come first. It may be empty.
    pub hint: &'static str,
    pub table: HtmlTable,
}
