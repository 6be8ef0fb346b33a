//! A small picture of one GPU over a whole stay. It is for looking at; no bill depends on it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::delta;

const CODEC: u8 = 1;
const UNKNOWN: u8 = u8::MAX;
/// Channels are stored in groups of this many.
const GROUP: usize = 8;
const CHANNELS: usize = 9;

/// One step of a timeline. Values are at most 254.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Point {
    pub busy_percent: Option<u8>,
    pub sm_percent: Option<u8>,
    pub peak_busy_percent: Option<u8>,
    /// Of the device's memory.
    pub peak_memory_percent: Option<u8>,
    /// Of the power limit.
    pub peak_power_percent: Option<u8>,
    pub peak_temperature_c: Option<u8>,
    /// PCIe and NVLink together: `6 × log2(1 + bytes per second)`.
    pub peak_traffic_log: Option<u8>,
    /// [`Self::POWER_CAP`], [`Self::THERMAL`] and [`Self::POWER_BRAKE`].
    pub throttle_bits: Option<u8>,
    /// In two-hundredths of the power limit.
    pub mean_power: Option<u8>,
}

impl Point {
    pub const POWER_CAP: u8 = 1;
    pub const THERMAL: u8 = 2;
    pub const POWER_BRAKE: u8 = 4;
    pub const BY_POWER: u8 = Self::POWER_CAP | Self::POWER_BRAKE;
    /// The `mean_power` of a card at its limit.
    pub const AT_POWER_LIMIT: f64 = 200.0;

    pub fn is_throttled(&self, reasons: u8) -> bool {
        self.throttle_bits.is_some_and(|bits| bits & reasons != 0)
    }

    pub fn peak_traffic_bytes_per_s(&self) -> Option<f64> {
        self.peak_traffic_log.map(|log| (f64::from(log) / 6.0).exp2().round() - 1.0)
    }

    /// Joins two steps of equal length: means are averaged and peaks are kept.
    pub fn join(self, other: Self) -> Self {
        let both = |a: Option<u8>, b: Option<u8>, f: fn(u8, u8) -> u8| {
            a.zip(b).map(|(a, b)| f(a, b)).or(a).or(b)
        };
        let mean = |a, b| ((f32::from(a) + f32::from(b)) / 2.0).round_ties_even() as u8;
        Self {
            busy_percent: both(self.busy_percent, other.busy_percent, mean),
            sm_percent: both(self.sm_percent, other.sm_percent, mean),
            peak_busy_percent: self.peak_busy_percent.max(other.peak_busy_percent),
            peak_memory_percent: self.peak_memory_percent.max(other.peak_memory_percent),
            peak_power_percent: self.peak_power_percent.max(other.peak_power_percent),
            peak_temperature_c: self.peak_temperature_c.max(other.peak_temperature_c),
            peak_traffic_log: self.peak_traffic_log.max(other.peak_traffic_log),
            throttle_bits: both(self.throttle_bits, other.throttle_bits, |a, b| a | b),
            mean_power: both(self.mean_power, other.mean_power, mean),
        }
    }

    /// In stored order.
    fn channels(&mut self) -> [&mut Option<u8>; CHANNELS] {
        [
            &mut self.busy_percent,
            &mut self.sm_percent,
            &mut self.peak_busy_percent,
            &mut self.peak_memory_percent,
            &mut self.peak_power_percent,
            &mut self.peak_temperature_c,
            &mut self.peak_traffic_log,
            &mut self.throttle_bits,
            &mut self.mean_power,
        ]
    }
}

/// Equal steps from the stay's start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Timeline {
    pub step_s: u32,
    pub points: Vec<Point>,
}

impl Timeline {
    pub const MAX_POINTS: usize = 120;

