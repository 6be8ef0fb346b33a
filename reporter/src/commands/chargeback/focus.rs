//! A statement in the mandatory columns of the FinOps FOCUS 1.2 specification.

use anyhow::{Result, ensure};
use gpuacct_billing::bill::Line;
use gpuacct_store::query::Statement;
use gpuacct_units::period::{Month, Window};

use super::{energy_kwh, gpu_hours};
use crate::output::{Cell, Field};

pub fn fields(statement: &Statement, month: Month) -> Result<Vec<Field<Line>>> {
    let is_priced = statement.currency.is_some()
        && statement.lines.iter().all(|line| line.billed.amount.is_some());
    ensure!(
        is_priced,
        "FOCUS needs a cost on every line; set `currency` and rates under [billing]"
    );

    let column = |name, get: Box<dyn Fn(&Line) -> Cell>| Field::new(name, name, get);
    let fixed = |name, value: Cell| column(name, Box::new(move |_| value.clone()));
    let cost = |name| column(name, Box::new(|line| line.billed.amount.map(Cell::Money).into()));
    let payer = |name| {
        column(
            name,
            Box::new(|line| {
                line.heading
                    .keys
                    .iter()
                    .map(|key| key.as_deref().unwrap_or("unknown"))
                    .collect::<Vec<_>>()
                    .join("/")
                    .into()
            }),
        )
    };
    // A correction is charged for the month that it corrects.
    let time = |name, is_charge: bool, edge: fn(&Window) -> i64| {
        let windows = statement.windows.clone();
        column(
            name,
            Box::new(move |line| {
                let period = line.heading.corrects.filter(|_| is_charge).unwrap_or(month);
                windows.get(&period).map(|window| Cell::Time(edge(window))).into()
            }),
        )
    };
    let provider = || Cell::from(statement.provider.clone());
    Ok(vec![
        cost("BilledCost"),
        payer("BillingAccountId"),
        payer("BillingAccountName"),
        fixed("BillingCurrency", statement.currency.clone().into()),
        time("BillingPeriodEnd", false, |window| window.end_ms),
        time("BillingPeriodStart", false, |window| window.start_ms),
        fixed("ChargeCategory", "Usage".into()),
        column("ChargeClass", Box::new(|line| line.heading.corrects.map(|_| "Correction").into())),
        column(
            "ChargeDescription",
            Box::new(|line| {
                let job = line
                    .heading
                    .run
                    .as_ref()
                    .map(|run| format!(", job {} on {}", run.job_id, run.cluster));
                format!(
                    "GPU time and energy, {}{}",
                    line.heading.gpu_type.as_deref().unwrap_or("unknown type"),
                    job.unwrap_or_default()
                )
                .into()
            }),
        ),
        time("ChargePeriodEnd", true, |window| window.end_ms),
        time("ChargePeriodStart", true, |window| window.start_ms),
        cost("ContractedCost"),
        cost("EffectiveCost"),
        fixed("InvoiceIssuerName", provider()),
        cost("ListCost"),
        column("PricingQuantity", Box::new(gpu_hours)),
        fixed("PricingUnit", "GPU-Hours".into()),
        fixed("ProviderName", provider()),
        fixed("PublisherName", provider()),
        fixed("ServiceCategory", "Compute".into()),
        fixed("ServiceName", "GPU compute".into()),
        column("x_GpuType", Box::new(|line| line.heading.gpu_type.clone().into())),
        column("x_EnergyKwh", Box::new(energy_kwh)),
    ])
}
