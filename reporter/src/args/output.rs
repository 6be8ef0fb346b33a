//! The flags that choose the output's format and fields.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};
use gpuacct_units::period::Zone;

use crate::messages::{UsageError, note};
use crate::output::{Field, Format, RowWriter, WriterSettings, field};

/// A table cuts longer text short, unless the user named the fields.
const MAX_TEXT_COLUMNS: usize = 24;

/// Some commands open a writer more than once. Notes on the fields come only the first time.
static HAS_OPENED: AtomicBool = AtomicBool::new(false);

/// The rows that a command can print, and how it prints them when no flag says otherwise.
pub struct TableSpec<'a, T> {
    pub fields: &'a [Field<T>],
    /// The names of the fields that [`Format::Table`] shows by default.
    pub in_table: &'a [&'a str],
    /// The same for CSV, if that is not to have every default field.
    pub in_csv: Option<&'a [&'a str]>,
    pub default_format: Format,
    /// A table does not cut its text short.
    pub keeps_long_text: bool,
    pub zone: &'a Zone,
}

impl<'a, T> TableSpec<'a, T> {
    /// A spec whose default format is a table.
    pub fn new(fields: &'a [Field<T>], in_table: &'a [&'a str], zone: &'a Zone) -> Self {
        Self {
            fields,
            in_table,
            in_csv: None,
            default_format: Format::Table,
            keeps_long_text: false,
            zone,
        }
    }

    fn default_fields(&self, format: Format) -> Result<Vec<&'a Field<T>>> {
        let names = match format {
            Format::Table => Some(self.in_table),
            Format::Csv | Format::Pipes => self.in_csv,
            Format::Json => None,
        };
        if let Some(names) = names {
            return names.iter().map(|name| Ok(field::find(self.fields, name)?)).collect();
        }
        let is_printed = |field: &&Field<T>| {
            if format == Format::Json { field.is_default } else { field.is_default_in_csv() }
        };
        Ok(self.fields.iter().filter(is_printed).collect())
    }
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Output")]
pub struct OutputArgs {
    /// Print one JSON object, in base units
    #[arg(long, group = "style")]
    json: bool,
    /// Print CSV: a header and data rows only
    #[arg(long, group = "style")]
    csv: bool,
    /// Print CSV that Excel opens correctly: with a byte order mark, and local times
    #[arg(long, conflicts_with_all = ["json", "parsable2", "parsable", "table"])]
    excel: bool,
    /// Like CSV, but separated by |
    #[arg(short = 'P', long, group = "style")]
    parsable2: bool,
    /// Like -P, with a | at the end of each line
    #[arg(short, long, group = "style")]
    parsable: bool,
    /// Print a table
    #[arg(long, group = "style")]
    table: bool,
    /// Leave out the header, and a table's total
    #[arg(short, long)]
    noheader: bool,
    /// Print these fields; start with + to add to the default ones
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
        _ => Err("the separator must be one of , ; | or tab"),
    }
}

impl OutputArgs {
    /// The format that a flag asks for, if one does.
    pub fn asked_format(&self) -> Option<Format> {
        if self.json {
            Some(Format::Json)
        } else if self.csv || self.excel {
            Some(Format::Csv)
        } else if self.parsable2 || self.parsable {
            Some(Format::Pipes)
        } else if self.table {
            Some(Format::Table)
        } else {
            None
        }
    }

    /// Whether `--format focus` was given.
    pub fn is_focus(&self) -> bool {
        matches!(&self.format[..], [only] if only.eq_ignore_ascii_case("focus"))
    }

    /// The flags with which to write FOCUS: all fields, in the one form that it allows.
    pub fn for_focus(&self) -> Result<Self> {
        let is_plain = self.decimal_mark == "."
            && !self.excel
            && self.asked_format().is_none_or(|format| format == Format::Csv);
        ensure!(
            is_plain,
            UsageError(
                "FOCUS is CSV with a decimal point; leave the other output flags out".into()
            )
        );
        Ok(Self { format: vec![], ..self.clone() })
    }

    pub fn is_for_excel(&self) -> bool {
        self.excel
    }

    /// Whether `-o` was given.
    pub fn names_fields(&self) -> bool {
        !self.format.is_empty()
    }

    /// Whether the usual fields are printed, which they are unless `-o` replaces them.
    pub fn keeps_defaults(&self) -> bool {
        self.format.first().is_none_or(|first| first.starts_with('+'))
    }

    pub fn has_header(&self) -> bool {
        !self.noheader
    }

    /// The names after `-o`. sacct's width, as in `JobName%30`, is not needed: named fields are never cut.
    pub fn field_names(&self) -> impl Iterator<Item = &str> {
        self.format.iter().filter_map(|typed| typed.split('%').next())
    }

    /// The fields that `-o` names.
    pub fn named<'a, T>(&self, fields: &'a [Field<T>]) -> Result<Vec<&'a Field<T>>> {
        Ok(self.field_names().map(|typed| field::find(fields, typed)).collect::<Result<_, _>>()?)
    }

    /// Opens a writer to stdout. It fails if `-o` names a field that `spec` does not have.
    pub fn open<'a, T>(&self, spec: TableSpec<'a, T>) -> Result<RowWriter<'a, T>> {
        let format = self.asked_format().unwrap_or(spec.default_format);
        let mut fields =
            if self.keeps_defaults() { spec.default_fields(format)? } else { Vec::new() };
        for field in self.named(spec.fields)? {
            ensure!(
                format == Format::Json || !field.needs_json(),
                UsageError(format!("only JSON can show the field `{}`; add --json", field.name))
            );
            if let Some(reason) = field.why_empty
                && !HAS_OPENED.load(Ordering::Relaxed)
            {
                note(format_args!("the field `{}` is empty: {reason}", field.name));
            }
            if fields.iter().all(|chosen| chosen.name != field.name) {
                fields.push(field);
            }
        }
        HAS_OPENED.store(true, Ordering::Relaxed);
        let has_decimal_comma = self.decimal_mark == ",";
        let settings = WriterSettings {
            format,
            has_header: !self.noheader,
            separator: self.separator.unwrap_or(if has_decimal_comma { b';' } else { b',' }),
            has_decimal_comma,
            is_for_excel: self.excel,
            has_final_pipe: self.parsable,
            max_text_columns: (!self.names_fields() && !spec.keeps_long_text)
                .then_some(MAX_TEXT_COLUMNS),
        };
        Ok(RowWriter::new(fields, settings, spec.zone))
    }
}
