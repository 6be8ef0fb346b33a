//! `gpuacct chargeback`: a month's statement.

mod fields;
mod focus;

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use gpuacct_billing::bill::{Kind, StatementLine};
use gpuacct_protocol::change::{Change, Closing};
use gpuacct_protocol::query::{Chargeback, Dimension, Filter, Statement};
use gpuacct_units::period::{Month, Zone};
use gpuacct_units::text;

use self::fields::MS_PER_HOUR;
use crate::app::App;
use crate::args::filters::OwnerArgs;
use crate::args::keys;
use crate::args::output::{OutputArgs, TableSpec};
use crate::messages::{UsageError, note};
use crate::output::{Footer, Format, field, scope};

#[derive(clap::Args)]
#[command(
    after_help = "With --format focus, it writes the columns of the FinOps FOCUS 1.2 specification."
)]
pub struct Options {
    /// The month, in the site's time zone [default: last month]
    #[arg(long, value_name = "YYYY-MM")]
    month: Option<Month>,
    /// A line for each of these, and for each GPU type
    #[arg(long, value_delimiter = ',', default_value = "account", value_name = "KEYS", value_parser = keys::parser_among(Dimension::ON_STATEMENTS))]
    by: Vec<Dimension>,
    /// A line for each job
    #[arg(long)]
    detail: bool,
    /// Close the month permanently, and then print it. Later changes are billed as corrections
    #[arg(long)]
    close: bool,
    /// Close it even if the mapping has no payer for some charges
    #[arg(long, requires = "close")]
    force: bool,
    #[command(flatten)]
    owner: OwnerArgs,
    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(options: &Options, app: &App) -> Result<()> {
    let month = options.month.unwrap_or(Month::of(app.clock.today()).previous());
    let filter = options.owner.for_window(app.clock.zone.month_window(month));
    let mut payers = Dimension::ON_STATEMENTS.to_vec();
    payers.retain(|dimension| options.by.contains(dimension));
    if options.close {
        close(month, options.force, &filter, app)?;
    }
    let by = payers.iter().filter_map(|payer| payer.on_statement()).collect();
    let mut question =
        Chargeback { filter: filter.clone(), month, by, in_detail: options.detail, after: None };
    let mut statement = app.backend.ask(question.clone())?;
    let is_json = options.output.asked_format() == Some(Format::Json);
    let quantities = fields::quantities(&statement, is_json);
    let mut output = options.output.clone();
    let mut fields;
    if output.is_focus() {
        fields = focus::fields(&statement, month)?;
        output = output.for_focus()?;
    } else {
        fields = fields::headings(month, &payers, options.detail);
        fields.extend(quantities.clone());
    }
    let in_table: Vec<_> =
        fields.iter().filter(|field| field.is_default).map(|field| field.name).collect();
    // Times are in UTC, so that a closed month stays the same if the site's zone changes.
    let zone = &Zone::UTC;
    let mut writer = output.open(TableSpec {
        fields: &fields,
        in_table: &in_table,
        default_format: Format::Csv,
        zone,
    })?;

    let mut total = StatementLine::default();
    let mut unpriced_months = BTreeSet::new();
    let is_empty = statement.lines.is_empty();
    loop {
        for line in std::mem::take(&mut statement.lines) {
            total.billed.add(&line.billed);
            unpriced_months
                .extend(line.heading.corrects.filter(|_| line.heading.kind == Kind::Unpriced));
            writer.row(&line)?;
            question.after = Some(line.heading);
        }
        if !statement.has_more || crate::output::reader_has_left() {
            break;
        }
        statement = app.backend.ask(question.clone())?;
    }
    if is_empty && app.pricing.has_rates {
        total.billed.amount = Some(rust_decimal::Decimal::new(0, 2));
    }
    let scope = scope::describe(&filter, &app.clock.zone);
    if filter.owner.is_some() && !is_empty {
        note(format_args!("this statement covers jobs {scope}"));
    }
    note_gaps(&statement, &total, &unpriced_months, app.pricing.has_rates);
    let mut total = field::cells(&quantities, &total);
    total.retain(|total| total.name != "corrects");
    let partial = scope::partial(&filter, &app.backend)?;
    let footer = Footer {
        total,
        partial,
        if_empty: Some(format!("no GPU jobs {scope}")),
        ..Footer::default()
    };
    Ok(writer.finish(footer.with_json("unmapped_accounts", statement.unmapped_accounts))?)
}

/// Closes the month, unless it is closed already.
fn close(month: Month, is_forced: bool, filter: &Filter, app: &App) -> Result<()> {
    let unfiltered =
        Filter { window: filter.window, owner: filter.owner.clone(), ..Filter::default() };
    if *filter != unfiltered {
        bail!(UsageError("--close is for the whole month; leave the filters out".into()));
    }
    app.backend.require_database()?;
    app.backend.require_current_config()?;
    let mut session = app.backend.open_for_changes()?;
    let was_open = session
        .apply(&Change::CloseMonth(Closing { month, now_ms: app.clock.now_ms, is_forced }))?
        .count
        > 0;
    note(format_args!("{month} {}", if was_open { "is now closed" } else { "was closed already" }));
    session.close()
}

/// Notes what the statement leaves out or cannot price.
fn note_gaps(
    statement: &Statement,
    total: &StatementLine,
    unpriced_months: &BTreeSet<Month>,
    has_rates: bool,
) {
    let hours = |ms: f64| text::amount(ms / MS_PER_HOUR);
    if has_rates && !unpriced_months.is_empty() {
        let months: Vec<_> = unpriced_months.iter().map(Month::to_string).collect();
        note(format_args!(
            "some corrections of {} have no amount, and are not in the total: no rate covers them, or the month was billed in another currency",
            text::some_of(&months)
        ));
    } else if total.billed.amount.is_none() {
        note(
            "no rates are configured, so only quantities are given; add [[billing.rate]] to the config",
        );
    }
    if total.billed.unmeasured_ms >= 1000 {
        let hours = hours(total.billed.unmeasured_ms as f64);
        note(format_args!(
            "energy was not measured for {hours} GPU-hours, so no energy is billed for those hours"
        ));
    }
    if statement.exempt_ms > 0 {
        note(format_args!(
            "{} GPU-hours of jobs in exempt states are left out",
            hours(statement.exempt_ms as f64)
        ));
    }
    if !statement.unmapped_accounts.is_empty() {
        let names: Vec<_> = statement
            .unmapped_accounts
            .iter()
            .map(|name| name.as_deref().unwrap_or("(no account)"))
            .collect();
        note(format_args!(
            "these accounts are billed, but are not in the mapping: {}",
            names.join(", ")
        ));
    }
}
