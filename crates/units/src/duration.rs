//! Durations as people write them, in the config and on the command line.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A duration such as `90s`, `5m`, `1h30m`, `2 days` or Slurm's `[D-]HH:MM:SS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct HumanDuration {
    pub ms: u64,
}

impl HumanDuration {
    pub const fn minutes(count: u64) -> Self {
        Self { ms: count * 60_000 }
    }
}

const UNITS_S: [(&str, u32); 8] = [
    ("seconds", 1),
    ("secs", 1),
    ("minutes", 60),
    ("mins", 60),
    ("hours", 3600),
    ("days", 86_400),
    ("weeks", 604_800),
    ("years", 365 * 86_400),
];

fn with_units_s(mut text: &str) -> Option<f64> {
    let mut seconds = None;
    while !text.is_empty() {
        let (count, rest) = text.split_at(text.find(char::is_alphabetic)?);
        let (unit, rest) =
            rest.split_at(rest.find(|c: char| !c.is_alphabetic()).unwrap_or(rest.len()));
        let (_, unit_s) = UNITS_S.into_iter().find(|(name, _)| name.starts_with(unit))?;
        let count = count.trim().parse::<f64>().ok().filter(|count| (0.0..1e10).contains(count))?;
        (seconds, text) = (Some(seconds.unwrap_or(0.0) + count * f64::from(unit_s)), rest);
    }
    seconds
}

fn as_clock_s(text: &str) -> Option<f64> {
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let parts = [days].into_iter().chain(clock.split(':')).map(|part| part.parse::<u32>().ok());
    let parts: [u32; 4] = parts.collect::<Option<Vec<_>>>()?.try_into().ok()?;
    let [days, hours, minutes, seconds] = parts.map(f64::from);
    Some(((days * 24.0 + hours) * 60.0 + minutes) * 60.0 + seconds)
}

impl FromStr for HumanDuration {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_ascii_lowercase();
        let seconds = (text == "0").then_some(0.0).or(with_units_s(&text)).or(as_clock_s(&text));
        let advice = || "write a duration with its unit, such as 30s, 5m or 2h".into();
        seconds.map(|seconds| Self { ms: (seconds * 1e3).round() as u64 }).ok_or_else(advice)
    }
}

impl TryFrom<String> for HumanDuration {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<HumanDuration> for String {
    fn from(length: HumanDuration) -> Self {
        format!("{}s", length.ms as f64 / 1e3)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lengths_are_read_as_people_write_them() {
        let seconds =
            |text: &str| text.parse::<HumanDuration>().ok().map(|length| length.ms / 1000);
        let good = ["0", "90s", "5m", "5 min", "1h30m", "1.5H", "2 days", "1-00:00:10", "00:05:00"];
        assert_eq!(
            good.map(seconds),
            [0, 90, 300, 300, 5400, 5400, 172_800, 86_410, 300].map(Some)
        );
        assert_eq!(["", "5", "m", "-5m", "5 months", "5:00", "1e99s"].map(seconds), [None; 7]);
    }
}
