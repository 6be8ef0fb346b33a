//! `gpuacct fleet`: how the cards are doing.

pub mod fields;

use anyhow::Result;
use gpuacct_analysis::fleet::{Pool, Step};
use gpuacct_store::query::Cards;

use self::fields::By;
use crate::args::filters::{self, When, Which};
use crate::output::{self, Footer, Format, Output, Sheet, field};
use crate::source::Source;

const MAX_REMARKS: usize = 20;

#[derive(clap::Args)]
#[command(
    after_help = "It covers everyone's jobs and the last 30 days unless told otherwise. -N chooses cards, not jobs."
)]
pub struct Options {
    /// A row for each of these
    #[arg(long, default_value = "node", value_name = "KEY")]
    by: By,
    /// Sort by these fields: quantities largest first, or + for rising and - for falling
    #[arg(long, value_delimiter = ',', allow_hyphen_values = true, value_name = "FIELDS")]
    sort: Vec<String>,
    #[command(flatten)]
    when: When,
    #[command(flatten)]
    which: Which,
    #[command(flatten)]
    output: Output,
}

pub fn run(options: &Options, source: &Source) -> Result<()> {
    let filter = options.when.fleet_filter(&options.which, source)?;
    let mut answer =
        source.ask(Cards { filter: filter.clone(), now_ms: source.now_ms, with_steps: true })?;
    let (remarks, scope) =
        (answer.remarks(&source.site.rules), filters::describe(&filter, source.zone()));
    let mut caption = vec![format!("GPUs {scope}")];
    caption.extend(
        (!answer.is_whole)
            .then(|| "Only the jobs that you chose, and may see, are counted.".into()),
    );
    caption.extend(
        remarks.iter().take(MAX_REMARKS).map(|remark| format!("{}: {}", remark.id, remark.message)),
    );
    caption.extend(
        (remarks.len() > MAX_REMARKS).then(|| format!("--json has all {} remarks.", remarks.len())),
    );
    let footer = |total| Footer {
        total,
        extra: vec![("remarks", serde_json::json!(remarks))],
        caption,
        if_empty: Some(format!("no GPUs are known {scope}")),
    };
    let (default_format, zone) = (Format::Table, source.zone());

    if options.by == By::Day {
        let fields = fields::step_fields();
        let writer = options.output.open(Sheet {
            fields: &fields,
            in_table: &fields::STEP_TABLE,
            default_format,
            zone,
        })?;
        let total =
            Step::sum(&answer.steps).map_or(vec![], |total| output::cells(&fields[2..], &total));
        field::sort(&mut answer.steps, &fields, &options.sort)?;
        return Ok(writer.write_all(&answer.steps, footer(total))?);
    }
    let has_clusters = answer.cards.windows(2).any(|pair| pair[0].cluster != pair[1].cluster);
    let (fields, in_table) =
        (fields::fields(options.by), fields::in_table(options.by, has_clusters));
    let writer = options.output.open(Sheet {
        fields: &fields,
        in_table: &in_table,
        default_format,
        zone,
    })?;
    let mut rows = fields::rows(&answer.cards, options.by);
    field::sort(&mut rows, &fields, &options.sort)?;
    Ok(writer.write_all(
        &rows,
        footer(output::cells(&fields::pool_fields(), &Pool::of(&answer.cards))),
    )?)
}
