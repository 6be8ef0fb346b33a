//! A statement in the columns of the FinOps FOCUS 1.2 specification.
//!
//! There, a unit price times a quantity must equal the cost. So a line becomes a row for each quantity
//! and price, and the rows share the line's rounded amount as their `BilledCost`.

use anyhow::{Context, Result, ensure};
use gpuacct_billing::bill::{Kind, LineKey, StatementLine};
use gpuacct_billing::charge::{Meter, Term};
use gpuacct_billing::currency::{Decimals, is_iso_code};
use gpuacct_protocol::query::Statement;
use gpuacct_units::millis::HOUR_MS;
use gpuacct_units::period::{Month, Window};
use rust_decimal::Decimal;

use super::fields::energy_kwh;
use gpuacct_view::field::Shared;

use crate::output::{Cell, Field};

const NO_COST: &str = "FOCUS needs a cost on every line; set `currency` and rates under [billing]";
/// The decimals of a quantity, and of a price that is worked out from an amount.
const DECIMALS: u32 = 10;

/// One row of the export.
pub struct Row {
    key: LineKey,
    /// Its unit price includes the factor. A credit or an allowance has none.
    term: Option<Term>,
    billed: Decimal,
    /// The line's energy. Only its first row has it, so that the column can be added up.
    energy_kwh: Option<Cell>,
}

/// The rows of a line. It fails if the line has no cost.
pub fn rows(line: &StatementLine, decimals: Decimals) -> Result<Vec<Row>> {
    let amount = line.billed.amount.context(NO_COST)?;
    let row = |term, billed| Row { key: line.key.clone(), term, billed, energy_kwh: None };
    let mut rows = Vec::new();
    let (mut exact, mut shared) = (Decimal::ZERO, Decimal::ZERO);
    for term in terms(line, amount) {
        exact = exact.saturating_add(cost_of(&term));
        rows.push(row(Some(term), decimals.round(exact) - shared));
        shared = decimals.round(exact);
    }
    if rows.is_empty() {
        rows.push(row(None, Decimal::ZERO));
    }
    // The line was rounded together with others, so its amount can differ from its own rounded cost.
    if let Some(largest) = rows.iter_mut().max_by_key(|row| row.billed.abs()) {
        largest.billed += amount - shared;
    }
    rows.iter_mut().for_each(|row| row.billed = decimals.round(row.billed));
    rows[0].energy_kwh = Some(energy_kwh(line));
    Ok(rows)
}

fn terms(line: &StatementLine, amount: Decimal) -> Vec<Term> {
    let short = |number: Decimal| number.round_dp(DECIMALS).normalize();
    let Some(charges) = line.charges.explaining(line.billed.cost) else {
        // The first release closed months without their prices.
        let quantity = short(Decimal::from(line.billed.gpu_ms) / Decimal::from(HOUR_MS));
        let term = |price| Term { meter: Meter::GpuHours, quantity, unit_price: short(price) };
        return Vec::from_iter(
            amount.checked_div(quantity).filter(Decimal::is_sign_positive).map(term),
        );
    };
    let mut terms = Vec::new();
    for charge in charges {
        for Term { meter, quantity, unit_price } in charge.terms() {
            let unit_price = unit_price.saturating_mul(charge.price.factor).normalize();
            terms.push(Term { meter, quantity: short(quantity), unit_price });
        }
    }
    terms
}

fn cost_of(term: &Term) -> Decimal {
    term.quantity.saturating_mul(term.unit_price).normalize()
}

