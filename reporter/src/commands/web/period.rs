//! The stretch of time that a page covers.

use gpuacct_units::period::{Month, Window};

use crate::clock::{Clock, DAY_MS};

pub const MAX_DAYS: u16 = 3660;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    /// So many whole days, and today.
    Days(u16),
    Month(Month),
}

impl Period {
    pub const DEFAULT: Self = Self::Days(30);

    /// What is on offer. From a month, the one before it is too, so every month can be reached.
    pub fn choices(current: Self, clock: &Clock) -> Vec<Self> {
        let this_month = Month::of(clock.today());
        let month = if let Self::Month(month) = current { month } else { this_month };
        let mut months = vec![this_month, month, month.previous()];
        months.dedup();
        [7, 30, 90].map(Self::Days).into_iter().chain(months.into_iter().map(Self::Month)).collect()
    }

    pub fn window(self, clock: &Clock) -> Window {
        match self {
            Self::Month(month) => clock.zone.month_window(month),
            Self::Days(days) => {
                let first_day = clock.zone.day_window(clock.now_ms - i64::from(days) * DAY_MS);
                Window { start_ms: first_day.start_ms, ..Window::ALL_TIME }
            }
        }
    }

    pub fn label(self) -> String {
        match self {
            Self::Days(days) => format!("{days} days"),
            Self::Month(month) => month.to_string(),
        }
    }

    /// Its part of a query string.
    pub fn query(self) -> String {
        match self {
            Self::DEFAULT => String::new(),
            Self::Days(days) => format!("days={days}"),
            Self::Month(month) => format!("month={month}"),
        }
    }
}
