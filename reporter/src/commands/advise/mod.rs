//! `gpuacct advise`: what a batch script can cost, and what it should ask for.
//!
//! `reading` finds out what the script asks for, `outlook` asks what that costs and how its last
//! runs went, and `terminal` shows the answer. `hint` is the one line that sbatch can print.

pub mod hint;
mod outlook;
mod reading;
mod terminal;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use gpuacct_protocol::query::{Filter, TypedName};
use gpuacct_slurm::submit::script;
use gpuacct_view::advice;
use gpuacct_view::pricing::Pricing;
use serde_json::Value;

use self::outlook::Outlook;
use self::reading::{Component, Reading};
pub use self::terminal::write_advice;
use crate::app::App;
use crate::messages::{UsageError, note};
use crate::names;
use crate::output::{Cell, Field, Footer, Format, RowWriter, Unit, WriterSettings};

#[derive(clap::Args)]
#[command(
    after_help = "It exits with 1 if the request is not understood, or if Slurm would refuse it."
)]
pub struct Options {
    /// The batch script
    script: PathBuf,
    /// Options as for sbatch, which override the script's
    #[arg(value_name = "SBATCH_OPTIONS")]
    sbatch_options: Vec<String>,
    /// Print one JSON object, in base units
    #[arg(long, conflicts_with = "csv", help_heading = "Output")]
    json: bool,
    /// Print CSV: a header and one row
    #[arg(long, help_heading = "Output")]
    csv: bool,
}

pub fn run(options: &Options, app: &App) -> Result<ExitCode> {
    let usage = "as in `gpuacct advise job.sh --time=2:00:00`";
    ensure!(
        !options.script.to_string_lossy().starts_with('-'),
        UsageError(format!("give the script first and sbatch's options after it, {usage}"))
    );
    if let Some(word) = script::stray_word(&options.sbatch_options) {
        let advice = format!("leave the script's own arguments out, {usage}");
        return Err(UsageError(format!("`{word}` is no option of sbatch; {advice}")).into());
    }
    let reading = Reading::of(&options.script, &options.sbatch_options)?;
    note_unknown_names(&reading, app)?;
    let outlook = Outlook::of(reading, app)?;
    if options.json || options.csv {
        let settings = WriterSettings {
            format: if options.json { Format::Json } else { Format::Csv },
            has_header: true,
            separator: b',',
            has_decimal_comma: false,
            is_for_excel: false,
            has_final_pipe: false,
            max_text_columns: None,
        };
        let fields = fields(&app.pricing);
        let writer = RowWriter::new(fields.iter().collect(), settings, &app.clock.zone);
        let footer = Footer { notes: outlook.notes.clone(), ..Footer::default() };
        writer.write_all(std::slice::from_ref(&outlook), footer)?;
    } else {
        terminal::show(&outlook, app)?;
    }
    outlook.problem.iter().for_each(note);
    Ok(if outlook.problem.is_some() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Unless the site enforces associations, Slurm takes any account or QOS.
fn note_unknown_names(reading: &Reading, app: &App) -> Result<()> {
    let mut filter = Filter::default();
    for Component { request, .. } in &reading.components {
        filter.accounts.extend(request.account.clone());
        filter.qos.extend(request.qos.clone());
    }
    names::note_typed(TypedName::in_filter(&filter), filter.window, app)
}

fn fields(pricing: &Pricing) -> Vec<Field<Outlook>> {
    type F = Field<Outlook>;
    let (currency, decimals) = (pricing.currency.clone(), pricing.decimals);
    let amount = |value| Unit::Amount.of(f64::try_from(value).ok());
    let joined =
        |lines: &[Value]| Vec::from_iter(lines.iter().filter_map(Value::as_str)).join("; ");
    vec![
        F::new("name", "Name", |it| it.name.clone()),
        F::new("account", "Account", |it| it.account.clone()),
        F::new("tasks", "Tasks", |it| {
            Unit::Integer.of_integer(it.size.map(|size| size.array_tasks))
        }),
        F::new("max_gpu_hours", "GPU-hours", move |it| Some(amount(it.size?.gpu_hours?))),
        F::new("max_cost", "Cost", |it| it.cost.clone().ok().map(Cell::Money)),
        F::new("currency", "Currency", move |_| currency.clone()),
        F::new("why_no_cost", "Why no cost", |it| it.cost.clone().err()),
        F::new("budget_left", "Budget left", move |it| {
            let row = &it.budgets.first()?.row;
            Some(if row.is_money {
                Cell::Money(decimals.round(row.left()?))
            } else {
                amount(row.left()?)
            })
        }),
        F::new("budget_unit", "Unit", |it| Some(it.budgets.first()?.row.unit.clone())),
        F::new("could_overdraw", "Could overdraw", |it| {
            it.budgets.first()?.could_overdraw().map(Cell::Flag)
        }),
        F::new("runs_seen", "Runs", |it| Unit::Integer.of_integer(Some(it.history.needs.runs))),
        F::new("runs_completed", "Completed", |it| {
            Unit::Integer.of_integer(Some(it.history.needs.completed))
        }),
        F::new("advice", "Advice", |it| advice::in_words(&it.advice)),
        F::nested("sbatch", |it| advice::lines(&it.advice).into()).in_words(joined),
    ]
}
