//! `gpuacct credit`: refunds or moves a job, or credits or charges an account.

mod candidates;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use gpuacct_billing::credit::Credit;
use gpuacct_protocol::change::{CreditFor, NewCredit};
use gpuacct_protocol::query::{Credits, NameUsage, RequireAdmin, Topic, TypedName, UnknownNames};
use gpuacct_slurm::job_id::JobId;
use gpuacct_units::known::{Kind, Mention};
use gpuacct_units::period::{Month, Span};
use gpuacct_units::text;
use rust_decimal::Decimal;

use crate::app::App;
use crate::args::filters::{ClusterArgs, caller};
use crate::args::output::{OutputArgs, TableSpec};
use crate::args::period::{PeriodArgs, starts_by_default};
use crate::messages::{UsageError, note};
use crate::output::{self, Cell, Field, Footer, Unit};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("action").required(true))]
#[command(
    after_help = "Only admins can use it. A credit is never changed or removed: reverse a wrong one."
)]
#[command(mut_arg("starttime", starts_by_default("any time, but see --candidates")))]
#[command(mut_arg("month", |flag| flag.help("The month to list, or the open month whose statement gets a new credit [default: this month]")))]
pub struct Options {
    /// Refund this job, with all its attempts, or all the tasks of this array
    #[arg(short, long, group = "action", requires = "reason", value_name = "ID", value_parser = whole_job)]
    job: Option<JobId>,
    /// With --job, charge this account what the job's own gets back
    #[arg(long, conflicts_with_all = ["account", "reverse", "list", "candidates"], value_name = "ACCOUNT")]
    to: Option<String>,
    /// Credit or charge this account
    #[arg(short = 'A', long, group = "action", requires_all = ["reason", "amount"], conflicts_with_all = ["clusters", "starttime", "endtime"])]
    account: Option<String>,
    /// What comes off the account's bill. A negative amount is a charge
    #[arg(long, conflicts_with_all = ["job", "reverse", "list", "candidates"], allow_negative_numbers = true, value_parser = amount)]
    amount: Option<Decimal>,
    /// Take back the credit with this number
    #[arg(long, group = "action", requires = "reason", conflicts_with_all = ["clusters", "starttime", "endtime"], value_name = "NUMBER")]
    reverse: Option<u64>,
    /// Why. The payer sees it on the statement
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Say what would be credited, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Make the credit even if its account looks misspelt, or a price's name matches nothing
    #[arg(long, conflicts_with_all = ["list", "candidates"])]
    force: bool,
    /// List the credits so far, or those on the statements of a period
    #[arg(long, group = "action", conflicts_with_all = ["reason", "clusters"])]
    list: bool,
    /// List the jobs that a hardware fault ended, and that are not refunded [default: since last month began]
    #[arg(long, group = "action", conflicts_with = "reason")]
    candidates: bool,
    #[command(flatten)]
    clusters: ClusterArgs,
    #[command(flatten)]
    period: PeriodArgs,
    #[command(flatten)]
    output: OutputArgs,
}

/// Elsewhere a step stands for its job, but here that would refund more than was named.
fn whole_job(typed: &str) -> Result<JobId, String> {
    let id = typed.parse()?;
    match typed.trim().split_once('.') {
        Some((job, step))
            if JobId::exact(job).is_some() && !["out", "err", "log"].contains(&step) =>
        {
            Err(format!(
                "that is a step, and only a whole job can be refunded; give {id}, or credit its account with --amount"
            ))
        }
        _ => Ok(id),
    }
}

fn amount(typed: &str) -> Result<Decimal, &'static str> {
    Decimal::from_str_exact(typed).map_err(|_| "write a number with a decimal point, such as 12.50")
}

pub fn run(options: &Options, app: &App) -> Result<()> {
    let what = if let Some(id) = options.job {
        let window = options.period.between_times(0, &app.clock)?;
        CreditFor::Job {
            id,
            clusters: options.clusters.names(app)?,
            window,
            to: options.to.clone(),
        }
    } else if let Some((account, amount)) = options.account.clone().zip(options.amount) {
        CreditFor::Account { account, amount }
    } else if let Some(number) = options.reverse {
        CreditFor::Reversal(number)
    } else if options.candidates {
        return candidates::list(&options.period, &options.clusters, &options.output, app);
    } else {
        let mut credits = app.backend.ask(Credits {})?;
        let window = options.period.window(0, app)?;
        credits.retain(|credit| window.overlap_ms(app.clock.zone.month_window(credit.month)) > 0);
        return list(&credits, &options.output, app);
    };
    add(what, options, app)
}