/// The FOCUS columns of `month`'s statement. It fails if a line has no cost, or that is not money.
pub fn fields(statement: &Statement, month: Month) -> Result<Vec<Field<Row>>> {
    let is_priced = statement.lines.iter().all(|line| line.billed.amount.is_some());
    let currency = statement.currency.clone().filter(|_| is_priced).context(NO_COST)?;
    ensure!(
        is_iso_code(&currency),
        "FOCUS needs a currency code of ISO 4217, such as EUR, but this month is in `{currency}`; use the plain CSV, or change `currency` for the months to come"
    );

    let fixed = |name, value: Cell| column(name, move |_| value.clone());
    let billed = |name| column(name, |row| Cell::Money(row.billed));
    let exact =
        |name| column(name, |row| Cell::Money(row.term.as_ref().map_or(row.billed, cost_of)));
    let unit_price = |name| column(name, |row| Some(Cell::Money(row.term.as_ref()?.unit_price)));
    let quantity = |name| column(name, |row| Some(Cell::Money(row.term.as_ref()?.quantity)));
    let unit = |name| column(name, |row| Some(names(&row.term.as_ref()?.meter).unit));
    let billing_time = |name, edge: fn(&Window) -> i64| {
        fixed(name, statement.windows.get(&month).map(edge).map(Cell::Time).into())
    };
    // A correction is charged for the month that it corrects.
    let charge_time = |name, edge: fn(&Window) -> i64| {
        let windows = statement.windows.clone();
        column(name, move |row| {
            windows.get(&row.key.corrects.unwrap_or(month)).map(edge).map(Cell::Time)
        })
    };
    let provider = || Cell::from(statement.provider.clone());
    Ok(vec![
        billed("BilledCost"),
        column("BillingAccountId", payer),
        column("BillingAccountName", payer),
        fixed("BillingCurrency", currency.into()),
        billing_time("BillingPeriodEnd", |window| window.end_ms),
        billing_time("BillingPeriodStart", |window| window.start_ms),
        column("ChargeCategory", category),
        column("ChargeClass", |row| row.key.corrects.map(|_| "Correction")),
        column("ChargeDescription", description),
        charge_time("ChargePeriodEnd", |window| window.end_ms),
        charge_time("ChargePeriodStart", |window| window.start_ms),
        exact("ContractedCost"),
        billed("EffectiveCost"),
        fixed("InvoiceIssuerName", provider()),
        exact("ListCost"),
        quantity("PricingQuantity"),
        unit("PricingUnit"),
        fixed("ProviderName", provider()),
        fixed("PublisherName", provider()),
        fixed("ServiceCategory", "Compute".into()),
        fixed("ServiceName", "GPU compute".into()),
        quantity("ConsumedQuantity"),
        unit("ConsumedUnit"),
        unit_price("ContractedUnitPrice"),
        unit_price("ListUnitPrice"),
        column("SkuId", sku),
        column("SkuMeter", |row| Some(names(&row.term.as_ref()?.meter).what)),
        fixed("SkuPriceDetails", None::<String>.into()),
        column("SkuPriceId", |row| {
            Some(format!("{}@{}", sku(row)?, row.term.as_ref()?.unit_price))
        }),
        column("x_GpuType", |row| row.key.gpu_type.clone()),
        column("x_EnergyKwh", |row| row.energy_kwh.clone()),
    ])
}

fn column<C: Into<Cell>>(name: &'static str, get: impl Fn(&Row) -> C + Shared) -> Field<Row> {
    Field::new(name, name, get)
}

/// What a meter is called.
struct Names {
    what: String,
    unit: &'static str,
}

fn names(meter: &Meter) -> Names {
    let (what, unit) = match meter {
        Meter::GpuHours => ("GPU time", "GPU-Hours"),
        Meter::Kwh => ("Energy", "Kilowatt-Hours"),
        Meter::BillingHours => ("Billing TRES", "Unit-Hours"),
        Meter::TresHours(name) if name.is("cpu") => ("CPU time", "Core-Hours"),
        Meter::TresHours(name) if name.is("mem") => ("Memory", "GiB-Hours"),
        Meter::TresHours(name) => (&**name, "Unit-Hours"),
    };
    Names { what: what.into(), unit }
}

/// Such as `a100/gpu-time`.
fn sku(row: &Row) -> Option<String> {
    let what = names(&row.term.as_ref()?.meter).what.to_lowercase().replace(' ', "-");
    Some(format!("{}/{what}", row.key.gpu_type.as_deref().unwrap_or("unknown")))
}

/// Names who pays for a row, as in `physics/alice`.
fn payer(row: &Row) -> String {
    let names = row.key.keys.iter().map(|name| name.as_deref().unwrap_or("unknown"));
    names.collect::<Vec<_>>().join("/")
}

fn category(row: &Row) -> &'static str {
    match row.key.kind {
        // Usage must have a quantity, unless it is a correction.
        Kind::Usage | Kind::Unpriced if row.term.is_some() || row.key.corrects.is_some() => "Usage",
        Kind::Usage | Kind::Unpriced => "Adjustment",
        Kind::Credit if row.billed > Decimal::ZERO => "Adjustment",
        Kind::Credit | Kind::Allowance => "Credit",
    }
}

fn description(Row { key, term, .. }: &Row) -> String {
    if let Some(reason) = &key.reason {
        return reason.clone();
    }
    let what = term.as_ref().map_or("GPU time and energy".into(), |term| names(&term.meter).what);
    let gpu_type = key.gpu_type.as_deref().unwrap_or("unknown type");
    match &key.run {
        Some(run) => format!("{what}, {gpu_type}, job {} on {}", run.job_id, run.cluster),
        None => format!("{what}, {gpu_type}"),
    }
}
