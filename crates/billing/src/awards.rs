//! Finance's table of what each account has been awarded.

use std::collections::{BTreeMap, HashMap};

use gpuacct_units::name::Name;
use gpuacct_units::text;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use time::Date;

use crate::currency;
use crate::other_cells::OtherCells;
use crate::spreadsheet::{self, ACCOUNT, CLUSTER, Error, FROM, Layout, Row, UNTIL};

const LAYOUT: Layout<6> = Layout {
    titles: [ACCOUNT, CLUSTER, FROM, UNTIL, &["gpu hours", "gpu h", "hours"], &["amount"]],
    first_value: 4,
    first_note: 6,
    numbers: &[4, 5],
    also_narrowing: "",
    header: "`account`, `from`, `until` and one of `gpu hours` or `amount`",
};
const MAX_LIMIT: i64 = 1_000_000_000_000_000;

/// What a limit is counted in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    GpuHours,
    Money,
}

impl Unit {
    /// Its word in the stored keys of sent warnings. A new word would have them all sent again.
    pub fn key(self) -> &'static str {
        match self {
            Self::GpuHours => "GpuHours",
            Self::Money => "Money",
        }
    }
}

/// What an account and those below it may use from one day until another, both included.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Award {
    pub account: Name,
    pub from: Date,
    pub until: Date,
    pub unit: Unit,
    /// None if use on every cluster counts.
    pub cluster: Option<Name>,
    pub limit: Decimal,
    /// Its line in the file.
    pub line: usize,
    /// Some use counts both for it and for another of the account's awards in the same unit.
    pub overlaps: bool,
    pub other: OtherCells,
}

impl Award {
    /// An award for every cluster, with nothing more to say.
    pub fn new(account: &str, from: Date, until: Date, unit: Unit, limit: Decimal) -> Self {
        let (account, other) = (account.into(), OtherCells::default());
        Self { account, from, until, unit, limit, cluster: None, line: 0, overlaps: false, other }
    }
}

/// What the file of awards says.
#[derive(Debug, Default)]
pub struct Awards {
    /// By account and date. A row with both hours and an amount makes two.
    pub all: Vec<Award>,
    /// The names of the columns that are only kept as text.
    pub other_columns: Vec<String>,
    /// What the file says that its amounts are in, each with the first line that does.
    stated_units: BTreeMap<String, usize>,
}

impl Awards {
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        let (mut all, mut stated_units) = (Vec::new(), BTreeMap::new());
        let other_columns = LAYOUT.read(
            bytes,
            |Row { line, cells, delimiter, date_order, currency, other, .. }| {
                let [account, cluster, from, until, hours, amount] = cells;
                let cluster = Some(spreadsheet::cluster(cluster)?).filter(|name| !name.is_empty());
                let (from, until) =
                    (date_order.day("from", from)?, date_order.day("until", until)?);
                if until < from {
                    return Err(format!(
                        "it ends on {until}, before it begins on {from}; correct the dates"
                    ));
                } else if hours.is_empty() && amount.is_empty() {
                    return Err("it has no limit; fill in `gpu hours` or `amount`".into());
                }
                if !amount.is_empty() {
                    let in_title = currency.map(|code| String::from_utf8_lossy(&code).into());
                    let in_cell = amount.matches(currency::SIGNS).map(String::from);
                    let is_unit = |cell: &&str| {
                        currency::is_iso_code(cell)
                            || hours.is_empty() && cell.to_lowercase().contains("hour")
                    };
                    let in_column = other.get("currency").or(other.get("unit").filter(is_unit));
                    for unit in in_cell.chain(in_title).chain(in_column.map(String::from)) {
                        stated_units.entry(unit).or_insert(line);
                    }
                }
                for (unit, cell) in [(Unit::GpuHours, hours), (Unit::Money, amount)] {
                    if !cell.is_empty() {
                        let award =
                            Award::new(account, from, until, unit, number(cell, delimiter)?);
                        all.push(Award {
                            cluster: cluster.clone(),
                            line,
                            other: other.clone(),
                            ..award
                        });
                    }
                }
                Ok(())
            },
        )?;
        all.sort_unstable();
        for of_account in all.chunk_by_mut(|a, b| a.account == b.account) {
            let number = Date::to_julian_day;
            mark_overlaps(of_account.iter_mut(), |it| [it.from, it.until].map(number));
            // Backwards in time, an award's first day is the last that the others can meet.
            mark_overlaps(of_account.iter_mut().rev(), |it| [-number(it.until), -number(it.from)]);
        }
        Ok(Self { all, other_columns, stated_units })
    }

    /// Fails if the file says that an amount is in something other than the site's currency.
    pub fn in_currency(self, site: Option<&str>) -> Result<Self, Error> {
        let is_other = |unit: &str| site.is_some_and(|site| !currency::can_mean(unit, site));
        let Some((unit, line)) = self.stated_units.iter().find(|it| is_other(it.0)) else {
            return Ok(self);
        };
        let cause = format!(
            "its amount is in `{}`, but the site bills in `{}`; convert it, or write hours under `gpu hours`",
            text::fit(unit, 40),
            site.unwrap_or_default()
        );
        Err(Error { line: *line, cause })
    }
}

