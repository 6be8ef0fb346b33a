//! `gpuacct chargeback`: the statement of a month, a quarter or a year.
//!
//! `fetch` asks for the statement of each month, and adds the lines up. They are printed with the
//! columns of `fields` or of `focus`. For `--html`, `page` asks for what the projects' pages show.
//! `gaps` says what a statement leaves out, in every form. `close` freezes a month first.

mod close;
mod fetch;
mod fields;
mod focus;
mod gaps;
pub mod page;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use gpuacct_billing::bill::{LineKey, StatementLine};
use gpuacct_billing::currency::Decimals;
use gpuacct_billing::mapping::Payer;
use gpuacct_protocol::query::{Chargeback, Dimension, Filter, OtherColumns};
use gpuacct_units::period::{Month, Span, Zone};

use self::fetch::{Fetched, Summary};
use crate::app::App;
use crate::args::filters::FilterArgs;
use crate::args::keys;
use crate::args::output::{OutputArgs, TableSpec};
use crate::args::period::{PeriodArgs, month_of_statement};
use crate::args::refusal::refuse;
use crate::commands::other_columns::{ColumnNames, place_of};
use crate::messages::UsageError;
use crate::output::privacy::Privacy;
use crate::output::{self, Field, Footer, Format, field};

#[derive(clap::Args)]
#[command(
    after_help = "With --format focus, it writes the columns of the FinOps FOCUS 1.2 specification. \
        -o also takes the columns of the mapping, as in -o +grant."
)]
#[command(mut_arg("month", month_of_statement))]
#[command(mut_args = refuse(&["starttime", "endtime"], "a statement is for whole months; give --month, --quarter or --year"))]
#[command(mut_args = refuse(
    &["state", "nodelist", "jobs", "name", "program", "card"],
    "a statement is chosen by who pays; `gpuacct jobs` has the cost of any other choice of jobs"
))]
pub struct Options {
    /// A line for each of these, and for each GPU type
    #[arg(long, value_delimiter = ',', default_value = "account", value_name = "KEYS", value_parser = keys::parser_among(Dimension::ON_STATEMENTS))]
    by: Vec<Dimension>,
    /// A line for each job
    #[arg(long)]
    detail: bool,
    /// Only one line for each key, with its GPU types, corrections, allowances and credits added up
    #[arg(long, conflicts_with = "detail")]
    totals: bool,
    /// Write a page for each project to this file, or with - to standard output
    #[arg(long, value_name = "FILE", conflicts_with_all = ["by", "detail", "totals", "style", "format", "excel"])]
    html: Option<PathBuf>,
    /// Close the month permanently, and then print it. On a terminal, it asks first. Later changes are billed as corrections
    #[arg(long)]
    close: bool,
    /// Close it without asking, even if something looks wrong
    #[arg(long, requires = "close")]
    force: bool,
    /// With --close, only check that the month can be closed, and print it
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    period: PeriodArgs,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    output: OutputArgs,
}

/// A line, with the period that it is printed under.
struct Row {
    period: String,
    line: StatementLine,
}

pub fn run(options: &Options, app: &App) -> Result<()> {
    let last_month = || Span::month(Month::of(app.clock.today()).previous());
    let span = options.period.span(app.config.billing.year_starts).unwrap_or_else(last_month);
    let filter = options.filter.of_caller(span.window(&app.clock.zone), app)?;
    let question = Chargeback::new(filter, span.first, vec![]);
    ensure!(
        !options.output.is_focus() || span.is_one_month() && !options.totals,
        UsageError("FOCUS is for the lines of one month; give one --month, and no --totals".into())
    );
    if options.close {
        close::close(&span, options, &question, app)?;
    }
    match &options.html {
        Some(path) => output::save(&page::html(question, &span, app)?, path),
        None => print(question, &span, options, app),
    }
}

