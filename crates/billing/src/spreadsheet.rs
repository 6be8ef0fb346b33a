//! Reads a table that the finance office keeps, as people really save it.

use gpuacct_units::{decode, text};

/// How far down the header may be, since a title and notes may come first.
const MAX_LINES_BEFORE_HEADER: usize = 50;

/// A mistake in a mapping or in a list of awards.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct Error {
    pub line: usize,
    pub cause: String,
}

/// The columns of one kind of table. The first is the account.
pub struct Layout<const N: usize> {
    /// The titles of each column, in lower case and without spaces or punctuation.
    pub titles: [&'static [&'static str]; N],
    /// The columns from this one on give values. Those before it say what a row is for.
    pub first_value: usize,
    /// The columns from this one on may be repeated, and their cells may have line breaks.
    pub first_note: usize,
    /// The columns that hold numbers.
    pub numbers: &'static [usize],
    /// Says what a header needs: the account, and a column with a value.
    pub header: &'static str,
}

/// A row that is neither blank nor a comment.
pub struct Row<const N: usize> {
    pub line: usize,
    pub delimiter: u8,
    /// The cell of each column. It is empty if the file lacks the column.
    pub cells: [String; N],
}

/// The header line of a file, and what it says about the rows.
struct Header<const N: usize> {
    line: usize,
    delimiter: u8,
    cells: Vec<String>,
    /// Where each of the layout's columns is.
    places: [Option<usize>; N],
}

fn rows(text: &str, delimiter: u8) -> csv::StringRecordsIntoIter<&[u8]> {
    csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes())
        .into_records()
}

/// A cell without spaces around it, and without the quoting that keeps a spreadsheet from dropping leading zeros.
fn clean(cell: &str) -> String {
    let cell = cell.trim_matches(|c: char| c.is_whitespace() || c == '\u{200b}' || c == '\u{feff}');
    let quoted =
        cell.strip_prefix('=').unwrap_or(cell).strip_prefix('"').and_then(|c| c.strip_suffix('"'));
    quoted
        .or(cell.strip_prefix('\'').map(|c| c.strip_suffix('\'').unwrap_or(c)))
        .unwrap_or(cell)
        .trim()
        .to_owned()
}

/// A title as a [`Layout`] has it. The currency in `Amount (EUR)` is left out.
fn plain_title(cell: &str) -> String {
    let plain = cell.replace(|c: char| !c.is_alphanumeric(), "");
    let is_code = |rest: &str| rest.len() == 3 && rest.bytes().all(|it| it.is_ascii_uppercase());
    match plain.split_at_checked("amount".len()) {
        Some((word, rest)) if word.eq_ignore_ascii_case("amount") && is_code(rest) => {
            "amount".into()
        }
        _ => plain.to_lowercase(),
    }
}

impl<const N: usize> Layout<N> {
    /// Gives `visit` each row. What it fails with is the cause of an error on that row's line.
    pub fn read(
        &self,
        bytes: &[u8],
        mut visit: impl FnMut(Row<N>) -> Result<(), String>,
    ) -> Result<(), Error> {
        let text = decode::text(bytes).replace("\r\n", "\n").replace('\r', "\n");
        if let Some((before, _)) = text.split_once('\0') {
            let cause = "it has zero bytes, as UTF-16 without a byte order mark does; save it as \"CSV UTF-8\"";
            return Err(Error { line: 1 + before.matches('\n').count(), cause: cause.into() });
        }
        let header = self.find_header(&text)?;
        let body = text.splitn(header.line + 1, '\n').nth(header.line).unwrap_or("");
        for row in rows(body, header.delimiter) {
            let row = row.map_err(|error| Error { line: header.line, cause: error.to_string() })?;
            // The reader's position is before any blank lines that it skipped.
            let (before, offset) =
                row.position().map_or((1, 0), |at| (at.line() as usize, at.byte() as usize));
            let line = header.line
                + before
                + body.as_bytes()[offset..].iter().take_while(|&&byte| byte == b'\n').count();
            let refuse = |cause| Error { line, cause };
            if let Some(cells) = self.cells(&header, &row).map_err(refuse)? {
                visit(Row { line, delimiter: header.delimiter, cells }).map_err(refuse)?;
            }
        }
        Ok(())
    }

