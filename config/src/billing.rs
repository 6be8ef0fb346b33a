//! The `[billing]` table.

use std::path::PathBuf;

use gpuacct_billing::mapping::Mapping;
use gpuacct_billing::price::Rate;
use gpuacct_slurm::state;
use rust_decimal::Decimal;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use time::Date;
use toml::Value;

/// The highest price. It keeps every product of a rate and a quantity within what `Decimal` can hold.
const MAX_PRICE: i64 = 1_000_000_000;
const MAX_MAPPING_BYTES: u64 = 16 << 20;

/// The site's rates, and what its statements say.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Billing {
    pub currency: Option<String>,
    /// Who issues the bills.
    pub provider: String,
    #[serde(rename = "rate", deserialize_with = "rates")]
    pub rates: Vec<Rate>,
    #[serde(deserialize_with = "states")]
    pub exempt_states: Vec<String>,
    pub(crate) mapping: Option<PathBuf>,
    #[serde(deserialize_with = "decimal")]
    pue: Option<Decimal>,
    #[serde(deserialize_with = "decimal")]
    grid_gco2e_per_kwh: Option<Decimal>,
}

impl Default for Billing {
    fn default() -> Self {
        Self {
            currency: None,
            provider: "HPC centre".into(),
            rates: Vec::new(),
            exempt_states: Vec::new(),
            mapping: None,
            pue: None,
            grid_gco2e_per_kwh: None,
        }
    }
}

impl Billing {
    pub fn has_mapping(&self) -> bool {
        self.mapping.is_some()
    }

    /// Reads the mapping file. It is read afresh each time, so that finance's edits need no restart.
    pub fn mapping(&self) -> Result<Mapping, crate::Error> {
        let Some(path) = &self.mapping else { return Ok(Mapping::default()) };
        Mapping::parse(&crate::read(path, MAX_MAPPING_BYTES)?).map_err(|error| {
            crate::Error::Invalid { path: path.clone(), line: error.line, message: error.cause }
        })
    }

    /// Grams of CO2e for each joule that a GPU uses, if the site gives both figures.
    pub fn gco2e_per_joule(&self) -> Option<f64> {
        f64::try_from(self.pue? * self.grid_gco2e_per_kwh?).ok().map(|per_kwh| per_kwh / 3.6e6)
    }
}

/// One `[[billing.rate]]`, as it is written.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RateTable {
    gpu_type: Option<String>,
    partition: Option<String>,
    qos: Option<String>,
    #[serde(deserialize_with = "day")]
    from: Option<Date>,
    #[serde(deserialize_with = "decimal")]
    per_gpu_hour: Option<Decimal>,
    #[serde(deserialize_with = "decimal")]
    per_kwh: Option<Decimal>,
}

fn rates<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Rate>, D::Error> {
    let mut rates: Vec<Rate> = Vec::new();
    for (position, table) in Vec::<RateTable>::deserialize(input)?.into_iter().enumerate() {
        let refuse = |why| Err(D::Error::custom(format!("rate number {} {why}", position + 1)));
        if table.per_gpu_hour.or(table.per_kwh).is_none() {
            return refuse("has no price; give per_gpu_hour, per_kwh or both");
        }
        let [gpu_type, partition, qos] = [table.gpu_type, table.partition, table.qos]
            .map(|name| Some(name?.to_ascii_lowercase()));
        let unpriced = Rate { gpu_type, partition, qos, from: table.from, ..Rate::default() };
        if rates.iter().any(|other| {
            Rate { per_gpu_hour: Decimal::ZERO, per_kwh: Decimal::ZERO, ..other.clone() }
                == unpriced
        }) {
            return refuse("repeats an earlier one for the same date; remove one of them");
        }
        rates.push(Rate {
            per_gpu_hour: table.per_gpu_hour.unwrap_or_default(),
            per_kwh: table.per_kwh.unwrap_or_default(),
            ..unpriced
        });
    }
    Ok(rates)
}

fn states<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    Vec::<String>::deserialize(input)?
        .iter()
        .map(|text| state::named(text).map_err(D::Error::custom))
        .collect()
}

fn day<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Date>, D::Error> {
    let text = match Value::deserialize(input)? {
        Value::Datetime(day) => day.to_string(),
        Value::String(text) => text,
        _ => String::new(),
    };
    Date::parse(&text, time::macros::format_description!("[year]-[month]-[day]"))
        .map(Some)
        .map_err(|_| D::Error::custom("write a date as YYYY-MM-DD, such as 2026-01-01"))
}

fn decimal<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Decimal>, D::Error> {
    let text = match Value::deserialize(input)? {
        Value::String(text) => text,
        Value::Integer(number) => number.to_string(),
        // The shortest form that reads back the same, which is what was typed.
        Value::Float(number) => number.to_string(),
        _ => String::new(),
    };
    match Decimal::from_str_exact(text.trim()) {
        Ok(price) if (Decimal::ZERO..=MAX_PRICE.into()).contains(&price) => Ok(Some(price)),
        _ => Err(D::Error::custom(
            "write a number from 0 to 1000000000 with a decimal point, such as \"1.20\"",
        )),
    }
}
