//! The class of customer of each account, and the days on which its payer changes.
//!
//! A closed month keeps those that it was closed with, so that a new mapping corrects nothing.

use std::collections::{BTreeMap, BTreeSet};

use gpuacct_units::name::Name;
use serde::{Deserialize, Serialize};
use time::Date;

use crate::days::Days;

/// A row of the mapping that has a class or dates. An empty user or wckey allows any.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Row {
    user: Name,
    wckey: Name,
    class: Name,
    #[serde(default, skip_serializing_if = "Days::is_always")]
    days: Days,
}

/// The rows of each account that is known.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Classes(BTreeMap<Name, Vec<Row>>);

/// The users and wckeys of the mapping's rows that apply to a job, the strongest first.
pub(crate) fn rows_for<'a>(user: &'a str, wckey: &'a str) -> [(&'a str, &'a str); 4] {
    [(user, wckey), ("", wckey), (user, ""), ("", "")]
}

impl Classes {
    /// Adds a row of the mapping, whose class may be empty.
    pub(crate) fn add(&mut self, account: &str, user: &str, wckey: &str, class: &str, days: Days) {
        let rows = self.0.entry(account.into()).or_default();
        if !class.is_empty() || !days.is_always() {
            rows.push(Row { user: user.into(), wckey: wckey.into(), class: class.into(), days });
        }
    }

    /// Whether any row gives this class.
    pub fn has(&self, class: &str) -> bool {
        self.0.values().flatten().any(|row| row.class.is(class))
    }

    /// The days on which a row of an account begins or ceases to apply.
    pub fn payer_changes(&self, account: Option<&str>) -> BTreeSet<Date> {
        let rows = self.0.get(&Name::new(account.unwrap_or(""))).into_iter().flatten();
        rows.flat_map(|row| row.days.edges()).collect()
    }

    /// The days on which the class of any account can change.
    pub fn changes(&self) -> impl Iterator<Item = Date> {
        let rows = self.0.values().flatten().filter(|row| !row.class.is_empty());
        rows.flat_map(|row| row.days.edges())
    }

    pub fn knows(&self, account: Option<&str>) -> bool {
        self.0.contains_key(&Name::new(account.unwrap_or("")))
    }

    /// Takes an account's classes from `today`, unless the account is known already.
    pub fn pin(&mut self, account: Option<&str>, today: &Self) {
        let entry = self.0.entry(Name::new(account.unwrap_or("")));
        entry.or_insert_with_key(|name| today.0.get(name).cloned().unwrap_or_default());
    }

    pub fn of(
        &self,
        account: Option<&str>,
        user: Option<&str>,
        wckey: Option<&str>,
        day: Date,
    ) -> Option<&str> {
        let rows = self.0.get(&Name::new(account?)).filter(|rows| !rows.is_empty())?;
        let [user, wckey] = [user, wckey].map(|name| Name::new(name.unwrap_or("")));
        let in_force = rows.iter().filter(|row| !row.class.is_empty() && row.days.contains(day));
        let find =
            |(user, wckey)| in_force.clone().find(|row| row.user.is(user) && row.wckey.is(wckey));
        rows_for(&user, &wckey).into_iter().find_map(find).map(|row| &*row.class)
    }
}
