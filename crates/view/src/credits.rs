//! A job's refunds and transfers.

use gpuacct_billing::credit::JobCredit;

use crate::cell::{Cell, Unit};
use crate::field::Field;

/// Such as `refunded: 48.00 EUR, by credit 1 (The node failed)`.
pub fn describe(JobCredit { number, amount, currency, reason, moved_to }: &JobCredit) -> String {
    let what =
        moved_to.as_ref().map_or("refunded".into(), |to| format!("moved to the bill of {to}"));
    let money = format!("{amount} {}", currency.as_deref().unwrap_or(""));
    format!("{what}: {}, by credit {number} ({reason})", money.trim_end())
}

pub fn fields() -> [Field<JobCredit>; 5] {
    type F = Field<JobCredit>;
    [
        F::new("credit", "Credit", |it| Unit::Integer.of_integer(Some(it.number))),
        F::new("amount", "Amount", |it| Cell::Money(it.amount)),
        F::new("currency", "Currency", |it| it.currency.clone()),
        F::new("to", "Moved to", |it| it.moved_to.clone()),
        F::new("reason", "Reason", |it| it.reason.clone()),
    ]
}
