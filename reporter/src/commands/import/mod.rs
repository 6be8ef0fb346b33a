//! `gpuacct import`: a site's history, from dumps of sacct.

pub mod input;
pub mod loader;
mod warnings;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, bail};
use gpuacct_protocol::query::ClusterNames;
use gpuacct_slurm::sacct;
use gpuacct_units::text::count;

use self::input::Input;
use self::loader::{ImportCounts, Loaded, Loader};
use crate::app::App;
use crate::backend::Backend;
use crate::messages::{UsageError, note};

#[derive(clap::Args)]
pub struct Options {
    /// The output of sacct -P, -p or --json, which may be compressed; - for standard input
    #[arg(required = true, value_name = "FILE")]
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
}

pub fn run(options: &Options, app: &App) -> Result<()> {
    let zone = options
        .timezone
        .as_deref()
        .map(gpuacct_units::zone_files::zone_named)
        .transpose()
        .map_err(UsageError)?;
    let zone = zone.unwrap_or_else(|| app.clock.zone.clone());
    let format = sacct::Options {
        fields: options.fields.clone(),
        delimiter: options.delimiter.clone(),
        zone,
    };
    let progress = input::progress_bar(&options.files);
    let inputs = options.files.iter().map(|path| Input::from_path(path, &progress)).collect();
    let loader = Loader {
        backend: &app.backend,
        now_ms: app.clock.now_ms,
        default_cluster: &|| {
            options
                .cluster
                .clone()
                .map_or_else(|| progress.suspend(|| only_cluster(&app.backend)), Ok)
        },
        observed_ms: None,
        dry_run: false,
        warn: &|line| progress.suspend(|| note(line)),
    };
    let Loaded { counts, outcome } = loader.load(inputs, &format);
    progress.finish_and_clear();

    if outcome.is_ok() || counts.added + counts.updated + counts.unchanged > 0 {
        writeln!(io::stdout(), "{}", summary(&counts))?;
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
        (counts.without_gpus, "job", " without whole GPUs"),
        (counts.never_started, "job", " that never started"),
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