/// Marks each of an account's awards that begins before an earlier one has ended.
fn mark_overlaps<'a>(
    awards: impl Iterator<Item = &'a mut Award>,
    span: impl Fn(&Award) -> [i32; 2],
) {
    let mut last_by_cluster = HashMap::new();
    let mut last_of_any = HashMap::new();
    for award in awards {
        let [first, last] = span(award);
        let last_on = |cluster: &Option<Name>| last_by_cluster.get(&(award.unit, cluster.clone()));
        let reached = match award.cluster {
            Some(_) => last_on(&award.cluster).max(last_on(&None)),
            None => last_of_any.get(&award.unit),
        };
        award.overlaps |= reached >= Some(&first);
        let own = last_by_cluster.entry((award.unit, award.cluster.clone())).or_insert(last);
        *own = last.max(*own);
        let any = last_of_any.entry(award.unit).or_insert(last);
        *any = last.max(*any);
    }
}

/// Reads a number as a spreadsheet shows it, such as `12 500,50` or `$12,500.50`.
fn number(cell: &str, delimiter: u8) -> Result<Decimal, String> {
    let shown = text::fit(cell, 40);
    let plain = cell.replace(
        |c: char| c.is_whitespace() || "'’".contains(c) || currency::SIGNS.contains(&c),
        "",
    );
    let marks: Vec<char> = plain.chars().filter(|c| ".,".contains(*c)).collect();
    let groups: Vec<&str> = plain.split(['.', ',']).collect();
    let are_thousands = |groups: &[&str]| {
        groups.len() == 1
            || (1..=3).contains(&groups[0].len())
                && !groups[0].starts_with('0')
                && groups[1..].iter().all(|group| group.len() == 3)
    };
    let has_decimals = match marks[..] {
        [] => false,
        // A spreadsheet that separates cells with commas has a decimal point.
        [mark] if are_thousands(&groups) && delimiter == b',' => mark == '.',
        [_] if are_thousands(&groups) => {
            return Err(format!(
                "`{shown}` can be read in two ways; write it without a mark between thousands"
            ));
        }
        [_] => true,
        [.., before, last] => before != last,
    };
    let (whole, decimals) = groups.split_at(groups.len() - usize::from(has_decimals));
    let number =
        Decimal::from_str_exact(&format!("{}.{}0", whole.concat(), decimals.concat())).ok();
    let is_valid = |number: &Decimal| {
        !whole.concat().is_empty()
            && are_thousands(whole)
            && (Decimal::ZERO..=MAX_LIMIT.into()).contains(number)
    };
    number
        .filter(is_valid)
        .map(|number| number.normalize())
        .ok_or_else(|| format!("`{shown}` is not a limit; write a number such as 20000"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_european_spreadsheet_reads_like_the_clean_file() {
        let saved = "\u{feff}Awards 2026\r\n\r\nAccount;From;Until;GPU-hours;Amount (EUR);Note\r\n\
            Biology;1.4.2026;31.03.2027;;12.500,50 €;new\r\nphysics;2026-01-01 00:00:00;2026/12/31;20 000;;\r\n;;;;;\r\n";
        let read = |bytes| {
            let plain = |it: Award| Award::new(&it.account, it.from, it.until, it.unit, it.limit);
            Vec::from_iter(Awards::parse(bytes).unwrap().all.into_iter().map(plain))
        };
        let clean = read(include_bytes!("../samples/awards.csv"));
        assert_eq!(read(saved.as_bytes()), clean);
        assert_eq!(
            Vec::from_iter(clean.iter().map(|it| it.limit.to_string())),
            ["12500.5", "20000"]
        );
    }

    #[test]
    fn an_amount_that_is_said_to_be_in_another_unit_is_refused() {
        let read = |titles: &str, cells: &str| {
            let text = format!("account,from,until,{titles}\na,2026-01-01,2026-12-31,{cells}");
            Awards::parse(text.as_bytes()).unwrap().in_currency(Some("EUR")).is_ok()
        };
        assert!(read("Amount (EUR),currency,unit", "€100,eur,Faculty of science"));
        for (titles, cells) in [
            ("Amount (SEK)", "100"),
            ("amount", "¥100"),
            ("amount,currency", "100,SEK"),
            ("amount,unit", "100,gpu_hours"),
        ] {
            assert!(!read(titles, cells), "{titles}");
        }
    }

    #[test]
    fn an_american_spreadsheets_later_date_settles_the_order_of_an_earlier_one() {
        let text = b"account,from,until,hours\na,3/4/2026,3/5/2026,1\nb,1/1/2026,12/31/2026,1";
        assert_eq!(Awards::parse(text).unwrap().all[0].from.to_string(), "2026-03-04");
    }

    #[test]
    fn a_number_is_never_guessed() {
        let read = |cell, delimiter| number(cell, delimiter).map(|it| it.to_string()).ok();
        for (cell, delimiter, expected) in [
            ("1,000", b',', Some("1000")),
            ("1.000", b',', Some("1")),
            ("1.000", b';', None),
            ("1,000,000", b';', Some("1000000")),
            ("0,125", b';', Some("0.125")),
            ("1,5", b',', Some("1.5")),
            ("1,00,5", b';', None),
            ("-5", b',', None),
            ("$", b',', None),
            ("5k", b',', None),
        ] {
            assert_eq!(read(cell, delimiter).as_deref(), expected, "{cell}");
        }
    }

    #[test]
    fn equal_awards_are_two_and_those_that_count_the_same_use_overlap() {
        let text = "account,cluster,from,until,gpu hours,amount
            equal,,2026-01-01,2026-12-31,45,
            equal,,2026-01-01,2026-12-31,45,
            apart,,2026-01-01,2026-06-30,1,1
            apart,north,2026-07-01,2026-12-31,1,
            apart,south,2026-07-01,9999-12-31,1,
            all,north,2026-01-01,2026-12-31,1,
            all,south,2026-02-01,2026-03-01,1,
            all,west,2026-02-01,2026-02-28,1,
            all,,2026-03-01,2026-03-01,1,";
        let all = Awards::parse(text.as_bytes()).unwrap().all;
        assert_eq!(all.len(), 10);
        let overlapping = all.iter().filter(|it| it.overlaps).map(|it| it.line);
        assert_eq!(Vec::from_iter(overlapping), [7, 8, 10, 2, 3]);
    }

    #[test]
    fn a_mistake_names_its_line_and_its_fix() {
        for (row, advice) in [
            ("a,03/04/2026,2026-12-31,1", "`from` is `03/04/2026`; write a date as YYYY-MM-DD"),
            ("a,2026-01-01,2026-02-30,1", "`until`"),
            ("a,2026-02-01,2026-01-31,1", "before it begins"),
            ("a,2026-01-01,2026-12-31,", "no limit"),
        ] {
            let error = Awards::parse(format!("account,from,until,amount\n\n{row}").as_bytes())
                .unwrap_err();
            assert!(error.line == 3 && error.cause.contains(advice), "{error}");
        }
    }
}
