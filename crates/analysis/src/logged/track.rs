//! One counter from one writer, in bounded memory.

use gpuacct_units::period::Window;

/// A rising counter keeps about two readings for each of this many parts of the run.
const PARTS: u64 = 4096;
/// Only a counter that falls all the time gets this many readings.
const MAX_READINGS: usize = 8 * PARTS as usize;
/// Two writers of one program log the same count within this time of each other.
const MAX_LAG_MS: i64 = 5_000;
/// A jump is this many times larger, and this many times faster, than the legs around it.
const JUMP_SIZE_FACTOR: f64 = 10.0;
const JUMP_SPEED_FACTOR: f64 = 3.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reading {
    pub time_ms: i64,
    pub count: f64,
}

/// The way from one reading to the next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Leg {
    pub span: Window,
    pub from: f64,
    pub to: f64,
}

impl Leg {
    pub fn rise(&self) -> f64 {
        self.to - self.from
    }

    pub fn rise_per_ms(&self) -> f64 {
        self.rise() / self.span.length_ms().max(1) as f64
    }
}

/// A track's legs, without those in which the counter fell or jumped.
pub(super) struct Legs {
    pub worked: Vec<Leg>,
    /// The sum of the jumps.
    pub jumped: f64,
}

/// The readings of one counter that lie in a run's time.
#[derive(Clone, Debug)]
pub struct Track {
    /// Tracks with the same number are known to be of one experiment.
    pub experiment: usize,
    window: Window,
    readings: Vec<Reading>,
    /// For each of those, whether others were dropped just before it.
    is_thinned: Vec<bool>,
    rises: usize,
    falls: usize,
}

impl Track {
    pub fn new(experiment: usize, window: Window) -> Self {
        Self { experiment, window, readings: vec![], is_thinned: vec![], rises: 0, falls: 0 }
    }

    /// Adds the next reading, unless it is outside the window or is not a number.
    pub fn push(&mut self, mut reading: Reading) {
        let Window { start_ms, end_ms } = self.window;
        if !(start_ms..=end_ms).contains(&reading.time_ms) || !reading.count.is_finite() {
            return;
        }
        if let Some(last) = self.readings.last() {
            // The writer's clock may have been set back.
            reading.time_ms = reading.time_ms.max(last.time_ms);
            self.rises += usize::from(reading.count > last.count);
            self.falls += usize::from(reading.count < last.count);
        }
        let part_ms = (self.window.length_ms() / PARTS) as i64;
        // The first leg is kept exact, since that is where a resumed run jumps.
        let replaces_last = matches!(self.readings[..], [_, .., before, last]
            if reading.time_ms - before.time_ms <= part_ms
                && (before.count..=reading.count).contains(&last.count));
        if replaces_last {
            self.readings.pop();
            self.is_thinned.pop();
        }
        if self.readings.len() < MAX_READINGS {
            self.readings.push(reading);
            self.is_thinned.push(replaces_last);
        }
    }

    pub(super) fn rises(&self) -> usize {
        self.rises
    }

    /// Whether it falls too often to be a total so far. A restart makes a total fall only rarely.
    pub(super) fn is_erratic(&self) -> bool {
        self.readings.len() == MAX_READINGS || self.falls > 1 && self.falls * 5 > self.rises
    }

    pub(super) fn first(&self) -> Option<Reading> {
        self.readings.first().copied()
    }

    pub(super) fn is_concurrent_with(&self, other: &Self) -> bool {
        self.span().zip(other.span()).is_some_and(|(own, other)| own.overlap_ms(other) > 0)
    }

    fn span(&self) -> Option<Window> {
        Some(Window { start_ms: self.first()?.time_ms, end_ms: self.readings.last()?.time_ms })
    }

    /// Whether both had the same counts at the same times, as the ranks of one program have.
    pub(super) fn agrees_with(&self, other: &Self) -> bool {
        self.follows(other) && other.follows(self)
    }

    fn follows(&self, other: &Self) -> bool {
        let verdicts: Vec<bool> = self.readings.iter().filter_map(|it| other.allows(it)).collect();
        verdicts.iter().filter(|&&fits| !fits).count() * 10 <= verdicts.len()
    }

    /// Whether `reading` lies between this track's counts around that time. None outside its span.
    fn allows(&self, reading: &Reading) -> Option<bool> {
        let span = self.span()?;
        if !(span.start_ms..=span.end_ms).contains(&reading.time_ms) {
            return None;
        }
        let position = |time_ms| self.readings.partition_point(|it| it.time_ms < time_ms);
        let first = position(reading.time_ms - MAX_LAG_MS).saturating_sub(1);
        let last = position(reading.time_ms + MAX_LAG_MS).min(self.readings.len() - 1);
        let around = &self.readings[first..=last];
        let has_lower = around.iter().any(|it| it.count <= reading.count);
        let has_higher = around.iter().any(|it| it.count >= reading.count);
        Some(has_lower && has_higher)
    }

    /// A jump is no work: a program logs step 0, loads a checkpoint, and then logs step 50,000.
    pub(super) fn legs(&self) -> Legs {
        let leg = |pair: &[Reading]| Leg {
            span: Window { start_ms: pair[0].time_ms, end_ms: pair[1].time_ms },
            from: pair[0].count,
            to: pair[1].count,
        };
        let legs = self.readings.windows(2).map(leg).zip(self.is_thinned.iter().skip(1));
        let (all, is_thinned): (Vec<Leg>, Vec<bool>) =
            legs.filter(|(it, _)| it.rise() >= 0.0).unzip();
        let mut rising: Vec<_> = all.iter().filter(|leg| leg.rise() > 0.0).collect();
        rising.sort_by(|a, b| a.rise().total_cmp(&b.rise()));
        let typical = rising.get(rising.len() / 2).copied();

        let mut legs = Legs { worked: vec![], jumped: 0.0 };
        for (at, leg) in all.iter().enumerate() {
            let dwarfs = |other: &Leg| {
                leg.rise() > JUMP_SIZE_FACTOR * other.rise()
                    && leg.rise_per_ms() > JUMP_SPEED_FACTOR * other.rise_per_ms()
            };
            let neighbours = [all[..at].last(), all.get(at + 1)];
            // Some programs write many steps at once, and those make one large leg.
            if !is_thinned[at]
                && typical.is_some_and(dwarfs)
                && neighbours.into_iter().flatten().all(dwarfs)
            {
                legs.jumped += leg.rise();
            } else {
                legs.worked.push(*leg);
            }
        }
        legs
    }
}
