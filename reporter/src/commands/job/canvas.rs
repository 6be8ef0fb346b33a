//! The layout of the terminal view: headings, labelled lines and bars, in 80 columns.

use std::io::{Result, Write};

use anstyle::Style;
use gpuacct_units::text;

use crate::output::table::BOLD;

pub const WIDTH: usize = 80;
const LABEL_WIDTH: usize = 14;
const BAR_WIDTH: usize = 25;

/// The output to which the terminal view is drawn.
pub struct Canvas<'a> {
    pub out: &'a mut dyn Write,
    has_heading: bool,
}

impl<'a> Canvas<'a> {
    pub fn new(out: &'a mut dyn Write) -> Self {
        Self { out, has_heading: false }
    }

    /// Starts a section, with `title` on the left and `status` on the right.
    pub fn heading(&mut self, title: &str, status: &str) -> Result<()> {
        if self.has_heading {
            writeln!(self.out)?;
        }
        self.has_heading = true;
        let status = text::fit(status, WIDTH / 2);
        let title = text::fit(title, WIDTH - text::width(&status) - 2);
        let gap =
            if status.is_empty() { 0 } else { WIDTH - text::width(&title) - text::width(&status) };
        writeln!(self.out, "{BOLD}{title}{:gap$}{status}{BOLD:#}", "")
    }

    /// Writes wrapped text after a label. It writes nothing if the text is empty.
    pub fn line(&mut self, mut label: &str, words: &str) -> Result<()> {
        for line in text::wrap(words, WIDTH - 2 - LABEL_WIDTH) {
            writeln!(self.out, "  {:LABEL_WIDTH$}{line}", std::mem::take(&mut label))?;
        }
        Ok(())
    }

    /// Writes a percentage as a bar and a number, followed by `remark`.
    pub fn bar(&mut self, label: &str, percent: f64, style: Style, remark: &str) -> Result<()> {
        let filled = "#".repeat((percent.min(100.0) / 100.0 * BAR_WIDTH as f64).round() as usize);
        let figure = text::percent(percent);
        let line = format!(
            "  {label:LABEL_WIDTH$}[{style}{filled:.<BAR_WIDTH$}{style:#}] {figure:>6}  {remark}"
        );
        writeln!(self.out, "{}", line.trim_end())
    }
}
