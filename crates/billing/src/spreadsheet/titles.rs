//! What a column's title means.
//!
//! A column that the layout does not know is kept as text, unless its title suggests that it was
//! meant to change who pays or what is counted. Such a column is refused as soon as a cell of it is
//! filled, since the row would otherwise take more jobs than it was written for.

use std::collections::HashMap;

use gpuacct_units::text;

use super::Layout;
use crate::other_cells::letters;

const MAX_NAME_CHARS: usize = 40;

/// A title with one of these words narrows a row, whatever its other words are.
const NARROWING_WORDS: &str = "cluster partition qos queue wckey gres tres";
/// These narrow a row if they are all that a title says, apart from [`FILLERS`].
const NARROWING_TITLES: &str = "user uid login netid userid unixgroup gid subaccount job jobid jobname \
    jobstate qualityofservice gpu gputype gpumodel gpukind gpucard gpuclass typeofgpu card cardtype \
    cardmodel accelerator acceleratortype hardware mig migprofile node nodelist nodetype host hostname \
    reservation constraint feature resource resourcetype system machine weight member person";
const SHARE_WORDS: &str = "share percent percentage fraction split";
/// A title with one of these dates a row, unless the file has the column that does.
const FROM_WORDS: &str = "from since start starts starting begin begins beginning valid validity";
const UNTIL_WORDS: &str = "until till through end ends ending expires expiry expiration";
const FILLERS: &str = "slurm hpc unix linux name names id ids list only for of the in on job jobs";
/// Ordinary titles that are one letter away from one that has a meaning.
const ORDINARY: &str = "note notes code codes mode used uses debt main cost costs post hard care \
    shape shared night height future tree trees fees gross";

/// What a column is for.
#[derive(Debug, PartialEq, Eq)]
pub enum Meaning {
    /// The layout's column with this index.
    Known(usize),
    /// It is kept as text, under this name.
    Other(String),
    /// It is an error with this cause to fill it.
    Refused(String),
}

fn is_among(word: &str, words: &str) -> bool {
    words.split(' ').any(|it| it == word)
}

/// Whether `typed` is `title`, its plural, or a slip of the keyboard away from it.
fn is_near(typed: &str, title: &str) -> bool {
    let slips = match title.len() {
        0..4 => 0,
        4..9 => 1,
        // Two letters more can be a word, as in `cost centre id`.
        _ if typed.len() > title.len() + 1 => 1,
        _ => 2,
    };
    typed == title
        || typed.strip_suffix('s') == Some(title)
        || typed.len().abs_diff(title.len()) <= slips
            && !is_among(typed, ORDINARY)
            && strsim::osa_distance(typed, title) <= slips
}

/// The words of a title in lower case. `GpuType` has two.
fn words(title: &str) -> Vec<String> {
    let mut words = Vec::<String>::new();
    let mut before = ' ';
    for c in title.chars() {
        let begins = !before.is_alphanumeric() || before.is_lowercase() && c.is_uppercase();
        if c.is_alphanumeric() {
            words.extend(begins.then(String::new));
            words.last_mut().expect("a word has begun").extend(letters(c.encode_utf8(&mut [0; 4])));
        }
        before = c;
    }
    // `QoS` is one word.
    words.dedup_by(|next, word| {
        let is_qos = word == "qo" && next == "s";
        word.extend(is_qos.then_some('s'));
        is_qos
    });
    words
}

/// The code in a title such as `Amount (EUR)`.
pub fn currency_in(title: &str) -> Option<String> {
    let plain = title.replace(|c: char| !c.is_alphanumeric(), "");
    let (word, rest) = plain.split_at_checked("amount".len())?;
    let is_code = rest.len() == 3 && rest.bytes().all(|it| it.is_ascii_uppercase());
    (word.eq_ignore_ascii_case("amount") && is_code).then(|| rest.into())
}

/// A title as a [`Layout`] has it, without any currency.
fn plain_title(title: &str) -> String {
    match currency_in(title) {
        Some(_) => "amount".into(),
        None => title.replace(|c: char| !c.is_alphanumeric(), "").to_lowercase(),
    }
}

impl<const N: usize> Layout<N> {
    /// The index of the layout's column with this title.
    pub(super) fn column_titled(&self, title: &str) -> Option<usize> {
        let plain = plain_title(title);
        self.titles.iter().position(|names| names.iter().any(|it| letters(it).eq(plain.chars())))
    }

