//! Logs written by `nvidia-smi --query-gpu=... --format=csv`.

use anyhow::{Context, Result};
use time::PrimitiveDateTime;
use time::macros::format_description;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    /// Since the first sample.
    pub offset_ms: i64,
    pub busy_percent: f64,
    pub watts: f64,
    pub memory_mib: Option<u64>,
}

/// `columns` is the list that was given to `--query-gpu`, for a log without a header.
pub fn parse(text: &str, columns: Option<&str>) -> Result<Vec<Sample>> {
    let text = columns.map_or(String::new(), |header| format!("{header}\n")) + text;
    let mut reader = csv::ReaderBuilder::new().trim(csv::Trim::All).from_reader(text.as_bytes());
    let header = reader.headers()?.clone();
    let position = |name| header.iter().position(|title| title.split(' ').next() == Some(name));
    let required = |name| position(name).with_context(|| format!("the log has no column {name}"));
    let (time, busy, power) =
        (required("timestamp")?, required("utilization.gpu")?, required("power.draw")?);
    let memory = position("memory.used");

    let format = format_description!("[year]/[month]/[day] [hour]:[minute]:[second].[subsecond]");
    let (mut first, mut samples) = (None, Vec::new());
    for row in reader.records() {
        let row = row?;
        let number =
            |at: usize| row[at].trim_end_matches(|c: char| !c.is_ascii_digit()).parse::<f64>();
        let at = PrimitiveDateTime::parse(&row[time], format)?;
        samples.push(Sample {
            offset_ms: (at - *first.get_or_insert(at)).whole_milliseconds() as i64,
            busy_percent: number(busy)?,
            watts: number(power)?,
            memory_mib: memory.map(number).transpose()?.map(|mib| mib as u64),
        });
    }
    Ok(samples)
}
