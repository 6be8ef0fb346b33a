//! Dumps that are tables of text: joins their lines into rows, under whichever header came last.

use std::io::{self, BufRead};

use gpuacct_units::period::Zone;
use gpuacct_units::text::count;

use super::entry::{Entry, Options, Place, Sink, invalid};
use super::fixed::{FixedCells, Widths};
use super::header::{Dialect, Header, hides_other_header, is_header};
use super::layout::Layout;
use super::lines::{Line, Lines, MAX_ROW_BYTES, MAX_ROW_LINES, ROW_TOO_LONG};
use super::quoted::{CsvRecord, unquote};
use super::row::{Field, Row};
use super::unescaped::{Split, continues_last_column, split};

/// A file that has only bad rows gets one message for all of them, if they are more than this.
const MAX_LISTED_WITHOUT_A_RUN: usize = 10;
/// A file that begins with this many bad rows is not read further.
const MAX_BAD_BEFORE_A_RUN: usize = 1_000;

pub fn read(mut input: impl BufRead, options: &Options, sink: Sink) -> io::Result<()> {
    let mut output = Output { sink, held_back: Some(Vec::new()) };
    let mut lines = Lines::new(&mut input);
    let outcome = read_rows(&mut lines, options, &mut output);
    output.finish().and(outcome)?;
    lines.sacct_error.map_or(Ok(()), |why| Err(invalid(why)))
}

fn read_rows(lines: &mut Lines, options: &Options, output: &mut Output) -> io::Result<()> {
    let Some(mut header) = Header::first(lines, options)? else { return Ok(()) };
    let mut table = Table::new(&header.layout, &options.zone);
    while let Some(line) = lines.next_between_rows()? {
        if header.is_blank(&line.text) {
            continue;
        }
        if let Some(next) = Header::at(&line, lines, options)? {
            header = next;
            table = Table::new(&header.layout, &options.zone);
            continue;
        }
        let place = Place::Line(line.number);
        let layout = &header.layout;
        let ReadRow { entry, text } = match &mut header.dialect {
            Dialect::Unescaped => table.read_unescaped(layout, line, lines, options, output)?,
            Dialect::Quoted(reader) => table.read_quoted(layout, reader.record(line, lines)?),
            Dialect::Fixed(widths) => table.read_fixed(layout, widths, line),
        };
        let is_sure =
            matches!(header.dialect, Dialect::Quoted(_)) && !matches!(entry, Entry::Bad(_));
        if !is_sure && hides_other_header(&text, layout) {
            return Err(invalid(format!(
                "the row in {place} runs into another header, so the columns after it are in doubt; \
                 import the dumps as separate files, or use sacct --json"
            )));
        }
        let entry = match entry {
            Entry::Bad(why) if text.contains('\n') => {
                let more = count(text.matches('\n').count(), "line");
                Entry::Bad(format!("{why} (with the {more} after it)"))
            }
            entry => entry,
        };
        output.send(place, entry)?;
    }
    Ok(())
}

/// A row's entry, and the lines that it was read from.
struct ReadRow {
    entry: Entry,
    text: String,
}

/// What is known about the rows under one header.
struct Table<'a> {
    zone: &'a Zone,
    has_end_column: bool,
    /// Whether a spreadsheet may have written it, and so have quoted some names.
    may_quote_names: bool,
    /// Whether each id so far had a dot, as when pandas has turned them into floats.
    may_have_float_ids: bool,
}

impl<'a> Table<'a> {
    fn new(layout: &Layout, zone: &'a Zone) -> Self {
        Self {
            zone,
            has_end_column: layout.has(Field::End),
            may_quote_names: ["\t", ";"].contains(&&*layout.delimiter),
            may_have_float_ids: true,
        }
    }

    fn entry(&mut self, mut row: Row) -> Entry {
        self.may_have_float_ids &= row.is_step();
        // `12.0` is otherwise step 0 of job 12, and sacct gives steps no user.
        if self.may_have_float_ids && !row.get(Field::User).is_empty() {
            row.drop_fractions_of_ids();
        }
        row.entry(self.zone, self.has_end_column)
    }

    fn read_quoted(&mut self, layout: &Layout, CsvRecord { cells, text }: CsvRecord) -> ReadRow {
        let entry = cells.and_then(|mut cells| {
            while cells.len() > layout.columns.len() && cells.pop_if(|it| it.is_empty()).is_some() {
            }
            Ok(self.entry(layout.row(&cells)?))
        });
        ReadRow { entry: entry.unwrap_or_else(Entry::Bad), text }
    }

