//! The value of `--gpu-power`, which the plugin checks at submission and the node checks again.

use std::ops::RangeInclusive;

/// No card can be set to less, or draws more. A value outside is a slip, such as milliwatts.
pub const WATTS: RangeInclusive<u32> = 10..=5000;

/// Begins a line that a hook's child prints for the job's owner, and not for slurmd's log.
pub const FOR_OWNER: &str = "for the owner: ";

/// Reads `250` or `250W`.
pub fn watts(value: &str) -> Option<u32> {
    let digits = value.strip_suffix(['W', 'w']).unwrap_or(value);
    let is_plain = digits.bytes().all(|byte| byte.is_ascii_digit());
    digits.parse().ok().filter(|watts| is_plain && WATTS.contains(watts))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_watts_that_a_card_could_have_are_read() {
        assert_eq!(["250", "250W", "250w"].map(watts), [Some(250); 3]);
        for wrong in ["", "W", "0", "-250", "+250", "250.5", "250 W", "0.3kW", "250WW", "250000"] {
            assert_eq!(watts(wrong), None, "{wrong}");
        }
    }

    #[test]
    fn any_bytes_give_nothing_or_a_value_in_range() {
        let mut rng = fastrand::Rng::with_seed(0);
        for _ in 0..10_000 {
            let byte =
                |rng: &mut fastrand::Rng| if rng.bool() { rng.u8(b'0'..=b'9') } else { rng.u8(..) };
            let bytes = Vec::from_iter((0..rng.usize(..12)).map(|_| byte(&mut rng)));
            assert!(watts(&String::from_utf8_lossy(&bytes)).is_none_or(|it| WATTS.contains(&it)));
        }
    }
}
