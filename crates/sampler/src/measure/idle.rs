//! The stretches in which a GPU did nothing: at the start, at the end, and the longest.

use gpuacct_record::IdleStretches;
use serde::{Deserialize, Serialize};

use super::activity::Activity;

/// Less work than this does not end a stretch. Making a CUDA context, or dropping it, is far less.
const BLIP_MS: u64 = 2_000;
/// Work that follows other work within this time belongs to the same burst.
const BURST_PAUSE_MS: u64 = 3_000;

/// Unknown time is not idle, so it ends a stretch just as work does.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct IdleTracker {
    /// Stretches that any work ends.
    #[serde(flatten)]
    exact: Stretches,
    /// Stretches that go on through blips. None until the first interval.
    #[serde(default)]
    lenient: Option<Lenient>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Stretches {
    stretches: Option<IdleStretches>,
    past_start: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Lenient {
    found: Stretches,
    /// The work that the present stretch has gone on through.
    blips_ms: u64,
    /// How long the stretch was when the latest burst began. None if that burst ended a stretch.
    before_burst_ms: Option<u64>,
    has_worked: bool,
}

impl Stretches {
    fn trailing_ms(&self) -> u64 {
        self.stretches.map_or(0, |known| known.trailing_ms)
    }

    fn set_trailing(&mut self, length_ms: u64) {
        self.stretches.get_or_insert_default().trailing_ms = length_ms;
    }

    /// Ends the present stretch at `length_ms`.
    fn end(&mut self, length_ms: u64) {
        self.set_trailing(length_ms);
        self.stretches = self.so_far().map(|known| IdleStretches { trailing_ms: 0, ..known });
        self.past_start = true;
    }

    fn interrupt(&mut self) {
        if self.stretches.is_some() {
            self.end(self.trailing_ms());
        }
        self.past_start = true;
    }

    /// With the present stretch counted in.
    fn so_far(&self) -> Option<IdleStretches> {
        let IdleStretches { leading_ms, trailing_ms, longest_ms } = self.stretches?;
        Some(IdleStretches {
            leading_ms: if self.past_start { leading_ms } else { trailing_ms },
            trailing_ms,
            longest_ms: longest_ms.max(trailing_ms),
        })
    }
}

impl IdleTracker {
    pub fn observe(&mut self, activity: Option<Activity>) {
        let exact = &mut self.exact;
        let lenient = self.lenient.get_or_insert(Lenient { found: *exact, ..Lenient::default() });
        let Some(Activity { util_ms, busy_ms, idle_edges_ms, .. }) = activity else {
            exact.interrupt();
            lenient.found.interrupt();
            (lenient.blips_ms, lenient.before_burst_ms) = (0, None);
            return;
        };
        let stretch_ms = lenient.found.trailing_ms();
        lenient.found.set_trailing(stretch_ms + util_ms);
        let Some((before_ms, after_ms)) = idle_edges_ms else {
            return exact.set_trailing(exact.trailing_ms() + util_ms);
        };
        let pause_ms = exact.trailing_ms() + before_ms;
        if pause_ms >= BURST_PAUSE_MS || !exact.past_start {
            lenient.before_burst_ms = Some(stretch_ms + before_ms);
        }
        exact.end(pause_ms);
        exact.set_trailing(after_ms);

        lenient.blips_ms += busy_ms;
        if lenient.blips_ms >= BLIP_MS || lenient.before_burst_ms.is_none() {
            lenient.found.end(lenient.before_burst_ms.take().unwrap_or(pause_ms));
            lenient.found.set_trailing(after_ms);
            (lenient.blips_ms, lenient.has_worked) = (0, true);
        }
    }

    /// For a GPU whose only work has been blips, those are its work.
    pub fn stretches(&self) -> Option<IdleStretches> {
        self.lenient
            .filter(|lenient| lenient.has_worked)
            .map_or(self.exact, |lenient| lenient.found)
            .so_far()
    }
}

#[cfg(test)]
mod tests {
    use super::super::activity::Span;
    use super::*;

    /// The leading, trailing and longest stretch of phases of so many seconds at so many percent.
    fn stretches_s(phases: &[(usize, f64)]) -> [u64; 3] {
        let seconds = phases.iter().flat_map(|&(length_s, percent)| {
            vec![Span { length: 1, percent: Some(percent) }; length_s]
        });
        let mut tracker = IdleTracker::default();
        for interval in seconds.collect::<Vec<_>>().chunks(5) {
            tracker.observe(Activity::from_spans(interval.to_vec(), 1000 * interval.len() as u64));
        }
        let found = tracker.stretches().unwrap();
        [found.leading_ms, found.trailing_ms, found.longest_ms].map(|ms| ms / 1000)
    }

    #[test]
    fn a_blip_hides_neither_an_idle_start_nor_an_idle_tail() {
        assert_eq!(
            stretches_s(&[(1, 5.0), (16, 0.0), (30, 90.0), (40, 0.0), (1, 5.0)]),
            [17, 41, 41]
        );
    }

    #[test]
    fn light_work_ends_a_stretch_where_it_began() {
        assert_eq!(stretches_s(&[(12, 0.0), (300, 2.0), (7, 0.0)]), [12, 7, 12]);
    }

    #[test]
    fn blips_add_up_so_a_server_with_little_traffic_is_not_idle_throughout() {
        let requests = [(19, 0.0), (1, 50.0)].repeat(100);
        assert_eq!(stretches_s(&requests), [79, 0, 79]);
    }

    #[test]
    fn a_gpu_with_nothing_but_a_blip_has_that_as_its_work() {
        assert_eq!(stretches_s(&[(3, 0.0), (1, 5.0), (60, 0.0)]), [3, 60, 60]);
    }
}
