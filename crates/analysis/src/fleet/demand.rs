//! Whether a site needs more cards of one type.

use std::collections::BTreeMap;

use gpuacct_units::text::{self, or_unknown};
use serde::{Deserialize, Serialize};

pub(super) const FULL_PERCENT: f64 = 80.0;
/// If this many of the long waits came with full cards, the cards were their cause.
const MOST_WAITS_PERCENT: f64 = 50.0;
const LONG_WAIT_S: u64 = 3600;
/// With this much of the allocated time wasted, winning it back comes before buying.
const MUCH_WASTE_PERCENT: f64 = 20.0;

/// A wait to two significant digits, so that few different ones need counting.
pub fn rounded_wait_s(wait_s: u64) -> u64 {
    let step_s = 10u64.pow(wait_s.max(10).ilog10() - 1);
    (wait_s + step_s / 2) / step_s * step_s
}

pub fn is_long_wait(wait_s: u64) -> bool {
    rounded_wait_s(wait_s) >= LONG_WAIT_S
}

/// How many runs waited for each number of seconds.
#[derive(Default)]
pub struct Waits(pub BTreeMap<u64, u64>);

impl Waits {
    /// The shortest wait that `percent` of the runs did not exceed.
    pub fn percentile_s(&self, percent: u64) -> Option<u64> {
        let rank = (self.0.values().sum::<u64>() * percent).div_ceil(100).max(1);
        let mut passed = 0;
        let reaches_rank = |(_, runs): &(&u64, &u64)| {
            passed += **runs;
            passed >= rank
        };
        self.0.iter().find(reaches_rank).map(|(wait_s, _)| *wait_s)
    }
}

/// How much one cluster's cards of one type were wanted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Demand {
    pub cluster: String,
    pub gpu_type: String,
    pub allocated_percent: Option<f64>,
    /// In the busiest hour.
    pub peak_allocated_percent: Option<f64>,
    /// Of the long waits, those that ended while the cards were full.
    pub waits_while_full_percent: Option<f64>,
    /// Of the capacity: the time in which its nodes were drained, down or silent.
    pub out_of_service_percent: Option<f64>,
    pub median_wait_seconds: Option<u64>,
    pub p90_wait_seconds: Option<u64>,
    /// Of the allocated time that was measured.
    pub wasted_percent: Option<f64>,
    /// How much of the allocated time that is.
    pub waste_coverage_percent: Option<f64>,
}

/// The answer to "do we need more?".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Need {
    Yes,
    WasteFirst,
    /// Jobs wait for full cards, but most of the time the cards are free.
    OnlyAtPeaks,
    /// They are nearly full, but nobody waits long.
    NotYet,
    /// Jobs wait although there are free cards.
    NotTheCards,
    No,
    Unknown,
}

impl Demand {
    pub fn need(&self) -> Need {
        let Some(allocated) = self.allocated_percent else { return Need::Unknown };
        let is_full = allocated >= FULL_PERCENT;
        let is_full_when_wanted = self.waits_while_full_percent >= Some(MOST_WAITS_PERCENT);
        match self.p90_wait_seconds.map(is_long_wait) {
            Some(true) if !is_full && !is_full_when_wanted => Need::NotTheCards,
            Some(true) if allocated < FULL_PERCENT / 2.0 => Need::OnlyAtPeaks,
            Some(true) if self.wasted_percent >= Some(MUCH_WASTE_PERCENT) => Need::WasteFirst,
            Some(true) => Need::Yes,
            Some(false) if is_full => Need::NotYet,
            None if is_full => Need::Unknown,
            _ => Need::No,
        }
    }

    /// The type, and its cluster at a site that has several.
    pub fn name(&self, has_clusters: bool) -> String {
        let Self { cluster, gpu_type, .. } = self;
        let name = if has_clusters { format!("{gpu_type} on {cluster}") } else { gpu_type.clone() };
        text::printable(&name).into()
    }

    /// The answer and its grounds, in one sentence.
    pub fn sentence(&self, has_clusters: bool) -> String {
        format!("{}: {} ({}).", self.name(has_clusters), self.answer(), self.grounds())
    }

