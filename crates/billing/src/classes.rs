//! The class of customer of each account.
//!
//! A closed month keeps the classes that it was closed with, so that a new class corrects nothing.

use std::collections::BTreeMap;

use gpuacct_units::name::Name;
use serde::{Deserialize, Serialize};

/// A row of the mapping that gives a class. An empty name allows any.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Row {
    user: Name,
    wckey: Name,
    class: Name,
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
    pub(crate) fn add(&mut self, account: &str, user: &str, wckey: &str, class: &str) {
        let rows = self.0.entry(account.into()).or_default();
        if !class.is_empty() {
            rows.push(Row { user: user.into(), wckey: wckey.into(), class: class.into() });
        }
    }

    /// Whether any row gives this class.
    pub fn has(&self, class: &str) -> bool {
        self.0.values().flatten().any(|row| row.class.is(class))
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
    ) -> Option<&str> {
        let rows = self.0.get(&Name::new(account?)).filter(|rows| !rows.is_empty())?;
        let [user, wckey] = [user, wckey].map(|name| Name::new(name.unwrap_or("")));
        let find = |(user, wckey)| rows.iter().find(|row| row.user.is(user) && row.wckey.is(wckey));
        rows_for(&user, &wckey).into_iter().find_map(find).map(|row| &*row.class)
    }
}
