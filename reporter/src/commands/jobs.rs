//! `gpuacct jobs`: lists runs, one line for each.

use anyhow::Result;
use gpuacct_analysis::findings::{Id, Ids};
use gpuacct_analysis::run::RunSummary;
use gpuacct_protocol::query::{Group, JobList, JudgedList};

use crate::app::App;
use crate::args::filters::{FilterArgs, WindowArgs};
use crate::args::output::{OutputArgs, TableSpec};
use crate::backend::in_pages;
use crate::output::{self, Field, common_fields, field, findings, scope};

#[derive(clap::Args)]
pub struct Options {
    /// Sort by these fields, quantities largest first. Prefix + for ascending or - for descending
    #[arg(long, value_delimiter = ',', allow_hyphen_values = true, value_name = "FIELDS")]
    sort: Vec<String>,
    /// Only jobs with any of these findings, or with `any`. To show findings without choosing by them, use -o +findings
    #[arg(long, alias = "cause", value_delimiter = ',', value_name = "LIST", value_parser = finding)]
    finding: Vec<Ids>,
    #[command(flatten)]
    window: WindowArgs,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    output: OutputArgs,
}

/// The most runs that `--sort` takes, since it holds them all in memory.
const MAX_SORTED: usize = 80_000;

const IN_TABLE: [&str; 11] = [
    "job_id",
    "name",
    "user",
    "account",
    "state",
    "elapsed_seconds",
    "gpu_hours",
    "gpu_util_percent",
    "peak_memory_bytes",
    "energy_joules",
    "coverage_percent",
];

pub fn run(options: &Options, app: &App) -> Result<()> {
    let filter = options.window.filter(&options.filter, &app.clock)?;
    let only = (!options.finding.is_empty())
        .then(|| options.finding.iter().flat_map(|ids| ids.iter()).collect::<Ids>());
    let is_judged = only.is_some() || options.output.names_field("findings");
    let fields = fields(is_judged, app);
    let in_table = Vec::from_iter(IN_TABLE.into_iter().chain(only.map(|_| "findings")));
    let mut writer = options.output.open(TableSpec::new(&fields, &in_table, &app.clock.zone))?;
    let rows = in_pages(|after| {
        let filter = filter.clone();
        Ok(if is_judged {
            let page = app.backend.ask(JudgedList { filter, after, only })?;
            (page.runs, page.next)
        } else {
            let page = app.backend.ask(JobList { filter, after })?;
            (page.runs.into_iter().map(|run| (run, Ids::default())).collect(), page.next)
        })
    });

    let mut total = Group::default();
    let mut unsorted = Vec::new();
    for row in rows.take_while(|_| !output::reader_has_left()) {
        let row = row?;
        total.add(row.0.usage.unwrap_or_default(), row.0.cost);
        anyhow::ensure!(
            unsorted.len() < MAX_SORTED,
            "--sort takes at most {MAX_SORTED} jobs; choose fewer, or sort the output of --csv"
        );
        if options.sort.is_empty() { writer.row(&row)? } else { unsorted.push(row) }
    }
    field::sort(&mut unsorted, &fields, &options.sort)?;
    Ok(writer.write_all(&unsorted, scope::footer(&total, "GPU jobs", &filter, app)?)?)
}

fn finding(typed: &str) -> Result<Ids, String> {
    match typed {
        "any" => Ok(Id::ALL.iter().copied().collect()),
        _ => Ok([findings::parse_id(typed)?].into_iter().collect()),
    }
}

/// A run, and its findings if those were asked for.
type Row = (RunSummary, Ids);

fn fields(is_judged: bool, app: &App) -> Vec<Field<Row>> {
    let of_run = common_fields::run(&app.pricing).into_iter();
    let names = |(_, ids): &Row| Vec::from_iter(ids.iter().map(Id::name)).join(",");
    let findings = Field::new("findings", "Findings", names);
    let findings = if is_judged { findings } else { findings.on_request() };
    of_run.map(|field| field.within(|(run, _): &Row| Some(run))).chain([findings]).collect()
}
