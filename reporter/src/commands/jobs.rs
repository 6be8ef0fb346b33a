//! `gpuacct jobs`: lists runs, one line for each.

use anyhow::{Result, ensure};
use gpuacct_analysis::findings::{Id, Ids};
use gpuacct_protocol::query::{
    Depth, Figure, Group, JobList, ListedRun, Page, Report, RunFigures, Shortlist, TopRuns,
};
use gpuacct_view::coverage::Basis;
use gpuacct_view::scope::Clipped;

use crate::app::App;
use crate::args::filters::FilterArgs;
use crate::args::job_ids::{self, IdList};
use crate::args::output::{OutputArgs, TableSpec};
use crate::args::period::PeriodArgs;
use crate::output::{Field, common_fields, field, findings, scope};

#[derive(clap::Args)]
pub struct Options {
    /// Only these jobs, as with -j. Output files such as slurm-*.out work too
    #[arg(value_name = "ID", value_parser = job_ids::parse)]
    ids: Vec<IdList>,
    /// Only the N runs that started last. Without a period, they can be from any time
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MAX_HELD as i64))]
    last: Option<u32>,
    /// List only the first N rows. With it, --sort takes any number of jobs
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MAX_HELD as i64))]
    limit: Option<u32>,
    /// Sort by these fields, quantities largest first. Prefix + for ascending or - for descending
    #[arg(long, value_delimiter = ',', allow_hyphen_values = true, value_name = "FIELDS")]
    sort: Vec<String>,
    /// Only jobs with any of these findings, or with `any`. To show findings without choosing by them, use -o +findings
    #[arg(long, alias = "cause", value_delimiter = ',', value_name = "LIST", value_parser = finding)]
    finding: Vec<Ids>,
    #[command(flatten)]
    period: PeriodArgs,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    output: OutputArgs,
}

/// The most runs that are held in memory, to be sorted or to be the last.
const MAX_HELD: usize = 80_000;
/// The most runs that the database is asked to pick, since they come in one reply.
const MAX_PICKED: u32 = 5_000;
/// How many runs are read beyond `--limit` before the surplus is sorted out.
const SORT_BATCH: usize = 5_000;

const OF_CARDS: &str = "The figures are of whole jobs, with their other GPUs. Only a job that its node \
                        reported is known to have held a card; -N lists all the jobs of a node.";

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
    let flags = options.filter.with_jobs(&options.ids);
    let filter = match options.last {
        Some(_) => flags.of_caller(options.period.window(0, app)?, app)?,
        None => flags.since_midnight(&options.period, app)?,
    };
    let only = (!options.finding.is_empty())
        .then(|| options.finding.iter().flat_map(|ids| ids.iter()).collect::<Ids>());
    let fields = fields(only.is_some(), app);
    let in_table = Vec::from_iter(IN_TABLE.into_iter().chain(only.map(|_| "findings")));
    let mut writer = options.output.open(TableSpec::new(&fields, &in_table, &app.clock.zone))?;
    let depth = depth(options, &fields)?;
    let list = JobList { only, ..JobList::new(filter.clone(), depth) };
    let shortlist = shortlist(&list, options, &fields, app)?;

    let limit = options.limit.map_or(usize::MAX, |limit| limit as usize);
    let mut total = Group::default();
    let mut clipped = Clipped::by(filter.window);
    let mut held = Vec::new();
    let mut take = |rows: Vec<ListedRun>| {
        for row in &rows {
            total.add(row.run.usage.unwrap_or_default(), row.run.cost);
            clipped.add(&row.run);
        }
        if options.sort.is_empty() {
            let room = limit.saturating_sub(total.runs as usize - rows.len());
            writer.rows(&rows[..rows.len().min(room)])?;
        }
        let mut to_sort = (!options.sort.is_empty()).then_some(rows).into_iter().flatten();
        to_sort.try_for_each(|row| hold(&mut held, row, options, &fields))
    };
    match (shortlist, options.last) {
        (Some(it), _) => {
            clipped = Clipped::counted(filter.window, it.clipped_count, &it.clipped_ids);
            (total, held) = (it.total, it.runs);
        }
        (None, Some(count)) => take(app.backend.last_of(list, count)?)?,
        (None, None) => {
            let next = |page: &Page<_>| Some(JobList { after: page.next?, ..list.clone() });
            app.backend.each_page(app.backend.ask(list.clone())?, next, |page| take(page.runs))?;
        }
    }
    field::sort(&mut held, &fields, &options.sort)?;
    held.truncate(limit);

    let what = if only.is_some() { "GPU jobs with such findings" } else { "GPU jobs" };
    let mut footer = scope::footer(&total, what, "", &filter, app)?;
    if only.is_some() {
        let used = app.backend.ask(Report { filter: filter.clone(), by: vec![] })?.total.usage;
        footer.notes.extend(Basis::Waste.gap_in(&used).note());
    }
    if options.last.is_some_and(|count| u64::from(count) == total.runs) {
        footer.caption.push(format!("Only the last {} are counted.", total.runs));
    }
    if total.runs as usize > limit {
        footer
            .caption
            .push(format!("The first {limit} are listed. The total covers all {}.", total.runs));
    }
    footer.notes.extend(clipped.note());
    footer.notes.extend((!filter.cards.is_empty()).then(|| OF_CARDS.into()));
    Ok(writer.write_all(&held, footer)?)
}

