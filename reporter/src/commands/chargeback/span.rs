//! The months that a statement covers.

use gpuacct_units::period::Month;

use crate::messages::UsageError;

/// A month, a quarter or a fiscal year.
#[derive(Debug, PartialEq)]
pub struct Span {
    pub name: String,
    pub first: Month,
    pub last: Month,
}

impl Span {
    pub fn month(month: Month) -> Self {
        Self { name: month.to_string(), first: month, last: month }
    }

    /// Reads `2026-03`, the calendar quarter `2026-Q1`, or `2026` for the fiscal year that begins then.
    pub fn parse(typed: &str, year_starts: u8) -> Result<Self, UsageError> {
        let name = typed.to_uppercase();
        let (first, count) = match name.split_once("-Q") {
            Some((year, quarter @ ("1" | "2" | "3" | "4"))) => {
                (format!("{year}-{}", (quarter.as_bytes()[0] - b'1') * 3 + 1), 3)
            }
            _ if !name.contains('-') => (format!("{name}-{year_starts}"), 12),
            _ => (name.clone(), 1),
        };
        let first: Month = first.parse().map_err(|_| {
            UsageError(format!(
                "`{typed}` is not a period; write a month as YYYY-MM, a quarter as YYYY-Q1, or a year as YYYY"
            ))
        })?;
        let last = (1..count).fold(first, |month, _| month.next());
        Ok(if count == 1 { Self::month(first) } else { Self { name, first, last } })
    }

    pub fn is_one_month(&self) -> bool {
        self.first == self.last
    }

    pub fn months(&self) -> impl Iterator<Item = Month> {
        self.first.onwards().take_while(|month| *month <= self.last)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_year_is_the_fiscal_one_and_a_quarter_the_calendars() {
        let read = |typed| {
            Span::parse(typed, 7).ok().map(|it| format!("{} {} {}", it.name, it.first, it.last))
        };
        assert_eq!(read("2026").unwrap(), "2026 2026-07 2027-06");
        assert_eq!(read("2026-q4").unwrap(), "2026-Q4 2026-10 2026-12");
        assert_eq!(read("2026-3").unwrap(), "2026-03 2026-03 2026-03");
        assert_eq!(["2026-Q5", "march", "26", "2026-13"].map(read), [None, None, None, None]);
    }
}
