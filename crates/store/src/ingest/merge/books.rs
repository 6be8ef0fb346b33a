//! Takes over another database's closed months and credits, as far as billing's plan allows.
//!
//! What stays behind is noted in the database. `doctor` shows it, and closing the month that would
//! bill it again needs `--force`.

use std::collections::BTreeMap;

use gpuacct_billing::credit::Credit;
use gpuacct_billing::merge::{Books, Fate, Plan, plan};
use gpuacct_protocol::merge::{Leftover, Merged};
use gpuacct_units::period::Month;
use sha2::{Digest, Sha256};

use crate::db::Db;
use crate::error::{Error, Result};
use crate::tables::books::{self, StoredBooks};
use crate::tables::columns::from_json;
use crate::tables::statement_lines::StatementLines;
use crate::tables::statements::{self, Checksum};
use crate::tables::{closing, credits, prunable, scratch};

fn incomplete() -> Error {
    Error::Request("some of the closed months did not arrive; run the merge again".into())
}

pub fn take(db: &Db, digest: &str, dry_run: bool) -> Result<Merged> {
    let text = scratch::joined_text(db, digest)?;
    if books::hex(&Sha256::digest(&text)) != digest {
        return Err(incomplete());
    }
    let other: StoredBooks = from_json(&text)?;
    if dry_run {
        db.run_script("SAVEPOINT dry_run")?;
    }
    let outcome = take_books(db, digest, &other)?;
    if dry_run {
        db.run_script("ROLLBACK TO dry_run")?;
    }
    scratch::remove_pieces(db, digest)?;
    Ok(outcome)
}

fn take_books(db: &Db, digest: &str, other: &StoredBooks) -> Result<Merged> {
    let own_credits = credits::all(db)?;
    let here = Books { months: books::closed(db)?, credits: &own_credits };
    let plan = plan(&here, &other.outline());
    let mut outcome = Merged::default();
    if plan.obstacle.is_some() {
        outcome.months_left.clone_from(&plan.new_months);
    } else {
        take_months(db, digest, other, &plan, &mut outcome)?;
    }
    take_credits(db, other, &plan, &mut outcome)?;
    if !outcome.months.is_empty() || outcome.credits > 0 {
        closing::cancel(db)?;
    }
    note_leftovers(db, other, &plan, &mut outcome)?;
    Ok(outcome)
}

fn take_months(
    db: &Db,
    digest: &str,
    other: &StoredBooks,
    Plan { new_months, .. }: &Plan,
    outcome: &mut Merged,
) -> Result<()> {
    // A later time would end corrections that this database's own pruned months still get.
    let closed = statements::closed_months(db)?.0;
    let has_own_final = closed.iter().any(|(at, it)| it.is_final && !other.months.contains_key(at));
    let has_final = new_months.iter().any(|month| other.months[month].is_final());
    if other.pruned_before > prunable::pruned_before(db)? && (has_final || !has_own_final) {
        prunable::note_pruned(db, other.pruned_before)?;
    }
    if !new_months.is_empty() {
        other.months.iter().try_for_each(|(&month, row)| row.save(db, month))?;
        books::save_items(db, digest, new_months)?;
    }
    for (month, terms) in statements::closed_months(db)?.0 {
        let Some(row) = other.months.get(&month) else { continue };
        books::restate(db, month, &row.changed_starts_s)?;
        if new_months.contains(&month) {
            if !Checksum::of_stored(db, month, &terms)?.verify(db, month)? {
                return Err(incomplete());
            }
            StatementLines::of_stored(db, month)?.save(db, month)?;
            // The statement may lack the runs that are here already.
            let starts_s = books::starts_s_in(db, terms.window)?;
            let restated = books::restate(db, month, &starts_s)?;
            outcome.corrected += restated as u64;
            outcome.uncorrected += (starts_s.len() - restated) as u64;
            outcome.months.insert(month);
        }
    }
    Ok(())
}

fn take_credits(db: &Db, other: &StoredBooks, plan: &Plan, outcome: &mut Merged) -> Result<()> {
    let mut numbers = BTreeMap::new();
    for credit in &other.credits {
        let number = match plan.credits[&credit.number] {
            Fate::Left(_) => continue,
            Fate::Known(number) => number,
            Fate::Taken => {
                let reverses = credit.reverses.and_then(|first| numbers.get(&first).copied());
                let number = credits::add(db, &Credit { reverses, ..credit.clone() })?;
                if number != credit.number {
                    outcome
                        .remarks
                        .push(format!("its credit {} is credit {number} here", credit.number));
                }
                outcome.credits += 1;
                number
            }
        };
        numbers.insert(credit.number, number);
    }
    Ok(())
}

fn note_leftovers(db: &Db, other: &StoredBooks, plan: &Plan, outcome: &mut Merged) -> Result<()> {
    let closed = statements::closed_months(db)?;
    let mut note = |key: String, leftover: Option<Leftover>| {
        let Some(leftover) = leftover else { return books::forget_leftover(db, &key) };
        outcome.remarks.push(format!("{}; {}", leftover.problem, leftover.fix));
        books::note_leftover(db, &key, &leftover)
    };
    let outline = other.outline();
    let origin = &other.origin;
    for &month in &plan.new_months {
        let total = other.months[&month].total.as_deref();
        let left = |why| month_left(origin, month, total, why, closed.next_open(month));
        note(outline.months[&month].checksum.clone(), plan.obstacle.as_deref().map(left))?;
    }
    for credit in &other.credits {
        let leftover = match &plan.credits[&credit.number] {
            Fate::Left(why) => {
                Some(credit_left(origin, credit, why, closed.next_open(credit.month)))
            }
            _ => None,
        };
        note(format!("credit {} {} {}", credit.at_ms, credit.by, credit.amount), leftover)?;
    }
    Ok(())
}

fn month_left(origin: &str, month: Month, total: Option<&str>, why: &str, due: Month) -> Leftover {
    let total = total.map(|total| format!(" ({total})")).unwrap_or_default();
    Leftover {
        due,
        problem: format!(
            "the statement of {month}{total} in {origin} was left behind, because {why}, and its jobs that have not been billed here go on the statement of {due}"
        ),
        fix: format!(
            "if it was sent, see `gpuacct --db FILE chargeback -a --month {month}` and give back what would be paid twice with `gpuacct credit --month {due}`"
        ),
    }
}

fn credit_left(origin: &str, credit: &Credit, why: &str, due: Month) -> Leftover {
    let Credit { number, amount, reason, .. } = credit;
    let currency = credit.currency.as_ref().map(|name| format!(" {name}")).unwrap_or_default();
    let account = credit.account.as_deref().unwrap_or("several accounts");
    let job = credit.job_id.as_ref().map(|id| format!(", job {id}")).unwrap_or_default();
    Leftover {
        due,
        problem: format!(
            "credit {number} in {origin} ({amount}{currency} for {account}{job}: {reason}) was left behind, because {why}"
        ),
        fix: format!("if it is still owed, make it again with `gpuacct credit --month {due}`"),
    }
}
