//! The part of the terminal view that lists a run's GPUs.

use std::io::{Result, Write};

use anstyle::Style;
use gpuacct_analysis::run::{GpuDetail, RunDetail};
use gpuacct_units::period::Zone;
use gpuacct_units::text;
use gpuacct_view::job::{fields, over_time};

use super::canvas::WIDTH;
use crate::output::table::TextTable;
use crate::output::{Cell, Field};

pub const MAX_LISTED_GPUS: usize = 32;
const BLOCKS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const ASCII: [char; 8] = ['_', '.', ':', '-', '=', '+', '*', '#'];

/// The name of each column's field, and a short title for it.
const COLUMNS: [(&str, &str); 8] = [
    ("node", "Node"),
    ("number", "GPU"),
    ("gpu_util_percent", "Efficiency"),
    ("sm_activity_percent", "SM"),
    ("peak_memory_bytes", "Memory"),
    ("energy_joules", "Energy"),
    ("peak_power_watts", "Peak W"),
    ("peak_temperature_celsius", "Peak C"),
];

/// Lists GPUs in a table, and with `verbose` also lists every field of each.
pub struct GpuTable<'a> {
    fields: Vec<Field<GpuDetail>>,
    zone: &'a Zone,
    verbose: bool,
}

impl<'a> GpuTable<'a> {
    pub fn new(zone: &'a Zone, verbose: bool) -> Self {
        Self { fields: fields::gpu(), zone, verbose }
    }

    pub fn write(&self, run: &RunDetail, out: &mut dyn Write) -> Result<()> {
        let mut columns = Vec::new();
        let mut titles = Vec::new();
        for (name, title) in COLUMNS {
            let Some(field) = self.fields.iter().find(|field| field.name == name) else { continue };
            if run.gpus().any(|gpu| field.of(gpu) != Cell::Unknown) {
                columns.push(field);
                titles.push(title);
            }
        }
        if columns.is_empty() {
            return Ok(());
        }

        let mut table = TextTable::new(columns.len(), Some(14));
        table.header(titles);
        let listed =
            over_time::outliers(run, if self.verbose { usize::MAX } else { MAX_LISTED_GPUS });
        for gpu in &listed {
            let cells: Vec<_> = columns.iter().map(|field| field.of(gpu)).collect();
            table.row(&cells, Style::new(), self.zone);
        }
        if listed.iter().any(|gpu| gpu.whole.timeline.is_some()) {
            let width = (WIDTH - 2).saturating_sub(table.width()).clamp(4, 30);
            let title = if width < 14 { "Time" } else { "Busy over time" };
            table.add_column(title, listed.iter().map(|gpu| sparkline(run, gpu, width)));
        }
        writeln!(out)?;
        table.write(out, "  ")?;
        let all = run.gpus().count();
        if listed.len() < all {
            writeln!(
                out,
                "  Of {all} GPUs, these stand out most; the last is typical. -v lists all."
            )?;
        }

        if self.verbose {
            for gpu in run.gpus() {
                self.write_every_field(gpu, out)?;
            }
        }
        Ok(())
    }

    fn write_every_field(&self, gpu: &GpuDetail, out: &mut dyn Write) -> Result<()> {
        writeln!(out)?;
        for field in self.fields.iter().filter(|field| field.is_default && !field.is_nested) {
            let value = text::fit(&field.of(gpu).for_people(self.zone), WIDTH - 30);
            writeln!(out, "  {:28}{value}", field.title)?;
        }
        Ok(())
    }
}

fn is_utf8_locale() -> bool {
    let locale = ["LC_ALL", "LC_CTYPE", "LANG"]
        .into_iter()
        .find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()));
    locale.is_some_and(|locale| locale.to_ascii_lowercase().replace('-', "").contains("utf8"))
}

/// Draws a GPU's busy time in `width` characters. The lowest mark means under 2% busy, and unknown
/// time is blank.
fn sparkline(run: &RunDetail, gpu: &GpuDetail, width: usize) -> String {
    let marks = if is_utf8_locale() { BLOCKS } else { ASCII };
    let mark = |percent: f64| {
        if percent < 2.0 { marks[0] } else { marks[1 + ((percent * 0.07) as usize).min(6)] }
    };
    over_time::busy_percent(run, gpu, width)
        .into_iter()
        .map(|percent| percent.map_or(' ', mark))
        .collect()
}
