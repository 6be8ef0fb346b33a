//! Writes rows as a table, CSV, pipe-separated text or JSON. All of them stream.

mod cell;
pub mod common_fields;
pub mod field;
pub mod findings;
pub mod html;
pub mod table;

use std::io::{self, BufWriter, Write};

use anstyle::Style;
use anyhow::Result;
use gpuacct_units::period::Zone;
use gpuacct_units::text;
use serde_json::Value;

pub use cell::{Cell, Unit, clock_time};
pub use field::Field;
use table::{BOLD, Table};

const JSON_SCHEMA: u32 = 1;
/// A longer table is written a block at a time, so a later block's columns can be wider.
const TABLE_BLOCK_ROWS: usize = 20_000;
const MAX_TEXT_COLUMNS: usize = 24;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Output")]
pub struct Output {
    /// Print one JSON object, in base units
    #[arg(long, group = "style")]
    json: bool,
    /// Print CSV: a header and data rows only
    #[arg(long, group = "style")]
    csv: bool,
    /// Like CSV, but separated by |
    #[arg(short = 'P', long, group = "style")]
    parsable2: bool,
    /// Print a table
    #[arg(long, group = "style")]
    table: bool,
    /// Leave out the header, and a table's total
    #[arg(short, long)]
    noheader: bool,
    /// Print these fields; start with + to add to the usual ones
    #[arg(short = 'o', long, value_delimiter = ',', value_name = "FIELDS")]
    format: Vec<String>,
    /// Separate CSV fields with this: , or ; or tab [default: , but ; with a decimal comma]
    #[arg(long, alias = "delimiter", value_name = "CHAR", value_parser = separator)]
    separator: Option<u8>,
    /// The decimal mark in CSV
    #[arg(long, alias = "decimal", value_name = "CHAR", default_value = ".", value_parser = [".", ","])]
    decimal_mark: String,
}

fn separator(text: &str) -> Result<u8, &'static str> {
    match text {
        "," | ";" | "|" | "\t" => Ok(text.as_bytes()[0]),
        "tab" | "\\t" => Ok(b'\t'),
        _ => Err("the separator is one of , ; | or tab"),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Table,
    Csv,
    Pipes,
    Json,
}

impl Output {
    /// None if the command is free to choose.
    pub fn asked_format(&self) -> Option<Format> {
        let flags =
            [(self.json, Format::Json), (self.csv, Format::Csv), (self.parsable2, Format::Pipes)];
        flags.into_iter().chain([(self.table, Format::Table)]).find(|(set, _)| *set).map(|(_, f)| f)
    }

    pub fn is_focus(&self) -> bool {
        matches!(&self.format[..], [only] if only.eq_ignore_ascii_case("focus"))
    }

    /// With all fields, in the one form that the specification allows.
    pub fn for_focus(&self) -> Result<Self> {
        let is_plain = self.decimal_mark == "."
            && self.asked_format().is_none_or(|format| format == Format::Csv);
        anyhow::ensure!(
            is_plain,
            crate::UsageError(
                "FOCUS is CSV with a decimal point; leave the other output flags out".into()
            )
        );
        Ok(Self { format: vec![], ..self.clone() })
    }

    pub fn names_fields(&self) -> bool {
        !self.format.is_empty()
    }

    pub fn open<'a, T>(&self, sheet: Sheet<'a, T>) -> Result<Writer<'a, T>> {
        let format = self.asked_format().unwrap_or(sheet.default_format);
        let mut fields = Vec::new();
        if self.format.first().is_none_or(|first| first.starts_with('+')) {
            fields = match format {
                Format::Table => sheet
                    .in_table
                    .iter()
                    .map(|n| field::find(sheet.fields, n))
                    .collect::<Result<_>>()?,
                _ => sheet
                    .fields
                    .iter()
                    .filter(|f| f.is_usual && (format == Format::Json || !f.is_nested))
                    .collect(),
            };
        }
        for typed in &self.format {
            // sacct's width, as in `JobName%30`, is not needed: named fields are never cut.
            let field = field::find(sheet.fields, typed.split('%').next().unwrap_or(typed))?;
            if fields.iter().all(|chosen| chosen.name != field.name) {
                fields.push(field);
            }
        }
        let table = Table::new(fields.len(), (!self.names_fields()).then_some(MAX_TEXT_COLUMNS));
        let (zone, has_header) = (sheet.zone, !self.noheader);
        let has_comma = self.decimal_mark == ",";
        let separator = self.separator.unwrap_or(if has_comma { b';' } else { b',' });
        Ok(Writer {
            format,
            separator,
            has_comma,
            fields,
            has_header,
            zone,
            table,
            rows: 0,
            out: stdout(),
        })
    }
}

/// Buffered, and without colour unless it is a terminal and `NO_COLOR` is unset.
pub fn stdout() -> Box<dyn Write> {
    Box::new(BufWriter::new(anstream::AutoStream::auto(io::stdout().lock())))
}

/// What a command has to show.
pub struct Sheet<'a, T> {
    pub fields: &'a [Field<T>],
    /// The names of a table's usual fields.
    pub in_table: &'a [&'a str],
    pub default_format: Format,
    pub zone: &'a Zone,
}

