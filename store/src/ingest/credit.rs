//! Adds a refund, a credit or a charge.

use gpuacct_billing::credit::Credit;
use gpuacct_protocol::change::AddedCredit;
use gpuacct_protocol::change::{CreditFor, NewCredit};
use gpuacct_protocol::query::{Attribute, Filter, Viewer};
use gpuacct_units::name::Name;
use gpuacct_units::period::Month;
use gpuacct_units::text;
use rust_decimal::Decimal;

use super::refund::refund;
use crate::db::Db;
use crate::derived::context::Context;
use crate::error::{Error, Result};
use crate::site::Site;
use crate::tables::columns::to_json;
use crate::tables::{closing, credits};

const MAX_TEXT_CHARS: usize = 500;
const MAX_AMOUNT: i64 = 1_000_000_000_000;

fn refuse<T>(why: impl Into<String>) -> Result<T> {
    Err(Error::Request(why.into()))
}

pub fn add_credit(db: &Db, site: &Site, request: &NewCredit) -> Result<AddedCredit> {
    let context = Context::new(db, site, &Viewer::Everything);
    let mut credit = blank(&context, request)?;
    let mut is_account_unknown = false;
    match &request.what {
        CreditFor::Job { id, clusters, window } => {
            let filter = Filter {
                job_ids: vec![*id],
                clusters: clusters.clone(),
                window: *window,
                ..Filter::default()
            };
            credit.refunded = refund(&context, *id, &filter)?;
            let began = credit.refunded[0].usage_month;
            if credit.month < began {
                return refuse(format!(
                    "job {id} ran in {began}; give that --month or a later one"
                ));
            }
            credit.job_id = Some(id.to_string());
            credit.account = credit.refunded[0].item.key.account.clone().filter(|first| {
                credit.refunded.iter().all(|part| part.item.key.account.as_ref() == Some(first))
            });
            credit.amount = credit.refunded.iter().filter_map(|part| part.item.billed.amount).sum();
        }
        CreditFor::Account { account, amount } => {
            credit.amount = checked_amount(*amount, site)?;
            let account = checked_text("account", account)?;
            let spelling = spelling_in_jobs(db, &account)?;
            is_account_unknown =
                spelling.is_none() && !site.mapping()?.classes().knows(Some(&account));
            credit.account = Some(spelling.unwrap_or(Name::from(account).into()));
        }
        &CreditFor::Reversal(number) => {
            let Credit { at_ms, by, month, reason, .. } = credit;
            credit = Credit { at_ms, by, month, reason, ..reversible(db, number)?.reversal() };
        }
    }
    closing::cancel(db)?;
    credit.number = credits::add(db, &credit)?;
    Ok(AddedCredit { credit, is_account_unknown })
}

/// A credit of nothing, with the request's month and reason if those are valid.
fn blank(context: &Context, request: &NewCredit) -> Result<Credit> {
    let Context { site, .. } = context;
    let month = request.month;
    let closed = context.closed()?;
    let this_month = Month::of(site.zone.local(request.at.0).date());
    if closed.terms(month).is_some() {
        return refuse(format!("{month} is closed; give --month {}", closed.next_open(month)));
    } else if let Some(&first) = closed.0.keys().next().filter(|&&first| month < first) {
        let next = closed.next_open(first);
        return refuse(format!(
            "{month} is before the first closed month, {first}; give --month {next}"
        ));
    } else if this_month.onwards().take(13).all(|near| near < month) {
        return refuse(format!("{month} is more than a year ahead; give an earlier --month"));
    } else if site.billing.rates.is_empty() {
        return refuse(
            "there are no rates, so nothing is billed; add [[billing.rate]] to the config",
        );
    }
    Ok(Credit {
        number: 0,
        at_ms: request.at.0,
        by: request.by.clone(),
        month,
        account: None,
        amount: Decimal::ZERO,
        currency: site.billing.currency.clone(),
        reason: checked_text("reason", &request.reason)?,
        job_id: None,
        refunded: vec![],
        reverses: None,
        reversed_by: None,
    })
}

fn checked_text(noun: &str, typed: &str) -> Result<String> {
    match typed.trim().chars().count() {
        1..=MAX_TEXT_CHARS => Ok(text::printable(typed.trim()).into()),
        _ => refuse(format!("give the {noun} in 1 to {MAX_TEXT_CHARS} characters")),
    }
}

fn checked_amount(amount: Decimal, site: &Site) -> Result<Decimal> {
    let decimals = site.billing.decimals();
    if amount.is_zero() || amount.abs() > MAX_AMOUNT.into() || decimals.round(amount) != amount {
        return refuse(format!(
            "give an amount that is not zero, has at most {} decimals, and is at most {MAX_AMOUNT}",
            decimals.0
        ));
    }
    Ok(decimals.round(amount))
}

/// How the latest job of an account spells it.
fn spelling_in_jobs(db: &Db, account: &str) -> Result<Option<String>> {
    let spellings = db.find_spellings(Attribute::Account, account)?;
    if spellings.is_empty() {
        return Ok(None);
    }
    let sql = "SELECT text FROM run JOIN label ON label.id = run.account
        WHERE run.account IN (SELECT value FROM json_each(?)) ORDER BY run.id DESC LIMIT 1";
    Ok(db.first(sql, [to_json(&spellings)?], |row| row.get(0))?)
}

fn reversible(db: &Db, number: u64) -> Result<Credit> {
    match credits::all(db)?.into_iter().find(|credit| credit.number == number) {
        None => refuse(format!("there is no credit {number}; see `gpuacct credit --list`")),
        Some(Credit { reversed_by: Some(later), .. }) => {
            refuse(format!("credit {number} is reversed already, by credit {later}"))
        }
        Some(Credit { reverses: Some(first), .. }) => refuse(format!(
            "credit {number} reverses credit {first}, and cannot itself be reversed; make that credit again"
        )),
        Some(credit) => Ok(credit),
    }
}
