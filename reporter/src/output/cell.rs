//! One value of a report, and how each format writes it.

use std::cmp::Ordering;

use gpuacct_units::period::Zone;
use gpuacct_units::text;
use rust_decimal::Decimal;
use serde_json::Value;
use time::format_description::well_known::Rfc3339;

#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    Unknown,
    Text(String),
    Number(f64, Unit),
    /// Milliseconds since the epoch.
    Time(i64),
    Flag(bool),
    Money(Decimal),
    /// Only JSON can show it.
    Nested(Value),
}

/// Decides how a table shows a number. The other formats write it as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Whole,
    /// Shown without decimals.
    Rounded,
    Amount,
    Percent,
    /// A percentage that is better when high.
    Score,
    Seconds,
    Bytes,
    BytesPerSecond,
    Joules,
}

impl Unit {
    pub fn of(self, value: impl Into<Option<f64>>) -> Cell {
        value
            .into()
            .filter(|value| value.is_finite())
            .map_or(Cell::Unknown, |v| Cell::Number(v, self))
    }

    pub fn of_whole(self, value: Option<impl Into<u64>>) -> Cell {
        self.of(value.map(|value| value.into() as f64))
    }
}

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Unknown, Into::into)
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

pub fn clock_time(time_ms: i64, zone: &Zone) -> String {
    let time = zone.local(time_ms);
    format!("{} {:02}:{:02}:{:02}", time.date(), time.hour(), time.minute(), time.second())
}

/// Six decimals hide the noise of binary fractions and lose nothing that was measured.
/// Adding zero turns a negative zero into a plain one.
fn rounded(value: f64) -> f64 {
    if value.abs() < 1e9 { (value * 1e6).round() / 1e6 + 0.0 } else { value }
}

impl Cell {
    pub fn for_people(&self, zone: &Zone) -> String {
        match *self {
            Self::Unknown | Self::Nested(_) => text::UNKNOWN.into(),
            Self::Text(ref words) => text::printable(words).into(),
            Self::Time(time_ms) => clock_time(time_ms, zone),
            Self::Flag(is_so) => if is_so { "yes" } else { "no" }.into(),
            Self::Money(amount) => amount.to_string(),
            Self::Number(value, Unit::Whole | Unit::Rounded) => format!("{value:.0}"),
            Self::Number(value, Unit::Amount) => text::amount(value),
            Self::Number(value, Unit::Percent | Unit::Score) => text::percent(value),
            Self::Number(value, Unit::Seconds) => text::duration(value),
            Self::Number(value, Unit::Bytes) => text::bytes(value),
            Self::Number(value, Unit::BytesPerSecond) => text::bytes(value) + "/s",
            Self::Number(value, Unit::Joules) => text::energy(value),
        }
    }

    pub fn for_csv(&self, zone: &Zone) -> String {
        match self {
            Self::Unknown | Self::Nested(_) => String::new(),
            Self::Text(words) => {
                let is_formula = words.trim_start().starts_with(['=', '+', '-', '@']);
                format!("{}{}", if is_formula { "'" } else { "" }, text::printable(words))
            }
            Self::Number(value, _) => rounded(*value).to_string(),
            Self::Time(time_ms) => {
                let utc = || Zone::UTC.local(*time_ms).format(&Rfc3339).unwrap_or_default();
                zone.local(*time_ms).format(&Rfc3339).unwrap_or_else(|_| utc())
            }
            Self::Flag(is_so) => is_so.to_string(),
            Self::Money(amount) => amount.to_string(),
        }
    }

    pub fn into_json(self) -> Value {
        match self {
            Self::Unknown => Value::Null,
            Self::Text(words) => words.into(),
            Self::Number(value, Unit::Whole | Unit::Bytes) => (value.round() as i64).into(),
            Self::Number(value, _) => rounded(value).into(),
            Self::Time(time_ms) => time_ms.div_euclid(1000).into(),
            Self::Flag(is_so) => is_so.into(),
            Self::Money(amount) => amount.to_string().into(),
            Self::Nested(value) => value,
        }
    }

    pub fn is_quantity(&self) -> bool {
        matches!(self, Self::Number(..) | Self::Money(_))
    }

    /// Ascending, for cells of one column. Text that starts with digits goes by its number.
    pub fn compare(&self, other: &Self) -> Ordering {
        let natural = |text: &'_ str| -> Vec<u64> {
            text.split(['_', '+']).map_while(|digits| digits.parse().ok()).collect()
        };
        match (self, other) {
            (Self::Text(a), Self::Text(b)) => (natural(a), a).cmp(&(natural(b), b)),
            (Self::Number(a, _), Self::Number(b, _)) => a.total_cmp(b),
            (Self::Time(a), Self::Time(b)) => a.cmp(b),
            (Self::Flag(a), Self::Flag(b)) => a.cmp(b),
            (Self::Money(a), Self::Money(b)) => a.cmp(b),
            _ => Ordering::Equal,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_csv_cell_starts_a_formula() {
        for (name, safe) in [("=1+1", "'=1+1"), (" @x", "' @x"), ("\t-2", "'?-2"), ("a=b", "a=b")] {
            assert_eq!(Cell::from(name).for_csv(&Zone::UTC), safe);
        }
    }

    #[test]
    fn unknown_is_never_zero() {
        let unknown = Unit::Joules.of(None);
        assert_eq!(unknown.for_people(&Zone::UTC), "-");
        assert_eq!(unknown.for_csv(&Zone::UTC), "");
        assert_eq!(unknown.into_json(), Value::Null);
    }
}
