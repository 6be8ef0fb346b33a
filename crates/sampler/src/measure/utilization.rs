//! How busy a card was between two readings: from the driver's ring of samples, and from our own
//! glances where the ring has gaps.
//!
//! Times here are microseconds on the wall clock, as the ring's usually are.

use super::activity::{Activity, Span};
use super::reading::{GaugeSample, Reading, RingSample};
use crate::clock::Moment;

/// The driver samples utilisation at least once a second.
const MAX_STEP_US: u64 = 1_000_000;
const MAX_PAUSE_US: u64 = 1_500_000;
const CLOCK_STEP_MS: u64 = 500;
/// The year 2001. Some drivers stamp their samples with the time since boot.
const MIN_WALL_US: u64 = 1_000_000_000_000_000;

/// A utilisation that held until `end_us`, since the piece before it.
#[derive(Clone, Copy, Debug)]
struct Piece {
    end_us: u64,
    percent: Option<f64>,
    is_from_ring: bool,
}

pub struct Utilization {
    pub activity: Activity,
    /// The part of the known time that comes from glances.
    pub spot_ms: u64,
}

/// The usable samples of a reading, in order.
pub struct Ring {
    samples: Vec<RingSample>,
    /// The usual time from one sample to the next.
    step_us: u64,
    now_us: u64,
}

fn wall_us(at: Moment, boot_ms: i64) -> u64 {
    (at.boot_time_ms() + boot_ms).unsigned_abs() * 1000
}

fn is_clock_steady(before: Moment, after: Moment) -> bool {
    after.boot_time_ms().abs_diff(before.boot_time_ms()) <= CLOCK_STEP_MS
}

impl Ring {
    pub fn of(reading: &Reading) -> Self {
        let now_us = wall_us(reading.at, reading.at.boot_ms);
        let mut samples = reading.ring.clone();
        for sample in samples.iter_mut().filter(|sample| sample.wall_us < MIN_WALL_US) {
            sample.wall_us += wall_us(reading.at, 0);
        }
        samples.retain(|sample| sample.wall_us <= now_us + MAX_PAUSE_US);
        samples.sort_by_key(|sample| sample.wall_us);
        samples.dedup_by_key(|sample| sample.wall_us);
        let mut steps: Vec<_> =
            samples.windows(2).map(|pair| pair[1].wall_us - pair[0].wall_us).collect();
        steps.sort_unstable();
        let step_us = steps.get(steps.len() / 4).map_or(MAX_STEP_US, |&step| step.min(MAX_STEP_US));
        Self { samples, step_us, now_us }
    }

    /// When its first sample was taken, on the boot clock.
    pub fn start_ms(&self, at: Moment) -> Option<i64> {
        Some(self.boot_ms(self.samples.first()?, at))
    }

    /// Each sample after `since_ms`, as its time on the boot clock and its value.
    pub fn percents_since(&self, since_ms: i64, at: Moment) -> Vec<(i64, u32)> {
        let samples = self.samples.iter().map(|it| (self.boot_ms(it, at), it.percent));
        samples.filter(|&(at_ms, _)| at_ms > since_ms).collect()
    }

    fn boot_ms(&self, sample: &RingSample, at: Moment) -> i64 {
        at.boot_ms - (self.now_us as i64 - sample.wall_us as i64) / 1000
    }

    /// The samples that there were at `at`. `read_at` is when this ring was read.
    pub fn until(self, at: Moment, read_at: Moment) -> Vec<RingSample> {
        let is_usable = is_clock_steady(at, read_at);
        let until_us = wall_us(at, at.boot_ms);
        self.samples.into_iter().filter(|it| is_usable && it.wall_us <= until_us).collect()
    }

    /// Whether samples are missing from a stretch of this length.
    fn is_gap(&self, length_us: u64) -> bool {
        length_us > (self.step_us * 5 / 2).min(MAX_PAUSE_US)
    }

    /// Where the next interval takes over. None if the ring is empty.
    pub fn end_us(&self) -> Option<u64> {
        let newest_us = self.samples.last()?.wall_us;
        let has_stopped = self.is_gap(self.now_us.saturating_sub(newest_us));
        Some(if has_stopped { self.now_us } else { newest_us })
    }

    /// Each sample counts once, in the interval during which it appeared, so no burst is missed.
    /// `spots` are the glances, which stand in where samples are missing.
    fn pieces(&self, from_us: u64, spots: &[Piece]) -> Vec<Piece> {
        let mut pieces = Vec::new();
        let mut previous_us = from_us;
        let fill = |pieces: &mut Vec<Piece>, after_us: u64, end_us: u64| {
            // A glance shows the step before it.
            let is_inside = |spot: &&Piece| {
                (after_us + self.step_us..end_us + self.step_us).contains(&spot.end_us)
            };
            let inside: Vec<_> = spots.iter().filter(is_inside).collect();
            pieces.extend(
                inside.iter().map(|&&spot| Piece { end_us: spot.end_us.min(end_us), ..spot }),
            );
            let percent = inside.last().and_then(|spot| spot.percent);
            pieces.push(Piece { end_us, percent, is_from_ring: false });
        };
        for sample in self.samples.iter().filter(|sample| sample.wall_us > from_us) {
            if self.is_gap(sample.wall_us - previous_us) {
                fill(&mut pieces, previous_us, sample.wall_us - self.step_us);
            }
            let percent = Some(sample.percent.into());
            pieces.push(Piece { end_us: sample.wall_us, percent, is_from_ring: true });
            previous_us = sample.wall_us;
        }
        if let Some(end_us) = self.end_us().filter(|&end_us| end_us > previous_us) {
            fill(&mut pieces, previous_us, end_us);
        }
        // A gap too short to hold a glance is taken to be like the others.
        let seen: Vec<_> = pieces
            .iter()
            .filter(|piece| !piece.is_from_ring)
            .filter_map(|piece| piece.percent)
            .collect();
        let usual = (!seen.is_empty()).then(|| seen.iter().sum::<f64>() / seen.len() as f64);
        for piece in &mut pieces {
            piece.percent = piece.percent.or(usual);
        }
        pieces
    }
}

