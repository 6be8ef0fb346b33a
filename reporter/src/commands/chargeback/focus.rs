//! A statement in the mandatory columns of the FinOps FOCUS 1.2 specification.

use anyhow::{Result, ensure};
use gpuacct_billing::bill::{Kind, StatementLine};
use gpuacct_protocol::query::Statement;
use gpuacct_units::period::{Month, Window};

use super::fields::{energy_kwh, gpu_hours, run_of};
use crate::output::{Cell, Field};

/// The FOCUS columns of `month`'s statement. It fails if a line has no cost.
pub fn fields(statement: &Statement, month: Month) -> Result<Vec<Field<StatementLine>>> {
    let is_priced = statement.currency.is_some()
        && statement.lines.iter().all(|line| line.billed.amount.is_some());
    ensure!(
        is_priced,
        "FOCUS needs a cost on every line; set `currency` and rates under [billing]"
    );

    let fixed = |name, value: Cell| column(name, move |_| value.clone());
    let cost = |name| column(name, |line| line.billed.amount.map(Cell::Money));
    let billing_time = |name, edge: fn(&Window) -> i64| {
        fixed(name, statement.windows.get(&month).map(edge).map(Cell::Time).into())
    };
    // A correction is charged for the month that it corrects.
    let charge_time = |name, edge: fn(&Window) -> i64| {
        let windows = statement.windows.clone();
        column(name, move |line| {
            windows.get(&line.key.corrects.unwrap_or(month)).map(edge).map(Cell::Time)
        })
    };
    let provider = || Cell::from(statement.provider.clone());
    Ok(vec![
        cost("BilledCost"),
        column("BillingAccountId", payer),
        column("BillingAccountName", payer),
        fixed("BillingCurrency", statement.currency.clone().into()),
        billing_time("BillingPeriodEnd", |window| window.end_ms),
        billing_time("BillingPeriodStart", |window| window.start_ms),
        column("ChargeCategory", category),
        column("ChargeClass", |line| line.key.corrects.map(|_| "Correction")),
        column("ChargeDescription", description),
        charge_time("ChargePeriodEnd", |window| window.end_ms),
        charge_time("ChargePeriodStart", |window| window.start_ms),
        cost("ContractedCost"),
        cost("EffectiveCost"),
        fixed("InvoiceIssuerName", provider()),
        cost("ListCost"),
        column("PricingQuantity", |line| line.key.kind.is_usage().then(|| gpu_hours(line))),
        column("PricingUnit", |line| line.key.kind.is_usage().then_some("GPU-Hours")),
        fixed("ProviderName", provider()),
        fixed("PublisherName", provider()),
        fixed("ServiceCategory", "Compute".into()),
        fixed("ServiceName", "GPU compute".into()),
        column("x_GpuType", |line| line.key.gpu_type.clone()),
        column("x_EnergyKwh", energy_kwh),
    ])
}

fn column<C: Into<Cell>>(
    name: &'static str,
    get: impl Fn(&StatementLine) -> C + 'static,
) -> Field<StatementLine> {
    Field::new(name, name, get)
}

/// Names who pays for a line, as in `physics/alice`.
fn payer(line: &StatementLine) -> String {
    let names = line.key.keys.iter().map(|name| name.as_deref().unwrap_or("unknown"));
    names.collect::<Vec<_>>().join("/")
}

fn category(line: &StatementLine) -> &'static str {
    match line.key.kind {
        Kind::Usage | Kind::Unpriced => "Usage",
        Kind::Credit if line.billed.amount > Some(0.into()) => "Adjustment",
        Kind::Credit | Kind::Allowance => "Credit",
    }
}

fn description(line: &StatementLine) -> String {
    if let Some(reason) = &line.key.reason {
        return reason.clone();
    }
    let gpu_type = line.key.gpu_type.as_deref().unwrap_or("unknown type");
    match run_of(line) {
        Some(run) => {
            format!("GPU time and energy, {gpu_type}, job {} on {}", run.job_id, run.cluster)
        }
        None => format!("GPU time and energy, {gpu_type}"),
    }
}