/// What follows the rows.
#[derive(Default)]
pub struct Footer {
    pub total: Vec<(&'static str, Cell)>,
    /// Further members of the JSON object.
    pub extra: Vec<(&'static str, Value)>,
    /// Under a table.
    pub caption: Vec<String>,
    /// On stderr, if there are no rows.
    pub if_empty: Option<String>,
}

/// The values of `fields` for `row`, for [`Footer::total`].
pub fn cells<T>(fields: &[Field<T>], row: &T) -> Vec<(&'static str, Cell)> {
    fields.iter().map(|field| (field.name, field.of(row))).collect()
}

/// Writes nothing before the first row, so that a failed question leaves stdout empty.
pub struct Writer<'a, T> {
    format: Format,
    separator: u8,
    /// As the decimal mark.
    has_comma: bool,
    fields: Vec<&'a Field<T>>,
    has_header: bool,
    zone: &'a Zone,
    table: Table,
    rows: usize,
    out: Box<dyn Write>,
}

impl<T> Writer<'_, T> {
    fn begin(&mut self) -> io::Result<()> {
        match self.format {
            Format::Json => write!(self.out, "{{\"schema\":{JSON_SCHEMA},\"rows\":[")?,
            _ if !self.has_header => {}
            Format::Table => self.table.header(self.fields.iter().map(|field| field.title)),
            Format::Csv | Format::Pipes => {
                self.delimited(self.fields.iter().map(|field| field.name.to_owned()).collect())?;
            }
        }
        Ok(())
    }

    fn delimited(&mut self, values: Vec<String>) -> io::Result<()> {
        if self.format == Format::Pipes {
            // Readers of this format split at every pipe and know no quoting.
            let values: Vec<_> = values.iter().map(|value| value.replace('|', "¦")).collect();
            return writeln!(self.out, "{}", values.join("|"));
        }
        let mut line = csv::WriterBuilder::new()
            .delimiter(self.separator)
            .buffer_capacity(512)
            .from_writer(Vec::new());
        line.write_record(values)?;
        self.out.write_all(&line.into_inner().map_err(|error| error.into_error())?)
    }

    pub fn row(&mut self, row: &T) -> io::Result<()> {
        if self.rows == 0 {
            self.begin()?;
        }
        self.rows += 1;
        let cells: Vec<Cell> = self.fields.iter().map(|field| field.of(row)).collect();
        match self.format {
            Format::Table => {
                self.table.row(&cells, Style::new(), self.zone);
                if self.rows.is_multiple_of(TABLE_BLOCK_ROWS) {
                    self.table.flush(&mut self.out)?;
                }
            }
            Format::Csv | Format::Pipes => {
                let value = |cell: &Cell| match cell.for_csv(self.zone) {
                    number if self.has_comma && cell.is_quantity() => number.replace('.', ","),
                    value => value,
                };
                self.delimited(cells.iter().map(value).collect())?;
            }
            Format::Json => {
                let members = self.fields.iter().map(|field| field.name).zip(cells);
                write!(
                    self.out,
                    "{}\n{}",
                    if self.rows > 1 { "," } else { "" },
                    json_object(members)
                )?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self, footer: Footer) -> io::Result<()> {
        if self.rows == 0 {
            footer.if_empty.iter().for_each(crate::note);
            self.begin()?;
        }
        match self.format {
            Format::Json => {
                write!(self.out, "\n],\"total\":{}", json_object(footer.total))?;
                for (name, value) in footer.extra {
                    write!(self.out, ",\n\"{name}\":{}", json_text(&value))?;
                }
                writeln!(self.out, "}}")?;
            }
            Format::Table if self.rows > 0 => self.finish_table(footer)?,
            _ => {}
        }
        self.out.flush()
    }

    fn finish_table(&mut self, footer: Footer) -> io::Result<()> {
        if self.has_header && !footer.total.is_empty() {
            let total = |(position, field): (usize, &&Field<T>)| {
                let known = footer.total.iter().find(|(name, _)| *name == field.name);
                known.map_or(if position == 0 { "Total" } else { "" }.into(), |(_, cell)| {
                    cell.clone()
                })
            };
            let cells: Vec<Cell> = self.fields.iter().enumerate().map(total).collect();
            self.table.row(&cells, BOLD, self.zone);
        }
        self.table.write(&mut self.out, "")?;
        for line in
            footer.caption.iter().filter(|_| self.has_header).flat_map(|l| text::wrap(l, 80))
        {
            writeln!(self.out, "{line}")?;
        }
        Ok(())
    }

    /// The rows of a table as plain text, for a caller that puts them on the screen itself.
    pub fn table_of(mut self, rows: &[T]) -> io::Result<String> {
        rows.iter().try_for_each(|row| self.row(row))?;
        let mut plain = anstream::StripStream::new(Vec::new());
        self.table.write(&mut plain, "")?;
        Ok(String::from_utf8_lossy(&plain.into_inner()).into())
    }

    pub fn write_all(mut self, rows: &[T], footer: Footer) -> io::Result<()> {
        rows.iter().try_for_each(|row| self.row(row))?;
        self.finish(footer)
    }
}

/// Keeps the members in order.
fn json_object(members: impl IntoIterator<Item = (&'static str, Cell)>) -> String {
    let member =
        |(name, cell): (&str, Cell)| format!("\"{name}\":{}", json_text(&cell.into_json()));
    format!("{{{}}}", members.into_iter().map(member).collect::<Vec<_>>().join(","))
}

/// Also escapes what JSON allows raw but a terminal would act on.
fn json_text(value: &Value) -> String {
    let json = value.to_string();
    if !json.contains(text::is_harmful) {
        return json;
    }
    let escape =
        |c| if text::is_harmful(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    json.chars().map(escape).collect()
}
