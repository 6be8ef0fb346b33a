//! Finance's table of who pays for each account, read as people really save it.

use std::collections::HashMap;

use gpuacct_units::{decode, text};
use serde::{Deserialize, Serialize};

/// How far down the header may be, since a title and notes may come first.
const MAX_LINES_BEFORE_HEADER: usize = 50;

/// The titles of each column: three for a [`Selector`], and then three for a [`Target`].
const COLUMNS: [&[&str]; 6] = [
    &["account", "slurmaccount", "accountname"],
    &["user", "username"],
    &["wckey"],
    &["project"],
    &["department", "dept"],
    &["costcentre", "costcenter"],
];

/// Who pays for a job.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Payer {
    /// The account, unless the mapping says otherwise.
    pub project: Option<String>,
    pub department: Option<String>,
    pub cost_centre: Option<String>,
    /// The site has a mapping, and no row of it applies.
    pub is_unmapped: bool,
}

/// A mistake in a mapping file.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct Error {
    pub line: usize,
    pub cause: String,
}

/// The jobs that a row applies to. Names are in lower case, and empty for any.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Selector {
    account: String,
    user: String,
    wckey: String,
}

/// The payer that a row names. A cell that was left empty is an empty text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Target {
    project: String,
    department: String,
    cost_centre: String,
}

/// The site's table of payers. The default is a site without one.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Mapping(Option<HashMap<Selector, Target>>);

/// The header line of a file, and what it says about the rows.
struct Header {
    line: usize,
    delimiter: u8,
    cells: Vec<String>,
    /// Where each of [`COLUMNS`] is.
    places: [Option<usize>; 6],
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

impl Header {
    fn find(text: &str) -> Result<Self, Error> {
        let lines = (1..).zip(text.lines()).take(MAX_LINES_BEFORE_HEADER);
        let mut tries =
            lines.flat_map(|(line, text)| [b',', b';', b'\t', b'|'].map(|d| (line, text, d)));
        let cause =
            "there is no header with `account` and one of `project`, `department` or `cost centre`";
        tries.find_map(Self::read).unwrap_or(Err(Error { line: 1, cause: cause.into() }))
    }

    fn read((line, text, delimiter): (usize, &str, u8)) -> Option<Result<Self, Error>> {
        let cells: Vec<String> = rows(text, delimiter).next()?.ok()?.iter().map(clean).collect();
        let plain: Vec<_> = cells
            .iter()
            .map(|c| c.replace(|c: char| !c.is_alphanumeric(), "").to_lowercase())
            .collect();
        let matches = COLUMNS.map(|names| {
            (0..cells.len()).filter(|&at| names.contains(&&*plain[at])).collect::<Vec<_>>()
        });
        if matches[0].is_empty() || matches[3..].iter().all(Vec::is_empty) {
            return None;
        }
        Some(match matches.iter().find(|places| places.len() > 1) {
            Some(places) => Err(Error {
                line,
                cause: format!("two columns mean `{}`; remove one", cells[places[0]]),
            }),
            None => Ok(Self {
                line,
                delimiter,
                cells,
                places: matches.map(|places| places.first().copied()),
            }),
        })
    }

    /// Reads a row. None for a blank row, a comment or the header again.
    fn parse_row(&self, row: &csv::StringRecord) -> Result<Option<(Selector, Target)>, String> {
        let cells: Vec<String> = row.iter().map(clean).collect();
        let used =
            self.places.map(|at| at.and_then(|at| cells.get(at).cloned()).unwrap_or_default());
        let has_line_break = used.iter().any(|cell| cell.contains('\n'));
        let [account, user, wckey, project, department, cost_centre] = used;
        let target = Target { project, department, cost_centre };
        let has_target = target != Target::default();
        if cells.iter().all(String::is_empty)
            || cells == self.cells
            || cells[0].starts_with('#') && !has_target
        {
            return Ok(None);
        }
        // A note may have line breaks, unless it looks as if it has swallowed other rows.
        let holds_rows = |cell: &str| {
            cell.contains(char::from(self.delimiter)) && cell.matches('\n').count() > 1
        };
        if has_line_break || row.iter().any(holds_rows) {
            return Err("a cell runs over several lines; is a closing quote missing?".into());
        }
        if cells.iter().skip(self.cells.len()).any(|cell| !cell.is_empty()) {
            return Err("it has more cells than the header; put quotes around text that holds the separator".into());
        }
        if account.is_empty() {
            return Err(
                "the account is empty; write it on every row, also under merged cells".into()
            );
        }
        if !has_target {
            let account = text::fit(&account, 40);
            return Err(format!(
                "`{account}` gets no project, department or cost centre; fill one in, or remove the row"
            ));
        }
        if account == "*" {
            return Err("`*` is not an account; give each account a row".into());
        }
        let [account, user, wckey] = [account, user, wckey]
            .map(|cell| if cell == "*" { String::new() } else { cell.to_lowercase() });
        Ok(Some((Selector { account, user, wckey }, target)))
    }
}

impl Mapping {
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        let text = decode::text(bytes).replace("\r\n", "\n").replace('\r', "\n");
        if let Some((before, _)) = text.split_once('\0') {
            let cause = "it has zero bytes, as UTF-16 without a byte order mark does; save it as \"CSV UTF-8\"";
            return Err(Error { line: 1 + before.matches('\n').count(), cause: cause.into() });
        }
        let header = Header::find(&text)?;
        let body = text.splitn(header.line + 1, '\n').nth(header.line).unwrap_or("");
        let mut entries = HashMap::new();
        let mut first_lines = HashMap::new();
        for row in rows(body, header.delimiter) {
            let row = row.map_err(|error| Error { line: header.line, cause: error.to_string() })?;
            // The reader's position is before any blank lines that it skipped.
            let (before, offset) =
                row.position().map_or((1, 0), |at| (at.line() as usize, at.byte() as usize));
            let line = header.line
                + before
                + body.as_bytes()[offset..].iter().take_while(|&&byte| byte == b'\n').count();
            let refuse = |cause| Error { line, cause };
            let Some((selector, target)) = header.parse_row(&row).map_err(refuse)? else {
                continue;
            };
            let first_line = *first_lines.entry(selector.clone()).or_insert(line);
            if entries
                .insert(selector.clone(), target.clone())
                .is_some_and(|earlier| earlier != target)
            {
                let account = text::fit(&selector.account, 40);
                return Err(refuse(format!(
                    "`{account}` is mapped differently on line {first_line}; keep one of them"
                )));
            }
        }
        Ok(Self(Some(entries)))
    }

