//! Money and CO2e, as reports show them.

use gpuacct_billing::currency::Decimals;
use gpuacct_billing::price::Cost;
use gpuacct_config::Billing;
use gpuacct_units::millis::GpuMs;
use gpuacct_units::text;

/// What reports need from `[billing]` to show costs and emissions.
#[derive(Clone)]
pub struct Pricing {
    pub currency: Option<String>,
    pub has_rates: bool,
    pub decimals: Decimals,
    gco2e_per_joule: Option<f64>,
}

impl Pricing {
    pub fn new(billing: &Billing) -> Self {
        Self {
            currency: billing.currency.clone(),
            has_rates: !billing.rates.is_empty(),
            decimals: billing.decimals(),
            gco2e_per_joule: billing.gco2e_per_joule(),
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

    /// Whether the config has the figures from which CO2e is computed.
    pub fn has_co2e(&self) -> bool {
        self.gco2e_per_joule.is_some()
    }

    /// The emissions from using this much energy.
    pub fn co2e_kg(&self, joules: Option<f64>) -> Option<f64> {
        Some(joules? * self.gco2e_per_joule? / 1e3)
    }
}
