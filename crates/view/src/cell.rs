//! One value of a report, and how each format writes it.

use std::cmp::Ordering;
use std::io::Write;

use compact_str::CompactString;
use gpuacct_billing::currency::Decimals;
use gpuacct_billing::price::Cost;
use gpuacct_units::clock::{self, HOUR_MS};
use gpuacct_units::millis::GpuMs;
use gpuacct_units::period::Zone;
use gpuacct_units::text;
use rust_decimal::Decimal;
use serde_json::Value;

use crate::coverage::{AT_LEAST, Basis, Gap};

/// A change is worked out only between figures that each cover this much of their GPU time.
const COMPARABLE_PERCENT: f64 = 99.0;

/// The value of one field in one row.
#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    Unknown,
    /// Most are short, and then need no memory of their own.
    Text(CompactString),
    Number(f64, Unit),
    /// An instant, in milliseconds since the epoch.
    Time(i64),
    Flag(bool),
    Money(Decimal),
    /// Work in a unit that a job has named. Tables show the unit, such as `tokens/s`, after it.
    Work(f64, String),
    /// A list or an object. Outside JSON, its field turns it into text.
    Nested(Value),
    /// A figure that lacks some of its GPU time. [`Cell::covering`] makes it.
    Partial(Box<Cell>, Gap),
}

/// The unit of a number, which decides how a table shows it. CSV and JSON write the plain number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// A count, which JSON writes without decimals too.
    Integer,
    /// A number that tables show without decimals.
    Rounded,
    Amount,
    Percent,
    /// A percentage that is better when high.
    Score,
    /// A change in percent, which tables show with its sign.
    Change,
    Seconds,
    Bytes,
    BytesPerSecond,
    Joules,
}

impl Unit {
    /// A cell of this unit. A value that is missing or not finite is unknown.
    pub fn of(self, value: impl Into<Option<f64>>) -> Cell {
        value
            .into()
            .filter(|value| value.is_finite())
            .map_or(Cell::Unknown, |v| Cell::Number(v, self))
    }

    pub fn of_integer(self, value: Option<impl Into<u64>>) -> Cell {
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
        Self::Text(text.into())
    }
}

impl From<&str> for Cell {
    #[inline]
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<&Option<String>> for Cell {
    #[inline]
    fn from(text: &Option<String>) -> Self {
        text.as_deref().into()
    }
}

/// Converts GPU time to GPU-hours.
pub fn hours(time: GpuMs) -> f64 {
    time.0 as f64 / HOUR_MS as f64
}

/// Rounds to six decimals, which hides the noise of binary fractions and loses nothing that was
/// measured. Adding zero turns a negative zero into a plain one.
fn rounded(value: f64) -> f64 {
    if value.abs() < 1e9 { (millionths(value) as f64).copysign(value) / 1e6 + 0.0 } else { value }
}

/// Without the sign. A cast is much quicker than `f64::round`.
fn millionths(value: f64) -> u64 {
    (value.abs() * 1e6 + 0.5) as i64 as u64
}

/// Appends what [`rounded`] gives. Most figures have few decimals, and whole numbers are much quicker to print.
fn write_rounded(value: f64, out: &mut Vec<u8>) {
    if (0.0..1e9).contains(&value) {
        match millionths(value) {
            all if all.is_multiple_of(1_000_000) => text::write_decimal(all / 1_000_000, 0, out),
            all => {
                text::write_decimal(all, 6, out);
                while out.pop_if(|digit| *digit == b'0').is_some() {}
            }
        }
    } else if (0.0..1e15).contains(&value) && value as i64 as f64 == value {
        text::write_decimal(value as u64, 0, out);
    } else {
        drop(write!(out, "{}", rounded(value)));
    }
}

fn write_money(amount: Decimal, out: &mut Vec<u8>) {
    match u64::try_from(amount.mantissa()) {
        Ok(units) if amount.is_sign_positive() => text::write_decimal(units, amount.scale(), out),
        _ => drop(write!(out, "{amount}")),
    }
}

/// Whether it is a name that every format can take as it is, which is quick to tell.
fn is_ordinary(words: &str) -> bool {
    let is_plain = |byte: u8| matches!(byte, b'#'..=b':' | b'@'..=b'[' | b']'..=b'z');
    words.as_bytes().first().is_some_and(u8::is_ascii_alphanumeric) && words.bytes().all(is_plain)
}

fn write_as_text(words: &str, out: &mut Vec<u8>) {
    if words.trim_start().starts_with(['=', '+', '-', '@']) {
        out.push(b'\'');
    }
    out.extend(text::printable(words).as_bytes());
}

impl Cell {
    /// Text that is made by formatting a value.
    pub fn shown(value: impl std::fmt::Display) -> Self {
        Self::Text(compact_str::format_compact!("{value}"))
    }

