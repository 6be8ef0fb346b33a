//! How much of the GPU time behind a sum was measured.

use serde::{Deserialize, Serialize};

use crate::text::FULL_COVERAGE_PERCENT;

/// `part` in percent of `whole`, and at most 100. None if `whole` is zero.
pub fn percent(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| (100.0 * part as f64 / whole as f64).min(100.0))
}

/// The GPU time for which a quantity is known, out of all that a sum of it stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Coverage {
    pub known_ms: u64,
    pub all_ms: u64,
}

impl Coverage {
    /// None if there is no GPU time.
    pub fn percent(self) -> Option<f64> {
        percent(self.known_ms, self.all_ms)
    }

    /// Whether the sum can stand for all of the time.
    pub fn is_full(self) -> bool {
        self.percent().is_none_or(|percent| percent >= FULL_COVERAGE_PERCENT)
    }

    /// Whether there is GPU time, and none of it was measured.
    pub fn is_nothing(self) -> bool {
        self.known_ms == 0 && self.all_ms > 0
    }

    pub fn is_partial(self) -> bool {
        !self.is_full() && !self.is_nothing()
    }

    /// The text of a sum, after "at least" if the sum is partial.
    pub fn bound(self, sum: impl std::fmt::Display) -> String {
        format!("{}{sum}", if self.is_partial() { "at least " } else { "" })
    }

    /// The percentage, as text.
    pub fn text(self) -> String {
        crate::text::or_unknown(self.percent(), crate::text::percent)
    }
}
