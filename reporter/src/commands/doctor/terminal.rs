//! The diagnosis, for people to read.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use gpuacct_record::doctor::{Diagnosis, Grade};
use gpuacct_units::period::Zone;
use gpuacct_units::text;

use crate::output::Unit;
use crate::output::table::{BOLD, TextTable};

/// The width of the grade and the topic, under which a fix is indented.
const INDENT: usize = 20;

/// Prints the checks, and a table of the node's GPUs. With `is_quiet`, it prints only warnings and
/// problems.
pub fn print(diagnosis: &Diagnosis, is_quiet: bool, out: &mut dyn Write) -> io::Result<()> {
    for check in diagnosis.checks.iter().filter(|check| !is_quiet || check.grade > Grade::Ok) {
        let (word, style) = match check.grade {
            Grade::Ok => ("ok", AnsiColor::Green.on_default()),
            Grade::Warning => ("warning", AnsiColor::Yellow.on_default()),
            Grade::Problem => ("PROBLEM", BOLD.fg_color(Some(AnsiColor::Red.into()))),
        };
        // Lines are not wrapped, so that paths can be copied and a log has one line per check.
        writeln!(
            out,
            "{style}{word:9}{style:#}{:11}{}",
            check.topic,
            text::printable(&check.message)
        )?;
        if let Some(fix) = &check.fix {
            writeln!(out, "{:INDENT$}fix: {}", "", text::printable(fix))?;
        }
    }
    if is_quiet || diagnosis.gpus.is_empty() {
        return Ok(());
    }
    let mut table = TextTable::new(5, None);
    table.header(["Slurm", "Device file", "UUID", "Type", "Model"]);
    for gpu in diagnosis.gpus.iter().cloned() {
        let cells = [
            Unit::Integer.of_integer(gpu.number),
            gpu.file.into(),
            gpu.uuid.into(),
            gpu.gpu_type.into(),
            gpu.model.into(),
        ];
        table.row(&cells, Style::new(), &Zone::UTC);
    }
    writeln!(out)?;
    table.write(out, "")
}