    /// A duration that is given in milliseconds, and printed in seconds.
    pub fn seconds(ms: Option<u64>) -> Self {
        Unit::Seconds.of(ms.map(|ms| ms as f64 / 1e3))
    }

    pub fn gpu_hours(time: GpuMs) -> Self {
        Unit::Amount.of(hours(time))
    }

    pub fn cost(cost: Option<Cost>, decimals: Decimals) -> Self {
        cost.map(|cost| Self::Money(cost.rounded_to(decimals))).into()
    }

    /// The same figure, with how much of its GPU time it covers. One that covers none is unknown,
    /// except for a cost, which is then that of the time alone.
    #[inline]
    pub fn covering(self, gap: Gap) -> Self {
        if gap.coverage.is_nothing() && gap.basis != Basis::EnergyCost {
            Self::Unknown
        } else if gap.coverage.is_full() || !self.is_quantity() {
            self
        } else {
            Self::Partial(self.into(), gap)
        }
    }

    #[inline]
    pub fn gap(&self) -> Option<Gap> {
        if let Self::Partial(_, gap) = self { Some(*gap) } else { None }
    }

    /// The value without its coverage.
    #[inline]
    pub fn figure(&self) -> &Self {
        if let Self::Partial(figure, _) = self { figure } else { self }
    }

    /// Whether it is a sum that lacks a part. A cost never does, since unmeasured energy is not billed.
    pub fn is_lower_bound(&self) -> bool {
        self.gap().is_some_and(|gap| gap.basis != Basis::EnergyCost) && !self.is_percent()
    }

    pub fn is_percent(&self) -> bool {
        matches!(self.figure(), Self::Number(_, Unit::Percent | Unit::Score))
    }

    /// Formats the value for a table or a page, with its unit.
    pub fn for_people(&self, zone: &Zone) -> String {
        match *self {
            Self::Unknown | Self::Nested(_) => text::UNKNOWN.into(),
            Self::Partial(ref figure, _) if self.is_lower_bound() => {
                format!("{AT_LEAST}{}", figure.for_people(zone))
            }
            Self::Partial(ref figure, _) => figure.for_people(zone),
            Self::Text(ref words) => text::printable(words).into(),
            Self::Time(time_ms) => clock::to_the_second(time_ms, zone),
            Self::Flag(flag) => if flag { "yes" } else { "no" }.into(),
            Self::Money(amount) => amount.to_string(),
            Self::Number(value, Unit::Integer | Unit::Rounded) => text::fixed(value, 0),
            Self::Number(value, Unit::Amount) => text::amount(value),
            Self::Number(value, Unit::Percent | Unit::Score) => text::percent(value),
            Self::Work(value, ref unit) => {
                format!("{} {}", text::quantity(value), text::printable(unit))
            }
            Self::Number(value, Unit::Change) => format!("{value:+.1}%"),
            Self::Number(value, Unit::Seconds) => text::duration(value),
            Self::Number(value, Unit::Bytes) => text::bytes(value),
            Self::Number(value, Unit::BytesPerSecond) => text::bytes(value) + "/s",
            Self::Number(value, Unit::Joules) => text::energy(value),
        }
    }

    /// Appends the value as CSV has it. Text that a spreadsheet would run as a formula gets a leading
    /// quote.
    pub fn write_for_csv(&self, zone: &Zone, out: &mut Vec<u8>) {
        match self {
            Self::Unknown | Self::Nested(_) => {}
            Self::Partial(figure, _) => figure.write_for_csv(zone, out),
            Self::Text(words) if is_ordinary(words) => out.extend_from_slice(words.as_bytes()),
            // In much of Europe, a spreadsheet starts a new cell at each semicolon.
            Self::Text(words) => words.split_inclusive(';').for_each(|it| write_as_text(it, out)),
            Self::Number(value, _) => write_rounded(*value, out),
            Self::Work(value, _) => out.extend(value.to_string().as_bytes()),
            Self::Time(time_ms) => zone.write_rfc3339(*time_ms, out),
            Self::Flag(flag) => out.extend(if *flag { "true" } else { "false" }.as_bytes()),
            Self::Money(amount) => write_money(*amount, out),
        }
    }

    /// The same for CSV that Excel opens as it is. Excel reads no offset in a time, would
    /// drop the zeros of `0042`, and would take `2026-03` for a day.
    pub fn write_for_excel(&self, zone: &Zone, out: &mut Vec<u8>) {
        let is_code = |words: &str| {
            words.starts_with(|c: char| c.is_ascii_digit())
                && words.chars().all(|c| c.is_ascii_digit() || "-./eE".contains(c))
                && (words.starts_with('0') || words.len() > 11 || words.parse::<u64>().is_err())
        };
        match self {
            Self::Time(time_ms) => out.extend(clock::to_the_second(*time_ms, zone).as_bytes()),
            Self::Text(words) if is_code(words) => drop(write!(out, "=\"{words}\"")),
            _ => self.write_for_csv(zone, out),
        }
    }

