//! The flags that choose a report's period.

use anyhow::{Result, bail, ensure};
use clap::{Arg, Args};
use gpuacct_units::clock::{self, Clock};
use gpuacct_units::period::{Month, Period, Span, Window};

use super::timespec;
use crate::app::App;
use crate::messages::UsageError;

/// The ids of the flags that choose a period.
pub const FLAGS: &[&str] = &["month", "quarter", "year", "starttime", "endtime"];

#[derive(Args)]
#[command(next_help_heading = "Period")]
pub struct PeriodArgs {
    /// A whole month, in the site's time zone
    #[arg(long, group = "span", value_name = "YYYY-MM", value_parser = month)]
    month: Option<Whole>,
    /// A quarter of the calendar, such as 2026-Q1
    #[arg(long, group = "span", value_name = "YYYY-QN", value_parser = quarter)]
    quarter: Option<Whole>,
    /// The fiscal year that begins in this year. That is in January, unless `year_starts` under [billing] differs
    #[arg(long, group = "span", value_name = "YYYY", value_parser = year)]
    year: Option<Whole>,
    #[arg(short = 'S', long, alias = "start", value_name = "TIME", help = start_help("midnight"))]
    starttime: Option<String>,
    /// Count up to this time, but not including it [default: now]
    #[arg(short = 'E', long, alias = "end", value_name = "TIME")]
    endtime: Option<String>,
}

fn start_help(default: &str) -> String {
    format!(
        "Count from this time, such as 2026-03, 2026-03-01, 09:00, now-7days or now-1month [default: {default}]"
    )
}

/// Corrects the help of `-S`, for a command whose window does not start at midnight.
pub fn starts_by_default(default: &'static str) -> impl FnOnce(Arg) -> Arg {
    move |flag| flag.help(start_help(default))
}

const FORMS: &str = "write --month 2026-03, --quarter 2026-Q1 or --year 2026";

/// A whole period, with the first month that it has in the calendar.
#[derive(Clone, Copy)]
enum Whole {
    Month(Month),
    Quarter(Month),
    Year(Month),
}

fn month(typed: &str) -> Result<Whole, &'static str> {
    typed.parse().map(Whole::Month).map_err(|_| FORMS)
}

fn quarter(typed: &str) -> Result<Whole, &'static str> {
    let first = match typed.to_uppercase().split_once("-Q") {
        Some((year, "1")) => format!("{year}-01"),
        Some((year, "2")) => format!("{year}-04"),
        Some((year, "3")) => format!("{year}-07"),
        Some((year, "4")) => format!("{year}-10"),
        _ => return Err(FORMS),
    };
    first.parse().map(Whole::Quarter).map_err(|_| FORMS)
}

fn year(typed: &str) -> Result<Whole, &'static str> {
    let january = format!("{typed}-01").parse().ok().filter(|_| !typed.contains('-'));
    january.map(Whole::Year).ok_or(FORMS)
}

/// Makes `--month` that of a statement. It also takes a quarter or a year, as its released man page says.
pub fn month_of_statement(flag: Arg) -> Arg {
    let any = |typed: &str| month(typed).or(quarter(typed)).or(year(typed));
    flag.help("A whole month, in the site's time zone [default: last month]").value_parser(any)
}

impl PeriodArgs {
    fn whole(&self) -> Option<Whole> {
        self.month.or(self.quarter).or(self.year)
    }

    /// Whether any of the flags was given.
    pub fn is_given(&self) -> bool {
        self.whole().is_some() || self.has_times()
    }

    /// Whether `-S` or `-E` was given.
    pub fn has_times(&self) -> bool {
        self.starttime.is_some() || self.endtime.is_some()
    }

    /// The months that `--month`, `--quarter` or `--year` gives. A year begins with the month
    /// whose number is `year_starts`.
    pub fn span(&self, year_starts: u8) -> Option<Span> {
        Some(match self.whole()? {
            Whole::Month(month) => Span::month(month),
            Whole::Quarter(first) => Span::new(Period::Quarter.name(first.first_day()), first, 3),
            Whole::Year(january) => {
                let first = (1..year_starts).fold(january, |month, _| month.next());
                Span::new(Period::Year.name(january.first_day()), first, 12)
            }
        })
    }

    /// The window that the flags give. Without any, it lasts from `default_start_ms` until now.
    pub fn window(&self, default_start_ms: i64, app: &App) -> Result<Window> {
        let Some(span) = self.span(app.config.billing.year_starts) else {
            return self.between_times(default_start_ms, &app.clock);
        };
        ensure!(
            !self.has_times(),
            UsageError("-S and -E cannot be used with --month, --quarter or --year".into())
        );
        Ok(span.window(&app.clock.zone))
    }

    /// The window that `-S` and `-E` alone give.
    pub fn between_times(&self, default_start_ms: i64, clock: &Clock) -> Result<Window> {
        let parse = |flag, text: &Option<String>, default_ms| {
            let Some(text) = text else { return Ok(default_ms) };
            let time_ms = timespec::parse(text, clock.now_ms, &clock.zone).ok_or_else(|| {
                UsageError(format!("{flag} `{text}` is not a time; write {}", timespec::FORMS))
            })?;
            anyhow::Ok(time_ms.clamp(0, Window::ALL_TIME.end_ms))
        };
        let start_ms = parse("-S", &self.starttime, default_start_ms)?;
        let end_ms = parse("-E", &self.endtime, Window::ALL_TIME.end_ms)?;
        if end_ms <= start_ms {
            let start = clock::to_the_second(start_ms, &clock.zone);
            let end = clock::to_the_second(end_ms, &clock.zone);
            bail!(UsageError(format!(
                "the window from {start} to {end} is empty; give an earlier -S"
            )));
        }
        Ok(Window { start_ms, end_ms })
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        period: PeriodArgs,
    }

    fn read(typed: &str) -> Option<String> {
        let flags = Flags::try_parse_from(format!("report {typed}").split(' ')).ok()?;
        flags.period.span(7).map(|it| format!("{} {} {}", it.name, it.first, it.last))
    }

    #[test]
    fn a_year_is_the_fiscal_one_and_a_quarter_the_calendars() {
        assert_eq!(read("--year 2026").unwrap(), "2026 2026-07 2027-06");
        assert_eq!(read("--quarter 2026-q4").unwrap(), "2026-Q4 2026-10 2026-12");
        assert_eq!(read("--month 2026-3").unwrap(), "2026-03 2026-03 2026-03");
    }

    #[test]
    fn each_flag_takes_only_its_own_kind_of_period() {
        for typed in [
            "--quarter 2026-Q5",
            "--quarter 2026-03",
            "--month 2026",
            "--month 2026-13",
            "--year 26",
            "--year 2026-03",
            "--year 2026 --month 2026-03",
        ] {
            assert_eq!(read(typed), None, "{typed}");
        }
    }
}
