//! Figures and users' text, made fit for a terminal.

use std::borrow::Cow;

use textwrap::core::Word;
use textwrap::{WordSeparator, WordSplitter, WrapAlgorithm};
use unicode_width::UnicodeWidthChar;

pub const UNKNOWN: &str = "-";
/// How many names of a long list a message gives.
pub const MAX_NAMED: usize = 4;
/// Anything less is pointed out. It is the least that prints as 100.0%.
pub const FULL_COVERAGE_PERCENT: f64 = 99.95;

/// Replaces whatever could move the cursor, start an escape sequence or reorder a line.
pub fn printable(text: &str) -> Cow<'_, str> {
    if has_harmful(text) { text.replace(is_harmful, "?").into() } else { text.into() }
}

/// Whether it has only ASCII's letters, digits, signs and spaces, which is quick to tell.
fn is_plain(text: &str) -> bool {
    text.bytes().fold(true, |is_plain, byte| is_plain & (b' '..=b'~').contains(&byte))
}

pub fn has_harmful(text: &str) -> bool {
    !is_plain(text) && text.contains(is_harmful)
}

pub fn is_harmful(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}')
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn width(text: &str) -> usize {
    if is_plain(text) { text.len() } else { text.chars().filter_map(UnicodeWidthChar::width).sum() }
}

/// Printable text of at most `columns`, ending in `+` if cut, as in sacct.
pub fn fit(text: &str, columns: usize) -> String {
    let text = printable(text);
    if width(&text) <= columns {
        return text.into_owned();
    }
    let mut used = 0;
    let fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used < columns
    };
    text.chars().take_while(fits).chain(['+']).collect()
}

/// Breaks text at spaces into printable lines of at most `columns`.
///
/// A word, or a command in backticks, is never broken or cut, so that it can be copied. One that is
/// too long gets a longer line.
pub fn wrap(text: &str, columns: usize) -> Vec<String> {
    let text = Vec::from_iter(text.split_whitespace().map(printable)).join(" ");
    if text.is_empty() {
        return vec![];
    }
    let options = textwrap::Options::new(columns)
        .break_words(false)
        .word_separator(WordSeparator::Custom(words_and_commands))
        .word_splitter(WordSplitter::NoHyphenation)
        .wrap_algorithm(WrapAlgorithm::FirstFit);
    textwrap::wrap(&text, options).into_iter().map(Cow::into_owned).collect()
}

/// Splits a line after each space that is not between two backticks.
fn words_and_commands(line: &str) -> Box<dyn Iterator<Item = Word<'_>> + '_> {
    let has_pairs = line.matches('`').count().is_multiple_of(2);
    let mut is_quoted = false;
    let ends_word = move |c| {
        is_quoted ^= has_pairs && c == '`';
        c == ' ' && !is_quoted
    };
    Box::new(line.split_inclusive(ends_word).map(Word::from))
}

/// `[D-]HH:MM:SS`, as Slurm writes it.
pub fn duration(seconds: f64) -> String {
    let total = seconds.round() as u64;
    let clock = format!("{:02}:{:02}:{:02}", total / 3600 % 24, total / 60 % 60, total % 60);
    match total / 86_400 {
        0 => clock,
        days => format!("{days}-{clock}"),
    }
}

pub fn bytes(bytes: f64) -> String {
    match bytes / f64::from(1 << 20) {
        mib if mib < 1023.5 => fixed(mib, 0) + " MiB",
        mib if mib < 1024.0 * 1024.0 => fixed(mib / 1024.0, 1) + " GiB",
        mib => fixed(mib / 1024.0 / 1024.0, 1) + " TiB",
    }
}

/// A length of time, as in `12 days 14 hours` or `3 minutes`. It is rounded down.
pub fn length(seconds: u64) -> String {
    let units = |amount: u64, unit| count(amount as usize, unit);
    let both = |large: String, small: u64, unit| match small {
        0 => large,
        _ => format!("{large} {}", units(small, unit)),
    };
    match seconds {
        ..60 => units(seconds, "second"),
        60..3600 => units(seconds / 60, "minute"),
        3600..86_400 => both(units(seconds / 3600, "hour"), seconds / 60 % 60, "minute"),
        _ => both(units(seconds / 86_400, "day"), seconds / 3600 % 24, "hour"),
    }
}

pub fn energy(joules: f64) -> String {
    match joules / 3600.0 {
        wh if wh < 1e3 => format!("{} Wh", amount(wh)),
        wh if wh < 1e6 => format!("{} kWh", amount(wh / 1e3)),
        wh => format!("{} MWh", amount(wh / 1e6)),
    }
}

