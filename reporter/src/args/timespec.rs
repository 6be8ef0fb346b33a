//! Times as sacct takes them.

use gpuacct_units::duration::HumanDuration;
use gpuacct_units::period::{Month, Zone};
use time::format_description::well_known::Rfc3339;
use time::{Date, OffsetDateTime, Time};

/// The accepted forms, for error messages.
pub const FORMS: &str = "YYYY-MM[-DD[THH:MM[:SS]]], HH:MM[:SS][AM|PM], MM/DD[/YY][-HH:MM], \
    today, yesterday, midnight, noon, now, now-7days or now-1month";

/// Reads a time, and returns it in milliseconds since the epoch.
pub fn parse(text: &str, now_ms: i64, zone: &Zone) -> Option<i64> {
    if let Ok(exact) = OffsetDateTime::parse(text, &Rfc3339) {
        return Some(exact.unix_timestamp() * 1000);
    }
    let text = text.trim().to_ascii_lowercase();
    if let Some(offset) = text.strip_prefix("now") {
        return match offset_months(offset) {
            Some(months) => zone.add_months(now_ms, months),
            None => now_ms.checked_add(offset_ms(offset)?),
        };
    }
    if let Ok(month) = text.parse::<Month>() {
        return Some(zone.month_window(month).start_ms);
    }
    if let Some(seconds) = text.strip_prefix("uts") {
        return number::<u32>(seconds).map(|seconds| i64::from(seconds) * 1000);
    }
    let today = zone.local(now_ms).date();
    let date_alone = || date(&text, today).map(Date::midnight);
    let time_alone = || Some(today.with_time(time_of_day(&text)?));
    let split_at =
        |at: usize| Some(date(&text[..at], today)?.with_time(time_of_day(&text[at + 1..])?));
    let date_and_time = || text.match_indices(['t', ' ', '-']).find_map(|(at, _)| split_at(at));
    let local = date_alone().or_else(time_alone).or_else(date_and_time)?;
    Some(zone.instant_ms(local))
}

/// Reads a number that has no sign.
fn number<T: std::str::FromStr>(digits: &str) -> Option<T> {
    digits.parse().ok().filter(|_| !digits.starts_with(['+', '-']))
}

/// Reads what follows `now`: nothing, or a signed duration such as `-7days`. As in sacct, a plain
/// number counts seconds.
fn offset_ms(text: &str) -> Option<i64> {
    if text.is_empty() {
        return Some(0);
    }
    let length = text.strip_prefix(['+', '-'])?;
    let default_unit = if length.bytes().all(|byte| byte.is_ascii_digit()) { "s" } else { "" };
    let length: HumanDuration = format!("{length}{default_unit}").parse().ok()?;
    let length_ms = i64::try_from(length.ms).ok()?;
    Some(if text.starts_with('-') { -length_ms } else { length_ms })
}

/// Reads a signed number of calendar months, such as `-1month`.
fn offset_months(text: &str) -> Option<i64> {
    let count = ["months", "month", "mo"].iter().find_map(|unit| text.strip_suffix(unit))?;
    count.trim_end().parse().ok().filter(|_| text.starts_with(['+', '-']))
}

fn date(text: &str, today: Date) -> Option<Date> {
    let parts: Vec<&str> = match text {
        "today" => return Some(today),
        "yesterday" => return today.previous_day(),
        "tomorrow" => return today.next_day(),
        _ if text.contains(['-', '/', '.']) => text.split(['-', '/', '.']).collect(),
        _ if text.len() == 4 => vec![text.get(..2)?, text.get(2..)?],
        _ if text.len() == 6 => vec![text.get(..2)?, text.get(2..4)?, text.get(4..)?],
        _ => return None,
    };
    let (year, month, day) = match parts[..] {
        [year, month, day] if year.len() == 4 => (Some(year), month, day),
        _ if text.contains('-') => return None,
        [month, day, year] => (Some(year), month, day),
        [month, day] => (None, month, day),
        _ => return None,
    };
    let month: u8 = number(month)?;
    let year = match year {
        Some(year) if year.len() == 2 => 2000 + number::<i32>(year)?,
        Some(year) => number(year).filter(|year| (1970..=9999).contains(year))?,
        // As in sacct, a later month means last year's.
        None => today.year() - i32::from(month > today.month() as u8),
    };
    Date::from_calendar_date(year, month.try_into().ok()?, number(day)?).ok()
}

