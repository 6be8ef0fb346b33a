//! The dated tables under `[billing]`: `rate`, `factor`, `allowance` and `carbon`.

use std::collections::{BTreeMap, HashSet};
use std::hash::Hash;
use std::sync::Arc;

use gpuacct_billing::carbon::Figures;
use gpuacct_billing::price::{Allowance, Factor, Holder, Per, Rate};
use gpuacct_billing::selectors::Selectors;
use gpuacct_slurm::tres;
use gpuacct_units::name::{Name, Selector};
use rust_decimal::Decimal;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use time::Date;
use toml::{Spanned, Value};

/// The highest price. It keeps every product of a rate and a quantity within what `Decimal` can hold.
const MAX_PRICE: i64 = 1_000_000_000;
const MAX_FACTOR: i64 = 1_000;
/// The most entries of one kind, where a table with lists counts once for each combination.
const MAX_ENTRIES: usize = 50_000;
/// Each entry has its own copy of these prices.
const MAX_PRICED_TRES: usize = 16;
const TOO_MANY: &str = "makes over 50,000 combinations of names in all; shorten the lists";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RateTable {
    account: Option<Selector>,
    class: Option<Selector>,
    qos: Option<Selector>,
    partition: Option<Selector>,
    cluster: Option<Selector>,
    gpu_type: Option<Selector>,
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
    account: Option<Selector>,
    class: Option<Selector>,
    qos: Option<Selector>,
    partition: Option<Selector>,
    cluster: Option<Selector>,
    gpu_type: Option<Selector>,
    #[serde(deserialize_with = "day")]
    from: Option<Date>,
    #[serde(deserialize_with = "decimal")]
    factor: Option<Decimal>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct AllowanceTable {
    account: Option<Selector>,
    class: Option<Selector>,
    #[serde(deserialize_with = "day")]
    from: Option<Date>,
    #[serde(deserialize_with = "decimal")]
    amount: Option<Decimal>,
    per: Option<Per>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct CarbonTable {
    #[serde(deserialize_with = "day")]
    from: Option<Date>,
    #[serde(deserialize_with = "decimal")]
    grid_gco2e_per_kwh: Option<Decimal>,
    #[serde(deserialize_with = "decimal")]
    pue: Option<Decimal>,
}

/// Reads an array of tables. `convert` gets each with its byte offset, and makes an entry for each
/// combination of its names. No two entries may have the same `key`.
fn tables<'de, D: Deserializer<'de>, Table: Deserialize<'de>, T, Key: Eq + Hash>(
    input: D,
    noun: &str,
    convert: fn(Table, usize) -> Result<Vec<T>, &'static str>,
    key: fn(&T) -> Key,
) -> Result<Vec<T>, D::Error> {
    let (mut keys, mut all) = (HashSet::new(), Vec::new());
    for (number, table) in (1..).zip(Vec::<Spanned<Table>>::deserialize(input)?) {
        let refuse = |why| D::Error::custom(format!("{noun} number {number} {why}"));
        let offset = table.span().start;
        let entries = convert(table.into_inner(), offset).map_err(refuse)?;
        if !entries.iter().all(|entry| keys.insert(key(entry))) {
            return Err(refuse("repeats an earlier one for the same date; remove one of them"));
        } else if keys.len() > MAX_ENTRIES {
            return Err(refuse(TOO_MANY));
        }
        all.extend(entries);
    }
    Ok(all)
}

/// Every way to take one name from each list. The lists go from the strongest selector to the weakest.
fn combinations(lists: [Option<Selector>; 6]) -> Result<Vec<Selectors>, &'static str> {
    let lists = lists.each_ref().map(Selector::choices);
    let count = lists.iter().try_fold(1usize, |count, list| count.checked_mul(list.len()));
    let combination = |mut number: usize| {
        let [account, class, qos, partition, cluster, gpu_type] = lists.each_ref().map(|list| {
            let name = list[number % list.len()].clone();
            number /= list.len();
            name
        });
        Selectors { account, class, qos, partition, cluster, gpu_type }
    };
    Ok((0..count.filter(|&count| count <= MAX_ENTRIES).ok_or(TOO_MANY)?).map(combination).collect())
}