    /// Appends what [`Self::into_json`] gives.
    pub fn write_json(&self, out: &mut Vec<u8>) {
        // Writing to memory cannot fail.
        drop(match self.figure() {
            Self::Text(words) => serde_json::to_writer(out, words.as_str()),
            Self::Nested(value) => serde_json::to_writer(out, value),
            other => serde_json::to_writer(out, &other.clone().into_json()),
        });
    }

    pub fn into_json(self) -> Value {
        match self {
            Self::Unknown => Value::Null,
            Self::Text(words) => words.into_string().into(),
            Self::Number(value, Unit::Integer | Unit::Bytes) => (value.round() as i64).into(),
            Self::Number(value, _) => rounded(value).into(),
            Self::Work(value, _) => value.into(),
            Self::Time(time_ms) => time_ms.div_euclid(1000).into(),
            Self::Flag(flag) => flag.into(),
            Self::Money(amount) => amount.to_string().into(),
            Self::Nested(value) => value,
            Self::Partial(figure, _) => figure.into_json(),
        }
    }

    /// The change from `before` to this quantity, in percent. It is unknown if `before` is zero,
    /// or if either lacks much.
    pub fn change_from(&self, before: &Self) -> Self {
        let lacks_much = |cell: &Self| {
            let percent = cell.gap().and_then(|gap| gap.coverage.percent());
            cell.is_lower_bound() && percent < Some(COMPARABLE_PERCENT)
        };
        let number = |cell: &Self| match cell.figure() {
            _ if lacks_much(cell) => None,
            Self::Number(value, _) | Self::Work(value, _) => Some(*value),
            Self::Money(amount) => f64::try_from(*amount).ok(),
            _ => None,
        };
        let ratio = number(self).zip(number(before)).map(|(now, before)| now / before);
        Unit::Change.of(ratio.map(|ratio| 100.0 * (ratio - 1.0)))
    }

    #[inline]
    pub fn is_quantity(&self) -> bool {
        matches!(self.figure(), Self::Number(..) | Self::Money(_) | Self::Work(..))
    }

    /// Orders two cells of one column, ascending. Text that starts with digits is ordered by its
    /// numbers, so that job 9 comes before job 10.
    pub fn compare(&self, other: &Self) -> Ordering {
        fn natural(text: &str) -> impl Iterator<Item = u64> {
            text.split(['_', '+']).map_while(|digits| digits.parse().ok())
        }
        match (self.figure(), other.figure()) {
            (Self::Text(a), Self::Text(b)) if a == b => Ordering::Equal,
            (Self::Text(a), Self::Text(b)) => natural(a).cmp(natural(b)).then_with(|| a.cmp(b)),
            (Self::Number(a, _), Self::Number(b, _)) | (Self::Work(a, _), Self::Work(b, _)) => {
                a.total_cmp(b)
            }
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

    fn written(write: fn(&Cell, &Zone, &mut Vec<u8>), cell: Cell) -> String {
        let mut bytes = Vec::new();
        write(&cell, &Zone::UTC, &mut bytes);
        String::from_utf8(bytes).unwrap()
    }

    #[test]
    fn a_number_is_written_in_its_shortest_form() {
        for step in 0..20_000 {
            let value = (1.003f64.powi(step) - 1.0) / [1e6, 1e3, -1.0][step as usize % 3];
            assert_eq!(
                written(Cell::write_for_csv, Unit::Amount.of(value)),
                rounded(value).to_string()
            );
        }
    }

    #[test]
    fn no_csv_cell_starts_a_formula() {
        for (name, safe) in [
            ("=1+1", "'=1+1"),
            (" @x", "' @x"),
            ("\t-2", "'?-2"),
            ("a=b", "a=b"),
            ("a;=1;b", "a;'=1;b"),
        ] {
            assert_eq!(written(Cell::write_for_csv, name.into()), safe);
        }
    }

    #[test]
    fn excel_gets_codes_as_text_and_no_formula_of_a_users() {
        let cells = ["0042", "2026-03", "1e5", "77", "1\"&A1", "=A1"];
        let cells = cells.map(|words| written(Cell::write_for_excel, words.into()));
        assert_eq!(cells, ["=\"0042\"", "=\"2026-03\"", "=\"1e5\"", "77", "1\"&A1", "'=A1"]);
    }

    #[test]
    fn unknown_is_never_zero() {
        let unknown = Unit::Joules.of(None);
        assert_eq!(unknown.for_people(&Zone::UTC), "-");
        assert_eq!(written(Cell::write_for_csv, unknown.clone()), "");
        assert_eq!(unknown.into_json(), Value::Null);
    }
}
