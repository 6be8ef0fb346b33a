//! The parts of the site's config that answers depend on.

use gpuacct_analysis::findings::Rules;
use gpuacct_billing::closing::{ClosedMonths, Terms};
use gpuacct_billing::mapping::Mapping;
use gpuacct_billing::price;
use gpuacct_config::{Billing, Config};
use gpuacct_units::period::{Month, Zone};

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
        self.billing.mapping().map_err(|error| Error::Request(error.to_string()))
    }

    pub(crate) fn tariff(&self) -> String {
        price::tariff(&self.zone, &self.billing.rates, &self.billing.exempt_states)
    }

    /// What an open month would be closed with today.
    pub(crate) fn terms(&self, month: Month, closed: &ClosedMonths) -> Terms {
        Terms {
            window: closed.open_window(month, &self.zone),
            currency: self.billing.currency.clone(),
            provider: self.billing.provider.clone(),
            tariff: self.tariff(),
            is_final: false,
        }
    }
}