fn time_of_day(text: &str) -> Option<Time> {
    let named = [("midnight", 0), ("elevenses", 11), ("noon", 12), ("fika", 15), ("teatime", 16)];
    if let Some((_, hour)) = named.into_iter().find(|(name, _)| *name == text) {
        return Time::from_hms(hour, 0, 0).ok();
    }
    let half_day =
        [("am", 0), ("pm", 12)].into_iter().find_map(|(end, h)| Some((text.strip_suffix(end)?, h)));
    let digits = half_day.map_or(text, |(digits, _)| digits.trim_end());
    let numbers: Vec<u8> = digits.split(':').map(number).collect::<Option<_>>()?;
    let (hour, minute, second) = match numbers[..] {
        [hour, minute] => (hour, minute, 0),
        [hour, minute, second] => (hour, minute, second),
        _ => return None,
    };
    let hour = match half_day {
        Some(_) if !(1..=12).contains(&hour) => return None,
        Some((_, first_hour)) => first_hour + hour % 12,
        None => hour,
    };
    Time::from_hms(hour, minute, second).ok()
}

#[cfg(test)]
mod tests {
    use time::macros::datetime;

    use super::*;

    fn at(text: &str) -> Option<i64> {
        parse(text, Zone::UTC.instant_ms(datetime!(2026-03-10 14:30)), &Zone::UTC)
    }

    #[test]
    fn every_spelling_of_sacct_reads() {
        for (text, meant) in [
            ("2026-01-02", datetime!(2026-01-02 0:00)),
            ("2026-01-02T03:04", datetime!(2026-01-02 3:04)),
            ("2026-01-02 03:04:05", datetime!(2026-01-02 3:04:05)),
            ("2026-01-02T03:04:05+01:00", datetime!(2026-01-02 2:04:05)),
            ("09:15", datetime!(2026-03-10 9:15)),
            ("12:15:30AM", datetime!(2026-03-10 0:15:30)),
            ("1:15 pm", datetime!(2026-03-10 13:15)),
            ("0102", datetime!(2026-01-02 0:00)),
            ("010225", datetime!(2025-01-02 0:00)),
            ("12/24", datetime!(2025-12-24 0:00)),
            ("01/02/25-10:00", datetime!(2025-01-02 10:00)),
            ("01.02-10:00:01", datetime!(2026-01-02 10:00:01)),
            ("today", datetime!(2026-03-10 0:00)),
            ("midnight", datetime!(2026-03-10 0:00)),
            ("Elevenses", datetime!(2026-03-10 11:00)),
            ("fika", datetime!(2026-03-10 15:00)),
            ("yesterday teatime", datetime!(2026-03-09 16:00)),
            ("now", datetime!(2026-03-10 14:30)),
            ("now-90", datetime!(2026-03-10 14:28:30)),
            ("now-3day", datetime!(2026-03-07 14:30)),
            ("now-7 days", datetime!(2026-03-03 14:30)),
            ("now-5m", datetime!(2026-03-10 14:25)),
            ("now-30sec", datetime!(2026-03-10 14:29:30)),
            ("now-1h30m", datetime!(2026-03-10 13:00)),
            ("now-1500000000", datetime!(1978-08-28 11:50)),
            ("now+1weeks", datetime!(2026-03-17 14:30)),
            ("now-1month", datetime!(2026-02-10 14:30)),
            ("now-14 months", datetime!(2025-01-10 14:30)),
            ("2025-12", datetime!(2025-12-01 0:00)),
            ("uts86400", datetime!(1970-01-02 0:00)),
        ] {
            assert_eq!(at(text), Some(Zone::UTC.instant_ms(meant)), "{text}");
        }
    }

    #[test]
    fn other_text_is_refused() {
        for text in [
            "",
            "2026-02-30",
            "2026-13",
            "25:00",
            "13:00pm",
            "now7days",
            "now-",
            "now--1day",
            "now-1.5months",
            "é/é",
            "1é2",
        ] {
            assert_eq!(at(text), None, "{text}");
        }
    }
}
