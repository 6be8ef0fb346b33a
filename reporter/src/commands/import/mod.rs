//! `gpuacct import`: a site's history, from dumps of sacct.
//!
//! `input` opens the dumps, and `loader` sends their rows to the database. `remarks` and `changes`
//! say what became of single rows, and `warnings` what is wrong with a dump as a whole. `history`
//! lists and undoes earlier imports.

pub mod changes;
mod history;
pub mod input;
pub mod loader;
mod remarks;
mod warnings;

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use gpuacct_protocol::change::ImportDescription;
use gpuacct_protocol::query::ClusterNames;
use gpuacct_record::SharesPerCard;
use gpuacct_slurm::sacct;
use gpuacct_units::text::count;

use self::input::Input;
use self::loader::{ImportCounts, Loaded, Loader, RowSource};
use crate::app::App;
use crate::args::output::OutputArgs;
use crate::backend::Backend;
use crate::messages::{UsageError, note};

// `--delimiter` is the input's here, and not another name for the output's `--separator`.
#[derive(clap::Args)]
#[command(mut_arg("separator", |flag| flag.alias(None)))]
pub struct Options {
    /// The output of sacct, as text, CSV or JSON, which may be compressed; - for standard input
    #[arg(required_unless_present_any = ["list", "undo"], value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The fields that were given to sacct -o, if the file has no header
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    fields: Vec<String>,
    /// What separates the fields [default: found from the header, else |]
    #[arg(long, allow_hyphen_values = true, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    delimiter: Option<String>,
    /// The cluster of rows that name none
    #[arg(short = 'M', long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    cluster: Option<String>,
    /// The zone in which sacct wrote its times [default: the site's]
    #[arg(long, value_name = "NAME")]
    timezone: Option<String>,
    /// How many shards made one card, for jobs with gres/shard [default: as their nodes have now]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    shards_per_gpu: Option<u32>,
    /// How much gres/mps made one card, which is usually 100 [default: as their nodes have now]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    mps_per_gpu: Option<u32>,
    /// Say what would be added, changed or undone, and store nothing
    #[arg(long)]
    dry_run: bool,
    /// List the imports so far
    #[arg(long, conflicts_with_all = ["files", "dry_run", "undo"])]
    list: bool,
    /// Take back the import with this number
    #[arg(long, value_name = "NUMBER", conflicts_with = "files")]
    undo: Option<i64>,
    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(options: &Options, app: &App) -> Result<()> {
    if options.list {
        return history::list(&options.output, app);
    }
    ensure!(
        options.output.asked_format().is_none() && !options.output.names_fields(),
        UsageError(
            "the output flags are for --list; the columns of a file are named with --fields".into()
        )
    );
    options
        .undo
        .map_or_else(|| import(options, app), |number| history::undo(number, options.dry_run, app))
}

fn import(options: &Options, app: &App) -> Result<()> {
    let zone = options
        .timezone
        .as_deref()
        .map(gpuacct_units::zone_files::zone_named)
        .transpose()
        .map_err(UsageError)?;
    let zone = zone.unwrap_or_else(|| app.clock.zone.clone());
    let description = ImportDescription {
        at_ms: app.clock.now_ms,
        user: uzers::get_effective_username().map_or_else(
            || uzers::get_effective_uid().to_string(),
            |name| name.display().to_string(),
        ),
        files: options.files.iter().map(|path| path.display().to_string()).collect(),
        timezone: zone.name().into(),
        cluster: options.cluster.clone(),
    };
    let format = sacct::Options {
        fields: options.fields.clone(),
        delimiter: options.delimiter.clone(),
        zone,
    };
    let progress = input::progress_bar(&options.files);
    let inputs = options.files.iter().map(|path| Input::from_path(path, &progress)).collect();
    let loader = Loader {
        backend: &app.backend,
        now: app.clock.now(),
        default_cluster: &|| {
            options
                .cluster
                .clone()
                .map_or_else(|| progress.suspend(|| only_cluster(&app.backend)), Ok)
        },
        source: RowSource::Dumps(description),
        shares_per_card: SharesPerCard { shards: options.shards_per_gpu, mps: options.mps_per_gpu },
        dry_run: options.dry_run,
        warn: &|line| progress.suspend(|| note(line)),
        on_stored: &|| input::show_adding_up(&progress),
    };
    let Loaded { counts, outcome } = loader.load(inputs, &format);
    progress.finish_and_clear();

    for line in changes::lines(&counts.differences, &app.clock.zone) {
        note(line);
    }
    if let Some(number) = counts.number.filter(|_| counts.added + counts.updated > 0) {
        note(format_args!("to take this back, run `gpuacct import --undo {number}`"));
    }
    if outcome.is_ok() || counts.added + counts.updated + counts.unchanged > 0 {
        let dry_run_note = if options.dry_run { " (nothing was changed)" } else { "" };
        crate::output::print(&format!("{}{dry_run_note}\n", summary(&counts)))?;
    }
    outcome?;
    if counts.bad > 0 {
        bail!(
            "{} left out, as listed above; fix them and import again (no job is added twice)",
            count(counts.bad as usize, "bad row")
        );
    }
    Ok(())
}

/// The cluster of rows that name none. It fails if there is a choice, because under a wrong name
/// the runs that nodes also report would count twice.
fn only_cluster(backend: &Backend) -> Result<String> {
    let known = if backend.has_database() { backend.ask(ClusterNames {})? } else { vec![] };
    let name = match &known[..] {
        [] => gpuacct_slurm::conf::cluster_name(None).unwrap_or("cluster".into()),
        [only] => only.clone(),
        _ => bail!("the file names no cluster, and the database has several; give -M"),
    };
    note(format_args!(
        "the file names no cluster, so its jobs go under `{name}`; use -M to choose another"
    ));
    Ok(name)
}

fn summary(counts: &ImportCounts) -> String {
    let others = [
        (counts.without_gpus, "job", " without GPUs"),
        (counts.never_started, "job", " that never started"),
        (counts.joined, "row", " for a further part of a run"),
        (counts.in_doubt, "row", " in doubt, as listed above"),
        (counts.steps, "step", ""),
        (counts.continuations, "line", " taken as the rest of a name"),
    ];
    let others: Vec<_> = others
        .iter()
        .filter(|(number, ..)| *number > 0)
        .map(|(number, noun, rest)| count(*number as usize, noun) + rest)
        .collect();
    if others.is_empty() {
        counts.runs()
    } else {
        format!("{}; also read: {}", counts.runs(), others.join(", "))
    }
}
