//! Decides which closed months and credits a database takes over from another.
//!
//! Statements correct one another, so the other's months are taken all together or not at all. A
//! credit on a closed statement goes with that statement. Any other is judged by itself.

use std::collections::{BTreeMap, BTreeSet};

use gpuacct_units::period::{Month, Window};

use crate::credit::Credit;

/// A closed month, as far as the decision needs it.
pub struct Closed {
    pub window: Window,
    /// Statements with the same checksum are the same.
    pub checksum: String,
    pub is_damaged: bool,
}

/// The closed months and the credits of one database.
pub struct Books<'a> {
    pub months: BTreeMap<Month, Closed>,
    pub credits: &'a [Credit],
}

/// What becomes of one of the other database's credits.
#[derive(Debug, PartialEq, Eq)]
pub enum Fate {
    /// It is here already, under this number.
    Known(u64),
    Taken,
    /// It stays behind, for this reason.
    Left(String),
}

pub struct Plan {
    /// The other's months that are not closed here with the same statement.
    pub new_months: BTreeSet<Month>,
    /// Why those stay behind. Without an obstacle they are taken.
    pub obstacle: Option<String>,
    /// By each credit's number in the other database.
    pub credits: BTreeMap<u64, Fate>,
}

pub fn plan(here: &Books, other: &Books) -> Plan {
    let is_same = |month: &Month, closed: &Closed| {
        here.months.get(month).is_some_and(|own| own.checksum == closed.checksum)
    };
    let new = other.months.iter().filter(|(month, closed)| !is_same(month, closed));
    let new_months: BTreeSet<Month> = new.map(|(&month, _)| month).collect();

    let mut own_credits: Vec<&Credit> = here.credits.iter().collect();
    let mut credits = BTreeMap::new();
    for credit in other.credits {
        if let Some(at) = own_credits.iter().position(|own| is_same_credit(own, credit)) {
            credits.insert(credit.number, Fate::Known(own_credits.remove(at).number));
        }
    }
    let new_credits: Vec<&Credit> =
        other.credits.iter().filter(|credit| !credits.contains_key(&credit.number)).collect();

    let mut on_statements = new_credits.iter().filter(|credit| new_months.contains(&credit.month));
    let obstacle = months_obstacle(here, other, &new_months, &own_credits).or_else(|| {
        on_statements.find_map(|credit| {
            let why = repetition(here, other, credit, &credits)?;
            Some(format!("its credit {} is on one of its statements, and {why}", credit.number))
        })
    });
    for credit in new_credits {
        let month = credit.month;
        let why = if new_months.contains(&month) && obstacle.is_some() {
            Some(format!("it is on the statement of {month}, which was left"))
        } else if here.months.contains_key(&month) {
            Some(format!("{month} is closed here"))
        } else {
            repetition(here, other, credit, &credits)
        };
        credits.insert(credit.number, why.map_or(Fate::Taken, Fate::Left));
    }
    Plan { new_months, obstacle, credits }
}

/// `own_credits` are those that only this database has.
fn months_obstacle(
    here: &Books,
    other: &Books,
    new_months: &BTreeSet<Month>,
    own_credits: &[&Credit],
) -> Option<String> {
    let shares_months = new_months.len() < other.months.len();
    let own_month = here.months.keys().find(|month| !other.months.contains_key(month));
    new_months.iter().find_map(|&month| {
        let Closed { window, is_damaged, .. } = other.months[&month];
        let neighbour = |month| here.months.get(&month).map(|closed| closed.window);
        let meets = neighbour(month.previous()).is_none_or(|it| it.end_ms == window.start_ms)
            && neighbour(month.next()).is_none_or(|it| it.start_ms == window.end_ms);
        if is_damaged {
            Some(format!("its statement of {month} is damaged"))
        } else if here.months.contains_key(&month) {
            Some(format!("{month} is closed here with another statement"))
        } else if !meets {
            Some(format!("it closed {month} in another time zone"))
        } else if let Some(own) = own_credits.iter().find(|own| own.month == month) {
            Some(format!("credit {} here is for {month}, and would be on no statement", own.number))
        } else {
            // Each may have corrected the months that they share.
            let own = own_month.filter(|_| shares_months)?;
            Some(format!("it is a copy that has closed {month}, while {own} was closed here"))
        }
    })
}

/// Whether two credits are one, in two copies of a database. Their numbers may differ.
fn is_same_credit(a: &Credit, b: &Credit) -> bool {
    (a.at_ms, &a.by, a.month, &a.account, a.amount, &a.reason, &a.job_id)
        == (b.at_ms, &b.by, b.month, &b.account, b.amount, &b.reason, &b.job_id)
}

/// Why a credit would give or take the same money a second time. `fates` has the earlier credits.
fn repetition(
    here: &Books,
    other: &Books,
    credit: &Credit,
    fates: &BTreeMap<u64, Fate>,
) -> Option<String> {
    if let Some(first) = credit.reverses {
        return match fates.get(&first)? {
            Fate::Taken => None,
            Fate::Left(_) => Some(format!("it reverses credit {first}, which was left")),
            Fate::Known(number) => {
                let later = here.credits.iter().find(|own| own.reverses == Some(*number))?;
                Some(format!("credit {} here has made the same reversal", later.number))
            }
        };
    }
    // One that the other database has reversed makes way for the credit that replaced it.
    let is_being_reversed = |own: &Credit| {
        other.credits.iter().any(|later| {
            later.reverses.and_then(|first| fates.get(&first)) == Some(&Fate::Known(own.number))
                && !matches!(fates.get(&later.number), Some(Fate::Left(_)))
        })
    };
    let refunds_too = |own: &&Credit| {
        credit.refunded.iter().any(|part| {
            let key = &part.item.key;
            own.refunds(&key.cluster, &part.item.job_id, key.job_id_raw, part.run)
        }) && !is_being_reversed(own)
    };
    let own = here.credits.iter().find(refunds_too).filter(|_| credit.stands())?;
    Some(format!("credit {} here is for the same job", own.number))
}
