//! The tables of a price list: `[[billing.rate]]`, `[[billing.factor]]` and `[[billing.allowance]]`.

use std::collections::{BTreeMap, HashSet};
use std::hash::Hash;

use gpuacct_billing::price::{Allowance, Factor, Holder, Per, Rate};
use gpuacct_billing::selectors::Selectors;
use gpuacct_slurm::tres;
use gpuacct_units::name::Name;
use rust_decimal::Decimal;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use time::Date;
use toml::{Spanned, Value};

/// The highest price. It keeps every product of a rate and a quantity within what `Decimal` can hold.
const MAX_PRICE: i64 = 1_000_000_000;
const MAX_FACTOR: i64 = 1_000;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RateTable {
    account: Option<Name>,
    class: Option<Name>,
    qos: Option<Name>,
    partition: Option<Name>,
    cluster: Option<Name>,
    gpu_type: Option<Name>,
    #[serde(deserialize_with = "day")]
    from: Option<Date>,
    #[serde(deserialize_with = "decimal")]
    per_gpu_hour: Option<Decimal>,
    #[serde(deserialize_with = "decimal")]
    per_kwh: Option<Decimal>,
    #[serde(deserialize_with = "decimal")]
    per_billing_hour: Option<Decimal>,
    #[serde(deserialize_with = "tres_prices")]
    per_tres_hour: BTreeMap<Name, Decimal>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct FactorTable {
    account: Option<Name>,
    class: Option<Name>,
    qos: Option<Name>,
    partition: Option<Name>,
    cluster: Option<Name>,
    gpu_type: Option<Name>,
    #[serde(deserialize_with = "day")]
    from: Option<Date>,
    #[serde(deserialize_with = "decimal")]
    factor: Option<Decimal>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct AllowanceTable {
    account: Option<Name>,
    class: Option<Name>,
    #[serde(deserialize_with = "day")]
    from: Option<Date>,
    #[serde(deserialize_with = "decimal")]
    amount: Option<Decimal>,
    per: Option<Per>,
}

/// Reads an array of tables. `convert` gets each with its byte offset, and no two results may have
/// the same `key`.
fn tables<'de, D: Deserializer<'de>, Table: Deserialize<'de>, T, Key: Eq + Hash>(
    input: D,
    noun: &str,
    convert: fn(Table, usize) -> Result<T, &'static str>,
    key: fn(&T) -> Key,
) -> Result<Vec<T>, D::Error> {
    let mut keys = HashSet::new();
    let read = |(number, table): (usize, Spanned<Table>)| {
        let refuse = |why| D::Error::custom(format!("{noun} number {number} {why}"));
        let offset = table.span().start;
        let entry = convert(table.into_inner(), offset).map_err(refuse)?;
        if !keys.insert(key(&entry)) {
            return Err(refuse("repeats an earlier one for the same date; remove one of them"));
        }
        Ok(entry)
    };
    (1..).zip(Vec::deserialize(input)?).map(read).collect()
}

pub fn rates<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Rate>, D::Error> {
    let convert = |table: RateTable, line| {
        let any_price = table.per_gpu_hour.or(table.per_kwh).or(table.per_billing_hour);
        if any_price.is_none() && table.per_tres_hour.is_empty() {
            return Err(
                "has no price; give per_gpu_hour, per_kwh, per_billing_hour or per_tres_hour",
            );
        }
        Ok(Rate {
            account: table.account,
            class: table.class,
            qos: table.qos,
            partition: table.partition,
            cluster: table.cluster,
            gpu_type: table.gpu_type,
            from: table.from,
            per_gpu_hour: table.per_gpu_hour.unwrap_or_default(),
            per_kwh: table.per_kwh.unwrap_or_default(),
            per_billing_hour: table.per_billing_hour.unwrap_or_default(),
            per_tres_hour: table.per_tres_hour.into_iter().filter(|it| !it.1.is_zero()).collect(),
            line,
        })
    };
    tables(input, "rate", convert, |rate| (rate.selectors(), rate.from))
}

pub fn factors<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Factor>, D::Error> {
    let convert = |table: FactorTable, line| {
        let factor = table.factor.filter(|factor| *factor <= MAX_FACTOR.into());
        let selectors = Selectors {
            account: table.account,
            class: table.class,
            qos: table.qos,
            partition: table.partition,
            cluster: table.cluster,
            gpu_type: table.gpu_type,
        };
        let factor = factor.ok_or("needs a `factor` from 0 to 1000, such as \"0.5\"")?;
        Ok(Factor { selectors, from: table.from, factor, line })
    };
    tables(input, "factor", convert, |factor| (factor.selectors.clone(), factor.from))
}

pub fn allowances<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Allowance>, D::Error> {
    let convert = |table: AllowanceTable, line| {
        let per = table.per.ok_or("needs `per`, which is \"month\" or \"year\"")?;
        let holder = Holder { account: table.account, class: table.class, per };
        let amount = table.amount.ok_or("needs an `amount`")?;
        Ok(Allowance { holder, from: table.from, amount, line })
    };
    tables(input, "allowance", convert, |allowance| (allowance.holder.clone(), allowance.from))
}

fn tres_prices<'de, D: Deserializer<'de>>(input: D) -> Result<BTreeMap<Name, Decimal>, D::Error> {
    let mut prices = BTreeMap::new();
    for (typed, value) in BTreeMap::<String, Value>::deserialize(input)? {
        let name = Name::new(&typed);
        if !matches!(&*name, "cpu" | "mem") && !tres::is_other(&name) {
            return Err(D::Error::custom(format!(
                "`{typed}` can have no price here; write cpu, mem, node, \"gres/NAME\" or \"license/NAME\", as in AllocTRES"
            )));
        }
        let price = decimal(value).map_err(|error| D::Error::custom(error.message()))?;
        if prices.insert(name, price.unwrap_or_default()).is_some() {
            return Err(D::Error::custom(format!("`{typed}` has two prices; remove one")));
        }
    }
    Ok(prices)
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

pub fn decimal<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Decimal>, D::Error> {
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