pub fn rates<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Rate>, D::Error> {
    let convert = |table: RateTable, line| {
        let RateTable { account, class, qos, partition, cluster, gpu_type, from, .. } = table;
        let any_price = table.per_gpu_hour.or(table.per_kwh).or(table.per_billing_hour);
        if any_price.is_none() && table.per_tres_hour.is_empty() {
            return Err(
                "has no price; give per_gpu_hour, per_kwh, per_billing_hour or per_tres_hour",
            );
        } else if table.per_tres_hour.len() > MAX_PRICED_TRES {
            return Err("has prices for over 16 TRES; remove some");
        }
        let mut per_tres_hour = table.per_tres_hour;
        per_tres_hour.retain(|_, price| !price.is_zero());
        let rate = |Selectors { account, class, qos, partition, cluster, gpu_type }| Rate {
            account,
            class,
            qos,
            partition,
            cluster,
            gpu_type,
            from,
            per_gpu_hour: table.per_gpu_hour.unwrap_or_default(),
            per_kwh: table.per_kwh.unwrap_or_default(),
            per_billing_hour: table.per_billing_hour.unwrap_or_default(),
            per_tres_hour: per_tres_hour.clone(),
            line,
        };
        let selected = combinations([account, class, qos, partition, cluster, gpu_type])?;
        Ok(selected.into_iter().map(rate).collect())
    };
    tables(input, "rate", convert, |rate| (rate.selectors(), rate.from))
}

pub fn factors<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Factor>, D::Error> {
    let convert = |table: FactorTable, line| {
        let FactorTable { account, class, qos, partition, cluster, gpu_type, from, factor } = table;
        let factor = factor.filter(|factor| *factor <= MAX_FACTOR.into());
        let factor = factor.ok_or("needs a `factor` from 0 to 1000, such as \"0.5\"")?;
        let selected = combinations([account, class, qos, partition, cluster, gpu_type])?;
        Ok(selected.into_iter().map(|selectors| Factor { selectors, from, factor, line }).collect())
    };
    tables(input, "factor", convert, |factor| (factor.selectors.clone(), factor.from))
}

pub fn allowances<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Allowance>, D::Error> {
    let convert = |AllowanceTable { account, class, from, amount, per }, line| {
        let per = per.ok_or("needs `per`, which is \"month\" or \"year\"")?;
        let amount = amount.ok_or("needs an `amount`")?;
        let classes = Arc::from_iter(Selector::choices(&class).into_iter().flatten());
        let allowance = |Selectors { account, class, .. }| {
            let holder = Holder { account, class, per };
            Allowance { holder, from, amount, classes: Arc::clone(&classes), line }
        };
        let selected = combinations([account, class, None, None, None, None])?;
        Ok(selected.into_iter().map(allowance).collect())
    };
    tables(input, "allowance", convert, |allowance| (allowance.holder.clone(), allowance.from))
}

pub fn carbon<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Figures>, D::Error> {
    let convert = |CarbonTable { from, grid_gco2e_per_kwh, pue }, _| {
        from.ok_or("needs `from`; figures without a date go straight under [billing]")?;
        pue.or(grid_gco2e_per_kwh).ok_or("needs `grid_gco2e_per_kwh`, `pue` or both")?;
        if pue.is_some_and(|pue| pue < Decimal::ONE) {
            return Err(
                "has a `pue` below 1; write the building's energy over that of its computers",
            );
        }
        Ok(vec![Figures { from, pue, grid_gco2e_per_kwh }])
    };
    tables(input, "carbon entry", convert, |figures| figures.from)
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