/// What `{:.decimals$}` gives. That is slow, and is needed only where the rounding is close.
pub fn fixed(value: f64, decimals: u32) -> String {
    let (width, one) = (decimals as usize, 10u64.pow(decimals));
    let scaled = value * one as f64;
    let rounded = (scaled + 0.5) as u64;
    let is_clear =
        value.is_sign_positive() && scaled < 1e12 && (scaled - rounded as f64).abs() < 0.499;
    if !is_clear {
        return format!("{value:.width$}");
    }
    // With room for a unit.
    let mut bytes = Vec::with_capacity(24);
    write_decimal(rounded, decimals, &mut bytes);
    String::from_utf8(bytes).unwrap_or_default()
}

/// Appends `units` of the last decimal place: 1205 with two decimals is `12.05`.
#[inline]
pub fn write_decimal(units: u64, decimals: u32, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(units).as_bytes();
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(decimals as usize));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    if decimals > 0 {
        out.push(b'.');
        out.resize(out.len() + decimals as usize - fraction.len(), b'0');
        out.extend_from_slice(fraction);
    }
}

/// Two decimals, and more for a small value, so that it does not read as zero.
pub fn amount(value: f64) -> String {
    let decimals =
        if value > 0.0 && value < 0.1 { (1.0 - libm::log10(value).floor()).min(6.0) } else { 2.0 };
    fixed(value, decimals as u32)
}

pub fn percent(percent: f64) -> String {
    fixed(percent, 1) + "%"
}

pub fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `1 GPU`, `4 GPUs` or `0.25 GPU`.
pub fn gpus(amount: f64) -> String {
    format!("{} GPU{}", (amount * 1e3).round() / 1e3, if amount > 1.0 { "s" } else { "" })
}

pub fn or_unknown<T>(value: Option<T>, format: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| UNKNOWN.to_owned(), format)
}

/// The first few, and how many more there are.
pub fn some_of(names: &[String]) -> String {
    first_of(&names[..names.len().min(MAX_NAMED)], names.len())
}

/// The first of `count` names, and how many more there are.
pub fn first_of(named: &[String], count: usize) -> String {
    match count.saturating_sub(named.len()) {
        0 => named.join(", "),
        rest => format!("{} and {rest} more", named.join(", ")),
    }
}

/// Three figures, with k, M, G or T for a large value.
pub fn quantity(value: f64) -> String {
    let steps = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e4, "k")];
    let (scaled, suffix) = match steps.into_iter().find(|(least, _)| value >= *least) {
        Some((_, "k")) => (value / 1e3, "k"),
        Some((size, suffix)) => (value / size, suffix),
        None => (value, ""),
    };
    let decimals = if scaled.fract() == 0.0 {
        0.0
    } else {
        (2.0 - libm::log10(scaled).floor()).clamp(0.0, 12.0)
    };
    format!("{scaled:.*}{suffix}", decimals as usize)
}

pub fn gpu_hours(gpu_ms: u64) -> String {
    format!("{} GPU-hours", amount(gpu_ms as f64 / 3.6e6))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_bidi_overrides_are_defused() {
        assert_eq!(printable("a\x1b[2J\n\u{9b}\u{202e}é"), "a?[2J???é");
    }

    #[test]
    fn decimals_are_rounded_as_the_standard_library_does() {
        let steps = (0..40_000).flat_map(|step| [f64::from(step) / 8000.0, 1.001f64.powi(step)]);
        for value in steps.chain([-0.0, -1.25, f64::NAN, f64::INFINITY]) {
            for decimals in [0, 1, 2, 6] {
                assert_eq!(fixed(value, decimals), format!("{value:.*}", decimals as usize));
            }
        }
    }

    #[test]
    fn wide_characters_count_double() {
        assert_eq!(fit("訓練ジョブ", 6), "訓練+");
        assert_eq!(fit("short", 5), "short");
    }

    #[test]
    fn wrapping_keeps_a_url_and_a_command_whole() {
        let url = "https://hpc.example.org/gpus/first-steps";
        assert_eq!(wrap(&format!("See\n {url} \x1b now"), 12), ["See", url, "? now"]);
        assert_eq!(wrap("Or run `scancel --me`, now", 12), ["Or run", "`scancel --me`,", "now"]);
        assert_eq!(wrap("a lone ` is only a word", 12), ["a lone ` is", "only a word"]);
        assert_eq!(wrap("訓練 訓練 訓練", 9), ["訓練 訓練", "訓練"]);
        assert!(wrap(" ", 12).is_empty());
    }

    #[test]
    fn figures_pick_their_unit() {
        assert_eq!(duration(90_061.0), "1-01:01:01");
        assert_eq!(bytes(3.0 * f64::from(1 << 29)), "1.5 GiB");
        assert_eq!(energy(7.2e6), "2.00 kWh");
        assert_eq!([amount(0.0), amount(0.00042), amount(12.345_1)], ["0.00", "0.00042", "12.35"]);
    }
}
