//! The rows of credits.

use std::str::FromStr;

use gpuacct_billing::credit::Credit;
use gpuacct_units::period::Month;
use rusqlite::types::Type;
use rusqlite::{Error, Params, Result, Row, named_params};

use super::columns::{from_json, to_json};
use crate::db::Db;

fn parsed<T: FromStr<Err: ToString>>(row: &Row, column: &str) -> Result<T> {
    let wrong =
        |why: T::Err| Error::FromSqlConversionFailure(0, Type::Text, why.to_string().into());
    row.get::<_, String>(column)?.parse().map_err(wrong)
}

fn select(db: &Db, condition: &str, values: impl Params) -> Result<Vec<Credit>> {
    let sql = format!(
        "SELECT *, (SELECT number FROM credit AS later WHERE later.reverses = credit.number) AS reversed_by
         FROM credit WHERE {condition} ORDER BY number"
    );
    db.all(&sql, values, |row| {
        Ok(Credit {
            number: row.get("number")?,
            at_ms: row.get("at_ms")?,
            by: row.get("made_by")?,
            month: parsed(row, "period")?,
            account: row.get("account")?,
            payer: row
                .get::<_, Option<String>>("payer")?
                .map(|json| from_json(&json))
                .transpose()?,
            amount: parsed(row, "amount")?,
            currency: row.get("currency")?,
            reason: row.get("reason")?,
            job_id: row.get("job_id")?,
            refunded: from_json(&row.get::<_, String>("refunded")?)?,
            reverses: row.get("reverses")?,
            reversed_by: row.get("reversed_by")?,
        })
    })
}

pub fn all(db: &Db) -> Result<Vec<Credit>> {
    select(db, "1", [])
}

/// The refunds and transfers, with their reversals.
pub fn of_jobs(db: &Db) -> Result<Vec<Credit>> {
    select(db, "job_id IS NOT NULL", [])
}

/// Those on one month's statement.
pub fn in_month(db: &Db, month: Month) -> Result<Vec<Credit>> {
    select(db, "period = ?", [month.to_string()])
}

/// Adds a credit, and returns the number that it gets.
pub fn add(db: &Db, credit: &Credit) -> Result<u64> {
    let sql = "INSERT INTO credit (at_ms, made_by, period, account, payer, amount, currency, reason, job_id, refunded, reverses)
        VALUES (:at_ms, :by, :month, :account, :payer, :amount, :currency, :reason, :job_id, :refunded, :reverses)
        RETURNING number";
    let values = named_params! {
        ":at_ms": credit.at_ms,
        ":by": credit.by,
        ":month": credit.month.to_string(),
        ":account": credit.account,
        ":payer": credit.payer.as_ref().map(to_json).transpose()?,
        ":amount": credit.amount.to_string(),
        ":currency": credit.currency,
        ":reason": credit.reason,
        ":job_id": credit.job_id,
        ":refunded": to_json(&credit.refunded)?,
        ":reverses": credit.reverses,
    };
    db.one(sql, values, |row| row.get(0))
}
