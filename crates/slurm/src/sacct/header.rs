//! Finds the header of a dump, which says what its columns are and how its rows are written.

use std::cmp::Reverse;
use std::io;

use super::entry::{ADVICE, Options, invalid};
use super::fields;
use super::fixed::Widths;
use super::json;
use super::layout::Layout;
use super::lines::{Line, Lines};
use super::quoted::CsvReader;

const MAX_LINES_BEFORE_HEADER: u64 = 20;
/// About twice as many as sacct has.
const MAX_COLUMNS: usize = 256;
const USUAL_DELIMITERS: [&str; 4] = ["|", ",", "\t", ";"];

/// How rows are written.
pub enum Dialect {
    /// As by `sacct -P`, which escapes nothing.
    Unescaped,
    /// CSV, with quotes where they are needed.
    Quoted(Box<CsvReader>),
    /// As by sacct without `-P`.
    Fixed(Widths),
}

pub struct Header {
    pub layout: Layout,
    pub dialect: Dialect,
}

/// A line that has been split into titles.
struct Titles<'a> {
    titles: Vec<&'a str>,
    /// None if they are aligned with spaces.
    delimiter: Option<&'a str>,
}

impl Header {
    /// Finds the first header, or makes one from the options. None for an empty file.
    pub fn first(lines: &mut Lines, options: &Options) -> io::Result<Option<Self>> {
        if !options.fields.is_empty() {
            return Self::from_fields(lines, options).map(Some);
        }
        let mut is_empty = true;
        let mut json_line = None;
        while let Some(line) =
            lines.next_between_rows()?.filter(|line| line.number <= MAX_LINES_BEFORE_HEADER)
        {
            is_empty = false;
            if json::starts(line.bytes()) {
                json_line.get_or_insert(line.number);
            }
            if line.text.split_once('\r').is_some_and(|(first, _)| is_header(first, options)) {
                return Err(invalid(
                    "its lines end in a bare CR; run `tr '\\r' '\\n' <FILE | gpuacct import -`",
                ));
            }
            if let Some(header) = Self::at(&line, lines, options)? {
                return Ok(Some(header));
            }
        }
        if is_empty {
            return Ok(None);
        }
        if let Some(number) = json_line {
            return Err(invalid(format!(
                "it has other text before its JSON; run `tail -n +{number} FILE | gpuacct import -`"
            )));
        }
        Err(invalid(format!(
            "it has no header of sacct's; give --fields and --delimiter, or {ADVICE}"
        )))
    }

    fn from_fields(lines: &mut Lines, options: &Options) -> io::Result<Self> {
        let delimiter = options.delimiter.as_deref().unwrap_or("|");
        let mut titles = fields::titles(&options.fields).map_err(invalid)?;
        let first = lines.peek()?.map_or("", |line| &line.text);
        // `sacct -p` ends each row with a delimiter.
        if first.ends_with(delimiter) && first.matches(delimiter).count() >= titles.len() {
            titles.push("");
        }
        Self::delimited(&titles, delimiter).map_err(|why| invalid(format!("it {why}")))
    }

    /// The header that begins at `line`, if one does. It is an error if its rows cannot be used.
    pub fn at(line: &Line, lines: &mut Lines, options: &Options) -> io::Result<Option<Self>> {
        let Some(Titles { titles, delimiter }) = titles_of(&line.text, options) else {
            return Ok(None);
        };
        let header = match delimiter {
            Some(delimiter) => Self::delimited(&titles, delimiter),
            None => match lines.peek()?.and_then(|rule| Widths::of_rule(&rule.text)) {
                Some(widths) => {
                    lines.next()?;
                    Self::fixed(line, widths)
                }
                None if Layout::new(&titles, " ").is_err() => return Ok(None),
                None => {
                    Err(format!("is aligned with spaces, but has no dashes under it; {ADVICE}"))
                }
            },
        };
        header.map(Some).map_err(|why| invalid(format!("the header in line {} {why}", line.number)))
    }

