//! `gpuacct import`: a site's history, from a dump of sacct.

pub mod loader;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use gpuacct_protocol::query::ClusterNames;
use gpuacct_slurm::sacct;
use gpuacct_units::text::count;
use indicatif::{ProgressBar, ProgressStyle};

use self::loader::{ImportCounts, Loaded, Loader};
use crate::app::App;
use crate::backend::Backend;
use crate::messages::{UsageError, note};

#[derive(clap::Args)]
pub struct Options {
    /// The output of sacct -P, -p or --json, which may be gzipped; - for standard input
    file: PathBuf,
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
    let name = options.file.display();
    let (input, progress) = open(options).with_context(|| format!("cannot read {name}"))?;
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
    let Loaded { counts, outcome } = loader.load(input, &format);
    progress.finish_and_clear();

    if outcome.is_ok() || counts.added + counts.updated + counts.unchanged > 0 {
        writeln!(io::stdout(), "{}", summary(&counts))?;
    }
    outcome.with_context(|| format!("cannot import {name}"))?;
    if counts.bad > 0 {
        bail!(
            "{} left out, as listed above; fix them and import again (no job is added twice)",
            count(counts.bad as usize, "bad row")
        );
    }
    Ok(())
}

/// Opens the input, decompressed and decoded to UTF-8, with a bar that shows how much has been
/// read.
fn open(options: &Options) -> io::Result<(impl BufRead + Send + use<>, ProgressBar)> {
    let (raw, length): (Box<dyn Read + Send>, _) = if options.file.as_os_str() == "-" {
        (Box::new(io::stdin()), None)
    } else {
        let file = File::open(&options.file)?;
        let length = Some(file.metadata()?.len()).filter(|&length| length > 0);
        (Box::new(file), length)
    };
    // The bar is drawn only on a terminal.
    let template = if length.is_some() {
        "{wide_bar} {percent}%, {eta} left"
    } else {
        "{spinner} {bytes} read"
    };
    let progress = length
        .map_or_else(ProgressBar::no_length, ProgressBar::new)
        .with_style(ProgressStyle::with_template(template).map_err(io::Error::other)?);
    let mut raw = BufReader::new(progress.wrap_read(raw));
    let is_gzip = raw.fill_buf()?.starts_with(&[0x1f, 0x8b]);
    let plain: Box<dyn Read + Send> =
        if is_gzip { Box::new(flate2::bufread::MultiGzDecoder::new(raw)) } else { Box::new(raw) };
    let decoded = encoding_rs_io::DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(plain);
    Ok((BufReader::with_capacity(1 << 16, decoded), progress))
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
