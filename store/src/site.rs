//! The parts of the site's config that answers depend on.

use gpuacct_analysis::findings::Rules;
use gpuacct_billing::closing::{ClosedMonths, Terms};
use gpuacct_billing::mapping::Mapping;
use gpuacct_billing::tariff::Tariff;
use gpuacct_config::{Billing, Config};
use gpuacct_units::period::{Month, Window, Zone};

use crate::error::{Error, Result};

/// What the site's config adds to the stored quantities.
#[derive(Clone, Debug)]
pub struct Site {
    pub zone: Zone,
    pub billing: Billing,
    pub rules: Rules,
}

impl Site {
    pub fn new(config: &Config) -> Self {
        Self {
            zone: config.zone(),
            billing: config.billing.clone(),
            rules: config.findings.clone(),
        }
    }

    pub(crate) fn mapping(&self) -> Result<Mapping> {
        self.billing.mapping().map_err(|error| Error::SiteFile(error.to_string()))
    }

    fn tariff(&self, window: Window) -> Tariff {
        Tariff::of(
            window,
            &self.zone,
            &self.billing.rates,
            &self.billing.factors,
            &self.billing.exempt_states,
        )
    }

    /// Whether today's rates are in the currency of a closed month.
    pub(crate) fn can_price(&self, month: Month, closed: &ClosedMonths) -> bool {
        closed.is_billed_in(month, self.billing.currency.as_deref())
    }

    /// The tariff at which a closed month would be corrected today.
    pub(crate) fn tariff_today(&self, month: Month, closed: &ClosedMonths) -> Tariff {
        let tariff = self.tariff(closed.window(month, &self.zone));
        if self.can_price(month, closed) { tariff } else { tariff.without_prices() }
    }

    /// What an open month would be closed with today.
    pub(crate) fn terms(&self, month: Month, closed: &ClosedMonths) -> Terms {
        let window = closed.open_window(month, &self.zone);
        Terms {
            window,
            currency: self.billing.currency.clone(),
            provider: self.billing.provider.clone(),
            tariff: self.tariff(window).to_stored(),
            is_final: false,
            is_explained: true,
        }
    }
}
