//! `gpuacct chargeback`: a month's statement.

use anyhow::Result;
use gpuacct_analysis::bill::Line;
use gpuacct_analysis::period::Month;
use gpuacct_analysis::text;
use gpuacct_store::query::Chargeback;

use crate::filters::{self, Which};
use crate::output::{self, Cell, Field, Footer, Format, Output, Sheet};
use crate::source::Source;
use crate::{fields, note};

#[derive(clap::Args)]
pub struct Options {
    /// The month, in the site's time zone [default: last month]
    #[arg(long, value_name = "YYYY-MM")]
    month: Option<Month>,
    #[command(flatten)]
    which: Which,
    #[command(flatten)]
    output: Output,
}

const COLUMNS: [&str; 7] =
    ["period", "account", "gpu_type", "gpu_hours", "energy_kwh", "amount", "currency"];

pub fn run(options: &Options, source: &Source) -> Result<()> {
    let zone = source.zone();
    let month = options.month.unwrap_or(Month::of(zone.local(source.now_ms).date()).previous());
    let filter = options.which.filter(zone.month_window(month))?;
    let statement = source.ask(Chargeback { filter: filter.clone(), month })?;

    let currency = statement.currency.clone();
    let mut fields = vec![
        Field::new("period", "Period", move |_: &Line| month.to_string()),
        Field::new("account", "Account", |line: &Line| line.account.clone()),
        Field::new("gpu_type", "GPU type", |line: &Line| line.gpu_type.clone()),
        Field::new("amount", "Amount", |line: &Line| line.amount.map(Cell::Money)),
        Field::new("currency", "Currency", move |_: &Line| currency.clone()),
    ];
    fields.extend(fields::usage_of(|line: &Line| Some(&line.usage)));
    // A spreadsheet gets the statement's own columns; JSON gets the usual quantities too.
    let position = |field: &Field<Line>| COLUMNS.iter().position(|&name| name == field.name);
    let is_json = options.output.asked_format() == Some(Format::Json);
    fields.iter_mut().for_each(|field| field.is_usual = is_json || position(field).is_some());
    fields.sort_by_key(|field| position(field).unwrap_or(usize::MAX));

    let lines = &statement.lines;
    let total = Line {
        usage: lines.iter().map(|line| line.usage).sum(),
        amount: lines.iter().map(|line| line.amount).sum(),
        ..Line::default()
    };
    let scope = filters::describe(&filter, zone);
    if filter.owner.is_some() && !lines.is_empty() {
        note(format_args!("this statement covers jobs {scope}"));
    }
    if total.amount.is_none() {
        note(
            "no rates are configured, so only quantities are given; add [[billing.rate]] to the config",
        );
    }
    if total.usage.energy_missing_ms() >= 1000 {
        let hours = text::amount(total.usage.energy_missing_ms() as f64 / 3.6e6);
        note(format_args!(
            "energy was not measured for {hours} GPU-hours, and is not billed for them"
        ));
    }

    let mut total = output::cells(&fields, &total);
    total.retain(|(name, _)| !COLUMNS[..3].contains(name));
    let footer =
        Footer { total, if_empty: Some(format!("no GPU jobs {scope}")), ..Footer::default() };
    let sheet = Sheet { fields: &fields, in_table: &COLUMNS, default_format: Format::Csv, zone };
    Ok(options.output.open(sheet)?.write_all(lines, footer)?)
}
