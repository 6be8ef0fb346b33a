//! Reads a table that the finance office keeps, as people really save it.
//!
//! `records` cuts the text into cells, and `titles` says what each column means. No filled cell is
//! dropped: it goes to one of the layout's columns, is kept among the other cells, or is refused.

mod records;
#[cfg(test)]
mod tests;
mod titles;

use std::collections::BTreeMap;

use gpuacct_units::name::Name;
use gpuacct_units::{decode, text};

pub(crate) use self::records::MAX_ROW_BYTES;
use self::records::{Record, Records};
use self::titles::{Meaning, currency_in};
use crate::days::DateOrder;
use crate::other_cells::OtherCells;

/// How far down the header may be, since a title and notes may come first.
const MAX_LINES_BEFORE_HEADER: usize = 50;
/// These three keep a table within 200 MB of memory.
pub const MAX_BYTES: usize = 16 << 20;
const MAX_ROWS: usize = 100_000;
const MAX_FILLED_CELLS: usize = 1_000_000;
const TOO_MANY_CELLS: &str =
    "it has more cells than the header; put quotes around text that holds the separator";

/// A mistake in a mapping or in a list of awards.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct Error {
    pub line: usize,
    pub cause: String,
}

/// The columns of one kind of table. The first is the account.
pub struct Layout<const N: usize> {
    /// The titles of each column. Case, spaces and punctuation do not count. Errors name the first.
    pub titles: [&'static [&'static str]; N],
    /// The columns from this one on give values. Those before it say what a row is for.
    pub first_value: usize,
    /// The columns from this one on may be repeated, and their cells may have line breaks.
    pub first_note: usize,
    /// The columns that hold numbers.
    pub numbers: &'static [usize],
    /// Titles that would narrow a row in this kind of table only, with spaces between them.
    pub also_narrowing: &'static str,
    /// Says what a header needs: the account, and a column with a value.
    pub header: &'static str,
}

/// The titles that both kinds of table have.
pub const ACCOUNT: &[&str] = &["account", "slurm account", "account name"];
pub const CLUSTER: &[&str] = &["cluster", "slurm cluster", "cluster name"];
pub const FROM: &[&str] = &["from", "valid from", "start", "start date"];
pub const UNTIL: &[&str] =
    &["until", "until inclusive", "valid until", "to", "valid to", "end", "end date"];