    /// The meaning of each title of a header.
    pub(super) fn meanings(&self, titles: &[&str]) -> Vec<Meaning> {
        let known = Vec::from_iter(titles.iter().map(|title| self.column_titled(title)));
        let has: [bool; N] = std::array::from_fn(|column| known.contains(&Some(column)));
        let mut names = Names::default();
        let meaning = |(at, (title, known)): (usize, (&&str, &Option<usize>))| match *known {
            Some(column) => Meaning::Known(column),
            None => match self.refusal(title, has) {
                Some(cause) => Meaning::Refused(cause),
                None => Meaning::Other(names.add(title, at)),
            },
        };
        titles.iter().zip(&known).enumerate().map(meaning).collect()
    }

    /// Why a column that is not known cannot be kept as text. `has` says which columns the file has.
    fn refusal(&self, title: &str, has: [bool; N]) -> Option<String> {
        // What stands in brackets only explains, as in `From (YYYY-MM-DD)`.
        let before_brackets = title.split(['(', '[']).next().filter(|it| !it.trim().is_empty());
        let words = words(before_brackets.unwrap_or(title));
        if words.first().is_some_and(|first| first == "note") {
            return None;
        }
        let whole = words.concat();
        let core =
            String::from_iter(words.iter().filter(|it| !is_among(it, FILLERS)).map(|it| &**it));
        let is_like = |known: &str| {
            let known = String::from_iter(letters(known));
            is_near(&whole, &known) || is_near(&core, &known)
        };
        let shown = text::fit(title, 40);
        let as_text = format!("or call it `note {shown}` if it is only text");
        // `Project ID` and `Account no` are text, and so is a misspelling beside the real column.
        let is_meant = |&column: &usize| {
            let narrows = (1..self.first_value).contains(&column);
            self.titles[column].iter().any(|known| match narrows {
                true => is_like(known),
                false => !has[column] && is_near(&whole, &String::from_iter(letters(known))),
            })
        };
        if let Some(column) = (0..N).find(is_meant) {
            let meant = self.titles[column][0];
            return Some(format!(
                "the column `{shown}` is not known; call it `{meant}`, {as_text}"
            ));
        }
        let is_narrowing_word =
            |word: &String| NARROWING_WORDS.split(' ').any(|it| is_near(word, it));
        let lacks = |title: &str| self.column_titled(title).is_some_and(|column| !has[column]);
        let says = |any: &str| words.iter().any(|word| is_among(word, any));
        let narrows = self::words(title).iter().any(is_narrowing_word)
            || says(SHARE_WORDS)
            || says(FROM_WORDS) && lacks("from")
            || says(UNTIL_WORDS) && lacks("until")
            || says("first last final")
                && says("day date month")
                && (lacks("from") || lacks("until"))
            || [NARROWING_WORDS, NARROWING_TITLES, self.also_narrowing]
                .iter()
                .flat_map(|titles| titles.split_whitespace())
                .any(is_like)
            || title.trim() == "%";
        narrows.then(|| {
            format!(
                "the column `{shown}` would narrow the row, which only {} can do; remove it, {as_text}",
                self.narrowing_columns()
            )
        })
    }

    fn narrowing_columns(&self) -> String {
        let names = self.titles[1..self.first_value].iter().map(|names| format!("`{}`", names[0]));
        Vec::from_iter(names).join(", ")
    }
}

/// Gives each column of text a name of its own, such as `cost_centre_code`, `grant_2` or `column_7`.
#[derive(Default)]
struct Names {
    /// How often each has been asked for, by its letters.
    uses: HashMap<String, usize>,
}

impl Names {
    fn add(&mut self, title: &str, at: usize) -> String {
        let lower = title.to_lowercase();
        let words = lower.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        let mut name =
            String::from_iter(Vec::from_iter(words).join("_").chars().take(MAX_NAME_CHARS));
        if name.is_empty() {
            name = format!("column_{}", at + 1);
        }
        loop {
            let uses = self.uses.entry(letters(&name).collect()).or_default();
            *uses += 1;
            if *uses == 1 {
                return name;
            }
            name = format!("{name}_{uses}");
        }
    }
}

/// Whether a column has no title, or one under which a bare number would be odd.
pub fn is_for_words(title: &str) -> bool {
    let is_for_words = |word: &String| {
        ["note", "comment", "remark", "description"].iter().any(|it| is_near(word, it))
    };
    title.is_empty() || words(title).iter().any(is_for_words)
}
