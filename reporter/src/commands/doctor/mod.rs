//! `gpuacct doctor`: checks this host's part of the installation.

mod config;
mod programs;
mod running;
mod site;
mod slurm;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anstyle::{AnsiColor, Style};
use anyhow::Result;
use gpuacct_record::doctor::{Diagnosis, Grade};
use gpuacct_units::period::Zone;
use gpuacct_units::text;

use crate::output::table::{BOLD, Table};
use crate::output::{self, Unit};
use crate::source::Source;

const INDENT: usize = 20;

#[derive(clap::Args)]
#[command(after_help = "It exits with 1 if there is a problem. Warnings leave the status at 0.")]
pub struct Options {
    /// Check this host as a node with this name [default: if slurmd runs here, Slurm's name for it]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Leave out the collector and the rates, so that a health check never drains every node at once
    #[arg(long)]
    local: bool,
    /// Print only warnings and problems
    #[arg(short, long)]
    quiet: bool,
    /// Print one JSON object
    #[arg(long, conflicts_with = "quiet")]
    json: bool,
}

pub fn run(
    options: &Options,
    config_path: Option<&Path>,
    database: Option<PathBuf>,
) -> Result<ExitCode> {
    let mut checkup = Diagnosis::default();
    let config = config::check(&mut checkup, config_path, options.local);
    let is_node = options.node.is_some() || running::has_slurmd();
    let before = checkup.checks.len();
    let plugin = slurm::check(&mut checkup, is_node);
    if plugin.is_some() && checkup.checks[before..].iter().all(|check| check.grade < Grade::Problem)
    {
        running::check(&mut checkup, options.local);
    }
    if is_node {
        let usual =
            || Some(PathBuf::from(gpuacct_config::DEFAULT_PATH)).filter(|path| path.exists());
        // As the plugin would run it.
        let (sampler, own_config) = match plugin {
            Some(plugin) => (
                plugin.sampler.unwrap_or("/usr/bin/gpuacct-sampler".into()),
                plugin.config.or_else(usual),
            ),
            None => (super::run::sampler_program(), config_path.map(Into::into)),
        };
        let real = |path: Option<&Path>| path.and_then(|path| path.canonicalize().ok());
        if real(own_config.as_deref()) != real(config_path) {
            let theirs =
                own_config.as_ref().map_or("no file".into(), |path| path.display().to_string());
            checkup.warn(
                "config",
                format!("the plugin uses {theirs}, and this command another"),
                "give config= in plugstack.conf, or --config here",
            );
        }
        programs::node(&mut checkup, &sampler, options.node.as_deref(), own_config.as_deref());
    }
    if let Some((config, is_whole)) = config {
        let source = Source::new(config, database);
        let can_ask = site::destination(&mut checkup, &source, options.local);
        if is_whole && !options.local {
            site::rates(&mut checkup, &source, can_ask);
        }
    }

    let mut out = output::stdout();
    if options.json {
        writeln!(
            out,
            "{}",
            serde_json::json!({"schema": 1, "rows": checkup.checks, "gpus": checkup.gpus})
        )?;
    } else {
        print(&checkup, options.quiet, &mut out)?;
    }
    out.flush()?;
    Ok(ExitCode::from(u8::from(checkup.checks.iter().any(|check| check.grade == Grade::Problem))))
}

fn print(checkup: &Diagnosis, is_quiet: bool, out: &mut dyn Write) -> std::io::Result<()> {
    for check in checkup.checks.iter().filter(|check| !is_quiet || check.grade > Grade::Ok) {
        let (word, style) = match check.grade {
            Grade::Ok => ("ok", AnsiColor::Green.on_default()),
            Grade::Warning => ("warning", AnsiColor::Yellow.on_default()),
            Grade::Problem => ("PROBLEM", BOLD.fg_color(Some(AnsiColor::Red.into()))),
        };
        // Unwrapped, so that paths can be copied and a health check's log has a line for each.
        writeln!(
            out,
            "{style}{word:9}{style:#}{:11}{}",
            check.topic,
            text::printable(&check.message)
        )?;
        check
            .fix
            .iter()
            .try_for_each(|fix| writeln!(out, "{:INDENT$}fix: {}", "", text::printable(fix)))?;
    }
    if is_quiet || checkup.gpus.is_empty() {
        return Ok(());
    }
    let mut table = Table::new(5, None);
    table.header(["Slurm", "Device file", "UUID", "Type", "Model"]);
    for gpu in checkup.gpus.iter().cloned() {
        let cells = [
            Unit::Whole.of_whole(gpu.number),
            gpu.file.into(),
            gpu.uuid.into(),
            gpu.gpu_type.into(),
            gpu.model.into(),
        ];
        table.row(&cells, Style::new(), &Zone::UTC);
    }
    writeln!(out)?;
    table.write(out, "")
}