    /// Codec, step (u32, little-endian) and length, and then each group of eight channels: a bit for
    /// each channel that never changes, a bit for each that is packed as in `delta.rs`, and the
    /// channels. A channel is one byte if constant, else packed or one byte a point, whichever is shorter.
    ///
    /// A later group is left out if all of it is unknown. A release that lacks it does not read it.
    pub fn to_bytes(&self) -> Vec<u8> {
        let points = &self.points[..self.points.len().min(Self::MAX_POINTS)];
        let values_of = |channel: usize| {
            let value = |mut point: Point| point.channels()[channel].unwrap_or(UNKNOWN);
            Vec::from_iter(points.iter().copied().map(value))
        };
        let mut channels = Vec::from_iter((0..CHANNELS).map(values_of));
        if channels[GROUP..].iter().flatten().all(|&value| value == UNKNOWN) {
            channels.truncate(GROUP);
        }
        let mut bytes = [&[CODEC][..], &self.step_s.to_le_bytes(), &[points.len() as u8]].concat();
        for group in channels.chunks(GROUP) {
            let (mut constant_bits, mut packed_bits, mut body) = (0, 0, Vec::new());
            for (bit, values) in group.iter().enumerate() {
                if values.len() > 1 && values.iter().all(|&value| value == values[0]) {
                    constant_bits |= 1 << bit;
                    body.push(values[0]);
                } else if let packed = delta::pack(values)
                    && packed.len() < values.len()
                {
                    packed_bits |= 1 << bit;
                    body.extend(packed);
                } else {
                    body.extend(values);
                }
            }
            bytes.extend([constant_bits, packed_bits].into_iter().chain(body));
        }
        bytes
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (&[CODEC, a, b, c, d, length], mut body) = bytes.split_first_chunk()? else {
            return None;
        };
        let mut points = vec![Point::default(); length.into()];
        let mut shape = [0; 2];
        for channel in 0..CHANNELS {
            let bit = channel % GROUP;
            if channel == GROUP && body.is_empty() {
                break;
            } else if bit == 0 {
                shape = body.split_off(..2)?.try_into().ok()?;
            }
            let values = match shape.map(|bits| bits & (1 << bit) != 0) {
                [true, _] => vec![*body.split_off_first()?; points.len()],
                [_, true] => delta::unpack(&mut body, points.len())?,
                _ => body.split_off(..points.len())?.to_vec(),
            };
            for (point, value) in points.iter_mut().zip(values) {
                *point.channels()[channel] = (value != UNKNOWN).then_some(value);
            }
        }
        Some(Self { step_s: u32::from_le_bytes([a, b, c, d]), points })
    }
}

impl Serialize for Timeline {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(self.to_bytes()))
    }
}

impl<'de> Deserialize<'de> for Timeline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = STANDARD.decode(String::deserialize(deserializer)?).ok();
        bytes
            .and_then(|bytes| Self::from_bytes(&bytes))
            .ok_or_else(|| serde::de::Error::custom("unreadable timeline"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn noisy(length: usize) -> Timeline {
        let point = |i: usize| {
            let mut point = Point::default();
            for (channel, value) in point.channels().into_iter().enumerate() {
                // Even channels creep, and odd ones jump.
                let level = if channel % 2 == 0 { i + channel } else { i * 37 % 200 };
                *value = (i % 23 != channel).then_some(level as u8);
            }
            point
        };
        Timeline { step_s: 40, points: (0..length).map(point).collect() }
    }

    #[test]
    fn every_length_round_trips_within_a_kilobyte() {
        for length in 0..=Timeline::MAX_POINTS {
            let bytes = noisy(length).to_bytes();
            assert!(bytes.len() < 1024);
            assert_eq!(Timeline::from_bytes(&bytes), Some(noisy(length)));
        }
    }

    #[test]
    fn a_flat_line_takes_a_few_bytes() {
        let point = Point { busy_percent: Some(0), ..Default::default() };
        let flat = Timeline { step_s: 5, points: vec![point; 100] };
        assert_eq!(flat.to_bytes().len(), 16);
        assert_eq!(Timeline::from_bytes(&flat.to_bytes()), Some(flat));
    }

    #[test]
    fn a_truncated_timeline_is_refused_unless_it_ends_where_the_first_release_did() {
        let (bytes, mut earlier) = (noisy(9).to_bytes(), noisy(9));
        earlier.points.iter_mut().for_each(|point| point.mean_power = None);
        assert!(bytes.starts_with(&earlier.to_bytes()));
        let read = (0..bytes.len()).filter_map(|end| Timeline::from_bytes(&bytes[..end]));
        assert_eq!(Vec::from_iter(read), [earlier]);
    }
}
