//! `gpuacct budget`: what is left of each award, and when it runs out.

pub mod slurm;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use gpuacct_billing::budget::{Balance, PACE_DAYS};
use gpuacct_billing::mapping::is_listed;
use gpuacct_protocol::query::{Budgets, OtherColumns, Projects};
use gpuacct_slurm::sshare::AccountShare;
use gpuacct_units::name::Name;
use gpuacct_units::period::Window;
use gpuacct_units::text;
use gpuacct_view::budget;
use gpuacct_view::budget_row::{self, Row};
use rust_decimal::Decimal;
use time::Date;

use crate::app::App;
use crate::args::filters::FilterArgs;
use crate::args::output::{OutputArgs, TableSpec};
use crate::args::period::{self, PeriodArgs};
use crate::args::refusal::refuse;
use crate::commands::other_columns::ColumnNames;
use crate::messages::note;
use crate::output::{self, Footer, Format};

pub const LACKS_SUB_ACCOUNTS: &str = "the awards' use may be too low, since slurmdbd did not tell of all sub-accounts; \
    check that `sacctmgr show association` lists them all, on the database's host";

#[derive(clap::Args)]
#[command(
    after_help = "gpuacct enforces nothing. You see the accounts that you belong to or coordinate. \
        -o also takes the other columns of the awards, as in -o +grant."
)]
#[command(mut_arg("accounts", |flag| flag.help("These accounts [default: all that you may see]")))]
#[command(mut_arg("project", |flag| flag.help("The accounts of these projects of the mapping")))]
#[command(mut_arg("allusers", |flag| flag.help("Every user. An award always covers them all")))]
#[command(mut_args = refuse(period::FLAGS, "each award has its own dates; for the use in a period, see `gpuacct report`"))]
#[command(mut_args = refuse(
    &["user", "partition", "qos", "clusters", "state", "nodelist", "jobs", "name", "program", "card"],
    "an award is for all of an account's jobs; for a part of them, see `gpuacct report`"
))]
pub struct Options {
    /// Only the current awards that will not be used up, the most unspent first
    #[arg(long)]
    unspent: bool,
    /// Print the sacctmgr commands that would make Slurm enforce the current awards
    #[arg(long, conflicts_with_all = ["unspent", "style", "format", "excel"])]
    sacctmgr: bool,
    #[command(flatten)]
    _period: PeriodArgs,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(options: &Options, app: &App) -> Result<()> {
    let filter = options.filter.of_everyone(Window::ALL_TIME, app)?;
    let mapped = if filter.projects.is_empty() {
        vec![]
    } else {
        app.backend.ask(Projects { now: app.clock.now() })?
    };
    // An award belongs to the account's own project, and not to a guest's.
    let own = mapped.iter().flat_map(|it| it.accounts.iter().map(|account| (account, &*it.name)));
    let own = BTreeMap::from_iter(own);
    let is_asked = |account: &Name, project: Option<&str>| {
        let project = project.unwrap_or(account);
        (filter.accounts.is_empty() || filter.accounts.iter().any(|it| account.is(it)))
            && (filter.projects.is_empty() || is_listed(project, &filter.projects))
    };
    let question = Budgets { accounts: filter.accounts.clone(), now: app.clock.now() };
    let mut balances = app.backend.ask(question)?;
    balances.retain(|balance| is_asked(&balance.award.account, balance.project.as_deref()));
    let today = app.clock.today();
    note_doubts(&balances, today);
    if options.sacctmgr {
        let cluster = gpuacct_slurm::conf::cluster_name(None);
        let lines = slurm::commands(&balances, &slurm::shares()?, cluster.as_deref(), today);
        return Ok(output::print(&(lines.join("\n") + "\n"))?);
    }
    let mut rows: Vec<_> =
        balances.into_iter().map(|balance| Row::of_award(balance, today, &app.pricing)).collect();
    if options.unspent {
        rows.retain(|row| {
            row.from <= Some(today) && row.until >= Some(today) && row.unspent > Some(Decimal::ZERO)
        });
        rows.sort_by(|a, b| {
            b.percent(b.unspent).unwrap_or(0.0).total_cmp(&a.percent(a.unspent).unwrap_or(0.0))
        });
    } else {
        rows.extend(slurms_rows(
            |account| is_asked(account, own.get(account).copied()),
            &rows,
            app,
        )?);
    }
    if rows.iter().any(|row| row.used.is_none()) {
        note(
            "some use is unknown, because jobs have no price or were pruned; `gpuacct chargeback` says which have no price",
        );
    }

    let mut fields = budget_row::fields(&app.pricing);
    let names = ColumnNames { own: &fields, prefix: "award_" };
    let is_json = options.output.asked_format() == Some(Format::Json);
    if is_json || !names.asked_for(options.output.field_names()).is_empty() {
        let columns = app.backend.ask(OtherColumns::OfAwards)?.into_iter().collect();
        let others = names.fields(columns, |row: &Row, name| row.other.get(name).map(Into::into));
        fields.extend(others);
    }
    let mut in_table = vec!["account"];
    in_table.extend(rows.iter().any(|row| row.cluster.is_some()).then_some("cluster"));
    in_table.extend(["from", "until", "unit", "limit", "used", "left", "runs_out", "unspent"]);
    let writer = options.output.open(TableSpec::new(&fields, &in_table, &app.clock.zone))?;
    let mut caption = vec![format!(
        "`Runs out` and `Unspent` assume the pace of the last {PACE_DAYS} days, or of a new award's days so far."
    )];
    if rows.iter().any(|row| row.from.is_none()) {
        caption.push(
            "A row without dates is Slurm's GrpTRESMins and its counter, which may decay.".into(),
        );
    }
    let none = match options.unspent {
        true => "no current award that you may see will go unspent",
        false if !filter.accounts.is_empty() || !filter.projects.is_empty() => {
            "none of these has an award that you may see; `gpuacct budget` lists them all"
        }
        false => {
            "no account that you may see has an award; admins list them in the file that `budgets` under [billing] names"
        }
    };
    Ok(writer
        .write_all(&rows, Footer { caption, if_empty: Some(none.into()), ..Footer::default() })?)
}

/// Says why the figures of the awards may not be what the reader takes them for.
fn note_doubts(balances: &[Balance], today: Date) {
    let overlapping =
        balances.iter().map(|it| &it.award).filter(|it| it.overlaps && it.until >= today);
    let mut places =
        Vec::from_iter(overlapping.map(|it| format!("{} on line {}", it.account, it.line)));
    places.dedup();
    if !places.is_empty() {
        note(format_args!(
            "these awards overlap others, and each counts all the use: {}; to add awards up, give their sum in one row",
            text::some_of(&places)
        ));
    }
    if balances.iter().any(|balance| balance.lacks_sub_accounts) {
        note(LACKS_SUB_ACCOUNTS);
    }
    balances.iter().filter_map(budget::shares_note).for_each(note);
    for doubt in BTreeSet::from_iter(balances.iter().filter_map(budget::refund_note)) {
        note(format_args!("{doubt} `gpuacct doctor` names the credit."));
    }
}

/// The rows that the command has without any flag.
pub fn all_rows(app: &App) -> Result<Vec<Row>> {
    let balances = app.backend.ask(Budgets { accounts: vec![], now: app.clock.now() })?;
    let of_award = |balance| Row::of_award(balance, app.clock.today(), &app.pricing);
    let mut rows = Vec::from_iter(balances.into_iter().map(of_award));
    rows.extend(slurms_rows(|_| true, &rows, app)?);
    Ok(rows)
}

/// Slurm's limits on the accounts that have none of the `awards`.
fn slurms_rows(is_asked: impl Fn(&Name) -> bool, awards: &[Row], app: &App) -> Result<Vec<Row>> {
    let awarded = BTreeSet::from_iter(awards.iter().map(|row| &*row.account));
    // Many hosts have no sshare, and many sites no fair share. That matters only if it leaves no answer.
    let shares = slurm::shares().inspect_err(|error| {
        if awarded.is_empty() {
            note(format_args!("Slurm's own limits are unknown: {error}"));
        }
    });
    let viewer = app.backend.viewer()?;
    let is_wanted = |AccountShare { account, is_callers, .. }: &&AccountShare| {
        is_asked(account)
            && (*is_callers || viewer.sees_budget_of(account))
            && !awarded.contains(&**account)
    };
    Ok(shares
        .unwrap_or_default()
        .iter()
        .filter(is_wanted)
        .flat_map(slurm::limits)
        .map(Row::of_slurm)
        .collect())
}
