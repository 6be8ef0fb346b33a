//! The `[billing]` table.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use gpuacct_billing::awards::Awards;
use gpuacct_billing::carbon::{Carbon, Figures};
use gpuacct_billing::currency::Decimals;
use gpuacct_billing::mapping::{self, Mapping};
use gpuacct_billing::price::{Allowance, Factor, Rate};
use gpuacct_slurm::state;
use rust_decimal::Decimal;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use toml::Value;

use crate::prices::{allowances, carbon, decimal, factors, rates};

/// The site's rates, and what its statements say.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Billing {
    pub currency: Option<String>,
    /// Who issues the bills.
    pub provider: String,
    #[serde(rename = "rate", deserialize_with = "rates")]
    pub rates: Vec<Rate>,
    #[serde(rename = "factor", deserialize_with = "factors")]
    pub factors: Vec<Factor>,
    #[serde(rename = "allowance", deserialize_with = "allowances")]
    pub allowances: Vec<Allowance>,
    /// The number of the fiscal year's first month.
    #[serde(deserialize_with = "month_number")]
    pub year_starts: u8,
    pub(crate) budgets: Option<PathBuf>,
    #[serde(deserialize_with = "states")]
    pub exempt_states: Vec<String>,
    pub(crate) mapping: Option<PathBuf>,
    /// The mapping as it was last read, with the hash of its file.
    #[serde(skip)]
    last_mapping: Arc<Mutex<Option<(u64, Mapping)>>>,
    #[serde(deserialize_with = "decimal")]
    pub(crate) pue: Option<Decimal>,
    #[serde(deserialize_with = "decimal")]
    pub(crate) grid_gco2e_per_kwh: Option<Decimal>,
    #[serde(rename = "carbon", deserialize_with = "carbon")]
    pub(crate) dated_carbon: Vec<Figures>,
    #[serde(skip)]
    pub(crate) collectors_prices: Option<PriceOutline>,
}

/// What reports need to know of a price list. It gives no price away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PriceOutline {
    pub has_rates: bool,
    pub bills_energy: bool,
}

impl Default for Billing {
    fn default() -> Self {
        Self {
            currency: None,
            provider: "HPC centre".into(),
            rates: Vec::new(),
            factors: Vec::new(),
            allowances: Vec::new(),
            year_starts: 1,
            budgets: None,
            exempt_states: Vec::new(),
            mapping: None,
            last_mapping: Arc::default(),
            pue: None,
            grid_gco2e_per_kwh: None,
            dated_carbon: Vec::new(),
            collectors_prices: None,
        }
    }
}

impl Billing {
    pub fn has_mapping(&self) -> bool {
        self.mapping.is_some()
    }

    /// Reads the mapping file. It is read afresh each time, so that finance's edits need no restart,
    /// but parsed again only if it has changed.
    pub fn mapping(&self) -> Result<Mapping, crate::Error> {
        let Some(path) = &self.mapping else { return Ok(Mapping::default()) };
        read_table(path, |bytes| {
            let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(bytes);
            let mut last = self.last_mapping.lock().unwrap_or_else(PoisonError::into_inner);
            let unchanged = last.take().filter(|(known, _)| *known == hash);
            let mapping = unchanged.map_or_else(|| Mapping::parse(bytes), |it| Ok(it.1))?;
            *last = Some((hash, mapping.clone()));
            Ok(mapping)
        })
    }

    /// Reads the file of awards, afresh too.
    pub fn awards(&self) -> Result<Awards, crate::Error> {
        let parse = |bytes: &[u8]| Awards::parse(bytes)?.in_currency(self.currency.as_deref());
        self.budgets.as_ref().map_or(Ok(Awards::default()), |path| read_table(path, parse))
    }

    pub fn has_awards(&self) -> bool {
        self.budgets.is_some()
    }

    /// Whether any rate has `per_tres_hour`.
    pub fn prices_other_tres(&self) -> bool {
        self.rates.iter().any(|rate| !rate.per_tres_hour.is_empty())
    }

    /// The outline of the prices in force. With a collector those are its own, and not `rates`.
    pub fn price_outline(&self) -> PriceOutline {
        self.collectors_prices.unwrap_or_else(|| PriceOutline {
            has_rates: !self.rates.is_empty(),
            bills_energy: self.rates.iter().any(|rate| !rate.per_kwh.is_zero()),
        })
    }

    pub fn decimals(&self) -> Decimals {
        Decimals::of(self.currency.as_deref())
    }

    /// Turns the byte offsets that the parser left in each `line` into the lines of `text`.
    pub(crate) fn number_lines(&mut self, text: &str) {
        let line_ends: Vec<_> = text.match_indices('\n').map(|(offset, _)| offset).collect();
        let of_rates = self.rates.iter_mut().map(|rate| &mut rate.line);
        let of_factors = self.factors.iter_mut().map(|factor| &mut factor.line);
        let of_allowances = self.allowances.iter_mut().map(|allowance| &mut allowance.line);
        for line in of_rates.chain(of_factors).chain(of_allowances) {
            *line = 1 + line_ends.partition_point(|end| end < line);
        }
    }

    pub fn carbon(&self) -> Carbon {
        let Self { pue, grid_gco2e_per_kwh, .. } = *self;
        Carbon::new(Figures { from: None, pue, grid_gco2e_per_kwh }, &self.dated_carbon)
    }
}

fn read_table<T>(
    path: &Path,
    parse: impl FnOnce(&[u8]) -> Result<T, mapping::Error>,
) -> Result<T, crate::Error> {
    // Opening a FIFO would wait for ever, and it could be read only once.
    if path.metadata().is_ok_and(|file| !file.is_file()) {
        let cause =
            std::io::Error::other("it is not a regular file; name a CSV file under [billing]");
        return Err(crate::Error::Read { path: path.into(), cause });
    }
    parse(&gpuacct_node_config::file::read(path, mapping::MAX_BYTES as u64)?).map_err(|error| {
        crate::Error::Invalid { path: path.into(), line: error.line, message: error.cause }
    })
}

fn states<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    Vec::<String>::deserialize(input)?
        .iter()
        .map(|text| state::named(text).map_err(D::Error::custom))
        .collect()
}

fn month_number<'de, D: Deserializer<'de>>(input: D) -> Result<u8, D::Error> {
    match Value::deserialize(input)? {
        Value::Integer(number @ 1..=12) => Ok(number as u8),
        _ => {
            Err(D::Error::custom("write the number of the fiscal year's first month, from 1 to 12"))
        }
    }
}
