//! The output of `sacct -P` or `-p`: finds the header, and joins lines into rows.

use std::io::{self, BufRead, Read};

use gpuacct_units::decode;

use super::entry::{Entry, Options, Place, Sink, invalid};
use super::layout::{Layout, Split};

pub const MAX_ROW_BYTES: usize = 1 << 20;
const MAX_ROW_LINES: usize = 1_000;
const MAX_LINES_BEFORE_HEADER: u64 = 20;
const ADVICE: &str = "make it with `sacct -a -X -D -P -o JobID,JobIDRaw,Cluster,User,Account,State,Start,End,ElapsedRaw,AllocTRES`";

struct Lines<R> {
    input: R,
    number: u64,
    put_back: Option<String>,
}

impl<R: BufRead> Lines<R> {
    /// The next line, without its end. A line over the limit is cut just past the limit.
    fn next(&mut self) -> io::Result<Option<String>> {
        if self.put_back.is_some() {
            return Ok(self.put_back.take());
        }
        let mut bytes = Vec::new();
        if (&mut self.input).take(MAX_ROW_BYTES as u64 + 1).read_until(b'\n', &mut bytes)? == 0 {
            return Ok(None);
        }
        self.number += 1;
        if bytes.pop_if(|byte| *byte == b'\n').is_some() {
            while bytes.pop_if(|byte| *byte == b'\r').is_some() {}
        } else if bytes.len() > MAX_ROW_BYTES
            && (&mut self.input).take(64 << 20).skip_until(b'\n')? == 64 << 20
        {
            return Err(invalid(format!(
                "line {} is over 64 MiB long, so this is not sacct's output",
                self.number
            )));
        }
        // Slurm passes names on as bytes, so each line can have its own encoding.
        Ok(Some(String::from_utf8(bytes).unwrap_or_else(|error| decode::text(error.as_bytes()))))
    }
}

/// The delimiter of a header line, which is whatever stands between the first two titles.
fn delimiter_of(header: &str) -> Option<&str> {
    let rest = header.trim_start().trim_start_matches(|c: char| c.is_ascii_alphanumeric());
    let between = &rest[..rest.find(|c: char| c.is_ascii_alphabetic())?];
    Some(between.trim_matches(' ')).filter(|delimiter| !delimiter.is_empty())
}

/// The columns of a dump.
struct Header {
    layout: Layout,
    /// The header line, which comes again where dumps have been joined.
    line: String,
}

/// Finds the header, or makes one from the options. None for an empty file.
fn find_header(lines: &mut Lines<impl BufRead>, options: &Options) -> io::Result<Option<Header>> {
    let lacking = |missing: Vec<&str>| {
        invalid(format!("it has no column for {}; {ADVICE}", missing.join(", ")))
    };
    if !options.fields.is_empty() {
        let delimiter = options.delimiter.as_deref().unwrap_or("|");
        let mut titles: Vec<&str> = options.fields.iter().map(String::as_str).collect();
        lines.put_back = lines.next()?;
        let first = lines.put_back.as_deref().unwrap_or("");
        if first.ends_with(delimiter) && first.matches(delimiter).count() >= titles.len() {
            titles.push("");
        }
        let layout = Layout::new(&titles, delimiter).map_err(lacking)?;
        return Ok(Some(Header { layout, line: titles.join(delimiter) }));
    }

    while let Some(line) = lines
        .next()?
        .filter(|line| line.len() <= MAX_ROW_BYTES && lines.number <= MAX_LINES_BEFORE_HEADER)
    {
        let Some(delimiter) = options.delimiter.as_deref().or(delimiter_of(&line)) else {
            continue;
        };
        match Layout::new(&line.split(delimiter).collect::<Vec<_>>(), delimiter) {
            Ok(layout) => return Ok(Some(Header { layout, line })),
            Err(missing) if missing.len() < 3 || !missing.contains(&"JobID") => {
                return Err(lacking(missing));
            }
            Err(_) => {}
        }
    }
    if lines.number == 0 {
        return Ok(None);
    }
    Err(invalid(format!("it has no header of sacct's; give --fields and --delimiter, or {ADVICE}")))
}

pub fn read(input: impl BufRead, options: &Options, sink: Sink) -> io::Result<()> {
    let mut lines = Lines { input, number: 0, put_back: None };
    let Some(Header { layout, line: header }) = find_header(&mut lines, options)? else {
        return Ok(());
    };
    if [",", ":", "="].contains(&&*layout.delimiter) || header.contains('\r') {
        return Err(invalid(format!(
            "its delimiter also stands inside values, or its lines end in a bare CR; {ADVICE}"
        )));
    }
    while let Some(mut text) = lines.next()? {
        let first_line = lines.number;
        if text.split(&layout.delimiter).all(|cell| cell.trim().is_empty())
            || text.eq_ignore_ascii_case(&header)
        {
            continue;
        }
        let mut line_count = 1;
        let entry = loop {
            if text.len() > MAX_ROW_BYTES || line_count > MAX_ROW_LINES {
                break Entry::Bad("it is over the limit of 1 MiB or 1000 lines for one row".into());
            }
            let split = layout.split(&text);
            let next = lines.next()?;
            let is_row = |line: &str| matches!(layout.split(line), Split::Whole(_));
            let goes_on = next.as_deref().is_some_and(|next| match split {
                Split::Whole(_) => !next.trim().is_empty() && layout.continues_last_column(next),
                // A row that was cut short must not swallow the one after it.
                Split::Unfinished(column) => column == 0 || !is_row(next),
                Split::Bad(_) => false,
            });
            if !goes_on {
                lines.put_back = next;
                break match split {
                    Split::Whole(row) => row.entry(&options.zone),
                    Split::Unfinished(_) => {
                        Entry::Bad(layout.fault(text.lines().next().unwrap_or("")))
                    }
                    Split::Bad(why) => Entry::Bad(why),
                };
            }
            if matches!(split, Split::Whole(_)) {
                sink(Place::Line(lines.number), Entry::Continuation)?;
            }
            text = format!("{text}\n{}", next.unwrap_or_default());
            line_count += 1;
        };
        let entry = match entry {
            Entry::Bad(why) if line_count > 1 => Entry::Bad(format!(
                "{why} (with the {} after it)",
                gpuacct_units::text::count(line_count - 1, "line")
            )),
            entry => entry,
        };
        sink(Place::Line(first_line), entry)?;
    }
    Ok(())
}
