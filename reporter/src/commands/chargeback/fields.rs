//! The fields of a statement's lines.

use gpuacct_billing::bill::{LineJob, RunName, StatementLine};
use gpuacct_protocol::query::Dimension;
use gpuacct_view::prices;

use crate::output::{Cell, Field, Unit, common_fields};

pub const MS_PER_HOUR: f64 = 3.6e6;

/// The run of a line, unless the line is for a whole account.
fn run_of(line: &StatementLine) -> Option<&RunName> {
    line.key.run.as_ref().filter(|run| !run.job_id.is_empty())
}

/// The fields that say what a line is for.
pub fn keys(payers: &[Dimension], in_detail: bool, by_type: bool) -> Vec<Field<StatementLine>> {
    let mut fields = Vec::new();
    for (at, payer) in payers.iter().enumerate() {
        fields.push(Field::new(payer.field(), payer.title(), move |line: &StatementLine| {
            line.key.keys.get(at).map(Cell::from)
        }));
    }
    type F = Field<StatementLine>;
    let of_run = [
        F::new("job_id", "JobID", |line| Some(Cell::from(&*run_of(line)?.job_id))),
        F::new("cluster", "Cluster", |line| Some(Cell::from(&*run_of(line)?.cluster))),
        F::new("start", "Start (UTC)", |line| Some(Cell::Time(run_of(line)?.start_s * 1000))),
        F::new("account", "Account", |line| Some(Cell::from(&line.key.run.as_ref()?.account))),
        F::new("user", "User", |line| Some(Cell::from(&run_of(line)?.user))),
    ];
    for field in of_run.into_iter().filter(|_| in_detail) {
        if fields.iter().all(|known| known.name != field.name) {
            fields.push(field);
        }
    }
    if by_type {
        fields.push(F::new("gpu_type", "GPU type", |line| Cell::from(&line.key.gpu_type)));
    }
    fields
}

/// The fields that say why a line is there, and how its amount came about.
pub fn explanations(in_detail: bool) -> Vec<Field<StatementLine>> {
    let mut fields = vec![
        Field::new("kind", "Kind", |line: &StatementLine| line.key.kind.name()),
        Field::new("reason", "Reason", |line: &StatementLine| line.key.reason.clone()),
        Field::new("billing_hours", "Billing-hours", |line: &StatementLine| {
            let charges = line.charges.explaining(line.billed.cost)?;
            let billing_ms: i64 = charges.iter().map(|it| it.quantities.billing_ms).sum();
            let is_priced = charges.iter().all(|it| !it.price.per_billing_hour.is_zero());
            let is_known = is_priced && line.billed.usage.without_billing_ms == 0;
            is_known.then(|| Unit::Amount.of(billing_ms as f64 / MS_PER_HOUR))
        }),
    ];
    fields.extend(prices::fields());
    let of_job = [
        Field::new("name", "JobName", |job: &LineJob| job.info.name.clone()),
        Field::new("qos", "QOS", |job: &LineJob| job.qos.clone()),
        Field::new("partition", "Partition", |job: &LineJob| job.partition.clone()),
        Field::new("state", "State", |job: &LineJob| job.info.state.clone()),
        Field::new("end", "End", |job: &LineJob| job.info.end_s.map(|s| Cell::Time(s * 1000))),
    ];
    let of_job = of_job.map(|field| field.within(|line: &StatementLine| line.job.as_deref()));
    fields.extend(of_job.into_iter().filter(|_| in_detail));
    fields
}

fn gpu_hours(line: &StatementLine) -> Cell {
    Unit::Amount.of(line.billed.gpu_ms as f64 / MS_PER_HOUR)
}

pub fn energy_kwh(line: &StatementLine) -> Cell {
    Unit::Amount.of(line.billed.energy_mj.map(|mj| mj as f64 / 3.6e9))
}

/// The fields that say how much a line bills. CSV gets the statement's own columns, and JSON also
/// gets the usage fields that other reports have.
pub fn quantities(currency: Option<String>, is_json: bool) -> Vec<Field<StatementLine>> {
    type F = Field<StatementLine>;
    let mut fields = vec![
        F::new("gpu_hours", "GPU-hours", gpu_hours),
        F::new("energy_kwh", "kWh", energy_kwh),
        F::new("amount", "Amount", |line| line.billed.amount.map(Cell::Money)),
        F::new("currency", "Currency", move |_| Cell::from(&currency)),
        F::new("unmeasured_gpu_hours", "GPU-h, kWh unknown", |line| {
            Unit::Amount.of(line.billed.unmeasured_ms as f64 / MS_PER_HOUR)
        }),
        F::new("corrects", "Corrects", |line| line.key.corrects.map(|month| month.to_string())),
    ];
    // Unlike the usage fields of the same names, these can be negative in a correction.
    let signed = [
        F::new("gpu_seconds", "GPU-seconds", |line| {
            Unit::Amount.of(line.billed.gpu_ms as f64 / 1e3)
        }),
        F::new("energy_joules", "Joules", |line| {
            Unit::Amount.of(line.billed.energy_mj.map(|mj| mj as f64 / 1e3))
        }),
    ];
    for field in signed
        .into_iter()
        .chain(common_fields::usage_of(|line: &StatementLine| Some(&line.billed.usage)))
    {
        if fields.iter().all(|known| known.name != field.name) {
            // A closed month's JSON stays as it was printed, so newer fields must be asked for.
            fields.push(if is_json && field.is_default_in_csv() {
                field
            } else {
                field.on_request()
            });
        }
    }
    fields
}

/// Every field that a statement by `payers` can have, whatever its other flags are.
pub fn all(payers: &[Dimension]) -> Vec<Field<StatementLine>> {
    let period = Field::new("period", "Period", |_| Cell::Unknown);
    [vec![period], keys(payers, true, true), quantities(None, true), explanations(true)].concat()
}
