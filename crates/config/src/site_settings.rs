//! The settings that a collector gives to every other host, so that only its own host needs them.
//!
//! They are only what it takes to ask and to show. Costs are worked out by the collector, so no rate
//! is among them. Nor is any path or command, since root on other hosts would then act on the
//! word of an unprivileged service.

use std::collections::BTreeMap;

use gpuacct_analysis::findings::{Exempt, Id, Rules};
use gpuacct_billing::carbon::Figures;
use gpuacct_units::zone_files::ZoneFile;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use crate::Config;
use crate::billing::PriceOutline;

/// The body of the collector's reply to a ping.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SiteSettings {
    /// The sampler reads these two fields too, so their names stay.
    zone: ZoneFile,
    #[serde(default)]
    hides_programs: bool,
    currency: Option<String>,
    year_starts: u8,
    exempt_states: Vec<String>,
    pue: Option<Decimal>,
    grid_gco2e_per_kwh: Option<Decimal>,
    #[serde(default)]
    dated_carbon: Vec<Figures>,
    prices: PriceOutline,
    findings: Rules,
    /// `url` under `[findings]`, which [`Rules`] does not write.
    finding_urls: BTreeMap<Id, String>,
}

impl SiteSettings {
    pub fn of(config: &Config) -> Self {
        let billing = &config.billing;
        Self {
            zone: ZoneFile::of(&config.zone()),
            hides_programs: !config.sampler.name_programs,
            currency: billing.currency.clone(),
            year_starts: billing.year_starts,
            exempt_states: billing.exempt_states.clone(),
            pue: billing.pue,
            grid_gco2e_per_kwh: billing.grid_gco2e_per_kwh,
            dated_carbon: billing.dated_carbon.clone(),
            prices: billing.price_outline(),
            findings: config.findings.clone(),
            finding_urls: config.findings.url.clone(),
        }
    }

    /// The same without the exemptions, which name people and accounts.
    pub fn for_users(mut self) -> Self {
        self.findings.exempt = Exempt::default();
        self
    }
}

impl Config {
    /// Goes by the collector's settings in place of this host's, since its answers were made with
    /// them. This host's exemptions stay too, so that no job loses one.
    pub fn adopt(&mut self, site: SiteSettings) -> Result<(), String> {
        self.named_zone = Some(site.zone.zone()?);
        let billing = &mut self.billing;
        billing.currency = site.currency;
        billing.year_starts = site.year_starts.clamp(1, 12);
        billing.exempt_states = site.exempt_states;
        billing.pue = site.pue;
        billing.grid_gco2e_per_kwh = site.grid_gco2e_per_kwh;
        billing.dated_carbon = site.dated_carbon;
        billing.collectors_prices = Some(site.prices);
        let exempt = joined(&self.findings.exempt, &site.findings.exempt);
        self.findings = Rules { exempt, url: site.finding_urls, ..site.findings };
        Ok(())
    }
}

fn joined(own: &Exempt, theirs: &Exempt) -> Exempt {
    let both = |own: &[String], theirs: &[String]| {
        own.iter().chain(theirs.iter().filter(|name| !own.contains(name))).cloned().collect()
    };
    Exempt {
        users: both(&own.users, &theirs.users),
        accounts: both(&own.accounts, &theirs.accounts),
        partitions: both(&own.partitions, &theirs.partitions),
        qos: both(&own.qos, &theirs.qos),
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    const COLLECTORS: &str = r#"
timezone = "Asia/Tokyo"
[billing]
currency = "JPY"
year_starts = 4
pue = 1.5
grid_gco2e_per_kwh = 400
mapping = "secret.csv"
[[billing.carbon]]
from = 2027-01-01
pue = 1.1
[[billing.rate]]
account = "secret"
per_kwh = 30
[findings]
min_runtime = "7s"
exempt.users = ["secret"]
url.never-used = "https://example.org/unused"
[notify]
command = ["secret"]
"#;

    fn config(text: &str) -> Config {
        Config::parse(text, Path::new("/gpuacct.toml")).unwrap()
    }

    #[test]
    fn a_host_takes_the_collectors_settings_and_keeps_its_own_exemptions() {
        let collectors = config(COLLECTORS);
        let sent = serde_json::to_vec(&SiteSettings::of(&collectors)).unwrap();
        let mut own = config("timezone = 'UTC'\nfindings.exempt.users = ['ada']");
        own.adopt(serde_json::from_slice(&sent).unwrap()).unwrap();
        assert_eq!((own.zone().name(), own.zone().local(0).hour()), ("Asia/Tokyo", 9));
        assert_eq!((own.billing.currency.as_deref(), own.billing.year_starts), (Some("JPY"), 4));
        assert_eq!(own.billing.carbon(), collectors.billing.carbon());
        assert_eq!(own.billing.price_outline(), collectors.billing.price_outline());
        assert_eq!(own.findings.exempt.users, ["ada", "secret"]);
        own.findings.exempt.users.remove(0);
        assert_eq!(own.findings, collectors.findings);
    }

    #[test]
    fn users_get_no_name_path_or_command() {
        let sent = serde_json::to_string(&SiteSettings::of(&config(COLLECTORS)).for_users());
        assert!(!sent.unwrap().contains("secret"));
    }
}