    /// Who pays for a job. A row with a wckey goes before one with a user, and that before the
    /// account's own. An empty cell is filled from the next row that applies.
    pub fn payer(&self, account: Option<&str>, user: Option<&str>, wckey: Option<&str>) -> Payer {
        let mut rows = Vec::new();
        if let Some(entries) = &self.0 {
            for (user, wckey) in [(user, wckey), (None, wckey), (user, None), (None, None)] {
                let [account, user, wckey] =
                    [account, user, wckey].map(|name| name.unwrap_or("").to_lowercase());
                rows.extend(entries.get(&Selector { account, user, wckey }));
            }
        }
        let first = |cell: fn(&Target) -> &String| {
            rows.iter().map(|row| cell(row)).find(|cell| !cell.is_empty()).cloned()
        };
        Payer {
            project: first(|row| &row.project).or(account.map(Into::into)),
            department: first(|row| &row.department),
            cost_centre: first(|row| &row.cost_centre),
            is_unmapped: self.0.is_some() && rows.is_empty(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = include_str!("../samples/mapping.csv");

    #[test]
    fn rows_apply_from_the_most_specific() {
        let mapping = Mapping::parse(CLEAN.as_bytes()).unwrap();
        let told = |account, user, wckey| {
            let payer = mapping.payer(Some(account), Some(user), wckey);
            [payer.project, payer.department, payer.cost_centre]
                .map(Option::unwrap_or_default)
                .join("/")
        };
        assert_eq!(told("Physics", "alice", None), "Tøkamak/Science/0042");
        assert_eq!(told("physics", "bob", None), "Guest/Science/0042");
        assert_eq!(told("physics", "bob", Some("eu")), "Grant, EU/Science/77");
        assert_eq!(told("other", "bob", None), "other//");
        assert!(mapping.payer(Some("other"), None, None).is_unmapped);
    }

    #[test]
    fn a_file_as_people_save_it_reads_like_a_clean_one() {
        let messy = "sep=;\r\nAccounts, 2026;;\r\n;;;\r\n\r\nCost Center; ACCOUNT ;Notes;User;WCKey;Project;Dept;\r\n\
            =\"0042\";physics\u{a0};\"two\r\nlines\";*;;Tøkamak;Science;\r\n;;;;;;\r\n;Physics;;bob;;Guest\r\n77;physics;;;eu;Grant, EU;;\r\n";
        let utf16 = |bom: &str| {
            format!("{bom}{}", messy.replace(';', "\t"))
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect()
        };
        let windows_1252 = messy.chars().map(|c| c as u8).collect();
        let saved: [Vec<u8>; 4] = [
            format!("\u{feff}{messy}").into(),
            windows_1252,
            utf16("\u{feff}"),
            CLEAN.replace('\n', "\r").into(),
        ];
        for bytes in saved {
            assert_eq!(Mapping::parse(&bytes), Mapping::parse(CLEAN.as_bytes()));
        }
        let unmarked: Vec<u8> = utf16("");
        assert!(Mapping::parse(&unmarked).unwrap_err().cause.contains("save it as \"CSV UTF-8\""));
    }

    #[test]
    fn what_is_ambiguous_gets_its_line_and_cause() {
        for (added, cause) in [
            ("\nPHYSICS,,,Other", "mapped differently on line 2"),
            ("\n,carol,,Merged", "the account is empty"),
            ("\nbio,,,Cells, Tissues,Science,1", "more cells than the header"),
            ("\nbio,,,\"Open\nchem,,,X\n", "closing quote"),
            ("\nTotal: 3 accounts", "gets no project"),
        ] {
            let error = Mapping::parse(format!("{CLEAN}{added}").as_bytes()).unwrap_err();
            assert!(error.line == 6 && error.cause.contains(cause), "{error}");
        }
        assert!(
            Mapping::parse(b"account,project,Project").unwrap_err().cause.contains("two columns")
        );
        assert!(Mapping::parse(b"physics,Tokamak").unwrap_err().cause.contains("no header"));
    }
}