    fn delimited(titles: &[&str], delimiter: &str) -> Result<Self, String> {
        if [":", "="].contains(&delimiter) {
            return Err(format!("has a delimiter that also stands inside values; {ADVICE}"));
        }
        let layout = layout(titles, delimiter)?;
        // sacct neither quotes its titles nor puts an index column first.
        let is_csv = delimiter == ","
            || titles[0].is_empty()
            || titles.iter().any(|title| title.starts_with('"'));
        let dialect = match delimiter.as_bytes() {
            &[byte] if is_csv => Dialect::Quoted(Box::new(CsvReader::new(byte))),
            _ => Dialect::Unescaped,
        };
        Ok(Self { layout, dialect })
    }

    fn fixed(line: &Line, widths: Widths) -> Result<Self, String> {
        let titles = widths.titles(line.bytes());
        let layout = layout(&Vec::from_iter(titles.iter().map(String::as_str)), " ")?;
        Ok(Self { layout, dialect: Dialect::Fixed(widths) })
    }

    /// Whether a line holds no value, like an empty row of a spreadsheet or the rule of a table.
    pub fn is_blank(&self, line: &str) -> bool {
        let is_filling = |c: char| match self.dialect {
            Dialect::Unescaped => c.is_whitespace(),
            _ => c.is_whitespace() || "\"-:".contains(c),
        };
        line.split(&self.layout.delimiter).all(|cell| cell.chars().all(is_filling))
    }
}

fn layout(titles: &[&str], delimiter: &str) -> Result<Layout, String> {
    if titles.len() > MAX_COLUMNS {
        return Err(format!("has more than the limit of {MAX_COLUMNS} columns"));
    }
    Layout::new(titles, delimiter)
        .map_err(|missing| format!("has no column for {}; {ADVICE}", missing.join(", ")))
}

pub fn is_header(line: &str, options: &Options) -> bool {
    titles_of(line, options).is_some()
}

/// Whether a row has another header inside it, as when the file before it had no last newline.
pub fn hides_other_header(row: &str, layout: &Layout) -> bool {
    let is_title = |title: &str| {
        row.match_indices(title).any(|(at, _)| {
            row[..at].trim_end_matches('"').ends_with(&layout.delimiter)
                || row[at + title.len()..].trim_start_matches('"').starts_with(&layout.delimiter)
        })
    };
    row.contains("JobID")
        && is_title("Start")
        && (is_title("AllocTRES") || is_title("AllocGRES"))
        && !row.replace('"', "").contains(&layout.titles())
}

/// Splits a line into titles, if it is a header.
fn titles_of<'a>(line: &'a str, options: &'a Options) -> Option<Titles<'a>> {
    let is_number = |text: &str| text.trim_start().starts_with(|c: char| c.is_ascii_digit());
    // Nearly every row is ruled out here. So is the command that made the dump.
    if is_number(line) || line.split('=').skip(1).any(is_number) || line.contains("sacct ") {
        return None;
    }
    let delimiters: Vec<Option<&str>> = match &options.delimiter {
        Some(given) => vec![Some(given)],
        None => {
            let guesses = between_first_words(line).into_iter().chain(USUAL_DELIMITERS);
            guesses.map(Some).chain([None]).collect()
        }
    };
    let split = |delimiter: Option<&'a str>| {
        let titles: Vec<_> = match delimiter {
            Some(delimiter) => line.split(delimiter).take(MAX_COLUMNS + 1).collect(),
            None => line.split_whitespace().take(MAX_COLUMNS + 1).collect(),
        };
        let known = titles.iter().filter(|title| fields::kind(title).is_some()).count();
        let is_header = known >= 3 && !titles.iter().any(|title| is_number(title));
        is_header.then_some((known, Titles { titles, delimiter }))
    };
    // Of equally good delimiters the first is taken, so that `||` is not read as `|`.
    let best = delimiters.into_iter().filter_map(split).min_by_key(|(known, _)| Reverse(*known));
    best.map(|(_, titles)| titles)
}

/// What stands between the first two words, since `sacct --delimiter` takes any text.
fn between_first_words(line: &str) -> Option<&str> {
    let rest = line.trim_start().trim_start_matches(|c: char| c.is_ascii_alphanumeric());
    let between = &rest[..rest.find(|c: char| c.is_ascii_alphabetic())?];
    Some(between.trim_matches([' ', '"'])).filter(|delimiter| !delimiter.is_empty())
}