    fn read_fixed(&mut self, layout: &Layout, widths: &Widths, line: Line) -> ReadRow {
        let entry =
            widths.cells(line.bytes(), layout).and_then(|FixedCells { cells, cut }| {
                match (layout.row(&cells).map(|row| self.entry(row)), cut) {
                    (Ok(skipped @ (Entry::Step | Entry::NeverStarted)), _) => Ok(skipped),
                    (_, Some(why)) => Err(why),
                    (entry, None) => entry,
                }
            });
        ReadRow { entry: entry.unwrap_or_else(Entry::Bad), text: line.text }
    }

    /// Reads the row that begins with `first`, and takes in the lines that can only belong to it.
    fn read_unescaped(
        &mut self,
        layout: &Layout,
        first: Line,
        lines: &mut Lines,
        options: &Options,
        output: &mut Output,
    ) -> io::Result<ReadRow> {
        let mut text = first.text;
        let mut line_count = 1;
        let mut steps = 0;
        let entry = loop {
            if text.len() > MAX_ROW_BYTES || line_count > MAX_ROW_LINES {
                break Entry::Bad(ROW_TOO_LONG.into());
            }
            let so_far = split(layout, &text, &mut steps);
            let goes_on =
                lines.peek()?.is_some_and(|line @ Line { text: next, .. }| match so_far {
                    // gpuacct's own runs of sacct have a long delimiter, and keep its errors apart.
                    Split::Whole(_) if line.is_sacct_error() && layout.delimiter.len() == 1 => {
                        false
                    }
                    Split::Whole(_) => {
                        !next.trim().is_empty()
                            && continues_last_column(layout, next)
                            && !is_header(next, options)
                    }
                    // A row that was cut short must not swallow the one after it.
                    Split::Unfinished(column) => {
                        column == 0 || !matches!(split(layout, next, &mut steps), Split::Whole(_))
                    }
                    Split::Bad(_) => false,
                });
            let next = if goes_on { lines.next()? } else { None };
            let Some(next) = next else {
                break match so_far {
                    Split::Whole(row) => self.entry_with_name_unquoted(*row, &layout.delimiter),
                    Split::Unfinished(_) => {
                        Entry::Bad(layout.fault(text.lines().next().unwrap_or("")))
                    }
                    Split::Bad(why) => Entry::Bad(why),
                };
            };
            if matches!(so_far, Split::Whole(_)) {
                output.send(Place::Line(next.number), Entry::Continuation)?;
            }
            text.push('\n');
            text.push_str(&next.text);
            line_count += 1;
        };
        Ok(ReadRow { entry, text })
    }

    fn entry_with_name_unquoted(&mut self, row: Row, delimiter: &str) -> Entry {
        match unquote(row.get(Field::Name), delimiter).filter(|_| self.may_quote_names) {
            Some(name) => {
                let mut row = row;
                row.set(Field::Name, &name);
                self.entry(row)
            }
            None => self.entry(row),
        }
    }
}

/// Passes entries on. Bad rows wait for the first run, since a file without one has a single fault,
/// such as its time format, and needs a single message.
struct Output<'a> {
    sink: Sink<'a>,
    /// None once there has been a run.
    held_back: Option<Vec<(Place, String)>>,
}

impl Output<'_> {
    fn send(&mut self, place: Place, entry: Entry) -> io::Result<()> {
        match (entry, &mut self.held_back) {
            (Entry::Bad(why), Some(held_back)) => {
                held_back.push((place, why));
                if held_back.len() < MAX_BAD_BEFORE_A_RUN { Ok(()) } else { self.finish() }
            }
            (run @ Entry::Run(..), Some(_)) => {
                self.release().and_then(|()| (self.sink)(place, run))
            }
            (entry, _) => (self.sink)(place, entry),
        }
    }

    fn release(&mut self) -> io::Result<()> {
        let mut held_back = self.held_back.take().into_iter().flatten();
        held_back.try_for_each(|(place, why)| (self.sink)(place, Entry::Bad(why)))
    }

    fn finish(&mut self) -> io::Result<()> {
        let Some(bad) = self.held_back.take_if(|bad| bad.len() > MAX_LISTED_WITHOUT_A_RUN) else {
            return self.release();
        };
        let (place, why) = &bad[0];
        Err(invalid(format!(
            "its first {} jobs are all bad rows, such as {place}: {why}",
            bad.len()
        )))
    }
}