/// From `before` to the reading. `ring_from_us` is where the ring ended then.
pub fn between(
    before: Moment,
    ring_from_us: Option<u64>,
    reading: &Reading,
) -> Option<Utilization> {
    let at = reading.at;
    let spot = |glance: &GaugeSample| Piece {
        end_us: wall_us(at, glance.boot_ms.min(at.boot_ms)),
        percent: glance.busy_percent.map(f64::from),
        is_from_ring: false,
    };
    let spots: Vec<_> = reading.glances.iter().map(spot).collect();
    let start_us = wall_us(at, before.boot_ms);
    let length_ms = at.boot_ms.saturating_sub(before.boot_ms).try_into().ok()?;

    let by_ring = || {
        let from_us = ring_from_us.unwrap_or(start_us);
        add_up(from_us, &Ring::of(reading).pieces(from_us, &spots), reading, length_ms)
    };
    is_clock_steady(before, at)
        .then(by_ring)
        .flatten()
        .or_else(|| add_up(start_us, &spots, reading, length_ms))
}

fn add_up(
    from_us: u64,
    pieces: &[Piece],
    reading: &Reading,
    length_ms: u64,
) -> Option<Utilization> {
    let mut spans = Vec::new();
    let mut spot_spans = Vec::new();
    let mut previous_us = from_us;
    for piece in pieces {
        let is_after = |glance: &&GaugeSample| wall_us(reading.at, glance.boot_ms) >= piece.end_us;
        let glance = reading.glances.iter().find(is_after).or(reading.glances.last());
        let percent = piece.percent.map(|percent| match glance {
            Some(GaugeSample { is_waking: true, .. }) => 0.0,
            Some(&GaugeSample { video_busy_percent: Some(video @ ..=100), .. }) => {
                percent.max(video.into())
            }
            _ => percent,
        });
        let length = piece.end_us.saturating_sub(previous_us);
        previous_us += length;
        spans.push(Span { length, percent });
        spot_spans.push(Span { length, percent: percent.filter(|_| !piece.is_from_ring) });
    }
    Some(Utilization {
        activity: Activity::from_spans(spans, length_ms)?,
        spot_ms: Activity::from_spans(spot_spans, length_ms).map_or(0, |spots| spots.util_ms),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const BOOT_TIME_MS: i64 = 1_800_000_000_000;

    fn moment(boot_ms: i64) -> Moment {
        Moment { wall_ms: BOOT_TIME_MS + boot_ms, boot_ms }
    }

    /// At 100% for two seconds in every five.
    fn pulse(boot_ms: i64) -> u32 {
        if (boot_ms - 1).rem_euclid(5000) < 2000 { 100 } else { 0 }
    }

    /// Busy and spot time from 20 s to 25 s. `tamper` changes the reading as a driver might.
    fn measured(tamper: impl Fn(&mut Reading)) -> [u64; 3] {
        let read = |at_ms: i64| {
            let sample = |ms: i64| RingSample {
                wall_us: (BOOT_TIME_MS + ms) as u64 * 1000,
                percent: pulse(ms),
            };
            let glance = |boot_ms| GaugeSample {
                boot_ms,
                busy_percent: Some(pulse(boot_ms)),
                ..GaugeSample::default()
            };
            let mut reading = Reading {
                at: moment(at_ms),
                ring: (at_ms - 12_000..=at_ms).step_by(200).map(sample).collect(),
                glances: (at_ms - 4000..=at_ms).step_by(1000).map(glance).collect(),
                ..Reading::default()
            };
            tamper(&mut reading);
            reading
        };
        let found =
            between(moment(20_000), Ring::of(&read(20_000)).end_us(), &read(25_000)).unwrap();
        [found.activity.busy_ms, found.activity.util_ms, found.spot_ms]
    }

    #[test]
    fn a_whole_ring_needs_no_glance_on_either_clock() {
        assert_eq!(measured(|_| ()), [2000, 5000, 0]);
        let since_boot = |reading: &mut Reading| {
            reading.ring.iter_mut().for_each(|sample| sample.wall_us -= BOOT_TIME_MS as u64 * 1000)
        };
        assert_eq!(measured(since_boot), [2000, 5000, 0]);
    }

    #[test]
    fn glances_fill_a_ring_that_stops_while_the_card_is_idle() {
        let busy_only = |reading: &mut Reading| reading.ring.retain(|sample| sample.percent > 0);
        assert_eq!(measured(busy_only), [2000, 5000, 3000]);
        assert_eq!(measured(|reading| reading.ring.clear()), [2000, 5000, 5000]);
    }

    #[test]
    fn video_is_work_and_waking_up_is_not() {
        let video = |reading: &mut Reading| {
            reading.glances.iter_mut().for_each(|glance| glance.video_busy_percent = Some(50))
        };
        assert_eq!(measured(video)[0], 2000 + 1500);
        let waking = |reading: &mut Reading| {
            reading.glances.iter_mut().for_each(|glance| glance.is_waking = true)
        };
        assert_eq!(measured(waking)[0], 0);
    }
}
