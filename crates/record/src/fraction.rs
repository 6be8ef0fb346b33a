//! Exact shares of integer quantities.

use serde::{Deserialize, Serialize};

/// `quantity × part ÷ whole`, rounded down; zero if `whole` is.
///
/// Differences of this over a growing `part` split a quantity without losing a unit.
pub fn portion(quantity: u64, part: u64, whole: u64) -> u64 {
    let product = u128::from(quantity) * u128::from(part);
    product.checked_div(whole.into()).map_or(0, |share| share.try_into().unwrap_or(u64::MAX))
}

/// An amount of GPU, such as 3 shards of 8.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fraction {
    pub parts: u32,
    pub of: u32,
}

impl Fraction {
    pub const ONE: Self = Self::whole(1);

    pub const fn whole(count: u32) -> Self {
        Self { parts: count, of: 1 }
    }

    pub fn scale(self, quantity: u64) -> u64 {
        portion(quantity, self.parts.into(), self.of.into())
    }

    pub fn as_f64(self) -> f64 {
        f64::from(self.parts) / f64::from(self.of)
    }
}
