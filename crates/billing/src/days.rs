//! The days on which a row of finance's tables applies.

use gpuacct_units::text;
use serde::{Deserialize, Serialize};
use time::Date;

/// From one day until another, both included. An end that is none is open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Days {
    pub from: Option<Date>,
    pub until: Option<Date>,
}

impl Days {
    /// Reads the cells `from` and `until`, which may be empty.
    pub fn parse(from: &str, until: &str) -> Result<Self, String> {
        let read = |column, cell: &str| (!cell.is_empty()).then(|| day(column, cell)).transpose();
        match (read("from", from)?, read("until", until)?) {
            (Some(from), Some(until)) if until < from => {
                Err(format!("it ends on {until}, before it begins on {from}; correct the dates"))
            }
            (from, until) => Ok(Self { from, until }),
        }
    }

    pub fn is_always(&self) -> bool {
        *self == Self::default()
    }

    pub fn last(self) -> Date {
        self.until.unwrap_or(Date::MAX)
    }

    pub fn contains(self, day: Date) -> bool {
        self.from <= Some(day) && day <= self.last()
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.from <= Some(other.last()) && other.from <= Some(self.last())
    }

    /// Its first day, and the day after its last.
    pub fn edges(self) -> impl Iterator<Item = Date> {
        self.from.into_iter().chain(self.until.and_then(Date::next_day))
    }
}

/// Reads 2026-03-31, 2026/03/31 or 31.03.2026. The order in 03/04/2026 would be a guess.
pub(crate) fn day(column: &str, cell: &str) -> Result<Date, String> {
    let parse = || {
        let date = cell.split([' ', 'T']).next()?;
        let parts: Option<Vec<i32>> =
            date.split(['-', '/', '.']).map(|part| part.parse().ok()).collect();
        let (year, month, day) = match parts?[..] {
            [year @ 1970..=9999, month, day] => (year, month, day),
            [day, month, year @ 1970..=9999] if date.contains('.') => (year, month, day),
            _ => return None,
        };
        let month = u8::try_from(month).ok()?.try_into().ok()?;
        Date::from_calendar_date(year, month, day.try_into().ok()?).ok()
    };
    parse().ok_or_else(|| {
        format!("`{column}` is `{}`; write a date as YYYY-MM-DD", text::fit(cell, 40))
    })
}
