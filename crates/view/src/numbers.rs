//! Numbers as pages and mail show them: with commas between thousands, and without needless decimals.

use gpuacct_billing::price::Cost;
use gpuacct_units::millis::GpuMs;
use gpuacct_units::text;
use gpuacct_units::usage::Usage;

use crate::cell;
use crate::pricing::Pricing;

/// Amounts from this size up are shown without decimals.
pub const LARGE: f64 = 1000.0;

/// Puts a comma between thousands, in text that starts with a number.
pub fn grouped(number: &str) -> String {
    let (digits, rest) =
        number.split_at(number.find(|c: char| !c.is_ascii_digit()).unwrap_or(number.len()));
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",") + rest
}

pub fn amount(value: f64) -> String {
    if value < LARGE { text::amount(value) } else { grouped(&format!("{value:.0}")) }
}

pub fn hours(time: GpuMs) -> String {
    amount(cell::hours(time))
}

/// Such as `at least 2.50 idle`. None if no activity was measured.
pub fn idle_hours(usage: &Usage) -> Option<String> {
    let idle = format!("{} idle", hours(GpuMs(usage.idle_ms)));
    (usage.util_ms > 0).then(|| usage.activity_coverage().bound(idle))
}

pub fn money(cost: Cost, pricing: &Pricing) -> String {
    if cost.as_f64() < LARGE {
        pricing.money(cost)
    } else {
        pricing.with_currency(amount(cost.as_f64()))
    }
}
