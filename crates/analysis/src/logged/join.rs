//! Joins the tracks of several writers into one count, in which nothing is counted twice.

use std::cmp::Reverse;

use gpuacct_units::period::Window;

use super::track::{Leg, Track};

/// Why tracks give no count. The numbers are positions in the list of tracks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    /// No counter rose in the run's time.
    NoRise,
    /// This counter goes up and down, as a loss or a rate does.
    NotATotal(usize),
    /// These two are of different programs.
    Unrelated(usize, usize),
    /// At least half of what was logged had been logged before, as with a count within each epoch.
    StartsAgain,
}

/// The work that some tracks show together.
#[derive(Clone, Debug, PartialEq)]
pub struct Joined {
    /// How far the counter rose. A stretch that was logged more than once counts once.
    pub count: f64,
    /// What was done again after the counter went back.
    pub repeated: f64,
    /// What the counter skipped, which is not in `count`.
    pub jumped: f64,
    /// The number of tracks that only repeat another's counts at the same time.
    pub echoes: usize,
    /// The legs of the other tracks. They do not overlap in time.
    legs: Vec<Leg>,
}

/// Tracks that overlap in time must agree. One that follows another must be of the same
/// experiment, or begin at a higher count.
pub fn join(tracks: &[Track]) -> Result<Joined, Doubt> {
    if let Some(at) = tracks.iter().position(Track::is_erratic) {
        return Err(Doubt::NotATotal(at));
    }
    let mut order: Vec<usize> = (0..tracks.len()).filter(|&at| tracks[at].rises() > 0).collect();
    order.sort_by_key(|&at| Reverse(tracks[at].rises()));

    let mut leaders: Vec<usize> = Vec::new();
    let mut legs = Vec::new();
    let mut echoed_legs = Vec::new();
    let mut jumped = 0.0;
    for &at in &order {
        let track = &tracks[at];
        if let Some(&other) = leaders.iter().find(|&&other| !are_related(track, &tracks[other])) {
            return Err(Doubt::Unrelated(other, at));
        }
        let own = track.legs();
        if leaders.iter().any(|&other| track.is_concurrent_with(&tracks[other])) {
            echoed_legs = merged(echoed_legs.into_iter().chain(own.worked).collect());
        } else {
            leaders.push(at);
            legs.extend(own.worked);
            jumped += own.jumped;
        }
    }

    let count = total_rise(&merged([&legs[..], &echoed_legs[..]].concat()));
    let repeated = total_rise(&legs) - total_rise(&merged(legs.clone()));
    // Sums of fractions differ in their last digits.
    let repeated = if repeated > count * 1e-9 { repeated } else { 0.0 };
    if count <= 0.0 {
        Err(Doubt::NoRise)
    } else if repeated >= count {
        Err(Doubt::StartsAgain)
    } else {
        Ok(Joined { count, repeated, jumped, echoes: order.len() - leaders.len(), legs })
    }
}

fn are_related(one: &Track, other: &Track) -> bool {
    if one.is_concurrent_with(other) {
        return one.agrees_with(other);
    }
    let is_resumed = one
        .first()
        .zip(other.first())
        .is_some_and(|(a, b)| a.count != b.count && (a.time_ms < b.time_ms) == (a.count < b.count));
    one.experiment == other.experiment || is_resumed
}

/// Joins the legs whose counts touch or overlap. The spans of the result mean nothing.
fn merged(mut legs: Vec<Leg>) -> Vec<Leg> {
    legs.sort_by(|a, b| a.from.total_cmp(&b.from));
    legs.dedup_by(|next, kept| {
        let touches = next.from <= kept.to;
        if touches {
            kept.to = kept.to.max(next.to);
        }
        touches
    });
    legs
}

fn total_rise(legs: &[Leg]) -> f64 {
    legs.iter().map(Leg::rise).sum()
}

impl Joined {
    /// The lowest count from which work was counted.
    pub fn first_count(&self) -> f64 {
        self.legs.iter().map(|leg| leg.from).fold(f64::INFINITY, f64::min)
    }

    /// The time that lies between readings.
    pub fn logged_ms(&self) -> u64 {
        self.legs.iter().map(|leg| leg.span.length_ms()).sum()
    }

    /// The speed in the logged part of `window`, with repeated work. None if no part was logged.
    pub fn per_second_in(&self, window: Window) -> Option<f64> {
        let mut rise = 0.0;
        let mut known_ms = 0;
        for leg in self.legs.iter().filter(|leg| leg.span.touches(window)) {
            let overlap_ms = leg.span.overlap_ms(window);
            let is_instant = leg.span.length_ms() == 0;
            rise += if is_instant { leg.rise() } else { leg.rise_per_ms() * overlap_ms as f64 };
            known_ms += overlap_ms;
        }
        (known_ms > 0).then(|| 1e3 * rise / known_ms as f64)
    }
}
