//! A run's [`FurtherColumns`] as a row of a sheet. Its times are differences from its own start and end.

use gpuacct_record::Summary;
use gpuacct_units::period::Window;

use super::day_writer::{plus_one, unzigzag, zigzag};
use crate::tables::columns::{Code, Coded, Json};
use crate::tables::runs::FurtherColumns;

pub const FURTHER_COLUMNS: usize = 18;

/// All zero for the rare run whose columns are not all numbers.
pub fn to_numbers(further: Option<&FurtherColumns>, span: Window) -> [u64; FURTHER_COLUMNS] {
    let Some(it) = further.filter(|it| it.shares.is_none()) else { return Default::default() };
    let before = |own_ms: i64, time_s: Option<i64>| {
        time_s.map_or(0, |time_s| zigzag((own_ms / 1000).wrapping_sub(time_s)).wrapping_add(1))
    };
    let summary = it.summary.map(|Json(summary)| summary);
    [
        code(Some(it.status)),
        code(it.source),
        it.borrowed.into(),
        zigzag(it.observed_ms.wrapping_sub(span.end_ms)),
        before(span.end_ms, it.slurm_end_s),
        before(span.start_ms, it.submit_s),
        before(span.start_ms, it.eligible_s),
        plus_one(it.time_limit_s),
        plus_one(it.restart_count),
        it.node_list.unwrap_or(0) as u64,
        it.gpus.unwrap_or(0) as u64,
        code(it.exit_code),
        plus_one(summary.map(|it| it.rated_gpus)),
        summary.map_or(0, |it| it.mean_busy_ppm.into()),
        summary.map_or(0, |it| it.unused_gpus.into()),
        plus_one(summary.and_then(|it| it.peak_memory_bytes)),
        code(Some(it.provenance)),
        plus_one(it.billing),
    ]
}

/// The reverse of [`to_numbers`]. `number` gives each by its position.
#[inline]
pub fn from_numbers(number: impl Fn(usize) -> u64, span: Window) -> Option<FurtherColumns> {
    let optional = |position| number(position).checked_sub(1);
    let before = |own_ms: i64, position| {
        optional(position).map(|gap_s| (own_ms / 1000).wrapping_sub(unzigzag(gap_s)))
    };
    let label = |position| Some(number(position) as i64).filter(|&id| id != 0);
    let summary = |rated_gpus| Summary {
        rated_gpus: rated_gpus as u32,
        mean_busy_ppm: number(13) as u32,
        unused_gpus: number(14) as u32,
        peak_memory_bytes: optional(15),
    };
    Some(FurtherColumns {
        status: decode(number(0))?,
        source: decode(number(1)),
        borrowed: number(2) as u8,
        observed_ms: span.end_ms.wrapping_add(unzigzag(number(3))),
        slurm_end_s: before(span.end_ms, 4),
        submit_s: before(span.start_ms, 5),
        eligible_s: before(span.start_ms, 6),
        time_limit_s: optional(7),
        restart_count: optional(8).map(|count| count as u32),
        node_list: label(9),
        gpus: label(10),
        exit_code: decode(number(11)),
        summary: optional(12).map(summary).map(Json),
        provenance: decode(number(16))?,
        billing: optional(17).map(|units| units as u32),
        shares: None,
    })
}

fn code<T: Coded>(value: Option<Code<T>>) -> u64 {
    plus_one(value.map(|Code(value)| value.code() as u64))
}

fn decode<T: Coded>(number: u64) -> Option<Code<T>> {
    T::from_code(number.checked_sub(1)? as i64).map(Code)
}
