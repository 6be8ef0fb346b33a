//! `gpuacct reconcile`: updates the stored runs to match sacct, and says what differed.

use std::process::ChildStdout;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gpuacct_protocol::change::{Difference, Outages};
use gpuacct_protocol::query::Filter;
use gpuacct_slurm::child::Running;
use gpuacct_slurm::command::{self, Command};
use gpuacct_slurm::{sacct, sacctmgr};
use gpuacct_units::clock::{self, DAY_MS};
use gpuacct_units::period::{Window, Zone};
use gpuacct_units::text;

use super::import::changes;
use super::import::input::Input;
use super::import::loader::{Loaded, Loader, RowSource};
use crate::app::App;
use crate::args::filters::ClusterArgs;
use crate::args::output::{OutputArgs, TableSpec};
use crate::args::period::{PeriodArgs, starts_by_default};
use crate::messages::note;
use crate::output::{Field, Footer};

const WEEK_MS: i64 = 7 * DAY_MS;
/// It includes storing the rows, which are read as they come.
const SACCT_TIMEOUT: Duration = Duration::from_secs(3600);

/// The fields to ask sacct for. The job name is not last, so that the end of a row is never in
/// doubt.
const FIELDS: &str = "JobID,JobIDRaw,Cluster,User,UID,Account,Partition,QOS,WCKey,State,ExitCode,Submit,Eligible,\
    Start,End,Suspended,TimelimitRaw,NodeList,AllocTRES,AdminComment,JobName,ElapsedRaw";

