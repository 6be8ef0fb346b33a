//! Whether a site needs more cards of one type.

use std::collections::BTreeMap;

use gpuacct_units::text::{self, or_unknown};
use serde::{Deserialize, Serialize};

const FULL_PERCENT: f64 = 80.0;
const FULL_PEAK_PERCENT: f64 = 95.0;
const LONG_WAIT_S: u64 = 3600;
/// With this much of the allocated time wasted, winning it back comes before buying.
const MUCH_WASTE_PERCENT: f64 = 20.0;

/// A wait to two significant digits, so that few different ones need counting.
pub fn rounded_wait_s(wait_s: u64) -> u64 {
    let step_s = 10u64.pow(wait_s.max(10).ilog10() - 1);
    (wait_s + step_s / 2) / step_s * step_s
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

/// How much one type of card was wanted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Demand {
    pub gpu_type: String,
    pub allocated_percent: Option<f64>,
    /// In the busiest step of the window, which is usually a day.
    pub peak_allocated_percent: Option<f64>,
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
        let is_often_full = allocated >= FULL_PERCENT / 2.0
            && self.peak_allocated_percent >= Some(FULL_PEAK_PERCENT);
        match self.p90_wait_seconds.map(|wait_s| wait_s >= LONG_WAIT_S) {
            Some(true) if !is_full && !is_often_full => Need::NotTheCards,
            Some(true) if self.wasted_percent >= Some(MUCH_WASTE_PERCENT) => Need::WasteFirst,
            Some(true) => Need::Yes,
            Some(false) if is_full => Need::NotYet,
            None if is_full => Need::Unknown,
            _ => Need::No,
        }
    }

    /// The answer and its grounds, in one sentence.
    pub fn sentence(&self) -> String {
        format!("{}: {} ({}).", text::printable(&self.gpu_type), self.answer(), self.grounds())
    }

    /// [`Self::need`], in words.
    pub fn answer(&self) -> &'static str {
        match self.need() {
            Need::Yes => "more are needed",
            Need::WasteFirst => "win back the waste before buying more",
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
                "{} allocated and {} at the peak",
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
        format!("{allocation}; {waits}; {waste}")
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
        let need = |allocated, peak, p90_wait_seconds, wasted| {
            let [allocated_percent, peak_allocated_percent, wasted_percent] =
                [allocated, peak, wasted].map(Some);
            Demand {
                allocated_percent,
                peak_allocated_percent,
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
        assert_eq!(need(26.0, 99.0, Some(20_000), 5.0), Need::NotTheCards);
        assert_eq!(
            [need(26.0, 50.0, None, 5.0), need(92.0, 99.0, None, 5.0)],
            [Need::No, Need::Unknown]
        );
    }
}
