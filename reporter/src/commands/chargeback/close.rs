//! `gpuacct chargeback --close`: says what is about to be frozen, asks, and closes the month.

use anyhow::{Result, ensure};
use gpuacct_protocol::change::{CloseMonth, Done};
use gpuacct_protocol::query::{Chargeback, CloseReview, Filter, Review};
use gpuacct_units::period::{Month, Span};
use gpuacct_units::text;

use super::Options;
use super::fields::MS_PER_HOUR;
use crate::app::App;
use crate::messages::{UsageError, can_ask, confirm, note};

/// Closes the month, unless it is closed already.
pub fn close(span: &Span, options: &Options, question: &Chargeback, app: &App) -> Result<()> {
    let &Chargeback { ref filter, month, .. } = question;
    let unfiltered =
        Filter { window: filter.window, owner: filter.owner.clone(), ..Filter::default() };
    ensure!(
        *filter == unfiltered,
        UsageError("--close is for the whole month; leave the filters out".into())
    );
    ensure!(
        span.is_one_month(),
        UsageError("--close is for one month at a time; give --month YYYY-MM".into())
    );
    app.backend.require_database()?;
    app.backend.require_current_config()?;
    let Options { force: is_forced, dry_run, .. } = *options;
    let now = app.clock.now();
    // The close itself refuses a month that is not over.
    let review = app.backend.ask(CloseReview { month })?.filter(|it| it.window.end_ms <= now.0);
    if let Some(mut review) = review {
        if !app.config.is_from_file && !app.backend.has_collector() {
            let doubt = "no config file was found, so the site's rates, payers and time zone are unknown; name it with --config";
            review.doubts.insert(0, doubt.into());
        }
        note(summary(month, &review));
        review.remarks.iter().for_each(note);
        ensure!(is_forced || review.doubts.is_empty(), Review::refusal(month, &review.doubts));
        for doubt in &review.doubts {
            note(format_args!("--force overrules this: {doubt}"));
        }
        let question = format!("Close {month}? This cannot be undone.");
        ensure!(
            is_forced || dry_run || !can_ask() || confirm(&question)?,
            "{month} was not closed"
        );
    }
    match app.backend.apply(CloseMonth { month, now, is_forced, dry_run })? {
        Done::Now if dry_run => note(format_args!("{month} would be closed (nothing was changed)")),
        Done::Now => note(format_args!("{month} is now closed")),
        Done::Already => note(format_args!("{month} was closed already")),
    }
    Ok(())
}

fn summary(month: Month, review: &Review) -> String {
    let Review { zone, accounts, gpu_ms, amount, currency, .. } = review;
    let hours = text::amount(*gpu_ms as f64 / MS_PER_HOUR);
    let money = match amount {
        Some(amount) => format!("{amount} {}", currency.as_deref().unwrap_or("")),
        None => "no amounts".into(),
    };
    let accounts = text::count(*accounts, "account");
    format!(
        "{month}, in the time zone {zone}, has {hours} GPU-hours of {accounts}, and {}",
        money.trim_end()
    )
}
