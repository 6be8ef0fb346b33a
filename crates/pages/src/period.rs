//! The stretch of time that a page of the web view covers.

use gpuacct_units::clock::Clock;
use gpuacct_units::period::{Month, Window};
use time::macros::{date, format_description};
use time::{Date, Duration};

const MAX_DAYS: u16 = 3660;
/// The days that a record can carry.
const EARLIEST: Date = date!(1970 - 01 - 01);
const LATEST: Date = date!(2199 - 12 - 31);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    /// So many whole days, and today.
    Days(u16),
    Month(Month),
    /// From the first of these days to the second, with both.
    Range(Date, Date),
    All,
}

impl Default for Period {
    fn default() -> Self {
        Self::Days(30)
    }
}

impl Period {
    /// Reads the parameters that `value` gives by name. The error is a sentence for the reader.
    pub fn parse(value: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let day = |text: String| {
            let day = Date::parse(&text, format_description!("[year]-[month]-[day]"));
            day.ok().filter(|day| (EARLIEST..=LATEST).contains(day))
        };
        let period = match (value("month"), value("days"), value("from"), value("to")) {
            (Some(month), ..) => month.parse().ok().map(Self::Month),
            (_, Some(days), ..) if days == "all" => Some(Self::All),
            (_, Some(days), ..) => {
                days.parse().ok().filter(|it| (1..=MAX_DAYS).contains(it)).map(Self::Days)
            }
            (.., None, None) => Some(Self::default()),
            (.., Some(from), Some(to)) => {
                day(from).zip(day(to)).map(|(from, to)| Self::Range(from.min(to), from.max(to)))
            }
            _ => None,
        };
        period.ok_or_else(|| {
            format!(
                "Write the period as month=2026-03, as days=1 to days={MAX_DAYS}, or as \
                 from=2026-03-01&to=2026-03-15."
            )
        })
    }

    /// Its parameters in an address.
    pub fn parameters(self) -> Vec<(&'static str, String)> {
        match self {
            _ if self == Self::default() => vec![],
            Self::Days(days) => vec![("days", days.to_string())],
            Self::All => vec![("days", "all".into())],
            Self::Month(month) => vec![("month", month.to_string())],
            Self::Range(from, to) => vec![("from", from.to_string()), ("to", to.to_string())],
        }
    }

    /// Its first and its last day.
    pub fn days(self, today: Date) -> (Date, Date) {
        match self {
            Self::Days(days) => (today.saturating_sub(Duration::days(days.into())), today),
            Self::Month(month) => (month.first_day(), month.last_day()),
            Self::Range(from, to) => (from, to),
            Self::All => (EARLIEST, today),
        }
    }

    pub fn window(self, clock: &Clock) -> Window {
        let (first, last) = self.days(clock.today());
        let end_ms = match self {
            Self::All => return Window::ALL_TIME,
            Self::Days(_) => Window::ALL_TIME.end_ms,
            _ => clock.zone.day_start_ms(last.saturating_add(Duration::DAY)),
        };
        Window { start_ms: clock.zone.day_start_ms(first), end_ms }.clamp(Window::ALL_TIME)
    }

    /// The month before it, or as many days as it has. None before 1970.
    pub fn previous(self, today: Date) -> Option<Self> {
        let previous = match self {
            Self::Month(month) => Self::Month(month.previous()),
            _ => self.shifted(-1, today),
        };
        (previous.days(today).0 >= EARLIEST).then_some(previous)
    }

    /// The same after it. None if that has not begun.
    pub fn next(self, today: Date) -> Option<Self> {
        let next = match self {
            Self::Month(month) => Self::Month(month.next()),
            _ => self.shifted(1, today),
        };
        (next.days(today).0 <= today).then_some(next)
    }

    fn shifted(self, lengths: i32, today: Date) -> Self {
        let (first, last) = self.days(today);
        let shift = (last - first + Duration::DAY) * lengths;
        Self::Range(first.saturating_add(shift), last.saturating_add(shift).min(LATEST))
    }

    /// What the menu offers. It always has this one.
    pub fn choices(self, today: Date) -> Vec<Self> {
        let month = Month::of(today);
        let mut choices = Vec::from([7, 30, 90].map(Self::Days));
        choices.extend([month, month.previous()].map(Self::Month));
        if !choices.contains(&self) {
            choices.push(self);
        }
        choices
    }

    pub fn label(self) -> String {
        match self {
            Self::Days(days) => gpuacct_units::text::count(days.into(), "day"),
            Self::All => "All time".into(),
            Self::Month(month) => month.to_string(),
            Self::Range(from, to) if from == to => from.to_string(),
            Self::Range(from, to) => format!("{from} to {to}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TODAY: Date = date!(2026 - 03 - 10);

    #[test]
    fn periods_follow_each_other_without_a_gap_and_end_with_the_present() {
        let week = Period::Days(7);
        let before = week.previous(TODAY).unwrap();
        assert_eq!(before.label(), "2026-02-23 to 2026-03-02");
        assert_eq!(before.next(TODAY).unwrap().days(TODAY), week.days(TODAY));
        assert_eq!(week.next(TODAY), None);

        let month = |text: &str| Period::Month(text.parse().unwrap());
        assert_eq!(month("2025-12").next(TODAY), Some(month("2026-01")));
        assert_eq!(month("2026-03").previous(TODAY), Some(month("2026-02")));
        assert_eq!(month("2026-03").next(TODAY), None);
        assert_eq!(Period::Range(EARLIEST, TODAY).previous(TODAY), None);
    }

    #[test]
    fn a_range_has_the_whole_of_its_last_day() {
        let clock = Clock::start(gpuacct_units::period::Zone::UTC);
        assert_eq!(Period::Range(TODAY, TODAY).window(&clock).length_ms(), 86_400_000);
    }
}
