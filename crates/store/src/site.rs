//! The parts of the site's config that answers depend on.

use std::sync::Arc;

use gpuacct_analysis::findings::Rules;
use gpuacct_billing::awards::Awards;
use gpuacct_billing::closing::ClosedMonths;
use gpuacct_billing::mapping::Mapping;
use gpuacct_billing::scheme::Scheme;
use gpuacct_config::{Billing, Config};
use gpuacct_slurm::account_tree::AccountTree;
use gpuacct_slurm::names::Directory;
use gpuacct_slurm::node_state::Survey;
use gpuacct_units::period::Zone;

use crate::error::{Error, Result};

/// What the site's config adds to the stored quantities.
#[derive(Clone, Debug)]
pub struct Site {
    pub zone: Zone,
    pub billing: Billing,
    pub rules: Rules,
    /// Only budgets need it, so it is filled in for that question alone.
    pub accounts: Arc<AccountTree>,
    /// It is asked only about names that no stored job has.
    pub slurm_names: Directory,
    /// A survey that is newer than those in the database. A file has no collector to keep those fresh.
    pub survey: Option<Survey>,
}

impl Site {
    pub fn new(config: &Config) -> Self {
        Self {
            zone: config.zone(),
            billing: config.billing.clone(),
            rules: config.findings.clone(),
            accounts: Arc::default(),
            slurm_names: Directory::default(),
            survey: None,
        }
    }

    pub(crate) fn mapping(&self) -> Result<Mapping> {
        self.billing.mapping().map_err(|error| Error::SiteFile(error.to_string()))
    }

    pub(crate) fn awards(&self) -> Result<Awards> {
        self.billing.awards().map_err(|error| Error::SiteFile(error.to_string()))
    }

    pub(crate) fn scheme<'a>(&'a self, closed: &'a ClosedMonths) -> Scheme<'a> {
        let billing = &self.billing;
        Scheme {
            zone: &self.zone,
            currency: billing.currency.as_deref(),
            provider: &billing.provider,
            rates: &billing.rates,
            factors: &billing.factors,
            allowances: &billing.allowances,
            exempt_states: &billing.exempt_states,
            year_starts: billing.year_starts,
            closed,
        }
    }
}