    fn find_header(&self, text: &str) -> Result<Header<N>, Error> {
        let lines = (1..).zip(text.lines()).take(MAX_LINES_BEFORE_HEADER);
        let mut tries =
            lines.flat_map(|(line, text)| [b',', b';', b'\t', b'|'].map(|d| (line, text, d)));
        let missing =
            || Err(Error { line: 1, cause: format!("there is no header with {}", self.header) });
        tries
            .find_map(|(line, text, delimiter)| self.header(line, text, delimiter))
            .unwrap_or_else(missing)
    }

    fn header(&self, line: usize, text: &str, delimiter: u8) -> Option<Result<Header<N>, Error>> {
        let cells: Vec<String> = rows(text, delimiter).next()?.ok()?.iter().map(clean).collect();
        let plain: Vec<_> = cells.iter().map(|cell| plain_title(cell)).collect();
        let matches = self.titles.map(|names| {
            (0..cells.len()).filter(|&at| names.contains(&&*plain[at])).collect::<Vec<_>>()
        });
        if matches[0].is_empty() || matches[self.first_value..].iter().all(Vec::is_empty) {
            return None;
        }
        Some(match matches[..self.first_note].iter().find(|places| places.len() > 1) {
            Some(places) => Err(Error {
                line,
                cause: format!("two columns mean `{}`; remove one", cells[places[0]]),
            }),
            None => Ok(Header {
                line,
                delimiter,
                cells,
                places: matches.map(|places| places.first().copied()),
            }),
        })
    }

    /// A number that was typed with a comma and without quotes. It shows by a second half that is no
    /// number of its own, such as `000`, or by a cell too many.
    fn cut_number(&self, header: &Header<N>, cells: &[String]) -> Option<String> {
        let places =
            Vec::from_iter(self.numbers.iter().filter_map(|&column| header.places[column]));
        let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|it| it.is_ascii_digit());
        places.iter().filter(|_| header.delimiter == b',').find_map(|&at| {
            let (first, second) = (cells.get(at)?, cells.get(at + 1)?);
            let group = second.split('.').next()?;
            let are_thousands = first.len() <= 3 && group.len() == 3;
            let is_padded = group == "000" || group.starts_with('0') && places.contains(&(at + 1));
            let is_extra = cells.len() > header.cells.len() && (are_thousands || second.len() < 3);
            (is_digits(first) && is_digits(group) && (are_thousands && is_padded || is_extra))
                .then(|| text::fit(&format!("{first},{second}"), 40))
        })
    }

    /// The cells of a row. None for a blank row, a comment or the header again.
    fn cells(
        &self,
        header: &Header<N>,
        row: &csv::StringRecord,
    ) -> Result<Option<[String; N]>, String> {
        let cells: Vec<String> = row.iter().map(clean).collect();
        let used =
            header.places.map(|at| at.and_then(|at| cells.get(at).cloned()).unwrap_or_default());
        let has_value = used[self.first_value..self.first_note].iter().any(|cell| !cell.is_empty());
        if cells.iter().all(String::is_empty)
            || cells == header.cells
            || cells[0].starts_with('#') && !has_value
        {
            return Ok(None);
        }
        // A note may have line breaks, unless it looks as if it has swallowed other rows.
        let holds_rows = |cell: &str| {
            cell.contains(char::from(header.delimiter)) && cell.matches('\n').count() > 1
        };
        if used[..self.first_note].iter().any(|cell| cell.contains('\n'))
            || row.iter().any(holds_rows)
        {
            return Err("a cell runs over several lines; is a closing quote missing?".into());
        }
        if let Some(number) = self.cut_number(header, &cells) {
            return Err(format!(
                "the number `{number}` is cut in two at its comma; put quotes around it"
            ));
        }
        if cells.iter().skip(header.cells.len()).any(|cell| !cell.is_empty()) {
            return Err("it has more cells than the header; put quotes around text that holds the separator".into());
        }
        match &*used[0] {
            "" => {
                Err("the account is empty; write it on every row, also under merged cells".into())
            }
            "*" => Err("`*` is not an account; give each account a row".into()),
            _ => Ok(Some(used)),
        }
    }
}
