//! Windows of time, and the site's calendar.

use std::fmt;
use std::str::FromStr;

use jiff::fmt::temporal::DateTimePrinter;
use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};
use serde::{Deserialize, Serialize};
use time::{Date, OffsetDateTime, PrimitiveDateTime, UtcOffset};

/// A half-open stretch of time, in milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    pub start_ms: i64,
    pub end_ms: i64,
}

impl Window {
    /// From 1970 to 2200, which holds every time that a record may carry.
    pub const ALL_TIME: Self = Self { start_ms: 0, end_ms: 7_258_118_400_000 };

    pub fn length_ms(self) -> u64 {
        (self.end_ms - self.start_ms).try_into().unwrap_or(0)
    }

    /// Negative for the distance between windows that lie apart.
    pub fn overlap_ms(self, other: Self) -> i64 {
        self.end_ms.min(other.end_ms) - self.start_ms.max(other.start_ms)
    }

    /// Whether any of this span, or its instant if it has no length, lies in `window`.
    pub fn touches(self, window: Self) -> bool {
        (window.start_ms..window.end_ms).contains(&self.start_ms) || self.overlap_ms(window) > 0
    }

    /// The part that lies in `bounds`, which has no length if there is none.
    pub fn clamp(self, bounds: Self) -> Self {
        let within = |time_ms: i64| time_ms.min(bounds.end_ms).max(bounds.start_ms);
        Self { start_ms: within(self.start_ms), end_ms: within(self.end_ms) }
    }

    /// How much of it any of `spans` covers.
    pub fn covered_ms(self, spans: impl IntoIterator<Item = Self>) -> u64 {
        let mut spans: Vec<_> = spans.into_iter().map(|span| span.clamp(self)).collect();
        spans.sort_unstable_by_key(|span| span.start_ms);
        let (mut total_ms, mut reached_ms) = (0, self.start_ms);
        for span in spans {
            total_ms += Self { start_ms: span.start_ms.max(reached_ms), ..span }.length_ms();
            reached_ms = span.end_ms.max(reached_ms);
        }
        total_ms
    }

    pub fn hull(self, other: Self) -> Self {
        Self { start_ms: self.start_ms.min(other.start_ms), end_ms: self.end_ms.max(other.end_ms) }
    }
}

/// A time zone.
#[derive(Clone, Debug)]
pub struct Zone(TimeZone);

impl From<TimeZone> for Zone {
    fn from(zone: TimeZone) -> Self {
        Self(zone)
    }
}

impl Zone {
    pub const UTC: Self = Self(TimeZone::UTC);

    pub fn name(&self) -> &str {
        self.0.iana_name().unwrap_or("local time")
    }

    /// The local time of an instant, to the second.
    pub fn local(&self, time_ms: i64) -> OffsetDateTime {
        let time_s = time_ms.clamp(0, Window::ALL_TIME.end_ms) / 1000;
        let offset = self.0.to_offset(Timestamp::constant(time_s, 0));
        let offset = UtcOffset::from_whole_seconds(offset.seconds()).unwrap_or(UtcOffset::UTC);
        (OffsetDateTime::UNIX_EPOCH + time::Duration::seconds(time_s)).to_offset(offset)
    }

    /// Appends an instant as in `2026-03-01T09:30:00+01:00`. It is in UTC if the offset has seconds.
    pub fn write_rfc3339(&self, time_ms: i64, out: &mut Vec<u8>) {
        const PRINTER: DateTimePrinter = DateTimePrinter::new();
        let time = Timestamp::constant(time_ms.clamp(0, Window::ALL_TIME.end_ms) / 1000, 0);
        // Writing to memory cannot fail.
        drop(match self.0.to_offset(time) {
            offset if offset.is_zero() || offset.seconds() % 60 != 0 => {
                PRINTER.print_timestamp(&time, out)
            }
            offset => PRINTER.print_timestamp_with_offset(&time, offset, out),
        });
    }

    /// The instant of a local time. One that happens twice means the first; one that is skipped moves forward.
    pub fn instant_ms(&self, local: PrimitiveDateTime) -> i64 {
        let year = local.year().clamp(1, 9000) as i16;
        let (hour, minute, second) = local.as_hms();
        civil::Date::new(year, local.month() as i8, local.day() as i8)
            .and_then(|date| {
                self.0.to_timestamp(date.at(hour as i8, minute as i8, second as i8, 0))
            })
            .map_or(Window::ALL_TIME.end_ms, |instant| instant.as_millisecond())
    }

    pub fn day_start_ms(&self, day: Date) -> i64 {
        self.instant_ms(day.midnight())
    }

