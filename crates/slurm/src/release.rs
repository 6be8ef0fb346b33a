//! The releases of Slurm whose SPANK interface is known to be the one that the plugin uses.

use std::fmt;

/// A release, such as 24.11.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release {
    pub year: u8,
    pub month: u8,
}

/// What `slurm_api_version` gives in the first of [`KNOWN`]. It rises by one with each release.
const FIRST_API: usize = 38;

/// Oldest first. To add one, check that `spank.h`, `spank.c` and `plugin.c` have not changed.
pub const KNOWN: [Release; 9] = [
    Release::new(22, 5),
    Release::new(23, 2),
    Release::new(23, 11),
    Release::new(24, 5),
    Release::new(24, 11),
    Release::new(25, 5),
    Release::new(25, 11),
    Release::new(26, 5),
    Release::new(26, 11),
];

/// Later releases were checked only by reading their source.
pub const NEWEST_TESTED: Release = Release::new(26, 5);

impl Release {
    pub const fn new(year: u8, month: u8) -> Self {
        Self { year, month }
    }

    /// The known release that has this API number.
    pub fn of_api(api: usize) -> Option<Self> {
        KNOWN.get(api.checked_sub(FIRST_API)?).copied()
    }

    /// The release of a version such as `24.11.5`.
    pub fn of_version(version: &str) -> Option<Self> {
        let mut numbers = version.split('.').map(|number| number.parse().ok());
        Some(Self::new(numbers.next()??, numbers.next()??))
    }

    /// What a plugin's `plugin_version` must be for this release to load it.
    pub fn plugin_version(self) -> u32 {
        u32::from(self.year) << 16 | u32::from(self.month) << 8
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:02}", self.year, self.month)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_releases_have_a_plugin_version() {
        let version = |api| Release::of_api(api).map(Release::plugin_version);
        assert_eq!([37, 38, 46, 47].map(version), [None, Some(0x16_05_00), Some(0x1a_0b_00), None]);
        assert_eq!(Release::of_version("24.05.8").unwrap().to_string(), "24.05");
    }
}
