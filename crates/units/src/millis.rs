//! Three kinds of milliseconds that must not be mixed up. Each is stored as a plain number.

use std::ops::{Add, Sub};

use serde::{Deserialize, Serialize};

pub const HOUR_MS: i64 = 3_600_000;
/// 24 hours. A day of the calendar can be longer or shorter; `Zone` knows those.
pub const DAY_MS: i64 = 24 * HOUR_MS;

macro_rules! instant {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub i64);

        impl $name {
            /// Later than any real time.
            pub const NEVER: Self = Self(i64::MAX);
        }

        /// So many milliseconds later.
        impl Add<i64> for $name {
            type Output = Self;

            fn add(self, ms: i64) -> Self {
                Self(self.0.saturating_add(ms))
            }
        }

        /// The milliseconds between two instants.
        impl Sub for $name {
            type Output = i64;

            fn sub(self, earlier: Self) -> i64 {
                self.0.saturating_sub(earlier.0)
            }
        }
    };
}

instant! {
    /// An instant on the wall clock, since 1970. The clock can be stepped.
    WallMs
}

instant! {
    /// An instant on one node's boot clock. It never steps, and means nothing after a reboot.
    BootMs
}

/// An amount of GPU time. A quarter of a card for 4 ms is 1.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct GpuMs(pub u64);

impl Add for GpuMs {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl std::iter::Sum for GpuMs {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self(0), Add::add)
    }
}