    /// [`Self::need`], in words.
    pub fn answer(&self) -> &'static str {
        match self.need() {
            Need::Yes => "more are needed",
            Need::WasteFirst => "win back the waste before buying more",
            Need::OnlyAtPeaks => "more would shorten the waits at peaks, but would mostly be free",
            Need::NotYet => "more are not needed yet",
            Need::NotTheCards => {
                "more would not shorten the waits, so look at limits and at stranded or drained cards"
            }
            Need::No => "more are not needed",
            Need::Unknown => "there is too little data to say whether more are needed",
        }
    }

    /// The figures from which the answer follows.
    fn grounds(&self) -> String {
        let allocation = match (self.allocated_percent, self.peak_allocated_percent) {
            (Some(mean), peak) => format!(
                "{} allocated and {} in the busiest hour",
                text::percent(mean),
                or_unknown(peak, text::percent)
            ),
            _ => "capacity unknown".into(),
        };
        let waits = self.median_wait_seconds.zip(self.p90_wait_seconds).map_or(
            "waits unknown".into(),
            |(median, p90)| {
                let [median, p90] = [median, p90].map(|wait_s| text::duration(wait_s as f64));
                format!("half of the jobs waited at most {median} and nine in ten at most {p90}")
            },
        );
        let partial = self.waste_coverage_percent.filter(|&it| it < text::FULL_COVERAGE_PERCENT);
        let waste = match (self.wasted_percent.map(text::percent), partial.map(text::percent)) {
            (None, _) => "waste unknown".into(),
            (Some(wasted), None) => format!("{wasted} wasted"),
            (Some(wasted), Some(part)) => {
                format!("{wasted} wasted, of the {part} that was measured")
            }
        };
        let out = self.out_of_service_percent.filter(|&share| share >= 1.0);
        let out = out.map(|share| format!("{} out of service", text::percent(share)));
        let has_long_waits = self.p90_wait_seconds.is_some_and(is_long_wait);
        let full = self.waits_while_full_percent.filter(|_| has_long_waits).map(|share| {
            format!("the cards were full for {} of the long waits", text::percent(share))
        });
        let parts = [Some(allocation), out, Some(waits), full, Some(waste)];
        Vec::from_iter(parts.into_iter().flatten()).join("; ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_long_wait_moves_neither_the_median_nor_the_90th_percentile() {
        let waits = Waits([(0, 5), (60, 4), (500_000, 1)].into());
        assert_eq!([50, 90, 100].map(|it| waits.percentile_s(it).unwrap()), [0, 60, 500_000]);
        assert_eq!(Waits::default().percentile_s(50), None);
        assert_eq!([0, 7, 99, 3600, 3651].map(rounded_wait_s), [0, 7, 99, 3600, 3700]);
    }

    #[test]
    fn more_are_needed_only_if_they_are_full_and_jobs_wait_and_little_is_wasted() {
        let need = |allocated, while_full, p90_wait_seconds, wasted| {
            let [allocated_percent, waits_while_full_percent, wasted_percent] =
                [allocated, while_full, wasted].map(Some);
            Demand {
                allocated_percent,
                waits_while_full_percent,
                p90_wait_seconds,
                wasted_percent,
                ..Demand::default()
            }
            .need()
        };
        assert_eq!(need(92.0, 100.0, Some(20_000), 5.0), Need::Yes);
        assert_eq!(need(60.0, 99.0, Some(20_000), 5.0), Need::Yes);
        assert_eq!(need(92.0, 100.0, Some(20_000), 35.0), Need::WasteFirst);
        assert_eq!(need(92.0, 100.0, Some(60), 5.0), Need::NotYet);
        assert_eq!(need(26.0, 99.0, Some(20_000), 5.0), Need::OnlyAtPeaks);
        assert_eq!(need(60.0, 10.0, Some(20_000), 5.0), Need::NotTheCards);
        assert_eq!(
            [need(26.0, 50.0, None, 5.0), need(92.0, 99.0, None, 5.0)],
            [Need::No, Need::Unknown]
        );
    }
}