    /// The first midnight after `time_ms`.
    pub fn next_midnight_ms(&self, time_ms: i64) -> i64 {
        // Where clocks go back across midnight, the next day has begun once already.
        std::iter::successors(self.local(time_ms).date().next_day(), |day| day.next_day())
            .take(3)
            .map(|day| self.day_start_ms(day))
            .find(|&midnight_ms| midnight_ms > time_ms)
            .unwrap_or(i64::MAX)
    }

    /// The same time of day, so many days later. A negative number goes back.
    pub fn add_days(&self, time_ms: i64, days: i64) -> Option<i64> {
        self.on_date(time_ms, |date| {
            Date::from_julian_day(
                i64::from(date.to_julian_day()).checked_add(days)?.try_into().ok()?,
            )
            .ok()
        })
    }

    /// The same for months. A day that the month lacks becomes its last.
    pub fn add_months(&self, time_ms: i64, months: i64) -> Option<i64> {
        self.on_date(time_ms, |date| {
            let index =
                months.checked_add(i64::from(date.year()) * 12 + date.month() as i64 - 1)?;
            let year = index.div_euclid(12).try_into().ok()?;
            let month = time::Month::January.nth_next(index.rem_euclid(12) as u8);
            Date::from_calendar_date(year, month, date.day().min(month.length(year))).ok()
        })
    }

    /// The same time of day, on the date that `change` makes of the instant's own.
    fn on_date(&self, time_ms: i64, change: impl FnOnce(Date) -> Option<Date>) -> Option<i64> {
        let local = self.local(time_ms);
        Some(
            self.instant_ms(change(local.date())?.with_time(local.time()))
                + time_ms.rem_euclid(1000),
        )
    }

    /// The day that holds `time_ms`.
    pub fn day_window(&self, time_ms: i64) -> Window {
        let end_ms = self.next_midnight_ms(time_ms);
        let day = self.local(end_ms).date().saturating_sub(time::Duration::DAY);
        Window { start_ms: self.day_start_ms(day).min(time_ms), end_ms }
    }

    /// The month that holds `time_ms`.
    pub fn month_around(&self, time_ms: i64) -> Window {
        self.month_window(Month::of(self.local(self.day_window(time_ms).start_ms).date()))
    }

    pub fn month_window(&self, month: Month) -> Window {
        Window {
            start_ms: self.day_start_ms(month.first_day),
            end_ms: self.day_start_ms(month.next().first_day),
        }
    }
}

/// A kind of calendar period.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    Day,
    /// An ISO week, which begins on Monday.
    Week,
    Month,
    Quarter,
    Year,
}

impl Period {
    /// The period that holds `time_ms`.
    pub fn around(self, time_ms: i64, zone: &Zone) -> Window {
        let day_window = zone.day_window(time_ms);
        let day = zone.local(day_window.start_ms).date();
        let months = match self {
            Self::Day => return day_window,
            Self::Week => {
                let days_since_monday = day.weekday().number_days_from_monday().into();
                let monday = day.saturating_sub(time::Duration::days(days_since_monday));
                let end_ms = zone.day_start_ms(monday.saturating_add(time::Duration::WEEK));
                return Window { start_ms: zone.day_start_ms(monday), end_ms };
            }
            Self::Month => 1,
            Self::Quarter => 3,
            Self::Year => 12,
        };
        let months_before = (day.month() as u8 - 1) % months;
        let first = (0..months_before).fold(Month::of(day), |month, _| month.previous());
        let last = (1..months).fold(first, |month, _| month.next());
        zone.month_window(first).hull(zone.month_window(last))
    }

    /// The name of the period that holds `day`: 2026-01-31, 2026-W05, 2026-01, 2026-Q1 or 2026.
    pub fn name(self, day: Date) -> String {
        match self {
            Self::Day => day.to_string(),
            Self::Week => {
                let (year, week, _) = day.to_iso_week_date();
                format!("{year}-W{week:02}")
            }
            Self::Month => Month::of(day).to_string(),
            Self::Quarter => format!("{}-Q{}", day.year(), (day.month() as u8).div_ceil(3)),
            Self::Year => day.year().to_string(),
        }
    }
}

/// Whole months under one name: a month, a quarter or a fiscal year.
#[derive(Debug, PartialEq, Clone)]
pub struct Span {
    pub name: String,
    pub first: Month,
    pub last: Month,
}

impl Span {
    pub fn new(name: String, first: Month, months: usize) -> Self {
        Self { name, first, last: (1..months).fold(first, |month, _| month.next()) }
    }

    pub fn month(month: Month) -> Self {
        Self::new(month.to_string(), month, 1)
    }

    pub fn is_one_month(&self) -> bool {
        self.first == self.last
    }

