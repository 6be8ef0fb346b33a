//! Adds a refund, a transfer, a credit or a charge.

use gpuacct_billing::closing::Level;
use gpuacct_billing::credit::{Credit, account_name};
use gpuacct_billing::mapping::Payer;
use gpuacct_protocol::change::{CreditFor, NewCredit};
use gpuacct_protocol::query::{Attribute, Filter, Viewer};

use crate::db::Db;
use crate::derived::context::Context;
use crate::derived::refund::{Refund, refund};
use crate::error::{Error, Result};
use crate::site::Site;
use crate::tables::columns::to_json;
use crate::tables::{closing, credits, statements};

pub fn add_credit(db: &Db, site: &Site, request: &NewCredit) -> Result<Credit> {
    let NewCredit { by, at, month, reason, what, .. } = request;
    let context = Context::new(db, site, &Viewer::Everything);
    let scheme = context.scheme()?;
    let blank = Credit::blank(&scheme, by, *at, *month, reason).map_err(Error::Request)?;
    let mut credit = match *what {
        CreditFor::Job { id, ref clusters, window, ref to } => {
            let filter = Filter {
                job_ids: vec![id],
                clusters: clusters.clone(),
                window,
                ..Filter::default()
            };
            let Refund { parts, wckey } = refund(&context, id, &filter)?;
            let credit = blank.for_job(id.to_string(), parts).map_err(Error::Request)?;
            match to {
                None => credit,
                Some(to) => {
                    let (mapping, typed) =
                        (site.mapping()?, account_name(to).map_err(Error::Request)?);
                    let to = spelling_in_jobs(db, &typed)?.unwrap_or(typed);
                    credit
                        .moving_to(&to, wckey.as_deref(), &scheme, &mapping)
                        .map_err(Error::Request)?
                }
            }
        }
        CreditFor::Account { ref account, amount } => {
            let mut credit = blank.for_account(account, amount).map_err(Error::Request)?;
            let (mapping, typed) = (site.mapping()?, credit.account.take().unwrap_or_default());
            let account = spelling_in_jobs(db, &typed)?.unwrap_or(typed);
            credit.payer = mapping.own_payer(&account, None, credit.day(&scheme));
            Credit { account: Some(account), ..credit }
        }
        CreditFor::Reversal(number) => {
            let mut all = credits::all(db)?;
            if let Some(wrong) = all.iter_mut().find(|it| it.number == number && it.payer.is_none())
            {
                wrong.payer = payer_on_statement(db, wrong)?;
            }
            blank.reversing(number, all).map_err(Error::Request)?
        }
    };
    closing::cancel(db)?;
    credit.number = credits::add(db, &credit)?;
    Ok(credit)
}

/// Whom a closed statement gave a credit of an amount to.
fn payer_on_statement(db: &Db, credit: &Credit) -> Result<Option<Payer>> {
    let reason = Some(credit.reason_on_statement());
    let mut payer = None;
    statements::issued_in(db, credit.month, Level::Payers, &mut |item| {
        if credit.refunded.is_empty() && item.reason == reason && !item.payer.is_unmapped {
            payer = Some(item.payer);
        }
        Ok(())
    })?;
    Ok(payer)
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
