//! What a statement leaves out or cannot price. Every form of it prints these notes.

use std::collections::BTreeMap;

use anyhow::Result;
use gpuacct_protocol::query::{
    Dimension, Filter, OutdatedRefund, OutdatedRefunds, Report, UnknownShare, UnknownShares,
};
use gpuacct_units::period::{Month, Span};
use gpuacct_units::text;

use super::fetch::Summary;
use super::fields::MS_PER_HOUR;
use crate::app::App;
use crate::messages::note;
use crate::output::scope;

/// The jobs that are on no line of a statement, or on a wrong one.
pub struct Gaps {
    /// The GPU time that the open months leave out for its jobs' state, by project.
    pub exempt_ms: BTreeMap<Option<String>, u64>,
    pub unknown_shares: Vec<UnknownShare>,
    /// The refunds that make the open months wrong.
    pub outdated_refunds: Vec<OutdatedRefund>,
    /// Says that an open month has lost jobs to a prune. A closed one keeps its statement.
    pub pruned: Option<String>,
}

impl Gaps {
    pub fn ask(summary: &Summary, filter: &Filter, app: &App) -> Result<Self> {
        let mut exempt_ms = BTreeMap::new();
        for &month in summary.open_months.iter().filter(|_| summary.exempt_ms > 0) {
            let window = app.clock.zone.month_window(month);
            let states = app.config.billing.exempt_states.clone();
            let filter = Filter { window, states, ..filter.clone() };
            for group in app.backend.ask(Report { filter, by: vec![Dimension::Project] })?.groups {
                *exempt_ms.entry(group.key(0).map(String::from)).or_default() +=
                    group.usage.allocated_ms;
            }
        }
        let unknown_shares = app.backend.ask(UnknownShares { filter: filter.clone() })?;
        let (mut outdated_refunds, mut pruned) = (vec![], None);
        if let Some((&first, &last)) = summary.open_months.first().zip(summary.open_months.last()) {
            outdated_refunds =
                app.backend.ask(OutdatedRefunds { filter: filter.clone(), is_thorough: false })?;
            outdated_refunds.retain(|refund| refund.month <= last);
            pruned = scope::pruned(app.clock.zone.month_window(first), app)?
                .map(|note| format!("{note} Only closed months keep them on their statements."));
        }
        Ok(Self { exempt_ms, unknown_shares, outdated_refunds, pruned })
    }

    /// Prints the notes on stderr.
    pub fn print(&self, summary: &Summary, filter: &Filter, span: &Span, app: &App) -> Result<()> {
        let scope = scope::describe(filter, &app.clock.zone);
        if filter.owner.is_some() && summary.lines > 0 {
            note(format_args!("this statement covers jobs {scope}"));
        }
        if !span.is_one_month() && !summary.open_months.is_empty() {
            let months = listed(&summary.open_months);
            note(format_args!("these months are not closed, and can still change: {months}"));
        }
        note_prices(summary, app);
        let exempt_ms: u64 = self.exempt_ms.values().sum();
        if exempt_ms > 0 {
            let hours = text::gpu_hours(exempt_ms);
            note(format_args!("{hours} of jobs in exempt states are left out"));
        }
        if let Some(jobs) = UnknownShare::describe(&self.unknown_shares) {
            note(format_args!("nothing is billed for {jobs}"));
        }
        if let Some(problem) = OutdatedRefund::describe(&self.outdated_refunds) {
            note(format_args!("{problem}; {}", OutdatedRefund::FIX));
        }
        self.pruned.iter().for_each(note);
        note_unmapped(summary);
        if summary.lines == 0 && self.unknown_shares.is_empty() {
            note(scope::with_advice(format!("no GPU jobs {scope}"), filter, app)?);
        }
        Ok(())
    }
}

fn listed<'a>(months: impl IntoIterator<Item = &'a Month>) -> String {
    text::some_of(&Vec::from_iter(months.into_iter().map(Month::to_string)))
}

fn note_prices(summary: &Summary, app: &App) {
    let has_rates = app.pricing.has_rates;
    let hours = |ms: i64| text::amount(ms as f64 / MS_PER_HOUR);
    let total = &summary.total.billed;
    if has_rates && !summary.unpriced_months.is_empty() {
        note(format_args!(
            "some corrections of {} have no amount, and are not in the total: they have no price, or the month was billed in another currency",
            listed(&summary.unpriced_months)
        ));
    } else if total.amount.is_none() && !has_rates {
        note(
            "no rates are configured, so only quantities are given; add [[billing.rate]] to the config",
        );
    }
    if has_rates && summary.unpriced_ms > 0 {
        let hours = hours(summary.unpriced_ms);
        note(format_args!("{hours} GPU-hours were closed without rates, and have no amount"));
    }
    let unmeasured =
        format!("energy was not measured for {} GPU-hours", hours(total.unmeasured_ms));
    if app.pricing.bills_energy && total.unmeasured_ms >= 1000 {
        note(format_args!("{unmeasured}, so no energy is billed for those hours"));
    } else if total.usage.energy_coverage().is_partial() {
        note(format_args!("{unmeasured}, so the kWh leave those hours out"));
    }
}

fn note_unmapped(summary: &Summary) {
    if summary.unmapped_accounts.is_empty() {
        return;
    }
    let names = summary.unmapped_accounts.iter().map(|it| it.as_deref().unwrap_or("(no account)"));
    let problem = if summary.open_months.is_empty() {
        "were not in the mapping when the month was closed"
    } else {
        "are billed, but are not in the mapping"
    };
    note(format_args!("these accounts {problem}: {}", Vec::from_iter(names).join(", ")));
}
