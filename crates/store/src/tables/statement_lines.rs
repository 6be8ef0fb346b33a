//! The rows behind the view `billed`: a closed month's items, added up by user.

use std::collections::BTreeMap;

use foldhash::HashMap;
use gpuacct_billing::bill::{Billed, Item};
use gpuacct_billing::classes::Classes;
use gpuacct_billing::closing::Level;
use gpuacct_billing::mapping::Payer;
use gpuacct_units::period::Month;
use rusqlite::types::Value;
use rusqlite::{Row, params_from_iter};

use super::columns::insert_sql;
use super::statements;
use crate::db::Db;
use crate::error::{Error, Result};

const COLUMNS: [&str; 16] = [
    "period",
    "position",
    "corrects",
    "kind",
    "account",
    "user",
    "project",
    "department",
    "cost_centre",
    "class",
    "gpu_type",
    "reason",
    "gpu_ms",
    "energy_mj",
    "amount",
    "unmeasured_ms",
];

/// The sums of one month, by the columns from `corrects` to `reason`.
#[derive(Default)]
pub struct StatementLines(BTreeMap<[Option<String>; 10], Billed>);

impl StatementLines {
    /// Adds an item, or a subtotal by owner.
    pub fn add(&mut self, item: Item) {
        let Item { corrects, kind, key, user, payer, reason, billed, .. } = item;
        let names = [
            corrects.map(|month| month.to_string()),
            Some(kind.name().into()),
            key.account,
            user,
            payer.project,
            payer.department,
            payer.cost_centre,
            payer.class.map(String::from),
            key.gpu_type,
            reason,
        ];
        self.0.entry(names).or_default().add(&billed);
    }

    /// Works them out from a closed month's items.
    pub fn of_stored(db: &Db, month: Month) -> Result<Self> {
        let mut lines = Self::default();
        statements::issued_in(db, month, Level::Owners, &mut |item| {
            lines.add(item);
            Ok(())
        })?;
        Ok(lines)
    }

    /// The values of [`COLUMNS`].
    fn rows(self, month: Month) -> impl Iterator<Item = Vec<Value>> {
        self.0.into_iter().zip(0i64..).map(move |((names, billed), position)| {
            let mut row: Vec<Value> = vec![month.to_string().into(), position.into()];
            row.extend(names.map(Value::from));
            let amount = billed.amount.map(|amount| amount.to_string());
            row.extend([billed.gpu_ms.into(), billed.energy_mj.into(), amount.into()]);
            row.push(billed.unmeasured_ms.into());
            row
        })
    }

    /// Stores them in place of any that the month has.
    pub fn save(self, db: &Db, month: Month) -> Result<()> {
        db.run("DELETE FROM statement_line WHERE period = ?", [month.to_string()])?;
        let sql = insert_sql("statement_line", &COLUMNS);
        for row in self.rows(month) {
            db.run(&sql, params_from_iter(row))?;
        }
        Ok(())
    }

    /// Whether they are the rows that are stored for the month.
    pub fn are_saved(self, db: &Db, month: Month) -> Result<bool> {
        let columns = COLUMNS.join(", ");
        let sql =
            format!("SELECT {columns} FROM statement_line WHERE period = ? ORDER BY position");
        let values = |row: &Row| (0..COLUMNS.len()).map(|at| row.get(at)).collect();
        let saved: Vec<Vec<Value>> = db.all(&sql, [month.to_string()], values)?;
        Ok(self.rows(month).eq(saved))
    }
}

/// Fills in the months that were closed before there were classes.
pub fn add_classes(db: &Db) -> Result<()> {
    for month in statements::closed_months(db)?.0.into_keys() {
        let mut classes = Classes::default();
        let pinned = statements::billed_for(db, month, Level::Payers, None, &mut |item| {
            classes.pin(item.key.account.as_deref(), &Classes::default());
            Ok(())
        });
        unless_damaged(pinned)?;
        statements::save_classes(db, month, &classes)?;
    }
    Ok(())
}

/// Works the lines of every closed month out again.
pub fn derive_all(db: &Db) -> Result<()> {
    for month in statements::closed_months(db)?.0.into_keys() {
        unless_damaged(StatementLines::of_stored(db, month).and_then(|it| it.save(db, month)))?;
    }
    Ok(())
}

/// A damaged month must not stop an upgrade, and with it ingest. `db check` reports it.
fn unless_damaged(outcome: Result<()>) -> Result<()> {
    if let Err(Error::DamagedMonth(_)) = outcome { Ok(()) } else { outcome }
}

/// Who was billed for a user's usage in an account.
#[derive(Clone)]
pub struct PaidLine {
    pub account: Option<String>,
    pub user: Option<String>,
    /// It has only a project, a department and a cost centre.
    pub payer: Payer,
}

impl PaidLine {
    const SELECT: &str = "SELECT account, user, project, department, cost_centre, corrects
        FROM statement_line WHERE kind IN ('usage', 'unpriced')";

    /// The line, and the month that it corrects.
    fn read(row: &Row) -> rusqlite::Result<(Self, Option<String>)> {
        let (account, user, project, department, cost_centre, corrects) = row.try_into()?;
        let payer = Payer { project, department, cost_centre, ..Payer::default() };
        Ok((Self { account, user, payer }, corrects))
    }
}

/// Who was billed for a month's usage, on its own statement.
pub fn payers(db: &Db, month: Month) -> Result<Vec<PaidLine>> {
    let sql = format!("{} AND period = ? AND corrects IS NULL", PaidLine::SELECT);
    Ok(db.all(&sql, [month.to_string()], |row| Ok(PaidLine::read(row)?.0))?)
}

/// Who was billed on later statements, by the month that those correct.
pub fn payers_of_corrections(db: &Db) -> Result<HashMap<String, Vec<PaidLine>>> {
    let sql = format!("{} AND corrects IS NOT NULL", PaidLine::SELECT);
    let mut by_month = HashMap::<_, Vec<_>>::default();
    for (line, corrects) in db.all(&sql, [], PaidLine::read)? {
        by_month.entry(corrects.unwrap_or_default()).or_default().push(line);
    }
    Ok(by_month)
}

/// Whether any closed statement has given an allowance.
pub fn has_allowances(db: &Db) -> Result<bool> {
    let sql = "SELECT EXISTS (SELECT 1 FROM statement_line WHERE kind = 'allowance')";
    Ok(db.one(sql, [], |row| row.get(0))?)
}

/// The latest closed month with any usage, if that had a price.
pub fn last_month_if_priced(db: &Db) -> Result<Option<String>> {
    let sql = "SELECT period, amount IS NOT NULL FROM statement_line
        WHERE kind = 'usage' AND corrects IS NULL ORDER BY period DESC LIMIT 1";
    let last: Option<(String, bool)> = db.first(sql, [], |row| row.try_into())?;
    Ok(last.and_then(|(month, is_priced)| is_priced.then_some(month)))
}
