//! The `[billing]` table.

use gpuacct_analysis::price::Rate;
use rust_decimal::Decimal;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use time::Date;
use toml::Value;

/// Keeps every product of a rate and a quantity within what `Decimal` can hold.
const MAX_PRICE: i64 = 1_000_000_000;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Billing {
    pub currency: Option<String>,
    #[serde(rename = "rate", deserialize_with = "rates")]
    pub rates: Vec<Rate>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RateTable {
    gpu_type: Option<String>,
    #[serde(deserialize_with = "day")]
    from: Option<Date>,
    #[serde(deserialize_with = "price")]
    per_gpu_hour: Option<Decimal>,
    #[serde(deserialize_with = "price")]
    per_kwh: Option<Decimal>,
}

fn rates<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Rate>, D::Error> {
    let mut rates: Vec<Rate> = Vec::new();
    for (position, table) in Vec::<RateTable>::deserialize(input)?.into_iter().enumerate() {
        let refuse = |why| Err(D::Error::custom(format!("rate number {} {why}", position + 1)));
        if table.per_gpu_hour.or(table.per_kwh).is_none() {
            return refuse("has no price; give per_gpu_hour, per_kwh or both");
        }
        let rate = Rate {
            gpu_type: table.gpu_type.map(|name| name.to_ascii_lowercase()),
            from: table.from,
            per_gpu_hour: table.per_gpu_hour.unwrap_or_default(),
            per_kwh: table.per_kwh.unwrap_or_default(),
        };
        if rates.iter().any(|other| (&other.gpu_type, other.from) == (&rate.gpu_type, rate.from)) {
            return refuse("repeats an earlier one for the same date; remove one of them");
        }
        rates.push(rate);
    }
    Ok(rates)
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

fn price<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Decimal>, D::Error> {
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
            "write a price as a number from 0 to 1000000000 with a decimal point, such as \"1.20\"",
        )),
    }
}