/// The rows within `--limit`, if the database can pick them by itself.
fn shortlist(
    list: &JobList,
    options: &Options,
    fields: &[Field<ListedRun>],
    app: &App,
) -> Result<Option<Shortlist>> {
    let Some(count) = options.limit.filter(|&it| options.last.is_none() && it <= MAX_PICKED) else {
        return Ok(None);
    };
    let typed = options.sort.first().map_or("start", String::as_str);
    let Some(by) = Figure::of_field(field::find(fields, typed)?.name) else { return Ok(None) };
    let is_ascending = !field::is_descending(typed, !matches!(by, Figure::Start | Figure::End));
    let found = app.backend.ask(TopRuns { list: list.clone(), by, is_ascending, count })?;
    Ok((!found.ends_in_a_tie || options.sort.len() < 2).then_some(found))
}

/// Keeps a row for sorting, and drops those that can no longer be within the limit.
fn hold(
    held: &mut Vec<ListedRun>,
    row: ListedRun,
    options: &Options,
    fields: &[Field<ListedRun>],
) -> Result<()> {
    held.push(row);
    match options.limit.map(|limit| limit as usize) {
        Some(limit) if held.len() >= limit + SORT_BATCH => {
            field::sort(held, fields, &options.sort)?;
            held.truncate(limit);
        }
        Some(_) => {}
        None => ensure!(
            held.len() <= MAX_HELD,
            "--sort takes at most {MAX_HELD} jobs; add --limit, or sort the output of --csv"
        ),
    }
    Ok(())
}

/// The least depth that has all the fields that are printed, sorted by or chosen by.
fn depth(options: &Options, fields: &[Field<ListedRun>]) -> Result<Depth> {
    let mut used = options.output.named(fields)?;
    for name in &options.sort {
        used.push(field::find(fields, name)?);
    }
    let is_used = |name| used.iter().any(|field| field.name == name);
    Ok(if figures().any(|field| is_used(field.name)) {
        Depth::Figures
    } else if is_used("findings") || !options.finding.is_empty() {
        Depth::Findings
    } else {
        Depth::Summary
    })
}

fn finding(typed: &str) -> Result<Ids, String> {
    match typed {
        "any" => Ok(Id::ALL.iter().copied().collect()),
        _ => Ok([findings::parse_id(typed)?].into_iter().collect()),
    }
}

/// Findings and figures are on request, because they take much longer to read than the rest.
fn fields(shows_findings: bool, app: &App) -> Vec<Field<ListedRun>> {
    let of_run = common_fields::run(&app.pricing).into_iter();
    let names = |row: &ListedRun| {
        Some(Vec::from_iter(findings::of_listed(row)?.iter().map(Id::name)).join(","))
    };
    let findings = Field::new("findings", "Findings", names);
    let findings = if shows_findings { findings } else { findings.on_request() };
    let figures =
        figures().map(|field| field.on_request().within(|row: &ListedRun| row.figures.as_deref()));
    let of_run = of_run.map(|field| field.within(|row: &ListedRun| Some(&row.run)));
    of_run.chain([findings]).chain(figures).collect()
}

/// The fields that need each run in full.
fn figures() -> impl Iterator<Item = Field<RunFigures>> {
    let gpus = Field::nested("gpus", |figures: &RunFigures| serde_json::json!(figures.gpus));
    common_fields::figures().into_iter().chain([gpus.in_words(common_fields::gpu_places)])
}