    pub fn months(&self) -> impl Iterator<Item = Month> {
        self.first.onwards().take_while(|month| *month <= self.last)
    }

    pub fn window(&self, zone: &Zone) -> Window {
        zone.month_window(self.first).hull(zone.month_window(self.last))
    }
}

/// A calendar month, written `YYYY-MM`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Month {
    first_day: Date,
}

impl Month {
    pub fn of(day: Date) -> Self {
        Self { first_day: day.replace_day(1).unwrap_or(day) }
    }

    pub fn next(self) -> Self {
        Self::of(self.first_day.saturating_add(time::Duration::days(31)))
    }

    pub fn first_day(self) -> Date {
        self.first_day
    }

    pub fn last_day(self) -> Date {
        let first = self.first_day();
        first.replace_day(first.month().length(first.year())).unwrap_or(first)
    }

    /// The first month of its fiscal year, if those begin in the month with this number.
    pub fn year_from(self, first_month: u8) -> Self {
        let months_before = (self.first_day.month() as u8 + 12 - first_month) % 12;
        (0..months_before).fold(self, |month, _| month.previous())
    }

    /// This month and all later ones.
    pub fn onwards(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |month| Some(month.next()))
    }

    pub fn previous(self) -> Self {
        Self::of(self.first_day.saturating_sub(time::Duration::DAY))
    }
}

impl FromStr for Month {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (year, month) = text.split_once('-')?;
            let year = year.parse().ok().filter(|year| (1970..2200).contains(year))?;
            Date::from_calendar_date(year, month.parse::<u8>().ok()?.try_into().ok()?, 1).ok()
        };
        parse().map(Self::of).ok_or_else(|| "write a month as YYYY-MM, such as 2026-03".into())
    }
}

impl fmt::Display for Month {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:02}", self.first_day.year(), self.first_day.month() as u8)
    }
}

impl TryFrom<String> for Month {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Month> for String {
    fn from(month: Month) -> Self {
        month.to_string()
    }
}

#[cfg(test)]
mod tests {
    use time::macros::{date, datetime};

    use super::*;

    const HOUR_MS: u64 = 3_600_000;

    fn zone(rule: &str) -> Zone {
        TimeZone::posix(rule).unwrap().into()
    }

    #[test]
    fn months_gain_and_lose_the_daylight_saving_hour() {
        let oslo = zone("CET-1CEST,M3.5.0,M10.5.0/3");
        let hours = |month: &str| oslo.month_window(month.parse().unwrap()).length_ms() / HOUR_MS;
        assert_eq!([hours("2026-03"), hours("2026-10"), hours("2026-12")], [743, 745, 744]);
    }

    #[test]
    fn a_day_whose_midnight_is_skipped_starts_at_one() {
        let havana = zone("CST5CDT,M3.2.0/0,M11.1.0/1");
        let evening_ms = havana.instant_ms(datetime!(2026-03-07 22:00));
        let start = havana.local(havana.next_midnight_ms(evening_ms));
        assert_eq!((start.date(), start.hour()), (date!(2026 - 03 - 08), 1));
    }

    #[test]
    fn weeks_quarters_and_years_follow_the_local_calendar() {
        let oslo = zone("CET-1CEST,M3.5.0,M10.5.0/3");
        let new_year_ms = oslo.instant_ms(datetime!(2027-01-01 00:30));
        for (period, name, first, next) in [
            (Period::Week, "2026-W53", date!(2026 - 12 - 28), date!(2027 - 01 - 04)),
            (Period::Quarter, "2027-Q1", date!(2027 - 01 - 01), date!(2027 - 04 - 01)),
            (Period::Year, "2027", date!(2027 - 01 - 01), date!(2028 - 01 - 01)),
        ] {
            let window =
                Window { start_ms: oslo.day_start_ms(first), end_ms: oslo.day_start_ms(next) };
            assert_eq!(period.around(new_year_ms, &oslo), window);
            assert_eq!(period.around(window.end_ms - 1, &oslo), window);
            assert_eq!(period.name(date!(2027 - 01 - 01)), name);
        }
    }

    #[test]
    fn midnight_itself_belongs_to_the_new_day() {
        assert_eq!(Zone::UTC.next_midnight_ms(86_399_999), 86_400_000);
        assert_eq!(Zone::UTC.next_midnight_ms(86_400_000), 172_800_000);
    }

    #[test]
    fn months_parse_and_step_across_the_year() {
        let january: Month = "2027-01".parse().unwrap();
        assert_eq!(january.previous().to_string(), "2026-12");
        assert_eq!(january.previous().next(), january);
        assert!(["2026-13", "26-01", "2026", "march"].iter().all(|m| m.parse::<Month>().is_err()));
    }
}
