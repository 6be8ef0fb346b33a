//! `gpuacct reconcile`: brings the stored runs into line with sacct, and says what differed.

use std::hash::{BuildHasher, RandomState};
use std::io::BufReader;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use gpuacct_slurm::sacct;
use gpuacct_store::change::Difference;
use gpuacct_store::query::Filter;
use gpuacct_units::period::{Window, Zone};
use gpuacct_units::text;

use crate::args::filters;
use crate::args::filters::Clusters;
use crate::commands::import::loader::Loader;
use crate::note;
use crate::output::{Field, Footer, Format, Output, Sheet, clock_time};
use crate::source::Source;

const WEEK_MS: i64 = 7 * 86_400_000;

/// The free text is not last, so that the end of a row is never in doubt.
const FIELDS: &str = "JobID,JobIDRaw,Cluster,User,UID,Account,Partition,QOS,WCKey,State,ExitCode,Submit,Eligible,\
    Start,End,Suspended,TimelimitRaw,NodeList,AllocTRES,AdminComment,JobName,ElapsedRaw";

#[derive(clap::Args)]
#[command(
    after_help = "The window starts a week ago by default, and without -M it is about this host's own cluster."
)]
pub struct Options {
    /// Print the differences, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    when: filters::When,
    #[command(flatten)]
    clusters: Clusters,
    #[command(flatten)]
    output: Output,
}

pub fn run(options: &Options, source: &Source) -> Result<()> {
    let fields = fields(source.zone());
    let in_table: Vec<_> = fields.iter().map(|field| field.name).collect();
    let writer = options.output.open(Sheet {
        fields: &fields,
        in_table: &in_table,
        default_format: Format::Table,
        zone: source.zone(),
    })?;
    let window = options.when.window(source.now_ms - WEEK_MS, source)?;
    let window = Window { end_ms: window.end_ms.min(source.now_ms + 1000), ..window };
    if options.dry_run {
        source.require_database()?;
    }

    let delimiter = format!("|{:016x}|", RandomState::new().hash_one(0));
    let utc = |time_ms| clock_time(time_ms, &Zone::UTC).replace(' ', "T");
    let mut sacct = Command::new("sacct")
        .args([
            "--allusers",
            "--allocations",
            "--duplicates",
            "--noheader",
            "--parsable2",
            "--format",
            FIELDS,
        ])
        .args([
            "--delimiter",
            &delimiter,
            "--starttime",
            &utc(window.start_ms),
            "--endtime",
            &utc(window.end_ms),
        ])
        .args(options.clusters.as_typed().map(|names| format!("--clusters={names}")))
        .envs([("TZ", "UTC"), ("SLURM_TIME_FORMAT", "%s")])
        .stdout(Stdio::piped())
        .spawn()
        .context(
            "cannot run sacct; run this on a host that has it, with Slurm's commands on the PATH",
        )?;
    let format = sacct::Options {
        fields: FIELDS.split(',').map(Into::into).collect(),
        delimiter: Some(delimiter),
        zone: Zone::UTC,
    };
    let loader = Loader {
        source,
        default_cluster: &|| anyhow::bail!("sacct named no cluster"),
        observed_ms: Some(source.now_ms),
        dry_run: options.dry_run,
        complain: &note,
    };
    let (mut tally, outcome) =
        loader.load(BufReader::new(sacct.stdout.take().context("sacct has no output")?), &format);
    let status = sacct.wait()?;
    if outcome.is_ok() && status.success() && !options.dry_run && source.has_database() {
        let clusters = options.clusters.as_typed().map_or_else(
            || Vec::from_iter(gpuacct_slurm::conf::cluster_name(None)),
            |_| options.clusters.names(),
        );
        tally
            .differences
            .extend(unknown_to_sacct(Filter { window, clusters, ..Filter::default() }, source)?);
    }

    writer.write_all(&tally.differences, Footer::default())?;
    let tense = if options.dry_run { " (nothing was changed)" } else { "" };
    note(format_args!(
        "{}; {}{tense}",
        text::count(tally.differences.len(), "difference"),
        tally.runs()
    ));
    outcome?;
    ensure!(
        status.success(),
        "sacct failed ({status}), so the window may be reconciled only in part"
    );
    ensure!(
        tally.bad == 0,
        "{} of sacct's could not be used, as listed",
        text::count(tally.bad as usize, "row")
    );
    Ok(())
}

/// They are kept: it may be slurmdbd that is behind.
fn unknown_to_sacct(filter: Filter, source: &Source) -> Result<Vec<Difference>> {
    let mut differences = Vec::new();
    source.each_run(&filter, |run| {
        if run.job.source != gpuacct_record::Source::Sacct
            && run.end_ms().is_some_and(|end_ms| end_ms < source.now_ms - 60_000)
        {
            let (job_id, stored) = (run.id().to_string(), Some("sacct does not have it".into()));
            differences.push(Difference {
                cluster: run.job.cluster,
                job_id,
                field: "run".into(),
                stored,
                sacct: None,
            });
        }
        Ok(())
    })?;
    Ok(differences)
}

fn fields(zone: &Zone) -> Vec<Field<Difference>> {
    let value = |name, title, side: fn(&Difference) -> &Option<String>| {
        let zone = zone.clone();
        Field::new(name, title, move |difference: &Difference| {
            let text = side(difference).clone()?;
            let time_s =
                text.parse::<f64>().ok().filter(|_| ["start", "end"].contains(&&*difference.field));
            Some(time_s.map_or(text, |time_s| {
                format!(
                    "{}.{:03}",
                    clock_time((time_s * 1e3) as i64, &zone),
                    (time_s * 1e3).round() as i64 % 1000
                )
            }))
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
