//! Money and CO2e, as reports show them.

use gpuacct_billing::carbon::Carbon;
use gpuacct_billing::currency::Decimals;
use gpuacct_billing::price::Cost;
use gpuacct_config::Billing;
use gpuacct_units::millis::GpuMs;
use gpuacct_units::text;
use gpuacct_units::usage::Usage;

use crate::coverage::{Basis, Gap};

/// What tells a cost from the amount on a statement. It goes wherever a cost is shown.
pub const COST_LABEL: &str = "at today's prices, before allowances and credits";
/// The same, as a sentence.
pub const COST_NOTE: &str = "Costs are at today's prices, before allowances and credits.";
pub const UNPRICED_NOTE: &str =
    "A cost is unknown if any of its usage has no price; `gpuacct chargeback` says which.";

/// What reports need from `[billing]` to show costs and emissions.
#[derive(Clone)]
pub struct Pricing {
    pub currency: Option<String>,
    pub has_rates: bool,
    /// Whether any rate has a price for energy.
    pub bills_energy: bool,
    pub decimals: Decimals,
    pub carbon: Carbon,
}

impl Pricing {
    pub fn new(billing: &Billing) -> Self {
        Self {
            currency: billing.currency.clone(),
            has_rates: billing.price_outline().has_rates,
            bills_energy: billing.price_outline().bills_energy,
            decimals: billing.decimals(),
            carbon: billing.carbon(),
        }
    }

    /// Puts the currency after an amount, if the site has named one.
    pub fn with_currency(&self, amount: impl std::fmt::Display) -> String {
        format!("{amount} {}", self.currency.as_deref().unwrap_or("")).trim_end().into()
    }

    /// Formats a cost, as in `3.00 EUR`.
    pub fn money(&self, cost: Cost) -> String {
        self.with_currency(cost.rounded_to(self.decimals))
    }

    /// Formats GPU time and its cost, as in `2.50 GPU-hours, 3.00 EUR`.
    pub fn time_and_money(&self, time: GpuMs, cost: Option<Cost>) -> String {
        let hours = text::gpu_hours(time.0);
        match cost {
            Some(cost) => format!("{hours}, {}", self.money(cost)),
            None => hours,
        }
    }

    /// [`COST_NOTE`], at a site that has costs.
    pub fn cost_note(&self) -> Option<&'static str> {
        self.has_rates.then_some(COST_NOTE)
    }

    /// How much of the energy of `usage` is in its cost. None if energy is free.
    pub fn cost_gap(&self, usage: &Usage) -> Option<Gap> {
        self.bills_energy.then(|| Basis::EnergyCost.gap_in(usage))
    }

    /// Says what the cost of `usage` is made of, in words that follow the amount.
    pub fn cost_label(&self, usage: &Usage) -> String {
        match self.cost_gap(usage).filter(|gap| !gap.coverage.is_full()) {
            Some(_) => format!("{COST_LABEL}, and without the energy that was not measured"),
            None => COST_LABEL.into(),
        }
    }

    /// Whether the config has the figures from which CO2e is computed.
    pub fn has_co2e(&self) -> bool {
        self.carbon.is_given()
    }

    /// The emissions from the energy that was measured.
    pub fn co2e_kg(&self, usage: &Usage) -> Option<f64> {
        usage.co2e_kg().filter(|_| self.has_co2e())
    }

    /// The emissions, as in `at least 2.50 kg`.
    pub fn co2e_text(&self, usage: &Usage) -> Option<String> {
        let kg = crate::numbers::amount(self.co2e_kg(usage)?);
        Some(usage.energy_coverage().bound(format_args!("{kg} kg")))
    }
}