fn print(mut question: Chargeback, span: &Span, options: &Options, app: &App) -> Result<()> {
    let mut payers = Dimension::ON_STATEMENTS.to_vec();
    payers.retain(|dimension| options.by.contains(dimension));
    let format = options.output.asked_format();
    let is_json = format == Some(Format::Json);
    question.by = payers.iter().filter_map(|payer| payer.on_statement()).collect();
    question.in_detail = options.detail;
    question.is_explained = is_json || options.output.names_fields();
    let own_fields = fields::all(&payers);
    let column_names = ColumnNames { own: &own_fields, prefix: "mapping_" };
    if !options.output.is_focus() {
        question.columns = column_names.asked_for(options.output.field_names());
    }
    let fetched = Fetched::ask(&question, span, &app.backend)?;
    let mut quantities = fields::quantities(fetched.preview()?.currency, is_json);
    quantities.retain(|field| !options.totals || field.name != "corrects");

    if options.output.is_focus() {
        return print_focus(fetched, &question.filter, span, options, app);
    }
    let output = &options.output;
    let mut fields = Vec::new();
    let of_line = |field: Field<StatementLine>| field.within(|row: &Row| Some(&row.line));
    // A month that the first release closed prints the same bytes as it did then.
    let is_shown = is_json && fetched.months.iter().any(|(_, month)| month.can_explain);
    let explanations = fields::explanations(options.detail).into_iter().filter(|_| !options.totals);
    let explanations = explanations.map(|it| if is_shown { it } else { it.on_request() });
    let keys = fields::keys(&payers, options.detail, !options.totals);
    fields.push(Field::new("period", "Period", |row: &Row| row.period.clone()));
    fields.extend(keys.into_iter().chain(quantities.clone()).chain(explanations).map(of_line));
    if !question.columns.is_empty() {
        let columns = mapping_columns(&fetched, &payers, app);
        let asked = question.columns.clone();
        let cell = move |row: &Row, column: &str| {
            row.line.key.cells.get(place_of(column, &asked)?)?.clone()
        };
        fields.extend(column_names.fields(columns, cell).into_iter().map(Field::on_request));
    }
    let mut in_table: Vec<_> =
        fields.iter().filter(|field| field.is_default).map(|field| field.name).collect();
    let mut in_csv = in_table.clone();
    let has_own_columns = options.totals || !options.output.keeps_defaults();
    let prints_reasons = !has_own_columns && fetched.months.iter().any(|it| it.1.prints_reasons);
    let mut lines = fetched.months.iter().flat_map(|(_, month)| &month.lines);
    if prints_reasons {
        in_csv.extend(["kind", "reason"]);
    }
    if prints_reasons || !options.totals && lines.any(|line| line.key.reason.is_some()) {
        in_table.push("reason");
    }
    // Times are in UTC, so that a closed month stays the same if the site's zone changes.
    let zone = if output.is_for_excel() { &app.clock.zone } else { &Zone::UTC };
    let spec = TableSpec {
        in_csv: Some(&in_csv),
        default_format: Format::Csv,
        keeps_long_text: prints_reasons,
        ..TableSpec::new(&fields, &in_table, zone)
    };
    let mut writer = output.open(spec)?;

    let mut summary;
    if options.detail {
        summary = fetched.each_line(&app.backend, |month, line| {
            Ok(writer.row(&Row { period: month.to_string(), line })?)
        })?;
    } else {
        let simplify = |key: &mut LineKey| {
            if options.totals {
                let LineKey { keys, cells, .. } = std::mem::take(key);
                *key = LineKey { keys, cells, ..LineKey::default() };
            }
        };
        let lines;
        (lines, summary) = fetched.merged(&app.backend, simplify)?;
        for line in lines {
            writer.row(&Row { period: span.name.clone(), line })?;
        }
    }
    if summary.lines == 0 && app.pricing.has_rates {
        summary.total.billed.amount = Some(app.pricing.decimals.round(0.into()));
    }
    let footer = footer(summary, &quantities, &question.filter, span, app)?;
    Ok(writer.finish(footer)?)
}

/// The mapping's columns that `-o` can name: those of today, and those that closed months have kept.
fn mapping_columns(fetched: &Fetched, payers: &[Dimension], app: &App) -> BTreeSet<String> {
    // A closed month can be printed while the mapping is broken.
    let today = app.backend.ask(OtherColumns::OfMapping).unwrap_or_default();
    let kept = fetched.months.iter().flat_map(|(_, month)| month.other_columns.iter().cloned());
    let own = Payer::COLUMNS.into_iter().filter(|&name| payers.iter().all(|it| it.field() != name));
    today.into_iter().chain(kept).chain(own.map(String::from)).collect()
}

fn print_focus(
    fetched: Fetched,
    filter: &Filter,
    span: &Span,
    options: &Options,
    app: &App,
) -> Result<()> {
    let statement = &fetched.months[0].1;
    let zone = Zone::UTC;
    let fields = focus::fields(statement, span.first)?;
    let decimals = Decimals::of(statement.currency.as_deref());
    let spec = TableSpec { default_format: Format::Csv, ..TableSpec::new(&fields, &[], &zone) };
    let mut writer = options.output.for_focus()?.open(spec)?;
    let summary = fetched.each_line(&app.backend, |_, line| {
        Ok(focus::rows(&line, decimals)?.iter().try_for_each(|row| writer.row(row))?)
    })?;
    Ok(writer.finish(footer(summary, &[], filter, span, app)?)?)
}

fn footer(
    summary: Summary,
    quantities: &[Field<StatementLine>],
    filter: &Filter,
    span: &Span,
    app: &App,
) -> Result<Footer> {
    let gaps = gaps::Gaps::ask(&summary, filter, app)?;
    gaps.print(&summary, filter, span, app)?;
    let mut total = field::cells(quantities, &summary.total);
    total.retain(|total| total.name != "corrects");
    let footer = Footer { total, privacy: Privacy::of(filter, &app.backend)?, ..Footer::default() };
    let footer = match gaps.unknown_shares.iter().map(|it| it.runs).sum::<usize>() {
        0 => footer,
        runs => footer.with_json("jobs_of_unknown_share", runs),
    };
    Ok(footer.with_json("unmapped_accounts", Vec::from_iter(summary.unmapped_accounts)))
}
