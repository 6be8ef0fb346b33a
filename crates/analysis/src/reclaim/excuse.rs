//! The excuse in a job's comment, such as `gpuacct:idle=3h`.

use gpuacct_units::duration::HumanDuration;

/// The most words that a time has, as in `1 day 2 hours 30 min`.
const MAX_WORDS: usize = 6;

/// The idleness that a comment asks for. Spaces and case do not count.
///
/// A time that cannot be read asks for the most, since its writer plainly meant to ask for something.
pub fn asked_ms(comment: &str) -> u64 {
    let comment = comment.to_ascii_lowercase();
    let asked_ms = |rest: &str| {
        let rest = rest.trim_start().strip_prefix(':')?.trim_start().strip_prefix("idle")?;
        let time_ms = leading_time_ms(rest.trim_start_matches([' ', '=', ':']));
        Some(time_ms.filter(|&ms| ms > 0).unwrap_or(u64::MAX))
    };
    comment.split("gpuacct").skip(1).filter_map(asked_ms).max().unwrap_or(0)
}

/// The time with which a text begins. As many words as can belong to it do.
fn leading_time_ms(text: &str) -> Option<u64> {
    // The 1 of `1,5h` or of `1/2h` is not the time.
    let mut after_number = text.trim_start_matches(|c: char| c.is_ascii_digit()).chars();
    if after_number.next().is_some_and(|c| ",/".contains(c))
        && after_number.next().is_some_and(|c| c.is_ascii_digit())
    {
        return None;
    }
    let text = text.split(|c: char| !c.is_ascii_alphanumeric() && !":-. ".contains(c)).next()?;
    let words = Vec::from_iter(text.split_whitespace().take(MAX_WORDS));
    let time = |count| {
        words[..count].join(" ").trim_end_matches([':', '-', '.']).parse::<HumanDuration>().ok()
    };
    (1..=words.len()).rev().find_map(time).map(|time| time.ms)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_excuse_is_read_however_it_is_spaced() {
        for comment in [
            "gpuacct:idle=3h",
            "gpuacct:idle = 3h",
            "GPUacct : idle: 3 hours.",
            "x=1;gpuacct:idle=2h 60m while it loads",
            "gpuacct:idle 03:00:00, gpuacct:idle=1h",
        ] {
            assert_eq!(asked_ms(comment), 3 * 3_600_000, "{comment}");
        }
        for time in ["", "=long", "=0,5h", "=1,5h", "=1/2 day", "=0"] {
            assert_eq!(asked_ms(&format!("gpuacct:idle{time}")), u64::MAX, "{time}");
        }
        assert_eq!(["", "gpuacct says idle", "idle=3h"].map(asked_ms), [0; 3]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_other_text_takes_an_excuse_away(before in ".*", after in "(gpuacct:idle=)?.*") {
            let comment = format!("{before}gpuacct:idle=3h;{after}");
            prop_assert!(asked_ms(&comment) >= 3 * 3_600_000);
        }
    }
}
