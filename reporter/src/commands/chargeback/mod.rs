//! `gpuacct chargeback`: a month's statement.

mod focus;

use anyhow::{Result, bail};
use gpuacct_billing::bill::{Line, RunName};
use gpuacct_protocol::query::Dimension;
use gpuacct_store::change::Change;
use gpuacct_store::query::{Chargeback, Filter, Statement};
use gpuacct_units::period::{Month, Zone};
use gpuacct_units::text;

use crate::args::filters::{self, Whose};
use crate::args::keys;
use crate::output::common_fields;
use crate::output::{self, Cell, Field, Footer, Format, Output, Sheet, Unit};
use crate::source::Source;
use crate::{UsageError, note};

const MS_PER_HOUR: f64 = 3.6e6;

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
    /// Freeze the whole month for good, and then print it. Later changes become corrections
    #[arg(long)]
    close: bool,
    #[command(flatten)]
    whose: Whose,
    #[command(flatten)]
    output: Output,
}

pub fn run(options: &Options, source: &Source) -> Result<()> {
    let month =
        options.month.unwrap_or(Month::of(source.zone().local(source.now_ms).date()).previous());
    let filter = options.whose.filter(source.zone().month_window(month));
    let mut payers = Dimension::ON_STATEMENTS.to_vec();
    payers.retain(|dimension| options.by.contains(dimension));
    if options.close {
        close(month, &filter, source)?;
    }
    let by = payers.iter().filter_map(|payer| payer.on_statement()).collect();
    let mut question =
        Chargeback { filter: filter.clone(), month, by, in_detail: options.detail, after: None };
    let mut statement = source.ask(question.clone())?;
    let (sums, is_focus) = (
        quantities(&statement, options.output.asked_format() == Some(Format::Json)),
        options.output.is_focus(),
    );
    let (fields, output) = match is_focus {
        true => (focus::fields(&statement, month)?, options.output.for_focus()?),
        false => (
            headings(month, &payers, options.detail).into_iter().chain(sums.clone()).collect(),
            options.output.clone(),
        ),
    };
    let in_table: Vec<_> =
        fields.iter().filter(|field| field.is_usual).map(|field| field.name).collect();
    // In UTC, so that a closed month stays the same if the site's zone changes.
    let zone = &Zone::UTC;
    let mut writer = output.open(Sheet {
        fields: &fields,
        in_table: &in_table,
        default_format: Format::Csv,
        zone,
    })?;

    let (mut total, is_empty) = (Line::default(), statement.lines.is_empty());
    loop {
        for line in std::mem::take(&mut statement.lines) {
            total.billed.add(&line.billed);
            writer.row(&line)?;
            question.after = Some(line.heading);
        }
        if !statement.has_more {
            break;
        }
        statement = source.ask(question.clone())?;
    }
    if is_empty && !source.site.billing.rates.is_empty() {
        total.billed.amount = Some(rust_decimal::Decimal::new(0, 2));
    }
    let scope = filters::describe(&filter, source.zone());
    explain(&statement, &total, filter.owner.as_ref().filter(|_| !is_empty).map(|_| &*scope));
    Ok(writer.finish(Footer {
        total: output::cells(&sums, &total)
            .into_iter()
            .filter(|(name, _)| *name != "corrects")
            .collect(),
        extra: vec![("unmapped_accounts", statement.unmapped_accounts.into())],
        if_empty: Some(format!("no GPU jobs {scope}")),
        ..Footer::default()
    })?)
}

fn close(month: Month, filter: &Filter, source: &Source) -> Result<()> {
    if *filter
        != (Filter { window: filter.window, owner: filter.owner.clone(), ..Filter::default() })
    {
        bail!(UsageError("--close is for the whole month; leave the filters out".into()));
    }
    source.require_database()?;
    source.require_current_config()?;
    let mut writer = source.writer()?;
    let was_open = writer.apply(&Change::Close { month, now_ms: source.now_ms })?.count > 0;
    note(format_args!("{month} {}", if was_open { "is now closed" } else { "was closed already" }));
    writer.close()
}

fn explain(statement: &Statement, total: &Line, own_jobs: Option<&str>) {
    let hours = |ms: f64| text::amount(ms / MS_PER_HOUR);
    if let Some(scope) = own_jobs {
        note(format_args!("this statement covers jobs {scope}"));
    }
    if total.billed.amount.is_none() {
        note(
            "no rates are configured, so only quantities are given; add [[billing.rate]] to the config",
        );
    }
    if total.billed.unmeasured_ms >= 1000 {
        let hours = hours(total.billed.unmeasured_ms as f64);
        note(format_args!(
            "energy was not measured for {hours} GPU-hours, and is not billed for them"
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

fn headings(month: Month, payers: &[Dimension], in_detail: bool) -> Vec<Field<Line>> {
    let mut fields = vec![Field::new("period", "Period", move |_: &Line| month.to_string())];
    for (at, payer) in payers.iter().enumerate() {
        fields.push(Field::new(payer.field(), payer.title(), move |line: &Line| {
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
            fields.push(field.within(|line: &Line| line.heading.run.as_ref()));
        }
    }
    fields.push(Field::new("gpu_type", "GPU type", |line: &Line| line.heading.gpu_type.clone()));
    fields
}

pub fn gpu_hours(line: &Line) -> Cell {
    Unit::Amount.of(line.billed.gpu_ms as f64 / MS_PER_HOUR)
}

pub fn energy_kwh(line: &Line) -> Cell {
    Unit::Amount.of(line.billed.energy_mj.map(|mj| mj as f64 / 3.6e9))
}

/// A spreadsheet gets the statement's own columns, and JSON the usual quantities too.
fn quantities(statement: &Statement, is_json: bool) -> Vec<Field<Line>> {
    type F = Field<Line>;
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
    let signed = [
        F::new("gpu_seconds", "GPU-seconds", |line| {
            Unit::Amount.of(line.billed.gpu_ms as f64 / 1e3)
        }),
        F::new("energy_joules", "Joules", |line| {
            Unit::Amount.of(line.billed.energy_mj.map(|mj| mj as f64 / 1e3))
        }),
    ];
    for field in
        signed.into_iter().chain(common_fields::usage_of(|line: &Line| Some(&line.billed.usage)))
    {
        if fields.iter().all(|known| known.name != field.name) {
            fields.push(if is_json { field } else { field.on_request() });
        }
    }
    fields
}
