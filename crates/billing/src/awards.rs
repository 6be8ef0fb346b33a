//! Finance's table of what each account has been awarded.

use std::collections::BTreeSet;

use gpuacct_units::name::Name;
use gpuacct_units::text;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use time::Date;

use crate::days::day;
use crate::spreadsheet::{Error, Layout, Row};

const LAYOUT: Layout<5> = Layout {
    titles: [
        &["account", "slurmaccount", "accountname"],
        &["from", "start", "startdate"],
        &["until", "untilinclusive", "to", "end", "enddate"],
        &["gpuhours", "gpuh", "hours"],
        &["amount"],
    ],
    first_value: 3,
    first_note: 5,
    numbers: &[3, 4],
    header: "`account`, `from`, `until` and one of `gpu hours` or `amount`",
};
const MAX_LIMIT: i64 = 1_000_000_000_000_000;

/// What a limit is counted in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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

/// What an account may use from one day until another, both included.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Award {
    pub account: Name,
    pub from: Date,
    pub until: Date,
    pub unit: Unit,
    pub limit: Decimal,
}

/// The awards of a file, by account and date. A row with both hours and an amount makes two.
pub fn parse(bytes: &[u8]) -> Result<Vec<Award>, Error> {
    let mut awards = BTreeSet::new();
    LAYOUT.read(
        bytes,
        |Row { cells: [account, from, until, hours, amount], delimiter, .. }| {
            let (from, until) = (day("from", &from)?, day("until", &until)?);
            if until < from {
                return Err(format!(
                    "it ends on {until}, before it begins on {from}; correct the dates"
                ));
            }
            if hours.is_empty() && amount.is_empty() {
                return Err("it has no limit; fill in `gpu hours` or `amount`".into());
            }
            for (unit, cell) in [(Unit::GpuHours, hours), (Unit::Money, amount)] {
                if !cell.is_empty() {
                    let limit = number(&cell, delimiter)?;
                    awards.insert(Award { account: Name::new(&account), from, until, unit, limit });
                }
            }
            Ok(())
        },
    )?;
    Ok(awards.into_iter().collect())
}

/// Reads a number as a spreadsheet shows it, such as `12 500,50` or `$12,500.50`.
fn number(cell: &str, delimiter: u8) -> Result<Decimal, String> {
    let shown = text::fit(cell, 40);
    let plain = cell.replace(|c: char| c.is_whitespace() || "'’$€£¥".contains(c), "");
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
        let clean = parse(include_bytes!("../samples/awards.csv")).unwrap();
        assert_eq!(parse(saved.as_bytes()).unwrap(), clean);
        assert_eq!(
            Vec::from_iter(clean.iter().map(|it| it.limit.to_string())),
            ["12500.5", "20000"]
        );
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
    fn a_number_that_its_comma_has_cut_in_two_is_refused() {
        let read = |limits: &str| {
            parse(
                format!("account,from,until,gpu hours,amount\na,2026-01-01,2026-12-31,{limits}")
                    .as_bytes(),
            )
        };
        for cut in ["20,000", "20,050", "20,500,", "12,5,", "1,000.50"] {
            assert!(read(cut).unwrap_err().cause.contains("cut in two"), "{cut}");
        }
        for whole in ["100,500", "20,0", "20000,,", "\"20,000\","] {
            assert!(read(whole).is_ok(), "{whole}");
        }
    }

    #[test]
    fn a_mistake_names_its_line_and_its_fix() {
        for (row, advice) in [
            ("a,03/04/2026,2026-12-31,1", "`from` is `03/04/2026`; write a date as YYYY-MM-DD"),
            ("a,2026-01-01,2026-02-30,1", "`until`"),
            ("a,2026-02-01,2026-01-31,1", "before it begins"),
            ("a,2026-01-01,2026-12-31,", "no limit"),
        ] {
            let error =
                parse(format!("account,from,until,amount\n\n{row}").as_bytes()).unwrap_err();
            assert!(error.line == 3 && error.cause.contains(advice), "{error}");
        }
    }
}
