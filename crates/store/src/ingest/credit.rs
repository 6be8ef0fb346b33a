//! Adds a refund, a credit or a charge.

use gpuacct_billing::credit::Credit;
use gpuacct_protocol::change::{AddedCredit, CreditFor, NewCredit};
use gpuacct_protocol::query::{Attribute, Filter, Viewer};

use super::refund::refund;
use crate::db::Db;
use crate::derived::context::Context;
use crate::error::{Error, Result};
use crate::site::Site;
use crate::tables::columns::to_json;
use crate::tables::{closing, credits};

pub fn add_credit(db: &Db, site: &Site, request: &NewCredit) -> Result<AddedCredit> {
    let NewCredit { by, at, month, reason, what, .. } = request;
    let context = Context::new(db, site, &Viewer::Everything);
    let blank =
        Credit::blank(&context.scheme()?, by, *at, *month, reason).map_err(Error::Request)?;
    let filled = match *what {
        CreditFor::Job { id, ref clusters, window } => {
            let filter = Filter {
                job_ids: vec![id],
                clusters: clusters.clone(),
                window,
                ..Filter::default()
            };
            blank.for_job(id.to_string(), refund(&context, id, &filter)?)
        }
        CreditFor::Account { ref account, amount } => blank.for_account(account, amount),
        CreditFor::Reversal(number) => blank.reversing(number, credits::all(db)?),
    };
    let mut credit = filled.map_err(Error::Request)?;
    let mut is_account_unknown = false;
    if let (CreditFor::Account { .. }, Some(account)) = (what, &mut credit.account) {
        match spelling_in_jobs(db, account)? {
            Some(spelling) => *account = spelling,
            None => is_account_unknown = !site.mapping()?.classes().knows(Some(account)),
        }
    }
    closing::cancel(db)?;
    credit.number = credits::add(db, &credit)?;
    Ok(AddedCredit { credit, is_account_unknown })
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