/// A row that is neither blank nor a comment.
pub struct Row<'a, const N: usize> {
    pub line: usize,
    pub delimiter: u8,
    pub date_order: DateOrder,
    /// The code in a title such as `Amount (EUR)`.
    pub currency: Option<[u8; 3]>,
    /// The cell of each column. It is empty if the file lacks the column.
    pub cells: [&'a str; N],
    /// The further cells of the columns that are repeated, each with its column.
    pub repeats: Vec<(usize, &'a str)>,
    pub other: OtherCells,
}

/// The header of a file, and what it says about the rows.
struct Header {
    delimiter: u8,
    date_order: DateOrder,
    currency: Option<[u8; 3]>,
    titles: Vec<String>,
    meanings: Vec<Meaning>,
}

/// A cell without spaces around it, and without the quoting that keeps a spreadsheet from dropping leading zeros.
fn clean(cell: &str) -> &str {
    let cell = cell.trim_matches(|c: char| c.is_whitespace() || c == '\u{200b}' || c == '\u{feff}');
    let quoted =
        cell.strip_prefix('=').unwrap_or(cell).strip_prefix('"').and_then(|c| c.strip_suffix('"'));
    quoted
        .or(cell.strip_prefix('\'').map(|c| c.strip_suffix('\'').unwrap_or(c)))
        .unwrap_or(cell)
        .trim()
}

/// The name in a cell that narrows a row. It is empty if the cell allows any.
pub fn name_or_any(cell: &str) -> Name {
    if cell == "*" { Name::default() } else { cell.into() }
}

/// The same for the column `cluster`.
pub fn cluster(cell: &str) -> Result<Name, String> {
    if cell.contains(|c: char| c.is_whitespace() || ",;|/+".contains(c)) {
        let shown = text::fit(cell, 40);
        return Err(format!("`cluster` is `{shown}`; name one cluster, or leave it empty for all"));
    }
    Ok(name_or_any(cell))
}

/// A file's text, with `\n` at the end of each line. That is changed in place, since the text can be large.
fn text_of(bytes: &[u8]) -> Result<String, Error> {
    let (mut bytes, mut before) = (decode::text(bytes).into_bytes(), 0);
    if bytes.len() > MAX_BYTES {
        let cause = format!(
            "its text is over the limit of {} MiB; remove what is no longer needed",
            MAX_BYTES >> 20
        );
        return Err(Error { line: 1, cause });
    }
    bytes.retain_mut(|byte| {
        let is_second_half = (std::mem::replace(&mut before, *byte), *byte) == (b'\r', b'\n');
        if *byte == b'\r' {
            *byte = b'\n';
        }
        !is_second_half
    });
    let text = String::from_utf8(bytes).expect("only line ends have changed");
    if let Some((before, _)) = text.split_once('\0') {
        let cause =
            "it has zero bytes, as UTF-16 without a byte order mark does; save it as \"CSV UTF-8\"";
        return Err(Error { line: 1 + before.matches('\n').count(), cause: cause.into() });
    }
    Ok(text)
}

impl<const N: usize> Layout<N> {
    /// Gives `visit` each row. What it fails with is the cause of an error on that row's line.
    /// Returns the names of the columns that are kept as text.
    pub fn read(
        &self,
        bytes: &[u8],
        mut visit: impl FnMut(Row<N>) -> Result<(), String>,
    ) -> Result<Vec<String>, Error> {
        let text = text_of(bytes)?;
        let (mut header, mut records) = self.find_header(&text)?;
        header.date_order = self.date_order(&header, self.find_header(&text)?.1);
        let (mut rows, mut filled_cells) = (0, 0);
        let mut widths = Widths::default();
        while let Some(record) = records.read()? {
            let refuse = |cause| Error { line: record.line, cause };
            let Some(row) = self.row(&header, &record).map_err(refuse)? else { continue };
            rows += 1;
            filled_cells += record.cells.iter().filter(|cell| !cell.is_empty()).count();
            if rows > MAX_ROWS || filled_cells > MAX_FILLED_CELLS {
                return Err(refuse(format!(
                    "the file is over the limit of {MAX_ROWS} rows or {MAX_FILLED_CELLS} filled cells; remove what is no longer needed"
                )));
            }
            widths.add(&record);
            visit(row).map_err(refuse)?;
        }
        if widths.most > header.titles.len() && (rows == 1 || widths.fewest < Some(widths.most)) {
            return Err(Error { line: widths.line_with_most, cause: TOO_MANY_CELLS.into() });
        }
        let name = |(at, meaning): (usize, _)| match meaning {
            Meaning::Other(name) if !header.titles[at].is_empty() || at < widths.filled => {
                Some(name)
            }
            _ => None,
        };
        Ok(header.meanings.into_iter().enumerate().filter_map(name).collect())
    }

    /// What the file's dates say about their order. A bad row is reported when its turn comes.
    fn date_order(&self, header: &Header, mut records: Records) -> DateOrder {
        let is_date = |meaning: &Meaning| matches!(*meaning, Meaning::Known(column) if [FROM, UNTIL].contains(&self.titles[column]));
        let places =
            Vec::from_iter((0..header.meanings.len()).filter(|&at| is_date(&header.meanings[at])));
        let mut order = DateOrder::default();
        while !places.is_empty()
            && let Ok(Some(record)) = records.read()
        {
            let cells = places.iter().filter_map(|&at| record.cells.get(at));
            cells.filter(|cell| cell.contains('/')).for_each(|cell| order.learn_from(clean(cell)));
        }
        order
    }

    /// The header, and the rows after it.
    fn find_header<'a>(&self, text: &'a str) -> Result<(Header, Records<'a>), Error> {
        let starts = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1));
        for (line, start) in (1..).zip(starts).take(MAX_LINES_BEFORE_HEADER) {
            for delimiter in [b',', b';', b'\t', b'|'] {
                let mut records = Records::new(&text[start..], line, delimiter);
                if let Ok(Some(record)) = records.read()
                    && let Some(header) = self.header(&record, delimiter)?
                {
                    return Ok((header, records));
                }
            }
        }
        Err(Error { line: 1, cause: format!("there is no header with {}", self.header) })
    }

    fn header(&self, record: &Record, delimiter: u8) -> Result<Option<Header>, Error> {
        let titles = Vec::from_iter(record.cells.iter().map(|cell| clean(cell)));
        let mut counts = [0; N];
        let known = titles.iter().filter_map(|title| Some((self.column_titled(title)?, title)));
        known.clone().for_each(|(column, _)| counts[column] += 1);
        if counts[0] == 0 || counts[self.first_value..].iter().all(|&count| count == 0) {
            return Ok(None);
        }
        let refuse = |cause| Err(Error { line: record.line, cause });
        if let Some((_, title)) = { known }.find(|it| it.0 < self.first_note && counts[it.0] > 1) {
            return refuse(format!("two columns mean `{}`; remove one", text::fit(title, 40)));
        } else if titles.iter().any(|it| it.contains('\n') && it.contains(char::from(delimiter))) {
            return refuse("a title runs over several lines; is a closing quote missing?".into());
        }
        let meanings = self.meanings(&titles);
        Ok(Some(Header {
            delimiter,
            date_order: DateOrder::default(),
            currency: titles.iter().find_map(|it| currency_in(it)?.into_bytes().try_into().ok()),
            titles: titles.into_iter().map(Into::into).collect(),
            meanings,
        }))
    }

    /// A number that was typed with a comma and without quotes. The cell after it then holds three
    /// digits, or cents. If that cell is for a number too, only a leading zero shows the cut.
    fn cut_number(&self, header: &Header, record: &Record) -> Option<String> {
        let is_number = |at: usize| matches!(header.meanings.get(at), Some(Meaning::Known(column)) if self.numbers.contains(column));
        let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|it| it.is_ascii_digit());
        let is_too_wide = record.cells.len() > header.titles.len();
        let mut places = (0..record.cells.len()).filter(|&at| is_number(at));
        places.find_map(|at| {
            let (first, second) = (record.cells[at].trim_start(), *record.cells.get(at + 1)?);
            let both = format!("{first},{second}");
            let whole = first.trim_start_matches(|c: char| c.is_whitespace() || "$€£¥".contains(c));
            let group = second.split(['.', ' ', '\u{a0}', '$', '€', '£', '¥']).next()?;
            let are_thousands = whole.len() <= 3 && group.len() == 3;
            let are_cents = group.len() <= 2 && !second.contains('.');
            let is_cut = if is_too_wide {
                are_thousands || are_cents
            } else if is_number(at + 1) {
                (are_thousands || are_cents) && group.len() > 1 && group.starts_with('0')
            } else {
                let is_for_words =
                    header.titles.get(at + 1).is_some_and(|it| titles::is_for_words(it));
                are_thousands || are_cents && is_for_words
            };
            let has_digits = is_digits(&whole.replace(['.', ' '], "")) && is_digits(group);
            (header.delimiter == b',' && has_digits && is_cut && record.raw.contains(&both))
                .then(|| text::fit(&both, 40))
        })
    }

    /// None for a blank row, a comment or the header again.
    fn row<'a>(&self, header: &Header, record: &Record<'a>) -> Result<Option<Row<'a, N>>, String> {
        let all = record.cells.iter().map(|cell| clean(cell));
        let (mut cells, mut repeats, mut other) = ([""; N], Vec::new(), BTreeMap::new());
        let mut refusal = None;
        for (cell, meaning) in all.clone().zip(&header.meanings).filter(|it| !it.0.is_empty()) {
            match meaning {
                &Meaning::Known(column) if cells[column].is_empty() => cells[column] = cell,
                &Meaning::Known(column) => repeats.push((column, cell)),
                Meaning::Other(name) => drop(other.insert(&**name, cell)),
                Meaning::Refused(cause) => refusal = refusal.or((cell != "*").then_some(cause)),
            }
        }
        let has_value =
            cells[self.first_value..self.first_note].iter().any(|cell| !cell.is_empty());
        if all.clone().all(str::is_empty)
            || all.clone().eq(&header.titles)
            || clean(record.cells[0]).starts_with('#') && !has_value
        {
            return Ok(None);
        }
        // A note may have line breaks, unless it looks as if it has swallowed other rows.
        let holds_rows = |cell: &&str| {
            cell.contains(char::from(header.delimiter)) && cell.matches('\n').count() > 1
        };
        if cells[..self.first_note].iter().any(|cell| cell.contains('\n'))
            || record.cells.iter().any(holds_rows)
        {
            return Err("a cell runs over several lines; is a closing quote missing?".into());
        } else if let Some(number) = self.cut_number(header, record) {
            return Err(format!(
                "the number `{number}` is cut in two at its comma; put quotes around it, or around each half if they are two cells"
            ));
        } else if all.skip(header.titles.len()).any(|cell| !cell.is_empty()) {
            return Err(TOO_MANY_CELLS.into());
        } else if let Some(cause) = refusal {
            return Err(cause.clone());
        }
        match cells[0] {
            "" => {
                Err("the account is empty; write it on every row, also under merged cells".into())
            }
            "*" => Err("`*` is not an account; give each account a row".into()),
            _ => {
                let Header { delimiter, date_order, currency, .. } = *header;
                Ok(Some(Row {
                    line: record.line,
                    delimiter,
                    date_order,
                    currency,
                    cells,
                    repeats,
                    other: OtherCells::new(other),
                }))
            }
        }
    }
}

/// How many cells the rows have. Some programs end every row with a separator. If only some rows
/// have more cells than the header, a separator in their text has moved the cells after it, even
/// if the last ones are empty.
#[derive(Default)]
struct Widths {
    fewest: Option<usize>,
    most: usize,
    line_with_most: usize,
    /// Every cell after so many is empty.
    filled: usize,
}

impl Widths {
    fn add(&mut self, Record { line, cells, .. }: &Record) {
        self.fewest = Some(self.fewest.unwrap_or(usize::MAX).min(cells.len()));
        if cells.len() > self.most {
            (self.most, self.line_with_most) = (cells.len(), *line);
        }
        let last_filled = cells.iter().rposition(|cell| !clean(cell).is_empty());
        self.filled = self.filled.max(last_filled.map_or(0, |at| at + 1));
    }
}