fn add(what: CreditFor, options: &Options, app: &App) -> Result<()> {
    let span = options.period.span(app.config.billing.year_starts);
    ensure!(
        span.as_ref().is_none_or(Span::is_one_month),
        UsageError("a credit goes on one month's statement; give --month".into())
    );
    let is_of_job = matches!(what, CreditFor::Job { .. });
    let request = NewCredit {
        by: caller().to_string(),
        at: app.clock.now(),
        month: span.map_or(Month::of(app.clock.today()), |span| span.first),
        reason: options.reason.clone().unwrap_or_default(),
        what,
        dry_run: options.dry_run,
    };
    // A mistake in the output flags must not come to light only after the credit is made.
    options.output.open(TableSpec::new(&fields(), &[], &app.clock.zone))?;
    app.backend.require_database()?;
    app.backend.require_current_config()?;
    check_names(options, is_of_job, app)?;
    let credit = *app.backend.apply(request)?;
    if options.output.asked_format().is_some() || options.output.names_fields() {
        if options.dry_run {
            note("this credit would be made (nothing was changed)");
        }
        return list(&[credit], &options.output, app);
    }
    let moved_to = credit.moved_to().map(String::from);
    let Credit { number, amount, currency, account, month, refunded, .. } = credit;
    let money = format!("{} {}", amount.abs(), currency.unwrap_or_default());
    let verb = verb_for(amount, options.dry_run);
    let accounts =
        refunded.into_iter().filter(|part| !part.is_moved).map(|part| part.item.key.account);
    let accounts = accounts.chain(account.map(Some)).map(|it| it.unwrap_or("(no account)".into()));
    let account = text::some_of(&Vec::from_iter(BTreeSet::from_iter(accounts)));
    let mut effect = format!("{} {verb} the bill of {account} for {month}", money.trim_end());
    if let Some(to) = moved_to {
        effect += &format!(", and {} that of {to}", verb_for(-amount, options.dry_run));
    }
    let line = match options.dry_run {
        true => format!("{effect} (nothing was changed)"),
        false => format!("credit {number}: {effect}"),
    };
    Ok(output::print(&format!("{}\n", text::printable(&line)))?)
}

/// Refuses a credit that would rest on a name that matches nothing, since it is there for good.
fn check_names(options: &Options, is_of_job: bool, app: &App) -> Result<()> {
    app.backend.ask(RequireAdmin {})?;
    let accounts = [("-A", &options.account), ("--to", &options.to)].into_iter();
    let typed = accounts.filter_map(|(flag, name)| {
        let account = Mention::new(Kind::Account, name.as_deref()?.trim(), flag);
        Some(TypedName::new(account, NameUsage::Payer))
    });
    let found = app.backend.ask(UnknownNames {
        topics: is_of_job.then_some(Topic::Prices).into_iter().collect(),
        typed: typed.collect(),
        is_thorough: true,
        ..UnknownNames::as_of(app.clock.now())
    })?;
    for unknown in found.iter().filter(|it| !it.is_harmless || it.topic.is_none()) {
        ensure!(
            unknown.is_harmless || options.force,
            "no credit was made, because {}; correct the name, or give --force",
            unknown.sentence
        );
        note(&unknown.sentence);
    }
    Ok(())
}

fn verb_for(amount: Decimal, is_dry_run: bool) -> &'static str {
    match (amount < Decimal::ZERO, is_dry_run) {
        (true, false) => "is added to",
        (true, true) => "would be added to",
        (false, false) => "comes off",
        (false, true) => "would come off",
    }
}

fn fields() -> [Field<Credit>; 12] {
    type F = Field<Credit>;
    [
        F::new("credit", "Credit", |it| Unit::Integer.of_integer(Some(it.number))),
        F::new("time", "Time", |it| Cell::Time(it.at_ms)),
        F::new("by", "By", |it| it.by.clone()),
        F::new("period", "Period", |it| it.month.to_string()),
        F::new("account", "Account", |it| it.account.clone()),
        F::new("job_id", "JobID", |it| it.job_id.clone()),
        F::new("amount", "Amount", |it| Cell::Money(it.amount)),
        F::new("currency", "Currency", |it| it.currency.clone()),
        F::new("reverses", "Reverses", |it| Unit::Integer.of_integer(it.reverses)),
        F::new("reversed_by", "Reversed by", |it| Unit::Integer.of_integer(it.reversed_by)),
        F::new("reason", "Reason", |it| it.reason.clone()),
        F::new("to", "Moved to", |it| it.moved_to().map(String::from)),
    ]
}

fn list(credits: &[Credit], output: &OutputArgs, app: &App) -> Result<()> {
    let fields = fields();
    let names = fields.each_ref().map(|field| field.name);
    let in_csv = &names[..names.len() - 1];
    let has_transfers = credits.iter().any(|credit| credit.moved_to().is_some());
    let in_table = if has_transfers { &names[..] } else { in_csv };
    let spec = TableSpec::new(&fields, in_table, &app.clock.zone);
    let writer = output.open(TableSpec { in_csv: Some(in_csv), keeps_long_text: true, ..spec })?;
    let footer = Footer { if_empty: Some("there are no credits".into()), ..Footer::default() };
    Ok(writer.write_all(credits, footer)?)
}
