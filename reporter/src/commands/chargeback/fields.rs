//! The fields of a statement's lines.

use gpuacct_billing::bill::{RunName, StatementLine};
use gpuacct_protocol::query::{Dimension, Statement};
use gpuacct_units::period::Month;

use crate::output::{Cell, Field, Unit, common_fields};

pub const MS_PER_HOUR: f64 = 3.6e6;

/// The fields that say what a line is for.
pub fn headings(month: Month, payers: &[Dimension], in_detail: bool) -> Vec<Field<StatementLine>> {
    let mut fields =
        vec![Field::new("period", "Period", move |_: &StatementLine| month.to_string())];
    for (at, payer) in payers.iter().enumerate() {
        fields.push(Field::new(payer.field(), payer.title(), move |line: &StatementLine| {
            line.heading.keys.get(at)?.clone()
        }));
    }
    let of_run = [
        Field::new("job_id", "JobID", |run: &RunName| run.job_id.clone()),
        Field::new("cluster", "Cluster", |run: &RunName| run.cluster.clone()),
        Field::new("start", "Start (UTC)", |run: &RunName| Cell::Time(run.start_s * 1000)),
        Field::new("account", "Account", |run: &RunName| run.account.clone()),
        Field::new("user", "User", |run: &RunName| run.user.clone()),
    ];
    for field in of_run.into_iter().filter(|_| in_detail) {
        if fields.iter().all(|known| known.name != field.name) {
            fields.push(field.within(|line: &StatementLine| line.heading.run.as_ref()));
        }
    }
    fields.push(Field::new("gpu_type", "GPU type", |line: &StatementLine| {
        line.heading.gpu_type.clone()
    }));
    fields
}

pub fn gpu_hours(line: &StatementLine) -> Cell {
    Unit::Amount.of(line.billed.gpu_ms as f64 / MS_PER_HOUR)
}

pub fn energy_kwh(line: &StatementLine) -> Cell {
    Unit::Amount.of(line.billed.energy_mj.map(|mj| mj as f64 / 3.6e9))
}

/// The fields that say how much a line bills. CSV gets the statement's own columns, and JSON also
/// gets the usage fields that other reports have.
pub fn quantities(statement: &Statement, is_json: bool) -> Vec<Field<StatementLine>> {
    type F = Field<StatementLine>;
    let currency = statement.currency.clone();
    let mut fields = vec![
        F::new("gpu_hours", "GPU-hours", gpu_hours),
        F::new("energy_kwh", "kWh", energy_kwh),
        F::new("amount", "Amount", |line| line.billed.amount.map(Cell::Money)),
        F::new("currency", "Currency", move |_| currency.clone()),
        F::new("unmeasured_gpu_hours", "No energy, GPU-h", |line| {
            Unit::Amount.of(line.billed.unmeasured_ms as f64 / MS_PER_HOUR)
        }),
        F::new("corrects", "Corrects", |line| line.heading.corrects.map(|month| month.to_string())),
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
            fields.push(if is_json { field } else { field.on_request() });
        }
    }
    fields
}
