//! What a card without work can still show. The sampler judges by this, and so does a replay of its timelines.

/// Idle cards have been seen to move up to 28 MB/s over PCIe.
pub const MOST_BYTES_PER_S: f64 = (32 << 20) as f64;

/// A warm T4 or L4 idles at 33 W, which is nearly half of its limit.
const SMALL_CARD_MW: u64 = 45_000;

/// The usual bound on the idle power of a card with this power limit: 10 W + 28%. Small cards idle
/// at well over a third of their limit, and large ones at a tenth.
pub fn usual_power_mw(limit_mw: u32) -> u64 {
    10_000 + u64::from(limit_mw) * 28 / 100
}

/// The most that it can draw.
pub fn most_power_mw(limit_mw: u32) -> u64 {
    usual_power_mw(limit_mw).max(SMALL_CARD_MW.min(u64::from(limit_mw) * 2 / 3))
}
