//! The table of a project's charges, with a subtotal for each account and cost centre.

use std::collections::BTreeMap;

use gpuacct_billing::bill::{Kind, StatementLine};
use gpuacct_view::prices;
use rust_decimal::Decimal;

use super::{hours, money, name_at, sum};

pub struct ChargeRow {
    pub account: String,
    pub what: String,
    pub calculations: Vec<String>,
    pub gpu_hours: String,
    pub amount: String,
    pub is_subtotal: bool,
}

/// A line's keys are its project, its account and its cost centre.
fn cost_centre(line: &StatementLine) -> Option<&str> {
    line.key.keys.get(2)?.as_deref()
}

/// The cost centres of some lines, each once.
pub fn cost_centres(lines: &[StatementLine]) -> Vec<&str> {
    let mut all = Vec::from_iter(lines.iter().filter_map(cost_centre));
    all.sort_unstable();
    all.dedup();
    all
}

pub fn rows(lines: &[StatementLine]) -> Vec<ChargeRow> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for line in lines {
        groups.entry((cost_centre(line), name_at(line, 1))).or_default().push(line);
    }
    let has_one_centre = lines.iter().all(|line| cost_centre(line) == cost_centre(&lines[0]));
    let mut rows = Vec::new();
    for ((centre, account), lines) in &groups {
        rows.extend(lines.iter().map(|line| row(line)));
        if !has_one_centre || groups.len() > 1 && lines.len() > 1 {
            let total = sum(lines.iter().copied());
            let what = match centre {
                _ if has_one_centre => "Subtotal".into(),
                Some(centre) => format!("Subtotal for the cost centre {centre}"),
                None => "Subtotal without a cost centre".into(),
            };
            rows.push(ChargeRow {
                account: account.clone(),
                what,
                calculations: vec![],
                gpu_hours: hours(total.gpu_ms),
                amount: money(total.amount),
                is_subtotal: true,
            });
        }
    }
    rows
}

fn row(line: &StatementLine) -> ChargeRow {
    let StatementLine { key, billed, .. } = line;
    let is_charge = key.kind == Kind::Credit && billed.amount > Some(Decimal::ZERO);
    let what = match &key.reason {
        // The config's lines mean nothing to a leader.
        _ if key.kind == Kind::Allowance => "Free allowance".into(),
        // Charges are numbered among the credits.
        Some(reason) if is_charge => match reason.rsplit_once(" (credit ") {
            Some((words, number)) => format!("Charge: {words} (entry {number}"),
            None => format!("Charge: {reason}"),
        },
        Some(reason) => reason.clone(),
        None => key.gpu_type.clone().unwrap_or("GPUs of unknown type".into()),
    };
    let corrects = key.corrects.map(|month| format!(", correction of {month}"));
    ChargeRow {
        account: name_at(line, 1),
        what: what + &corrects.unwrap_or_default(),
        calculations: prices::explanation(line).unwrap_or_default(),
        gpu_hours: if key.kind.is_usage() { hours(billed.gpu_ms) } else { String::new() },
        amount: money(billed.amount),
        is_subtotal: false,
    }
}
