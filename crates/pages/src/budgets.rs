//! The table of budgets, with the rows and the figures of `gpuacct budget`.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use askama::Template;
use gpuacct_billing::budget::PACE_DAYS;
use gpuacct_units::text;
use gpuacct_view::budget_row::{self, BILLING_HOURS, Row};
use gpuacct_view::coverage::{AT_LEAST, Gaps};
use gpuacct_view::numbers::grouped;
use gpuacct_view::{Cell, Field};
use rust_decimal::Decimal;
use time::Date;

use crate::context::Context;

/// The fields that the table shows, after the bar.
const FIGURES: [&str; 5] = ["left", "used", "limit", "runs_out", "unspent"];

#[derive(Template)]
#[template(path = "budgets.html")]
pub struct BudgetTable {
    titles: Vec<&'static str>,
    rows: Vec<TableRow>,
    notes: Vec<String>,
}

struct TableRow {
    account: String,
    href: Option<String>,
    /// Its unit, its cluster and its days.
    about: String,
    standing: Standing,
    /// None if the use is unknown.
    bar_percent: Option<f64>,
    spent: String,
    figures: Vec<String>,
}

/// The table has the rows in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Overdrawn,
    EndedOverdrawn,
    Current,
    NotBegun,
    Ended,
}

impl Standing {
    fn of(row: &Row, today: Date) -> Self {
        let is_overdrawn = row.left().is_some_and(|left| left < Decimal::ZERO);
        match row.until.is_some_and(|last| last < today) {
            true if is_overdrawn => Self::EndedOverdrawn,
            false if is_overdrawn => Self::Overdrawn,
            true => Self::Ended,
            false if row.from > Some(today) => Self::NotBegun,
            false => Self::Current,
        }
    }

    fn words(self) -> &'static str {
        match self {
            Self::Overdrawn => "Overdrawn",
            Self::EndedOverdrawn => "Ended overdrawn",
            Self::Current => "",
            Self::NotBegun => "Not begun",
            Self::Ended => "Ended",
        }
    }

    fn class(self) -> &'static str {
        match self {
            Self::Overdrawn | Self::EndedOverdrawn => "overdrawn",
            Self::Current => "current",
            Self::NotBegun | Self::Ended => "inactive",
        }
    }
}

impl BudgetTable {
    pub fn new(mut rows: Vec<Row>, context: &Context) -> Self {
        let today = context.clock.today();
        rows.sort_by_key(|row| {
            (
                Standing::of(row, today),
                Reverse(row.used.and_then(|used| used.checked_div(row.limit))),
            )
        });
        let all_fields = budget_row::fields(context.pricing);
        let fields = Vec::from_iter(
            FIGURES.iter().filter_map(|name| all_fields.iter().find(|it| it.name == *name)),
        );
        Self {
            titles: fields.iter().map(|field| field.title).collect(),
            notes: notes(&rows, today),
            rows: rows.iter().map(|row| table_row(row, &fields, context)).collect(),
        }
    }
}

fn table_row(row: &Row, fields: &[&Field<Row>], context: &Context) -> TableRow {
    let unit = match row.unit.as_str() {
        money if row.is_money => money,
        BILLING_HOURS => "billing-hours",
        _ => "GPU-hours",
    };
    let place = row.cluster.as_ref().map(|name| format!(" on {name}")).unwrap_or_default();
    let days = row.from.zip(row.until).map(|(from, until)| format!("{from} to {until}"));
    let figure = |field: &&Field<Row>| {
        let cell = field.of(row);
        let shown = cell.figure().for_people(&context.clock.zone);
        let shown = match shown.strip_prefix('-') {
            // An award that lasts has no such day, which is not the same as an unknown one.
            _ if field.name == "runs_out" && row.runs_out.is_none() && row.unspent.is_some() => {
                return String::new();
            }
            _ if matches!(cell, Cell::Unknown | Cell::Text(_)) => return shown,
            Some(size) => format!("−{}", grouped(size)),
            None => grouped(&shown),
        };
        format!("{}{shown}", if cell.is_lower_bound() { AT_LEAST } else { "" })
    };
    let percent = row.percent(row.used);
    TableRow {
        account: text::printable(&row.account).into(),
        href: context.links.dashboard(Some(&row.account), None),
        about: format!("{unit}{place}, {}", days.unwrap_or("Slurm's limit".into())),
        standing: Standing::of(row, context.clock.today()),
        // Of a limit of zero, any use is all.
        bar_percent: row
            .used
            .map(|used| percent.unwrap_or(if used.is_zero() { 0.0 } else { 100.0 }).min(100.0)),
        spent: text::or_unknown(percent, text::percent),
        figures: fields.iter().map(figure).collect(),
    }
}

/// What the figures assume, and what they may lack.
fn notes(rows: &[Row], today: Date) -> Vec<String> {
    let mut notes = vec![format!(
        "“Runs out” and “Unspent” assume the pace of the last {PACE_DAYS} days, or of a new award's days so far."
    )];
    let mut about = |has: &dyn Fn(&Row) -> bool, words: &str| {
        let accounts =
            BTreeSet::from_iter(rows.iter().filter(|row| has(row)).map(|row| row.account.clone()));
        if !accounts.is_empty() {
            notes.push(format!("{words}: {}.", text::some_of(&Vec::from_iter(accounts))));
        }
    };
    about(&|row| row.from.is_none(), "These have a limit of Slurm's, whose counter may decay");
    about(
        &|row| row.used.is_none(),
        "The use of these is unknown, because jobs have no price or were deleted",
    );
    about(
        &|row| row.overlaps && row.until >= Some(today),
        "These have awards that overlap, and each counts all the use",
    );
    about(
        &|row| row.lacks_sub_accounts,
        "These may have used more, since Slurm did not say which accounts are below them",
    );
    about(&|row| row.unknown_shares > Some(0), "These lack jobs whose share of a card is unknown");
    about(
        &|row| row.has_outdated_refund,
        "These may be wrong, because a job has changed since it was refunded or moved",
    );
    let mut gaps = Gaps::default();
    for row in rows {
        gaps.add_row(&Vec::from_iter(
            row.energy_gap.map(|gap| Cell::Money(Decimal::ZERO).covering(gap)),
        ));
    }
    [notes, gaps.notes()].concat()
}