#[derive(clap::Args)]
#[command(after_help = "By default it covers the last week, and this host's own cluster.")]
#[command(mut_arg("starttime", starts_by_default("a week ago")))]
#[command(mut_arg("clusters", |flag| flag.help("These clusters [default: this host's own]")))]
pub struct Options {
    /// Print the differences, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Also write a jobstats summary to each measured job's AdminComment, if that is empty
    #[arg(long)]
    write_jobstats: bool,
    #[command(flatten)]
    clusters: ClusterArgs,
    #[command(flatten)]
    period: PeriodArgs,
    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(options: &Options, app: &App) -> Result<()> {
    let fields = fields(&app.clock.zone);
    let in_table: Vec<_> = fields.iter().map(|field| field.name).collect();
    let writer = options.output.open(TableSpec::new(&fields, &in_table, &app.clock.zone))?;
    let window = options.period.window(app.clock.now_ms - WEEK_MS, app)?;
    let window = Window { end_ms: window.end_ms.min(app.clock.now_ms + 1000), ..window };
    if options.dry_run {
        app.backend.require_database()?;
    }
    if options.write_jobstats {
        super::jobstats::check_release()?;
    }

    let delimiter = command::delimiter();
    let (rows, sacct) = start_sacct(window, &options.clusters, &delimiter)?;
    let format = sacct::Options {
        fields: FIELDS.split(',').map(Into::into).collect(),
        delimiter: Some(delimiter),
        zone: Zone::UTC,
    };
    let loader = Loader {
        backend: &app.backend,
        now: app.clock.now(),
        default_cluster: &|| anyhow::bail!("sacct named no cluster"),
        source: RowSource::Sacct,
        shares_per_card: Default::default(),
        dry_run: options.dry_run,
        warn: &note,
        on_stored: &|| {},
    };
    let input = Input::from_sacct(rows);
    let Loaded { mut counts, outcome } = loader.load(vec![input], &format);
    let status =
        sacct.wait().context("the window is reconciled only in part; try a shorter one")?;
    let clusters = match options.clusters.as_typed() {
        Some(_) => options.clusters.unchecked_names(),
        None => Vec::from_iter(gpuacct_slurm::conf::cluster_name(None)),
    };
    let filter = Filter { window, clusters, ..Filter::default() };
    if outcome.is_ok() && status.success() && !options.dry_run && app.backend.has_database() {
        if let Err(error) = store_outages(&filter, app) {
            note(format_args!("the time in which nodes were out may stay unknown: {error:#}"));
        }
        counts.differences.extend(unknown_to_sacct(&filter, app)?);
    }

    writer.write_all(&counts.differences, Footer::default())?;
    let dry_run_note = if options.dry_run { " (nothing was changed)" } else { "" };
    note(format_args!(
        "{}; {}{dry_run_note}",
        text::count(counts.differences.len(), "difference"),
        counts.runs()
    ));
    if counts.updated > 0 {
        note(
            "an updated run takes its details from sacct; any change to its state, times, GPU time or payer is listed as a difference",
        );
    }
    outcome?;
    ensure!(
        status.success(),
        "sacct failed ({status}), so the window may be reconciled only in part"
    );
    if options.write_jobstats && app.backend.has_database() {
        super::jobstats::write(&filter, options.dry_run, app)?;
    }
    ensure!(
        counts.bad == 0,
        "{} from sacct could not be used, as listed above",
        text::count(counts.bad as usize, "row")
    );
    Ok(())
}

fn start_sacct(
    window: Window,
    clusters: &ClusterArgs,
    delimiter: &str,
) -> Result<(ChildStdout, Running)> {
    let utc = |time_ms| clock::to_the_second(time_ms, &Zone::UTC).replace(' ', "T");
    Command::new("sacct")
        .args(["--allusers", "--allocations", "--duplicates", "--noheader", "--parsable2"])
        .args(["--format", FIELDS, "--delimiter", delimiter])
        .args(["--starttime", &utc(window.start_ms), "--endtime", &utc(window.end_ms)])
        .args(clusters.as_typed().map(|names| format!("--clusters={names}")))
        .within(SACCT_TIMEOUT)
        .stream()
        .context(
            "cannot run sacct; run this on a host that has it, with Slurm's commands on the PATH",
        )
}

/// Finds the stored runs that sacct does not have. They are kept, since slurmdbd may be behind.
fn unknown_to_sacct(filter: &Filter, app: &App) -> Result<Vec<Difference>> {
    let mut differences = Vec::new();
    for run in app.backend.runs(filter) {
        let run = run?;
        if run.job.source != gpuacct_record::FactsSource::Sacct
            && run.end_ms().is_some_and(|end_ms| end_ms < app.clock.now_ms - 60_000)
        {
            let job_id = run.id().to_string();
            differences.push(Difference {
                cluster: run.job.cluster,
                job_id,
                field: "run".into(),
                stored: Some("sacct does not have it".into()),
                sacct: None,
            });
        }
    }
    Ok(differences)
}

fn fields(zone: &Zone) -> Vec<Field<Difference>> {
    let value = |name, title, side: fn(&Difference) -> &Option<String>| {
        let zone = zone.clone();
        Field::new(name, title, move |difference: &Difference| {
            side(difference).as_deref().map(|value| changes::shown(&difference.field, value, &zone))
        })
    };
    vec![
        Field::new("cluster", "Cluster", |difference: &Difference| difference.cluster.clone()),
        Field::new("job_id", "JobID", |difference: &Difference| difference.job_id.clone()),
        Field::new("field", "Field", |difference: &Difference| difference.field.clone()),
        value("stored", "Stored", |difference| &difference.stored),
        value("sacct", "sacct", |difference| &difference.sacct),
    ]
}

/// Stores when the nodes of the filter's clusters were drained, down or powered down, within its window.
fn store_outages(&Filter { window, ref clusters, .. }: &Filter, app: &App) -> Result<()> {
    if clusters.is_empty() {
        return Ok(());
    }
    let utc = |time_ms| clock::to_the_second(time_ms, &Zone::UTC).replace(' ', "T");
    let mut command = Command::new("sacctmgr");
    command.args(["--noheader", "--parsable2", "show", "event", sacctmgr::EVENT_FORMAT]).args([
        format!("clusters={}", clusters.join(",")),
        format!("start={}", utc(window.start_ms)),
        format!("end={}", utc(window.end_ms)),
    ]);
    let outages = sacctmgr::outages(&command.output()?);
    app.backend.apply(Outages { clusters: clusters.clone(), window, outages })
}
