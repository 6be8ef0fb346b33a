//! Times, durations and counts, as sacct prints them and as pandas writes them back.

use gpuacct_units::period::Zone;
use time::format_description::well_known::Rfc3339;
use time::macros::format_description;
use time::{OffsetDateTime, PrimitiveDateTime};

use crate::tres;

const HOUR_S: i64 = 3600;

pub fn is_unset(text: &str) -> bool {
    matches!(text, "" | "Unknown" | "None" | "N/A" | "(null)" | "None assigned")
}

/// Takes off the `.0` that pandas gives each number in a column that has gaps.
pub fn without_fraction(text: &str) -> &str {
    text.strip_suffix(".0").unwrap_or(text)
}

pub fn whole_number(text: &str) -> Option<u32> {
    without_fraction(text).parse().ok()
}

/// Reads Slurm's `1-02:00:00`, and pandas' `1 days 02:00:00`.
pub fn duration_s(text: &str) -> Option<u64> {
    tres::duration_s(text).or_else(|| {
        let (days, clock) = text.split_once(" days ")?;
        tres::duration_s(&format!("{days}-{clock}"))
    })
}

#[derive(Clone, Copy)]
pub enum Time {
    Unset,
    Exact(i64),
    Local(PrimitiveDateTime),
}

impl Time {
    /// Only a date that begins with its year is read, since 01/02/2026 has two meanings.
    pub fn parse(text: &str) -> Option<Self> {
        if is_unset(text) || matches!(text, "0" | "0.0" | "NaT") {
            return Some(Self::Unset);
        }
        if let Some(seconds) = whole_number(text).filter(|&seconds| seconds >= 100_000_000) {
            return Some(Self::Exact(seconds.into()));
        }
        let standard = format_description!("[year]-[month]-[day]T[hour]:[minute]:[second]");
        let loose = format_description!(
            version = 2,
            "[year][first [-] [/] [.]][month padding:none][first [-] [/] [.]][day padding:none]\
             [first [T] [ ] [-] [_]][hour padding:none]:[minute]:[second][optional [.[subsecond]]]"
        );
        let zoned = format_description!(
            "[year]-[month]-[day]T[hour]:[minute]:[second][offset_hour][offset_minute]"
        );
        let local = |format| PrimitiveDateTime::parse(text, format).ok().map(Self::Local);
        let exact = || {
            let time = OffsetDateTime::parse(text, &Rfc3339);
            Some(Self::Exact(
                time.or_else(|_| OffsetDateTime::parse(text, zoned)).ok()?.unix_timestamp(),
            ))
        };
        local(standard).or_else(|| local(loose)).or_else(exact)
    }

    /// In Unix seconds. There are two where the clocks went back and this time came twice.
    pub fn candidates(self, zone: &Zone) -> Vec<i64> {
        match self {
            Self::Unset => vec![],
            Self::Exact(seconds) => vec![seconds],
            Self::Local(local) => {
                let first_s = zone.instant_ms(local) / 1000;
                let again = zone.local((first_s + HOUR_S) * 1000);
                let repeats = (again.date(), again.time())
                    == (local.date(), local.time().truncate_to_second());
                [first_s].into_iter().chain(repeats.then_some(first_s + HOUR_S)).collect()
            }
        }
    }
}
