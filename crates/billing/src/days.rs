//! The days on which a row of finance's tables applies.

use gpuacct_units::text;
use serde::{Deserialize, Serialize};
use time::{Date, Month};

/// From one day until another, both included. An end that is none is open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Days {
    pub from: Option<Date>,
    pub until: Option<Date>,
}

impl Days {
    /// Reads the cells `from` and `until`, which may be empty.
    pub(crate) fn parse(from: &str, until: &str, order: DateOrder) -> Result<Self, String> {
        let read =
            |column, cell: &str| (!cell.is_empty()).then(|| order.day(column, cell)).transpose();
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

/// Which comes first in a date such as 03/04/2026.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct DateOrder {
    is_day_first: bool,
    is_month_first: bool,
}

impl DateOrder {
    /// A spreadsheet saves all its dates in one order, so one such as 31/12/2026 settles it for a file.
    pub fn learn_from(&mut self, cell: &str) {
        if let Some([first, second, 1970..=9999]) = numbers(cell).filter(|_| cell.contains('/')) {
            self.is_day_first |= (13..=31).contains(&first);
            self.is_month_first |= (13..=31).contains(&second);
        }
    }

    /// Reads 2026-03-31, 2026/03/31, 31.03.2026 or 31 Mar 2026, and 03/04/2026 if the order is settled.
    pub fn day(self, column: &str, cell: &str) -> Result<Date, String> {
        let is_settled = cell.contains('/') && self.is_day_first != self.is_month_first;
        let parse = || {
            let [year, month, day] = match numbers(cell).or_else(|| with_month_name(cell))? {
                [year @ 1970..=9999, month, day] => [year, month, day],
                [month, day, year] if is_settled && self.is_month_first => [year, month, day],
                [day, month, year] if is_settled || date_part(cell).contains('.') => {
                    [year, month, day]
                }
                _ => return None,
            };
            let month = u8::try_from(month).ok()?.try_into().ok()?;
            Date::from_calendar_date(year, month, day.try_into().ok()?).ok()
        };
        parse().filter(|day| day.year() >= 1970).ok_or_else(|| {
            format!("`{column}` is `{}`; write a date as YYYY-MM-DD", text::fit(cell, 40))
        })
    }
}

/// A cell without its time of day.
fn date_part(cell: &str) -> &str {
    cell.split([' ', 'T']).next().unwrap_or(cell)
}

fn numbers(cell: &str) -> Option<[i32; 3]> {
    let parts = date_part(cell).split(['-', '/', '.']).map(|part| part.parse().ok());
    parts.collect::<Option<Vec<_>>>()?.try_into().ok()
}

/// The year, month and day of `31-Mar-2026` or `March 31, 2026`.
fn with_month_name(cell: &str) -> Option<[i32; 3]> {
    let month = |word: &str| {
        let months = (0..12).map(|later| Month::January.nth_next(later));
        let is_it =
            |name: String| [&name, &name[..3]].iter().any(|it| it.eq_ignore_ascii_case(word));
        months.into_iter().find(|month| is_it(month.to_string())).map(|month| month as i32)
    };
    let words = Vec::from_iter(cell.split([' ', '-', ',', '.']).filter(|word| !word.is_empty()));
    let [first, second, year] = words[..] else { return None };
    let (month, day) =
        month(first).map(|it| (it, second)).or(month(second).map(|it| (it, first)))?;
    Some([year.parse().ok().filter(|&year| year >= 1970)?, month, day.parse().ok()?])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_date_is_read_only_if_it_or_its_file_settles_the_order() {
        for (cell, others, expected) in [
            ("4 Mar 2026", "", Some("2026-03-04")),
            ("04-mar-2026", "", Some("2026-03-04")),
            ("March 4, 2026", "", Some("2026-03-04")),
            ("04-Mar-26", "", None),
            ("03/04/2026", "2026/12/31 31.12.2026", None),
            ("03/04/2026", "31/12/2026", Some("2026-04-03")),
            ("3/4/2026 0:00", "12/31/2026", Some("2026-03-04")),
            ("03/04/2026", "31/12/2026 12/31/2026", None),
            ("03/04/26", "31/12/2026", None),
            ("9999-12-31", "", Some("9999-12-31")),
        ] {
            let mut order = DateOrder::default();
            others.split(' ').chain([cell]).for_each(|cell| order.learn_from(cell));
            let read = order.day("from", cell).ok().map(|day| day.to_string());
            assert_eq!(read.as_deref(), expected, "{cell} beside {others}");
        }
    }
}
